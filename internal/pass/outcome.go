package pass

import (
	"errors"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// State is how a node ended. Package workflow documents the values.
type State uint8

// The states of a node. The zero value means that it has not ended.
const (
	Ready State = iota + 1
	Waiting
	Failed
	Blocked
	Removing
	Absent
	Held
)

// verdict is the part of an outcome that a memo can give again.
type verdict struct {
	State    State
	Ready    bool // as State, or Held and ready
	Terminal bool
	written  bool // descendants can read the node
	Reason   string
	Err      error // nil unless State is Failed
}

// Outcome is how a node ended in one pass.
type Outcome struct {
	verdict
	// Ran is false if no function of the node was called.
	Ran       bool
	Overdue   bool
	BlockedBy []string
	Changes   []Change
	Took      time.Duration
	MatchHits int // comparisons that the match memo saved

	// Unknown is true if a preview could not tell how the node would end.
	Unknown bool
	// Desired is set only by a pass that renders. They are not marked as ours.
	Desired []*unstructured.Unstructured
}

// Settled reports whether the node holds nothing up.
func (o *Outcome) Settled() bool { return o.Ready || o.State == Absent }

// Change is one thing that a pass did.
type Change struct {
	Action   string
	Kind     schema.GroupVersionKind // empty outside Kubernetes
	Key      client.ObjectKey
	Drift    string // what someone else had done, if the change undid it
	Recreate bool   // a deletion makes way for a replacement
}

// The actions of a Change. Package workflow documents them.
const (
	Created = "Created"
	Updated = "Updated"
	Deleted = "Deleted"
	Ran     = "Ran"
	Undone  = "Undone"
)

// Warning is something that deserves an Event but changes no state.
type Warning struct{ Dependent, Reason, Message string }

// LeftBehind is the reason of a Warning about something that stays and may not be meant to.
const LeftBehind = "LeftBehind"

// Wait is the error of a node that is not done yet.
type Wait struct {
	Reason string
	// Watched is true if an event will say when to look again.
	Watched bool
	// Absent is true if the node may stay as it is: its optional kind is not served.
	Absent bool
}

func (w *Wait) Error() string { return w.Reason }

// AsWait returns the Wait that err wraps, unless err holds a failure as well.
func AsWait(err error) *Wait {
	if IsTerminal(err) {
		return nil
	}
	switch err := err.(type) { //nolint:errorlint // every branch of a joined error must be a Wait, which errors.As cannot tell
	case *Wait:
		return err
	case interface{ Unwrap() error }:
		return AsWait(err.Unwrap())
	case interface{ Unwrap() []error }:
		var first *Wait
		for _, branch := range err.Unwrap() {
			wait := AsWait(branch)
			if wait == nil {
				return nil
			}
			if first == nil || first.Watched && !wait.Watched {
				first = wait
			}
		}
		return first
	}
	return nil
}

var errTerminal = reconcile.TerminalError(nil)

// IsTerminal reports whether no retry can mend err.
func IsTerminal(err error) bool { return errors.Is(err, errTerminal) }

func reasonOf(err error) string { return strings.ReplaceAll(err.Error(), "terminal error: ", "") }

// Reworded returns an error that reads as text and is otherwise err.
func Reworded(err error, text string) error { return &reworded{err, text} }

type reworded struct {
	err  error
	text string
}

func (r *reworded) Error() string { return r.text }
func (r *reworded) Unwrap() error { return r.err }
