// Package migration_test moves a running CreateOrUpdate operator to Espalier.
package migration_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/espalier/espalier/test/harness"
	v1 "github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
)

// AppReconciler is the new operator, in kubebuilder's shape.
type AppReconciler struct{ Graph *v1.Seven }

func (r *AppReconciler) SetupWithManager(mgr ctrl.Manager) error {
	w, err := workflow.FromStruct[*v1.App]("app", r.Graph, workflow.PreviousManagers("manager"))
	if err != nil {
		return err
	}
	return w.SetupWithManager(mgr)
}

// old writes the same seven objects, and on each kind a field that the new code drops.
type old struct{ client.Client }

func (o old) Reconcile(ctx context.Context, app *v1.App) (ctrl.Result, error) {
	config := v1.Config(app)
	var errs []error
	for _, desired := range []client.Object{
		config, v1.Service(app), v1.Discovery(app), v1.DashboardsService(app),
		v1.DataNodes(app, config), v1.CoordinatingNodes(app, config), v1.Dashboards(app),
	} {
		obj := desired.DeepCopyObject().(client.Object)
		_, err := controllerutil.CreateOrUpdate(ctx, o, obj, func() error {
			obj.SetLabels(maps.Clone(desired.GetLabels()))
			obj.GetLabels()["old"] = "true"
			switch obj := obj.(type) {
			case *corev1.Service:
				obj.Spec.SessionAffinity = corev1.ServiceAffinityClientIP
			case *appsv1.Deployment:
				obj.Spec.RevisionHistoryLimit = new(int32(3))
			}
			return controllerutil.SetControllerReference(app, obj, o.Scheme())
		})
		errs = append(errs, err)
	}
	return ctrl.Result{}, errors.Join(errs...)
}

func TestMovingARunningOperator(t *testing.T) {
	f := newMove(t).Fixture
	f.StartOperator(harness.Config{Setup: func(mgr ctrl.Manager) error {
		writer := client.WithFieldOwner(mgr.GetClient(), "manager")
		return ctrl.NewControllerManagedBy(mgr).For(&v1.App{}).Complete(reconcile.AsReconciler(writer, old{writer}))
	}})
	app := v1.NewApp(f.Namespace, "a")
	f.Create(app)

	// identities has the UID of every object, down to the pods and their revisions.
	identities := func(ctx context.Context) (map[string]types.UID, []client.Object) {
		uids := map[string]types.UID{}
		var objects []client.Object
		for _, list := range []client.ObjectList{
			&corev1.ConfigMapList{}, &corev1.ServiceList{}, &appsv1.StatefulSetList{}, &appsv1.DeploymentList{},
			&appsv1.ReplicaSetList{}, &appsv1.ControllerRevisionList{}, &corev1.PodList{}, &corev1.PersistentVolumeClaimList{},
		} {
			err := errors.Join(f.Client.List(ctx, list, client.InNamespace(f.Namespace), client.MatchingLabels{"app": "a"}), meta.EachListItem(list, func(item runtime.Object) error {
				obj := item.(client.Object)
				uids[fmt.Sprintf("%T %s", obj, obj.GetName())], objects = obj.GetUID(), append(objects, obj)
				return nil
			}))
			f.Must(err)
		}
		return uids, objects
	}
	var want map[string]types.UID
	f.Await("the old operator's objects are up", func(ctx context.Context) error {
		// Seven objects, two ReplicaSets, a revision, three pods and a claim.
		if want, _ = identities(ctx); len(want) != 14 {
			return fmt.Errorf("there are %v", want)
		}
		return nil
	})
	f.Stop()

	f.StartOperator(harness.Config{Setup: (&AppReconciler{v1.NewSeven(nil)}).SetupWithManager})
	f.AwaitReady(app)
	f.Settle()

	got, objects := identities(t.Context())
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("UIDs (-before +after):\n%s", diff)
	}
	for _, obj := range objects {
		kept := obj.GetLabels()["old"] != ""
		switch obj := obj.(type) {
		case *corev1.Service:
			kept = kept || obj.Spec.SessionAffinity != corev1.ServiceAffinityNone
		case *appsv1.Deployment:
			kept = kept || *obj.Spec.RevisionHistoryLimit != 10
		}
		if kept {
			t.Errorf("%T %s still has a field that the new code drops", obj, obj.GetName())
		}
	}
	f.AssertRestartIsSilent()
}
