package engine

import (
	"fmt"
	"sync"

	"github.com/espalier/espalier/internal/report"
)

// A change passes three gates: an ancestor whose own change is waiting, the primary's slot in a rollout, and its
// item's turn. A pass first runs with the last two closed. If it can open one for a change that has asked, it runs again.

// Slot says how a primary stands to a rollout.
type Slot uint8

const (
	// SlotNotNeeded is also for a primary that has one.
	SlotNotNeeded Slot = iota
	// SlotLacking holds back every change that needs one.
	SlotLacking
	// SlotAssumed lets such changes through, and notes that there were some.
	SlotAssumed
)

// Gated reports whether Admit may refuse.
func (r *Run) Gated() bool {
	s := &r.pass.steps[r.index]
	return s.isClosed(report.ForAncestor) || !r.admitted && (s.needsSlot() || s.isClosed(report.ForTurn))
}

// Admit comes before a change of something that exists, or the start of some work. If that must wait, the
// error is the run's verdict. works judges the thing as it is, and may be nil: one that is broken needs no slot.
func (r *Run) Admit(works func() error) (admitted bool, _ error) {
	if !r.Gated() {
		r.pass.steps[r.index].hadTurn = true
		return true, nil
	}
	s, judge := &r.pass.steps[r.index], func() error { return nil }
	if works != nil {
		judge = sync.OnceValue(works)
	}
	needsSlot := !s.isClosed(report.ForAncestor) && s.needsSlot() && judge() == nil
	if needsSlot {
		r.pass.wantedSlot.Store(true)
	}
	var gate report.Pending
	switch {
	case s.isClosed(report.ForAncestor):
		gate = report.ForAncestor
	case needsSlot && s.isClosed(report.ForSlot):
		gate = report.ForSlot
	case s.isClosed(report.ForTurn):
		gate = report.ForTurn
	default:
		s.hadTurn = true
		return true, nil
	}
	wait := r.holdBack(gate)
	if err := judge(); err != nil {
		return false, err
	}
	return false, wait
}

// AdmitAtOnce is Admit for a creation, a repair, or work that is under way. Only an ancestor holds those back.
func (r *Run) AdmitAtOnce() error {
	if r.pass.steps[r.index].isClosed(report.ForAncestor) {
		return r.holdBack(report.ForAncestor)
	}
	return nil
}

// AdmitRest lets the run's further changes through.
func (r *Run) AdmitRest() { r.admitted = true }

func (r *Run) holdBack(gate report.Pending) error {
	defer r.Lock()()
	if r.pending == 0 || gate == report.ForTurn { // that one is opened last
		r.pending = gate
	}
	r.waitsForSlot = r.waitsForSlot || gate == report.ForSlot
	return &report.Wait{Reason: r.pass.steps[r.index].waitsFor(gate), Watched: true, Pending: true}
}

func (s *step) needsSlot() bool {
	return s.pass.input.Slot != SlotNotNeeded && !s.node.Immediate && !s.pass.deleting
}

func (s *step) isClosed(gate report.Pending) bool {
	p, it := s.pass, s.node.item
	switch {
	case p.deleting || p.input.Unordered:
		return false
	case gate == report.ForAncestor:
		return s.behind != nil
	case gate == report.ForSlot:
		return s.needsSlot() && p.input.Slot == SlotLacking
	case it == nil || s.node.Immediate:
		return false
	case p.hasLeft(s.node):
		return !p.turns[it] || p.surplusBelow[s.node.declared] != nil
	}
	each := &p.steps[p.eaches[it.each].node]
	return !each.off && each.node.Each.AtOnce > 0 && !p.turns[it]
}

// stillWaits reports whether all that a memo waits for is still closed.
func (s *step) stillWaits(m *memo) bool {
	if m.Pending == 0 {
		return true
	}
	return s.isClosed(m.Pending) && (m.Pending == report.ForAncestor) == (s.behind != nil) && (!m.waitsForSlot || s.isClosed(report.ForSlot))
}

func (s *step) waitsFor(gate report.Pending) string {
	what := "its change"
	if s.off {
		what = "its removal"
	}
	switch p := s.pass; {
	case gate == report.ForAncestor:
		return what + " waits for that of " + s.behind.Name
	case gate == report.ForSlot:
		return what + " waits for a slot in the rollout"
	default:
		each := &p.nodes[p.eaches[s.node.item.each].node]
		if each.Each.AtOnce == 0 {
			return what + " waits for its turn"
		}
		return fmt.Sprintf("%s waits for its turn: %s changes %d at a time", what, each.Name, each.Each.AtOnce)
	}
}

// onlyHeld reports whether the step has a change that waits at a gate, and nothing else is wrong with it.
func (s *step) onlyHeld() bool { return s.Pending != 0 && s.Ready }

// asks reports whether one of the step's jobs waits for its item's turn, or else for a slot.
func (s *step) asks(turn bool) bool {
	waits := func(j *job) bool {
		return j != nil && j.Pending != 0 && j.State != report.Blocked && (turn && j.Pending == report.ForTurn || !turn && j.memo.waitsForSlot)
	}
	return waits(&s.job) || waits(s.prune)
}

// converge lets descendants read a node whose change is held back before it has provided anything.
func converge(r *Run) error {
	err := r.node.Converge(r)
	if r.pending != 0 && !r.memo.provided && report.AsWait(err) != nil {
		r.memo.unmet = true
		_ = r.node.Inspect(r) // it is known not to be as it should
	}
	return err
}

// WantsSlot reports whether a change waits for a slot, or would have but for SlotAssumed.
func (p *Pass) WantsSlot() bool {
	for i := 0; i < len(p.steps) && p.input.Slot == SlotLacking; i++ {
		if p.steps[i].asks(false) {
			return true
		}
	}
	return p.input.Slot == SlotAssumed && p.wantedSlot.Load()
}

// RepeatWithSlot comes after Prune. It makes ready for another Converge and Prune, which need no slot.
func (p *Pass) RepeatWithSlot() {
	p.input.Slot = SlotNotNeeded
	p.repeat(nil)
}
