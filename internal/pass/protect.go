package pass

import (
	"maps"
	"slices"
	"strings"

	"github.com/espalier/espalier/internal/kinds"
)

// Protection does not wait for its turn: the objects of a dependent that cannot run still
// lose an owner reference that they must not have, and have Retain recorded on them.

// Collected reports whether the garbage collector may decide the end of the node's objects in a namespace.
func (s *Step) Collected(namespace string) bool {
	home := s.pass.owner.Primary.Namespace
	return (home == "" || home == namespace) && !s.guardsRemoval()
}

// guardsRemoval reports whether the node has a say before any of its objects goes.
func (s *Step) guardsRemoval() bool {
	p, n := s.pass, s.node
	return p.kindOf(s.index) == kinds.Definition || n.Role == Dependent && (n.Retain != nil || n.GatesRemoval || p.OrderedDeletion)
}

// Held reports whether the node is held in this pass.
func (s *Step) Held() bool { return s.pass.steps[s.index].held }

// protectEarly comes before the walk, in which a slow ancestor could keep a node waiting.
func (p *Pass) protectEarly() {
	for i := range p.steps {
		if s := &p.steps[i]; s.node.Protect != nil && len(s.node.Edges) > 0 && !s.off && s.guardsRemoval() {
			if s.look(); slices.ContainsFunc(s.own, p.collectable) {
				s.protect()
			}
		}
	}
}

// protectRest comes after the walk, for the objects that it has neither written nor removed.
func (p *Pass) protectRest() {
	for i := range p.steps {
		s := &p.steps[i]
		if s.node.Protect == nil || s.node.Role == Dependent && !s.guardsRemoval() {
			continue
		}
		if s.node.Role == Strays {
			s.look()
		} else if s.State == Absent || s.mode == converging && s.written && !s.memo.leftovers {
			continue
		}
		if len(s.own) > 0 {
			s.report(s.protect())
		}
	}
}

// protect runs the node's Protect as a step of its own, and returns that.
func (s *Step) protect() *Step {
	p, m := s.pass, s.pass.memory
	extra := &Step{mode: protecting}
	extra.init(p, s.index, m.protections[s.index])
	if _, err := s.Store(); err != nil || p.Stopped() != nil {
		return extra
	}
	if extra.look(); extra.sameInputs() && !extra.memo.due.reached(p.began) && (!extra.memo.polled || p.Hub.Watches()) {
		extra.verdict = extra.memo.verdict
		return extra
	}
	extra.run(s.node.Protect)
	if m.protections == nil {
		m.protections = map[int]*memo{}
	}
	m.protections[s.index] = extra.memo
	s.Changes = append(s.Changes, extra.Changes...)
	return extra
}

// report adds a protection's trouble to the node's outcome.
func (s *Step) report(protection *Step) {
	protection.askForWake()
	protection.noteLeftBehind()
	switch {
	case protection.State != Failed || strings.Contains(s.Reason, protection.Reason):
	case s.State == 0 || s.Settled():
		s.verdict, s.Ran = protection.verdict, s.Ran || protection.Ran
	default:
		s.Reason += "; " + protection.Reason
	}
}

// LeaveBehind says that something stays which the author may expect to go.
func (s *Step) LeaveBehind(what string) { s.memo.left = what }

func (s *Step) noteLeftBehind() {
	if s.State != 0 && s.memo != nil && s.memo.left != "" {
		s.pass.left = append(s.pass.left, Warning{s.node.Name, LeftBehind, s.memo.left})
	}
}

// LeftBehind lists what stays although no dependent wants it, for as long as it does.
func (p *Pass) LeftBehind() []Warning { return p.left }

// Retired reports whether the author has given up the objects of the step's kind
// that a dependent which has left the code has made.
func (s *Step) Retired(dependent string) bool {
	return s.pass.retiredKinds[s.pass.kindOf(s.index)] || s.pass.retired(dependent)
}

func (e *Engine) retired(dependent string) bool {
	return slices.ContainsFunc(e.RetiredNames, func(name string) bool { return strings.HasPrefix(dependent+".", name+".") })
}

// warnOfUnknownThings names the external things that no dependent of this build can delete.
func (p *Pass) warnOfUnknownThings() {
	things := p.storedThings()
	for _, name := range slices.Sorted(maps.Keys(things)) {
		if i, known := p.byName[name]; (!known || !p.nodes[i].StoresThings) && !p.retired(name) {
			p.warn(name, LeftBehind, name+" is left behind, because this build has no such External: "+
				strings.Join(things[name], ", ")+" must be removed by hand")
		}
	}
}
