package pass

import (
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/espalier/espalier/internal/eventsource"
	"github.com/espalier/espalier/internal/stamp"
)

// Handle is a step with no exported field, for dependent.Scope to be defined as.
type Handle struct{ step *Step }

// Step returns the step behind the handle.
func (h *Handle) Step() *Step { return h.step }

// Handle returns the handle of a step that is running.
func (s *Step) Handle() *Handle { return &s.handle }

// Name returns the node's name.
func (s *Step) Name() string { return s.node.Name }

// Primary returns the primary as dependents see it.
func (s *Step) Primary() client.Object { return s.view }

// Owner returns the workflow and the primary that the step acts for.
func (s *Step) Owner() stamp.Owner { return s.pass.owner }

// Hub returns the step's connection to the cluster.
func (s *Step) Hub() *eventsource.Hub { return s.pass.Hub }

// Now returns the time on the workflow's clock.
func (s *Step) Now() time.Time { return s.pass.Clock.Now() }

// Backoff returns the workflow's delay for an attempt, counted from 0.
func (s *Step) Backoff(attempt int) time.Duration { return s.pass.Backoff(attempt) }

// Terminating reports whether the step is part of the primary's deletion.
func (s *Step) Terminating() bool { return s.pass.terminating }

// Stray reports whether the step is for objects whose dependent has left the code.
func (s *Step) Stray() bool { return s.node.Role == Strays }

// Retries counts the retries that the step's last error has had, before this run.
func (s *Step) Retries() int { return int(s.before.attempts) }

// Peeking reports whether only the node's value is wanted, and not its readiness.
func (s *Step) Peeking() bool { return s.mode == peeking }

// Volatile reports whether the node's functions look at more than their inputs.
func (s *Step) Volatile() bool { return s.node.Volatile }

// ReapplyDue reports whether it is time to write even what matches.
func (s *Step) ReapplyDue() bool { return s.memo.reapply.reached(s.pass.began) }

// SameCause reports whether, its own objects aside, the step has the inputs of
// its last run. It is valid once the step has read all that it will.
func (s *Step) SameCause() bool {
	return !s.byEvent && !s.node.Volatile && s.SameKnownCause()
}

// SameKnownCause is SameCause for just the inputs that a memo can see.
func (s *Step) SameKnownCause() bool { return s.before.outside == s.outside(s.memo.reads) }

// Drifted reports whether the step was ready with the inputs that it has now, so
// that whatever it must change was changed by someone else.
func (s *Step) Drifted() bool { return s.before.Ready && s.SameKnownCause() }

// Watched marks a Wait as one that an event will end, unless the node is volatile.
func (s *Step) Watched(err error) error {
	if AsWait(err) == nil {
		return err
	}
	return &Wait{Reason: err.Error(), Watched: !s.node.Volatile}
}

// Private returns what the kind kept from its last run.
func (s *Step) Private() any { return s.memo.private }

// SetPrivate keeps something for the kind's next run. It must not be changed afterwards.
func (s *Step) SetPrivate(v any) { s.memo.private = v }

// HasLeftovers asks for the node's Prune to be called when that is safe.
func (s *Step) HasLeftovers() { s.memo.leftovers = true }

// Explain gives the reason for an outcome that is no error.
func (s *Step) Explain(reason string) { s.memo.Reason = reason }

// Unwatched says that, without informers, the outcome cannot be reused.
func (s *Step) Unwatched() { s.memo.unwatched = true }

// RecheckAfter runs the node again after d, whatever its inputs do.
func (s *Step) RecheckAfter(d time.Duration) {
	if d <= 0 {
		d = s.pass.Backoff(0)
	}
	defer s.lock()()
	s.memo.due, s.memo.polled = earlier(s.memo.due, s.pass.now().add(d)), true
}

// Did adds a change to the step's outcome.
func (s *Step) Did(change Change) { s.Changes = append(s.Changes, change) }

// Warn logs a warning and has it sent as an Event.
func (s *Step) Warn(reason, message string) { s.pass.warn(s.node.Name, reason, message) }

// Warn is [Step.Warn] for the pass as a whole.
func (p *Pass) Warn(w Warning) { p.warn(w.Dependent, w.Reason, w.Message) }

func (p *Pass) warn(dependent, reason, message string) {
	log.FromContext(p.ctx).Info("Warning: "+message, "dependent", dependent)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.warnings = append(p.warnings, Warning{dependent, reason, message})
}
