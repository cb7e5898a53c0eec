package cluster

import (
	"maps"
	"reflect"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"

	"github.com/espalier/espalier/internal/lean"
)

// No API tells what a cache will ask the API server for, or who else uses an informer. So this
// file, and no other, reads private fields of controller-runtime and client-go. It changes none,
// and has a harmless answer for a layout that it does not know.

// scopesOf returns the scopes of a cache's informers for a kind, or nil if they are not known.
func scopesOf(c cache.Cache, gvk schema.GroupVersionKind, namespaced bool) []scope {
	if byKind, is := private[map[schema.GroupVersionKind]cache.Cache](c, "caches"); is && byKind[gvk] != nil {
		return scopesOf(byKind[gvk], gvk, namespaced)
	}
	if byNamespace, is := private[map[string]cache.Cache](c, "namespaceToCache"); is && namespaced {
		var all []scope
		for _, namespace := range slices.Sorted(maps.Keys(byNamespace)) {
			all = append(all, scopesOf(byNamespace[namespace], gvk, namespaced)...)
		}
		return all
	}
	for _, name := range []string{"defaultCache", "clusterCache", "Cache"} { // the last is that of any wrapper
		if inner, is := private[cache.Cache](c, name); is {
			return scopesOf(inner, gvk, namespaced)
		}
	}
	namespace, known := private[string](c, "namespace")
	if !known {
		return nil
	}
	s := scope{}
	s.labels, _ = private[labels.Selector](c, "selector", "Label")
	s.fields, _ = private[fields.Selector](c, "selector", "Field")
	if namespaced {
		if s.namespace = namespace; namespace == "" {
			s.namespace = s.requires("metadata.namespace")
		}
	}
	return []scope{s}
}

// unused reports whether an informer is known to have no event handler, and no index of the author's.
func unused(informer cache.Informer) bool {
	if byNamespace, is := private[map[string]cache.Informer](informer, "namespaceToInformer"); is {
		return !slices.ContainsFunc(slices.Collect(maps.Values(byNamespace)), func(i cache.Informer) bool { return !unused(i) })
	}
	if packing, is := informer.(*lean.Informer); is {
		informer = packing.SharedIndexInformer
	}
	shared, is := informer.(toolscache.SharedIndexInformer)
	lock, listeners := fieldAt(informer, "processor", "listenersLock"), fieldAt(informer, "processor", "listeners")
	if !is || !lock.IsValid() || lock.Type() != reflect.TypeFor[sync.RWMutex]() || listeners.Kind() != reflect.Map {
		return false
	}
	indexes := len(shared.GetIndexer().GetIndexers()) // one is controller-runtime's own, by namespace
	mu := lock.Addr().Interface().(*sync.RWMutex)
	mu.RLock()
	defer mu.RUnlock()
	return listeners.Len() == 0 && indexes <= 1
}

// private returns the value at a path of fields, if it is a T. The field must never be written to.
func private[T any](of any, path ...string) (value T, found bool) {
	if v := fieldAt(of, path...); v.IsValid() {
		value, found = v.Interface().(T)
	}
	return value, found
}

// fieldAt returns the invalid Value if there is no such field.
func fieldAt(of any, path ...string) reflect.Value {
	v := reflect.ValueOf(of)
	for _, name := range path {
		if v = reflect.Indirect(v); v.Kind() != reflect.Struct {
			return reflect.Value{}
		}
		field, found := v.Type().FieldByName(name)
		if !found {
			return reflect.Value{}
		}
		switch v, _ = v.FieldByIndexErr(field.Index); {
		case v.CanAddr():
			v = reflect.NewAt(v.Type(), v.Addr().UnsafePointer()).Elem()
		case !v.IsValid() || !v.CanInterface():
			return reflect.Value{}
		}
	}
	return v
}
