package workflow

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/espalier/espalier/internal/pass"
)

// The API server's limits for an Event.
const (
	maxNoteBytes   = 1024
	maxActionBytes = 128
)

// phase is what Events last said of a primary.
type phase struct {
	reason  string
	failing uint64 // hash of the names of the dependents that failed or timed out
}

// logOutcomes logs what the pass did, and each error when it happens.
func (r *Reconciler[P]) logOutcomes(ctx context.Context, p *pass.Pass) {
	for node, o := range p.Outcomes() {
		for _, c := range o.Changes {
			change := Change{Action: Action(c.Action), Kind: c.Kind, Key: c.Key}
			if c.Drift == "" {
				log.FromContext(ctx).Info(change.String(), "dependent", node.Name)
			} else {
				log.FromContext(ctx).Info(change.String(), "dependent", node.Name, "drift", c.Drift)
			}
		}
		if o.Ran && o.Err != nil {
			log.FromContext(ctx).Error(o.Err, "A dependent failed", "dependent", node.Name)
		}
	}
}

// warnOfLeft warns once of each thing that is left behind. The condition carries that over a restart.
func (r *Reconciler[P]) warnOfLeft(t *tracked, p *pass.Pass, before client.Object) {
	if len(p.LeftBehind()) == 0 && t.left == nil || p.Stopped() != nil && !p.Released() {
		return
	}
	if t.left == nil {
		message, _ := r.w.condition(before, r.w.leftType())["message"].(string)
		t.left = &message
	}
	for _, left := range p.LeftBehind() {
		if !strings.Contains(*t.left, clip(left.Message, maxReasonBytes)) {
			p.Warn(left)
		}
	}
	t.left = new(strings.Join(leftBehind(p), "; "))
}

// announce sends the Events for a pass. before is the primary as the pass found it.
func (r *Reconciler[P]) announce(t *tracked, p *pass.Pass, before client.Object, result Result, overtaken bool) {
	if r.recorder == nil {
		return
	}
	send := func(related runtime.Object, eventType, reason, action, note string) {
		r.recorder.Eventf(p.Latest(), related, eventType, reason, clip(action, maxActionBytes), "%s", clip(note, maxNoteBytes))
	}
	for _, warning := range p.Warnings() {
		send(nil, corev1.EventTypeWarning, warning.Reason, warning.Dependent, warning.Message)
	}
	var progressed bool
	var failing []string
	for _, o := range result.Outcomes {
		for _, c := range o.Changes {
			if progressed = progressed || c.Drift == ""; c.Drift == "" {
				continue
			}
			var related runtime.Object
			if !c.Kind.Empty() {
				related = &corev1.ObjectReference{APIVersion: c.Kind.GroupVersion().String(), Kind: c.Kind.Kind, Namespace: c.Key.Namespace, Name: c.Key.Name}
			}
			send(related, corev1.EventTypeNormal, "DriftRepaired", o.Name, o.Name+": "+c.subject()+": "+c.Drift)
		}
		if o.State == Failed || o.TimedOut {
			failing = append(failing, o.Name)
		}
	}
	if p.Released() || overtaken {
		return
	}

	now := phase{reason: reason(p, result), failing: pass.HashText(strings.Join(failing, ","))}
	was := t.phase
	if t.phase = now; was == (phase{}) {
		// A restart is no transition. Without status there is no telling, so only trouble is.
		was.failing = now.failing
		if was.reason, _ = r.w.readyCondition(before)["reason"].(string); !r.hasStatus && result.Ready {
			was.reason = now.reason
		}
	}
	switch {
	case now == was && (!progressed || !result.Ready):
	case slices.Contains([]string{reasonFailed, reasonTimedOut}, now.reason):
		// The recorder merges Events that differ only in their notes.
		send(nil, corev1.EventTypeWarning, now.reason, strings.Join(failing, ","), result.Message())
	default:
		send(nil, corev1.EventTypeNormal, now.reason, "Reconcile", result.Message())
	}
}
