package workflowtest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"strconv"
	"sync"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/applyconfigurations"
	clienttesting "k8s.io/client-go/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	"sigs.k8s.io/structured-merge-diff/v6/typed"

	"github.com/espalier/espalier/internal/content"
	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/manifest"
)

// NewFakeClient returns controller-runtime's fake client with what a pass relies on
// and that one lacks: UIDs and their preconditions, generations, managedFields, and
// versions that a write of nothing new leaves alone.
//
// Every type in the scheme that has a status gets the subresource, as do the kinds of
// withStatus. Nothing is validated or garbage collected, and only [NewWithCRDs] defaults anything.
func NewFakeClient(scheme *runtime.Scheme, withStatus ...client.Object) client.WithWatch {
	return newFakeClient(scheme, nil, withStatus...)
}

func newFakeClient(scheme *runtime.Scheme, crds manifest.CRDs, withStatus ...client.Object) client.WithWatch {
	// The fake client adds unstructured kinds to its scheme, which others may be reading.
	own, mapper := runtime.NewScheme(), meta.NewDefaultRESTMapper(scheme.PrioritizedVersionsAllGroups())
	serve := func(gvk schema.GroupVersionKind) {
		if crds.Namespaced(gvk.GroupKind()) {
			mapper.Add(gvk, meta.RESTScopeNamespace)
		} else {
			mapper.Add(gvk, meta.RESTScopeRoot)
		}
	}
	for kind, crd := range crds {
		for _, version := range crd.Spec.Versions {
			serve(kind.WithVersion(version.Name))
		}
	}
	for gvk, t := range scheme.AllKnownTypes() {
		obj := reflect.New(t).Interface().(runtime.Object)
		own.AddKnownTypeWithName(gvk, obj)
		serve(gvk)
		if obj, is := obj.(client.Object); is && !kinds.Native(gvk.GroupKind()) {
			if _, has := kinds.Field(t, "status"); has {
				withStatus = append(withStatus, obj)
			}
		}
	}
	for _, gv := range scheme.PrioritizedVersionsAllGroups() {
		metav1.AddToGroupVersion(own, gv)
	}
	converter := typeConverter{applyconfigurations.NewTypeConverter(own), managedfields.NewDeducedTypeConverter()}
	store := &tracker{scheme: scheme, crds: crds, ObjectTracker: clienttesting.NewFieldManagedObjectTracker(own, serializer.NewCodecFactory(own).UniversalDecoder(), converter)}
	reread := func(ctx context.Context, c client.Client, obj client.Object, err error) error {
		if err != nil {
			return err
		}
		return client.IgnoreNotFound(c.Get(ctx, client.ObjectKeyFromObject(obj), obj))
	}
	c := fake.NewClientBuilder().WithScheme(own).WithRESTMapper(mapper).
		WithObjectTracker(store).WithReturnManagedFields().WithStatusSubresource(withStatus...).Build()
	corrected := interceptor.NewClient(c, interceptor.Funcs{
		Create: func(ctx context.Context, c client.WithWatch, obj client.Object, options ...client.CreateOption) error {
			return reread(ctx, c, obj, c.Create(ctx, obj, options...))
		},
		Update: func(ctx context.Context, c client.WithWatch, obj client.Object, options ...client.UpdateOption) error {
			return reread(ctx, c, obj, c.Update(ctx, obj, options...))
		},
		Patch: func(ctx context.Context, c client.WithWatch, obj client.Object, patch client.Patch, options ...client.PatchOption) error {
			o, live := new(client.PatchOptions).ApplyOptions(options), obj.DeepCopyObject().(client.Object)
			switch applies := patch.Type() == types.ApplyPatchType; {
			case len(o.DryRun) == 0 && applies:
				return reread(ctx, c, obj, store.apply(ctx, c, obj, patch, o))
			case len(o.DryRun) == 0:
				return reread(ctx, c, obj, c.Patch(ctx, obj, patch, o))
			case applies && c.Get(ctx, client.ObjectKeyFromObject(obj), live) == nil:
				return newFakeClient(scheme, crds).(withCallersScheme).tryApply(ctx, live, obj, patch, *o)
			}
			return c.Patch(ctx, obj, patch, o)
		},
		SubResourcePatch: func(ctx context.Context, c client.Client, name string, obj client.Object, patch client.Patch, options ...client.SubResourcePatchOption) error {
			return reread(ctx, c, obj, c.SubResource(name).Patch(ctx, obj, patch, options...))
		},
		SubResourceUpdate: func(ctx context.Context, c client.Client, name string, obj client.Object, options ...client.SubResourceUpdateOption) error {
			return reread(ctx, c, obj, c.SubResource(name).Update(ctx, obj, options...))
		},
		SubResourceGet: func(ctx context.Context, c client.Client, name string, obj, into client.Object, options ...client.SubResourceGetOption) error {
			if name == "status" {
				return c.Get(ctx, client.ObjectKeyFromObject(obj), into)
			}
			return c.SubResource(name).Get(ctx, obj, into, options...)
		},
		Delete: deleteIfSame,
	})
	return withCallersScheme{corrected, scheme, c, store}
}

