package objects

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/cluster"
	"github.com/espalier/espalier/internal/primary"
)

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
	recording  sync.Mutex // held while a history is rewritten, since they share the room on the primary
	listing    sync.Once  // for listLive
	listErr    error

	mu           *sync.Mutex // the memory's, which guards the rest too
	memory       *Memory
	claims       map[objectID]int // the part that has set out to create or take over each object
	contests     []contest
	maybeSurplus map[schema.GroupKind][]partObject
	secrets      []client.Object // those that the hider has yet to learn
	hider        *hider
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

// unserved reports whether the API server lacks a part's kind.
func (p *Pass) unserved(part int) bool { return errors.Is(p.storeErr(part), cluster.ErrNotServed) }

func (p *Pass) slot(part int) cluster.Slot {
	slot := cluster.Slot{Primary: p.primary.Owner.Primary.Key()}
	if !p.parts[part].Retired {
		slot.Dependent = p.parts[part].Name
	}
	return slot
}

// NotServed reports whether a node has kinds, and the cluster serves none of them.
func (p *Pass) NotServed(node int) bool {
	first, end := p.PartsOf(node)
	for part := first; part < end; part++ {
		if !p.unserved(part) {
			return false
		}
	}
	return first < end && !p.IsMixed(node)
}

func (p *Pass) now() time.Time { return p.Clock.Now() }

// Dependents lists the names that begin with prefix among those that the records on the primary's objects have.
func (p *Pass) Dependents(prefix string) (names []string) {
	for _, store := range p.stores {
		names = store.Dependents(names, p.primary.Owner.Primary.Key(), prefix)
	}
	return names
}

// Unreadable says why the objects of a kind that a node owns cannot be seen, if they cannot.
func (p *Pass) Unreadable(node int) error {
	for part := p.firstPart[node]; part < p.firstPart[node+1]; part++ {
		if err := p.storeErr(part); p.parts[part].Owns && isUnreadable(err) {
			return waitIfUnavailable(err)
		}
	}
	return nil
}
