package objects

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/cluster"
	"github.com/espalier/espalier/internal/content"
	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/lean"
	"github.com/espalier/espalier/internal/primary"
	"github.com/espalier/espalier/internal/secret"
)

// Memory is what one pass over a primary's objects leaves for the next.
type Memory struct {
	mu        sync.Mutex              // an abandoned function may use it while a later pass does
	inventory *Inventory              // that the rest goes by
	parts     []*partMemory           // nil for one that has had no work, as retired ones seldom have
	secrets   map[int][]client.Object // those that each part last saw, of the ones it only watches
	stops     map[roundKey]int        // how far past its first stop each round got
	inShard   uint64                  // hash of the last state of the primary that named this shard, which need not be parsed again
	beyond    *beyond                 // nil until a node has gone beyond the declared kinds
}

// partMemory is a part's last work. Its slices are replaced, and never changed.
type partMemory struct {
	keys      []client.ObjectKey // the names that it wants, in order
	items     []item             // by keys, or nil
	namedFor  uint64             // the primary's fingerprint, if its last work computed keys
	reapplyAt int64              // the Unix time in nanoseconds of the next slow re-apply, or 0
}

// Peers is what one node's objects must know of the other nodes.
type Peers interface {
	// Off reports whether a node wants nothing.
	Off(node int) bool
	// Frozen reports whether a node must keep what it has.
	Frozen(node int) bool
	// Below reports whether node waits for ancestor.
	Below(node, ancestor int) bool
}

// Pass is the objects of one primary in one pass.
type Pass struct {
	*Inventory
	ctx        context.Context
	primary    *primary.Session
	peers      Peers
	shard      string  // the label of its objects, if they have one
	views      []view  // by part
	storeErrs  []error // by store; nil if all are fine
	limit      requestLimit
	loading    bool       // the stores list the objects live
	expansions int        // how often NewKinds has been answered
	recording  sync.Mutex // the histories share the room on the primary
	listing    sync.Once  // for listLive
	listErr    error

	mu           *sync.Mutex // the memory's, which guards the rest too
	memory       *Memory
	claims       map[claim]int
	contests     []contest
	maybeSurplus map[schema.GroupKind][]held
	secrets      []client.Object // those that the hider has yet to learn
	hider        *hider
}

// view is a part's objects as the pass has seen or written them. Only the part's own work changes it.
type view struct {
	own    []client.Object // by namespace and name; they may be packed until a work begins
	one    [1]client.Object
	hash   uint64
	seenAt primary.Moment
}

// Begin makes p a pass over the objects of the session's primary.
func (inv *Inventory) Begin(ctx context.Context, p *Pass, m *Memory, session *primary.Session, peers Peers) {
	if m.parts == nil {
		m.inventory, m.parts = inv, make([]*partMemory, len(inv.parts))
	}
	p.mu = &m.mu
	p.ctx, p.primary, p.peers, p.memory = ctx, session, peers, m
	p.use(m.inventory)
}

func (p *Pass) use(inv *Inventory) {
	p.Inventory, p.views = inv, make([]view, len(inv.parts))
}

// Sync readies the stores. With load set it lists the primary's objects live, whatever a cache has.
func (p *Pass) Sync(load bool) {
	p.loading = load
	for i, store := range p.stores {
		err := p.sync(store)
		if err != nil && p.storeErrs == nil {
			p.storeErrs = make([]error, len(p.stores))
		}
		if err != nil {
			p.storeErrs[i] = err
		}
	}
}

func (p *Pass) sync(store cluster.Store) error {
	if err := store.Sync(p.ctx, p.primary.Owner.Primary); err != nil || !p.loading {
		return err
	}
	return store.Load(p.ctx, p.primary.Owner.Primary)
}

// listLive lists the primary's objects live, once in a pass. It fails if some of them cannot be seen.
func (p *Pass) listLive() error {
	p.listing.Do(func() {
		loaded := make([]bool, len(p.stores))
		for part, pt := range p.parts {
			if !pt.Owns || pt.store < 0 || loaded[pt.store] {
				continue
			}
			err := p.storeErr(part)
			if loaded[pt.store] = true; err == nil {
				err = p.stores[pt.store].Load(p.ctx, p.primary.Owner.Primary)
			}
			if isUnreadable(err) {
				p.listErr = err
				return
			}
		}
	})
	return p.listErr
}

