package dependent

import (
	"errors"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/eventsource"
	"github.com/espalier/espalier/internal/engine"
	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/objects"
	"github.com/espalier/espalier/internal/pass"
)

// Set is any number of objects of one kind, up to 10,000 for each primary. It is
// ready when all of them are. An object that Desired no longer returns is removed.
// One that fails holds up neither the others nor that removal. But after three
// timeouts or server errors, the rest wait for the retry.
//
// The fields are those of [Object], and apply to each object in the set.
type Set[P, T client.Object] struct {
	Desired                func(*Scope, P) ([]T, error)
	Apply                  func(*Scope, P) ([]runtime.ApplyConfiguration, error)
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
func (set *Set[P, T]) Get(s *Scope) []T { return typed[T](Required[[]client.Object, P](s, set)) }

// Lookup is Get for a set that may be switched off.
func (set *Set[P, T]) Lookup(s *Scope) ([]T, bool) {
	objects, found := Provided[[]client.Object, P](s, set)
	return typed[T](objects), found
}

// Current returns the set's own live objects, surplus included, to its own Desired.
func (set *Set[P, T]) Current(s *Scope) []T { return typed[T](s.inner().Current(set)) }

// Declare implements [Dependent].
func (set *Set[P, T]) Declare(site *Site) (Declaration[P], error) {
	prototype, err := kinds.Prototype[T](set.Kind)
	errs := []error{err}
	if set.Desired == nil && set.Apply == nil {
		errs = append(errs, errors.New("has no Desired"))
	} else if set.Desired != nil && set.Apply != nil {
		errs = append(errs, errors.New("sets both Desired and Apply"))
	}
	_, isNamespace := prototype.(*corev1.Namespace)
	_, isClaim := prototype.(*corev1.PersistentVolumeClaim)
	isNamespace = isNamespace || set.Kind.GroupKind() == kinds.Namespace
	isClaim = isClaim || set.Kind.GroupKind() == kinds.Claim
	_, isJob := prototype.(*batchv1.Job)
	isJob = isJob || set.Kind.GroupKind() == kinds.Job
	if (isNamespace || isClaim) && set.Retain == nil {
		errs = append(errs, errors.New("holds data, so it must set Retain, to true or to false"))
	}
	if set.Regenerate && !set.CreateOnce {
		errs = append(errs, errors.New("sets Regenerate, which needs CreateOnce"))
	}
	if set.CreateOnce && set.Recreate {
		errs = append(errs, errors.New("sets both CreateOnce and Recreate"))
	}

	traits := pass.Traits{
		Self: set.self(), Container: isNamespace, Finalizes: set.BeforeRemove != nil, Pruning: engine.AfterDescendants,
		Exists:      func(s *pass.Scope) (bool, error) { return s.HasObjects(), nil },
		Prune:       func(s *pass.Scope) error { return set.do(s, objects.Prune, nil) },
		FindSurplus: func(s *pass.Scope) error { return set.do(s, objects.FindSurplus, nil) },
		Judge:       func(s *pass.Scope) error { return set.do(s, objects.Judge, nil) },
	}
	if set.single != nil || isNamespace {
		traits.Pruning = engine.AfterSuccessor
	}
	site.inner().Declare(traits)
	if err == nil {
		site.inner().Add(pass.Part{
			Prototype: prototype, Source: set.Source, Owns: true, Policy: set.policy(),
			GatesRemoval: set.BeforeRemove != nil, Stores: (set.CreateOnce || isJob) && !set.Regenerate,
		})
	}
	return Declaration[P]{When: set.When, Hold: set.Hold, Retain: set.Retain, Options: set.Options}, errors.Join(errs...)
}

// self returns the dependent that the author has declared.
func (set *Set[P, T]) self() any {
	if set.single != nil {
		return set.single
	}
	return set
}

// Converge implements [Dependent].
func (set *Set[P, T]) Converge(s *Scope, _ P) error {
	return set.do(s.inner(), objects.Converge, set.self())
}

// Inspect implements [Dependent].
func (set *Set[P, T]) Inspect(s *Scope, _ P) error { return set.do(s.inner(), objects.Inspect, nil) }

// Remove implements [Dependent].
func (set *Set[P, T]) Remove(s *Scope, _ P) error {
	return set.do(s.inner(), objects.Remove, set.self())
}

func (set *Set[P, T]) policy() objects.Policy {
	return objects.Policy{Single: set.single != nil, Adopt: set.Adopt, Recreate: set.Recreate, CreateOnce: set.CreateOnce, Regenerate: set.Regenerate}
}

func (set *Set[P, T]) do(s *pass.Scope, op objects.Operation, writer any) error {
	part, err := partOf[T](s, set.Kind, true)
	if err != nil {
		return err
	}
	return s.Do(op, part, writer, &pass.Functions{
		Policy: set.policy(), Self: set.self(),
		Desired: func(s *pass.Scope) ([]client.Object, error) {
			if set.Apply != nil {
				return configured(s, set.Apply)
			}
			desired, err := set.Desired(scopeOf(s), s.Primary().(P))
			return untyped(desired...), err
		},
		Ready: ofObject(set.Ready), BeforeRemove: ofObject(set.BeforeRemove),
		Optional: ofPrimary(set.Optional), InitialOnly: ofPrimary(set.InitialOnly),
	})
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

func ofObject[P, T client.Object](fn func(*Scope, P, T) error) func(*pass.Scope, client.Object) error {
	if fn == nil {
		return nil
	}
	return func(s *pass.Scope, obj client.Object) error { return fn(scopeOf(s), s.Primary().(P), obj.(T)) }
}
