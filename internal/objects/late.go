package objects

import (
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/cluster"
	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/member"
)

// lateStores has the stores of the kinds that only a pass can tell. All primaries share them, and they are never closed.
type lateStores struct {
	inv       *Inventory                 // the declared one
	sources   map[string]*cluster.Source // of the mixed nodes, by declared name
	retiredIn map[schema.GroupKind]int   // the declared store that has each kind's retired objects

	mu     sync.Mutex
	stores map[lateKey]cluster.Store
}

type lateKey struct {
	gvk    schema.GroupVersionKind
	source *cluster.Source
	owns   bool
}

func (l *lateStores) get(key lateKey) cluster.Store {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.stores[key] == nil {
		kind := cluster.Kind{GVK: key.gvk, Prototype: kinds.New(key.gvk, l.inv.Cluster.Client().Scheme()), Source: key.source, Late: true}
		if key.owns {
			kind.Locate = func(obj client.Object) (cluster.Slot, bool) { return l.locate(obj, key) }
		}
		l.stores = put(l.stores, key, l.inv.Cluster.Add(kind))
	}
	return l.stores[key]
}

func (l *lateStores) all() []cluster.Store {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Values(l.stores))
}

// retiredElsewhere reports whether a declared store has the retired objects of a kind.
func (l *lateStores) retiredElsewhere(kind schema.GroupKind) bool {
	_, declared := l.retiredIn[kind]
	return declared
}

// sourceOf finds a mixed node by the name in a record.
func (l *lateStores) sourceOf(dependent string) (_ *cluster.Source, mixed bool) {
	source, mixed := l.sources[dependent]
	if !mixed && len(l.sources) > 0 {
		source, mixed = l.sources[member.Declared(dependent)]
	}
	return source, mixed
}

// locate is [Inventory.locate] for a late store.
func (l *lateStores) locate(obj client.Object, store lateKey) (cluster.Slot, bool) {
	record, recorded, ours := l.inv.read(obj, store.gvk.Kind)
	source, mixed := l.sourceOf(record.Dependent)
	switch {
	case !ours || source != store.source || !mixed && l.retiredElsewhere(store.gvk.GroupKind()):
		return cluster.Slot{}, recorded
	case mixed:
		return cluster.Slot{Primary: record.Primary.Key(), Dependent: record.Dependent}, true
	}
	return cluster.Slot{Primary: record.Primary.Key()}, true
}

// latePart makes the part of a mixed node for one kind, and adds its store to the inventory.
func (inv *Inventory) latePart(mixed Part, gvk schema.GroupVersionKind) part {
	store := inv.late.get(lateKey{gvk, mixed.Source, true})
	p := part{Part: mixed, kind: gvk.GroupKind(), gvk: gvk, store: slices.Index(inv.stores, store)}
	if p.store < 0 {
		p.store, inv.stores = len(inv.stores), append(inv.stores, store)
	}
	p.Guarded = p.Guarded || !p.Retired && holdsData(p.kind) // it is retained, unless the node has a Retain that says otherwise
	return p
}

// IsMixed reports whether a node owns objects of any kinds.
func (inv *Inventory) IsMixed(node int) bool {
	_, is := inv.mixed[node]
	return is
}

// lateParts lists the parts of a mixed node, in the order in which they are written.
func (inv *Inventory) lateParts(node int) (parts []int) {
	for part := inv.firstPart[node]; part < inv.firstPart[node+1]; part++ {
		if inv.parts[part].Mixed {
			parts = append(parts, part)
		}
	}
	return parts
}

// LatePartOf finds the part of a mixed node that has a kind.
func (inv *Inventory) LatePartOf(node int, gvk schema.GroupVersionKind) (_ int, found bool) {
	first, end := inv.PartsOf(node)
	i := slices.IndexFunc(inv.parts[first:end], func(p part) bool { return p.Mixed && p.gvk == gvk })
	return first + i, i >= 0
}
