package faults_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync/atomic"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
)

// This file has what the tests of lost objects share.

// dependents is a graph without edges, by name.
type dependents map[string]dependent.Dependent[*App]

func (f *fixture) build(graph dependents, options ...workflow.Option) *workflow.Workflow[*App] {
	f.T.Helper()
	b := workflow.New[*App](f.name, options...)
	for _, name := range slices.Sorted(maps.Keys(graph)) {
		b.Add(name, graph[name])
	}
	w, err := b.Build()
	f.Must(err)
	return w
}

func (f *fixture) buildStruct(graph any, options ...workflow.Option) *workflow.Workflow[*App] {
	f.T.Helper()
	w, err := workflow.FromStruct[*App](f.name, graph, options...)
	f.Must(err)
	return w
}

// install is converge for a workflow that has been built.
func (f *fixture) install(w *workflow.Workflow[*App]) {
	f.T.Helper()
	f.run(w)
	f.Create(f.app)
	f.awaitReady()
	f.Settle()
}

// deploy replaces the operator with another build, and waits until that has run and is quiet.
func (f *fixture) deploy(w *workflow.Workflow[*App]) {
	f.T.Helper()
	f.Stop()
	f.Proxy.Reset()
	f.run(w)
	f.await("the new build's first pass", func(context.Context) error {
		if _, ended := f.Passes(); ended == 0 {
			return errors.New("none has ended")
		}
		return nil
	})
	f.Settle()
}

func (f *fixture) setValue(key, value string) {
	f.T.Helper()
	f.editSpec(func(spec *workload.AppSpec) { spec.Values[key] = value })
}

func (f *fixture) setVersion(version string) {
	f.T.Helper()
	f.editSpec(func(spec *workload.AppSpec) { spec.Version = version })
}

func (f *fixture) setReplicas(n int32) {
	f.T.Helper()
	f.editSpec(func(spec *workload.AppSpec) { spec.Replicas = n })
}

// awaitVerdict waits for a Ready condition, true or false, about the App's current spec, and for quiet.
func (f *fixture) awaitVerdict() {
	f.T.Helper()
	f.await("the status is current", func(context.Context) error {
		if ready := f.condition("Ready"); ready == nil || ready.ObservedGeneration != f.app.Generation {
			return fmt.Errorf("at generation %d, Ready is %+v", f.app.Generation, ready)
		}
		return nil
	})
	f.Settle()
}

// awaitReadyUnfailed is awaitReady, but ends the test as soon as a dependent fails.
func (f *fixture) awaitReadyUnfailed() {
	f.T.Helper()
	f.await("the App is Ready", func(ctx context.Context) error {
		if ready := f.condition("Ready"); ready != nil && ready.Reason == "Failed" && ready.ObservedGeneration == f.app.Generation {
			f.T.Fatalf("the App has failed: %s", ready.Message)
		}
		return f.isReady(ctx)
	})
}

func (f *fixture) condition(name string) *metav1.Condition {
	f.T.Helper()
	return meta.FindStatusCondition(read(f, f.app).Status.Conditions, name)
}

// keep returns a function that ends the test if any of the objects has since been deleted, even if it
// was made again, or refers to an owner that has gone, so that the garbage collector is about to take it.
func (f *fixture) keep(objects ...client.Object) (assertKept func(when string)) {
	f.T.Helper()
	uids := make([]types.UID, len(objects))
	for i, obj := range objects {
		uids[i] = read(f, obj).GetUID()
	}
	return func(when string) {
		f.T.Helper()
		var lost []string
		for i, obj := range objects {
			err := f.Client.Get(f.T.Context(), client.ObjectKeyFromObject(obj), obj)
			f.Must(client.IgnoreNotFound(err))
			if err != nil || obj.GetUID() != uids[i] || obj.GetDeletionTimestamp() != nil || f.hasLostOwner(obj) {
				lost = append(lost, obj.GetName())
			}
		}
		if len(lost) > 0 {
			f.T.Fatalf("%s, %d of %d objects are lost, first %s", when, len(lost), len(objects), lost[0])
		}
	}
}

func (f *fixture) hasLostOwner(obj client.Object) bool {
	f.T.Helper()
	ref := metav1.GetControllerOf(obj)
	if ref == nil {
		return false
	}
	owner := &unstructured.Unstructured{}
	owner.SetGroupVersionKind(schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind))
	f.Must(client.IgnoreNotFound(f.Client.Get(f.T.Context(), client.ObjectKey{Namespace: obj.GetNamespace(), Name: ref.Name}, owner)))
	return owner.GetUID() != ref.UID
}

