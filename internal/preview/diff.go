package preview

import (
	"errors"
	"slices"
	"strings"

	"github.com/pmezard/go-difflib/difflib"
	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/content"
	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/stamp"
	"github.com/espalier/espalier/matcher"
)

// Diff returns what all the writes would do to one object, as a unified diff of its
// YAML. Values are hidden before the comparison, which could split them.
//
// A deletion has none: the object may hold values of Secrets that this pass did not read.
func (c *Client) Diff(kind schema.GroupKind, key client.ObjectKey, secrets Secrets) (string, error) {
	h := c.history(objectID{kind, key})
	var before, after map[string]any
	switch {
	case h.live == nil && h.applied != nil:
		after = essentials(unmarked(h.applied))
	case h.successor != nil:
		before, after = essentials(h.live), essentials(h.successor)
	case h.live == nil || h.planned == nil || h.planned.GetDeletionTimestamp() != nil:
		return "", nil
	default:
		before, after = essentials(h.live), essentials(h.planned)
	}
	diff := difflib.UnifiedDiff{Context: 3}
	var err error
	if diff.B, err = lines(secrets.hideAfter(after, before)); err == nil && before != nil {
		diff.A, err = lines(secrets.hideBefore(before, after))
	}
	if err != nil {
		return "", err
	}
	return difflib.GetUnifiedDiffString(diff)
}

// lines does not fold long text as kubectl's YAML does, which would shift its later lines.
func lines(fields map[string]any) ([]string, error) {
	var text strings.Builder
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	err := errors.Join(encoder.Encode(fields), encoder.Close())
	return slices.Collect(strings.Lines(text.String())), err
}

// essentials returns a copy of an object without what the server and the matcher keep on it.
func essentials(obj *unstructured.Unstructured) map[string]any {
	obj = obj.DeepCopy()
	delete(obj.Object, "status")
	for _, name := range []string{"uid", "resourceVersion", "generation", "creationTimestamp", "managedFields"} {
		unstructured.RemoveNestedField(obj.Object, "metadata", name)
	}
	dropKeys(obj, "annotations", matcher.DigestAnnotation, matcher.ResidueAnnotation, corev1.LastAppliedConfigAnnotation)
	// Older servers send "creationTimestamp: null", and Go's types do not.
	native := kinds.Native(idOf(obj).kind)
	content.DropNulls(obj.Object, func(path string) bool { return native || strings.HasSuffix(path, ".creationTimestamp") })
	// A StatefulSet's claims have these in JSON, and lack them in protobuf.
	claims, _, _ := unstructured.NestedFieldNoCopy(obj.Object, "spec", "volumeClaimTemplates")
	if claims, is := claims.([]any); is {
		for _, claim := range claims {
			claim, _ := claim.(map[string]any)
			delete(claim, "apiVersion")
			delete(claim, "kind")
		}
	}
	return obj.Object
}

// unmarked returns a copy of an object without the marks that all of a workflow's have.
func unmarked(obj *unstructured.Unstructured) *unstructured.Unstructured {
	obj = obj.DeepCopy()
	dropKeys(obj, "labels", stamp.WorkflowLabel, stamp.PrimaryLabel)
	dropKeys(obj, "annotations", stamp.RecordAnnotation, stamp.OnceAnnotation)
	if len(obj.GetOwnerReferences()) == 1 && metav1.GetControllerOf(obj) != nil {
		obj.SetOwnerReferences(nil)
	}
	return obj
}

func dropKeys(obj *unstructured.Unstructured, field string, keys ...string) {
	for _, key := range keys {
		unstructured.RemoveNestedField(obj.Object, "metadata", field, key)
	}
	if left, _, _ := unstructured.NestedMap(obj.Object, "metadata", field); len(left) == 0 {
		unstructured.RemoveNestedField(obj.Object, "metadata", field)
	}
}
