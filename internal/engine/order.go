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
	order := walk.NewOrder(len(p.steps))
	for i := range p.steps {
		for _, edge := range p.nodes[i].Edges {
			switch from := &p.steps[edge.From]; {
			case p.steps[i].off && from.off:
				order.Add(i, edge.From)
			case p.steps[i].off:
			case from.off:
				order.Add(edge.From, i)
				// The node may read through the absent one, so those must have ended.
				for above := range p.steps {
					if from.node.Ancestors.Has(above) && !p.steps[above].off {
						order.Add(above, i)
					}
				}
			default:
				order.Add(edge.From, i)
			}
		}
	}

	// A switched-on rival may want the very thing that is about to go. So it
	// goes first, unless it is itself waiting for the removal.
	for i := range p.steps {
		s := &p.steps[i]
		if !s.off || p.world.Sight(i).Count == 0 {
			continue
		}
		if s.rivals = p.switchedOnRivals(i); len(s.rivals) > 0 {
			behind := order.Behind(i)
			s.rivals = slices.DeleteFunc(s.rivals, func(rival int) bool { return behind[rival] })
		}
		for _, rival := range s.rivals {
			order.Add(rival, i)
		}
	}
	return order
}

func (p *Pass) switchedOnRivals(node int) []int {
	return slices.DeleteFunc(slices.Clone(p.world.Rivals(node)), func(other int) bool { return other == node || p.steps[other].off })
}

// Rivals lists the dependents that have had their turn, and may want what the run removes.
func (r *Run) Rivals() []int {
	if r.Peeking() {
		return nil // it removes nothing, and they may be running
	}
	p := r.pass
	return slices.DeleteFunc(slices.Clone(p.steps[r.index].rivals), func(rival int) bool { return p.steps[rival].State == report.Absent })
}

// visitor runs the steps of a pass for a walk.
type visitor struct{ *Pass }

func (v visitor) Try(i int) bool {
	s := &v.steps[i]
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
		s.executeInTurn(s.node.Converge)
	}
}

// block ends the step if its edges do not allow it to start.
func (s *step) block() bool {
	p := s.pass
	dormant := !s.off
	blockedBy := func(other *step) {
		if !slices.Contains(s.BlockedBy, other.Name) {
			s.BlockedBy = append(s.BlockedBy, other.Name)
		}
		dormant = dormant && (other.dormant || other.State == report.Absent)
	}
	if s.off {
		for _, child := range p.children[s.index] {
			if below := &p.steps[child]; below.off && below.State != report.Absent {
				blockedBy(below)
			}
		}
	} else {
		for _, edge := range s.node.Edges {
			if from := &p.steps[edge.From]; !edge.allows(from) {
				blockedBy(from)
			}
		}
	}
	if s.BlockedBy == nil {
		return false
	}
	s.State, s.Reason, s.dormant = report.Blocked, report.BlockedReason(s.off, s.BlockedBy), dormant
	s.seen = p.world.Sight(s.index).Hash
	return true
}

func (e Edge) allows(from *step) bool {
	if from.off || from.State == report.Absent {
		return e.MayBeAbsent && from.State == report.Absent
	}
	return from.Ready || e.OnlyWritten && from.Written
}
