package objects

import (
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Copy is a node that has the parts of a declared member, under its own name.
type Copy struct {
	Of   int
	Name string
}

// expanded returns the declared inventory with more nodes, which follow its own, and with a part for each kind of a mixed node.
func (inv *Inventory) expanded(copies []Copy, kindsOf func(mixed Part) []schema.GroupVersionKind) *Inventory {
	x, declared := *inv, len(inv.firstPart)-1
	x.parts, x.firstPart, x.stores = make([]part, 0, len(inv.parts)), []int{0}, slices.Clip(inv.stores)
	x.owned, x.owners, x.mixed = map[ownerKey]int{}, map[schema.GroupKind][]int{}, maps.Clone(inv.mixed)
	add := func(p part) {
		if p.Owns && p.store >= 0 && !p.Retired && !p.Member {
			x.addOwner(len(x.parts), p)
		}
		x.parts = append(x.parts, p)
	}
	for node := range declared + len(copies) {
		of, place := node, func(*Part) {}
		if node >= declared {
			of, place = copies[node-declared].Of, func(p *Part) { p.Node, p.Name, p.Member = node, copies[node-declared].Name, false }
		}
		for i, p := range inv.parts[inv.firstPart[of]:inv.firstPart[of+1]] {
			place(&p.Part)
			p.copied, p.position = node >= declared, i
			add(p)
		}
		if mixed, is := inv.mixed[of]; is {
			place(&mixed)
			x.mixed[node] = mixed
			for _, gvk := range kindsOf(mixed) {
				p := x.latePart(mixed, gvk)
				p.copied = node >= declared
				add(p)
			}
		}
		x.firstPart = append(x.firstPart, len(x.parts))
	}
	x.addMixedOwners()
	return &x
}

// partID stays the same from one inventory of a declaration to the next.
type partID struct {
	node     int // 0 for a copy
	name     string
	position int
	gvk      schema.GroupVersionKind
}

func (p *part) id() partID {
	if p.copied {
		return partID{0, p.Name, p.position, p.gvk}
	}
	return partID{p.Node, p.Name, p.position, p.gvk}
}

// Expand makes the pass one over the declared inventory with these copies, and with the kinds that its
// mixed nodes have stored or asked for. The stores must have been synced, and no work may be under way.
func (p *Pass) Expand(declared *Inventory, copies []Copy) {
	m, old := p.memory, p.Inventory
	inv := declared.expanded(copies, p.kindsNow())
	errs := p.syncAdded(inv)
	places := make(map[partID]int, len(inv.parts))
	for i := range inv.parts {
		places[inv.parts[i].id()] = i
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	parts, secrets, stops, claims, views := m.parts, m.secrets, m.stops, p.claims, p.views
	m.inventory, m.parts, m.secrets, m.stops = inv, make([]*partMemory, len(inv.parts)), nil, nil
	p.storeErrs, p.claims, p.contests, p.maybeSurplus = errs, nil, nil, nil
	p.use(inv)
	moved := func(i int) (int, bool) {
		j, kept := places[old.parts[i].id()]
		return j, kept
	}
	for i := range parts {
		if j, kept := moved(i); kept {
			if m.parts[j], p.views[j] = parts[i], views[i]; secrets[i] != nil {
				m.secrets = put(m.secrets, j, secrets[i])
			}
		}
	}
	for key, past := range stops {
		if j, kept := moved(key.part); kept {
			m.stops = put(m.stops, roundKey{j, key.name}, past)
		}
	}
	for c, i := range claims {
		if j, kept := moved(i); kept {
			p.claims = put(p.claims, c, j)
		}
	}
}

// syncAdded returns the errors of another inventory's stores. It syncs those that the pass lacks, side by side, since each may have to fill.
func (p *Pass) syncAdded(inv *Inventory) []error {
	errs := make([]error, len(inv.stores))
	var wg sync.WaitGroup
	for i, store := range inv.stores {
		if known := slices.Index(p.stores, store); known < 0 {
			wg.Go(func() { errs[i] = p.sync(store) })
		} else if p.storeErrs != nil {
			errs[i] = p.storeErrs[known]
		}
	}
	wg.Wait()
	return errs
}
