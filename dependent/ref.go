package dependent

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/eventsource"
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
func (r *Ref[P, T]) Get(s *Scope) T { return Required[T, P](s, r) }

// Lookup returns the object of a reference that is optional or may be switched off.
func (r *Ref[P, T]) Lookup(s *Scope) (T, bool) { return Provided[T, P](s, r) }

func (r *Ref[P, T]) watch() Watch[P, T] {
	return Watch[P, T]{Optional: r.Optional, Kind: r.Kind, Source: r.Source}
}

// Declare implements [Dependent].
func (r *Ref[P, T]) Declare(site *Site) (Declaration[P], error) {
	errs := []error{r.watch().Declare(site), DeclareTraits(site, Traits[P]{Self: r, ReadOnly: true})}
	if r.Name == nil {
		errs = append(errs, errors.New("has no Name"))
	}
	return Declaration[P]{When: r.When, Options: r.Options}, errors.Join(errs...)
}

// Converge implements [Dependent].
func (r *Ref[P, T]) Converge(s *Scope, primary P) error {
	reader, namespace, err := openIn(s, primary, r.watch(), r.Namespace)
	if err != nil {
		return err
	}
	name, err := Call(s, "Name", func() (string, error) { return r.Name(s, primary) })
	if err != nil {
		return err
	}
	if name != "" && reader.Namespaced() && namespace == "" {
		return fmt.Errorf("%s %s needs a Namespace, since the primary has none", reader.Kind(), name)
	}
	obj, exists, err := reader.Get(client.ObjectKey{Namespace: namespace, Name: name})
	switch {
	case err != nil:
		return err
	case !exists:
		return r.missing(s, primary, reader.Kind(), namespace, name)
	}
	if Provide(s, obj); s.ValueOnly() {
		return nil
	} else if r.Ready == nil {
		return reader.Judge(obj, nil)
	}
	return reader.Judge(obj, func(obj T) error { return r.Ready(s, primary, obj) })
}

func (r *Ref[P, T]) missing(s *Scope, primary P, kind, namespace, name string) error {
	s.Missing()
	if r.Optional != nil {
		optional, err := Call(s, "Optional", func() (bool, error) { return r.Optional(primary), nil })
		if optional {
			s.Explain("it is optional, and does not exist")
		}
		if optional || err != nil {
			return err
		}
	}
	if name == "" {
		return fmt.Errorf("the name of its %s is empty", kind)
	}
	return s.NoPoll(Wait("%s %s does not exist", kind, strings.TrimPrefix(namespace+"/"+name, "/")))
}

// Inspect implements [Dependent].
func (r *Ref[P, T]) Inspect(s *Scope, primary P) error { return r.Converge(s, primary) }

// Remove implements [Dependent]. There is nothing to remove.
func (r *Ref[P, T]) Remove(*Scope, P) error { return nil }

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
func (r *Refs[P, T]) Get(s *Scope) []T { return r.typed(Required[[]client.Object, P](s, r)) }

// Lookup is Get for a dependent that may be absent.
func (r *Refs[P, T]) Lookup(s *Scope) ([]T, bool) {
	objects, found := Provided[[]client.Object, P](s, r)
	return r.typed(objects), found
}

// typed gives each reader a slice of its own, which it may sort.
func (r *Refs[P, T]) typed(objects []client.Object) []T {
	list := make([]T, len(objects))
	for i, obj := range objects {
		list[i] = obj.(T)
	}
	return list
}

func (r *Refs[P, T]) watch() Watch[P, T] {
	return Watch[P, T]{Optional: r.Optional, Kind: r.Kind, Source: r.Source}
}

// Declare implements [Dependent].
func (r *Refs[P, T]) Declare(site *Site) (Declaration[P], error) {
	errs := []error{r.watch().Declare(site), DeclareTraits(site, Traits[P]{Self: r, ReadOnly: true})}
	if r.Selector == nil {
		errs = append(errs, errors.New("has no Selector"))
	}
	return Declaration[P]{When: r.When, Options: r.Options}, errors.Join(errs...)
}

// Converge implements [Dependent].
func (r *Refs[P, T]) Converge(s *Scope, primary P) error {
	reader, namespace, err := openIn(s, primary, r.watch(), r.Namespace)
	if err != nil {
		return err
	}
	selector, err := Call(s, "Selector", func() (labels.Selector, error) { return r.Selector(s, primary) })
	if err != nil {
		return err
	}
	if selector == nil {
		return errors.New("its Selector returned nil; labels.Everything() selects all")
	}
	list, err := reader.List(namespace, selector)
	if err != nil {
		return err
	}
	objects := make([]client.Object, len(list))
	for i, obj := range list {
		objects[i] = obj
	}
	if Provide(s, objects); r.Ready == nil || s.ValueOnly() {
		return nil
	}
	_, err = Call(s, "Ready", func() (struct{}, error) { return struct{}{}, r.Ready(s, primary, list) })
	if err != nil && reader.CacheSelector(namespace) != "" {
		err = fmt.Errorf("%w (it sees only what matches the cache's selector %s)", err, reader.CacheSelector(namespace))
	}
	return s.NoPoll(err)
}

// Inspect implements [Dependent].
func (r *Refs[P, T]) Inspect(s *Scope, primary P) error { return r.Converge(s, primary) }

// Remove implements [Dependent]. There is nothing to remove.
func (r *Refs[P, T]) Remove(*Scope, P) error { return nil }

// openIn returns a reference's reader, and the namespace that it looks in.
func openIn[P, T client.Object](s *Scope, primary P, watch Watch[P, T], namespaceOf func(*Scope, P) (string, error)) (*Reader[T], string, error) {
	reader, err := watch.Open(s)
	if err != nil || !reader.Namespaced() {
		return reader, "", err
	}
	var namespace string
	if namespaceOf != nil {
		namespace, err = Call(s, "Namespace", func() (string, error) { return namespaceOf(s, primary) })
	}
	return reader, cmp.Or(namespace, primary.GetNamespace()), err
}
