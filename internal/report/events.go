package report

import (
	"fmt"
	"hash/crc32"
	"strings"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/events"

	"github.com/espalier/espalier/internal/content"
)

// The API server's limits for an Event.
const (
	maxNoteBytes   = 1024
	maxActionBytes = 128
	// MaxEventReasonBytes is the limit for its reason.
	MaxEventReasonBytes = 128
)

// Announcer tells of passes in the log and through Events.
type Announcer struct {
	Conditions
	// Recorder is nil without a manager.
	Recorder events.EventRecorder
}

// Told is what has been said of one primary, so that only changes are.
type Told struct {
	phase phase
	left  *string // nil until something is left behind
}

type phase struct {
	reason  string
	failing uint64 // hash of the names of the dependents that failed or timed out
}

// Announce tells of one pass. before gives the status that the pass found, or nil if its kind has none.
func (a Announcer) Announce(log logr.Logger, primary runtime.Object, p *Pass, told *Told, before func() Status) {
	send := func(related runtime.Object, eventType, reason, action, note string) {
		a.send(primary, related, eventType, reason, action, note)
	}
	for _, warning := range append(a.newlyLeft(p, told, before), p.Warnings...) {
		log.Info("Warning: "+warning.Message, "dependent", warning.Dependent)
		send(nil, corev1.EventTypeWarning, warning.Reason, warning.Dependent, warning.Message)
	}

	var progressed bool
	var failing []string
	for _, o := range p.Outcomes {
		for _, c := range o.Changes {
			if c.Drift == "" {
				progressed = true
				log.Info(c.String(), "dependent", o.Name)
				continue
			}
			log.Info(c.String(), "dependent", o.Name, "drift", c.Drift)
			send(c.reference(), corev1.EventTypeNormal, "DriftRepaired", o.Name, o.Name+": "+c.Subject.String()+": "+c.Drift)
		}
		if o.Ran && o.State == Failed {
			log.Error(o.Err, "A dependent failed", "dependent", o.Name)
		}
		if o.State == Failed || o.Overdue {
			failing = append(failing, o.Name)
		}
	}
	if p.Over || a.Recorder == nil {
		return
	}

	now, was := phase{p.reason(p.Outcomes), content.HashText(strings.Join(failing, ","))}, told.phase
	if told.phase = now; was == (phase{}) {
		// A restart is no transition. Without status there is no telling, so only trouble is.
		status := before()
		was.failing = now.failing
		if was.reason, _ = a.Ready(status)["reason"].(string); status == nil && p.Ready() {
			was.reason = now.reason
		}
	}
	switch {
	case now == was && (!progressed || !p.Ready()):
	case now.reason == ReasonFailed || now.reason == reasonTimedOut:
		// The recorder merges Events that differ only in their notes.
		send(nil, corev1.EventTypeWarning, now.reason, strings.Join(failing, ","), Message(p.Outcomes))
	default:
		send(nil, corev1.EventTypeNormal, now.reason, "Reconcile", Message(p.Outcomes))
	}
}

// Send sends an Event of the author's. The recorder merges those that differ only in
// their notes, so the action ends in a checksum of the note.
func (a Announcer) Send(primary runtime.Object, e Event) {
	sum := fmt.Sprintf(" %08x", crc32.ChecksumIEEE([]byte(e.Note)))
	a.send(primary, nil, e.Type, e.Reason, Clip(e.Dependent, maxActionBytes-len(sum))+sum, e.Note)
}

func (a Announcer) send(primary, related runtime.Object, eventType, reason, action, note string) {
	if a.Recorder != nil {
		a.Recorder.Eventf(primary, related, eventType, reason, Clip(action, maxActionBytes), "%s", Clip(note, maxNoteBytes))
	}
}

// newlyLeft returns what has not been warned of yet. The condition carries that over a restart.
func (a Announcer) newlyLeft(p *Pass, told *Told, before func() Status) (warnings []Warning) {
	if len(p.Left) == 0 && (told.left == nil || p.Over) {
		return nil
	}
	if told.left == nil {
		condition := find(before(), a.Prefix+LeftBehind)
		message, _ := condition["message"].(string)
		told.left = &message
	}
	messages := p.leftMessages()
	for i, message := range messages {
		if !strings.Contains(*told.left, message) {
			warnings = append(warnings, p.Left[i])
		}
	}
	told.left = new(strings.Join(messages, separator))
	return warnings
}

func (s Subject) reference() runtime.Object {
	if s.Kind.Empty() {
		return nil
	}
	return &corev1.ObjectReference{APIVersion: s.Kind.GroupVersion().String(), Kind: s.Kind.Kind, Namespace: s.Key.Namespace, Name: s.Key.Name}
}
