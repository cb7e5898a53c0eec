package faults_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/workflow"
)

func TestFault43StatusCopyServesAWipeWhileNoOperatorRuns(t *testing.T) {
	f := newFixture(t)
	f.converge(f.migrated(), workflow.StateInStatus("state"))
	assertKept := f.keep(f.claim("a-data"))
	f.setVersion("2") // so that a copy which is written only once is out of date
	f.awaitReady()
	f.assertStaysSilent()
	state := f.state()
	if f.app.Status.State == "" {
		t.Error("the status has no copy of the state")
	}

	f.Stop()
	f.wipe()
	f.AwaitPass(f.Start)
	f.Settle()
	f.assertOutside("migrate", "migrate 1", "migrate 2")
	assertKept("after the wipe")
	f.assertMarks(state)
	f.assertStaysSilent()
}

func TestFault43StatusCopyYieldsToADeliberateReset(t *testing.T) {
	t.Parallel()
	for name, reset := range stateResets {
		t.Run(name, func(t *testing.T) { assertResetRespected(newFixture(t), reset, workflow.StateInStatus("state")) })
	}
}

func TestFault44StatusCopyFindsABlockedExternal(t *testing.T) {
	f := newFixture(t)
	f.converge(&struct {
		Check  dependent.Value[*App, bool]
		Bucket dependent.External[*App, string] `name:"Bucket" dependsOn:"Check"`
	}{precondition(), f.buckets.External()}, workflow.StateInStatus("state"))
	f.Stop()
	f.setValue("blocked", "yes")
	f.wipe()
	f.AwaitPass(f.Start)
	f.Settle()
	f.Delete(f.app)
	f.await("the App is gone", f.isGone)
	f.assertOutside("delete", "delete a/east")
}

func TestFault48RetiredDependentIsPruned(t *testing.T) {
	inEachRollback(t, func(t *testing.T, r rollback) {
		r.deploy(r.older(workflow.RetiredDependents("Another")))
		r.assertKept("after another dependent was retired")
		r.deploy(r.older(workflow.RetiredDependents("Data")))
		r.awaitDeleted(r.data)
		if _, slow := r.data.(*corev1.Namespace); !slow {
			r.awaitNothingLeftBehind()
		}
	})
}

// lease is a kind of one's own that stands for something outside Kubernetes.
type lease struct {
	when           func(*App) (bool, error)
	exists, sticks atomic.Bool
}

func (l *lease) Declare(*dependent.Site) (dependent.Declaration[*App], error) {
	return dependent.Declaration[*App]{When: l.when, Finalize: true}, nil
}

func (l *lease) Converge(*dependent.Scope, *App) error {
	l.exists.Store(true)
	return nil
}

func (l *lease) Inspect(*dependent.Scope, *App) error {
	if !l.exists.Load() {
		return dependent.Wait("it does not exist")
	}
	return nil
}

func (l *lease) Remove(*dependent.Scope, *App) error {
	if l.sticks.Load() {
		return dependent.Wait("draining")
	}
	l.exists.Store(false)
	return nil
}

func TestFault44FinalizerComesBackForAKindOfOnesOwn(t *testing.T) {
	t.Parallel()
	for name, trouble := range map[string]func(*fixture, *lease){
		"blocked": func(f *fixture, _ *lease) { f.setValue("blocked", "yes") },
		"blocked since before a restart": func(f *fixture, _ *lease) {
			f.setValue("blocked", "yes")
			f.awaitVerdict()
			f.Restart()
		},
		"its When fails": func(f *fixture, _ *lease) { f.setValue("extra", "unknown") },
		"being removed": func(f *fixture, l *lease) {
			l.sticks.Store(true)
			f.setValue("extra", "")
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			check, l := precondition(), &lease{when: func(a *App) (bool, error) {
				if a.Spec.Values["extra"] == "unknown" {
					return false, errors.New("not now")
				}
				return a.Spec.Values["extra"] != "", nil
			}}
			b := workflow.New[*App](f.name)
			b.Add("Check", &check)
			b.Add("Lease", l).DependsOn(&check)
			w, err := b.Build()
			f.Must(err)
			f.install(w)
			trouble(f, l)
			f.awaitUnready()
			f.wipe()
			f.await("the finalizer is back", func(context.Context) error {
				if len(read(f, f.app).Finalizers) == 0 {
					return errors.New("the App has none")
				}
				return nil
			})
		})
	}
}
