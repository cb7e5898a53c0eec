package objects

import (
	"context"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/report"
)

// edit patches what change alters and leaves the rest of an object alone, which an
// apply could not. It returns errAgain if the object has changed since it was read.
func (w *work) edit(live client.Object, change func(next client.Object) bool) (client.Object, error) {
	next, key := live.DeepCopyObject().(client.Object), client.ObjectKeyFromObject(live)
	if !change(next) {
		return live, nil
	}
	err := w.send(key, func(ctx context.Context) (client.Object, error) {
		patch := client.MergeFromWithOptions(live, client.MergeFromWithOptimisticLock{})
		if err := w.pass.Cluster.Client().Patch(ctx, next, patch, client.FieldOwner(w.owner.Workflow())); err != nil {
			return nil, err
		}
		return next, nil
	})
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return nil, w.readAgain(key)
	} else if err != nil {
		return nil, w.hide(err)
	}
	w.noteChange(report.Updated, key, "")
	return next, nil
}

// send is the one way in which an object is written or deleted.
func (w *work) send(key client.ObjectKey, write func(context.Context) (client.Object, error)) error {
	return w.request(func(ctx context.Context) error {
		if err := w.primary.Stopped(); err != nil {
			return err
		}
		return w.store.Write(ctx, w.pass.slot(w.Part), key, write)
	})
}

// retryOnChange calls try again for each newer version of obj that it reads. It returns nil once obj has gone.
func (w *work) retryOnChange(obj client.Object, try func(client.Object) error) error {
	key, uid := client.ObjectKeyFromObject(obj), obj.GetUID()
	for range attempts {
		err := try(obj)
		if !errors.Is(err, errAgain) {
			return err
		}
		if obj = w.read[key]; obj == nil || obj.GetUID() != uid {
			return nil
		}
		if w.setOwn(key, obj); obj.GetDeletionTimestamp() == nil {
			w.saw()
		}
	}
	return errAgain
}

// readAgain replaces what the work knows of an object with a live read. Unless
// that fails it returns errAgain.
func (w *work) readAgain(key client.ObjectKey) error {
	var live client.Object
	if err := w.request(func(ctx context.Context) (err error) {
		live, err = w.store.Read(ctx, key)
		return err
	}); err != nil {
		return err
	}
	w.read = put(w.read, key, live)
	w.item(key).ours = false
	w.setOwn(key, nil)
	return errAgain
}
