package apply

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/content"
	"github.com/espalier/espalier/matcher"
)

// WasAppliedWith reports whether the digest on live is that of the fields which the manager still
// owns, with these owner references. False proves nothing: the server may have respelt a value.
func WasAppliedWith(live client.Object, gvk schema.GroupVersionKind, manager string, references ...metav1.OwnerReference) bool {
	i := slices.IndexFunc(live.GetManagedFields(), Writer{Manager: manager}.isOurs)
	fields, err := content.Unstructured(live)
	if i < 0 || err != nil {
		return false
	}
	sent := &unstructured.Unstructured{}
	sent.Object, _ = extract(fields, FieldsOf(live.GetManagedFields()[i])).(map[string]any)
	sent.SetNamespace(live.GetNamespace())
	sent.SetName(live.GetName())
	sent.SetOwnerReferences(references)
	return hasDigest(sent, gvk, matcher.Recorded(live).Digest)
}

// isAllApplied reports whether the digest on live is that of all its content. A default, or
// anything that someone has added, makes it false.
func isAllApplied(live client.Object, gvk schema.GroupVersionKind) bool {
	return hasDigest(live, gvk, matcher.Recorded(live).Digest)
}

func hasDigest(obj client.Object, gvk schema.GroupVersionKind, digest string) bool {
	sent, err := Normalize(obj, gvk)
	if err != nil {
		return false
	}
	desired, err := matcher.New(sent)
	return err == nil && desired.Digest() == digest
}
