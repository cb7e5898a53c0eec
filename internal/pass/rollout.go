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
	// ProgressDeadline is how long a primary may keep a slot before it is said to stall the rollout.
	ProgressDeadline time.Duration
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
	if line == nil || !p.Engine.WantsSlot() || p.wish() == stamp.RolloutHold || last != nil && line.Wake != nil && now.Before(last.retry) {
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
