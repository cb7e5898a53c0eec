//go:build compat

package compat

import "testing"

func TestUpgradeAndRollback(t *testing.T) {
	t.Parallel()
	released, current := trees(t)
	var source []string
	for _, file := range current.glob(t, "test/compat/operator/*.go") {
		source = append(source, current.path(file))
	}
	releasedProgram, currentProgram := released.build(t, source...), current.build(t, source...)
	w := newWorld(t)

	w.handOver("the release", releasedProgram)
	w.create("lasting")
	w.create("old")
	w.startTasks("old")

	w.handOver("the upgrade", currentProgram)
	w.finishTasks("old")
	oldClaim := w.remove("old")
	w.edit("lasting")
	w.create("new")
	w.startTasks("new")

	w.handOver("the rollback", releasedProgram)
	w.finishTasks("new")
	w.edit("new")
	w.remove("new")
	w.edit("lasting")
	w.remove("lasting")
	w.create("old")
	if claim := w.objects("old")[claimOf("old")]; claim.UID != oldClaim {
		t.Errorf("the claim that was retained as %s is now %s", oldClaim, claim.UID)
	}
	w.operator.awaitSilence()
	w.operator.expectActs()
}
