// Package stamp defines what Espalier stores on the objects that it manages,
// and what that proves. Every later release must read these formats.
package stamp

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/content"
	"github.com/espalier/espalier/internal/kinds"
)

const (
	// WorkflowLabel holds the workflow's name. Narrowed caches select on it.
	WorkflowLabel = "espalier.dev/workflow"
	// PrimaryLabel holds a hash of the primary's group, kind, namespace and name.
	PrimaryLabel = "espalier.dev/primary"
	// RecordAnnotation holds a Record as JSON.
	RecordAnnotation = "espalier.dev/owner"
	// OnceAnnotation is "true" on an object that was created as one that cannot be made again.
	OnceAnnotation = "espalier.dev/create-once"
	// TTLAnnotation holds the TTL of a Job, in seconds, until its completion is on record.
	TTLAnnotation = "espalier.dev/ttl"
	// PausedAnnotation holds all the dependents of a primary on which it is "true".
	PausedAnnotation = "espalier.dev/paused"
	// StatePrefix and a workflow's name make the annotation that holds its state on a primary.
	StatePrefix = "state.espalier.dev/"
	// FinalizerPrefix and a workflow's name make its finalizer on a primary.
	FinalizerPrefix = "espalier.dev/"
)

// Primary identifies a primary.
type Primary struct {
	Group     string    `json:"group,omitempty"`
	Kind      string    `json:"kind"`
	Namespace string    `json:"namespace,omitempty"`
	Name      string    `json:"name"`
	UID       types.UID `json:"uid,omitempty"`
}

// Key returns the primary's namespace and name.
func (p Primary) Key() client.ObjectKey {
	return client.ObjectKey{Namespace: p.Namespace, Name: p.Name}
}

// GroupKind returns the primary's group and kind.
func (p Primary) GroupKind() schema.GroupKind { return schema.GroupKind{Group: p.Group, Kind: p.Kind} }

// Label returns the value of PrimaryLabel. It is a hash because a name can be
// four times as long as a label's value.
func (p Primary) Label() string {
	sum := sha256.Sum256([]byte(strings.Join([]string{p.Group, p.Kind, p.Namespace, p.Name}, "/")))
	return hex.EncodeToString(sum[:16])
}

// Record says whose an object is.
type Record struct {
	Workflow  string  `json:"workflow"`
	Dependent string  `json:"dependent"`
	Primary   Primary `json:"primary"`
	// Object names the object that the record was written on, so that a copy
	// of the annotation on any other is void.
	Object string `json:"object"`
	Retain bool   `json:"retain,omitempty"`
}

// Read returns the record on obj, if it has one that was written for it.
func Read(obj client.Object, kind string) (Record, bool) {
	text := content.Annotation(obj, RecordAnnotation)
	if text == "" {
		return Record{}, false
	}
	r, err := parseRecord(text)
	if err != nil || r.Object != kinds.Describe(kind, client.ObjectKeyFromObject(obj)) {
		return Record{}, false
	}
	return r, true
}

// CopiedFrom names the object whose record obj has, if that is another one.
func CopiedFrom(obj client.Object, kind string) string {
	r, err := parseRecord(content.Annotation(obj, RecordAnnotation))
	if err != nil || r.Object == kinds.Describe(kind, client.ObjectKeyFromObject(obj)) {
		return ""
	}
	return r.Object
}

// Things is what an External stores on its primary. A build that lacks the External reads it too.
type Things struct {
	// IDs lists every thing that may exist, the wanted one last.
	IDs []string `json:"ids,omitempty"`
}

// Owner is one workflow acting for one primary.
type Owner struct {
	// Managers holds the workflow's name, then the names that it had before.
	Managers []string
	Primary  Primary
	// Version is the API version of the primary, without its group.
	Version string
}

// Workflow returns the workflow's name, which is also its field manager.
func (o Owner) Workflow() string { return o.Managers[0] }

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

// Collectable reports whether obj would be collected with the primary.
func (p Primary) Collectable(obj metav1.Object) bool {
	return slices.ContainsFunc(obj.GetOwnerReferences(), p.referredBy)
}

func (p Primary) referredBy(ref metav1.OwnerReference) bool {
	return ref.UID == p.UID && p.namedBy(ref)
}

func (p Primary) namedBy(ref metav1.OwnerReference) bool {
	return ref.Name == p.Name && schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).GroupKind() == p.GroupKind()
}

// with returns a copy of m that holds the given keys and values.
func with(m map[string]string, pairs ...string) (_ map[string]string, changed bool) {
	out := make(map[string]string, len(m)+len(pairs)/2)
	for key, value := range m {
		out[key] = value
	}
	for pair := range slices.Chunk(pairs, 2) {
		changed = changed || out[pair[0]] != pair[1]
		out[pair[0]] = pair[1]
	}
	return out, changed
}
