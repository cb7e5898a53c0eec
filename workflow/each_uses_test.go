package workflow_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/workflow"
)

// The task may be what makes the first item ready, as one that restarts its pods is.
func TestWhatUsesAMemberDoesNotWaitForTheItemsInLine(t *testing.T) {
	task := func() *dependent.Task[*testApp] {
		return &dependent.Task[*testApp]{
			Key: func(_ *dependent.Scope, app *testApp) (string, error) { return app.Spec.Values["pools"], nil },
			Run: func(*dependent.Scope, *testApp, string) error { return nil },
		}
	}
	k := converged(t, 1, "a=1 b=1", func(p *pools, b *workflow.Builder[*testApp], _ *workflow.GroupBuilder[*testApp]) {
		b.Add("Restart", task()).Uses(&p.Nodes)
		b.Add("Last", task()).DependsOn(&p.Nodes)
	})
	k.list("a=bad b=2").Pass().WantWrites("update ConfigMap a-config", "update ConfigMap a", "run Restart a=bad b=2")
	k.list("a=1 b=2").Pass().WantWrites(
		"update ConfigMap a-config", "update ConfigMap a", "update ConfigMap b-config", "update ConfigMap b", "run Restart a=1 b=2", "run Last a=1 b=2")
}

// It would otherwise act on what a revert is about to replace.
func TestWhatUsesAMemberWaitsForTheTurnsOfThisPass(t *testing.T) {
	var saw []string
	k := converged(t, 1, "a=1 b=1", func(p *pools, b *workflow.Builder[*testApp], _ *workflow.GroupBuilder[*testApp]) {
		b.Add("Restart", &dependent.Task[*testApp]{
			Key: func(_ *dependent.Scope, app *testApp) (string, error) { return app.Spec.Values["pools"], nil },
			Run: func(s *dependent.Scope, _ *testApp, _ string) error {
				saw = append(saw, p.Nodes.Get(p.At(s, "a")).Data["text"])
				return nil
			},
		}).Uses(&p.Nodes)
	})
	k.list("a=bad b=bad").Pass()
	k.list("a=2 b=2").Pass()
	wantEqual(t, "what the task has seen of a", saw, []string{"1", "bad", "2"})
}

func TestItemThatHasLeftDoesNotKeepWhatItOnlyCameAfter(t *testing.T) {
	k := converged(t, 1, "a=1 b=1", func(p *pools, b *workflow.Builder[*testApp], each *workflow.GroupBuilder[*testApp]) {
		seed := configMapNamed("seed")
		b.Add("Seed", &seed)
		each.After(&seed)
		p.Nodes.BeforeRemove = func(*dependent.Scope, *testApp, *corev1.ConfigMap) error { return dependent.Wait("it has data") }
	})
	k.set("seed", "off").list("a=1").writes("delete seed").WantState(workflow.Ready, "Pools[a].Nodes")
}