// awaitDeleted does not wait for finalizers, of which a Namespace's takes many seconds.
func (f *fixture) awaitDeleted(obj client.Object) {
	f.T.Helper()
	f.await(obj.GetName()+" is deleted", func(ctx context.Context) error {
		if err := f.Client.Get(ctx, client.ObjectKeyFromObject(obj), obj); err != nil || obj.GetDeletionTimestamp() != nil {
			return client.IgnoreNotFound(err)
		}
		return errors.New("it is not")
	})
}

func (f *fixture) assertOutside(prefix string, want ...string) {
	f.T.Helper()
	if got := f.outsideWrites(prefix); !slices.Equal(got, want) {
		f.T.Errorf("outside Kubernetes, the operator did %q; want %q", got, want)
	}
}

// assertReadsAppOnce checks that one live read of the App has served everything since the proxy's reset.
func (f *fixture) assertReadsAppOnce() {
	f.T.Helper()
	if reads := f.Proxy.Requests().For("apps").Where(func(r proxy.Request) bool { return r.Verb == "get" }); len(reads) != 1 {
		f.T.Errorf("the operator read the App %d times; want once", len(reads))
	}
}

// barrier stops the operator at a chosen point, while the test changes the world.
type barrier struct {
	f       *fixture
	reached atomic.Bool
	opened  chan struct{}
}

func (f *fixture) barrier() *barrier { return &barrier{f: f, opened: make(chan struct{})} }

func (b *barrier) wait() {
	b.reached.Store(true)
	select {
	case <-b.opened:
	case <-b.f.T.Context().Done():
	}
}

func (b *barrier) awaitReached() {
	b.f.T.Helper()
	b.f.await("the operator reaches the barrier", func(context.Context) error {
		if !b.reached.Load() {
			return errors.New("it has not")
		}
		return nil
	})
}

func (b *barrier) open() { close(b.opened) }

func always(*App) bool { return true }

func never(*App) bool { return false }

// precondition declares a value that fails for good while the App has the value "blocked".
func precondition() dependent.Value[*App, bool] {
	return dependent.Value[*App, bool]{Compute: func(_ *dependent.Scope, a *App) (bool, error) {
		if a.Spec.Values["blocked"] != "" {
			return false, reconcile.TerminalError(errors.New("not now"))
		}
		return true, nil
	}}
}

// members declares one ConfigMap for each replica, which holds the App's version.
func members() dependent.Set[*App, *corev1.ConfigMap] {
	return dependent.Set[*App, *corev1.ConfigMap]{Desired: func(_ *dependent.Scope, a *App) (all []*corev1.ConfigMap, _ error) {
		for i := range int(a.Spec.Replicas) {
			all = append(all, &corev1.ConfigMap{ObjectMeta: named(a, strconv.Itoa(i)), Data: map[string]string{"version": a.Spec.Version}})
		}
		return all, nil
	}}
}

func (f *fixture) members() (all []client.Object) {
	for i := range int(f.app.Spec.Replicas) {
		all = append(all, f.configMap("a-"+strconv.Itoa(i)))
	}
	return all
}

func gibibytes(n int64) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceStorage: *resource.NewQuantity(n<<30, resource.BinarySI)}
}

func (f *fixture) claim(name string) *corev1.PersistentVolumeClaim {
	return &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: f.Namespace, Name: name}, Spec: corev1.PersistentVolumeClaimSpec{
		AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
		Resources:   corev1.VolumeResourceRequirements{Requests: gibibytes(1)},
	}}
}

// volume declares a claim that is not retained.
func (f *fixture) volume(name string) workload.Object[*corev1.PersistentVolumeClaim] {
	return workload.Object[*corev1.PersistentVolumeClaim]{
		Retain:  never,
		Desired: func(*dependent.Scope, *App) (*corev1.PersistentVolumeClaim, error) { return f.claim(name), nil },
	}
}

func podTemplate(app string) corev1.PodTemplateSpec {
	return corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": app}},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "server"}}},
	}
}

// server returns a Deployment without pods, which is soon ready.
func (f *fixture) server() *appsv1.Deployment {
	return &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: f.Namespace, Name: "a-server"}, Spec: appsv1.DeploymentSpec{
		Replicas: new(int32(0)), Selector: &metav1.LabelSelector{MatchLabels: podTemplate("a").Labels}, Template: podTemplate("a"),
	}}
}

func (f *fixture) job(name string) *batchv1.Job {
	template := podTemplate(name)
	template.Spec.RestartPolicy = corev1.RestartPolicyNever
	return &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Namespace: f.Namespace, Name: name}, Spec: batchv1.JobSpec{Template: template}}
}

func (f *fixture) keepPodsPending() {
	f.Cluster.Node.Plan(f.Namespace, func(*corev1.Pod) cluster.PodPlan { return cluster.PodPlan{State: cluster.PodPending} })
}
