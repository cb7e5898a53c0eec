package dependent

import (
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/eventsource"
	"github.com/espalier/espalier/internal/cluster"
	"github.com/espalier/espalier/internal/engine"
	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/objects"
	"github.com/espalier/espalier/internal/pass"
	"github.com/espalier/espalier/internal/report"
)

// Watch lets a kind of your own read objects that someone else owns, as [Ref] does. The dependent
// runs again when what it last read changes. It has one Get or List in force for each kind.
type Watch[P, T client.Object] struct {
	// Optional, Kind and Source are as in [Object].
	Optional func(P) bool
	Kind     schema.GroupVersionKind
	Source   *eventsource.Source
}

// Declare is for the Declare of the dependent that has the watch.
func (w Watch[P, T]) Declare(site *Site) error {
	prototype, err := kinds.Prototype[T](w.Kind)
	if err == nil {
		site.inner().Add(pass.Part{Prototype: prototype, Source: w.Source})
	}
	return err
}

// Open returns a reader for this call of the dependent's method, or a [Wait] while the kind is not served.
func (w Watch[P, T]) Open(s *Scope) (*Reader[T], error) {
	inner := s.inner()
	inner.Lock()() // an abandoned function must not use a pass that has moved on
	part, err := partOf[T](inner, w.Kind, false)
	if err != nil {
		return nil, err
	}
	inner.Unwatched()
	r := &Reader[T]{scope: inner, part: part, optional: inner.Ask("Optional", ofPrimary(w.Optional))}
	var result objects.Result
	if r.store, err = inner.Pass.Objects.Open(part, r.optional, &result); result.Missing {
		inner.Missing()
	}
	return r, err
}

// Reader reads the objects of a [Watch]. They are shared, and must not be changed.
type Reader[T client.Object] struct {
	scope    *pass.Scope
	part     int
	store    cluster.Store
	optional func() (bool, error)
}

// Kind returns the objects' kind, such as "Secret".
func (r *Reader[T]) Kind() string { return r.store.GVK().Kind }

// Namespaced reports whether they have a namespace.
func (r *Reader[T]) Namespaced() bool { return r.store.Namespaced() }

// CacheSelector returns the selector with which the manager's cache limits what List finds in a
// namespace, for use in a message. It is empty if there is none. Get finds an object whatever it says.
func (r *Reader[T]) CacheSelector(namespace string) string { return r.store.Selector(namespace) }

// Get returns one object, if it exists. None has an empty name.
func (r *Reader[T]) Get(key client.ObjectKey) (T, bool, error) {
	found, err := r.read(cluster.Target{Namespace: key.Namespace, Name: key.Name}, key.Name != "")
	obj, exists := first(found)
	return obj, exists, r.about(key, err)
}

// List returns the objects that match, by namespace and name. An empty namespace means all.
func (r *Reader[T]) List(namespace string, selector labels.Selector) ([]T, error) {
	_, selectable := selector.Requirements() // a request would read labels.Nothing as everything
	return r.read(cluster.Target{Namespace: namespace, Selector: selector}, selectable)
}

func (r *Reader[T]) read(target cluster.Target, matchesAny bool) ([]T, error) {
	r.scope.Lock()() // an abandoned function must not read a pass that has moved on
	if !matchesAny {
		r.scope.Pass.Objects.Unwatch(r.part)
		return []T{}, nil
	}
	var result objects.Result
	found, err := r.scope.Pass.Objects.Select(r.scope.BaseContext(), r.part, r.optional, &result, target)
	if result.Missing {
		r.scope.Missing()
	}
	return typed[T](engine.Share(r.scope.Run, "its object", found)), err
}

// Judge says whether an object is ready, by the author's function, or by [DefaultReady] if that is nil.
func (r *Reader[T]) Judge(obj T, ready func(T) error) (err error) {
	if ready == nil || obj.GetDeletionTimestamp() != nil {
		err = report.Hidden(objects.DefaultReadiness(r.scope.Context(), r.store, obj), r.scope.Pass.Objects.Hide)
	} else {
		err = r.scope.Judge(obj, func(_ *pass.Scope, obj client.Object) error { return ready(obj.(T)) })
	}
	return r.about(client.ObjectKeyFromObject(obj), err)
}

func (r *Reader[T]) about(key client.ObjectKey, err error) error {
	return report.About(report.Subject{Kind: r.store.GVK(), Key: key}, err)
}

// partOf finds the part of the running dependent that has objects of type T.
func partOf[T client.Object](s *pass.Scope, kind schema.GroupVersionKind, owns bool) (int, error) {
	part, found := s.Part(func(p *pass.Part) bool {
		_, is := p.Prototype.(T)
		return is && p.Owns == owns && (kind.Empty() || p.Prototype.GetObjectKind().GroupVersionKind() == kind)
	})
	if !found {
		return 0, report.Terminal("it uses objects of type %T, which its Declare has not declared", *new(T))
	}
	return part, nil
}