// withCallersScheme keeps callers away from the fake client's own scheme. That one grows under a
// private lock, while the branches of a pass run side by side.
type withCallersScheme struct {
	client.WithWatch
	scheme *runtime.Scheme
	fake   client.WithWatch
	store  *tracker
}

func (c withCallersScheme) Scheme() *runtime.Scheme { return c.scheme }

func (c withCallersScheme) GroupVersionKindFor(obj runtime.Object) (schema.GroupVersionKind, error) {
	return apiutil.GVKForObject(obj, c.scheme)
}

func (c withCallersScheme) IsObjectNamespaced(obj runtime.Object) (bool, error) {
	return apiutil.IsObjectNamespaced(obj, c.scheme, c.RESTMapper())
}

// Unwrap returns the fake client, for fake.AddIndex. Since controller-runtime 0.25 that calls it by itself.
func (c withCallersScheme) Unwrap() client.WithWatch { return c.fake }

var errOtherUID = errors.New("the UID in the precondition is not the object's")

func deleteIfSame(ctx context.Context, c client.WithWatch, obj client.Object, options ...client.DeleteOption) error {
	if required := new(client.DeleteOptions).ApplyOptions(options).Preconditions; required != nil && required.UID != nil {
		live := obj.DeepCopyObject().(client.Object)
		if err := c.Get(ctx, client.ObjectKeyFromObject(obj), live); err != nil {
			return err
		}
		if live.GetUID() != *required.UID {
			return apierrors.NewConflict(schema.GroupResource{}, obj.GetName(), errOtherUID)
		}
	}
	return c.Delete(ctx, obj, options...)
}

// typeConverter knows the built-in kinds' lists and maps, and deduces the others'.
type typeConverter struct {
	managedfields.TypeConverter
	deduced managedfields.TypeConverter
}

func (c typeConverter) ObjectToTyped(obj runtime.Object, options ...typed.ValidationOptions) (*typed.TypedValue, error) {
	if value, err := c.TypeConverter.ObjectToTyped(obj, options...); err == nil {
		return value, nil
	}
	return c.deduced.ObjectToTyped(obj, options...)
}

// tracker sets on each write the metadata and the defaults that an API server would.
type tracker struct {
	clienttesting.ObjectTracker
	scheme  *runtime.Scheme
	crds    manifest.CRDs
	mu      sync.RWMutex // hides the moment between a write and its correction
	version int          // the last one given, to any object

	applying sync.Mutex                                // one apply at a time
	body     atomic.Pointer[unstructured.Unstructured] // of that apply
}

type resource = schema.GroupVersionResource

func (t *tracker) Get(r resource, namespace, name string, options ...metav1.GetOptions) (runtime.Object, error) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.ObjectTracker.Get(r, namespace, name, options...)
}

