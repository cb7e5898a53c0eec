// Package kinds answers questions about kinds, their Go types and their objects'
// identities that need no API server.
package kinds

import (
	"reflect"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
)

// Not client-go's own scheme: programs add their custom kinds to that one.
var nativeScheme = sync.OnceValue(func() *runtime.Scheme {
	s := runtime.NewScheme()
	utilruntime.Must(clientgoscheme.AddToScheme(s))
	return s
})

// These kinds need a treatment of their own.
var (
	Claim       = schema.GroupKind{Kind: "PersistentVolumeClaim"}
	Definition  = schema.GroupKind{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"}
	Job         = schema.GroupKind{Group: "batch", Kind: "Job"}
	Namespace   = schema.GroupKind{Kind: "Namespace"}
	Pod         = schema.GroupKind{Kind: "Pod"}
	StatefulSet = schema.GroupKind{Group: "apps", Kind: "StatefulSet"}
)

// DefinedBy returns the kind that a CRD defines.
func DefinedBy(crd map[string]any) (kind schema.GroupKind) {
	kind.Group, _, _ = unstructured.NestedString(crd, "spec", "group")
	kind.Kind, _, _ = unstructured.NestedString(crd, "spec", "names", "kind")
	return kind
}

// Native reports whether the kind is built into Kubernetes.
func Native(gk schema.GroupKind) bool {
	return gk.Group == Definition.Group || gk.Group == "apiregistration.k8s.io" ||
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
