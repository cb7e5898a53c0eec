package dependent

import (
	"cmp"
	"fmt"
	"regexp"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/cluster"
	"github.com/espalier/espalier/internal/content"
	"github.com/espalier/espalier/internal/engine"
	"github.com/espalier/espalier/internal/member"
	"github.com/espalier/espalier/internal/report"
)

// This file has the steps that a kind with [Traits] is made of.

// Call runs one function of the author's under the dependent's Timeout. It turns a panic into an
// error, and hides the values of Secrets in that error. Messages know the function by name.
func Call[T any](s *Scope, name string, fn func() (T, error)) (T, error) {
	return engine.Call(s.inner().Run, name, fn)
}

// Observe is [Call] for a function that looks at something outside Kubernetes.
// The command render has nothing to look at, and gets a [Wait] in its place.
func Observe[T any](s *Scope, fn func() (T, error)) (observed T, _ error) {
	if s.inner().Mode() == cluster.Offline {
		return observed, s.inner().Unknowable("it is outside Kubernetes")
	}
	defer s.inner().Saw()
	return Call(s, "Observe", fn)
}

// Action is a kind of change that [Scope.Act] makes. It is also the name of the function that makes it.
type Action string

// The actions. Create, Update and Delete are for a thing, and Run and Undo for work.
const (
	Create Action = "Create"
	Update Action = "Update"
	Delete Action = "Delete"
	Run    Action = "Run"
	Undo   Action = "Undo"
)

var actions = map[Action]struct {
	done           string
	repairs, loses bool
	skipped        string // for a dry run, with the action and the subject
}{
	Create: {report.Created, true, false, "what follows its %[1]s cannot be known before"},
	Update: {report.Updated, true, false, "what follows its %[1]s cannot be known before"},
	Delete: {report.Deleted, false, true, "what follows its %[1]s cannot be known before"},
	Run:    {report.Ran, false, false, "it has to run for %[2]q"},
	Undo:   {report.Undone, false, true, "it has to undo %[2]q"},
}

// Act makes one change outside Kubernetes, by a [Call] of fn. If that returns nil, the change is
// recorded in the pass's result, the log and the metrics. The subject is an ID or a key, and must not be secret.
//
// Before a Delete or an Undo the primary is read live, and must still be what the pass ran for.
// In a dry run the change is only recorded, and Act returns a [Wait]. So it does, with nothing recorded, for
// a change that must wait for its turn; see [Scope.Admit].
func (s *Scope) Act(action Action, subject string, fn func() error) error {
	inner := s.inner()
	if actions[action].done == "" {
		return cmp.Or(inner.MayChange(), report.Terminal("it acts with the unknown action %q", action))
	}
	switch err := s.admit(action, nil); {
	case err != nil:
		return err
	case s.DryRun():
		s.Record(action, subject)
		return inner.Unknowable(fmt.Sprintf(actions[action].skipped, action, subject))
	case actions[action].loses:
		if err := inner.Confirm(); err != nil {
			return err
		}
	default: // another replica may have deleted the thing, or ended the work
		if err := inner.Pass.Primary.ConfirmHandover(); err != nil {
			return err
		}
	}
	if err := inner.Change(string(action), fn); err != nil {
		return err
	}
	s.Record(action, subject)
	return nil
}

// Admit asks whether a change may be made now, or must wait for a slot in a rollout or for its item's turn
// in an Each. Return its error as it is. A Create never waits, nor does an Update that is a repair; see [Scope.Wants].
// Once any other action than Create is admitted, so are all later changes in this call of the method.
//
// [Scope.Act] asks by itself. Call Admit before it if you store state first, or have a works function.
//
// works, which may be nil, returns nil if the thing works as it is. A broken thing is changed without a slot.
// If works calls [Provide], descendants go on with that value while the change waits. If not, their changes wait too.
func (s *Scope) Admit(action Action, works func() error) error {
	err := s.admit(action, works)
	if err == nil && action != Create {
		s.inner().AdmitRest()
	}
	return err
}

