package engine

import (
	"cmp"
	"slices"

	"github.com/espalier/espalier/internal/report"
	"github.com/espalier/espalier/internal/walk"
)

// Converge gives every dependent its turn: those that are switched on in the order of
// their edges, and the others leaves first.
func (p *Pass) Converge() { p.plan().Walk(visitor{p}) }

// plan returns the order of the pass. That is the graph's own, unless something
// that is switched off may still exist.
func (p *Pass) plan() *walk.Order {
	settled := true
	for i := range p.steps {
		if s := &p.steps[i]; s.off && s.node.Role == Dependent {
			p.world.Look(i)
			settled = settled && s.mayRecall() && s.memo.State == report.Absent
		}
	}
	if !settled {
		return p.planRemovals()
	}
	for i := range p.steps {
		if s := &p.steps[i]; s.off && s.node.Role == Dependent {
			s.Verdict = s.memo.Verdict
		}
	}
	return p.forward
}

// planRemovals turns the edges among switched-off nodes around, so that they go
// leaves first, whatever state their switched-on parents are in.
func (p *Pass) planRemovals() *walk.Order {
	order := p.newOrder()
	// A node may read through an absent one, so all that is switched on above that must have ended.
	gates := map[int]int{}
	var above func(node int) int
	above = func(node int) int {
		if !p.steps[node].off {
			return node
		}
		if _, made := gates[node]; !made {
			gates[node] = order.Extend()
			for _, edge := range p.nodes[node].Edges {
				order.Add(above(edge.From), gates[node])
			}
		}
		return gates[node]
	}
	for i := range p.steps {
		for _, edge := range p.nodes[i].Edges {
			switch from := &p.steps[edge.From]; {
			case p.steps[i].off && from.off:
				order.Add(i, edge.From)
			case p.steps[i].off || p.hasLeft(from.node):
			case from.off:
				order.Add(edge.From, i)
				order.Add(above(edge.From), i)
			default:
				order.Add(edge.From, i)
			}
		}
	}
	p.putRivalsFirst(order, len(gates) > 0)
	return order
}

// putRivalsFirst is there because a switched-on rival may want the very thing that is about to
// go. So it goes first, unless it is itself waiting for the removal, as only some may.
func (p *Pass) putRivalsFirst(order *walk.Order, someWait bool) {
	lists, gates := rivalLists{}, map[*int]int{}
	for i := range p.steps {
		s := &p.steps[i]
		if !s.off || p.world.Sight(i).Count == 0 {
			continue
		}
		if s.rivals = lists.switchedOn(p, i); len(s.rivals) > 0 && someWait {
			behind := order.Behind(i)
			if waits := func(rival int) bool { return behind[rival] }; slices.ContainsFunc(s.rivals, waits) {
				s.rivals = slices.DeleteFunc(slices.Clone(s.rivals), waits)
			}
		}
		if len(s.rivals) == 0 {
			continue
		}
		list := &s.rivals[0]
		if _, made := gates[list]; !made {
			gates[list] = order.Extend()
			for _, rival := range s.rivals {
				order.Add(rival, gates[list])
			}
		}
		order.Add(gates[list], i)
	}
}

// rivalLists lets the nodes of one kind share a list. It knows the world's lists by their addresses.
type rivalLists map[*int][]int

func (lists rivalLists) switchedOn(p *Pass, node int) []int {
	all := p.world.Rivals(node)
	if len(all) == 0 {
		return nil
	}
	if _, made := lists[&all[0]]; !made {
		lists[&all[0]] = slices.DeleteFunc(slices.Clone(all), func(other int) bool { return p.steps[other].off })
	}
	return lists[&all[0]]
}

// Rivals lists the dependents that have had their turn, and may want what the run removes.
// Its own node may be among them. The list must not be changed.
func (r *Run) Rivals() []int {
	if r.Peeking() {
		return nil // it removes nothing, and they may be running
	}
	rivals := r.pass.steps[r.index].rivals
	// Work that has not been let start has nothing that it could take over.
	wantsNothing := func(rival int) bool {
		s := &r.pass.steps[rival]
		return s.State == report.Absent || s.Pending != 0 && s.node.Pruning == AtOnce
	}
	if slices.ContainsFunc(rivals, wantsNothing) {
		return slices.DeleteFunc(slices.Clone(rivals), wantsNothing)
	}
	return rivals
}

// visitor runs the steps of a pass for a walk.
type visitor struct{ *Pass }

func (v visitor) Try(i int) bool {
	if i >= len(v.steps) {
		return true // it only joins edges
	}
	s := &v.steps[i]
	if s.node.Role == Join {
		s.join()
	}
	if s.State != 0 || s.mode == idle {
		return true
	}
	// Removal was ordered for what was seen when it was planned. If that was
	// nothing, something that has come since waits for the next pass.
	if !s.off || v.deleting || v.world.Sight(i).Count > 0 {
		v.world.Look(i)
	}
	if s.mode != failing && !v.input.Unordered && s.block() {
		return true
	}
	if s.mayRecall() {
		s.Verdict = s.memo.Verdict
		return true
	}
	if v.ctx.Err() != nil {
		s.State, s.Reason = report.Blocked, "the pass was cancelled"
	} else if err := v.world.Stopped(); err != nil {
		s.State, s.Reason = report.Blocked, err.Error()
	}
	return s.State != 0
}

func (v visitor) Run(i int) {
	s := &v.steps[i]
	switch {
	case s.mode == failing:
		s.execute(func(*Run) error { return cmp.Or(s.undecided, s.unheld) })
	case s.mode == holding:
		s.executeInTurn(s.node.Inspect)
	case s.mode == removing && s.held && !s.node.ReadOnly:
		s.executeInTurn(holdRemoval)
	case s.mode == removing:
		s.executeInTurn(remove)
	default:
		s.executeInTurn(converge)
	}
}
