package cluster

import (
	"context"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/narrow"
)

func (s *watchedStore) Follow(slot Slot, targets ...Target) { s.followers.set(slot, targets, nil) }

// Select follows the targets before anything is read, so that no change falls in between.
func (s *watchedStore) Select(ctx context.Context, slot Slot, targets ...Target) (objects []client.Object, _ error) {
	shared := s.subscription.Load()
	if shared == nil {
		return nil, s.notServed()
	}
	var caches []*targetCache
	for i, target := range targets {
		if s.sharedWillDo(ctx, shared, target) {
			continue
		}
		if caches == nil {
			caches = make([]*targetCache, len(targets))
		}
		var err error
		if caches[i], err = s.followers.targetCaches.acquire(ctx, s, shared, target); err != nil {
			s.followers.targetCaches.release(caches)
			return nil, err
		}
	}
	s.followers.set(slot, targets, caches)
	for i, target := range targets {
		sub := shared
		if caches != nil && caches[i] != nil {
			sub = caches[i].subscription
		}
		if err := s.await(ctx, sub); err != nil {
			return nil, err
		}
		found, err := s.selectFrom(ctx, sub.cache, target)
		if err != nil {
			return nil, err
		}
		if len(found) == 0 && sub == shared && !s.sharedWillDo(ctx, shared, target) {
			return s.Select(ctx, slot, targets...) // it has just left that cache
		}
		objects = append(objects, found...)
	}
	return objects, nil
}

// sharedWillDo reports whether the shared informer will do for a target. It will not if it may be hiding
// an object that is wanted by name. Only a named source does that on purpose.
func (s *watchedStore) sharedWillDo(ctx context.Context, shared *subscription, target Target) bool {
	switch in, covered := scopeIn(shared.scopes, target.Namespace); {
	case shared.informer == nil || narrow.Of(shared.cache, s.kind.GVK) != nil:
		return false
	case target.Name == "" || s.kind.Source != nil || covered && in.selector() == "":
		return true
	}
	obj, _ := s.get(ctx, shared.cache, client.ObjectKey{Namespace: target.Namespace, Name: target.Name})
	return obj != nil
}

func (s *watchedStore) Selector(namespace string) string {
	sub := s.subscription.Load()
	if sub == nil || sub.informer == nil || s.kind.Source != nil || narrow.Of(sub.cache, s.kind.GVK) != nil {
		return ""
	}
	in, _ := scopeIn(sub.scopes, namespace)
	return in.selector()
}
