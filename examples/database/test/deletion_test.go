//go:build postgres

package test

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/examples/database/api/v1alpha1"
	"github.com/espalier/espalier/test/cluster"
)

func TestPolicyDelete(t *testing.T) {
	forBothAdmins(t, func(w *world) {
		w.db.Spec.RetentionPolicy = v1alpha1.Delete
		w.Create(w.admin, w.db)
		connection, password := w.awaitReady(), w.secret("shop-password")
		w.connect(uriOf(connection)) // an application is still connected
		w.Delete(w.db)
		w.AwaitGone(w.db, connection, password)
		w.expectInServer(0, 0)
		w.secret(w.admin.Name)
	})
}

func TestRetainByDefault(t *testing.T) {
	forBothAdmins(t, func(w *world) {
		w.db.Spec.Migrations = append(w.db.Spec.Migrations, insert("a"))
		w.Create(w.admin, w.db)
		before := w.awaitReady()
		w.Must(w.Client.Delete(w.Context(), w.db, client.PropagationPolicy(metav1.DeletePropagationForeground)))
		w.AwaitGone(w.db)
		w.expect("a", uriOf(before), listItems)

		w.db.Spec.Migrations = append(w.db.Spec.Migrations, insert("b"))
		w.createAgain()
		after := w.awaitReady()
		if after.UID != before.UID || !cmp.Equal(after.Data, before.Data) {
			w.Error("the connection Secret was not taken up as it was")
		}
		w.expect("a b", uriOf(before), listItems)

		password := w.secret("shop-password")
		w.deleteAll()
		w.AwaitGone(after, password)
		w.expectInServer(0, 0)
	})
}

func TestDeleteWithoutAdmin(t *testing.T) {
	t.Parallel()
	for _, policy := range []v1alpha1.RetentionPolicy{v1alpha1.Retain, v1alpha1.Delete} {
		t.Run(string(policy), func(t *testing.T) {
			w := newWorld(t)
			w.db.Spec.RetentionPolicy = policy
			w.Create(w.admin.DeepCopy(), w.db)
			w.awaitReady()
			w.Delete(w.admin)
			w.awaitUnready("postgres-admin", "does not exist")
			w.Delete(w.secret("shop-password"))
			w.Delete(w.db)
			left := 1
			if policy == v1alpha1.Delete {
				w.awaitUnready("to be removed after Database")
				w.expectInServer(1, 1)
				w.Create(w.admin)
				left = 0
			}
			w.AwaitGone(w.db)
			w.expectInServer(left, left)
		})
	}
}

func (w *world) namespace() *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: w.name}}
}

func (w *world) deleteNamespace() {
	w.Helper()
	w.namespaceDeleted = true
	w.Delete(w.namespace())
}

func TestNamespaceDeletion(t *testing.T) {
	t.Parallel()
	t.Run("admin goes first", func(t *testing.T) {
		w := newWorld(t)
		w.db.Spec.RetentionPolicy = v1alpha1.Delete
		w.Create(w.admin, w.db)
		w.awaitReady()
		w.Delete(w.admin)
		w.awaitUnready("does not exist")
		w.deleteNamespace()
		w.AwaitGone(w.namespace())
		w.expectInServer(1, 1)
		for _, left := range []string{"Database is left behind", "Role is left behind"} {
			if !slices.ContainsFunc(w.Logs(), func(line string) bool {
				return strings.Contains(line, left) && strings.Contains(line, `\"`+w.name+`\"`)
			}) {
				t.Errorf("no warning says %q, and names it", left)
			}
		}
	})

	t.Run("admin goes last", func(t *testing.T) {
		w := newWorld(t)
		w.db.Spec.RetentionPolicy, w.admin.Finalizers = v1alpha1.Delete, []string{"example.com/hold"}
		w.Create(w.admin, w.db)
		w.awaitReady()
		w.deleteNamespace()
		w.AwaitGone(w.db)
		w.expectInServer(0, 0)
		w.Edit(w.admin, func() { w.admin.Finalizers = nil })
		w.AwaitGone(w.namespace())
	})

	t.Run("retained", func(t *testing.T) {
		w := newWorld(t)
		w.db.Spec.Migrations = append(w.db.Spec.Migrations, insert("a"))
		w.Create(w.admin.DeepCopy(), w.db)
		w.awaitReady()
		w.deleteNamespace()
		w.AwaitGone(w.namespace())

		w.Create(w.namespace())
		cluster.Eventually(t, "the new namespace admits objects", func(ctx context.Context) error {
			return w.Client.Create(ctx, w.admin)
		})
		w.createAgain()
		w.expect("a", uriOf(w.awaitReady()), listItems)
	})
}
