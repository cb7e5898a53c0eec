package pass

import (
	"slices"
	"strings"

	"github.com/espalier/espalier/internal/walk"
)

// plan returns the order of the pass. That is the graph's own, unless something
// that is switched off may still exist.
func (p *Pass) plan() *walk.Order {
	settled := true
	for i := range p.steps {
		if s := &p.steps[i]; s.off && s.node.Role == Dependent {
			s.look()
			settled = settled && s.mayRecall() && s.memo.State == Absent
		}
	}
	if !settled {
		return p.planRemovals()
	}
	for i := range p.steps {
		if s := &p.steps[i]; s.off && s.node.Role == Dependent {
			s.verdict = s.memo.verdict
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

	// A switched-on dependent of the same kind may want the very object that is
	// about to go. So it goes first, unless it is itself waiting for the removal.
	for i := range p.steps {
		s := &p.steps[i]
		if !s.off || len(s.own) == 0 {
			continue
		}
		if s.rivals = p.switchedOn(i); len(s.rivals) > 0 {
			behind := order.Behind(i)
			s.rivals = slices.DeleteFunc(s.rivals, func(rival int) bool { return behind[rival] })
		}
		for _, rival := range s.rivals {
			order.Add(rival, i)
		}
	}
	return order
}

// switchedOn lists the other switched-on dependents that own the node's kind.
func (p *Pass) switchedOn(node int) (rivals []int) {
	for _, other := range p.owners[p.kindOf(node)] {
		if other != node && !p.steps[other].off {
			rivals = append(rivals, other)
		}
	}
	return rivals
}

// visitor runs the steps of a pass for a walk.
type visitor struct{ *Pass }

func (v visitor) Try(i int) bool {
	s := &v.steps[i]
	if s.State != 0 || s.mode == idle {
		return true
	}
	// Removal was ordered for the objects seen when it was planned. If there
	// were none, one that has come since waits for the next pass.
	if !s.off || len(s.own) > 0 || v.terminating {
		s.look()
	}
	if s.mode != failing && v.input.Preview != Render && s.block() {
		return true
	}
	if s.mayRecall() {
		s.verdict = s.memo.verdict
		return true
	}
	if v.ctx.Err() != nil {
		s.State, s.Reason = Blocked, "the pass was cancelled"
		return true
	}
	if err := v.Stopped(); err != nil {
		s.State, s.Reason = Blocked, err.Error()
		return true
	}
	return false
}

func (v visitor) Run(i int) {
	s := &v.steps[i]
	switch {
	case s.mode == failing && s.undecided != nil:
		s.run(func(*Step) error { return s.undecided })
	case s.mode == failing:
		s.run(func(*Step) error { return s.unheld })
	case s.mode == holding:
		s.runInTurn(s.node.Inspect)
	case s.mode == removing && s.held && !s.node.ReadOnly:
		s.runInTurn(holdRemoval)
	case s.mode == removing:
		s.runInTurn(remove)
	default:
		s.runInTurn(s.node.Converge)
	}
}

// block ends the step if its edges do not allow it to start.
func (s *Step) block() bool {
	p := s.pass
	s.dormant = !s.off
	blockedBy := func(other *Step) {
		if !slices.Contains(s.BlockedBy, other.node.Name) {
			s.BlockedBy = append(s.BlockedBy, other.node.Name)
		}
		s.dormant = s.dormant && (other.dormant || other.State == Absent)
	}
	if s.off {
		for _, child := range p.children[s.index] {
			if below := &p.steps[child]; below.off && below.State != Absent {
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
		s.dormant = false
		return false
	}
	if s.State, s.Reason = Blocked, "blocked by "; s.off {
		s.Reason = "to be removed after "
	}
	s.Reason += strings.Join(s.BlockedBy, ", ")
	return true
}

func (e Edge) allows(from *Step) bool {
	if from.off || from.State == Absent {
		return e.MayBeAbsent && from.State == Absent
	}
	return from.Ready || e.OnlyWritten && from.written
}
