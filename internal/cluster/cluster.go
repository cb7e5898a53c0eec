// Package cluster is a workflow's one way to the API server. A [Cluster] is watched, direct or a
// dry run; that is chosen once, when it is made, and its stores hide the difference from a pass.
package cluster

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/stamp"
)

// Mode says how a cluster is reached.
type Mode uint8

const (
	// Watched shares the informers of a manager's cache.
	Watched Mode = iota
	// Direct watches nothing, and reads through its client in every pass.
	Direct
	// DryRun is Direct with a client that changes nothing.
	DryRun
	// Offline is DryRun with no server behind the client.
	Offline
)

// Writes reports whether a pass may change anything.
func (m Mode) Writes() bool { return m < DryRun }

// Cluster is one workflow's connection.
type Cluster interface {
	Mode() Mode
	// Client returns the client to write with.
	Client() client.Client
	// Live returns a reader that bypasses every cache.
	Live() client.Reader
	// Add returns a new store for the kind.
	Add(Kind) Store
	// Shard names the shard whose label an object needs to be in the cache, if it needs one.
	Shard() string
	// Server says what the API server is and has. Unless fresh is set, an earlier answer will do.
	Server(fresh bool) (Server, error)
}

// Kind says which objects a [Store] holds.
type Kind struct {
	GVK schema.GroupVersionKind
	// Prototype is an empty object, typed or unstructured. It is never changed.
	Prototype client.Object
	// Source stands in for the manager's cache if it is not nil.
	Source *Source
	// Late is true of a kind that was not known when the manager's cache was made.
	Late bool
	// Locate returns the slot that owns obj, by its record. recorded is false if obj has none; otherwise
	// an empty slot means that obj is someone else's. Locate is nil for a kind that is only watched.
	Locate func(obj client.Object) (slot Slot, recorded bool)
}

// Slot is one dependent of one primary.
type Slot struct {
	Primary   client.ObjectKey
	Dependent string
}

// Store holds one kind's objects for one workflow, and shows a pass its own earlier writes
// however far a cache lags. The objects that it returns are shared and must not be changed.
type Store interface {
	GVK() schema.GroupVersionKind
	// New returns an empty object of the store's kind.
	New() client.Object
	// Sync readies the store for a pass over the primary. The methods below need it to have succeeded.
	Sync(ctx context.Context, primary stamp.Primary) error
	// Load makes sure that the store has the objects of the primary as they are now, however far a cache lags.
	Load(ctx context.Context, primary stamp.Primary) error
	// Forget drops what is kept for a primary that has gone.
	Forget(primary client.ObjectKey)

	Namespaced() bool
	// HasStatus reports whether obj's kind is known to have a status subresource.
	HasStatus(ctx context.Context, obj client.Object) (bool, error)

	// Owned appends the objects whose record names the slot, in order of namespace
	// and name. A record is a hint; the caller needs proof before it acts. They may be packed; see package lean.
	Owned(into []client.Object, slot Slot) []client.Object
	// Dependents appends the names that begin with prefix among those for which Owned has something.
	Dependents(into []string, primary client.ObjectKey, prefix string) []string
	// Get returns the newest known version of any object, or nil, which is no proof of absence.
	// With expected set, the object is likely to exist, and a cache's miss is checked.
	Get(ctx context.Context, key client.ObjectKey, expected bool) (client.Object, error)
	// Unstripped returns obj with whatever a cache has stripped from it, or nil if it has gone.
	Unstripped(ctx context.Context, obj client.Object) (client.Object, error)
	// Read returns the object as the API server has it now, or nil.
	Read(ctx context.Context, key client.ObjectKey) (client.Object, error)
	// Write runs a write of the slot's object and notes the response, if it returns
	// one. Later reads see it, and its own event wakes nobody.
	Write(ctx context.Context, slot Slot, key client.ObjectKey, write func(context.Context) (client.Object, error)) error

	// Follow has the slot woken by the events of these targets, and of no earlier ones.
	Follow(slot Slot, targets ...Target)
	// Select follows the targets, and returns the objects of each in turn, by namespace and name.
	Select(ctx context.Context, slot Slot, targets ...Target) ([]client.Object, error)
	// Selector describes what a cache asks of the objects that Select lists in a namespace, if anything.
	Selector(namespace string) string
}

// ErrUnavailable is wrapped by the errors that time may mend: the kind is not
// served, or its informer is still filling.
var ErrUnavailable = errors.New("not available")

// ErrFilling is wrapped by the error for a kind whose first list is under way, with no sign of trouble.
var ErrFilling = fmt.Errorf("%w yet", ErrUnavailable)

// ErrNotServed is wrapped by the error for a kind that the API server lacks.
var ErrNotServed = fmt.Errorf("%w: the API server does not serve it", ErrUnavailable)

// Target picks objects that a slot does not own: one by Name, or else all that
// match Selector. With a selector, an empty Namespace means all of them.
type Target struct {
	Namespace string
	Name      string
	Selector  labels.Selector
}

// Named returns the target for one object.
func Named(key client.ObjectKey) Target { return Target{Namespace: key.Namespace, Name: key.Name} }
