package pass

import "sigs.k8s.io/controller-runtime/pkg/client"

// answer is what a When or a Hold said. Both are functions of the primary, so
// they are asked again only when it changes, or after an error.
type answer struct {
	given, yes bool
	err        error
}

// decide sets every node's mode before any runs.
func (p *Pass) decide() {
	m := p.memory
	if inputs := mix(p.fingerprint, HashText(p.stateText(p.first.object))); m.askAgain.Swap(false) || m.asked != inputs {
		m.asked = inputs
		clear(m.answers)
	}
	for i := range p.steps {
		p.steps[i].decide()
	}
}

// reconsider asks When and Hold again if the pass has changed the progress that they may read.
// A node that they now decide otherwise for is not settled before the next pass.
func (p *Pass) reconsider() {
	if len(p.memory.answers) == 0 || p.input.Preview != Real || p.stateText(p.Latest()) == p.stateText(p.first.object) || p.Stopped() != nil {
		return
	}
	next := &Pass{Engine: p.Engine, ctx: p.ctx, memory: p.memory, input: p.input, steps: make([]Step, len(p.steps))}
	if next.begin() != nil {
		return // the next pass says why
	}
	p.hideState()
	defer p.showState()
	next.showState()
	defer next.hideState()
	next.decide()
	for i := range p.steps {
		if s := &p.steps[i]; s.mode != next.steps[i].mode && s.Settled() {
			s.State, s.Ready, s.Reason = Waiting, false, "a task's progress has just changed its When or Hold"
			p.wake = p.began
		}
	}
}

// decide switches a node off with whatever it needs. Its own When is not asked
// then, since that may rely on a part of the spec that is gone.
func (s *Step) decide() {
	if s.decided {
		return
	}
	s.decided = true
	p, n := s.pass, s.node
	if n.Group != NoGroup {
		group := &p.steps[n.Group]
		group.decide()
		s.off, s.held, s.undecided, s.unheld = group.off, group.held, group.undecided, group.unheld
	}
	for _, needed := range n.Needs {
		p.steps[needed].decide()
		s.off = s.off || p.steps[needed].off
	}
	if s.off {
		s.undecided = nil
	} else if s.undecided == nil && n.When != nil {
		on, err := s.ask("When", n.When, &p.memory.answers[p.firstAnswer[s.index]])
		s.off, s.undecided = !on && err == nil, err
	}
	s.switchedOff = s.off
	if s.held = s.held || p.paused; !s.held && s.unheld == nil && n.Hold != nil {
		s.held, s.unheld = s.ask("Hold", n.Hold, &p.memory.answers[p.firstAnswer[s.index+1]-1])
	}
	if p.input.Preview == Render {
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

func (s *Step) ask(name string, question func(client.Object) (bool, error), r *answer) (bool, error) {
	if !r.given || s.node.Volatile {
		r.yes, r.err = Call(s, name, func() (bool, error) { return question(s.Primary()) })
		r.given = r.err == nil || IsTerminal(r.err)
	}
	return r.yes && r.err == nil, r.err
}

// Retained asks whether the node's objects must be kept. stated is false if the
// code does not say, so that the record on each object decides.
func (s *Step) Retained() (retained, stated bool, err error) {
	deciders := s.pass.nodes[s.index : s.index+1]
	if s.node.Container {
		deciders = s.pass.nodes
	}
	for i := range deciders {
		n := &deciders[i]
		if n.Retain == nil || n != s.node && !n.Ancestors.Has(s.index) {
			continue
		}
		retained, err = Call(s, "Retain", func() (bool, error) { return n.Retain(s.Primary()), nil })
		if retained || err != nil {
			return retained, true, err
		}
	}
	return false, s.node.Retain != nil, nil
}
