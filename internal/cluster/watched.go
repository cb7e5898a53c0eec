package cluster

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/stamp"
)

// watchedStore is the [Store] of a [Watcher].
type watchedStore struct {
	store
	cluster      *Watcher
	followers    *followers
	subscription atomic.Pointer[subscription] // nil while the kind cannot be watched
	waiting      sync.Map                     // has the keys of the primaries whose last Sync failed

	mu            sync.Mutex      // guards the rest, and changes of subscription
	attempt       <-chan struct{} // nil unless one is under way; closed when nobody should wait for it any longer
	refusal       error           // of the last attempt
	refusedAt     time.Time
	refusedSlowly bool
}

func (s *watchedStore) ready(ctx context.Context) error {
	sub, err := s.open(ctx)
	if err != nil {
		return err
	}
	return s.await(ctx, sub)
}

func (s *watchedStore) Sync(ctx context.Context, primary stamp.Primary) error {
	if err := s.ready(ctx); err != nil {
		s.waiting.Store(primary.Key(), nil)
		return err
	}
	for _, key := range s.index.doubted(primary.Key()) {
		if cached, err := s.cached(ctx, key); err != nil || !s.index.confirm(key, cached) {
			if _, err := s.Read(ctx, key); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *watchedStore) Load(ctx context.Context, primary stamp.Primary) error {
	sub := s.subscription.Load()
	if sub == nil {
		return s.notServed()
	}
	objects, err := s.listOwned(ctx, primary, sub.scopes)
	if err != nil {
		return err
	}
	// No events were held back for the list, so it cannot tell whether it is ahead or behind.
	for _, key := range s.index.differing(primary.Key(), objects) {
		if _, err := s.Read(ctx, key); err != nil {
			return err
		}
	}
	return nil
}

func (s *watchedStore) Forget(primary client.ObjectKey) {
	s.index.forget(primary)
	s.followers.forget(primary)
	s.waiting.Delete(primary)
}

func (s *watchedStore) HasStatus(context.Context, client.Object) (bool, error) {
	return s.resource.Load().hasStatus, nil
}

func (s *watchedStore) Get(ctx context.Context, key client.ObjectKey, expected bool) (obj client.Object, err error) {
	obj, known := s.index.get(key)
	if !known {
		obj, err = s.cached(ctx, key)
	}
	if obj == nil && err == nil && expected {
		return s.Read(ctx, key) // a narrowed cache does not see other people's objects
	}
	return obj, err
}

func (s *watchedStore) Unstripped(ctx context.Context, obj client.Object) (client.Object, error) {
	return s.Read(ctx, client.ObjectKeyFromObject(obj))
}

func (s *watchedStore) Write(ctx context.Context, slot Slot, key client.ObjectKey, write func(context.Context) (client.Object, error)) error {
	err := s.store.Write(ctx, slot, key, write)
	if apierrors.IsNotFound(err) && !kinds.Native(s.kind.GVK.GroupKind()) {
		if gone := s.closeIfGone(ctx); gone != nil {
			return gone
		}
	}
	return err
}

func (s *watchedStore) cached(ctx context.Context, key client.ObjectKey) (client.Object, error) {
	sub := s.subscription.Load()
	if sub == nil {
		return nil, s.notServed()
	} else if sub.informer == nil {
		return s.Read(ctx, key)
	}
	obj, err := s.get(ctx, sub.cache, key)
	if err != nil && !errors.Is(err, ErrNotServed) && ctx.Err() == nil {
		// The cache does not cover the object's namespace.
		return s.Read(ctx, key)
	}
	return obj, err
}
