package dependent

import (
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/eventsource"
	watching "github.com/espalier/espalier/internal/eventsource"
	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/owned"
	"github.com/espalier/espalier/internal/pass"
)

// Ref is one object that someone else owns, such as the user's Secret. It is
// watched and waited for, and never written.
type Ref[P, T client.Object] struct {
	// Name returns the object's name. It is required.
	Name func(*Scope, P) (string, error)
	// Namespace returns its namespace. Nil, or an empty result, means the primary's.
	Namespace func(*Scope, P) (string, error)
	// When is as in [Object]. False removes what depends on the reference.
	When func(P) (bool, error)
	// Ready is as in [Object].
	Ready func(*Scope, P, T) error
	// Optional makes the reference ready while the object does not exist, and
	// Absent while its kind is not served. Read it with Lookup.
	Optional func(P) bool
	// Kind and Source are as in [Object].
	Kind   schema.GroupVersionKind
	Source *eventsource.Source
	Options
}

// Get returns the object. It fails the caller if there is none.
func (r *Ref[P, T]) Get(s *Scope) T { return requireObject[T](s, r) }

// Lookup returns the object of a reference that is optional or may be switched off.
func (r *Ref[P, T]) Lookup(s *Scope) (T, bool) { return lookupObject[T](s, r) }

// Declare implements [Dependent].
func (r *Ref[P, T]) Declare(site *Site) (Declaration[P], error) {
	prototype, err := kinds.Prototype[T](r.Kind)
	if r.Name == nil {
		err = errors.Join(err, errors.New("has no Name"))
	}
	site.builtIn(pass.Traits{Self: r, Prototype: prototype, Source: r.Source, ReadOnly: true})
	return Declaration[P]{When: r.When, Options: r.Options}, err
}

// Converge implements [Dependent].
func (r *Ref[P, T]) Converge(s *Scope, primary P) error {
	step := s.step()
	defer step.Enter(nil)()
	store, target, err := locate(s, primary, r.Optional, r.Namespace)
	if err != nil {
		return err
	}
	if target.Name, err = call(s, "Name", primary, r.Name); err != nil {
		return err
	}
	var objects []client.Object
	key := client.ObjectKey{Namespace: target.Namespace, Name: target.Name}
	switch {
	case target.Name == "":
		store.Follow(step.Slot())
	case store.Namespaced() && target.Namespace == "":
		return fmt.Errorf("%s %s needs a Namespace, since the primary has none", store.GVK().Kind, target.Name)
	default:
		if objects, err = store.Select(s.Context(), step.Slot(), target); err != nil {
			return owned.About(store, key, owned.Unavailable(step, err, ofPrimary(r.Optional)))
		}
	}
	if len(objects) > 0 {
		step.ProvideObjects(objects)
		if step.Peeking() {
			return nil
		}
		step.NoteSecrets(objects...)
		return owned.About(store, key, owned.Readiness(step, store, objects[0], ofObject(r.Ready)))
	}

	step.Missing()
	if r.Optional != nil {
		optional, err := pass.Call(step, "Optional", func() (bool, error) { return r.Optional(primary), nil })
		if optional {
			step.ProvideObjects(nil)
			step.Explain("it is optional, and does not exist")
		}
		if optional || err != nil {
			return err
		}
	}
	if target.Name == "" {
		return fmt.Errorf("the name of its %s is empty", store.GVK().Kind)
	}
	return &pass.Wait{Reason: kinds.Describe(store.GVK().Kind, key) + " does not exist", Watched: true}
}

// Inspect implements [Dependent].
func (r *Ref[P, T]) Inspect(s *Scope, primary P) error { return r.Converge(s, primary) }

// Remove implements [Dependent]. It only stops watching.
func (r *Ref[P, T]) Remove(s *Scope, _ P) error {
	unfollow(s)
	return nil
}

// Refs is the objects of one kind that match a label selector and that someone
// else owns, such as a pool's pods. They are watched, and never written.
type Refs[P, T client.Object] struct {
	// Selector picks the objects. It is required.
	Selector func(*Scope, P) (labels.Selector, error)
	// Namespace is as in [Ref]. If the primary has none either, all are searched.
	Namespace func(*Scope, P) (string, error)
	// When is as in [Ref].
	When func(P) (bool, error)
	// Ready judges the objects together. Nil accepts any number, in any state.
	Ready func(*Scope, P, []T) error
	// Optional, Kind and Source are as in [Object].
	Optional func(P) bool
	Kind     schema.GroupVersionKind
	Source   *eventsource.Source
	Options
}

// Get returns the objects, by namespace and name. It fails the caller if the
// dependent is absent.
func (r *Refs[P, T]) Get(s *Scope) []T { return requireObjects[T](s, r) }

// Lookup is Get for a dependent that may be absent.
func (r *Refs[P, T]) Lookup(s *Scope) ([]T, bool) {
	_, objects, found := lookupObjects[T](s, r)
	return objects, found
}

// Declare implements [Dependent].
func (r *Refs[P, T]) Declare(site *Site) (Declaration[P], error) {
	prototype, err := kinds.Prototype[T](r.Kind)
	if r.Selector == nil {
		err = errors.Join(err, errors.New("has no Selector"))
	}
	site.builtIn(pass.Traits{Self: r, Prototype: prototype, Source: r.Source, ReadOnly: true})
	return Declaration[P]{When: r.When, Options: r.Options}, err
}

// Converge implements [Dependent].
func (r *Refs[P, T]) Converge(s *Scope, primary P) error {
	step := s.step()
	defer step.Enter(nil)()
	store, target, err := locate(s, primary, r.Optional, r.Namespace)
	if err != nil {
		return err
	}
	if target.Selector, err = call(s, "Selector", primary, r.Selector); err != nil {
		return err
	}
	if target.Selector == nil {
		return errors.New("its Selector returned nil; labels.Everything() selects all")
	}
	var objects []client.Object
	if _, selectable := target.Selector.Requirements(); !selectable {
		store.Follow(step.Slot()) // labels.Nothing, which a request would read as everything
	} else if objects, err = store.Select(s.Context(), step.Slot(), target); err != nil {
		return owned.Unavailable(step, err, ofPrimary(r.Optional))
	}
	step.ProvideObjects(objects)
	if r.Ready == nil || step.Peeking() {
		return nil
	}
	step.NoteSecrets(objects...)
	return step.Watched(pass.Do(step, "Ready", func() error {
		return r.Ready(s, primary, typed[T](pass.Shared(step, "its objects", objects)))
	}))
}

// Inspect implements [Dependent].
func (r *Refs[P, T]) Inspect(s *Scope, primary P) error { return r.Converge(s, primary) }

// Remove implements [Dependent]. It only stops watching.
func (r *Refs[P, T]) Remove(s *Scope, _ P) error {
	unfollow(s)
	return nil
}

// locate returns a reference's store, and a target with its namespace.
func locate[P client.Object](
	s *Scope, primary P, optional func(P) bool, namespace func(*Scope, P) (string, error),
) (store *watching.Store, target watching.Target, err error) {
	s.step().Unwatched()
	if store, err = owned.Open(s.step(), ofPrimary(optional)); err != nil || !store.Namespaced() {
		return store, target, err
	}
	if namespace != nil {
		target.Namespace, err = call(s, "Namespace", primary, namespace)
	}
	if target.Namespace == "" {
		target.Namespace = primary.GetNamespace()
	}
	return store, target, err
}

func unfollow(s *Scope) {
	if store, _ := s.step().Store(); store != nil {
		store.Follow(s.step().Slot())
	}
}
