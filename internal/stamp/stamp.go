// Package stamp defines what Espalier stores on the objects that it manages,
// and what that proves. Every later release must read these formats.
package stamp

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"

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
