// Package pass is one pass over one primary, from start to end. It only joins the packages that do
// the work: primary reads it, engine runs its graph, objects writes its objects, and report tells of it.
package pass

import (
	"context"
	"errors"
	"iter"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/cluster"
	"github.com/espalier/espalier/internal/content"
	"github.com/espalier/espalier/internal/engine"
	"github.com/espalier/espalier/internal/objects"
	"github.com/espalier/espalier/internal/primary"
	"github.com/espalier/espalier/internal/report"
	"github.com/espalier/espalier/internal/stamp"
	"github.com/espalier/espalier/internal/tracing"
)

// Memory is what one pass over a primary leaves for the next. Losing it costs time,
// and the means to put back a state that is wiped meanwhile.
type Memory struct {
	Engine  engine.Memory
	Primary primary.Memory
	objects objects.Memory

	checked      string // the version of the primary whose marks were last found whole
	hadFinalizer bool   // an earlier pass has seen it on the primary
	loaded       bool   // the objects of the deleted primary have been listed live
	arrival      arrival
	refusal      *refusal // set while a slot cannot be had for an error

	said   map[uint64]string // the nodes whose last run asked for an Event, by its hash
	told   report.Told
	digest uint64 // of the outcomes that status is known to show
	shown  string // the version of the primary that shows them
}

// Pass is one run of a graph for one primary.
type Pass struct {
	Engine  engine.Pass
	Primary primary.Session
	Objects objects.Pass
	// Released is true once the workflow is done with a deleted primary.
	Released bool
	// Sent has the author's Events that Report has sent.
	Sent []report.Event

	trace   tracing.Pass
	runner  *Runner
	ctx     context.Context
	memory  *Memory
	unsure  error // why it is not known whether a deleted primary's dependents are orphaned
	asked   askedEvents
	rollout inRollout
}

// Run runs a pass. cached is true if the primary comes untouched from a cache. It fails only if
// ctx ends or the primary cannot be handled; the failures of dependents are in their outcomes.
func (r *Runner) Run(ctx context.Context, m *Memory, given client.Object, cached bool) (*Pass, error) {
	p := &Pass{runner: r, memory: m}
	ctx = p.trace.Begin(ctx, r.Tracer, given)
	p.ctx = ctx
	session := &p.Primary
	if err := r.Primaries.Open(ctx, session, &m.Primary, given, cached); err != nil {
		p.trace.End("", err)
		return nil, err
	}
	session.Show(session.First())
	defer session.Hide()
	p.arrive()
	r.inventory.Begin(ctx, &p.Objects, &m.objects, session, &p.Engine)
	r.Engine.Begin(ctx, &p.Engine, r.graph.Graph, &m.Engine, (*world)(p), engine.Input{
		Primary: session.View, Fingerprint: session.Fingerprint, State: session.StateHash(session.First()),
		Paused: session.Paused(), Unordered: session.Cluster.Mode() == cluster.Offline, Slot: p.openRollout(),
		Turn: content.Annotation(session.View, stamp.TurnAnnotation), Trace: &p.trace,
	})

	var err error
	if session.Deleting {
		err = p.cleanUp()
	} else {
		err = p.converge()
	}
	p.Engine.Commit()
	if ctx.Err() != nil {
		m.shown = ""
		return p, ctx.Err()
	}
	return p, errors.Join(err, p.closeRollout())
}

// node returns what was declared for a node.
func (p *Pass) node(i int) *Node { return &p.runner.graph.Nodes[p.Engine.Declared(i)] }

// nodes yields the nodes of the pass, less those that only stand for their copies.
func (p *Pass) nodes() iter.Seq2[int, *Node] {
	return func(yield func(int, *Node) bool) {
		for i := range p.Engine.Len() {
			if p.Engine.At(i).Role != engine.Join && !yield(i, p.node(i)) {
				return
			}
		}
	}
}

// unlessWait drops the Wait of a write to a primary that has changed, and so gets another pass.
func unlessWait(err error) error {
	if report.AsWait(err) != nil {
		return nil
	}
	return err
}

// converge is the pass of a primary that is not being deleted.
func (p *Pass) converge() (err error) {
	m, session := p.memory, &p.Primary
	m.loaded = false
	arriving := p.Objects.FindShard()
	p.Objects.Sync(arriving && session.Cluster.Shard() != "")
	p.expand()
	changed := m.checked == "" || m.checked != session.First().GetResourceVersion()
	if changed {
		err = session.RestoreMarks(p.needsFinalizer())
	}
	var moveErr error
	if arriving {
		moveErr = unlessWait(p.Objects.MoveIn())
	}
	p.takeOver()
	p.Engine.Decide()
	if changed {
		p.protectEarly()
	}

	p.walk()
	forgetErr := errors.Join(p.forgetKinds(), p.forgetGone())
	p.protectRest()
	// A cache may show an object only after the primary has been checked.
	if err == nil && !session.Finalized() && p.Objects.NeedFinalizer() && session.Stopped() == nil {
		err = session.RestoreMarks(true)
	}
	if m.checked == "" && err == nil {
		err = session.RestoreMarks(p.idleKindNeedsFinalizer())
	}
	if err == nil && p.Objects.Complete() {
		m.checked = session.First().GetResourceVersion()
	}
	m.hadFinalizer = m.hadFinalizer || session.Finalized()
	if latest := session.Latest(); latest != session.First() && session.StateHash(latest) != session.StateHash(session.First()) &&
		session.Cluster.Mode().Writes() && session.Stopped() == nil {
		session.Show(latest)
		p.Engine.Reconsider(session.StateHash(latest))
	}
	return errors.Join(err, moveErr, forgetErr)
}

// walk converges and prunes, and does so again for as long as a dependent has new kinds,
// or a change that was held back gets its slot or its turn.
func (p *Pass) walk() {
	for {
		p.Engine.Converge()
		for node, reason := range p.Objects.Yielded() {
			if p.Engine.Outcome(node).State == report.Failed {
				p.Engine.Again(node, reason)
			}
		}
		if p.Primary.Stopped() != nil || p.ctx.Err() != nil {
			return
		}
		if p.Objects.NewKinds() {
			p.expandObjects()
			p.Engine.Repeat()
			continue
		}
		if p.Engine.AllFrozen() {
			return
		}
		p.Primary.TimePassed()
		p.Engine.Prune()
		if p.mayChange() {
			p.Engine.RepeatWithSlot()
		} else if !p.Engine.RepeatWithTurns() {
			return
		}
	}
}
