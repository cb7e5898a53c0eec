package helm

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
)

// isOurHook reports whether a hook of this release has made the object, and no part has taken it over since.
func (r *release[P]) isOurHook(live *unstructured.Unstructured) bool {
	annotations := live.GetAnnotations()
	if annotations[recordAnnotation] != "" || annotations[helmHookAnnotation] == "" {
		return false
	}
	return r.hasOurMark(live) || r.record != nil && slices.Contains(r.record.HelmHooks, live.GetUID())
}

// deleteHook is the only place where a hook's object is deleted. live may be nil.
// It leaves what is not ours or is retained, and as Helm does, any CRD. Of a release that is
// left to helm it deletes only our own Jobs and Pods, since the workloads may use the rest.
func (r *release[P]) deleteHook(live *unstructured.Unstructured) (stays bool, _ error) {
	switch {
	case live == nil:
		return false, nil
	case !r.isOurHook(live), idOf(live).is(crdKind):
		return true, nil
	case r.state.Value.LeftToHelm && (!r.hasOurMark(live) || !idOf(live).completes()):
		return true, nil
	}
	if retained, err := r.retains(live); retained || err != nil {
		return true, err
	}
	if live.GetDeletionTimestamp() != nil {
		return false, nil
	}
	return false, r.delete(live, client.Preconditions{})
}

// awaitGone comes after deleteHook.
func (r *release[P]) awaitGone(id objectID) error {
	if r.s.DryRun() {
		return nil
	}
	if live, err := r.read(id); err != nil || live == nil {
		return err
	}
	_, _ = r.watch(id) // only to see it go before the next poll
	return dependent.Wait("the hook's %s is terminating", id)
}

// makeWayFor deletes what an earlier run has left under a hook's name. If that must stay, it stands for the hook.
func (r *release[P]) makeWayFor(name string, id objectID, live *unstructured.Unstructured) (stays bool, _ error) {
	if live == nil {
		return false, nil
	}
	if !r.isOurHook(live) && !id.is(crdKind) {
		_, _ = r.watch(id) // only to see it go before the next retry
		return false, fmt.Errorf("the %s cannot run, because that object exists and is not one of this release's hooks; remove it", name)
	}
	switch stays, err := r.deleteHook(live); {
	case err != nil:
		return false, err
	case stays && id.completes():
		return false, fmt.Errorf("the %s cannot run, because that of an earlier run is retained; remove it", name)
	case stays:
		return true, nil
	}
	return false, r.awaitGone(id)
}

// cleanUpAfter applies hook-succeeded, and lets Jobs expire, once all the hooks of an event have succeeded.
func (r *release[P]) cleanUpAfter(hooks []hook) error {
	for _, h := range slices.Backward(hooks) {
		ttl, expires, _ := unstructured.NestedFieldNoCopy(h.Object.Object, "spec", "ttlSecondsAfterFinished")
		goes := slices.Contains(h.DeletePolicies, "hook-succeeded")
		if !goes && (!expires || !idOf(h.Object).is(jobKind)) {
			continue
		}
		live, err := r.read(idOf(h.Object))
		switch {
		case err != nil || live == nil:
		case goes:
			_, err = r.deleteHook(live)
		case r.isOurHook(live):
			next := live.DeepCopy()
			if err = unstructured.SetNestedField(next.Object, ttl, "spec", "ttlSecondsAfterFinished"); err == nil {
				err = r.update(live, next)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// stopUnfinished deletes a hook's Job or Pod that is still at work.
func (r *release[P]) stopUnfinished(id objectID) error {
	if !id.completes() {
		return nil
	}
	live, err := r.read(id)
	if err != nil || live == nil {
		return err
	}
	if finished, _ := outcomeOf(live); !finished {
		_, err = r.deleteHook(live)
	}
	return err
}

// clearEarlierWork stops what an abandoned run has begun, and deletes the Jobs and Pods of hooks that
// have left the chart. Their other objects stay, since a workload may use a Secret that an install hook made.
func (r *release[P]) clearEarlierWork(inChart []hook) error {
	state := &r.state.Value
	for _, id := range slices.Clone(state.Hooks) {
		var err error
		if id.completes() && !slices.ContainsFunc(inChart, func(h hook) bool { return idOf(h.Object) == id }) {
			err = r.removeHook(id)
		} else if state.Run != nil {
			err = r.stopUnfinished(id)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// removeHook takes an object off the state's list once it has gone, or is to stay.
func (r *release[P]) removeHook(id objectID) error {
	live, err := r.read(id)
	if err != nil {
		return err
	}
	stays, err := r.deleteHook(live)
	if err == nil && live != nil && !stays {
		err = r.awaitGone(id)
	}
	if state := &r.state.Value; err == nil {
		state.Hooks = slices.DeleteFunc(state.Hooks, func(other objectID) bool { return other == id })
	}
	return err
}
