package dependent

import (
	"errors"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/eventsource"
	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/owned"
	"github.com/espalier/espalier/internal/pass"
)

// Set is any number of objects of one kind, up to 10,000 for each primary. It is
// ready when all of them are. An object that Desired no longer returns is removed.
// One that fails holds up neither the others nor that removal.
//
// The fields are those of [Object], and apply to each object in the set.
type Set[P, T client.Object] struct {
	Desired                func(*Scope, P) ([]T, error)
	When                   func(P) (bool, error)
	Hold                   func(P) (bool, error)
	Ready                  func(*Scope, P, T) error
	Retain                 func(P) bool
	BeforeRemove           func(*Scope, P, T) error
	Optional               func(P) bool
	InitialOnly            func(P) []string
	Recreate               bool
	Adopt                  bool
	CreateOnce, Regenerate bool
	Kind                   schema.GroupVersionKind
	Source                 *eventsource.Source
	Options

	single *Object[P, T] // the object that this set stands for, if any
}

// Get returns the live objects of an ancestor, by namespace and name. It fails
// the caller if the set is switched off.
func (set *Set[P, T]) Get(s *Scope) []T { return requireObjects[T](s, set) }

// Lookup is Get for a set that may be switched off.
func (set *Set[P, T]) Lookup(s *Scope) ([]T, bool) {
	_, objects, found := lookupObjects[T](s, set)
	return objects, found
}

// Current returns the set's own live objects, surplus included, to its own Desired.
func (set *Set[P, T]) Current(s *Scope) []T { return typed[T](s.step().Current(set)) }

// Declare implements [Dependent].
func (set *Set[P, T]) Declare(site *Site) (Declaration[P], error) {
	prototype, err := kinds.Prototype[T](set.Kind)
	errs := []error{err}
	if set.Desired == nil {
		errs = append(errs, errors.New("has no Desired"))
	}
	_, isNamespace := prototype.(*corev1.Namespace)
	_, isClaim := prototype.(*corev1.PersistentVolumeClaim)
	isNamespace = isNamespace || set.Kind.GroupKind() == schema.GroupKind{Kind: "Namespace"}
	isClaim = isClaim || set.Kind.GroupKind() == schema.GroupKind{Kind: "PersistentVolumeClaim"}
	_, isJob := prototype.(*batchv1.Job)
	isJob = isJob || set.Kind.GroupKind() == owned.JobKind
	if (isNamespace || isClaim) && set.Retain == nil {
		errs = append(errs, errNoRetain)
	}
	if set.Regenerate && !set.CreateOnce {
		errs = append(errs, errors.New("sets Regenerate, which needs CreateOnce"))
	}
	if set.CreateOnce && set.Recreate {
		errs = append(errs, errors.New("sets both CreateOnce and Recreate"))
	}

	site.builtIn(pass.Traits{
		Self: set.self(), Prototype: prototype, Source: set.Source, Owns: true, Container: isNamespace,
		Finalizes: set.BeforeRemove != nil, GatesRemoval: set.BeforeRemove != nil, Protect: owned.Protect,
		WritesPrimary: (set.CreateOnce || isJob) && !set.Regenerate,
		Exists:        func(step *pass.Step) (bool, error) { return len(step.Own()) > 0, nil },
		Prune:         set.spec().Prune, FindSurplus: set.spec().FindSurplus, PrunesAtOnce: set.single == nil && !isNamespace,
	})
	return Declaration[P]{When: set.When, Hold: set.Hold, Retain: set.Retain, Options: set.Options}, errors.Join(errs...)
}

var errNoRetain = errors.New("holds data, so it must set Retain, to true or to false")

// self returns the dependent that the author has declared.
func (set *Set[P, T]) self() any {
	if set.single != nil {
		return set.single
	}
	return set
}

// Converge implements [Dependent].
func (set *Set[P, T]) Converge(s *Scope, _ P) error {
	defer s.step().Enter(set.self())()
	return set.spec().Converge(s.step())
}

// Inspect implements [Dependent].
func (set *Set[P, T]) Inspect(s *Scope, _ P) error {
	defer s.step().Enter(nil)()
	return set.spec().Inspect(s.step())
}

// Remove implements [Dependent].
func (set *Set[P, T]) Remove(s *Scope, _ P) error {
	defer s.step().Enter(set.self())()
	return set.spec().Remove(s.step())
}

func (set *Set[P, T]) spec() *owned.Spec {
	return &owned.Spec{
		Desired: func(step *pass.Step) ([]client.Object, error) {
			desired, err := set.Desired(scopeOf(step), step.Primary().(P))
			return untyped(desired...), err
		},
		Ready: ofObject(set.Ready), BeforeRemove: ofObject(set.BeforeRemove),
		Optional: ofPrimary(set.Optional), InitialOnly: ofPrimary(set.InitialOnly),
		Single: set.single != nil, Adopt: set.Adopt, Recreate: set.Recreate,
		CreateOnce: set.CreateOnce, Regenerate: set.Regenerate,
	}
}

// untyped turns a nil pointer into a nil interface.
func untyped[T client.Object](objects ...T) []client.Object {
	var none T
	out := make([]client.Object, len(objects))
	for i, obj := range objects {
		if client.Object(obj) != client.Object(none) {
			out[i] = obj
		}
	}
	return out
}

func ofPrimary[P client.Object, R any](fn func(P) R) func(client.Object) R {
	if fn == nil {
		return nil
	}
	return func(primary client.Object) R { return fn(primary.(P)) }
}

func ofObject[P, T client.Object](fn func(*Scope, P, T) error) func(*pass.Step, client.Object) error {
	if fn == nil {
		return nil
	}
	return func(step *pass.Step, obj client.Object) error { return fn(scopeOf(step), step.Primary().(P), obj.(T)) }
}
