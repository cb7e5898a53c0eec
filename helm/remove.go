package helm

import (
	"fmt"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
)

// remove uninstalls the release. It renders nothing: the delete hooks are in the record, as they were last
// rendered. So it also works when the values can no longer be computed, as for an item that has left its list.
func (r *release[P]) remove() error {
	if exists, err := r.findForRemoval(); err != nil {
		return err
	} else if !exists {
		return r.removeObjects()
	}
	var hooks []hook
	if r.record.describesRelease() && !r.record.TakingOver { // until then it is helm's, and goes on running
		hooks = r.record.DeleteHooks
	}
	if err := r.beginRemoval(hooks); err != nil {
		return err
	}
	pre := hooksFor(hooks, "pre-delete")
	if err := r.runHooks("pre-delete", pre, 0); err != nil {
		return err
	}
	if err := r.removeObjects(); err != nil {
		return err
	}
	if err := r.runHooks("post-delete", hooksFor(hooks, "post-delete"), len(pre)+1); err != nil {
		return err
	}
	return r.endRemoval()
}

// removeObjects leaves those that helm has installed, if the release is still helm's.
func (r *release[P]) removeObjects() error {
	if r.state.Value.LeftToHelm {
		r.objects.Retain = func(primary P, obj client.Object) bool {
			return obj.GetAnnotations()[helmReleaseAnnotation] != "" || r.chart.retains(primary, obj)
		}
	}
	return r.objects.Remove(r.s, r.primary)
}

// findForRemoval reads the record live, if the release may exist.
func (r *release[P]) findForRemoval() (exists bool, _ error) {
	if r.key, exists = r.state.Value.release(); !exists {
		if !r.s.Deleting() || r.name() != nil { // only a deletion looks for the release of a state that was lost
			return false, nil //nolint:nilerr // a release that has no name was never made
		}
	}
	secret, err := r.read(r.secretID())
	if err != nil || secret == nil || !r.hasOurMark(secret) {
		return exists, err
	}
	if r.record, err = r.decode(secret); err != nil && r.primary.GetAnnotations()[skipAnnotation] != "true" {
		return true, err
	}
	return exists || r.record.describesRelease(), nil
}

func (r *release[P]) beginRemoval(hooks []hook) error {
	state := &r.state.Value
	if state.DeleteHooks && !r.record.describesRelease() {
		r.warnOfSkip("the delete hooks", fmt.Sprintf("%s, which had them, has gone", r.secretID()))
		state.DeleteHooks = false
	}
	if state.Removing {
		if err := r.state.Confirm(); err != nil {
			return err
		}
	} else {
		if err := r.s.Admit(dependent.Delete, nil); err != nil {
			return err
		}
		state.note(r.key, hooks)
		state.Removing, state.LeftToHelm = true, r.record != nil && r.record.TakingOver
	}
	id := "delete"
	if r.record != nil {
		id += "-" + r.record.ID
	}
	if err := r.beginRun(id, len(hooks) > 0, hooks); err != nil {
		return err
	}
	return r.state.Save()
}

// endRemoval deletes what the hooks have left, and last the release's Secret, unless that must stay.
func (r *release[P]) endRemoval() error {
	var errs []error
	for _, id := range slices.Backward(slices.Clone(r.state.Value.Hooks)) {
		errs = append(errs, r.removeHook(id))
	}
	if err := dependent.Join(errs...); err != nil {
		return err
	}
	if r.state.Value.DeleteHooks {
		r.state.Value.DeleteHooks = false // they have run, so the Secret will not be missed
		if err := r.state.SaveDone(); err != nil {
			return err
		}
	}
	if r.record != nil {
		if err := r.removeRecord(); err != nil {
			return err
		}
	}
	r.chart.renderer.forget(r.key)
	r.state.Value = state{LeftToHelm: r.state.Value.LeftToHelm}
	return dependent.Join(r.state.SaveDone(), r.unlessImagined())
}

func (r *release[P]) removeRecord() error {
	rec := *r.record
	needed, err := r.valuesAreNeeded()
	switch {
	case err != nil:
		return err
	case !needed:
		return r.delete(rec.secret, client.Preconditions{ResourceVersion: new(rec.secret.GetResourceVersion())})
	case !rec.describesRelease():
		return nil
	}
	rec.Removed, rec.Pending, rec.DeleteHooks = true, "", nil
	return r.store(&rec)
}