func (t *tracker) List(r resource, gvk schema.GroupVersionKind, namespace string, options ...metav1.ListOptions) (runtime.Object, error) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.ObjectTracker.List(r, gvk, namespace, options...)
}

func (t *tracker) Create(r resource, obj runtime.Object, namespace string, options ...metav1.CreateOptions) error {
	return t.write(r, obj, namespace, func() error { return t.ObjectTracker.Create(r, obj, namespace, options...) }, true)
}

func (t *tracker) Update(r resource, obj runtime.Object, namespace string, options ...metav1.UpdateOptions) error {
	return t.write(r, obj, namespace, func() error { return t.ObjectTracker.Update(r, obj, namespace, options...) }, false)
}

func (t *tracker) Patch(r resource, obj runtime.Object, namespace string, options ...metav1.PatchOptions) error {
	return t.write(r, obj, namespace, func() error { return t.ObjectTracker.Patch(r, obj, namespace, options...) }, false)
}

func (t *tracker) write(r resource, sent runtime.Object, namespace string, write func() error, creates bool) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	name, uid := sent.(client.Object).GetName(), sent.(client.Object).GetUID()
	stored, _ := t.ObjectTracker.Get(r, namespace, name) // nil if it is new
	before, exists := stored.(client.Object)
	if exists && !creates && uid != "" && uid != before.GetUID() {
		return apierrors.NewConflict(r.GroupResource(), name, errOtherUID)
	}
	kind, _ := apiutil.GVKForObject(sent, t.scheme) // the fake client has checked it
	shape, err := t.crds.Schema(kind)
	if err != nil {
		return err
	}
	if err := write(); err != nil {
		return err
	}
	stored, err = t.ObjectTracker.Get(r, namespace, name)
	if err != nil {
		return err
	}
	after := stored.(client.Object)
	if kind := sent.GetObjectKind().GroupVersionKind(); !kind.Empty() {
		after.GetObjectKind().SetGroupVersionKind(kind) // the scheme has one type for all unstructured kinds
	}
	if shape != nil {
		fields, _ := content.Unstructured(after) // the tracker has just encoded it
		manifest.Default(fields, shape)
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(fields, after); err != nil {
			return fmt.Errorf("a default of its CRD does not fit %T: %w", after, err)
		}
	}
	if exists {
		after = nextVersion(before, after)
	} else {
		after.SetUID(uuid.NewUUID())
		after.SetCreationTimestamp(metav1.Now().Rfc3339Copy())
		after.SetGeneration(1)
	}
	if after != before {
		t.version++
		after.SetResourceVersion(strconv.Itoa(t.version))
	}
	return errors.Join(t.Delete(r, namespace, name), t.Add(after))
}

// nextVersion returns the version that follows before, which is before itself if after has nothing new.
func nextVersion(before, after client.Object) client.Object {
	after.SetUID(before.GetUID())
	after.SetCreationTimestamp(before.GetCreationTimestamp())
	after.SetGeneration(before.GetGeneration())
	switch {
	case reflect.DeepEqual(versioned(before), versioned(after)):
		return before
	case !reflect.DeepEqual(versioned(before, "metadata", "status"), versioned(after, "metadata", "status")),
		before.GetDeletionTimestamp() == nil && after.GetDeletionTimestamp() != nil:
		after.SetGeneration(before.GetGeneration() + 1)
	}
	return after
}

// versioned returns what makes a version of obj, less some of its top fields.
func versioned(obj client.Object, without ...string) map[string]any {
	obj = obj.DeepCopyObject().(client.Object)
	obj.SetResourceVersion("")
	managers := obj.GetManagedFields()
	for i := range managers {
		managers[i].Time = nil
	}
	obj.SetManagedFields(managers)
	fields, _ := content.Unstructured(obj) // the tracker has just encoded it
	fields = maps.Clone(fields)
	for _, key := range append(without, "apiVersion", "kind") {
		delete(fields, key)
	}
	return fields
}
