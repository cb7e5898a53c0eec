package faults_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
)

// serveTwoVersions serves a new kind as v1alpha1 and v1.
func (f *fixture) serveTwoVersions() (crd *apiextensionsv1.CustomResourceDefinition, older, newer schema.GroupVersionKind) {
	newer = f.widgetKind("versioned")
	crd = workload.CRD(newer)
	alpha := crd.Spec.Versions[0]
	alpha.Name, alpha.Storage = "v1alpha1", false
	crd.Spec.Versions = append(crd.Spec.Versions, alpha)
	f.serveKind(crd)
	return crd, newer.GroupKind().WithVersion(alpha.Name), newer
}

func TestFault63OwnerReferencesFollowThePrimarysVersion(t *testing.T) {
	type widget = *unstructured.Unstructured
	f := newFixture(t)
	f.keepPodsPending()
	_, older, newer := f.serveTwoVersions()
	f.Create(f.fromYAML(older, "{}"))
	for _, kind := range []schema.GroupVersionKind{older, newer} {
		b := workflow.New[widget](f.name, workflow.PrimaryKind(kind))
		b.Add("Login", &dependent.Object[widget, *corev1.Secret]{CreateOnce: true,
			Desired: func(*dependent.Scope, widget) (*corev1.Secret, error) {
				login := f.secret("login")
				login.StringData = map[string]string{"made": kind.Version}
				return login, nil
			}})
		b.Add("Config", &dependent.Object[widget, *corev1.ConfigMap]{
			Desired: func(*dependent.Scope, widget) (*corev1.ConfigMap, error) { return f.configMap("config"), nil }})
		b.Add("Setup", &dependent.Task[widget]{
			Key: func(*dependent.Scope, widget) (string, error) { return "1", nil },
			Job: func(*dependent.Scope, widget, string) (*batchv1.Job, error) { return f.job("setup"), nil }})
		w, err := b.Build()
		f.Must(err)
		f.StartOperator(harness.Config{Setup: func(mgr manager.Manager) error { return w.SetupWithManager(mgr) }})
		f.await("the references name "+kind.Version, func(ctx context.Context) error {
			var jobs batchv1.JobList
			if f.Must(f.Client.List(ctx, &jobs, client.InNamespace(f.Namespace))); len(jobs.Items) != 1 {
				return fmt.Errorf("there are %d Jobs", len(jobs.Items))
			}
			for _, obj := range []client.Object{f.secret("login"), f.configMap("config"), &jobs.Items[0]} {
				if err := f.Client.Get(ctx, client.ObjectKeyFromObject(obj), obj); err != nil {
					return err
				} else if refs := obj.GetOwnerReferences(); len(refs) != 1 || refs[0].APIVersion != kind.GroupVersion().String() {
					return fmt.Errorf("%s has %v", obj.GetName(), refs)
				}
			}
			return nil
		})
		f.Settle()
		f.Restart()
		f.Settle()
		f.assertNone("a write after a restart", proxy.Request.IsWrite)
		f.Stop()
	}
	if made := string(read(f, f.secret("login")).Data["made"]); made != older.Version {
		t.Errorf("the Secret has the content of %s", made)
	}
}

// writeAsEarlierOperator creates an object that the App controls, or merges content into it.
func (f *fixture) writeAsEarlierOperator(kind schema.GroupVersionKind, text string) {
	f.T.Helper()
	obj := f.fromYAML(kind, text)
	patch, err := obj.MarshalJSON()
	f.Must(err)
	if err = f.Client.Patch(f.T.Context(), obj, client.RawPatch(types.MergePatchType, patch), client.FieldOwner(kubebuilder)); apierrors.IsNotFound(err) {
		obj.SetOwnerReferences([]metav1.OwnerReference{*metav1.NewControllerRef(f.app, workload.GroupVersion.WithKind("App"))})
		err = f.Client.Create(f.T.Context(), obj, client.FieldOwner(kubebuilder))
	}
	f.Must(err)
}

