package engine

import (
	"cmp"
	"slices"

	"github.com/espalier/espalier/internal/content"
	"github.com/espalier/espalier/internal/report"
)

// maxNamed bounds the copies that a join names as its blockers. Else the names would grow with the square of the items.
const maxNamed = 5

// joint is how the copies of a member stand together, for the nodes outside its Each.
type joint struct {
	unready, unwritten []*step // the first few
	inLine             *step   // a copy whose change waits for its turn
}

// join ends the step of a declared member. An item that has left the list holds no other node up.
func (s *step) join() {
	p, j := s.pass, &joint{}
	s.joint, s.State = j, report.Ready
	if s.off {
		s.belowToRemove(func(below *step) { j.unready = noted(j.unready, below) })
		if s.State = report.Absent; j.unready != nil {
			s.State = report.Blocked
		}
		return
	}
	for _, edge := range s.node.Edges {
		from := &p.steps[edge.From]
		if it := from.node.item; it != nil && !p.isListed(it) {
			continue
		}
		if s.follow(edge, from); from.joint != nil && !edge.OnlyWritten {
			j.inLine = cmp.Or(j.inLine, from.joint.inLine) // it holds back only what depends on this member
		}
		edge.blockers(from, func(other *step) { j.unready = noted(j.unready, other) })
		if from.node.item != nil {
			s.seen, edge.OnlyWritten = content.Mix(s.seen, from.visibleVersion()), true
			if from.Pending == report.ForTurn && j.inLine == nil {
				j.inLine = from
			}
		}
		edge.blockers(from, func(other *step) { j.unwritten = noted(j.unwritten, other) })
	}
}

// noted adds a step to the first few. Those must show whether all are just held.
func noted(few []*step, s *step) []*step {
	atWork := func(s *step) bool { return !s.onlyHeld() }
	if !slices.Contains(few, s) && (len(few) < maxNamed || atWork(s) && !slices.ContainsFunc(few, atWork)) {
		return append(few, s)
	}
	return few
}
