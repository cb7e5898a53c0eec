package engine

import (
	"cmp"
	"slices"

	"github.com/espalier/espalier/internal/member"
	"github.com/espalier/espalier/internal/report"
)

// RepeatWithTurns comes after Prune. If some items, or what has waited for them, may make the changes
// that they have asked for, it makes ready for another Converge and Prune in which they do, and returns true.
func (p *Pass) RepeatWithTurns() bool {
	var turns map[*item]bool
	p.peeks, p.inTheWay = nil, nil
	for k := range p.eaches {
		p.noteCreated(k)
		for _, it := range p.nextIn(&p.eaches[k]) {
			if turns == nil {
				turns = map[*item]bool{}
			}
			turns[it] = true
		}
	}
	// What only uses the members goes on once their turns are over, so that it never acts on what is about to change.
	if turns == nil && (p.turnsOver || !p.someWaitForALine()) {
		return false
	}
	p.turnsOver = turns == nil
	p.repeat(turns)
	return true
}

func (p *Pass) someWaitForALine() bool {
	for i := 0; i < len(p.steps) && len(p.eaches) > 0; i++ {
		if s := &p.steps[i]; s.line != nil && s.Pending == report.ForAncestor {
			return true
		}
	}
	return false
}

// standing is how an item has ended a walk.
type standing struct {
	*item
	asks    bool
	unready bool // it counts against AtOnce
	curable bool // all that is wrong with it has a change that waits for its turn
	begun   bool // it has left the list, and is partly removed
}

// nextIn returns the items that have their turn. It goes by what the pass has found, and so needs nothing stored.
func (p *Pass) nextIn(e *each) (next []*item) {
	if !slices.ContainsFunc(e.items, p.asksForTurn) {
		return nil
	}
	p.findWhatIsInTheWay(e)
	atOnce, line := p.nodes[e.node].Each.AtOnce, []standing(nil)
	var unready, curable int
	var first *item // of those that are unready
	for _, it := range e.items {
		at := p.standingOf(it, atOnce > 0)
		if at.unready {
			unready, first = unready+1, cmp.Or(first, it)
		}
		if at.curable {
			curable++
		}
		if at.asks {
			line = append(line, at)
		}
	}
	for _, begun := range []bool{true, false} {
		for _, at := range line {
			// Those that wait for their cure hold back the healthy ones, and not each other.
			others := unready - curable
			if !at.unready {
				others = unready
			} else if !at.curable {
				others--
			}
			if at.begun != begun || atOnce > 0 && others >= atOnce && p.input.Turn != p.nameOf(at.item) && (!at.unready || !p.isBroken(at.item)) {
				continue
			}
			if next = append(next, at.item); !at.unready {
				unready++
			} else if at.curable {
				curable--
			}
		}
	}
	if next == nil && first != nil {
		p.sayWhoHoldsUp(e, first)
	}
	return next
}

func (p *Pass) asksForTurn(it *item) bool {
	steps := p.stepsOf(it)
	for i := range steps {
		if steps[i].asks(true) {
			return true
		}
	}
	return false
}

func (g *Graph) nameOf(it *item) string {
	return member.Item(g.nodes[g.eaches[it.each].node].Name, it.key)
}

// sayWhoHoldsUp is for an unready item whose members do not show it, as those of one that has left may not.
func (p *Pass) sayWhoHoldsUp(e *each, it *item) {
	steps := p.stepsOf(it)
	for i := range steps {
		if s := &steps[i]; s.node.Role == Dependent && (!s.Settled() || s.prune != nil && !s.prune.Settled()) {
			return
		}
	}
	if s := &p.steps[e.node]; s.State == report.Ready {
		s.State, s.Ready, s.Reason = report.Waiting, false, "its items wait for "+p.nameOf(it)
	}
}

func (p *Pass) standingOf(it *item, judge bool) standing {
	at, steps, left := standing{item: it}, p.stepsOf(it), !p.isListed(it)
	var incurable bool
	for i := range steps {
		s := &steps[i]
		if s.node.Role != Dependent {
			continue
		}
		switch why := p.inTheWay[s.node.declared]; {
		case !s.asks(true):
		case left && why != "":
			s.State, s.Ready, s.Reason = report.Removing, false, why
			continue
		case s.hadTurn: // it keeps changing, so the pass must end without it
			at.unready, incurable, p.restless = true, true, true
		default:
			at.asks = true
		}
		if s.isUnready() {
			at.unready = true
			if s.awaitsCure(steps) {
				at.curable = true
			} else if s.State != report.Blocked {
				incurable = true
			}
		}
		at.begun = at.begun || left && s.isPartlyRemoved()
	}
	if at.curable = at.curable && at.asks && !incurable; left && judge && !at.unready {
		at.unready = p.isBroken(it)
	}
	return at
}

// isUnready is false of a step that is only waiting in the line, itself or through another node.
func (s *step) isUnready() bool {
	unready := func(j *job) bool {
		wait := report.AsWait(j.Err)
		return j.State != 0 && !j.Settled() && (wait == nil || !wait.ForPeer)
	}
	switch {
	case s.prune != nil && unready(s.prune):
		return true
	case s.State == report.Blocked:
		return !s.off && !s.Ready && s.ancestor() == nil
	}
	return unready(&s.job) && (s.ancestor() == nil || s.pass.world.Sight(s.index).Count > 0)
}

// awaitsCure reports whether an unready step has a change that waits for its turn, or has failed on what such a change is to replace.
func (s *step) awaitsCure(item []step) bool {
	for i := range item {
		if other := &item[i]; other.asks(true) && (other == s || s.State == report.Failed && s.pass.Below(s.index, other.index)) {
			return true
		}
	}
	return false
}

// isPartlyRemoved reports whether a removal is known to have begun, or an object that every item has is missing.
// Work that the item has left midway counts too.
func (s *step) isPartlyRemoved() bool {
	if m := s.memo; s.State == report.Blocked && m != nil && m.mode == converging {
		return s.node.Stateful && m.State == report.Waiting
	}
	if s.Pending != 0 && s.State != report.Blocked {
		earlier := s.memo.extras().earlier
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

// findWhatIsInTheWay notes what must come before the removal of the items that have left the list.
func (p *Pass) findWhatIsInTheWay(e *each) {
	if len(e.items) == e.listed {
		return
	}
	if p.inTheWay == nil {
		p.inTheWay = map[int]string{}
	}
	outside := p.newSearch(func(s *step) bool {
		return (s.node.item == nil || p.eaches[s.node.item.each].node != e.node) && s.mayHaveSurplus()
	})
	for position := range e.members {
		n := &e.members[position]
		if below := outside.below(n.declared); below != nil {
			p.inTheWay[n.declared] = afterSurplusOf(below)
		}
		// An item may only have a new key. Unlike an object, a thing outside Kubernetes cannot be handed over.
		for i := 0; i < e.listed && n.Container && n.Stateful; i++ {
			if s := &p.steps[e.items[i].first+position]; !s.off && !s.Written && !p.world.Sight(s.index).Stored {
				p.inTheWay[n.declared] = report.MayBeWantedReason(s.Name)
				break
			}
		}
	}
}
