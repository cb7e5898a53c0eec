package engine

import (
	"slices"

	"github.com/espalier/espalier/internal/report"
)

// RepeatWithTurns comes after Prune. If some items may make the changes that they have
// asked for, it makes ready for another Converge and Prune in which they do, and returns true.
func (p *Pass) RepeatWithTurns() bool {
	var turns map[*item]bool
	p.peeks, p.surplusBelow = nil, nil
	for k := range p.eaches {
		for _, it := range p.nextIn(&p.eaches[k]) {
			if turns == nil {
				turns = map[*item]bool{}
			}
			turns[it] = true
		}
	}
	if turns != nil {
		p.repeat(turns)
	}
	return turns != nil
}

// standing is how an item has ended a walk.
type standing struct {
	*item
	asks    bool
	unready bool // it counts against AtOnce
	begun   bool // it has left the list, and is partly removed
}

// nextIn returns the items that have their turn. It goes by what the pass has found, and so needs nothing stored.
func (p *Pass) nextIn(e *each) (next []*item) {
	asks := func(it *item) bool {
		for i := range e.members {
			if p.steps[it.first+i].asks(true) {
				return true
			}
		}
		return false
	}
	if !slices.ContainsFunc(e.items, asks) {
		return nil
	}
	p.findSurplusBelow(e)
	atOnce, line, unready := p.nodes[e.node].Each.AtOnce, []standing(nil), 0
	for _, it := range e.items {
		at := p.standingOf(it, atOnce > 0)
		if at.unready {
			unready++
		}
		if at.asks {
			line = append(line, at)
		}
	}
	for _, begun := range []bool{true, false} {
		for _, at := range line {
			switch {
			case at.begun != begun:
			case atOnce == 0 || at.unready && (unready <= atOnce || p.isBroken(at.item)):
				next = append(next, at.item)
			case !at.unready && unready < atOnce:
				next, unready = append(next, at.item), unready+1
			}
		}
	}
	return next
}

func (p *Pass) standingOf(it *item, judge bool) standing {
	at, steps, left := standing{item: it}, p.stepsOf(it), !p.isListed(it)
	for i := range steps {
		s := &steps[i]
		if s.node.Role != Dependent {
			continue
		}
		switch below := p.surplusBelow[s.node.declared]; {
		case !s.asks(true):
		case left && below != nil:
			s.Reason = "to be removed after what " + below.Name + " no longer wants"
		case s.hadTurn: // it keeps changing, so the pass must end without it
			at.unready, p.restless = true, true
		default:
			at.asks = true
		}
		at.unready = at.unready || s.isUnready()
		at.begun = at.begun || left && s.isPartlyRemoved()
	}
	if left && judge && !at.unready {
		at.unready = p.isBroken(it)
	}
	return at
}

// isUnready is false of a step that is only waiting in the line, itself or through an ancestor.
func (s *step) isUnready() bool {
	if pruned := s.prune; pruned != nil && pruned.State != 0 && !pruned.Settled() {
		return true
	}
	return !s.Settled() && (s.behind == nil || s.State != report.Blocked && s.pass.world.Sight(s.index).Count > 0)
}

// isPartlyRemoved reports whether a removal is known to have begun, or an object that every item has is missing.
func (s *step) isPartlyRemoved() bool {
	if s.Pending != 0 && s.State != report.Blocked {
		earlier := s.memo.earlier
		return earlier != nil && earlier.mode == removing && earlier.State != report.Absent
	}
	n := s.node
	return s.State == report.Absent && s.Reason == "" && n.Judge != nil && n.Pruning == AfterSuccessor && !n.Immediate && !s.pass.isConditional(s.index)
}

// isConditional reports whether a When inside its item can switch a member off.
func (g *Graph) isConditional(node int) bool {
	n := &g.nodes[node]
	return n.item != nil && (n.When != nil || g.isConditional(n.Group) || slices.ContainsFunc(n.Needs, g.isConditional))
}

// isBroken reports whether one of an item's own objects is unready.
func (p *Pass) isBroken(it *item) bool {
	steps := p.stepsOf(it)
	for i := range steps {
		s := &steps[i]
		sight := p.world.Sight(s.index)
		if s.node.Judge == nil || sight.Count == 0 || s.State == report.Absent || s.State == report.Ready {
			continue
		}
		if s.judged != sight.Hash {
			// A function that lacks its item or an ancestor has said nothing of the object.
			j := p.peek(peek{s.index, forReadiness}, look{})
			s.judged, s.broken = sight.Hash, !j.Ready && j.run.broken == nil && !j.starved && !sight.Unavailable
		}
		if s.broken {
			return true
		}
	}
	return false
}

// findSurplusBelow notes what must go before the items that have left the list: the surplus of descendants outside the Each.
func (p *Pass) findSurplusBelow(e *each) {
	if len(e.items) == e.listed {
		return
	}
	outside := p.newSearch(func(s *step) bool {
		return (s.node.item == nil || p.eaches[s.node.item.each].node != e.node) && s.mayHaveSurplus()
	})
	for i := range e.members {
		if below := outside.below(e.members[i].declared); below != nil {
			if p.surplusBelow == nil {
				p.surplusBelow = map[int]*step{}
			}
			p.surplusBelow[e.members[i].declared] = below
		}
	}
}
