package objects

import (
	"cmp"
	"context"
	"errors"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/apply"
	"github.com/espalier/espalier/internal/cluster"
	"github.com/espalier/espalier/internal/content"
	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/report"
	"github.com/espalier/espalier/internal/stamp"
	"github.com/espalier/espalier/matcher"
)

// maxTargets keeps what a patch stores far from the limit of the primary's annotations.
const maxTargets = 500

// patchAll gives the targets the fields that Desired says, and judges them.
func (w *work) patchAll() error {
	w.setWanted(w.memory.keys, false)
	defer w.remember()
	wants, err := w.askTargets()
	if err != nil {
		return err
	}
	state, err := w.loadPatched()
	if err != nil {
		return err
	}
	errs := make([]error, len(wants))
	if w.pass.Cluster.Mode() == cluster.Offline {
		return w.judgeTargets(wants, errs)
	}
	for attempt := 0; attempt < attempts && w.stopped == nil && (attempt == 0 || slices.ContainsFunc(errs, isAgain)); attempt++ {
		// One write to the primary records all that is about to be done.
		writes, trying, writing := make([]func() error, len(wants)), round{w: w, name: "trying"}, round{w: w, name: "writing"}
		for i := range wants {
			if attempt == 0 || isAgain(errs[i]) {
				errs[i] = trying.try(wants[i].key, func() (err error) {
					writes[i], err = w.preparePatch(&wants[i], state)
					return err
				})
			}
		}
		trying.end()
		if w.saw(); len(state.Targets) > 0 {
			if err := w.primary.Finalize(); err != nil {
				return err
			}
			if err := w.State.Save(state); err != nil {
				return err
			}
		}
		for i, write := range writes {
			if write != nil {
				errs[i] = writing.try(wants[i].key, write)
			}
		}
		writing.end()
	}
	if len(state.Targets) > 0 {
		if err := w.State.Save(state); err != nil {
			for i := range wants {
				w.item(wants[i].key).matched = 0 // so that the next try records them
			}
			return err
		}
	}
	w.result.Listed, w.result.Leftovers = true, len(w.unwantedTargets(state)) > 0
	return w.judgeTargets(wants, errs)
}

// askTargets calls Desired, and finds the objects that it names.
func (w *work) askTargets() ([]want, error) {
	w.result.Unwatched = true
	if err := w.checkAvailable(); err != nil {
		return nil, err
	}
	wants, err := w.callDesired()
	switch {
	case err != nil:
		return nil, err
	case len(wants) > maxTargets:
		return nil, report.Terminal("Desired returned %d targets; the limit is %d", len(wants), maxTargets)
	case slices.ContainsFunc(w.desire.Objects, hasStatus):
		return nil, report.Terminal("a Patch cannot set status")
	}
	if err := w.checkStable(wants); err != nil {
		return nil, err
	}
	keys, targets := make([]client.ObjectKey, len(wants)), make([]cluster.Target, len(wants))
	for i := range wants {
		t := &wants[i]
		if keys[i], targets[i] = t.key, cluster.Named(t.key); i > 0 && t.key == keys[i-1] {
			return nil, returnedTwice(w.kind, t.key)
		}
		if t.desired, t.err = matcher.New(t.content); len(t.content.GetOwnerReferences()) > 0 {
			t.err = report.Terminal("a Patch cannot set owner references, by which its target could be deleted")
		}
	}
	w.setWanted(keys, true)
	found, err := w.pass.Select(w.Context, w.Part, w.Optional, w.result, targets...)
	for _, obj := range found {
		i, _ := slices.BinarySearchFunc(keys, client.ObjectKeyFromObject(obj), kinds.CompareKeys)
		wants[i].found = obj
	}
	if err == nil && w.pass.Cluster.Mode() == cluster.Offline {
		err = w.renderTargets(wants)
	}
	return wants, err
}

func hasStatus(patch client.Object) bool {
	status, _ := patch.(*unstructured.Unstructured).Object["status"].(map[string]any)
	return len(status) > 0
}

