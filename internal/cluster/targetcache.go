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

func (ps *targetCaches) acquire(ctx context.Context, s *watchedStore, shared *subscription, target Target) (*targetCache, error) {
	in, id := scope{namespace: target.Namespace, labels: target.Selector}, target.Namespace+"/"+target.Name
	if target.Name != "" {
		in.fields = fields.OneTermEqualSelector("metadata.name", target.Name)
	} else {
		id += "?" + target.Selector.String()
	}
	if p, _ := ps.use(id, nil); p != nil {
		return p, nil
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
	return ps.use(id, func() (f *subscription, err error) {
		ctx, end := context.WithCancel(s.cluster.lifetime)
		f = &subscription{end: end}
		if f.cache, err = s.cluster.startCache(ctx, options); err == nil {
			err = f.join(ctx, s.New(), s.followers.observe)
		}
		if err != nil {
			end()
		}
		return f, err
	})
}

// use counts one more user of a cache. If it is not open, start opens it, unless that is nil.
func (ps *targetCaches) use(id string, start func() (*subscription, error)) (*targetCache, error) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	p := ps.open[id]
	if p == nil {
		if start == nil {
			return nil, nil
		}
		f, err := start()
		if err != nil {
			return nil, err
		}
		if ps.open == nil {
			ps.open = map[string]*targetCache{}
		}
		p = &targetCache{id: id, subscription: f}
		ps.open[id] = p
	}
	p.users++
	return p, nil
}

// release skips those that are nil.
func (ps *targetCaches) release(caches []*targetCache) {
	if len(caches) == 0 {
		return
	}
	ps.mu.Lock()
	defer ps.mu.Unlock()
	for _, p := range caches {
		if p == nil {
			continue
		}
		if p.users--; p.users == 0 {
			p.subscription.end()
			delete(ps.open, p.id)
		}
	}
}