// Version 1 of an autoscaler has no spec.behavior, so only the server can tell what that field is to us.
func TestFault64TakeoverAcrossVersionsOfABuiltInKind(t *testing.T) {
	t.Parallel()
	const target = "scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: a}, maxReplicas: 5"
	v1, v2 := autoscalingv1.SchemeGroupVersion.WithKind("HorizontalPodAutoscaler"), autoscalingv2.SchemeGroupVersion.WithKind("HorizontalPodAutoscaler")
	for name, later := range map[string]func(*fixture){
		"the other alone": func(*fixture) {},
		"both":            func(f *fixture) { f.writeAsEarlierOperator(v1, "metadata: {labels: {obsolete: x}}") },
		"adopted": func(f *fixture) {
			f.Must(f.Patch(f.fromYAML(v1, "{}"), `{"metadata":{"ownerReferences":null},"spec":{"maxReplicas":5}}`))
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.Create(f.app)
			f.writeAsEarlierOperator(v2, "spec: {"+strings.Replace(target, "5", "4", 1)+", minReplicas: 2, behavior: {scaleDown: {stabilizationWindowSeconds: 7}}}")
			later(f)
			scaler := f.byVersion(v1, "spec: {"+target+"}")
			scaler.Adopt = true
			f.run(f.build(dependents{"Scaler": scaler}, workflow.PreviousManagers(kubebuilder)))
			f.awaitReadyUnfailed()
			if spec := read(f, &autoscalingv2.HorizontalPodAutoscaler{ObjectMeta: f.Meta(f.Namespace)}).Spec; spec.Behavior != nil || *spec.MinReplicas != 1 {
				t.Errorf("the earlier operator's fields are still there: %v", &spec)
			}
			f.assertAllTakenOver(v1)
		})
	}
}

func (f *fixture) assertAllTakenOver(kind schema.GroupVersionKind) {
	f.T.Helper()
	obj := read(f, f.fromYAML(kind, "{}"))
	if obj.GetLabels()["obsolete"] != "" {
		f.T.Error("the obsolete label is still there")
	}
	if slices.ContainsFunc(obj.GetManagedFields(), func(e metav1.ManagedFieldsEntry) bool {
		return e.Subresource == "" && e.Manager != f.name && e.Manager != "other"
	}) {
		f.T.Errorf("it has the managers %v", obj.GetManagedFields())
	}
	f.assertSilentAcrossRestart()
}

func TestFault64TakeoverAcrossVersionsOfACustomKind(t *testing.T) {
	t.Parallel()
	for _, removed := range []bool{false, true} {
		t.Run(fmt.Sprint("the older is removed: ", removed), func(t *testing.T) {
			f := newFixture(t)
			crd, older, newer := f.serveTwoVersions()
			f.Create(f.app)
			f.writeAsEarlierOperator(older, "spec: {kept: 1, first: 1}")
			f.writeAsEarlierOperator(newer, "{metadata: {labels: {obsolete: x}}, spec: {second: 1}}")
			f.Must(f.Patch(f.fromYAML(newer, "{}"), `{"spec":{"theirs":1}}`))
			if removed {
				f.Must(f.Client.Status().Patch(t.Context(), f.fromYAML(older, "{}"), client.RawPatch(types.MergePatchType, []byte(`{"status":{"a":1}}`)), client.FieldOwner(kubebuilder)))
				f.Edit(crd, func() { crd.Spec.Versions = crd.Spec.Versions[:1] })
				f.await("the older version has gone", func(ctx context.Context) error {
					if err := f.Client.Get(ctx, client.ObjectKey{Namespace: f.Namespace, Name: f.Namespace}, f.fromYAML(older, "{}")); err == nil {
						return fmt.Errorf("%s is served", older.Version)
					}
					return nil
				})
			}
			f.run(f.build(dependents{"Widget": f.byVersion(newer, "spec: {kept: 1}")}, workflow.PreviousManagers(kubebuilder)))
			f.awaitReadyUnfailed()
			f.assertSpec(newer, "spec: {kept: 1, theirs: 1}")
			f.assertAllTakenOver(newer)
		})
	}
}
