package soak_test

import (
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/test/harness"
)

// backUpAndRestore saves an App with its objects, deletes it, and restores them as Velero does.
// The App comes last, or the operator would make an empty claim before the saved one is back.
func (s *soak) backUpAndRestore(app *App, managedFields bool) {
	saved := s.makeReady(app)
	objects := s.objectsOf(app)
	s.deleteApp(app, background)
	s.awaitGone(app.Name)
	s.await("the objects of a deleted App to go", func() error {
		if left := s.objectsOf(app); len(left) > 0 {
			return fmt.Errorf("leaked: %s", idOf(left[0]))
		}
		return nil
	})

	s.former[app.UID] = true
	var password string
	for _, obj := range objects {
		if obj.GetDeletionTimestamp() != nil {
			continue
		}
		if secret, is := obj.(*corev1.Secret); is && isPassword(secret) {
			password = string(secret.Data["text"])
		}
		s.restore(obj, managedFields)
	}
	s.deletes.change(app.Name, func() wish {
		s.runs.resume(saved, false)
		s.restore(saved, managedFields)
		return wishOf(saved)
	})
	s.apps[app.Name] = saved
	if password != "" { // the older graph makes none
		s.witness.expectPassword(saved, password)
	}
}

// restore creates an object again, with a new UID and no owner references or status.
func (s *soak) restore(obj client.Object, managedFields bool) {
	managers := obj.GetManagedFields()
	obj.SetUID("")
	obj.SetResourceVersion("")
	obj.SetGeneration(0)
	obj.SetCreationTimestamp(metav1.Time{})
	obj.SetOwnerReferences(nil)
	obj.SetManagedFields(nil)
	err := s.c.Client.Create(s.t.Context(), obj, client.FieldOwner("velero"))
	if apierrors.IsAlreadyExists(err) {
		return // an operator that is behind has made it again, for the garbage collector
	}
	if harness.Must(s.t, err); managedFields {
		patch, err := json.Marshal(map[string]any{"metadata": map[string]any{"managedFields": managers}})
		harness.Must(s.t, err)
		harness.Must(s.t, s.c.Client.Patch(s.t.Context(), obj, client.RawPatch(types.MergePatchType, patch)))
	}
}
