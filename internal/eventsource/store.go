package eventsource

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/stamp"
)

// ErrUnavailable is wrapped by the errors that time may mend: the kind is not
// served, or its informer is still filling.
var ErrUnavailable = errors.New("not available")

// ErrNotServed is wrapped by the error for a kind that the API server lacks.
var ErrNotServed = fmt.Errorf("%w: the API server does not serve it", ErrUnavailable)

// requestTimeout keeps a connection that hangs from holding a pass for ever.
const requestTimeout = 2 * time.Minute

// Store holds one kind's objects for one workflow. The objects that it returns
// are shared with the cache and must not be changed.
type Store struct {
	hub       *Hub
	kind      Kind
	ledger    *ledger
	followers *followers

	resource atomic.Pointer[resource] // nil until the kind is known to be served
	feed     atomic.Pointer[feed]     // nil while there is no informer

	opening   sync.Mutex // guards the two below, and lets one caller open at a time
	refusal   error
	refusedTo time.Time
}

// resource is what discovery says of a kind.
type resource struct {
	name       string
	namespaced bool
	hasStatus  bool
}

// GVK returns the store's kind.
func (s *Store) GVK() schema.GroupVersionKind { return s.kind.GVK }

// New returns an empty object of the store's kind.
func (s *Store) New() client.Object { return s.kind.Prototype.DeepCopyObject().(client.Object) }

// Namespaced reports the kind's scope, once [Store.Sync] has succeeded.
func (s *Store) Namespaced() bool { return s.resource.Load().namespaced }

// HasStatus reports whether the kind is known to have a status subresource. Without
// discovery, it finds out by asking for that of obj.
func (s *Store) HasStatus(ctx context.Context, obj client.Object) (bool, error) {
	if s.hub.Watches() {
		return s.resource.Load().hasStatus, nil
	}
	err := s.hub.client.SubResource("status").Get(ctx, obj.DeepCopyObject().(client.Object), s.New())
	refusal, refused := errors.AsType[*apierrors.StatusError](err)
	if _, lost := errors.AsType[*url.Error](err); lost || refused && refusal.Status().Code >= http.StatusTooManyRequests {
		return false, err
	}
	return err == nil, nil // a client that may not ask, or a fake one that cannot, will never know better
}

// Sync readies the store for a pass over the primary. While the informer keeps
// up with our writes, it sends no request.
func (s *Store) Sync(ctx context.Context, primary stamp.Primary) error {
	if !s.hub.Watches() {
		namespaced, err := s.hub.client.IsObjectNamespaced(s.kind.Prototype)
		if meta.IsNoMatchError(err) { // if the kind is not served, reading it says so
			namespaced = kinds.UsuallyNamespaced(s.kind.GVK.GroupKind())
		} else if err != nil {
			return err
		}
		s.resource.Store(&resource{namespaced: namespaced})
		return s.Load(ctx, primary)
	}
	f, err := s.open(ctx, primary.Namespace)
	if err != nil {
		return err
	}
	if err := s.await(ctx, f); err != nil {
		return err
	}
	for _, key := range s.ledger.doubted(primary.Key()) {
		if cached, err := s.cached(ctx, key); err != nil || !s.ledger.confirm(key, cached) {
			if _, err := s.Read(ctx, key); err != nil {
				return err
			}
		}
	}
	return nil
}

// Load lists the primary's objects from the API server, once [Store.Sync] has
// succeeded.
func (s *Store) Load(ctx context.Context, primary stamp.Primary) error {
	if s.kind.Locate == nil {
		return nil
	}
	labelled := client.MatchingLabels{stamp.PrimaryLabel: primary.Label()}
	objects, err := s.list(ctx, s.hub.live, labelled)
	if apierrors.IsForbidden(err) && s.Namespaced() && primary.Namespace != "" {
		// The operator has a Role, not a ClusterRole.
		objects, err = s.list(ctx, s.hub.live, labelled, client.InNamespace(primary.Namespace))
	}
	if err != nil {
		return err
	}
	if !s.hub.Watches() {
		s.ledger.replace(primary.Key(), objects)
		return nil
	}
	for _, obj := range objects {
		key := client.ObjectKeyFromObject(obj)
		if known, _ := s.ledger.get(key); known == nil || known.GetUID() != obj.GetUID() ||
			primary.Collectable(known) != primary.Collectable(obj) {
			if _, err := s.Read(ctx, key); err != nil {
				return err
			}
		}
	}
	return nil
}

