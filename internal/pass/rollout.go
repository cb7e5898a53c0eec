package pass

import (
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/espalier/espalier/internal/content"
	"github.com/espalier/espalier/internal/engine"
	"github.com/espalier/espalier/internal/primary"
	"github.com/espalier/espalier/internal/report"
	"github.com/espalier/espalier/internal/rollout"
	"github.com/espalier/espalier/internal/stamp"
)

// Rollout is a runner's part in one.
type Rollout struct {
	rollout.Line
	// Place gives a primary's place in the line.
	Place func(client.Object) rollout.Place
	// Patience is how long a primary may keep a slot before it is said to stall the rollout.
	Patience time.Duration
}

// inRollout is how the primary of a pass stands.
type inRollout struct {
	shown    report.Rollout // by the status that the pass has found
	standing report.Rollout
	edited   bool
	usedSlot bool
	unproven bool // only a cache says that it needs no slot
}

func (p *Pass) wish() string { return content.Annotation(p.Primary.View, stamp.RolloutAnnotation) }

// openRollout says whether the pass's changes need a slot. One that the primary has
// already counts only once a change has asked for it, which keeps a restart silent.
func (p *Pass) openRollout() engine.Slot {
	session, r := &p.Primary, &p.rollout
	dry := !session.Cluster.Mode().Writes()
	if p.runner.Rollout == nil && !dry || session.Deleting {
		return engine.SlotNotNeeded
	}
	exempt := p.readStanding(session.First())
	switch _, holds := session.Slot(); {
	case exempt && !dry && p.runner.Rollout.Wake != nil && !session.Answered():
		r.unproven = true
	case exempt || dry && holds:
		return engine.SlotNotNeeded
	case dry && (!p.runner.AsReported || !r.shown.Waits()):
		return engine.SlotAssumed
	}
	return engine.SlotLacking
}

// readStanding notes what a version of the primary shows, and reports whether its changes need no slot.
func (p *Pass) readStanding(version client.Object) (exempt bool) {
	conditions, status, r := p.runner.Announcer.Conditions, p.Primary.Status(version), &p.rollout
	r.shown, r.edited = conditions.RolloutIn(status), conditions.IsEdited(status, p.Primary.View.GetGeneration())
	return r.edited || p.wish() == stamp.RolloutAllow
}

// mayChange reports whether changes that wait for a slot may be made now. A new leader's cache can
// show an edit that has since been applied, or a permission that has been withdrawn, so it reads those live.
func (p *Pass) mayChange() bool {
	if p.rollout.unproven && p.Engine.WantsSlot() {
		if err := p.Primary.ConfirmHandover(); err != nil {
			p.Engine.WakeAfter(p.Engine.Backoff(0))
			return false
		}
		if p.rollout.unproven = false; p.readStanding(p.Primary.Latest()) {
			return true
		}
	}
	return p.takeSlot()
}

// refusal is an error that has kept a slot from a primary. That leaves the line until its next try, so that it holds up no other.
type refusal struct {
	err      error
	attempts int
	retry    time.Time
	counting bool // the slots could not be counted, which says nothing of this primary
}

// takeSlot reports whether the primary has a slot now, if its changes wait for one.
func (p *Pass) takeSlot() (has bool) {
	session, line, last, now := &p.Primary, p.runner.Rollout, p.memory.refusal, p.Engine.Clock.Now()
	if line == nil || !p.Engine.WantsSlot() || p.wish() == stamp.RolloutSkip || last != nil && line.Wake != nil && now.Before(last.retry) {
		return false
	}
	var err error
	if _, has = session.Slot(); has {
		err = session.ConfirmHandover() // an earlier leader may have given it up
	} else if has, err = line.Ask(p.ctx, line.Place(session.Latest())); has {
		err = p.saveSlot(stamp.Slot{UID: session.View.GetUID(), Shard: session.View.GetLabels()[stamp.ShardLabel], Since: metav1.NewTime(now)})
	}
	if p.rollout.usedSlot = has && err == nil; err == nil && (has || last != nil && last.counting && !line.MustCount()) {
		p.memory.refusal = nil
	} else if err = aboutSlot("taking", err); err != nil && p.ctx.Err() == nil {
		log.FromContext(p.ctx).Error(err, "A primary has been refused a slot")
		next := &refusal{err: err, counting: !has}
		if last != nil {
			next.attempts = last.attempts + 1
		}
		next.retry, p.memory.refusal = now.Add(p.Engine.Backoff(next.attempts)), next
	}
	return p.rollout.usedSlot
}

