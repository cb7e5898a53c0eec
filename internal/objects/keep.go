package objects

import (
	"errors"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/content"
	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/report"
	"github.com/espalier/espalier/internal/stamp"
)

// This file has the reasons for which an object that no dependent wants stays all the same.

// holdsData reports whether deleting an object of the kind takes with it what cannot be made again.
func holdsData(kind schema.GroupKind) bool {
	return kind == kinds.Namespace || kind == kinds.Claim || kind == kinds.Definition
}

// RetainedByDefault reports whether a mixed node keeps an object when its author has not said. obj must state its kind.
func RetainedByDefault(obj client.Object) bool {
	policy := strings.TrimSpace(content.Annotation(obj, "helm.sh/resource-policy"))
	return holdsData(obj.GetObjectKind().GroupVersionKind().GroupKind()) || strings.EqualFold(policy, "keep")
}

// containsRetained reports whether obj is a Namespace with a retained object in it.
func (w *work) containsRetained(obj client.Object) bool {
	if w.part.kind != kinds.Namespace {
		return false
	}
	for part := range w.pass.parts {
		for _, inside := range w.pass.indexed(part) {
			if record, _ := w.pass.recordOf(part, inside); record.Retain && inside.GetNamespace() == obj.GetName() {
				return true
			}
		}
	}
	return false
}

// containsRetainedLive is containsRetained after a live list. It comes just before the delete, since a cache may lag.
func (w *work) containsRetainedLive(obj client.Object) (bool, error) {
	if w.part.kind != kinds.Namespace || w.primary.Deleting { // cleaning up begins with a list
		return false, nil
	}
	if err := w.pass.listLive(); err != nil {
		return false, fmt.Errorf("looking for retained objects in it: %w", err)
	}
	return w.containsRetained(obj), nil
}

// whyNotRetired says why an object stays although its dependent has left the code, if it does. This
// build may be a rollback, and what cannot be made again goes only when the author says so.
func (w *work) whyNotRetired(obj client.Object, record stamp.Record) string {
	if !w.part.Retired || w.primary.Deleting || w.pass.retiredKinds[w.part.kind] || w.pass.IsRetired(record.Dependent) {
		return ""
	}
	if !holdsData(w.part.kind) && !w.wasCreatedOnce(record.Dependent, obj) {
		return ""
	}
	return fmt.Sprintf("it is kept, because it cannot be made again and this build has no dependent %q; to delete it, name that in RetiredDependents", record.Dependent)
}

// holdsPrimary reports whether obj is the primary's Namespace or CRD. Its
// deletion takes the primary with it, and does not end before that has gone.
func (w *work) holdsPrimary(obj client.Object) bool {
	switch w.part.kind {
	case kinds.Namespace:
		return obj.GetName() == w.owner.Primary.Namespace
	case kinds.Definition:
		fields, _ := content.Unstructured(obj) // it has been decoded
		return kinds.DefinedBy(fields) == w.owner.Primary.GroupKind()
	}
	return false
}

// whyInUse says why an object must stay, if it must: the primary would go with it, or it is a CRD, and others' objects would.
func (w *work) whyInUse(obj client.Object) (why string, _ error) {
	if !w.primary.Deleting && w.holdsPrimary(obj) {
		return "it is kept until the primary is deleted, because the primary would go with it", nil
	}
	if w.part.kind != kinds.Definition || w.treatment(client.ObjectKeyFromObject(obj)).RetainStated {
		return "", nil
	}
	other, err := w.firstForeignInstance(obj)
	switch {
	case err == nil && other == "":
		return "", nil
	case err == nil:
		return fmt.Sprintf("it is kept, because %s would go with it; to delete it all the same, set Retain to false", other), nil
	case !apierrors.IsForbidden(err) && w.Retries < 2:
		return "", fmt.Errorf("listing its objects: %w", err) // the trouble may pass
	}
	return fmt.Sprintf("it is kept, because its objects cannot be listed: %v", err), nil
}

// firstForeignInstance names an object of a CRD's kind that is not the primary's to delete.
func (w *work) firstForeignInstance(crd client.Object) (string, error) {
	fields, err := content.Unstructured(crd)
	if err != nil {
		return "", err
	}
	gvk := kinds.DefinedBy(fields).WithVersion("")
	versions, _, _ := unstructured.NestedSlice(fields, "spec", "versions")
	for _, v := range versions {
		// The stored version needs no conversion.
		if v, _ := v.(map[string]any); v["served"] == true && (gvk.Version == "" || v["storage"] == true) {
			gvk.Version, _ = v["name"].(string)
		}
	}
	if gvk.Version == "" {
		return "", errors.New("none of its versions is served")
	}
	for next := ""; ; {
		page := &unstructured.UnstructuredList{}
		page.SetGroupVersionKind(gvk.GroupVersion().WithKind(gvk.Kind + "List"))
		if err := w.pass.Cluster.Live().List(w.Context, page, client.Limit(100), client.Continue(next)); err != nil {
			return "", err
		}
		for i := range page.Items {
			if obj := &page.Items[i]; !w.mayGoWithItsKind(obj, gvk.Kind) {
				return kinds.Describe(gvk.Kind, client.ObjectKeyFromObject(obj)), nil
			}
		}
		if next = page.GetContinue(); next == "" {
			return "", nil
		}
	}
}

func (w *work) mayGoWithItsKind(obj client.Object, kind string) bool {
	ownership, record := w.owner.Ownership(obj, kind)
	return ownership == stamp.Proven && !record.Retain
}

// leave notes an object that stays, for a warning.
func (w *work) leave(key client.ObjectKey, why string) {
	w.left = append(w.left, w.about(key, errors.New(why)))
}

func (w *work) reportLeft() {
	if err := report.Summarize(w.left); err != nil {
		w.result.Left = err.Error()
	}
}
