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
	w.setWanted(w.memory.keys, false)
	defer w.remember()
	if err := w.checkAvailable(); err != nil {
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
		w.followed, w.expired, w.serial = nil, nil, w.SeesRemovals && w.Recreate
		w.findAll(wants)
		if errs, err = forAll(w, "writing", wants, func(t *want) client.ObjectKey { return t.key }, (*work).converge); err != nil {
			return err
		}
	}
	w.store.Follow(w.pass.slot(w.Part), w.followed...)
	w.noteLeftovers()
	w.nameSurplus(errs)
	return w.judge(wants, errs)
}

func isAgain(err error) bool { return errors.Is(err, errAgain) }

func (w *work) noteLeftovers() {
	w.result.Listed = true
	w.result.Leftovers = slices.ContainsFunc(w.own, func(obj client.Object) bool { return !w.isWanted(obj) })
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

// provide lets descendants read the objects. keep is needed if [Pass.Wanted] would not give the same ones.
func (w *work) provide(objects []client.Object, keep bool) {
	if w.expired != nil {
		objects = w.withExpired(objects)
	}
	if w.result.Written, w.result.Version = true, content.HashVersions(0, objects...); keep {
		w.result.Objects = append([]client.Object{}, objects...)
	}
}