func (p *Pass) saveSlot(slot stamp.Slot) error {
	return (&primary.Entry{Session: &p.Primary, Name: stamp.SlotEntry}).Save(slot)
}

func aboutSlot(doing string, err error) error {
	if unlessWait(err) == nil {
		return nil
	}
	return fmt.Errorf("%s a slot in the rollout: %w", doing, err)
}

// closeRollout comes after Commit. It gives up a slot that has served, and tells the line how the primary stands.
func (p *Pass) closeRollout() (err error) {
	session, line, r := &p.Primary, p.runner.Rollout, &p.rollout
	if line == nil {
		if p.memory.digest == 0 && !session.Deleting && session.Cluster.Mode().Writes() && session.HasEntry(stamp.SlotEntry) {
			_ = p.saveSlot(stamp.Slot{}) // an earlier build has left it, and this one may lack the right
		}
		return nil
	}
	key := session.Owner.Primary.Key()
	if session.Deleting {
		line.Forget(key)
		return nil
	}
	ready, pending, failing := true, false, false
	for _, o := range p.Engine.Outcomes() {
		ready, pending, failing = ready && o.Settled(), pending || o.Pending != 0, failing || o.State == report.Failed || o.Overdue
	}
	wants, skips := p.Engine.WantsSlot(), p.wish() == stamp.RolloutSkip
	served := ready && !pending && !wants && !r.usedSlot && !p.changed()
	if _, holds := session.Slot(); session.HasEntry(stamp.SlotEntry) && (!holds || served || skips || p.Engine.Paused()) {
		err = aboutSlot("giving up", p.saveSlot(stamp.Slot{}))
	}
	slot, holds := session.Slot()
	if !holds && line.Doubts(key, session.Latest().GetResourceVersion()) {
		readErr := session.Confirm(session.Now())
		if slot, holds = session.Slot(); unlessWait(readErr) != nil {
			r.standing = r.shown
			return aboutSlot("looking for", readErr)
		}
	}
	if !wants || skips {
		p.memory.refusal = nil
	}
	refused, untilRetry := p.memory.refusal, time.Duration(0)
	if refused != nil {
		if untilRetry = refused.retry.Sub(p.Engine.Clock.Now()); untilRetry > 0 {
			p.Engine.WakeAfter(untilRetry)
		} else if refused.counting {
			p.Engine.WakeAfter(p.Engine.Backoff(0)) // the line calls it only if a slot is still free
		}
	}
	line.Passed(line.Place(session.Latest()), session.Latest().GetResourceVersion(), holds, wants && !skips && untilRetry <= 0)

	switch left := slot.Since.Add(line.Patience).Sub(p.Engine.Clock.Now()); {
	case holds && ready:
		if r.standing = report.HasSlot; !pending {
			p.Engine.WakeAfter(0) // only a later pass gives it up
		}
	case holds && (failing || left <= 0):
		r.standing = report.RolloutStalled
	case holds:
		r.standing = report.HasSlot
		p.Engine.WakeAfter(left)
	case r.edited && (!ready || pending || p.Engine.Paused()):
		r.standing = report.Edited
	case wants && skips:
		r.standing = report.Skipped
	case refused != nil:
		if r.standing = report.SlotRefused; r.shown != r.standing {
			p.Engine.Warn(report.Warning{Dependent: "Rollout", Reason: string(r.standing), Message: refused.err.Error()})
		}
	case wants:
		r.standing = report.WaitingForSlot
	}
	if wants && !skips && line.Wake == nil {
		p.Engine.WakeAfter(p.Engine.Backoff(0)) // nothing else can call it back
	}
	if r.standing == report.RolloutStalled && r.shown != r.standing {
		p.Engine.Warn(report.Warning{Dependent: "Rollout", Reason: string(r.standing), Message: fmt.Sprintf(
			"%s; mend it, or free the slot with the annotation %s=%s", r.standing.Message(), stamp.RolloutAnnotation, stamp.RolloutSkip)})
	}
	return err
}

// Standing says how the primary stands in the rollout, after the pass.
func (p *Pass) Standing() report.Rollout { return p.rollout.standing }
