package workflow

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/report"
)

// State is how a dependent ended a pass.
type State string

// The states of a dependent.
const (
	// Ready means that it is as declared, and works.
	Ready State = "Ready"
	// Waiting means that it is not ready yet.
	Waiting State = "Waiting"
	// Failed means that one of its functions or requests failed.
	Failed State = "Failed"
	// Blocked means that its edges did not let it start, or be removed.
	Blocked State = "Blocked"
	// Removing means that it, or an object that it no longer wants, has not gone yet.
	Removing State = "Removing"
	// Absent means that it is switched off and gone, or retained, or that its
	// optional kind is not served.
	Absent State = "Absent"
	// Held means that it was left untouched: by a Hold, or since its change waits for a slot or a turn.
	Held State = "Held"
)

func (s State) inner() report.State {
	return report.State(max(0, slices.Index(report.StateNames, string(s))))
}

// Action is what a pass did to something.
type Action string

// The actions of a pass. Ran and Undone are for a task's key.
const (
	Created Action = report.Created
	Updated Action = report.Updated
	Deleted Action = report.Deleted
	Ran     Action = report.Ran
	Undone  Action = report.Undone
)

var verbs = map[Action]string{Created: "create", Updated: "update", Deleted: "delete", Ran: "run", Undone: "undo"}

// Verb gives the action as a plan and the test kit name it: "create" for Created.
func (a Action) Verb() string { return verbs[a] }

// Change is one thing that a pass did.
type Change struct {
	// Action is what was done.
	Action Action
	// Kind is empty for an External or a Task, whose ID or key is then Key's name.
	Kind schema.GroupVersionKind
	// Key names the object.
	Key client.ObjectKey
	// Drift says what someone else had done, if the change repaired that.
	Drift string
	// Recreate is true of a deletion that makes way for a replacement.
	Recreate bool
	// Diff is set by [Workflow.Plan], for people to read. It shows no Secret's values.
	Diff string
}

// String gives the change as "Created Deployment shop/web".
func (c Change) String() string { return string(c.Action) + " " + c.subject() }

func (c Change) subject() string { return report.Subject{Kind: c.Kind, Key: c.Key}.String() }

// Outcome is how one dependent ended a pass.
type Outcome struct {
	// Name has its groups' names in front, and in an [Each] its item's key, as in "Pools[hot].Nodes".
	Name string
	// State is how it ended.
	State State
	// Reason says why, for any state that needs it.
	Reason string
	// Settled is true if the dependent holds nothing up: it is Ready, Absent, or
	// Held and ready.
	Settled bool
	// BlockedBy names the neighbours that a Blocked dependent waits for.
	BlockedBy []string
	// Err is the error of a Failed dependent.
	Err error
	// TimedOut is true if it has waited for longer than its WaitTimeout.
	TimedOut bool
	// Unknown is true if [Workflow.Plan] left out a step that decides how it would end.
	Unknown bool
	// Pending is true if it has a change that waits: for a slot in a [Rollout], for its item's turn in an [Each], or for an ancestor's.
	Pending bool
	// Changes lists what the pass did for the dependent, in order.
	Changes []Change
}

// Event is one that a function has sent through its Scope.
type Event struct {
	// Dependent is the name of the function's dependent, or "Status hook".
	Dependent string
	// Type, Reason and Note are the Event's.
	Type, Reason, Note string
}

// Result is what one pass did and found.
type Result struct {
	// Ready is true if every outcome is settled and the primary is not being deleted.
	Ready bool
	// Outcomes has each dependent, in the order of declaration. After them come
	// "Retired <Kind>" and "Status hook", when there is something to say of those.
	Outcomes []Outcome
	// RequeueAfter is the time until the next pass is due, or 0 if none is.
	RequeueAfter time.Duration
	// Paused is true if the annotation or the workflow's [Hold] holds every dependent.
	// The primary may then be Ready although its spec has not been applied.
	Paused bool
	// NeedsSlot is true if changes wait for a slot in a [Rollout], and in a plan if they would have to ask for one.
	NeedsSlot bool
	// HasSlot is true if the primary has one.
	HasSlot bool
	// Events is set by [Reconciler.Run]. Without a manager they are only listed here.
	Events []Event
}

func resultOf(p *report.Pass) Result {
	result := Result{Ready: p.Ready(), RequeueAfter: p.NextPass, Paused: p.Paused, NeedsSlot: p.Rollout.Waits(), HasSlot: p.Rollout.Holds()}
	for _, o := range p.Outcomes {
		result.Outcomes = append(result.Outcomes, outcomeOf(o))
	}
	return result
}

func outcomeOf(o *report.Outcome) Outcome {
	outcome := Outcome{
		Name: o.Name, State: State(o.State.String()), Reason: o.Reason, Settled: o.Settled(),
		BlockedBy: o.BlockedBy, Err: o.Failure(), TimedOut: o.Overdue, Unknown: o.Unknown, Pending: o.Pending != 0,
	}
	for _, c := range o.Changes {
		outcome.Changes = append(outcome.Changes, Change{
			Action: Action(c.Action), Kind: c.Kind, Key: c.Key, Drift: c.Drift, Recreate: c.Recreate,
		})
	}
	return outcome
}

// Of returns the outcome of the named dependent. Its State is empty if there is none.
func (r Result) Of(name string) Outcome {
	if i := slices.IndexFunc(r.Outcomes, func(o Outcome) bool { return o.Name == name }); i >= 0 {
		return r.Outcomes[i]
	}
	return Outcome{Name: name}
}

// Err joins the errors of the Failed dependents, each behind its name.
func (r Result) Err() error {
	var errs []error
	for _, o := range r.Outcomes {
		if o.Err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", o.Name, o.Err))
		}
	}
	return errors.Join(errs...)
}
