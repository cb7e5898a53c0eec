package narrow

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
)

// Cache says of a cache that it holds only some objects of these kinds, so that a miss there
// is not taken for absence.
type Cache struct {
	cache.Cache
	Kinds []schema.GroupVersionKind
	// Transform is the cache's DefaultTransform.
	Transform toolscache.TransformFunc
	// Late, if set, is narrowed in all its kinds. It is for those that were not known in time to be among Kinds.
	Late cache.Cache
	// Shard is the value of the label by which it selects them, if that is a shard's.
	Shard string
}

// ShardOf returns the Shard of any layer of c.
func ShardOf(c cache.Cache) string {
	for layer, is := c.(*Cache); is; layer, is = layer.Cache.(*Cache) {
		if layer.Shard != "" {
			return layer.Shard
		}
	}
	return ""
}

// Start runs both caches.
func (c *Cache) Start(ctx context.Context) error {
	if c.Late == nil {
		return c.Cache.Start(ctx)
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return c.Late.Start(ctx) })
	group.Go(func() error { return c.Cache.Start(ctx) })
	return group.Wait()
}

// Late returns the cache for a kind that was not known when c was made.
func Late(c cache.Cache, gvk schema.GroupVersionKind) cache.Cache {
	for layer, is := c.(*Cache); is && Of(c, gvk) == nil; layer, is = layer.Cache.(*Cache) {
		if layer.Late != nil {
			return &Cache{Cache: layer.Late, Kinds: []schema.GroupVersionKind{gvk}, Transform: layer.Transform}
		}
	}
	return c
}

// Of returns the layer of c that narrows the kind, or nil if c holds all of it.
func Of(c cache.Cache, gvk schema.GroupVersionKind) *Cache {
	narrowed, is := c.(*Cache)
	if is && !slices.Contains(narrowed.Kinds, gvk) {
		return Of(narrowed.Cache, gvk)
	}
	return narrowed
}
