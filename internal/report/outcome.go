// Package report holds what a pass did and found, as data, and makes the primary's
// conditions, Events and log lines of it. It does not know how any of that came about.
package report

import (
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/kinds"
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

// StateNames has the name of each State.
var StateNames = []string{"", "Ready", "Waiting", "Failed", "Blocked", "Removing", "Absent", "Held"}

func (s State) String() string { return StateNames[s] }

// Pending says what a node's change is held back for, if it is.
type Pending uint8

// The gates at which a change can wait.
const (
	ForAncestor Pending = iota + 1
	ForSlot
	ForTurn
)

// Verdict is the part of an outcome that holds for as long as the node's inputs do.
type Verdict struct {
	State    State
	Ready    bool // as State, or Held and ready
	Terminal bool
	Written  bool // descendants can read the node
	Pending  Pending
	Reason   string
	Err      error // the failure or the Wait
}

// Outcome is how a node ended in one pass.
type Outcome struct {
	Name string
	Verdict
	// Ran is false if no function of the node was called.
	Ran     bool
	Overdue bool
	// Unknown is true if a dry run could not tell how the node would end.
	Unknown   bool
	BlockedBy []string
	Changes   []Change
	Took      time.Duration
	MatchHits int // comparisons that the match memo saved
	// Desired is set only by a pass that renders. They are not marked as ours.
	Desired []*unstructured.Unstructured
}

// Settled reports whether the node holds nothing up.
func (o *Outcome) Settled() bool { return o.Ready || o.State == Absent }

// Failure returns the error of a node that has failed, or nil.
func (o *Outcome) Failure() error {
	if o.State != Failed {
		return nil
	}
	return o.Err
}

// Subject is what a change or an error is about.
type Subject struct {
	Kind schema.GroupVersionKind // empty outside Kubernetes
	Key  client.ObjectKey
}

func (s Subject) String() string {
	if s.Kind.Empty() {
		return fmt.Sprintf("%q", s.Key.Name)
	}
	return kinds.Describe(s.Kind.Kind, s.Key)
}

// Change is one thing that a pass did.
type Change struct {
	Action string
	Subject
	Drift     string // what someone else had done, if the change undid it
	Recreate  bool   // a deletion makes way for a replacement
	Contested bool   // it is a round of a fight, which has no Drift
}

func (c Change) String() string { return c.Action + " " + c.Subject.String() }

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

// Event is one that a function of the author's has asked for.
type Event struct{ Dependent, Type, Reason, Note string }

// LeftBehind is the reason of a Warning about something that stays and may not be meant to.
const LeftBehind = "LeftBehind"

// Result sums up the outcomes of a pass, for metrics and traces.
type Result string

// The results of a pass.
const (
	AllSettled  Result = "ready"
	SomeWaiting Result = "waiting"
	SomeFailed  Result = "failed"
)

// Pass is all that there is to say of one pass.
type Pass struct {
	// Outcomes has every dependent in the order of declaration, then whatever else has news.
	Outcomes []*Outcome
	Warnings []Warning
	// Left lists what stays although no dependent wants it, for as long as it does.
	Left []Warning
	// Off reports whether a dependent or a group is switched off.
	Off        func(name string) bool
	Generation int64
	// NextPass is the time until another is due, or 0 if none is.
	NextPass time.Duration

	Rollout          Rollout
	Deleting, Paused bool
	// Over is true if the primary has been released, or has changed under the pass. Its
	// conditions then say nothing new, but what the pass did is still told.
	Over bool
}

// Ready reports whether every outcome is settled and the primary is not being deleted.
func (p *Pass) Ready() bool { return !p.Deleting && allSettled(p.Outcomes) }

func allSettled(outcomes []*Outcome) bool {
	for _, o := range outcomes {
		if !o.Settled() {
			return false
		}
	}
	return true
}
