package owned

import (
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/pass"
	"github.com/espalier/espalier/internal/stamp"
)

// This file has the reasons for which an object that no dependent wants stays all the same.

var (
	namespaceKind = schema.GroupKind{Kind: "Namespace"}
	claimKind     = schema.GroupKind{Kind: "PersistentVolumeClaim"}
)

// Protect takes the owner reference off objects whose end the garbage collector must not
// decide, and records Retain. It leaves their content alone, and never calls Desired.
func Protect(s *pass.Step) error {
	r, err := new(Spec).open(s)
	if err != nil {
		return err
	}
	if r.retained, r.retainStated, err = s.Retained(); err != nil {
		// The reference can go whatever the answer would have been.
		r.retained, r.retainStated = false, false
	}
	errs := []error{err}
	for _, obj := range slices.Clone(s.Own()) {
		err := r.persist(obj, r.protect)
		errs = append(errs, About(r.store, client.ObjectKeyFromObject(obj), err))
	}
	r.reportLeft()
	return Summarize(errs)
}

func (r *run) protect(obj client.Object) error {
	key := client.ObjectKeyFromObject(obj)
	record, _ := stamp.Read(obj, r.kind)
	if why := r.notRetired(obj, record); why != "" && !record.Retain && obj.GetDeletionTimestamp() == nil {
		r.leave(key, why)
	}
	exposed := !r.step.Collected(key.Namespace) && r.owner.Primary.Collectable(obj)
	if unrecorded := r.retained && !record.Retain && !r.step.Held(); !exposed && !unrecorded {
		return nil
	}
	obj, title, record, err := r.prove(obj)
	if err != nil || title != stamp.Proven {
		return err
	}
	if err := r.step.Finalize(); err != nil {
		return err
	}
	return r.release(obj, record, r.retained || record.Retain)
}

// release leaves an object with a record and no owner reference.
func (r *run) release(obj client.Object, record stamp.Record, retain bool) error {
	key := client.ObjectKeyFromObject(obj)
	if record.Dependent == "" {
		record.Dependent = r.step.Name()
	}
	marks := r.owner.Marks(record.Dependent, r.kind, key, retain, false)
	obj, err := r.edit(obj, func(next client.Object) bool { return marks.Put(next) })
	if err == nil {
		r.step.SetOwn(key, obj)
	}
	return err
}

// sheltersRetained reports whether obj is a Namespace with a retained object in it.
func (r *run) sheltersRetained(obj client.Object) bool {
	if r.store.GVK().GroupKind() != namespaceKind {
		return false
	}
	for kind, inside := range r.step.EveryObject {
		if record, _ := stamp.Read(inside, kind); record.Retain && inside.GetNamespace() == obj.GetName() {
			return true
		}
	}
	return false
}

// notRetired says why an object stays although its dependent has left the code, if it does. This
// build may be a rollback, and what cannot be made again goes only when the author says so.
func (r *run) notRetired(obj client.Object, record stamp.Record) string {
	if !r.step.Stray() || r.step.Terminating() || r.step.Retired(record.Dependent) {
		return ""
	}
	if kind := r.store.GVK().GroupKind(); kind != namespaceKind && kind != claimKind && kind != kinds.Definition && !r.wasCreatedOnce(record.Dependent, obj) {
		return ""
	}
	return fmt.Sprintf("it is kept, because it cannot be made again and this build has no dependent %q; to delete it, name that in RetiredDependents", record.Dependent)
}

// inUse says why a CRD must stay, if it must: all the objects of its kind would go with it.
func (r *run) inUse(crd client.Object) (why string, _ error) {
	if r.store.GVK().GroupKind() != kinds.Definition || r.retainStated {
		return "", nil
	}
	other, err := r.firstOther(crd)
	switch {
	case err == nil && other == "":
		return "", nil
	case err == nil:
		return fmt.Sprintf("it is kept, because %s would go with it; to delete it all the same, set Retain to false", other), nil
	case !apierrors.IsForbidden(err) && r.step.Retries() < 2:
		return "", fmt.Errorf("listing its objects: %w", err) // the trouble may pass
	}
	return fmt.Sprintf("it is kept, because its objects cannot be listed: %v", err), nil
}

// firstOther names an object of a CRD's kind that is not the primary's to delete.
func (r *run) firstOther(crd client.Object) (string, error) {
	content, err := kinds.Content(crd)
	if err != nil {
		return "", err
	}
	var gvk schema.GroupVersionKind
	gvk.Group, _, _ = unstructured.NestedString(content, "spec", "group")
	gvk.Kind, _, _ = unstructured.NestedString(content, "spec", "names", "kind")
	versions, _, _ := unstructured.NestedSlice(content, "spec", "versions")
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
		if err := r.step.Hub().Live().List(r.step.Context(), page, client.Limit(100), client.Continue(next)); err != nil {
			return "", err
		}
		for i := range page.Items {
			if obj := &page.Items[i]; !r.mayGoWithItsKind(obj, gvk.Kind) {
				return kinds.Describe(gvk.Kind, client.ObjectKeyFromObject(obj)), nil
			}
		}
		if next = page.GetContinue(); next == "" {
			return "", nil
		}
	}
}

func (r *run) mayGoWithItsKind(obj client.Object, kind string) bool {
	title, record := r.owner.Title(obj, kind)
	return title == stamp.Proven && !record.Retain
}

// leave notes an object that stays, for a warning.
func (r *run) leave(key client.ObjectKey, why string) {
	r.left = append(r.left, About(r.store, key, errors.New(why)))
}

func (r *run) reportLeft() {
	if err := Summarize(r.left); err != nil {
		r.step.LeaveBehind(err.Error())
	}
}

// ownRecord makes our field manager an owner of the record on an object that is never applied.
// After a restore only the tool's is, and the object could then never be proved ours.
func (r *run) ownRecord(obj client.Object) bool {
	if title, _ := r.owner.Title(obj, r.kind); title != stamp.Inherited || r.owner.Primary.UID == "" || len(obj.GetManagedFields()) == 0 {
		return false
	}
	fields := &metav1.FieldsV1{}
	fields.SetRawBytes([]byte(`{"f:metadata":{"f:annotations":{"f:` + stamp.RecordAnnotation + `":{}}}}`))
	obj.SetManagedFields(append(obj.GetManagedFields(), metav1.ManagedFieldsEntry{
		Manager: r.owner.Workflow(), Operation: metav1.ManagedFieldsOperationUpdate,
		APIVersion: r.store.GVK().GroupVersion().String(), FieldsType: "FieldsV1", FieldsV1: fields,
	}))
	return true
}
