package owned

import (
	"context"
	"errors"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/pass"
	"github.com/espalier/espalier/internal/stamp"
)

// Remove removes all the dependent's objects. It never calls Desired.
func (spec *Spec) Remove(s *pass.Step) error {
	r, err := spec.start(s)
	if err != nil {
		return err
	}
	r.store.Follow(s.Slot())
	if s.Terminating() {
		// These may have left a narrowed cache, with their label.
		for _, key := range s.Keys() {
			if s.OwnAt(key) == nil && r.item(key).uid != 0 {
				live, err := r.store.Read(s.Context(), key)
				if err != nil {
					return About(r.store, key, err)
				}
				s.SetOwn(key, live)
			}
		}
	}
	s.Want(nil)
	s.SetPrivate(nil)
	if err := r.removeUnwanted(); err != nil || !spec.irreplaceable() && !r.recordsJobs() || len(s.Own()) > 0 || s.Terminating() {
		return err
	}
	return s.Save(history{})
}

// Prune removes the objects that Desired no longer returns.
func (spec *Spec) Prune(s *pass.Step) error {
	r, err := spec.start(s)
	if err != nil {
		return err
	}
	return r.removeUnwanted()
}

func (r *run) removeUnwanted() (err error) {
	unwanted := slices.DeleteFunc(slices.Clone(r.step.Own()), func(obj client.Object) bool {
		return r.step.Wants(client.ObjectKeyFromObject(obj))
	})
	if len(unwanted) == 0 {
		return nil
	}
	if r.retained, r.retainStated, err = r.step.Retained(); err != nil {
		return err
	}
	errs := make([]error, len(unwanted))
	for i, obj := range unwanted {
		errs[i] = About(r.store, client.ObjectKeyFromObject(obj), r.remove(obj, metav1.DeletePropagationBackground))
		if errs[i] != nil && r.step.Stopped() != nil {
			return r.step.Stopped()
		}
	}
	r.reportLeft()
	return Summarize(errs)
}

// remove is the only place where an object is deleted. It returns nil when the
// object is gone, or is to stay.
func (r *run) remove(obj client.Object, propagation metav1.DeletionPropagation) error {
	return r.persist(obj, func(obj client.Object) error { return r.tryRemove(obj, propagation) })
}

// tryRemove returns errAgain after it has read the object again.
func (r *run) tryRemove(cached client.Object, propagation metav1.DeletionPropagation) error {
	key := client.ObjectKeyFromObject(cached)
	obj, title, record, err := r.prove(cached)
	switch {
	case err != nil:
		return err
	case obj == nil || obj.GetUID() != cached.GetUID():
		return r.readAgain(key)
	case title == stamp.Inherited && r.owner.Primary.UID == "":
		return errors.New("it is kept, because the primary has no UID to prove that it is ours")
	case title != stamp.Proven:
		return nil
	case obj.GetDeletionTimestamp() != nil:
		if r.retained {
			return nil // someone else's deletion is not ours to wait for
		}
		return terminating(obj)
	}

	if r.retained || !r.retainStated && record.Retain || r.sheltersRetained(obj) {
		if err = r.release(obj, record, true); err == nil {
			r.step.Explain("retained")
		}
		return err
	}
	if r.notRetired(obj, record) != "" {
		return nil // Protect says so
	}
	if wanted, err := r.step.WantedElsewhere(key); wanted || err != nil {
		return err
	}
	if err := r.step.AwaitDescendants(); err != nil {
		return err
	}
	if r.BeforeRemove != nil && r.step.Preview() != pass.Real {
		return r.step.Unknowable("it would be deleted once its BeforeRemove allows")
	} else if r.BeforeRemove != nil {
		err := pass.Act(r.step, "BeforeRemove", func() error { return r.BeforeRemove(r.step, pass.Shared(r.step, "its object", obj)) })
		if err != nil {
			return err
		}
	}
	if why, err := r.inUse(obj); err != nil {
		return err
	} else if why != "" {
		r.leave(key, why)
		return r.release(obj, record, false)
	}

	if err := r.step.Confirm(); err != nil {
		return err
	}
	if err := r.forgetCreated(key); err != nil {
		return err
	}

	// The version too: whatever made the object ours, and free to go, may have changed.
	uid, version := obj.GetUID(), obj.GetResourceVersion()
	err = r.send(key, func(ctx context.Context) (client.Object, error) {
		target := r.store.New()
		target.SetNamespace(key.Namespace)
		target.SetName(key.Name)
		return nil, r.step.Hub().Client().Delete(ctx, target,
			client.Preconditions{UID: &uid, ResourceVersion: &version}, client.PropagationPolicy(propagation))
	})
	if err == nil {
		r.did(pass.Change{Action: pass.Deleted, Key: key})
	} else if !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
		return r.step.Redact(err)
	}
	return r.readAgain(key) // accepted is not gone
}

func terminating(obj client.Object) error {
	reason := "it is terminating"
	if finalizers := obj.GetFinalizers(); len(finalizers) > 0 {
		reason += ", held by " + strings.Join(finalizers, ", ")
	}
	return &pass.Wait{Reason: reason, Watched: true}
}
