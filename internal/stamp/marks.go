package stamp

import (
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/kinds"
)

// Marks is all that an owner puts in an object's metadata.
type Marks struct {
	Record Record
	// Reference is nil where the garbage collector must not decide the object's end.
	Reference *metav1.OwnerReference
}

// Marks returns the marks for one dependent's object.
func (o Owner) Marks(dependent, kind string, key client.ObjectKey, retain, collected bool) Marks {
	m := Marks{Record: Record{
		Workflow: o.Workflow(), Dependent: dependent, Primary: o.Primary,
		Object: kinds.Describe(kind, key), Retain: retain,
	}}
	if collected {
		m.Reference = new(o.Reference())
	}
	return m
}

// Reference returns the owner reference that makes the primary an object's controller.
func (o Owner) Reference() metav1.OwnerReference {
	return metav1.OwnerReference{
		APIVersion: schema.GroupVersion{Group: o.Primary.Group, Version: o.Version}.String(), Kind: o.Primary.Kind,
		Name: o.Primary.Name, UID: o.Primary.UID, Controller: new(true), BlockOwnerDeletion: new(true),
	}
}

// Put sets the marks on obj and reports whether that changed it. It replaces
// obj's maps and lists rather than writing into them.
func (m Marks) Put(obj metav1.Object) bool {
	labels, labelled := with(obj.GetLabels(), WorkflowLabel, m.Record.Workflow, PrimaryLabel, m.Record.Primary.Label())
	annotations, annotated := with(obj.GetAnnotations(), RecordAnnotation, m.Record.text())
	obj.SetLabels(labels)
	obj.SetAnnotations(annotations)

	before := obj.GetOwnerReferences()
	references := slices.DeleteFunc(slices.Clone(before), m.Record.Primary.referredBy)
	changed := len(references) < len(before)
	if m.Reference != nil {
		// The garbage collector cannot follow a reference to a version that is no longer served.
		changed = !slices.ContainsFunc(before, func(ref metav1.OwnerReference) bool {
			return m.Record.Primary.referredBy(ref) && ref.APIVersion == m.Reference.APIVersion
		})
		references = append(references, *m.Reference)
	}
	if len(references) == 0 {
		references = nil
	}
	obj.SetOwnerReferences(references)
	return labelled || annotated || changed
}

// PutContent is Put for content from matcher.Normalize, which it writes into. It spares
// the common case Unstructured's accessors, which convert by reflection.
func (m Marks) PutContent(fields *unstructured.Unstructured) {
	metadata, _ := fields.Object["metadata"].(map[string]any)
	if metadata == nil || metadata["ownerReferences"] != nil {
		m.Put(fields)
		return
	}
	in := func(name string) map[string]any {
		if metadata[name] == nil {
			metadata[name] = map[string]any{}
		}
		return metadata[name].(map[string]any)
	}
	in("labels")[WorkflowLabel], in("labels")[PrimaryLabel] = m.Record.Workflow, m.Record.Primary.Label()
	in("annotations")[RecordAnnotation] = m.Record.text()
	if ref := m.Reference; ref != nil {
		metadata["ownerReferences"] = []any{map[string]any{
			"apiVersion": ref.APIVersion, "kind": ref.Kind, "name": ref.Name, "uid": string(ref.UID),
			"controller": true, "blockOwnerDeletion": true,
		}}
	}
}

// SetLabel gives obj one more label. It replaces obj's map rather than writing into it.
func SetLabel(obj metav1.Object, key, value string) {
	labels, _ := with(obj.GetLabels(), key, value)
	obj.SetLabels(labels)
}

// SetAnnotation is SetLabel for an annotation.
func SetAnnotation(obj metav1.Object, key, value string) {
	annotations, _ := with(obj.GetAnnotations(), key, value)
	obj.SetAnnotations(annotations)
}

// with returns a copy of m that holds the given keys and values.
func with(m map[string]string, pairs ...string) (_ map[string]string, changed bool) {
	out := make(map[string]string, len(m)+len(pairs)/2)
	maps.Copy(out, m)
	for pair := range slices.Chunk(pairs, 2) {
		changed = changed || out[pair[0]] != pair[1]
		out[pair[0]] = pair[1]
	}
	return out, changed
}
