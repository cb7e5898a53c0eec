package objects

import (
	"errors"
	"slices"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/content"
	"github.com/espalier/espalier/internal/report"
)

// errAgain says that an object was not what Desired was computed from.
var errAgain error = &report.Wait{Reason: "it keeps changing while it is being written"}

// attempts bounds how often one work starts over.
const attempts = 4

// convergeAll makes the objects what Desired says, and judges their readiness.
func (w *work) convergeAll() (err error) {
	w.want(w.memory.keys, false)
	defer w.remember()
	if err := w.open(); err != nil {
		return err
	}
	if err := w.askRetained(nil); err != nil {
		return err
	}
	if err := errors.Join(w.proveOwn(), w.loadFinished()); err != nil {
		return err
	}

	var wants []want
	var errs []error
	for attempt := 0; attempt < attempts && w.stopped == nil && (attempt == 0 || slices.ContainsFunc(errs, isAgain)); attempt++ {
		before := w.memory.keys
		if wants, err = w.ask(); err != nil {
			return err
		}
		if w.Single && len(before) == 1 && before[0] != wants[0].key {
			w.item(wants[0].key).fight = w.item(before[0]).fight.renamed()
		}
		w.obstacles, w.expired, w.inTurn = nil, nil, w.SeesRemovals && w.Recreate
		w.findAll(wants)
		if errs, err = forAll(w, "writing", wants, func(t *want) client.ObjectKey { return t.key }, (*work).converge); err != nil {
			return err
		}
	}
	w.store.Follow(w.pass.slot(w.Part), w.obstacles...)
	w.noteLeftovers()
	w.nameSurplus(errs)
	return w.judge(wants, errs)
}

func isAgain(err error) bool { return errors.Is(err, errAgain) }

func (w *work) noteLeftovers() {
	w.result.Listed = true
	w.result.Leftovers = slices.ContainsFunc(w.own, func(obj client.Object) bool { return !w.wants(obj) })
}

// judge adds readiness to the errors of writing, which are by want.
func (w *work) judge(wants []want, errs []error) error {
	written, pending := true, false
	for i, key := range w.memory.keys {
		held := errs[i] != nil && w.item(key).pending
		written, pending = written && (errs[i] == nil || held), pending || held
	}
	podsErr := w.awaitPods(errs)
	var ready []client.ObjectKey
	for i, key := range w.memory.keys {
		if errs[i] != nil || w.expired[key] != nil {
			continue
		}
		it := w.item(key)
		err := w.backOff(it.fight)
		if err == nil && !it.ready {
			err = w.readiness(w.ownAt(key))
			it.ready = err == nil && w.Ready == nil
		}
		if errs[i] = w.about(key, err); err == nil && w.treatment(key).irreplaceable() {
			ready = append(ready, key)
		}
	}
	recording := []error{podsErr, w.markCreated(ready), w.recordFinished(wants, errs)}

	if m := &w.memory; w.reapplyDue() || written && m.reapplyAt == 0 {
		m.reapplyAt = w.pass.now().Add(w.pass.Reapply()).UnixNano()
	}
	if written {
		w.provide(among(w.own, w.memory.keys), w.expired != nil || pending)
		w.result.ReapplyAt = time.Unix(0, w.memory.reapplyAt)
	}
	return report.Summarize(append(errs, recording...))
}

// reapplyDue reports whether it is time to write even what matches.
func (w *work) reapplyDue() bool {
	return w.memory.reapplyAt != 0 && w.memory.reapplyAt <= w.pass.now().UnixNano()
}

// provide lets descendants read the objects. They are kept for that only if the view would give others.
func (w *work) provide(objects []client.Object, keep bool) {
	if w.expired != nil {
		objects = w.withExpired(objects)
	}
	if w.result.Written, w.result.Version = true, content.HashVersions(0, objects...); keep {
		w.result.Objects = append([]client.Object{}, objects...)
	}
}

// current returns the objects that are the part's to build on. A single
// one that has several, in the middle of a rename, gets the likeliest.
func (w *work) current() []client.Object {
	objects := slices.DeleteFunc(slices.Clone(w.own), func(obj client.Object) bool {
		return !w.item(client.ObjectKeyFromObject(obj)).ours
	})
	if !w.Single || len(objects) <= 1 {
		return objects
	}
	if i := slices.IndexFunc(objects, w.wants); i >= 0 {
		return objects[i : i+1]
	}
	return []client.Object{slices.MaxFunc(objects, func(a, b client.Object) int {
		return a.GetCreationTimestamp().Compare(b.GetCreationTimestamp().Time)
	})}
}

// inspect provides the objects as they are, and writes nothing.
func (w *work) inspect() error {
	if err := w.open(); err != nil {
		return err
	}
	if err := w.proveOwn(); err != nil {
		return err
	}
	// Only Desired can tell whether a held set is whole.
	judged := !w.Single && !w.Peek
	if judged {
		defer w.remember()
		if _, err := w.ask(); err != nil {
			return err
		}
	}
	if judged && w.Held { // for any other caller this would lead to pruning
		w.noteLeftovers()
	}
	objects := w.current()
	if !w.Single && w.memory.keys != nil {
		objects = among(objects, w.memory.keys)
	}
	if err := w.findExpired(); err != nil {
		return err
	}
	if w.Earlier && (!w.Single || len(objects) == 0) {
		var err error
		if objects, err = w.withEarlier(objects); err != nil {
			return err
		}
	}
	missing := func() bool { return w.Single && len(objects) == 0 || judged && len(objects) < len(w.memory.keys) }
	if objects = w.withExpired(objects); missing() && w.Held && !w.Peek {
		var err error
		if objects, err = w.withUnmarked(objects); err != nil {
			w.result.Missing = true
			return err
		}
	}
	if missing() {
		w.result.Missing = true
		return report.WaitForEvent("its %s does not exist", w.kind)
	}
	if w.provide(objects, true); w.Peek {
		return nil
	}
	errs := make([]error, len(objects))
	for i, obj := range objects {
		errs[i] = w.about(client.ObjectKeyFromObject(obj), w.readiness(obj))
	}
	return report.Summarize(errs)
}

// findSurplus only asks Desired whether the part has objects that it no longer wants.
func (w *work) findSurplus() error {
	err := w.open()
	if err == nil {
		err = w.proveOwn()
	}
	if err == nil {
		_, err = w.ask()
	}
	w.noteLeftovers()
	return err
}

// judgeOwn says whether the objects that the part has are ready, whatever Desired says.
func (w *work) judgeOwn() error {
	for _, obj := range w.own {
		if err := w.readiness(obj); err != nil && w.Deciders != nil {
			return w.about(client.ObjectKeyFromObject(obj), err) // it may stand for another object's
		} else if err != nil {
			return err
		}
	}
	return nil
}
