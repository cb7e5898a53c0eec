// Package dependent holds the kinds of node that a workflow's graph is made of.
//
//   - [Object] is one Kubernetes object that the primary owns, and [Set] any number of them.
//   - [Manifests] is objects of any kinds, such as a vendor's YAML.
//   - [Ref] and [Refs] are objects that someone else owns.
//   - [Patch] is some fields on such objects.
//   - [Value] is computed from the primary and from other dependents.
//   - [External] is something outside Kubernetes.
//   - [Task] is work that runs to completion once per key.
//
// Each is a plain struct with a usable zero value, safe to copy until it is added
// to a workflow. None holds state of any one primary. To write a kind of your
// own, implement [Dependent]. With [Traits] it can have all that Ref, Value, External
// and Task have: those are written on the exported API alone.
//
// # Functions
//
// The functions in these structs are given the primary without its status or the
// workflow's state, and read their ancestors through Get and Lookup. All of that
// is shared, and must not be changed. A function is called again when one of those
// inputs or the dependent's own objects change, and for a retry, a poll, the schedule's
// Interval or a watch of your own; see also [Options] and [Scope.RecheckAfter].
//
// Any of them may return [Wait] for "not yet", or a reconcile.TerminalError for
// what no retry can mend. Any other error, or a panic, fails that dependent, and
// it is retried with backoff.
package dependent

import (
	"fmt"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/pass"
	"github.com/espalier/espalier/internal/report"
)

// Dependent is a node of the graph of a primary of type P. Implement it on a
// pointer: that is how Get and the builder's edges tell dependents apart.
//
// For one primary at most one method runs at a time, except that Inspect may run
// beside Converge. For different primaries they run concurrently.
type Dependent[P client.Object] interface {
	// Declare checks the dependent's fields, once for each workflow that is built
	// from it. An error reads after its name: "has no Desired".
	Declare(site *Site) (Declaration[P], error)
	// Converge makes the dependent what it should be. It returns nil if it is
	// ready. After a [Wait] or an error it is called again, with backoff.
	Converge(s *Scope, primary P) error
	// Inspect is Converge without any change. It is called for a dependent that
	// is held, or that is read by a descendant's Remove or by the status hook.
	// A Wait with nothing provided says that the dependent does not exist.
	Inspect(s *Scope, primary P) error
	// Remove returns nil once the dependent is gone. It is also called for one
	// that never existed, and never for one that is retained.
	Remove(s *Scope, primary P) error
}

// Declaration is what a workflow needs to know of a dependent before it runs.
type Declaration[P client.Object] struct {
	// When, Hold and Retain are as in [Object]. Each may be nil.
	When   func(P) (bool, error)
	Hold   func(P) (bool, error)
	Retain func(P) bool
	// Finalize puts a finalizer on the primary before the first Converge, so that
	// Remove is called when the primary is deleted.
	Finalize bool
	Options
}

// Options are the settings that every kind of dependent has.
type Options struct {
	// Volatile says that the functions look at more than their inputs. They then
	// run in every pass, and a Ready that waits is polled.
	Volatile bool
	// Timeout bounds each call of a function; zero means the workflow's. The
	// scope's context ends at that time. A function that ignores it is abandoned
	// a second later, and none is called again for that primary until it returns.
	Timeout time.Duration
	// WaitTimeout, if set, is how long the dependent may wait, to be ready or to
	// be removed, before the primary's status says that it timed out. It goes on
	// waiting. A change of the primary starts the time again.
	WaitTimeout time.Duration
	// MaxConcurrentCalls, if set, caps how many primaries run the dependent at once.
	// The passes of the others go on without it, and come back in turn.
	MaxConcurrentCalls int
	// Immediate lets its changes through without a slot in a rollout, and in an Each
	// without its item's turn. It is for what is harmless, or what others wait for.
	Immediate bool

	// Wake names primaries for which the dependent should run again now. No other
	// dependent may receive from the same channel.
	Wake <-chan client.ObjectKey
	// Rules are the permissions that the functions need for requests of their own.
	Rules []rbacv1.PolicyRule
}

// Site is where a dependent is being added.
type Site pass.Site

// Workflow returns the name of the workflow.
func (s *Site) Workflow() string { return s.inner().Managers()[0] }

// Name returns the name of the dependent, with that of its group in front. That of an Each's member has no key in it.
func (s *Site) Name() string { return s.inner().Name() }

func (s *Site) inner() *pass.Site { return (*pass.Site)(s) }

// Wait returns the error that means "not yet". The dependent is Waiting, with
// the formatted text as its reason in the primary's status. Keep that text the
// same while nothing changes, or status is written on every poll.
func Wait(format string, args ...any) error {
	return &report.Wait{Reason: fmt.Sprintf(format, args...)}
}

// IsWait reports whether err is, or wraps, the result of [Wait]. One that is joined
// with a failure, or marked as terminal, does not count.
func IsWait(err error) bool { return report.AsWait(err) != nil }
