package objects

import (
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/report"
)

// inspect provides the objects as they are, and writes nothing.
func (w *work) inspect() error {
	if err := w.checkAvailable(); err != nil {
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
	err := w.checkAvailable()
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
