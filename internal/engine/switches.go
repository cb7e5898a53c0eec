package engine

import (
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/content"
	"github.com/espalier/espalier/internal/report"
)

// switches is what When and Hold say of a node, its groups and what it needs.
type switches struct {
	decided, off, held bool
	switchedOff        bool  // off by a When, and not just by the primary's deletion
	undecided, unheld  error // what When and Hold failed with
}

// answer is what a When or a Hold said. Both are functions of the primary, so
// they are asked again only when it changes, or after an error.
type answer struct {
	given, yes bool
	err        error
}

// Decide sets every node's mode before any runs.
func (p *Pass) Decide() { p.decide(p.steps, p.input.State) }

func (p *Pass) decide(steps []step, state uint64) {
	p.forgetOldAnswers(state)
	for i := range steps {
		steps[i].decide(steps)
	}
}

func (p *Pass) forgetOldAnswers(state uint64) {
	m := p.memory
	if inputs := content.Mix(p.input.Fingerprint, state); m.asked != inputs {
		m.asked = inputs
		clear(m.answers)
	}
}

// Reconsider asks When and Hold again, after the pass has changed the state that they may read.
// A node that they now decide otherwise for is not settled before the next pass.
func (p *Pass) Reconsider(state uint64) {
	if len(p.memory.answers) == 0 {
		return
	}
	next := p.newSteps()
	p.decide(next, state)
	for i := range p.steps {
		if s := &p.steps[i]; s.mode != next[i].mode && s.Settled() {
			s.State, s.Ready, s.Reason = report.Waiting, false, "a task's progress has just changed its When or Hold"
			p.wake = p.began
		}
	}
}

// decide switches a node off with whatever it needs. Its own When is not asked
// then, since that may rely on a part of the spec that is gone.
func (s *step) decide(steps []step) {
	if s.decided {
		return
	}
	s.decided = true
	p, n := s.pass, s.node
	group := n.Group
	if group == NoGroup && s.index != p.root {
		group = p.root
	}
	if group != NoGroup {
		steps[group].decide(steps)
		s.switches = steps[group].switches
	}
	for _, needed := range n.Needs {
		steps[needed].decide(steps)
		s.off = s.off || steps[needed].off
	}
	// While its list is not known, an item stays as it is.
	unknown := n.item != nil && p.lists[n.item.each].err != nil && !steps[p.eaches[n.item.each].node].off
	s.off, s.held = s.off || p.hasLeft(n), s.held || unknown
	if s.off {
		s.undecided = nil
	} else if s.undecided == nil && n.When != nil && !unknown {
		on, err := s.ask("When", n.When, &p.memory.answers[p.firstAnswer[s.index]])
		s.off, s.undecided = !on && err == nil, err
	}
	s.switchedOff = s.off
	if s.held = s.held || p.input.Paused; !s.held && s.unheld == nil && n.Hold != nil {
		s.held, s.unheld = s.ask("Hold", n.Hold, &p.memory.answers[p.firstAnswer[s.index+1]-1])
	}
	if failed := p.unprepared; failed != nil && s.index != p.root {
		if s.held = true; s.index == failed.index {
			s.unheld = failed.Err
		}
	}
	if p.input.Unordered {
		s.held, s.unheld = false, nil
	}

	switch {
	case n.Role != Dependent:
	case s.undecided != nil || s.unheld != nil && !n.ReadOnly:
		s.mode = failing
	case s.off:
		s.mode = removing
	case s.held && !n.ReadOnly:
		s.mode = holding
	default:
		s.mode = converging
	}
}

func (s *step) ask(name string, question func(client.Object) (bool, error), a *answer) (bool, error) {
	if !a.given || s.node.Volatile {
		r := s.prepare()
		a.yes, a.err = Call(r, name, func() (bool, error) { return question(r.Primary()) })
		a.given = a.err == nil || report.IsTerminal(a.err)
	}
	return a.yes && a.err == nil, a.err
}

// Paused reports whether the whole graph is held, by the input or by its own Hold.
func (p *Pass) Paused() bool { return p.input.Paused || p.root != NoGroup && p.steps[p.root].held }

// AllFrozen reports whether every node must keep what it has.
func (p *Pass) AllFrozen() bool {
	return p.input.Paused || p.unprepared != nil || p.root != NoGroup && p.Frozen(p.root)
}

// Off reports whether a node is switched off.
func (p *Pass) Off(node int) bool { return p.steps[node].off }

// Frozen reports whether a node must keep what it has, because it is held or its switches have failed.
func (p *Pass) Frozen(node int) bool {
	s := &p.steps[node]
	return s.held || s.undecided != nil || s.unheld != nil
}

// Held reports whether the run's node is held.
func (r *Run) Held() bool { return r.pass.steps[r.index].held }

// MissedItem reports whether a function has asked the run's primary for an item that has left its list.
func (r *Run) MissedItem() bool { return r.node.item != nil && BindingOf(r.Primary()).missed.Load() }

// Retained asks whether what the node has made must be kept. stated is false if the code does not say.
// Nor does a Retain that goes by an item which it lacks. Then the record on an object decides, and all else stays.
func (r *Run) Retained() (retained, stated bool, err error) {
	p := r.pass
	first, end := r.index, r.index+1
	if r.node.Container {
		first, end = 0, len(p.nodes)
	}
	for i := first; i < end; i++ {
		n := &p.nodes[i]
		if n.Retain == nil || n != r.node && !p.Below(i, r.index) {
			continue
		}
		primary := r.Primary()
		if n.item != nil {
			primary = r.primaryFor(n)
		}
		retained, err = Call(r, "Retain", func() (bool, error) { return n.Retain(primary), nil })
		if retained || err != nil {
			return retained, true, err
		}
		if n.item != nil && BindingOf(primary).missed.Load() {
			unrecorded := r.node.Container || r.node.Opaque || r.node.Stateful
			return unrecorded, unrecorded, nil
		}
	}
	return false, r.node.Retain != nil, nil
}
