package workflow

import (
	"reflect"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// checkFinalizers checks the options [Finalizer] and [PreviousFinalizers].
func (c *construction[P]) checkFinalizers() {
	names := slices.Clone(c.w.previousFinalizers)
	if c.w.finalizer != nil {
		names = append(names, *c.w.finalizer)
	}
	for _, name := range names {
		if faults := validation.IsQualifiedName(name); faults != nil {
			c.problem("its finalizer %q is malformed: %s", name, strings.Join(faults, "; "))
		} else if name == metav1.FinalizerOrphanDependents || name == metav1.FinalizerDeleteDependents {
			c.problem("its finalizer %q is the garbage collector's", name)
		}
	}
}

// wholeHold checks the option [Hold], and returns its function.
func (c *construction[P]) wholeHold() func(client.Object) (bool, error) {
	if len(c.w.holds) == 0 {
		return nil
	}
	hold, fits := c.w.holds[0].(func(P) (bool, error))
	if len(c.w.holds) > 1 {
		c.problem("it has %d Hold options, and may have one", len(c.w.holds))
	} else if !fits {
		c.problem("its Hold is not for a primary of type %s", reflect.TypeFor[P]())
	}
	return untypedCondition(hold)
}

// finishes reports whether the deletion of a primary outside the [Selector] is the workflow's to finish.
// While an earlier operator still serves those, a finalizer that both use is that one's.
func (r *Reconciler[P]) finishes(primary P) bool {
	kind := r.runner.Primaries
	return primary.GetDeletionTimestamp() != nil && (!kind.HasFinalizer(primary) || kind.HasDefaultFinalizer(primary) ||
		!r.runner.FromAnother(primary) && (!kind.HasStatus || r.readyCondition(primary) != nil))
}
