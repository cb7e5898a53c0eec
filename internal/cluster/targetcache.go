package cluster

import (
	"context"
	"sync"

	"k8s.io/apimachinery/pkg/fields"
	"sigs.k8s.io/controller-runtime/pkg/cache"

	"github.com/espalier/espalier/internal/narrow"
)

// targetCache is a cache of one target's objects, of a kind that the manager's
// cache has narrowed. Memory thus follows what is referred to, and not what exists.
type targetCache struct {
	id           string
	subscription *subscription
	stop         context.CancelFunc
	users        int
}

// targetCaches shares one targetCache among the slots that have the same target.
type targetCaches struct {
	mu   sync.Mutex
	open map[string]*targetCache
}

func (ps *targetCaches) acquire(s *watchedStore, narrowed *narrow.Cache, target Target) (*targetCache, error) {
	options := cache.Options{DefaultTransform: narrowed.Transform}
	id := target.Namespace + "/"
	if target.Name != "" {
		options.DefaultFieldSelector = fields.OneTermEqualSelector("metadata.name", target.Name)
		id += target.Name
	} else {
		options.DefaultLabelSelector = target.Selector
		id += "?" + target.Selector.String()
	}
	if target.Namespace != "" {
		options.DefaultNamespaces = map[string]cache.Config{target.Namespace: {}}
	}

	ps.mu.Lock()
	defer ps.mu.Unlock()
	p := ps.open[id]
	if p == nil {
		ctx, stop := context.WithCancel(s.cluster.lifetime)
		c, err := s.cluster.startCache(ctx, options)
		if err != nil {
			stop()
			return nil, err
		}
		f, err := subscribe(ctx, c, s.New(), s.followers.observe)
		if err != nil {
			stop()
			return nil, err
		}
		p = &targetCache{id: id, subscription: f, stop: stop}
		if ps.open == nil {
			ps.open = map[string]*targetCache{}
		}
		ps.open[id] = p
	}
	p.users++
	return p, nil
}

func (ps *targetCaches) release(caches []*targetCache) {
	if len(caches) == 0 {
		return
	}
	ps.mu.Lock()
	defer ps.mu.Unlock()
	for _, p := range caches {
		if p.users--; p.users == 0 {
			p.stop()
			delete(ps.open, p.id)
		}
	}
}
