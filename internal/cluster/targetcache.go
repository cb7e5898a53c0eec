package cluster

import (
	"context"
	"fmt"
	"sync"

	"k8s.io/apimachinery/pkg/fields"
	"sigs.k8s.io/controller-runtime/pkg/cache"

	"github.com/espalier/espalier/internal/narrow"
)

// targetCache is a cache of one target's objects, which the shared informer does not
// show. Memory and rights thus follow what is referred to, and not what exists.
type targetCache struct {
	id           string
	subscription *subscription
	users        int
}

// targetCaches shares one targetCache among the slots that have the same target.
type targetCaches struct {
	mu   sync.Mutex
	open map[string]*targetCache
}

func (all *targetCaches) acquire(ctx context.Context, s *watchedStore, shared *subscription, target Target) (*targetCache, error) {
	in, id := scope{namespace: target.Namespace, labels: target.Selector}, target.Namespace+"/"+target.Name
	if target.Name != "" {
		in.fields = fields.OneTermEqualSelector("metadata.name", target.Name)
	} else {
		id += "?" + target.Selector.String()
	}
	if tc, _ := all.use(id, nil); tc != nil {
		return tc, nil
	}

	outer, covered := scopeIn(shared.scopes, target.Namespace)
	if source := s.kind.Source; source != nil {
		if !covered {
			return nil, fmt.Errorf("source %q does not have namespace %q", source.Name, target.Namespace)
		}
		in = in.within(outer)
	}
	if shared.informer == nil || !covered || outer.requires("metadata.name") != "" {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		if err := s.mayWatch(ctx, s.resource.Load(), in); err != nil {
			return nil, err
		}
	}
	options := cache.Options{DefaultLabelSelector: in.labels, DefaultFieldSelector: in.fields}
	if in.namespace != "" {
		options.DefaultNamespaces = map[string]cache.Config{in.namespace: {}}
	}
	if narrowed := narrow.Of(shared.cache, s.kind.GVK); narrowed != nil {
		options.DefaultTransform = narrowed.Transform
	}
	return all.use(id, func() (sub *subscription, err error) {
		ctx, end := context.WithCancel(s.cluster.lifetime)
		sub = &subscription{end: end}
		if sub.cache, err = s.cluster.startCache(ctx, options); err == nil {
			err = sub.join(ctx, s.New(), s.followers.observe)
		}
		if err != nil {
			end()
		}
		return sub, err
	})
}

// use counts one more user of a cache. If it is not open, start opens it, unless that is nil.
func (all *targetCaches) use(id string, start func() (*subscription, error)) (*targetCache, error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	tc := all.open[id]
	if tc == nil {
		if start == nil {
			return nil, nil
		}
		sub, err := start()
		if err != nil {
			return nil, err
		}
		if all.open == nil {
			all.open = map[string]*targetCache{}
		}
		tc = &targetCache{id: id, subscription: sub}
		all.open[id] = tc
	}
	tc.users++
	return tc, nil
}

// release skips those that are nil.
func (all *targetCaches) release(caches []*targetCache) {
	if len(caches) == 0 {
		return
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, tc := range caches {
		if tc == nil {
			continue
		}
		if tc.users--; tc.users == 0 {
			tc.subscription.end()
			delete(all.open, tc.id)
		}
	}
}
