package workflowtest

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/espalier/espalier/internal/engine"
	"github.com/espalier/espalier/internal/member"
	"github.com/espalier/espalier/internal/stamp"
	"github.com/espalier/espalier/workflow"
)

// Check is one of the things that every pass is checked for.
type Check string

// The checks, for [Kit.Waive].
const (
	// StableDesired is that Desired gives the same result for the same inputs.
	StableDesired Check = "StableDesired"
	// ReadOnlyInputs is that no function changes the primary, or a value that it was given.
	ReadOnlyInputs Check = "ReadOnlyInputs"
	// QuietSecondPass is that a second pass, with nothing remembered, writes nothing.
	QuietSecondPass Check = "QuietSecondPass"
)

// repeats is enough calls to see Go range over a map of two in both orders, all
// but twice in a million times.
const repeats = 100

// Waive stops making one check of one dependent, which is named as in [Pass.WantState], but with no key in an Each.
// Its other checks, and those of other dependents, go on. The test fails if the workflow
// has no such dependent.
func (k *Kit[P]) Waive(dependent string, check Check) {
	k.t.Helper()
	var names []string
	for _, v := range k.workflow.Graph() {
		if v.Type != "Group" && v.Type != "Each" {
			names = append(names, v.Name)
		}
	}
	switch {
	case !slices.Contains(names, dependent):
		k.t.Fatalf("cannot waive %s: workflow %q has no dependent %q, only %q", check, k.workflow.Name(), dependent, names)
	case k.waived[check] == nil:
		k.t.Fatalf("cannot waive %q for %s: the checks are %q", check, dependent, slices.Sorted(maps.Keys(k.waived)))
	default:
		k.waived[check][dependent] = true
	}
}

// Pass runs one pass and checks it. For a primary that has gone it does nothing.
func (k *Kit[P]) Pass() Pass {
	k.t.Helper()
	first, _ := k.run(k.reconciler, &engine.Audit{
		Repeats: repeats, MayVary: k.waived[StableDesired], MayChange: k.waived[ReadOnlyInputs],
		Report: func(breach string) {
			if k.shown.first(breach) {
				k.t.Error(breach)
			}
		},
	})
	// A pass that will poll or retry is not done, so the next one may rightly write.
	if done := first.Ready || first.RequeueAfter == 0 || first.RequeueAfter > time.Hour; done && first.Err() == nil && !first.HasSlot {
		k.checkSecondPass()
	}
	return first
}

func (k *Kit[P]) checkSecondPass() {
	k.t.Helper()
	before, waived := k.Primary(), k.waived[QuietSecondPass]
	second, sent := k.run(k.newReconciler(), &engine.Audit{Report: func(string) {}})
	writes := slices.DeleteFunc(second.Writes, func(write string) bool {
		by := sent.by[write]
		return len(by) > 0 && !slices.ContainsFunc(by, func(name string) bool { return !isWaived(waived, name) })
	})
	if sent.toPrimary > 0 && (len(waived) == 0 || !reflect.DeepEqual(k.unwaived(before, second), k.unwaived(k.Primary(), second))) {
		writes = append(writes, "update of the primary or its status")
	}
	if len(writes) > 0 {
		k.t.Errorf("a second pass, with nothing changed, wrote %q", writes)
	}
}

// unwaived returns a version of the primary less what waived dependents may have changed in a
// pass: their entries in the state, and the conditions if one has written or is not ready.
func (k *Kit[P]) unwaived(primary P, p Pass) map[string]any {
	fields, key := versioned(primary), stamp.StatePrefix+k.workflow.Name()
	text := primary.GetAnnotations()[key]
	var state struct{ Dependents map[string]any }
	_ = json.Unmarshal([]byte(text), &state) // there may be none
	status, _ := fields["status"].(map[string]any)
	maps.DeleteFunc(status, func(_ string, value any) bool { return value == text }) // as for StateInStatus
	waived := k.waived[QuietSecondPass]
	for _, o := range p.Outcomes {
		if isWaived(waived, o.Name) && (len(o.Changes) > 0 || o.State != workflow.Ready && o.State != workflow.Absent) {
			delete(status, "conditions")
		}
	}
	maps.DeleteFunc(state.Dependents, func(name string, _ any) bool { return isWaived(waived, name) })
	unstructured.RemoveNestedField(fields, "metadata", "annotations", key)
	unstructured.RemoveNestedField(fields, "metadata", "managedFields")
	fields[key] = state.Dependents
	return fields
}

func isWaived(waived map[string]bool, name string) bool {
	return waived[name] || waived[member.Declared(name)]
}
