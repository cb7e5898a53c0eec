package content

import (
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Unstructured returns obj as Kubernetes converts it, with nothing left out. The maps are obj's
// own if it is unstructured, so the caller must not change them.
func Unstructured(obj client.Object) (map[string]any, error) {
	return runtime.DefaultUnstructuredConverter.ToUnstructured(obj)
}

// WithoutManagedFields spares [Unstructured] the costliest part of a typed object. The
// result shares all the rest with obj.
func WithoutManagedFields(obj client.Object) client.Object {
	if _, untyped := obj.(runtime.Unstructured); untyped {
		return obj
	}
	bare := ShallowCopy(obj)
	bare.SetManagedFields(nil)
	return bare
}

// WithKind returns the objects with their apiVersion and kind, which typed ones often lack. It changes none of them.
func WithKind(gvk schema.GroupVersionKind, objects ...client.Object) []client.Object {
	stated := slices.Clone(objects)
	for i, obj := range stated {
		if _, untyped := obj.(runtime.Unstructured); !untyped && obj.GetObjectKind().GroupVersionKind() != gvk {
			stated[i] = ShallowCopy(obj)
			stated[i].GetObjectKind().SetGroupVersionKind(gvk)
		}
	}
	return stated
}

// ShallowCopy copies an object's struct, and shares its maps and slices.
func ShallowCopy(obj client.Object) client.Object {
	copied := reflect.New(reflect.TypeOf(obj).Elem())
	copied.Elem().Set(reflect.ValueOf(obj).Elem())
	return copied.Interface().(client.Object)
}

// Annotation reads one annotation without the copy of all of them that an
// unstructured object's GetAnnotations makes.
func Annotation(obj client.Object, key string) string {
	if u, is := obj.(*unstructured.Unstructured); is {
		value, _, _ := unstructured.NestedString(u.Object, "metadata", "annotations", key)
		return value
	}
	return obj.GetAnnotations()[key]
}
