package objects

import (
	"context"
	"errors"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/report"
	"github.com/espalier/espalier/internal/stamp"
)

// removeAll removes all the part's objects. It never calls Desired.
func (w *work) removeAll() error {
	if w.pass.unserved(w.Part) {
		return nil
	} else if err := w.checkAvailable(); err != nil {
		return err
	}
	w.store.Follow(w.pass.slot(w.Part))
	for _, key := range w.memory.keys {
		// It may have left a narrowed cache, with its label.
		if w.primary.Deleting && w.ownAt(key) == nil && w.item(key).uid != 0 {
			live, err := w.store.Read(w.Context, key)
			if err != nil {
				return w.about(key, err)
			}
			w.setOwn(key, live)
		}
	}
	w.memory.reapplyAt = 0
	w.setWanted(nil, true)
	if err := w.removeUnwanted(); err != nil {
		return err
	}
	if hasHistory := w.irreplaceable() || w.recordsJobs(); !hasHistory || len(w.own) > 0 || w.primary.Deleting {
		return nil
	}
	return w.rewriteHistory(func(next *history) { *next = history{} })
}

// prune removes the objects that Desired no longer returns.
func (w *work) prune() error {
	if w.memory.namedFor != w.primary.Fingerprint {
		return nil // it is another part of the node that has leftovers
	} else if err := w.checkAvailable(); err != nil {
		return err
	}
	return w.removeUnwanted()
}

func (w *work) removeUnwanted() error {
	unwanted := w.unwanted()
	if len(unwanted) == 0 {
		return nil
	}
	if err := w.askRetained(unwanted); err != nil {
		return err
	}
	w.serial = w.SeesRemovals
	errs, err := forAll(w, "removing", unwanted, keyAt, func(w *work, obj *client.Object) error {
		return w.remove(*obj, metav1.DeletePropagationBackground)
	})
	if err != nil {
		return err
	}
	w.reportLeft()
	return report.Summarize(errs)
}

// remove is the only place where an object is deleted. It returns nil when the
// object is gone, or is to stay.
func (w *work) remove(obj client.Object, propagation metav1.DeletionPropagation) error {
	return w.retryOnChange(obj, func(obj client.Object) error { return w.tryRemove(obj, propagation) })
}

// tryRemove returns errAgain after it has read the object again.
func (w *work) tryRemove(cached client.Object, propagation metav1.DeletionPropagation) error {
	key := client.ObjectKeyFromObject(cached)
	obj, ownership, record, err := w.prove(cached)
	switch {
	case err != nil:
		return err
	case obj == nil || obj.GetUID() != cached.GetUID():
		return w.readAgain(key)
	case ownership == stamp.Inherited && w.owner.Primary.UID == "":
		return errors.New("it is kept, because the primary has no UID to prove that it is ours")
	case ownership != stamp.Proven:
		return nil
	case obj.GetDeletionTimestamp() != nil:
		if w.treatment(key).Retained {
			return nil // someone else's deletion is not ours to wait for
		} else if w.primary.Deleting && w.holdsPrimary(obj) {
			return nil // it is waiting for the primary
		}
		return terminating(obj)
	}

	if w.treatment(key).keeps(record) || w.containsRetained(obj) {
		if err = w.release(obj, record, true); err == nil {
			w.result.Retained = true
		}
		return err
	}
	if w.whyNotRetired(obj, record) != "" {
		return nil // Protect says so
	}
	if wanted, err := w.wantedElsewhere(key); wanted || err != nil {
		return err
	}
	if w.item(key).former == nil { // a replacement has been admitted as a change
		if admitted, err := w.Gate.Admit(nil); !admitted {
			return err
		}
	}
	if w.BeforeRemove != nil {
		if err := w.BeforeRemove(w.withKind(obj)[0]); err != nil {
			return err
		}
	}
	if why, err := w.whyInUse(obj); err != nil {
		return err
	} else if why != "" {
		w.leave(key, why)
		return w.release(obj, record, false)
	}

	if contains, err := w.containsRetainedLive(obj); err != nil {
		return err
	} else if contains {
		return w.readAgain(key)
	}

	if err := w.confirm(); err != nil {
		return err
	}
	if err := w.forgetCreated(key); err != nil {
		return err
	}

	// The version too: whatever made the object ours, and free to go, may have changed.
	uid, version := obj.GetUID(), obj.GetResourceVersion()
	err = w.send(key, func(ctx context.Context) (client.Object, error) {
		target := w.store.New()
		target.SetNamespace(key.Namespace)
		target.SetName(key.Name)
		return nil, w.pass.Cluster.Client().Delete(ctx, target,
			client.Preconditions{UID: &uid, ResourceVersion: &version}, client.PropagationPolicy(propagation))
	})
	if err == nil {
		w.noteChange(report.Deleted, key, "")
	} else if !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
		return w.hide(err)
	}
	return w.readAgain(key) // a finalizer may still hold it
}

func terminating(obj client.Object) error {
	reason := "it is terminating"
	if finalizers := obj.GetFinalizers(); len(finalizers) > 0 {
		reason += ", held by " + strings.Join(finalizers, ", ")
	}
	return report.WaitForEvent("%s", reason)
}
