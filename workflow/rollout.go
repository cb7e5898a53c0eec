package workflow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/pass"
	"github.com/espalier/espalier/internal/report"
	"github.com/espalier/espalier/internal/rollout"
	"github.com/espalier/espalier/internal/stamp"
)

// RolloutOptions says how a [Rollout] goes.
type RolloutOptions[P client.Object] struct {
	// AtOnce is the number of slots, and at least 1. Each shard has its own.
	AtOnce int
	// Rank orders the line: a higher rank goes first, as a canary should. Among equals,
	// primaries that are unready already go last. It is given the cache's own object.
	Rank func(P) int
	// ProgressDeadline is how long a primary may have a slot before it warns that it stalls the rollout.
	// One that has failed warns at once. Either keeps its slot. Zero means 10 minutes.
	ProgressDeadline time.Duration
}

// Rollout keeps a new build of the operator, or a change of something that many primaries share,
// from reaching them all at once. A pass that would change or delete something, or start a task, first
// needs a slot, and keeps that until the primary is ready again. So a bad build stops after AtOnce primaries.
//
// These need none: an edit of the primary's spec, its deletion, the creation of what is missing, a
// repair, a change to something that is unready itself, and the changes of an Immediate dependent.
//
// The primary's status must have conditions and an observedGeneration, and the operator needs the right to patch it.
func Rollout[P client.Object](options RolloutOptions[P]) SetupOption {
	return func(s *setup) { s.rollout = options }
}

// initRollout gives the runner its line.
func (r *Reconciler[P]) initRollout(given any) error {
	kind := r.runner.Primaries
	options, fits := given.(RolloutOptions[P])
	switch {
	case !fits:
		return fmt.Errorf("its Rollout is not for a primary of type %s", reflect.TypeFor[P]())
	case options.AtOnce < 1 || options.ProgressDeadline < 0:
		return errors.New("its Rollout needs an AtOnce of at least 1, and a ProgressDeadline that is not negative")
	case !kind.HasStatus || !r.w.showsEdits():
		return fmt.Errorf("it has a Rollout, which tells an edit by status.conditions and their observedGeneration, and %s has none", kind.GVK.Kind)
	}
	r.runner.Rollout = &pass.Rollout{
		Line:             rollout.Line{AtOnce: options.AtOnce, Wake: kind.Wake, Holders: r.slotHolders},
		ProgressDeadline: cmp.Or(options.ProgressDeadline, 10*time.Minute),
		Place: func(primary client.Object) rollout.Place {
			return rollout.Place{
				Key: client.ObjectKeyFromObject(primary), Rank: options.rankOf(primary.(P)),
				Ready: r.readyCondition(primary)["status"] == string(metav1.ConditionTrue),
			}
		},
	}
	return nil
}

// rankOf also runs in the informer's handler, where a panic would end the process.
func (o RolloutOptions[P]) rankOf(primary P) int {
	if o.Rank == nil {
		return 0
	}
	defer func() {
		if cause := recover(); cause != nil {
			log.Log.Error(fmt.Errorf("%v", cause), "A Rollout's Rank panicked", "primary", client.ObjectKeyFromObject(primary))
		}
	}()
	return o.Rank(primary)
}

// showsEdits reports whether the primary's Go type has room for the generation that a pass has seen.
func (w *Workflow[P]) showsEdits() bool {
	if _, untyped := w.primary.(runtime.Unstructured); untyped {
		return true
	}
	status, _ := kinds.Field(reflect.TypeFor[P](), "status")
	conditions, has := kinds.Field(status.Type, "conditions")
	if !has || conditions.Type.Kind() != reflect.Slice {
		return false
	}
	_, inCondition := kinds.Field(conditions.Type.Elem(), "observedGeneration")
	_, inStatus := kinds.Field(status.Type, "observedGeneration")
	return inCondition || inStatus && w.conditionPrefix == "" && !w.customGeneration
}

// seenInRollout tells the line of a primary's event. A standby hears those too.
func (r *Reconciler[P]) seenInRollout(primary client.Object, isNew bool) {
	if line := r.runner.Rollout; line != nil && r.w.Selects(primary.(P)) {
		_, holds := r.runner.Primaries.Slot(primary)
		line.Seen(line.Place(primary), primary.GetResourceVersion(), holds, isNew)
	}
}

// slotHolders reads live which of the primaries that this reconciler serves have a slot. Only
// the cache knows which those are, so it fails if there is a holder that the cache may have yet to hear of.
func (r *Reconciler[P]) slotHolders(ctx context.Context, asker client.ObjectKey) (map[client.ObjectKey]string, error) {
	kind, namespaces, shards := r.runner.Primaries, sets.New(asker.Namespace), sets.New[string]()
	served, newest := sets.New[client.ObjectKey](), ""
	if r.source != nil {
		if err := kind.Cached(ctx, r.primaries, func(primary client.Object) {
			served.Insert(client.ObjectKeyFromObject(primary))
			namespaces.Insert(primary.GetNamespace())
			shards.Insert(primary.GetLabels()[stamp.ShardLabel])
			if newest == "" || kinds.Newer(primary.GetResourceVersion(), newest) {
				newest = primary.GetResourceVersion()
			}
		}); err != nil {
			return nil, err
		}
	}
	holders := map[client.ObjectKey]string{}
	var behind error
	err := kind.List(ctx, sets.List(namespaces), func(primary client.Object) {
		key := client.ObjectKeyFromObject(primary)
		switch slot, holds := kind.Slot(primary); {
		case !holds || !r.w.Selects(primary.(P)):
		case r.source == nil || served.Has(key):
			holders[key] = primary.GetResourceVersion()
		case namespaces.Has(key.Namespace) && shards.Has(slot.Shard) && kinds.Newer(primary.GetResourceVersion(), newest):
			behind = fmt.Errorf("%s has one, and is not in the operator's cache yet", key)
		}
	})
	return holders, cmp.Or(err, behind)
}

// noteRollout says, for [Workflow.Explain], how a primary stands in the operator's rollout.
func (r *Reconciler[P]) noteRollout(ctx context.Context, primary P) (notes []string) {
	standing := r.w.conditions.RolloutIn(r.runner.Primaries.Status(primary))
	if wish := primary.GetAnnotations()[stamp.RolloutAnnotation]; wish != "" && wish != stamp.RolloutAllow && wish != stamp.RolloutHold {
		notes = append(notes, fmt.Sprintf("Its annotation %s is %q, which means nothing; use %s or %s.", stamp.RolloutAnnotation, wish, stamp.RolloutAllow, stamp.RolloutHold))
	}
	if standing == "" || standing == report.Edited {
		return notes
	}
	notes = append(notes, standing.Message()+".")
	if standing != report.WaitingForSlot {
		return notes
	}
	holders, err := r.slotHolders(ctx, client.ObjectKeyFromObject(primary))
	var names []string
	for _, key := range slices.SortedFunc(maps.Keys(holders), kinds.CompareKeys) {
		names = append(names, strings.TrimPrefix(key.String(), "/"))
	}
	switch {
	case err != nil:
		return append(notes, fmt.Sprintf("Who has the slots could not be checked from here: %v", err))
	case names == nil:
		return append(notes, "No primary that can be seen from here has a slot.")
	}
	return append(notes, "The slots are with "+strings.Join(report.FirstFew(names, 10), ", ")+".")
}
