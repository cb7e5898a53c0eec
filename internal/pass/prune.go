package pass

import (
	"errors"

	"github.com/espalier/espalier/internal/eventsource"
)

// prune removes what switched-on dependents no longer want, and the objects of
// dependents that have left the code. It comes last, when all claims are known.
func (p *Pass) prune() {
	if p.paused || p.Stopped() != nil {
		return
	}
	var some bool
	for i := range p.steps {
		s := &p.steps[i]
		if s.node.Role == Strays && p.storeOf[i] >= 0 {
			s.look()
			_, err := s.Store()
			// A kind that dependents own has them to report its error.
			unreadable := err != nil && !errors.Is(err, eventsource.ErrNotServed) && len(p.owners[p.kindOf(i)]) == 0
			if len(s.own) > 0 && err == nil || unreadable {
				s.prune = &Step{}
			}
		} else if s.mode == converging && s.State != Blocked && !s.inLine && s.memo.leftovers {
			s.prune = &Step{}
		}
		some = some || s.prune != nil
	}
	if some {
		p.timePassed()
		p.walked, p.peeks = true, nil
		p.reverse.Walk(pruner{p, p.pictureIsFull()})
	}
}

// pictureIsFull reports whether every switched-on dependent has said what it wants.
func (p *Pass) pictureIsFull() bool {
	for i := range p.steps {
		s := &p.steps[i]
		if s.mode == failing || s.mode == converging && !s.written && !s.dormant && s.State != Absent {
			return false
		}
	}
	return true
}

type pruner struct {
	*Pass
	fullPicture bool
}

func (v pruner) Try(i int) bool {
	main := &v.steps[i]
	s := main.prune
	if s == nil {
		return true
	}
	if v.ctx.Err() != nil || !main.node.PrunesAtOnce && (!v.fullPicture || !v.replaced(main)) {
		main.prune = nil
		return true
	}
	if main.memo == nil {
		main.memo = &memo{}
	}
	s.init(v.Pass, i, main.memo.prune)
	s.mode, s.rivals = pruning, v.switchedOn(i)
	s.own, s.ownHash = append(s.own, main.own...), main.ownHash
	if !main.Ran && s.sameInputs() && !s.memo.due.reached(v.began) && (!s.memo.polled || v.Hub.Watches()) {
		s.verdict = s.memo.verdict
		return true
	}
	return false
}

func (v pruner) Run(i int) {
	main := &v.steps[i]
	main.prune.runInTurn(func(s *Step) error {
		s.memo.keys, s.memo.private = main.memo.keys, main.memo.private
		if s.node.Role == Strays {
			return remove(s)
		}
		return s.node.Prune(s)
	})
}

// replaced reports whether the successor is ready, and whatever may have
// referred to the old object has been written without it. For strays neither is
// known, so that is every dependent of their kind, and every dependent.
func (v pruner) replaced(main *Step) bool {
	strays := main.node.Role == Strays
	if !strays && !main.Ready {
		return false
	}
	for i := range v.steps {
		s := &v.steps[i]
		if s.node.Role != Dependent || !strays && !s.node.Ancestors.Has(main.index) || s.State == Absent {
			continue
		}
		switch {
		case strays && s.dormant:
		case s.mode != converging || !s.written:
			return false
		case s.node.Stateful && s.node.Owns && !s.Ready:
			return false // a task's Job is never rewritten, and may still need the old object
		case strays && !s.Ready && s.node.Owns && v.kindOf(i) == v.kindOf(main.index):
			return false
		case !strays && s.memo.leftovers && (s.prune == nil || s.prune.State != Absent):
			return false // its own old object may still refer to ours
		}
	}
	return true
}

// AwaitDescendants returns a Wait while a descendant may have surplus of its own, which goes first.
func (s *Step) AwaitDescendants() error {
	if s.mode != pruning || !s.node.PrunesAtOnce || s.node.Stateful {
		return nil // any other removal has waited for them already, and a task's old Job has none
	}
	for i := range s.pass.steps {
		if below := &s.pass.steps[i]; below.node.Ancestors.Has(s.index) && below.mayHaveSurplus() {
			s.unsettled = true
			return &Wait{Reason: "to be removed after what " + below.node.Name + " no longer wants", Watched: true}
		}
	}
	return nil
}

// mayHaveSurplus is for a step whose pruning is over.
func (s *Step) mayHaveSurplus() bool {
	switch {
	case s.node.Role != Dependent || s.node.ReadOnly || s.State == Absent || s.prune != nil && s.prune.State == Absent:
		return false
	case s.off:
		return true
	case s.mode == converging && s.State != Blocked && !s.inLine && (s.written || s.memo.named):
		return s.memo.leftovers
	case s.node.StoresThings:
		return len(s.pass.storedThings()[s.node.Name]) > 1
	case s.mode == holding && s.State != Blocked && s.memo != nil && s.memo.named:
		return len(s.Wanted()) < len(s.own)
	}
	if len(s.own) == 0 || s.node.FindSurplus == nil || len(s.own) == 1 && !s.node.PrunesAtOnce {
		return false
	}
	if s.State != Blocked {
		return true // it could not say what it wants
	}
	// The surplus above may be what blocks it, so it is asked out of turn.
	asked := s.pass.lookAside(s.index, true)
	return asked.State != Ready || asked.memo.leftovers
}

// mergePrune adds what pruning did to the node's outcome.
func (s *Step) mergePrune() {
	pruned := s.prune
	s.memo.prune = pruned.memo
	s.Ran, s.Unknown, s.Took = s.Ran || pruned.Ran, s.Unknown || pruned.Unknown, s.Took+pruned.Took
	s.Changes = append(s.Changes, pruned.Changes...)
	switch {
	case pruned.State == Absent && s.State != 0:
	case s.State == Ready || s.State == 0 || pruned.State == Failed && s.State != Failed:
		s.verdict, s.Overdue = pruned.verdict, pruned.Overdue
	default:
		s.Reason += "; " + pruned.Reason
	}
}
