package lean

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/espalier/espalier/internal/kinds"
)

// Pack makes a cache's informers pack the objects of the chosen kinds.
func Pack(o *cache.Options, chosen func(schema.GroupKind) bool) {
	scheme, newInformer := o.Scheme, o.NewInformer
	if newInformer == nil {
		newInformer = toolscache.NewSharedIndexInformer
	}
	o.NewInformer = func(source toolscache.ListerWatcher, example runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
		gvk, err := apiutil.GVKForObject(example, scheme)
		if _, onlyMetadata := example.(*metav1.PartialObjectMetadata); err != nil || onlyMetadata || !chosen(gvk.GroupKind()) {
			return newInformer(source, example, resync, indexers)
		}
		// The example is whichever object first asked for the informer, and may have content.
		p := &packer{gvk: gvk, empty: kinds.Empty(example), families: map[string]*family{}}
		i := &Informer{newInformer(source, example, resync, onWhole(indexers)), p}
		_ = i.SetTransform(nil) // it has not started
		return i
	}
}

// Informer unpacks what its handlers, its indexes and its readers are given.
type Informer struct {
	toolscache.SharedIndexInformer
	packer *packer
}

// Handler is one that takes objects as the informer has them.
type Handler struct {
	toolscache.ResourceEventHandler
}

// SetTransform packs what transform returns.
func (i *Informer) SetTransform(transform toolscache.TransformFunc) error {
	return i.SharedIndexInformer.SetTransform(func(item any) (_ any, err error) {
		if _, already := item.(*packed); already {
			return item, nil
		}
		if transform != nil {
			item, err = transform(item)
		}
		if obj, is := item.(client.Object); is && err == nil && kinds.SameType(obj, i.packer.empty) {
			return i.packer.pack(obj), nil
		}
		return item, err
	})
}

// AddEventHandler implements toolscache.SharedInformer.
func (i *Informer) AddEventHandler(h toolscache.ResourceEventHandler) (toolscache.ResourceEventHandlerRegistration, error) {
	return i.SharedIndexInformer.AddEventHandler(unpacking(h))
}

// AddEventHandlerWithResyncPeriod implements toolscache.SharedInformer.
func (i *Informer) AddEventHandlerWithResyncPeriod(h toolscache.ResourceEventHandler, period time.Duration) (toolscache.ResourceEventHandlerRegistration, error) {
	return i.SharedIndexInformer.AddEventHandlerWithResyncPeriod(unpacking(h), period)
}

// AddEventHandlerWithOptions implements toolscache.SharedInformer.
func (i *Informer) AddEventHandlerWithOptions(h toolscache.ResourceEventHandler, o toolscache.HandlerOptions) (toolscache.ResourceEventHandlerRegistration, error) {
	return i.SharedIndexInformer.AddEventHandlerWithOptions(unpacking(h), o)
}

// AddIndexers implements toolscache.SharedIndexInformer.
func (i *Informer) AddIndexers(indexers toolscache.Indexers) error {
	return i.SharedIndexInformer.AddIndexers(onWhole(indexers))
}

// GetStore implements toolscache.SharedInformer.
func (i *Informer) GetStore() toolscache.Store { return i.GetIndexer() }

// GetIndexer implements toolscache.SharedIndexInformer.
func (i *Informer) GetIndexer() toolscache.Indexer {
	return indexer{i.SharedIndexInformer.GetIndexer()}
}

func whole(item any) any {
	switch item := item.(type) {
	case *packed:
		return Whole(item)
	case toolscache.DeletedFinalStateUnknown:
		item.Obj = whole(item.Obj)
		return item
	}
	return item
}

func unpacking(h toolscache.ResourceEventHandler) toolscache.ResourceEventHandler {
	if _, takesPacked := h.(Handler); takesPacked {
		return h
	}
	return toolscache.ResourceEventHandlerDetailedFuncs{
		AddFunc:    func(obj any, initial bool) { h.OnAdd(whole(obj), initial) },
		UpdateFunc: func(old, obj any) { h.OnUpdate(whole(old), whole(obj)) },
		DeleteFunc: func(obj any) { h.OnDelete(whole(obj)) },
	}
}

func onWhole(indexers toolscache.Indexers) toolscache.Indexers {
	wrapped := toolscache.Indexers{}
	for name, index := range indexers {
		if wrapped[name] = index; name != toolscache.NamespaceIndex {
			wrapped[name] = func(item any) ([]string, error) { return index(whole(item)) }
		}
	}
	return wrapped
}

type indexer struct{ toolscache.Indexer }

func (x indexer) List() []any { return wholeItems(x.Indexer.List()) }

func (x indexer) Get(obj any) (any, bool, error) {
	item, exists, err := x.Indexer.Get(obj)
	return whole(item), exists, err
}

func (x indexer) GetByKey(key string) (any, bool, error) {
	item, exists, err := x.Indexer.GetByKey(key)
	return whole(item), exists, err
}

func (x indexer) Index(name string, obj any) ([]any, error) {
	items, err := x.Indexer.Index(name, obj)
	return wholeItems(items), err
}

func (x indexer) ByIndex(name, value string) ([]any, error) {
	items, err := x.Indexer.ByIndex(name, value)
	return wholeItems(items), err
}

func (x indexer) AddIndexers(indexers toolscache.Indexers) error {
	return x.Indexer.AddIndexers(onWhole(indexers))
}

func wholeItems(items []any) []any {
	for i := range items {
		items[i] = whole(items[i])
	}
	return items
}
