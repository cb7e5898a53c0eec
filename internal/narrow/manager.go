package narrow

import (
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/manager"
)

// WrapNewCache puts a step in front of the making of the cache. By then the scheme, the mapper and all selectors are known.
func WrapNewCache(options manager.Options, step func(*rest.Config, cache.Options, cache.NewCacheFunc) (cache.Cache, error)) manager.Options {
	newCache := options.NewCache
	if newCache == nil {
		newCache = cache.New
	}
	options.NewCache = func(config *rest.Config, o cache.Options) (cache.Cache, error) { return step(config, o, newCache) }
	return options
}
