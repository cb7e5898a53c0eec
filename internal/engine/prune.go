package engine

import (
	"slices"
	"sync"

	"github.com/espalier/espalier/internal/report"
)

// Prune removes what switched-on dependents no longer want, and what dependents that have
// left the code have made. It comes after Converge, when all that is wanted is known.
func (p *Pass) Prune() {
	var some bool
	for i := range p.steps {
		s := &p.steps[i]
		if s.node.Role == Retired {
			p.world.Look(i)
			sight := p.world.Sight(i)
			if s.seen = sight.Hash; sight.Count > 0 || sight.Unavailable {
				s.prune = &job{}
			}
		} else if s.hasSaid() && s.mode == converging && s.memo.leftovers && s.node.Prune != nil {
			s.prune = &job{}
		}
		some = some || s.prune != nil
	}
	if some {
		p.peeks = nil
		p.surplus = p.newSearch((*step).mayHaveSurplus)
		p.reverse.Walk(pruner{p, p.pictureIsFull(), p.newSearch((*step).mayReferToOld), rivalLists{}})
	}
}

// hasSaid reports whether the step's memo is an answer for this pass.
func (s *step) hasSaid() bool {
	return s.State != 0 && s.State != report.Blocked && !s.skipped && !s.inLine
}

// pictureIsFull reports whether every switched-on dependent has said what it wants.
func (p *Pass) pictureIsFull() bool {
	for i := range p.steps {
		s := &p.steps[i]
		if s.mode == failing || s.mode == converging && !s.Written && !s.dormant && s.State != report.Absent {
			return false
		}
	}
	return true
}

type pruner struct {
	*Pass
	fullPicture bool
	referrers   *search
	rivals      rivalLists
}

func (v pruner) Try(i int) bool {
	s := &v.steps[i]
	if s.prune == nil {
		return true
	}
	if v.ctx.Err() != nil || s.node.Pruning == AfterSuccessor && (!v.fullPicture || !v.replaced(s)) {
		s.prune = nil
		return true
	}
	if s.memo == nil {
		s.memo = &memo{}
	}
	j := s.prune.init(v.Pass, i, pruning, s.memo.extras().prune)
	s.rivals = v.rivals.switchedOn(v.Pass, i)
	if !s.Ran && j.sameInputs() && j.stillWaits() && (s.said || !j.isDue()) {
		j.Verdict = j.memo.Verdict
		return true
	}
	return false
}

func (v pruner) Run(i int) {
	if s := &v.steps[i]; s.node.Role == Retired {
		s.prune.executeInTurn(remove)
	} else {
		s.prune.executeInTurn(s.node.Prune)
	}
}

// replaced reports whether the successor is ready, and whatever may have referred
// to the old object has been written without it. For what is retired neither is
// known, so that is every rival, and every dependent.
func (v pruner) replaced(main *step) bool {
	if main.node.Role != Retired {
		return main.Ready && v.referrers.below(main.index) == nil
	}
	for i := range v.steps {
		s := &v.steps[i]
		if s.node.Role == Dependent && s.State != report.Absent && !s.dormant && s.unwritten() {
			return false
		}
	}
	return !slices.ContainsFunc(v.world.Rivals(main.index), func(rival int) bool {
		s := &v.steps[rival]
		return s.State != report.Absent && !s.dormant && !s.Ready
	})
}

func (s *step) unwritten() bool {
	return s.mode != converging || !s.Written || s.Pending != 0 || !s.Ready && s.node.Pruning == AtOnce
}

// mayReferToOld is for a step whose pruning is over. Its own old object may still refer to an ancestor's.
func (s *step) mayReferToOld() bool {
	return s.node.Role != Join && s.State != report.Absent && (s.unwritten() || s.memo.leftovers && !s.pruned())
}

// search looks among descendants whose pruning is over. It asks each only once, however many ancestors it has.
type search struct {
	*Pass
	is    func(*step) bool
	asked []sync.Once
	found []*step // by node: itself, or one below it
}

func (p *Pass) newSearch(is func(*step) bool) *search {
	return &search{p, is, make([]sync.Once, len(p.steps)), make([]*step, len(p.steps))}
}

func (q *search) below(node int) *step {
	for _, child := range q.children[node] {
		q.asked[child].Do(func() {
			if q.found[child] = &q.steps[child]; !q.is(q.found[child]) {
				q.found[child] = q.below(child)
			}
		})
		if q.found[child] != nil {
			return q.found[child]
		}
	}
	return nil
}

func (s *step) pruned() bool { return s.prune != nil && s.prune.State == report.Absent }

// AwaitDescendants returns a Wait while a descendant may have surplus of its own, which goes first.
func (r *Run) AwaitDescendants() error {
	if r.mode != pruning || r.node.Pruning != AfterDescendants {
		return nil // any other removal has waited for them already, or need not
	}
	if below := r.pass.surplus.below(r.index); below != nil {
		r.unsettled = true
		return report.WaitForPeer("%s", afterSurplusOf(below))
	}
	return nil
}

func afterSurplusOf(below *step) string {
	return "to be removed after what " + below.Name + " no longer wants"
}

// mayHaveSurplus is for a step whose pruning is over.
func (s *step) mayHaveSurplus() bool {
	count := s.pass.world.Sight(s.index).Count
	switch {
	case s.node.Role != Dependent || s.node.ReadOnly || s.State == report.Absent || s.pruned():
		return false
	case s.off:
		return true
	case s.hasSaid() && s.memo.listed:
		return s.memo.leftovers
	case s.node.FindSurplus == nil:
		return s.pass.world.StoresSurplus(s.index) || s.memo != nil && s.memo.leftovers && s.node.Pruning != AtOnce
	case count == 0 || count == 1 && s.node.Pruning == AfterSuccessor:
		return false
	case s.State != report.Blocked:
		return true // it could not say what it wants
	}
	// The surplus above may be what blocks it, so it is asked out of turn.
	asked := s.pass.peek(peek{s.index, forSurplus}, look{})
	return !asked.Ready || asked.memo.leftovers
}

// mergePrune adds what pruning did to the node's outcome.
func (s *step) mergePrune() {
	pruned := s.prune
	s.memo.editExtras().prune = pruned.memo
	s.Ran, s.Unknown, s.Took = s.Ran || pruned.Ran, s.Unknown || pruned.Unknown, s.Took+pruned.Took
	s.Changes = append(s.Changes, pruned.Changes...)
	switch {
	case pruned.State == report.Absent && s.State != 0:
	case s.State == report.Ready || s.State == 0 || s.onlyHeld() && !pruned.Ready || pruned.State == report.Failed && s.State != report.Failed:
		s.Verdict, s.Overdue = pruned.Verdict, pruned.Overdue
	case pruned.Ready: // only held
	default:
		s.Reason += "; " + pruned.Reason
	}
}