// Owned appends the objects whose record names the slot, in order of namespace
// and name. A record is a hint; the caller needs proof before it acts.
func (s *Store) Owned(into []client.Object, slot Slot) []client.Object {
	return s.ledger.owned(into, slot)
}

// Get returns the newest known version of any object, or nil. In a watching hub
// it sends no request, so nil is no proof of absence.
func (s *Store) Get(ctx context.Context, key client.ObjectKey) (client.Object, error) {
	if !s.hub.Watches() {
		return s.Read(ctx, key)
	}
	if obj, known := s.ledger.get(key); known {
		return obj, nil
	}
	return s.cached(ctx, key)
}

// Read returns the object as the API server has it now, or nil.
func (s *Store) Read(ctx context.Context, key client.ObjectKey) (client.Object, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	defer s.ledger.hold(key)()
	obj, err := s.get(ctx, s.hub.live, key)
	if err == nil {
		s.ledger.learn(key, obj, Slot{})
	}
	return obj, err
}

// Write runs a write of the slot's object and notes the response, if it returns
// one. Later reads see it, and its own event wakes nobody.
func (s *Store) Write(ctx context.Context, slot Slot, key client.ObjectKey, write func(context.Context) (client.Object, error)) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	defer s.ledger.hold(key)()
	obj, err := write(ctx)
	if obj != nil {
		s.ledger.learn(key, obj, slot)
	}
	if meta.IsNoMatchError(err) {
		return s.notServed()
	}
	if apierrors.IsNotFound(err) && s.hub.Watches() && !kinds.Native(s.kind.GVK.GroupKind()) {
		if gone := s.closeIfGone(ctx); gone != nil {
			return gone
		}
	}
	return err
}

func (s *Store) cached(ctx context.Context, key client.ObjectKey) (client.Object, error) {
	f := s.feed.Load()
	if f == nil {
		return nil, s.notServed()
	}
	obj, err := s.get(ctx, f.cache, key)
	if err != nil && !errors.Is(err, ErrNotServed) && ctx.Err() == nil {
		// The cache does not cover the object's namespace.
		return s.Read(ctx, key)
	}
	return obj, err
}

func (s *Store) get(ctx context.Context, from client.Reader, key client.ObjectKey) (client.Object, error) {
	obj := s.New()
	switch err := from.Get(ctx, key, obj, client.UnsafeDisableDeepCopy); {
	case err == nil:
		return obj, nil
	case apierrors.IsNotFound(err):
		return nil, nil
	case meta.IsNoMatchError(err):
		return nil, s.notServed()
	default:
		return nil, err
	}
}

func (s *Store) list(ctx context.Context, from client.Reader, options ...client.ListOption) ([]client.Object, error) {
	listKind := s.kind.GVK.GroupVersion().WithKind(s.kind.GVK.Kind + "List")
	var list runtime.Object = &unstructured.UnstructuredList{}
	if _, is := s.kind.Prototype.(*unstructured.Unstructured); !is {
		var err error
		if list, err = s.hub.client.Scheme().New(listKind); err != nil {
			return nil, err
		}
	}
	list.GetObjectKind().SetGroupVersionKind(listKind)

	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	err := from.List(ctx, list.(client.ObjectList), append(options, client.UnsafeDisableDeepCopy)...)
	if meta.IsNoMatchError(err) || apierrors.IsNotFound(err) {
		return nil, s.notServed()
	} else if err != nil {
		return nil, err
	}
	var objects []client.Object
	err = meta.EachListItem(list, func(item runtime.Object) error {
		objects = append(objects, item.(client.Object))
		return nil
	})
	return objects, err
}

func (s *Store) notServed() error {
	return fmt.Errorf("%s of %s is %w", s.kind.GVK.Kind, s.kind.GVK.GroupVersion(), ErrNotServed)
}