// renderTargets lets the patch itself stand in for a target that was not given.
func (w *work) renderTargets(wants []want) error {
	for i := range wants {
		t := &wants[i]
		if w.result.Rendered = append(w.result.Rendered, t.content.DeepCopy()); t.found == nil {
			t.found = w.store.New()
			if err := runtime.DefaultUnstructuredConverter.FromUnstructured(t.content.DeepCopy().Object, t.found); err != nil {
				return w.about(t.key, w.hide(err))
			}
		}
	}
	return nil
}

func (w *work) loadPatched() (*stamp.Patched, error) {
	state, kind := &stamp.Patched{}, w.part.kind.String()
	if err := w.State.Load(state); err != nil {
		return nil, err
	} else if len(state.Targets) == 0 {
		return &stamp.Patched{Kind: kind, Targets: map[string]stamp.Target{}}, nil
	} else if state.Kind != kind {
		return nil, report.Terminal("it has patched objects of the kind %s; give a Patch of another kind another name", state.Kind)
	}
	return state, nil
}

// patchOn returns the patch as it stands on an object. A workflow that was renamed goes on with the manager that it has there.
func (w *work) patchOn(live client.Object, target stamp.Target) *apply.Patch {
	p, primary := &apply.Patch{Writer: w.writer(), Live: live}, w.owner.Primary
	for _, workflow := range slices.Backward(w.owner.Managers) {
		if p.Manager = apply.PatchManager(workflow, primary.GroupKind().String(), primary.Key(), w.part.Name); p.Written() {
			break
		}
	}
	if target.UID == live.GetUID() || p.Written() { // a restore may bring the managers back
		p.Added, p.Pending = target.Added, target.Pending
	}
	return p
}

// preparePatch puts a target in the state. If it must be written, it returns the function that does that.
func (w *work) preparePatch(t *want, state *stamp.Patched) (write func() error, err error) {
	it, name := w.item(t.key), storedName(t.key)
	target, recorded := state.Targets[name]
	live, fresh := w.read[t.key]
	if fresh {
		t.found = live
	}
	switch {
	case t.err != nil || t.found == nil:
		return nil, t.err
	case recorded && it.matched == content.HashVersions(t.fingerprint(), t.found):
		w.result.MatchHits++
		return nil, nil
	case len(t.found.GetManagedFields()) == 0:
		if t.found, err = w.store.Unstripped(w.Context, t.found); t.found == nil {
			return nil, err
		}
	}
	p := w.patchOn(t.found, target)
	record := func(accepted string) {
		state.Targets[name] = stamp.Target{UID: p.Live.GetUID(), Added: p.Added, Pending: p.Pending, Accepted: accepted}
	}
	settle := func(accepted string) error {
		err := p.Settle()
		t.found, it.settled, it.uid = p.Live, t.fingerprint(), hashUID(p.Live)
		it.matched = content.HashVersions(it.settled, p.Live)
		record(accepted)
		return err
	}
	if difference, err := p.Difference(t.desired); err != nil {
		return nil, err
	} else if difference == "" || difference == target.Accepted {
		if !fresh && p.Outgrown() { // the cache may be from before the last write
			return nil, w.readAgain(t.key)
		}
		return nil, settle(difference)
	} else if t.found.GetDeletionTimestamp() != nil && !p.Written() { // otherwise it may be waiting for the patch's finalizer
		return nil, terminating(t.found)
	}

	if it.uid != hashUID(p.Live) || it.settled != t.fingerprint() { // only this process can tell drift from a change
		if admitted, err := w.Gate.Admit(func() error { return w.readyTarget(t.found) }); !admitted {
			it.pending = true
			return nil, err
		}
	}
	why := w.causeOfPatch(t, p)
	if err := w.avoidFight(t.key, why); err != nil {
		return nil, err
	}
	// Another replica may have withdrawn the fields, or a restore undone them, together with their record.
	putsBack := recorded && (!p.Written() || p.Outgrown())
	first, err := p.Try(w.Context, t.desired)
	if apierrors.IsInvalid(err) && t.found.GetDeletionTimestamp() != nil {
		return nil, terminating(t.found)
	} else if err != nil {
		return nil, w.patchError(t.key, err)
	}
	record(target.Accepted)
	return func() error {
		confirm := w.primary.ConfirmHandover
		if putsBack {
			confirm = w.confirm
		}
		if err := confirm(); err != nil {
			return err
		}
		if first != nil {
			return cmp.Or(w.withdraw(t.key, state.Targets[name], first, p.Live.GetResourceVersion()), w.readAgain(t.key))
		}
		before := p.Live
		if err := w.send(t.key, func(ctx context.Context) (client.Object, error) { return nil, p.Apply(ctx, t.desired) }); err != nil {
			return w.patchError(t.key, err)
		}
		if p.Live.GetResourceVersion() != before.GetResourceVersion() {
			w.noteChange(report.Updated, t.key, w.countWrite(t.key, why.withChangedField(before, p.Live, content.FirstDifference)))
		}
		accepted, err := p.Difference(t.desired)
		if accepted == apply.InSecret {
			accepted = "" // it does not say which values
		}
		return errors.Join(err, settle(accepted))
	}, nil
}

