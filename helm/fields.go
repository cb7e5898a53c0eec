package helm

import (
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// objectID names an object.
type objectID struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Namespace  string `json:"namespace,omitempty"`
	Name       string `json:"name"`
}

func idOf(obj *unstructured.Unstructured) objectID {
	return objectID{obj.GetAPIVersion(), obj.GetKind(), obj.GetNamespace(), obj.GetName()}
}

func (id objectID) gvk() schema.GroupVersionKind {
	return schema.FromAPIVersionAndKind(id.APIVersion, id.Kind)
}

func (id objectID) key() client.ObjectKey {
	return client.ObjectKey{Namespace: id.Namespace, Name: id.Name}
}

func (id objectID) is(kind schema.GroupKind) bool { return id.gvk().GroupKind() == kind }

func (id objectID) String() string {
	return strings.TrimSpace(id.Kind + " " + strings.TrimPrefix(id.key().String(), "/"))
}

var (
	secretKind = schema.GroupKind{Kind: "Secret"}
	claimKind  = schema.GroupKind{Kind: "PersistentVolumeClaim"}
	podKind    = schema.GroupKind{Kind: "Pod"}
	jobKind    = schema.GroupKind{Group: "batch", Kind: "Job"}
	crdKind    = schema.GroupKind{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"}
)

// covers reports whether a lookup of id would find the object.
func (id objectID) covers(obj objectID) bool {
	return id.gvk() == obj.gvk() && (id.Namespace == "" || id.Namespace == obj.Namespace) && (id.Name == "" || id.Name == obj.Name)
}

// condition returns the object's condition of that type, if it is true.
func condition(obj *unstructured.Unstructured, conditionType string) map[string]any {
	for _, c := range mapsAt(obj.Object, "status", "conditions") {
		if c["type"] == conditionType && c["status"] == "True" {
			return c
		}
	}
	return nil
}

// mapsAt returns the maps in a list, without copying them.
func mapsAt(fields map[string]any, path ...string) (found []map[string]any) {
	value, _, _ := unstructured.NestedFieldNoCopy(fields, path...)
	list, _ := value.([]any)
	for _, item := range list {
		if m, is := item.(map[string]any); is {
			found = append(found, m)
		}
	}
	return found
}

func textAt(fields map[string]any, path ...string) string {
	text, _, _ := unstructured.NestedString(fields, path...)
	return text
}
