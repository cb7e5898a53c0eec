package dependent

import (
	"context"
	"fmt"
	"time"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/espalier/espalier/internal/pass"
)

// Scope is one dependent's part in one pass. It is valid until the function that
// was given it returns.
//
// A Get or Lookup that cannot be answered ends that function at once and fails
// its dependent. So call them on the function's own goroutine.
type Scope pass.Handle

func (s *Scope) inner() *pass.Scope { return (*pass.Handle)(s).Scope() }

func scopeOf(s *pass.Scope) *Scope { return (*Scope)(s.Handle()) }

// Context returns the pass's context, with the deadline of the current call. If the
// workflow is traced, it has the span of the dependent.
func (s *Scope) Context() context.Context { return s.inner().Context() }

// Logger returns the pass's logger, with the dependent's name.
func (s *Scope) Logger() logr.Logger {
	return log.FromContext(s.Context(), "dependent", s.inner().Name)
}

// RecheckAfter runs this dependent again after d even if no input changes, as
// for a certificate that will expire. The shortest time asked for holds.
func (s *Scope) RecheckAfter(d time.Duration) { s.inner().RecheckAfter(d) }

// Client returns the pass's client, for a function that makes requests of its own, as
// a Task may. Its reads are live, and in a dry run it changes nothing. What is read
// through it is no input of the dependent; a [Ref] is. Declare the [Options].Rules.
func (s *Scope) Client() client.Client {
	cluster := s.inner().Pass.Primary.Cluster
	return liveClient{cluster.Client(), cluster.Live()}
}

type liveClient struct {
	client.Client
	live client.Reader
}

func (c liveClient) Get(ctx context.Context, key client.ObjectKey, obj client.Object, options ...client.GetOption) error {
	return c.live.Get(ctx, key, obj, options...)
}

func (c liveClient) List(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
	return c.live.List(ctx, list, options...)
}

// Eventf sends an Event about the primary when the pass ends. The type is Normal or Warning, and the
// reason one word. The values of the primary's Secrets are hidden, and a dry run sends nothing.
//
// A function may call it every time it runs. An Event that the dependent's last run had too is not
// sent again, unless this run has changed something. Nor is any sent by a first pass that writes nothing.
func (s *Scope) Eventf(eventType, reason, format string, args ...any) {
	s.inner().Event(eventType, reason, fmt.Sprintf(format, args...))
}

// DryRun reports whether the pass only plans or renders. A function that changes
// something, although its kind does not expect it to, must then refrain.
func (s *Scope) DryRun() bool { return !s.inner().Mode().Writes() }

// Provide gives a value to the descendants of a kind of your own, from its
// Converge or Inspect. It also marks the dependent as written, so that those
// which only use it can start. The value must not be changed afterwards.
func Provide[V any](s *Scope, value V) { s.inner().Provide(value) }

// Provided returns what an ancestor gave to [Provide], or false if it is absent.
// It is what the Get and Lookup of a kind of your own call.
func Provided[V any, P client.Object](s *Scope, from Dependent[P]) (V, bool) {
	_, value, found := provided[V](s, from)
	return value, found
}

// Required is [Provided] for a Get. It fails the caller if the ancestor is absent.
func Required[V any, P client.Object](s *Scope, from Dependent[P]) V {
	name, value, found := provided[V](s, from)
	if !found {
		absent(s, name)
	}
	return value
}

func provided[V any](s *Scope, from any) (name string, _ V, found bool) {
	name, value, found := (*pass.Handle)(s).Read(from)
	typed, fits := value.(V)
	if value != nil && !fits {
		s.inner().Interrupt(fmt.Errorf("it reads %s as %T, which is not what that provides", name, typed))
	}
	return name, typed, found
}

func absent(s *Scope, name string) {
	s.Missing()
	s.inner().Interrupt(fmt.Errorf("it needs %s, which does not exist; use Lookup for what may be absent", name))
}

func typed[T client.Object](objects []client.Object) []T {
	out := make([]T, len(objects))
	for i, obj := range objects {
		out[i] = obj.(T)
	}
	return out
}

func first[T any](list []T) (_ T, found bool) {
	if len(list) == 0 {
		var none T
		return none, false
	}
	return list[0], true
}
