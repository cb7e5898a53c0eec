package engine

import "slices"

// Prepare comes before Decide, for nodes that must store what When, Hold and Retain may read. It
// runs the method for each, ancestors first. That reads other nodes as the pass has found them.
// state gives the hash of what is stored afterwards.
//
// If one fails, nobody can rely on what is stored. Then it fails the node, and holds all others.
func (p *Pass) Prepare(nodes []int, method Method, state func() uint64) {
	p.Decide() // only so that it is known which inputs are absent by choice
	for i := range p.steps {
		p.steps[i].switches = switches{switchedOff: p.steps[i].switchedOff}
	}
	p.preparing = true
	for nodes = slices.Clone(nodes); len(nodes) > 0 && p.unprepared == nil; {
		i := slices.IndexFunc(nodes, func(node int) bool {
			return !slices.ContainsFunc(nodes, func(other int) bool { return p.Below(node, other) })
		})
		s := &p.steps[nodes[i]]
		j := new(job).init(p, s.index, aside, s.memo)
		if j.execute(method); !j.Ready {
			p.unprepared = j
		}
		if j.run.abandoned {
			s.prepare().abandoned, s.run.stuck = true, j.run.stuck
		}
		nodes, p.peeks = slices.Delete(nodes, i, i+1), nil
	}
	p.preparing, p.input.State = false, state()
}

// Preparing reports whether the run is part of Prepare.
func (r *Run) Preparing() bool { return r.pass.preparing }

// Prepared reports whether nothing has failed in Prepare.
func (p *Pass) Prepared() bool { return p.unprepared == nil }
