package cluster

import (
	"context"
	"sync"

	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/cluster"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/espalier/espalier/eventsource"
)

// Source is an author's named source.
type Source = eventsource.Source

type sourceKey struct {
	source  *Source
	manager cluster.Cluster
}

// sources holds the caches that are running, which workflows share without knowing of each other.
var sources = struct {
	sync.Mutex
	caches map[sourceKey]cache.Cache
}{caches: map[sourceKey]cache.Cache{}}

func (w *Watcher) cacheOf(s *Source) (cache.Cache, error) {
	key := sourceKey{s, w.manager}
	sources.Lock()
	defer sources.Unlock()
	if c := sources.caches[key]; c != nil {
		return c, nil
	}
	options := cache.Options{DefaultLabelSelector: s.Labels, DefaultFieldSelector: s.Fields}
	for _, namespace := range s.Namespaces {
		if options.DefaultNamespaces == nil {
			options.DefaultNamespaces = map[string]cache.Config{}
		}
		options.DefaultNamespaces[namespace] = cache.Config{}
	}
	c, err := w.startCache(log.IntoContext(w.lifetime, log.FromContext(w.lifetime, "source", s.Name)), options)
	if err != nil {
		return nil, err
	}
	sources.caches[key] = c
	context.AfterFunc(w.lifetime, func() {
		sources.Lock()
		defer sources.Unlock()
		delete(sources.caches, key)
	})
	return c, nil
}

// startCache runs a cache on the manager's connection until ctx ends.
func (w *Watcher) startCache(ctx context.Context, options cache.Options) (cache.Cache, error) {
	options.HTTPClient, options.Scheme, options.Mapper = w.manager.GetHTTPClient(), w.manager.GetScheme(), w.manager.GetRESTMapper()
	c, err := cache.New(w.manager.GetConfig(), options)
	if err != nil {
		return nil, err
	}
	go func() {
		if err := c.Start(ctx); err != nil {
			log.FromContext(ctx).Error(err, "A cache stopped")
		}
	}()
	c.WaitForCacheSync(ctx) // it has no informers yet, so this waits only for its start
	return c, nil
}
