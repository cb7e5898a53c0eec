package faults_test

import (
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
	f.delete(f.app)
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
