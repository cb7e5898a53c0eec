package engine

import (
	"slices"

	"github.com/espalier/espalier/internal/report"
)

// lasting is what a step keeps when its pass walks the graph again.
type lasting struct {
	before  *report.Outcome // what the earlier walks have done for it, if anything
	judged  uint64          // the hash of the objects that broken is about
	broken  bool
	said    bool // an earlier walk has its outcome, so it is not polled again
	hadTurn bool
}

// Repeat comes after a Converge in which a run was void. It makes ready for another.
func (p *Pass) Repeat() { p.repeat(p.turns) }

// repeat keeps the memos of a walk, and makes new steps for the next. In that one, these items have their turn.
func (p *Pass) repeat(turns map[*item]bool) {
	p.Commit()
	last := p.steps
	p.steps, p.turns, p.peeks = p.newSteps(), turns, nil
	p.wake, p.routineWake, p.left = 0, 0, nil
	for i := range p.steps {
		s, was := &p.steps[i], &last[i]
		s.mode, s.switches, s.lasting, s.wantsTurn = was.mode, was.switches, was.lasting, was.wantsTurn
		// A check must see what the item's turn does, before the next item gets its own.
		checks := turns[s.node.item] && s.node.Volatile && (s.node.ReadOnly || s.node.Opaque)
		if s.said = (s.said || was.hasSaid()) && !checks; was.Ran || len(was.Changes) > 0 {
			s.before = new(was.Outcome)
		}
	}
}

// addEarlierWalks makes the step's outcome that of the whole pass.
func (s *step) addEarlierWalks() {
	if before := s.before; before != nil {
		s.Changes = append(slices.Clip(before.Changes), s.Changes...)
		s.Ran, s.Unknown = s.Ran || before.Ran, s.Unknown || before.Unknown && !s.Ran
		s.Took, s.MatchHits = s.Took+before.Took, s.MatchHits+before.MatchHits
	}
}
