package objects

import (
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/report"
	"github.com/espalier/espalier/internal/stamp"
)

// protectAll takes the owner reference off objects whose end the garbage collector must not
// decide, and records Retain. It leaves their content alone, and never calls Desired.
func (w *work) protectAll() (err error) {
	if w.pass.storeErr(w.Part) != nil {
		return nil // its turn says so
	}
	err = w.askRetained(w.own) // the reference can go whatever the answer would have been
	errs, ended := forAll(w, "marking", slices.Clone(w.own), keyAt, func(w *work, obj *client.Object) error { return w.retryOnChange(*obj, w.protect) })
	if ended != nil {
		return ended
	}
	w.reportLeft()
	return report.Summarize(append([]error{err}, errs...))
}

func (w *work) protect(obj client.Object) error {
	key := client.ObjectKeyFromObject(obj)
	record, _ := stamp.Read(obj, w.kind)
	if why := w.whyNotRetired(obj, record); why != "" && !record.Retain && obj.GetDeletionTimestamp() == nil {
		w.leave(key, why)
	}
	exposed := !w.pass.collected(w.Part, key.Namespace) && w.owner.Primary.Collectable(obj)
	retained := w.treatment(key).Retained
	if unrecorded := retained && !record.Retain && !w.Held; !exposed && !unrecorded {
		return nil
	}
	obj, ownership, record, err := w.prove(obj)
	if err != nil || ownership != stamp.Proven {
		return err
	}
	if err := w.primary.Finalize(); err != nil {
		return err
	}
	return w.release(obj, record, retained || record.Retain)
}

// release leaves an object with a record and no owner reference.
func (w *work) release(obj client.Object, record stamp.Record, retain bool) error {
	key := client.ObjectKeyFromObject(obj)
	if record.Dependent == "" {
		record.Dependent = w.part.Name
	}
	marks := w.owner.Marks(record.Dependent, w.kind, key, retain, false)
	obj, err := w.edit(obj, func(next client.Object) bool { return marks.Put(next) })
	if err == nil {
		w.setOwn(key, obj)
	}
	return err
}
