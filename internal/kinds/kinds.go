// Package kinds answers questions about kinds and their Go types that need no
// API server.
package kinds

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
)

// Not client-go's own scheme: programs add their custom kinds to that one.
var nativeScheme = sync.OnceValue(func() *runtime.Scheme {
	s := runtime.NewScheme()
	utilruntime.Must(clientgoscheme.AddToScheme(s))
	return s
})

// Definition is the kind of a CRD.
var Definition = schema.GroupKind{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"}

// DefinedBy returns the kind that a CRD defines.
func DefinedBy(crd map[string]any) (kind schema.GroupKind) {
	kind.Group, _, _ = unstructured.NestedString(crd, "spec", "group")
	kind.Kind, _, _ = unstructured.NestedString(crd, "spec", "names", "kind")
	return kind
}

// Native reports whether the kind is built into Kubernetes.
func Native(gk schema.GroupKind) bool {
	return gk.Group == "apiextensions.k8s.io" || gk.Group == "apiregistration.k8s.io" ||
		nativeScheme().IsGroupRegistered(gk.Group)
}

// NativeType returns the Go type that client-go has for a kind, or nil.
func NativeType(gvk schema.GroupVersionKind) reflect.Type { return nativeScheme().AllKnownTypes()[gvk] }

// UsuallyNamespaced gives a kind's scope to a client that has no discovery, as
// the fake one. A custom kind is taken to be namespaced.
func UsuallyNamespaced(gk schema.GroupKind) bool {
	return !Native(gk) || !slices.Contains(clusterScoped, gk.Kind)
}

// clusterScoped lists the native kinds that have no namespace.
var clusterScoped = strings.Fields(`
	APIService CSIDriver CSINode CertificateSigningRequest ClusterRole ClusterRoleBinding ClusterTrustBundle
	ComponentStatus CustomResourceDefinition DeviceClass DeviceTaintRule FlowSchema IPAddress ImageReview
	IngressClass MutatingAdmissionPolicy MutatingAdmissionPolicyBinding MutatingWebhookConfiguration Namespace
	Node PersistentVolume PriorityClass PriorityLevelConfiguration ResourcePoolStatusRequest ResourceSlice
	RuntimeClass SelfSubjectAccessReview SelfSubjectReview SelfSubjectRulesReview ServiceCIDR StorageClass
	StorageVersion StorageVersionMigration SubjectAccessReview TokenReview ValidatingAdmissionPolicy
	ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration VolumeAttachment VolumeAttributesClass`)

// Prototype returns an empty T. An unstructured one carries gvk, which any
// other T may leave empty.
func Prototype[T client.Object](gvk schema.GroupVersionKind) (client.Object, error) {
	t := reflect.TypeFor[T]()
	if t.Kind() != reflect.Pointer || t.Elem().Kind() != reflect.Struct {
		return nil, fmt.Errorf("has type %s, which is not a pointer to an object's struct", t)
	}
	prototype := reflect.New(t.Elem()).Interface().(client.Object)
	if _, is := prototype.(*unstructured.Unstructured); is && (gvk.Kind == "" || gvk.Version == "") {
		return nil, errors.New("is unstructured, so it needs a Kind with a version and a kind")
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

// Describe names an object as messages do: "Deployment shop/web".
func Describe(kind string, key client.ObjectKey) string {
	if key.Namespace == "" {
		return kind + " " + key.Name
	}
	return kind + " " + key.String()
}

// CompareKeys orders keys by namespace, then name.
func CompareKeys(a, b client.ObjectKey) int {
	if c := strings.Compare(a.Namespace, b.Namespace); c != 0 {
		return c
	}
	return strings.Compare(a.Name, b.Name)
}

// CompareObjects is CompareKeys for objects.
func CompareObjects(a, b client.Object) int {
	return CompareKeys(client.ObjectKeyFromObject(a), client.ObjectKeyFromObject(b))
}

// SameType reports whether two objects have the same Go type.
func SameType(a, b client.Object) bool { return reflect.TypeOf(a) == reflect.TypeOf(b) }

// SameKind reports whether two prototypes are for one kind, as far as can be told without a scheme.
func SameKind(a, b client.Object) bool {
	_, untyped := a.(runtime.Unstructured)
	return SameType(a, b) && (!untyped || a.GetObjectKind().GroupVersionKind() == b.GetObjectKind().GroupVersionKind())
}

// Newer reports whether a is a later resourceVersion of one resource than b. It is
// false if they cannot be compared.
func Newer(a, b string) bool {
	if a == b || a == "" || b == "" {
		return false
	}
	order, err := resourceversion.CompareResourceVersion(a, b)
	return err == nil && order > 0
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

// Empty returns an object of the same Go type, with nothing in it.
func Empty(like runtime.Object) client.Object {
	return reflect.New(reflect.TypeOf(like).Elem()).Interface().(client.Object)
}
