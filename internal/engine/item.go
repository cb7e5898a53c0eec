package engine

import (
	"sync"
	"sync/atomic"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/content"
	"github.com/espalier/espalier/internal/report"
)

// A When or a Retain is given nothing but the primary. So a member's functions get a
// copy of it, by whose address they find their item.

// bindings maps those copies to their *Binding, until their pass ends.
var bindings sync.Map

// Binding is the item that a function is called for.
type Binding struct {
	pass   *Pass
	item   *item
	missed atomic.Bool // it has been asked for a value, and has none
}

// BindingOf returns nil unless the primary is the one that a member's function was given.
func BindingOf(primary client.Object) *Binding {
	b, _ := bindings.Load(primary)
	binding, _ := b.(*Binding)
	return binding
}

// Each names the item's Each.
func (b *Binding) Each() string { return b.pass.nodes[b.pass.eaches[b.item.each].node].Name }

// Is reports whether the item is one of the Each at that address.
func (b *Binding) Is(each any) bool {
	node, known := b.pass.byIdentity[each]
	return known && node == b.pass.eaches[b.item.each].node
}

// Key returns the item's key.
func (b *Binding) Key() string { return b.item.key }

// Value returns the item as Items gave it, unless it is not in the list.
func (b *Binding) Value() (value any, listed bool) {
	if !b.pass.isListed(b.item) {
		b.missed.Store(true)
		return nil, false
	}
	return b.pass.lists[b.item.each].entries[b.item.position].Value, true
}

// primaryFor returns the primary for the functions of a node, in a run.
func (r *Run) primaryFor(n *Node) client.Object {
	p, primary := r.pass, r.pass.input.Primary
	if n.item == nil {
		return Share(r, "the primary", primary)
	}
	return p.bind(Share(r, "the primary", content.ShallowCopy(primary)), n.item)
}

// Bind lets a function find the run's item by another copy of the primary, which must be its alone.
func (r *Run) Bind(primary client.Object) client.Object {
	if r.node.item == nil {
		return primary
	}
	return r.pass.bind(primary.DeepCopyObject().(client.Object), r.node.item)
}

func (p *Pass) bind(primary client.Object, it *item) client.Object {
	bindings.Store(primary, &Binding{pass: p, item: it})
	p.mu.Lock()
	defer p.mu.Unlock()
	p.bound = append(p.bound, primary)
	return primary
}

func (p *Pass) unbind() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, primary := range p.bound {
		bindings.Delete(primary)
	}
	p.bound = nil
}

// Choice is an item that a function outside an Each has chosen to read. The zero value is none.
type Choice struct {
	Each any
	Key  string
}

// Binding returns the chosen item if it is one of that Each, or else the run's own.
// It interrupts the function that is being called if there is neither.
func (r *Run) Binding(each any, chosen Choice) *Binding {
	k := r.eachOf(each)
	switch it := r.itemIn(k, chosen); {
	case it != nil:
		return &Binding{pass: r.pass, item: it}
	case chosen.Each == each:
		r.Interrupt(report.Terminal("it reads the item %q, which is not in the list", chosen.Key))
	}
	r.Interrupt(report.Terminal("it asks for its item, but is no member of %s; use At", r.pass.nodes[r.pass.eaches[k].node].Name))
	return nil
}

// Keys returns the keys of an Each that is an ancestor. It has none while it is switched off.
func (r *Run) Keys(each any) []string {
	node := r.pass.eaches[r.eachOf(each)].node
	if _, _, found := r.Read(each, Choice{}); !found {
		return nil
	}
	return r.pass.Keys(node)
}

func (r *Run) eachOf(each any) int {
	node, known := r.pass.byIdentity[each]
	if !known {
		r.Interrupt(report.Terminal("it uses an Each that is not part of workflow %q; was it copied after it was added?", r.pass.Workflow))
	}
	return r.pass.indexOfEach(node)
}

// itemIn returns the item of an Each that the run reads, or nil.
func (r *Run) itemIn(k int, chosen Choice) *item {
	p := r.pass
	if chosen.Each != nil && r.eachOf(chosen.Each) == k {
		if position, listed := p.lists[k].positions[chosen.Key]; listed {
			return p.eaches[k].items[position]
		}
		return nil
	}
	if it := r.node.item; it != nil && it.each == k {
		return it
	}
	return nil
}
