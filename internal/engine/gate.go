package engine

import (
	"cmp"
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
	return r.isClosed(report.ForAncestor) || !r.admitted && (r.needsSlot() || r.isClosed(report.ForTurn))
}

// Admit comes before a change of something that exists, or the start of some work. If that must wait, the
// error is the run's verdict. works judges the thing as it is, and may be nil: one that is broken needs no slot.
func (r *Run) Admit(works func() error) (admitted bool, _ error) {
	if !r.Gated() {
		return r.pass.steps[r.index].admit(r), nil
	}
	s, judge := &r.pass.steps[r.index], func() error { return nil }
	if works != nil {
		judge = sync.OnceValue(works)
	}
	needsSlot := !r.isClosed(report.ForAncestor) && r.needsSlot() && judge() == nil
	if needsSlot {
		r.pass.wantedSlot.Store(true)
	}
	var gate report.Pending
	switch {
	case r.isClosed(report.ForAncestor):
		gate = report.ForAncestor
	case needsSlot && r.isClosed(report.ForSlot):
		gate = report.ForSlot
	case r.isClosed(report.ForTurn):
		gate = report.ForTurn
	default:
		return s.admit(r), nil
	}
	wait := r.holdBack(gate)
	if err := judge(); err != nil {
		return false, err
	}
	return false, wait
}

func (s *step) admit(r *Run) bool {
	s.hadTurn, r.changes = true, true
	return true
}

// Wants says what the node should be, by a hash. Without it, that is taken to follow from its inputs.
func (r *Run) Wants(hash uint64) { r.wants = hash }

// Repairs reports whether the node has been what it should be now, so that someone else must
// have changed it since. It is valid once the run has read all that it will.
func (r *Run) Repairs() bool {
	return r.last.met != 0 && r.last.met == r.aim() && (r.wants != 0 || r.seesAll())
}

func (r *Run) seesAll() bool { return !r.byEvent && !r.node.Volatile }

func (r *Run) aim() uint64 {
	if r.wants != 0 {
		return r.wants
	}
	outside, _ := r.hashInputs(r.memo.reads)
	return outside
}

// noteMet remembers what the node was last known to be, through failures and waits.
func (r *Run) noteMet() {
	switch m := r.memo; {
	case r.mode == converging && m.Written && m.Pending == 0:
		m.met = cmp.Or(r.wants, m.outside)
	case !r.changes && !r.removes() && (r.wants != 0 || !r.byEvent || m.State == report.Failed):
		m.met = r.last.met
	}
}

// AdmitAtOnce is Admit for a creation, a repair, or work that is under way. Only an ancestor holds those back.
func (r *Run) AdmitAtOnce() error {
	if r.isClosed(report.ForAncestor) {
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
	return &report.Wait{Reason: r.waitsFor(gate), Watched: true, Pending: true}
}

func (j *job) needsSlot() bool {
	return j.pass.input.Slot != SlotNotNeeded && !j.node.Immediate && !j.pass.deleting
}

func (j *job) isClosed(gate report.Pending) bool {
	p, n := j.pass, j.node
	switch it := n.item; {
	case p.deleting || p.input.Unordered:
		return false
	case gate == report.ForAncestor:
		return j.ancestor() != nil
	case gate == report.ForSlot:
		return j.needsSlot() && p.input.Slot == SlotLacking
	case it == nil || n.Immediate:
		return false
	case p.hasLeft(n):
		return !p.turns[it] || p.inTheWay[n.declared] != ""
	case n.Stateful && p.lists[it.each].fresh[it.key]: // its first run is a part of its creation
		return false
	default:
		each := &p.steps[p.eaches[it.each].node]
		return !each.off && each.node.Each.AtOnce > 0 && !p.turns[it]
	}
}

// stillWaits reports whether all that the job's memo waits for is still closed.
func (j *job) stillWaits() bool {
	m := j.memo
	if m.Pending == 0 {
		return true
	}
	return j.isClosed(m.Pending) && (m.Pending == report.ForAncestor) == (j.ancestor() != nil) && (!m.waitsForSlot || j.isClosed(report.ForSlot))
}

func (j *job) waitsFor(gate report.Pending) string {
	what := "its change"
	if j.removes() {
		what = "its removal"
	}
	switch p := j.pass; gate {
	case report.ForAncestor:
		return what + " waits for that of " + j.ancestor().Name
	case report.ForSlot:
		return what + " waits for a slot in the rollout"
	default:
		each := &p.nodes[p.eaches[j.node.item.each].node]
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
		if found := r.node.Inspect(r); found != nil && report.AsWait(found) == nil { // a Wait is no news
			return found
		}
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