func (w *work) patchError(key client.ObjectKey, err error) error {
	if errors.Is(err, apply.ErrStale) {
		return w.readAgain(key)
	}
	return w.hide(err)
}

func (w *work) causeOfPatch(t *want, p *apply.Patch) cause {
	switch it := w.item(t.key); {
	case it.uid != hashUID(p.Live):
		return cause{}
	case it.settled != t.fingerprint():
		return cause{unstable: w.desire.SameKnownCause} // every write of ours is an event
	}
	if verdict, _ := t.desired.Compare(p.Live, p.Manager, matcher.Record{Digest: t.desired.Digest()}); len(verdict.Drift) > 0 {
		return cause{field: verdict.Drift[0].Path, manager: verdict.Drift[0].Manager}
	}
	return cause{unknown: true}
}

// judgeTargets provides the targets, and adds their readiness to the errors of writing, which are by want.
func (w *work) judgeTargets(wants []want, errs []error) error {
	written, targets := true, []client.Object{}
	for i, t := range wants {
		if errs[i] == nil && t.found == nil {
			errs[i] = w.about(t.key, w.missingTarget())
		}
		if errs[i] != nil && w.item(t.key).pending {
			targets = append(targets, t.found)
		} else if written = written && errs[i] == nil; errs[i] == nil && t.found != nil {
			targets = append(targets, t.found)
			if errs[i] = w.backOff(w.item(t.key).fight); errs[i] == nil {
				errs[i] = w.readyTarget(t.found)
			}
			errs[i] = w.about(t.key, errs[i])
		}
	}
	if written {
		w.provide(targets, true)
	}
	return report.Summarize(errs)
}

func (w *work) readyTarget(target client.Object) error {
	if w.Ready == nil {
		return nil
	}
	return w.Ready(target)
}

func (w *work) missingTarget() error {
	if w.Optional != nil {
		if optional, err := w.Optional(); optional || err != nil {
			return err
		}
	}
	w.result.Missing = true
	return report.WaitForEvent("it does not exist")
}

// inspectTargets provides the targets as they are, and writes nothing.
func (w *work) inspectTargets() error {
	if !w.Peek {
		defer w.remember()
		wants, err := w.askTargets()
		if err != nil {
			return err
		}
		return w.judgeTargets(wants, make([]error, len(wants)))
	}
	state, err := w.loadPatched()
	if err := cmp.Or(w.checkAvailable(), err); err != nil {
		return err
	}
	targets := []client.Object{}
	for name := range state.Targets {
		if obj, err := w.store.Get(w.Context, storedKey(name), true); err != nil {
			return err
		} else if obj != nil {
			targets = append(targets, obj)
		}
	}
	w.pass.noteSecrets(targets...)
	slices.SortFunc(targets, kinds.CompareObjects)
	w.provide(targets, true)
	return nil
}
