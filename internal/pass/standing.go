package pass

import (
	"fmt"
	"time"

	"github.com/espalier/espalier/internal/report"
	"github.com/espalier/espalier/internal/stamp"
)

// ending is what a pass has found, as far as a rollout cares.
type ending struct {
	ready, pending, failing bool
	wants                   bool // a change waits for a slot
	onHold                  bool
}

func (p *Pass) ending() ending {
	e := ending{ready: true, wants: p.Engine.WantsSlot(), onHold: p.wish() == stamp.RolloutHold}
	for _, o := range p.Engine.Outcomes() {
		e.ready, e.pending, e.failing = e.ready && o.Settled(), e.pending || o.Pending != 0, e.failing || o.State == report.Failed || o.Overdue
	}
	return e
}

// closeRollout comes after Commit. It gives up a slot that has served, and tells the line how the primary stands.
func (p *Pass) closeRollout() (err error) {
	session, line := &p.Primary, p.runner.Rollout
	key := session.Owner.Primary.Key()
	switch {
	case line == nil:
		if p.memory.digest == 0 && !session.Deleting && session.Cluster.Mode().Writes() && session.HasEntry(stamp.SlotEntry) {
			_ = p.saveSlot(stamp.Slot{}) // an earlier build has left it, and this one may lack the right
		}
		return nil
	case session.Deleting:
		line.Forget(key)
		return nil
	}
	e := p.ending()
	served := e.ready && !e.pending && !e.wants && !p.rollout.usedSlot && !p.changed()
	if _, holds := session.Slot(); session.HasEntry(stamp.SlotEntry) && (!holds || served || e.onHold || p.Engine.Paused()) {
		err = aboutSlot("giving up", p.saveSlot(stamp.Slot{}))
	}
	if _, holds := session.Slot(); !holds && line.Doubts(key, session.Latest().GetResourceVersion()) {
		if err := aboutSlot("looking for", session.Confirm(session.Now())); err != nil {
			p.rollout.standing = p.rollout.shown
			return err
		}
	}
	slot, holds := session.Slot()
	line.Passed(line.Place(session.Latest()), session.Latest().GetResourceVersion(), holds, p.staysInLine(e))
	if holds {
		p.standWithSlot(e, slot.Since.Add(line.ProgressDeadline))
	} else {
		p.standWithoutSlot(e)
	}
	return err
}

// staysInLine reports whether the primary waits for a slot now, and sees to its next try if the line will not call it.
func (p *Pass) staysInLine(e ending) bool {
	if !e.wants || e.onHold {
		p.memory.refusal = nil
		return false
	}
	refused := p.memory.refusal
	if refused != nil {
		if left := refused.retry.Sub(p.Engine.Clock.Now()); left > 0 {
			p.Engine.WakeAfter(left)
			return false
		}
	}
	// Without a watch it calls nobody, and otherwise only if a slot is still free.
	if p.runner.Rollout.Wake == nil || refused != nil && refused.counting {
		p.Engine.WakeAfter(p.Engine.Backoff(0))
	}
	return true
}

func (p *Pass) standWithSlot(e ending, deadline time.Time) {
	p.rollout.standing = report.HasSlot
	switch left := deadline.Sub(p.Engine.Clock.Now()); {
	case e.ready && e.pending:
	case e.ready:
		p.Engine.WakeAfter(0) // only a later pass gives it up
	case e.failing || left <= 0:
		p.warnOnceOf(report.RolloutStalled, fmt.Sprintf("%s; mend it, or free the slot with the annotation %s=%s",
			report.RolloutStalled.Message(), stamp.RolloutAnnotation, stamp.RolloutHold))
	default:
		p.Engine.WakeAfter(left)
	}
}

func (p *Pass) standWithoutSlot(e ending) {
	switch r := &p.rollout; {
	case r.edited && (!e.ready || e.pending || p.Engine.Paused()):
		r.standing = report.Edited
	case e.wants && e.onHold:
		r.standing = report.OnHold
	case p.memory.refusal != nil:
		p.warnOnceOf(report.SlotRefused, p.memory.refusal.err.Error())
	case e.wants:
		r.standing = report.WaitingForSlot
	}
}

// warnOnceOf sets a standing, with a warning unless the status shows it already.
func (p *Pass) warnOnceOf(standing report.Rollout, message string) {
	if p.rollout.standing = standing; p.rollout.shown != standing {
		p.Engine.Warn(report.Warning{Dependent: "Rollout", Reason: string(standing), Message: message})
	}
}

// Standing says how the primary stands in the rollout, after the pass.
func (p *Pass) Standing() report.Rollout { return p.rollout.standing }
