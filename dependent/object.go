package dependent

import (
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/eventsource"
)

// Object is one Kubernetes object of type T that a primary of type P owns. It is
// written by server-side apply, and only when it differs from what Desired returns.
type Object[P, T client.Object] struct {
	// Desired returns the object, as a pure function of the primary and of
	// ancestors. An empty namespace means the primary's. It or Apply is required.
	Desired func(*Scope, P) (T, error)
	// Apply is Desired for an apply configuration, which can state a zero value such
	// as false. All that is said of Desired, in messages too, holds for it.
	Apply func(*Scope, P) (runtime.ApplyConfiguration, error)
	// When says whether the object should exist; nil means always. False removes
	// it, and first whatever depends on it or uses it. An error removes nothing.
	When func(P) (bool, error)
	// Hold leaves the object untouched while it is true, even if When is false.
	// Its readiness is still judged.
	Hold func(P) (bool, error)
	// Ready returns nil if the live object is ready, [Wait] if not yet, and any
	// other error if it has failed. Nil means [DefaultReady].
	Ready func(*Scope, P, T) error
	// Retain keeps the object from every removal while it is true. A Namespace or
	// a PersistentVolumeClaim must set it, either way. Without it, a CRD is kept
	// while others have objects of its kind.
	Retain func(P) bool
	// BeforeRemove holds back the object's removal until it returns nil.
	BeforeRemove func(*Scope, P, T) error
	// Optional makes the dependent Absent, and not Waiting, while the API server
	// does not serve its kind.
	Optional func(P) bool
	// InitialOnly lists fields, such as "spec.replicas", that are set at creation
	// and afterwards left as others set them.
	InitialOnly func(P) []string
	// Recreate replaces the object when a valid change is refused as immutable, unless
	// that is over a field that someone else has set.
	Recreate bool
	// Adopt takes over an existing object of the same name that has no live owner.
	Adopt bool
	// CreateOnce never updates the object. If it vanishes after it was ready, the
	// dependent fails, unless Regenerate allows it to be made again.
	CreateOnce, Regenerate bool
	// Kind is needed only when T is *unstructured.Unstructured.
	Kind schema.GroupVersionKind
	// Source, if set, watches the object in place of the manager's cache.
	Source *eventsource.Source
	Options
}

// Get returns the live object of an ancestor. It fails the caller if there is none.
func (o *Object[P, T]) Get(s *Scope) T {
	name, objects, _ := provided[[]client.Object](s, o)
	if len(objects) == 0 {
		absent(s, name)
	}
	return objects[0].(T)
}

// Lookup returns the live object of an ancestor that may be absent.
func (o *Object[P, T]) Lookup(s *Scope) (T, bool) {
	objects, _ := Provided[[]client.Object, P](s, o)
	return first(typed[T](objects))
}

// Current returns the dependent's own live object, if it has one, to its own
// Desired. That is how a generated password is kept. A kind that has it among its Parts
// may also call Current after the part's Converge or Inspect.
func (o *Object[P, T]) Current(s *Scope) (T, bool) { return first(typed[T](s.inner().Current(o))) }

// asSet returns the set of one that does the object's work.
func (o *Object[P, T]) asSet() *Set[P, T] {
	set := &Set[P, T]{
		When: o.When, Hold: o.Hold, Ready: o.Ready, Retain: o.Retain, BeforeRemove: o.BeforeRemove,
		Optional: o.Optional, InitialOnly: o.InitialOnly, Recreate: o.Recreate, Adopt: o.Adopt,
		CreateOnce: o.CreateOnce, Regenerate: o.Regenerate, Kind: o.Kind, Source: o.Source, Options: o.Options,
		single: o,
	}
	if o.Desired != nil {
		set.Desired = func(s *Scope, primary P) ([]T, error) {
			obj, err := o.Desired(s, primary)
			return []T{obj}, err
		}
	}
	if o.Apply != nil {
		set.Apply = func(s *Scope, primary P) ([]runtime.ApplyConfiguration, error) {
			configuration, err := o.Apply(s, primary)
			return []runtime.ApplyConfiguration{configuration}, err
		}
	}
	return set
}

// Declare implements [Dependent].
func (o *Object[P, T]) Declare(site *Site) (Declaration[P], error) { return o.asSet().Declare(site) }

// Converge implements [Dependent].
func (o *Object[P, T]) Converge(s *Scope, primary P) error { return o.asSet().Converge(s, primary) }

// Inspect implements [Dependent].
func (o *Object[P, T]) Inspect(s *Scope, primary P) error { return o.asSet().Inspect(s, primary) }

// Remove implements [Dependent].
func (o *Object[P, T]) Remove(s *Scope, primary P) error { return o.asSet().Remove(s, primary) }
