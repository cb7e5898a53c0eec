package engine

import (
	"cmp"
	"slices"

	"github.com/espalier/espalier/internal/report"
)

// block ends the step if its edges do not allow it to start.
func (s *step) block() bool {
	p := s.pass
	dormant, onlyHeld := !s.off, true
	var first *step
	blockedBy := func(other *step) {
		if first == nil {
			first = other
		}
		s.BlockedBy = append(s.BlockedBy, other.Name)
		dormant = dormant && (other.dormant || other.State == report.Absent)
		onlyHeld = onlyHeld && other.onlyHeld()
	}
	if s.off {
		s.belowToRemove(blockedBy)
	} else {
		for _, edge := range s.node.Edges {
			from := &p.steps[edge.From]
			s.follow(edge, from)
			edge.blockers(from, blockedBy)
		}
	}
	if first == nil {
		return false
	}
	if len(p.eaches) > 0 { // several joins may name one
		seen := map[string]bool{}
		s.BlockedBy = slices.DeleteFunc(s.BlockedBy, func(name string) (twice bool) {
			twice, seen[name] = seen[name], true
			return twice
		})
	}
	s.State, s.Reason, s.dormant = report.Blocked, report.BlockedReason(s.off, s.BlockedBy), dormant
	if s.seen = p.world.Sight(s.index).Hash; onlyHeld {
		s.Ready, s.Pending, s.behind = true, report.ForAncestor, first
	}
	return true
}

// belowToRemove visits the children that must go before the step's node.
func (s *step) belowToRemove(visit func(*step)) {
	for _, child := range s.pass.children[s.index] {
		switch below := &s.pass.steps[child]; {
		case !below.off || below.State == report.Absent:
		case s.node.item == nil && s.pass.hasLeft(below.node) && !s.pass.steps[below.node.declared].off:
			// It only comes after this one, like the listed items, which stay.
		case below.joint != nil:
			for _, other := range below.joint.unready {
				visit(other)
			}
		default:
			visit(below)
		}
	}
}

// blockers visits what keeps a node from starting over this edge.
func (e Edge) blockers(from *step, visit func(*step)) {
	var few []*step
	switch {
	case from.node.Each != nil && from.State == report.Blocked: // its members have the same edges
	case from.joint == nil && !e.allows(from):
		visit(from)
	case from.joint == nil:
	case from.off || !e.OnlyWritten:
		few = from.joint.unready
	default:
		few = from.joint.unwritten
	}
	for _, other := range few {
		visit(other)
	}
}

func (e Edge) allows(from *step) bool {
	switch {
	case from.off || from.State == report.Absent:
		return e.MayBeAbsent && (from.State == report.Absent || from.onlyHeld())
	case from.Pending != 0 && !from.Written:
		return false
	}
	return from.Ready || e.OnlyWritten && from.Written
}

// follow notes an ancestor whose change must come before any of the step's own.
func (s *step) follow(e Edge, from *step) {
	if s.behind = cmp.Or(s.behind, from.behind); s.behind == nil && from.Pending != 0 && (from.off || from.memo != nil && from.memo.unmet) {
		s.behind = from
	}
	line := from.line
	if from.joint != nil && s.joint == nil && (!e.OnlyWritten || !s.pass.turnsOver) {
		line = cmp.Or(line, from.joint.inLine)
	}
	// Over edges that leave an Each and come back, an item would wait for those that wait for it.
	if own := s.node.item; line != nil && s.line == nil && (own == nil || own.each != line.node.item.each) {
		s.line = line
	}
}

// ancestor returns the one whose change must come before the job's, if any. Surplus need not
// wait for a line, since an item that has left waits for that surplus.
func (j *job) ancestor() *step {
	s := &j.pass.steps[j.index]
	if j.mode == pruning {
		return s.behind
	}
	return cmp.Or(s.behind, s.line)
}
