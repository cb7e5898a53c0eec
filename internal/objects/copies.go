package objects

import (
	"maps"
	"slices"
)

// mostWrites bounds the requests that the items of a primary's Eaches have under way.
const mostWrites = 16

// Copy is a node that has the parts of a declared member, under its own name.
type Copy struct {
	Of   int
	Name string
}

// With returns the declared inventory with more nodes, which follow its own.
func (inv *Inventory) With(copies []Copy) *Inventory {
	x := *inv
	x.parts, x.firstPart, x.owned, x.owners = slices.Clip(inv.parts), slices.Clip(inv.firstPart), maps.Clone(inv.owned), maps.Clone(inv.owners)
	for kind, nodes := range x.owners {
		x.owners[kind] = slices.Clip(nodes)
	}
	for _, c := range copies {
		for _, p := range inv.parts[inv.firstPart[c.Of]:inv.firstPart[c.Of+1]] {
			if p.Node, p.Name, p.copied = len(x.firstPart)-1, c.Name, true; p.Owns {
				x.addOwner(len(x.parts), p)
			}
			x.parts = append(x.parts, p)
		}
		x.firstPart = append(x.firstPart, len(x.parts))
	}
	return &x
}

// Expand makes the pass, which has done no work yet, one over another inventory of the same declaration.
func (p *Pass) Expand(inv *Inventory) {
	m, old := p.memory, p.Inventory
	first := map[string]int{}
	for i := len(inv.parts) - 1; i >= 0 && inv.parts[i].copied; i-- {
		first[inv.parts[i].Name] = i
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	parts, secrets, stops := m.parts, m.secrets, m.stops
	m.inventory, m.parts, m.secrets, m.stops = inv, make([]*partMemory, len(inv.parts)), nil, nil
	moved := func(i int) (int, bool) {
		pt := &old.parts[i]
		if !pt.copied {
			return i, true
		}
		j, kept := first[pt.Name]
		return j + i - old.firstPart[pt.Node], kept
	}
	for i := range parts {
		if j, kept := moved(i); kept {
			if m.parts[j] = parts[i]; secrets[i] != nil {
				m.secrets = with(m.secrets, j, secrets[i])
			}
		}
	}
	for key, past := range stops {
		if j, kept := moved(key.part); kept {
			m.stops = with(m.stops, roundKey{j, key.name}, past)
		}
	}
	p.use(inv)
}

func with[K comparable, V any](m map[K]V, key K, value V) map[K]V {
	if m == nil {
		m = map[K]V{}
	}
	m[key] = value
	return m
}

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
			return unavailable(err, nil, &Result{})
		}
	}
	return nil
}
