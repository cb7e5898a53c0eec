package kinds

import (
	"errors"
	"fmt"
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
)

// ErrNoKind is for an unstructured type without its kind.
var ErrNoKind = errors.New("is unstructured, so it needs a Kind with a version and a kind")

// Prototype returns an empty T. An unstructured one carries gvk, which any
// other T may leave empty.
func Prototype[T client.Object](gvk schema.GroupVersionKind) (client.Object, error) {
	t := reflect.TypeFor[T]()
	if t.Kind() != reflect.Pointer || t.Elem().Kind() != reflect.Struct {
		return nil, fmt.Errorf("has type %s, which is not a pointer to an object's struct", t)
	}
	prototype := reflect.New(t.Elem()).Interface().(client.Object)
	if _, is := prototype.(*unstructured.Unstructured); is && (gvk.Kind == "" || gvk.Version == "") {
		return nil, ErrNoKind
	}
	if !gvk.Empty() {
		prototype.GetObjectKind().SetGroupVersionKind(gvk)
	}
	return prototype, nil
}

// Resolve returns the kind of a prototype, or says that the scheme lacks it.
func Resolve(prototype client.Object, scheme *runtime.Scheme) (schema.GroupVersionKind, error) {
	gvk, err := apiutil.GVKForObject(prototype, scheme)
	if runtime.IsNotRegisteredError(err) {
		return gvk, fmt.Errorf("the scheme lacks %T; call its package's AddToScheme", prototype)
	}
	if stated := prototype.GetObjectKind().GroupVersionKind(); err == nil && !stated.Empty() && stated != gvk {
		return gvk, fmt.Errorf("its Kind is %q, but %T is %q", stated, prototype, gvk)
	}
	return gvk, err
}

// New returns an empty object of a kind: of the scheme's type, so that informers are shared, or else unstructured.
func New(gvk schema.GroupVersionKind, scheme *runtime.Scheme) client.Object {
	typed, _ := scheme.New(gvk) // nil if the scheme lacks it
	obj, known := typed.(client.Object)
	if _, untyped := obj.(runtime.Unstructured); !known || untyped {
		obj = &unstructured.Unstructured{}
		obj.GetObjectKind().SetGroupVersionKind(gvk)
	}
	return obj
}

// NewList returns an empty list for objects like the prototype.
func NewList(prototype client.Object, gvk schema.GroupVersionKind, scheme *runtime.Scheme) (_ client.ObjectList, err error) {
	gvk.Kind += "List"
	var list runtime.Object = &unstructured.UnstructuredList{}
	if _, untyped := prototype.(*unstructured.Unstructured); !untyped {
		if list, err = scheme.New(gvk); err != nil {
			return nil, err
		}
	}
	list.GetObjectKind().SetGroupVersionKind(gvk)
	return list.(client.ObjectList), nil
}

// Empty returns an object of the same Go type, with nothing in it.
func Empty(like runtime.Object) client.Object {
	return reflect.New(reflect.TypeOf(like).Elem()).Interface().(client.Object)
}

// SameType reports whether two objects have the same Go type.
func SameType(a, b client.Object) bool { return reflect.TypeOf(a) == reflect.TypeOf(b) }

// SameKind reports whether two prototypes are for one kind, as far as can be told without a scheme.
func SameKind(a, b client.Object) bool {
	_, untyped := a.(runtime.Unstructured)
	return SameType(a, b) && (!untyped || a.GetObjectKind().GroupVersionKind() == b.GetObjectKind().GroupVersionKind())
}

// Field finds the field of a struct, or of a pointer to one, that has the given
// JSON name. It looks inside inlined structs.
func Field(t reflect.Type, jsonName string) (reflect.StructField, bool) {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct {
		return reflect.StructField{}, false
	}
	for field := range t.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == jsonName && field.IsExported() {
			return field, true
		}
		if name == "" && field.Anonymous && field.Type.Kind() == reflect.Struct {
			if inner, found := Field(field.Type, jsonName); found {
				inner.Index = append(field.Index, inner.Index...)
				return inner, true
			}
		}
	}
	return reflect.StructField{}, false
}
