package pass

import (
	"reflect"
	"slices"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/cluster"
	"github.com/espalier/espalier/internal/engine"
	"github.com/espalier/espalier/internal/report"
)

// This file is about primaries that come from an operator without Espalier, for the first time or after a rollback.

// TakeOver stores what a node must know before any switch is asked. Package dependent documents it.
type TakeOver func(s *Scope, primary client.Object, fromAnother bool) error

// arrival is how a primary came to this process.
type arrival struct {
	seen        bool
	fromAnother bool // and no pass has converged it since
	taken       bool // every TakeOver has been told
}

// FromAnother reports whether the primary shows that another operator has handled it since
// this workflow last did, if ever.
func (r *Runner) FromAnother(primary client.Object) bool {
	k := r.Primaries
	if status := k.Status(primary); !r.Announcer.WroteLast(status) {
		// That of a new or restored primary is blank, but for a CRD's default of -1.
		blank := k.Status(k.Prototype)
		observed, _ := status["observedGeneration"].(int64)
		delete(status, "observedGeneration")
		if delete(blank, "observedGeneration"); observed > 0 || !reflect.DeepEqual(status, blank) {
			return true
		}
	}
	var ours, theirs time.Time
	for _, entry := range primary.GetManagedFields() {
		switch i := slices.Index(k.Managers, entry.Manager); {
		case entry.Time == nil:
		case i == 0 && entry.Time.After(ours):
			ours = entry.Time.Time
		case i > 0 && entry.Time.After(theirs):
			theirs = entry.Time.Time
		}
	}
	return theirs.After(ours)
}

// arrive must come before the pass's first write, which covers the other operator's traces.
func (p *Pass) arrive() {
	a := &p.memory.arrival
	if !a.seen && (p.Primary.Deleting || slices.ContainsFunc(p.runner.graph.Nodes, func(n Node) bool { return n.TakeOver != nil })) {
		a.fromAnother = p.runner.FromAnother(p.Primary.First())
	}
	a.seen = true
}

func (p *Pass) takeOver() {
	a, session := &p.memory.arrival, &p.Primary
	var nodes []int
	for i, n := range p.nodes() {
		if n.TakeOver != nil && !p.Engine.LacksItem(i) && (!a.taken || !session.HasEntry(p.Engine.At(i).Name)) {
			nodes = append(nodes, i)
		}
	}
	if nodes != nil && session.Cluster.Mode() != cluster.Offline { // a rendering starts afresh
		p.prepare(nodes)
	}
	a.taken = p.Engine.Prepared()
	a.fromAnother = a.fromAnother && (!a.taken || session.Deleting)
}

func (p *Pass) prepare(nodes []int) {
	session := &p.Primary
	p.Engine.Prepare(nodes, func(r *engine.Run) error {
		s := scopeOf(r)
		defer func() { session.Show(session.Latest()) }()
		return s.node.TakeOver(s, r.Bind(engine.Share(r, "the primary", session.Latest())), p.memory.arrival.fromAnother)
	}, func() uint64 { return session.StateHash(session.Latest()) })
}

// warnOfLateTakeover is for a primary that was deleted before this workflow had handled it.
// The other operator's finalizer has been released, but what it alone had made was never ours.
func (p *Pass) warnOfLateTakeover() {
	if !p.memory.arrival.fromAnother || p.Primary.HasDefaultFinalizer(p.Primary.First()) {
		return
	}
	for i, n := range p.nodes() {
		if o := p.Engine.Outcome(i); n.Finalizes && !n.Opaque && len(o.Changes) == 0 {
			p.Engine.Warn(report.Warning{Dependent: o.Name, Reason: report.LeftBehind, Message: o.Name +
				" may be left behind, because the primary was deleted before it was taken over"})
		}
	}
}
