package workflow_test

import (
	"testing"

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
