package main

import (
	"context"
	"encoding/json"
	"reflect"

	"github.com/fluxcd/pkg/ssa"
	"github.com/fluxcd/pkg/ssa/normalize"
	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/espalier/espalier/test/workload"
)

// peer is the workload's operator as written by hand. Peers differ in how they write an object.
type peer struct {
	kind   contender
	client client.Client
	shape  shape
	size   int
	// mutate is CreateOrUpdate's, and nil for the peers that apply.
	mutate      func(live, desired client.Object)
	flux        *ssa.ResourceManager
	fluxOptions ssa.ApplyOptions
}

func newPeer(kind contender, c client.Client) *peer {
	if kind != stockApply {
		c = client.WithFieldValidation(c, metav1.FieldValidationIgnore) // It spares the server a second parse.
	}
	p := &peer{kind: kind, client: c}
	switch kind {
	case careful, stripped, concurrent:
		p.mutate = setOwnFields
	case common:
		p.mutate = assignAll
	case flux:
		p.flux, p.fluxOptions = ssa.NewResourceManager(c, nil, ssa.Owner{Field: manager, Group: workload.GroupVersion.Group}), ssa.DefaultApplyOptions()
	}
	return p
}

// control gives r the peer's watches. It caches its objects in the form that it reads them in.
func (p *peer) control(mgr ctrl.Manager, workers int, r reconcile.Reconciler) error {
	b := ctrl.NewControllerManagedBy(mgr).WithOptions(controller.Options{MaxConcurrentReconciles: workers}).
		For(&app{}, builder.WithPredicates(predicate.GenerationChangedPredicate{}))
	// Updates must pass: they bring readiness, and the drift of kinds that have no generation.
	options := []builder.OwnsOption{builder.WithPredicates(predicate.Funcs{
		CreateFunc: func(event.CreateEvent) bool { return p.kind == stockApply },
	})}
	if p.kind == apply || p.kind == stockApply {
		options = append(options, builder.OnlyMetadata)
	}
	for _, owned := range []client.Object{&corev1.ConfigMap{}, &corev1.Service{}, &appsv1.StatefulSet{}, &appsv1.Deployment{}} {
		if p.kind == flux {
			gvk, err := p.client.GroupVersionKindFor(owned)
			if err != nil {
				return err
			}
			owned = &unstructured.Unstructured{}
			owned.GetObjectKind().SetGroupVersionKind(gvk)
		}
		b = b.Owns(owned, options...)
	}
	return b.Complete(r)
}

// sevenObjects returns the workload's objects, each after those that it depends on.
func sevenObjects(a *app) []client.Object {
	config := workload.Config(a)
	return []client.Object{
		config, workload.Service(a), workload.Discovery(a), workload.DataNodes(a, config),
		workload.CoordinatingNodes(a, config), workload.Dashboards(a), workload.DashboardsService(a),
	}
}

func (p *peer) Reconcile(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	a := &app{}
	if err := p.client.Get(ctx, req.NamespacedName, a); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	if err := p.writeAll(ctx, a, p.shape.objects(a, p.size)); err != nil {
		return reconcile.Result{}, err
	}
	if isReady(a) {
		return reconcile.Result{}, nil
	}
	before := a.DeepCopy()
	a.Status.ObservedGeneration = a.Generation
	meta.SetStatusCondition(&a.Status.Conditions, metav1.Condition{
		Type: "Ready", Status: metav1.ConditionTrue, Reason: "Ready", ObservedGeneration: a.Generation,
	})
	return reconcile.Result{}, p.client.Status().Patch(ctx, a, client.MergeFrom(before))
}

func (p *peer) writeAll(ctx context.Context, owner *app, objects []client.Object) error {
	if p.kind == concurrent {
		return p.writeAtOnce(ctx, owner, objects)
	}
	for _, desired := range objects {
		if err := p.write(ctx, owner, desired); err != nil {
			return err
		}
	}
	return nil
}

// sevenParents is the workload's edges, by places in sevenObjects.
var sevenParents = map[int]int{3: 0, 4: 0, 5: 4, 6: 4}

// writeAtOnce writes 16 objects at a time, each as soon as what it depends on is written.
func (p *peer) writeAtOnce(ctx context.Context, owner *app, objects []client.Object) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(16)
	written := make([]chan struct{}, len(objects))
	for i, desired := range objects {
		written[i] = make(chan struct{})
		group.Go(func() error {
			defer close(written[i])
			if parent, waits := sevenParents[i]; waits && p.shape == seven {
				<-written[parent]
			}
			return p.write(ctx, owner, desired)
		})
	}
	return group.Wait()
}

func (p *peer) write(ctx context.Context, owner *app, desired client.Object) error {
	if p.mutate != nil {
		live := emptyLike(desired)
		_, err := ctrl.CreateOrUpdate(ctx, p.client, live, func() error {
			p.mutate(live, desired)
			return p.own(owner, live)
		})
		return err
	}
	gvk, err := p.client.GroupVersionKindFor(desired)
	if err != nil {
		return err
	}
	desired.GetObjectKind().SetGroupVersionKind(gvk)
	if err := p.own(owner, desired); err != nil {
		return err
	}
	if p.flux != nil {
		return p.applyThroughFlux(ctx, desired)
	}
	// A typed object gets its answer in protobuf, which costs both sides less than client.Apply's JSON.
	body, err := json.Marshal(desired)
	if err != nil {
		return err
	}
	return p.client.Patch(ctx, emptyLike(desired), client.RawPatch(types.ApplyPatchType, body), client.FieldOwner(manager), client.ForceOwnership)
}

func (p *peer) applyThroughFlux(ctx context.Context, desired client.Object) (err error) {
	obj, untyped := desired.(*unstructured.Unstructured)
	if untyped {
		err = normalize.Unstructured(obj)
	} else {
		obj, err = normalize.ToUnstructured(desired)
	}
	if err != nil {
		return err
	}
	delete(obj.Object, "status")
	_, err = p.flux.Apply(ctx, obj, p.fluxOptions)
	return err
}

func (p *peer) own(owner *app, obj client.Object) error {
	if obj.GetNamespace() == "" {
		return nil // It cannot have a namespaced owner.
	}
	return ctrl.SetControllerReference(owner, obj, p.client.Scheme())
}

var keyOf = client.ObjectKeyFromObject

// emptyLike returns an object of the same type that holds only the identity.
func emptyLike(obj client.Object) client.Object {
	empty := reflect.New(reflect.TypeOf(obj).Elem()).Interface().(client.Object)
	empty.GetObjectKind().SetGroupVersionKind(obj.GetObjectKind().GroupVersionKind())
	empty.SetNamespace(obj.GetNamespace())
	empty.SetName(obj.GetName())
	return empty
}
