package owned

import (
	"context"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/pass"
)

// edit patches what change alters and leaves the rest of an object alone, which an
// apply could not. It returns errAgain if the object has changed since it was read.
func (r *run) edit(live client.Object, change func(next client.Object) bool) (client.Object, error) {
	next, key := live.DeepCopyObject().(client.Object), client.ObjectKeyFromObject(live)
	if !change(next) {
		return live, nil
	}
	err := r.send(key, func(ctx context.Context) (client.Object, error) {
		patch := client.MergeFromWithOptions(live, client.MergeFromWithOptimisticLock{})
		if err := r.step.Hub().Client().Patch(ctx, next, patch, client.FieldOwner(r.owner.Workflow())); err != nil {
			return nil, err
		}
		return next, nil
	})
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return nil, r.readAgain(key)
	} else if err != nil {
		return nil, r.step.Redact(err)
	}
	r.did(pass.Change{Action: pass.Updated, Key: key})
	return next, nil
}

// send is the one way in which an object is written or deleted.
func (r *run) send(key client.ObjectKey, write func(context.Context) (client.Object, error)) error {
	if err := r.step.Stopped(); err != nil {
		return err
	}
	return r.store.Write(r.step.Context(), r.step.Slot(), key, write)
}

// persist calls try again for each newer version of obj that it reads. It returns nil once obj has gone.
func (r *run) persist(obj client.Object, try func(client.Object) error) error {
	key, uid := client.ObjectKeyFromObject(obj), obj.GetUID()
	for range sweeps {
		err := try(obj)
		if !errors.Is(err, errAgain) {
			return err
		}
		if obj = r.read[key]; obj == nil || obj.GetUID() != uid {
			return nil
		}
		if r.step.SetOwn(key, obj); obj.GetDeletionTimestamp() == nil {
			r.step.Saw()
		}
	}
	return errAgain
}

// readAgain replaces what the step knows of an object with a live read. Unless
// that fails it returns errAgain.
func (r *run) readAgain(key client.ObjectKey) error {
	live, err := r.store.Read(r.step.Context(), key)
	if err != nil {
		return err
	}
	if r.read == nil {
		r.read = map[client.ObjectKey]client.Object{}
	}
	r.read[key] = live
	r.item(key).ours = false
	r.step.SetOwn(key, nil)
	return errAgain
}