// Complete reports whether every kind that is served could be read.
func (p *Pass) Complete() bool { return !slices.ContainsFunc(p.storeErrs, isUnreadable) }

// Filling reports whether the first list of some kind is still under way.
func (p *Pass) Filling() bool {
	return slices.ContainsFunc(p.storeErrs, func(err error) bool { return errors.Is(err, cluster.ErrFilling) })
}

func isUnreadable(err error) bool { return err != nil && !errors.Is(err, cluster.ErrNotServed) }

func (p *Pass) storeErr(part int) error {
	if store := p.parts[part].store; store >= 0 && p.storeErrs != nil {
		return p.storeErrs[store]
	}
	return nil
}

func (p *Pass) slot(part int) cluster.Slot {
	slot := cluster.Slot{Primary: p.primary.Owner.Primary.Key()}
	if !p.parts[part].Retired {
		slot.Dependent = p.parts[part].Name
	}
	return slot
}

// indexed returns the objects that the stores now have for a part.
func (p *Pass) indexed(part int) []client.Object { return lean.AllWhole(p.packed(nil, part)) }

// hasAny reports whether there is one.
func (p *Pass) hasAny(part int) bool { return len(p.packed(nil, part)) > 0 }

// packed appends them as the cache has them.
func (p *Pass) packed(into []client.Object, part int) []client.Object {
	if pt := &p.parts[part]; pt.Owns && pt.store >= 0 {
		return p.stores[pt.store].Owned(into, p.slot(part))
	}
	return into
}

// Look takes a new view of a node's objects.
func (p *Pass) Look(node int) {
	for part := p.firstPart[node]; part < p.firstPart[node+1]; part++ {
		p.look(&p.views[part], part)
	}
}

func (p *Pass) look(v *view, part int) {
	v.own = p.packed(v.one[:0], part)
	if hash := content.HashVersions(0, v.own...); hash != v.hash {
		v.hash, v.seenAt = hash, p.primary.Now()
		if p.parts[part].kind == secret.Kind {
			p.noteIndexed(v.own...)
		}
	}
}

// Sum sums up the view of a node's objects. unavailable is true if one of its kinds cannot be used now.
func (p *Pass) Sum(node int) (hash uint64, count int, unavailable bool) {
	for part := p.firstPart[node]; part < p.firstPart[node+1]; part++ {
		err := p.storeErr(part)
		if pt := &p.parts[part]; pt.Retired && err != nil {
			// A kind that dependents own has them to report its error.
			unavailable = unavailable || isUnreadable(err) && len(p.owners[pt.kind]) == 0
			continue
		}
		hash, count, unavailable = hash+p.views[part].hash, count+len(p.views[part].own), unavailable || err != nil
	}
	return hash, count, unavailable
}

// NotServed reports whether a node has kinds, and the cluster serves none of them.
func (p *Pass) NotServed(node int) bool {
	first, end := p.PartsOf(node)
	for part := first; part < end; part++ {
		if !errors.Is(p.storeErr(part), cluster.ErrNotServed) {
			return false
		}
	}
	return first < end && !p.IsMixed(node)
}

// SeenAt returns when the view of a node's objects last changed.
func (p *Pass) SeenAt(node int) (at primary.Moment) {
	for part := p.firstPart[node]; part < p.firstPart[node+1]; part++ {
		at = max(at, p.views[part].seenAt)
	}
	return at
}

func (p *Pass) remembered(part int) partMemory {
	p.mu.Lock()
	defer p.mu.Unlock()
	return ptr.Deref(p.memory.parts[part], partMemory{})
}

// Wanted returns the objects that a part has judged and wants.
func (p *Pass) Wanted(part int) []client.Object {
	objects := lean.AllWhole(among(p.views[part].own, p.remembered(part).keys))
	p.noteSecrets(objects...)
	return objects
}

func among(objects []client.Object, keys []client.ObjectKey) []client.Object {
	return slices.DeleteFunc(slices.Clone(objects), func(obj client.Object) bool { return !hasKey(keys, client.ObjectKeyFromObject(obj)) })
}

func hasKey(keys []client.ObjectKey, key client.ObjectKey) bool {
	_, found := slices.BinarySearchFunc(keys, key, kinds.CompareKeys)
	return found
}

func (p *Pass) now() time.Time { return p.Clock.Now() }
