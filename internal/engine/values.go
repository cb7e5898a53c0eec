package engine

import (
	"math/rand/v2"
	"reflect"
	"slices"

	"github.com/espalier/espalier/internal/content"
	"github.com/espalier/espalier/internal/member"
	"github.com/espalier/espalier/internal/report"
)

// Provide gives descendants the node's value, and lets those that only use it
// start. They run again only if it differs from the last one.
func (r *Run) Provide(value any) {
	version := r.last.version
	if !r.last.provided || !reflect.DeepEqual(value, r.last.value) {
		version = rand.Uint64() //nolint:gosec // it need only differ from earlier ones
	}
	r.ProvideVersion(value, version)
}

// ProvideVersion is Provide for a value whose changes the caller can tell.
func (r *Run) ProvideVersion(value any, version uint64) {
	defer r.Lock()()
	m := r.memo
	m.value, m.version, m.provided, m.Written = value, version, true, true
}

// Retract takes back what the run has provided.
func (r *Run) Retract() {
	defer r.Lock()()
	m := r.memo
	m.value, m.version, m.provided, m.Written = nil, 0, false, false
}

// Provided reports whether the run has provided a value.
func (r *Run) Provided() bool { return r.memo.provided }

// visibleVersion changes whenever a descendant would read something else.
func (s *step) visibleVersion() uint64 {
	switch {
	case s.off || s.State == report.Absent:
		return 0
	case s.joint != nil:
		return s.seen + 1
	case !s.Written:
		return content.HashText(s.Reason)
	}
	return s.memo.version + 2
}

// Is reports whether dependent is one of the pointers that stand for the run's node.
func (r *Run) Is(dependent any) bool {
	i, known := r.pass.byIdentity[dependent]
	return known && i == r.node.declared
}

// Read returns the name of another dependent, and its value if it has one. It interrupts
// the function that is being called if the dependent is not one that this run may read.
func (r *Run) Read(dependent any, chosen Choice) (name string, value any, found bool) {
	r.Lock()() // an abandoned function must not read a pass that has moved on
	p := r.pass
	i, known := p.byIdentity[dependent]
	switch {
	case !known:
		r.Interrupt(report.Terminal("it reads a %T that is not part of workflow %q; was it copied after it was added?", dependent, p.Workflow))
	case i == r.node.declared && chosen == Choice{}:
		r.Interrupt(report.Terminal("it reads itself; use Current for its own object"))
	case r.mode != hooking && !r.node.Ancestors.Has(i):
		r.Interrupt(report.Terminal("it reads %[1]s, which is not its ancestor; add dependsOn:%[1]q to %[2]s", p.nodes[i].Name, p.nodes[r.node.declared].Name))
	}

	forward, noted := r.mode == converging || r.mode == holding, i
	if at, isMember := p.places[i]; isMember {
		it := r.chooseItem(at.each, i, chosen)
		if it == nil {
			return member.Name(p.nodes[p.eaches[at.each].node].Name, chosen.Key, p.nodes[i].Name), nil, false
		}
		if i = p.within(it, i); it == r.node.item {
			noted = i // from outside the join stands for all, so that a reader of all has one input
		}
	}
	from := &p.steps[i]
	if forward {
		r.noteRead(noted)
	}
	switch {
	case (forward || r.mode == hooking) && (from.off || from.State == report.Absent):
	case (forward || r.mode == hooking) && from.Written:
		value, found = from.memo.value, from.memo.provided
	case forward:
		// Only a path through an absent dependent, or an unordered pass, leads to one that is not written.
		r.Interrupt(report.WaitForEvent("waiting to read %s: %s", from.Name, from.Reason))
	default:
		value, found = r.readByPeeking(i)
	}
	return from.Name, value, found
}

// chooseItem returns the item whose member the run reads. It is nil if that is not in the list.
func (r *Run) chooseItem(each, declared int, chosen Choice) *item {
	p, it, own := r.pass, r.itemIn(each, chosen), r.node.item
	switch name := p.nodes[p.eaches[each].node].Name; {
	case own != nil && own.each == each && it != own:
		r.Interrupt(report.Terminal("it reads another item of %s; only a dependent outside can", name))
	case it == nil && (chosen.Each == nil || r.eachOf(chosen.Each) != each):
		r.Interrupt(report.Terminal("it reads %s, of which there is one for each item; choose one with the At of %s", p.nodes[declared].Name, name))
	}
	return it
}

func (r *Run) noteRead(node int) {
	defer r.Lock()()
	if i := int32(node); !slices.Contains(r.memo.reads, i) { //nolint:gosec // a graph has far fewer nodes
		r.memo.reads = append(r.memo.reads, i)
	}
}