// Wants tells a repair of drift from a change. Call it in each Converge, before any act, with a text that
// stands for what is desired. An Update is a repair if the dependent has already called [Provide] for the same
// text, in this process.
//
// Without Wants, an Update is a repair only if the inputs are unchanged, no event has made the dependent
// run, and it is not Volatile.
func (s *Scope) Wants(text string) {
	defer s.inner().Lock()()
	s.inner().Wants(content.HashTexts(1, text))
}

func (s *Scope) admit(action Action, works func() error) error {
	inner := s.inner()
	if err := inner.MayChange(); err != nil {
		return err
	}
	if action == Create || actions[action].repairs && inner.Repairs() {
		return inner.AdmitAtOnce()
	}
	_, err := inner.Admit(works)
	return err
}

// Record records a change as [Scope.Act] does, for one that has come about in another way.
func (s *Scope) Record(action Action, subject string) {
	inner := s.inner()
	defer inner.Lock()()
	change := report.Change{Action: actions[action].done, Subject: report.Subject{Key: client.ObjectKey{Name: subject}}}
	if actions[action].repairs && inner.Drifted() {
		change.Drift = "it was changed or deleted"
	}
	inner.Changes = append(inner.Changes, change)
}

// Finalize puts the workflow's finalizer on the primary, so that Remove is called when that is
// deleted. Call it before the first change that would otherwise be left behind.
func (s *Scope) Finalize() error { return s.inner().Finalize() }

// Marks returns the texts that say whose a thing outside Kubernetes is: the one to put on it, and
// then those from before the workflow was renamed. They have no UID, so that a thing that was
// retained is taken up by a primary of the same name.
func (s *Scope) Marks() (marks []string) {
	owner, name := s.inner().Pass.Primary.Owner, s.inner().Name
	if each, key, rest, _ := member.Split(name); s.inner().IsMember() {
		if !plainKey.MatchString(key) {
			key = "-" + Hash(key)
		}
		name = each + "/" + key + "/" + rest[1:]
	}
	for _, workflow := range owner.Managers {
		marks = append(marks, fmt.Sprintf("espalier/%s/%s/%s/%s/%s",
			workflow, owner.Primary.GroupKind(), owner.Primary.Namespace, owner.Primary.Name, name))
	}
	return marks
}

var plainKey = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]*$`)

// Retained reports whether the dependent must be kept. The workflow then calls neither Remove nor
// Prune. Check it in a Remove that another kind may call, as one that embeds yours would.
func (s *Scope) Retained() (bool, error) {
	retained, _, err := s.inner().Retained()
	return retained, err
}

// NeedsPruning asks for the Prune of the dependent's [Traits] to be called when that is safe.
func (s *Scope) NeedsPruning() {
	defer s.inner().Lock()()
	s.inner().Leftovers(true)
}

// Now returns the time by the workflow's clock, which a test can move.
func (s *Scope) Now() time.Time { return s.inner().Pass.Engine.Clock.Now() }

// Deleting reports whether the primary is being deleted.
func (s *Scope) Deleting() bool { return s.inner().Pass.Primary.Deleting }

// ValueOnly reports whether Inspect has been called just for the dependent's value,
// so that it need not judge readiness.
func (s *Scope) ValueOnly() bool { return s.inner().Peeking() }

// Missing says that what the dependent stands for does not exist. A descendant
// that is being removed then knows that it is no use to wait for it.
func (s *Scope) Missing() { s.inner().Missing() }

// Explain sets the reason in the outcome of a method that returns nil, such as "it is optional".
func (s *Scope) Explain(reason string) {
	defer s.inner().Lock()()
	s.inner().Explain(reason)
}

// NoPoll marks a [Wait] as one that an event will end: a change of the primary, or of something
// that the dependent owns or watches. It returns any other error as it is.
func (s *Scope) NoPoll(err error) error { return s.inner().Watched(err) }

// Join makes one error of several, any of which may be nil. It names the first
// three, and is a [Wait] only if all of them are.
func Join(errs ...error) error { return report.Summarize(append([]error(nil), errs...)) }
