package engine

import "github.com/espalier/espalier/internal/report"

// Aside runs a method for a node out of its turn, whatever its edges and switches say. It has a memo
// and a backoff of its own. Its changes join the node's outcome; so does its failure, if the node has ended.
func (p *Pass) Aside(node int, method Method, ended bool) {
	m, s := p.memory, &p.steps[node]
	j := new(job).init(p, node, aside, m.asides[node])
	if j.sameInputs() && !j.isDue() {
		j.Verdict = j.memo.Verdict
	} else {
		if j.execute(method); m.asides == nil {
			m.asides = map[int]*memo{}
		}
		m.asides[node] = j.memo
		s.Changes = append(s.Changes, j.Changes...)
	}
	if !ended {
		return
	}
	switch j.end(); {
	case j.State != report.Failed || s.Reason == j.Reason:
	case s.State == 0 || s.Settled():
		s.Verdict, s.Ran = j.Verdict, s.Ran || j.Ran
	default:
		s.Reason += "; " + j.Reason
	}
}

// Untended reports whether a node may have something that its turn has neither written nor removed.
func (p *Pass) Untended(node int) bool {
	s := &p.steps[node]
	return s.State != report.Absent && (s.mode != converging || !s.Written || s.Pending != 0 || s.memo.leftovers)
}

// MayExist reports whether the node's last pass has left open whether it exists.
func (p *Pass) MayExist(node int) bool {
	last := p.memory.memos[node]
	return last == nil || last.State != report.Absent
}
