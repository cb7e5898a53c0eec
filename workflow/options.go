package workflow

import (
	"time"

	"go.opentelemetry.io/otel/trace"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/workflow/schedule"
)

// Option is part of a workflow's declaration.
type Option func(*settings)

type settings struct {
	previousManagers []string
	selector         labels.Selector
	orderedDeletion  bool
	retired          []client.Object
	retiredNames     []string
	stateField       *string
	hooks            []any // each a hook of some primary type, which Build checks
	conditionPrefix  string
	primaryKind      schema.GroupVersionKind
	timeout          time.Duration

	finalizer          *string
	previousFinalizers []string
	holds              []any // each a func(P) (bool, error) of some primary type
	customGeneration   bool
}

type hook[P client.Object] func(*dependent.Scope, P, Result) error

// Status sets the hook that fills in the author's own status fields. It gets a copy
// of the primary to change, and the pass's result. It may Lookup any dependent. It
// runs again when an outcome or the primary has changed, and its fields are written
// together with the conditions. If it fails, they keep their values and Ready says why.
func Status[P client.Object](fill func(s *dependent.Scope, primary P, result Result) error) Option {
	return func(s *settings) { s.hooks = append(s.hooks, hook[P](fill)) }
}

// PreviousManagers names the field managers under which earlier versions of the
// operator wrote its objects, or an earlier name of this workflow. Their fields
// become the workflow's, so that those it no longer sets are removed.
func PreviousManagers(names ...string) Option {
	return func(s *settings) { s.previousManagers = append(s.previousManagers, names...) }
}

// Finalizer names the workflow's finalizer, in place of "espalier.dev/<name>", and puts it on every
// primary, whether or not a dependent needs it. Give it the name that an earlier operator used:
// that one can then finish a deletion after a rollback.
func Finalizer(name string) Option {
	return func(s *settings) { s.finalizer = &name }
}

// PreviousFinalizers names finalizers that earlier versions of the operator put on its primaries.
// They count as the workflow's own. On a primary that is being deleted they are removed after its
// dependents, and on any other they are replaced by the current name.
func PreviousFinalizers(names ...string) Option {
	return func(s *settings) { s.previousFinalizers = append(s.previousFinalizers, names...) }
}

// Hold pauses a primary while it returns true, as the annotation espalier.dev/paused does, which
// goes on working. It is for an operator that has a pause label of its own. An error changes nothing either.
func Hold[P client.Object](paused func(P) (bool, error)) Option {
	return func(s *settings) { s.holds = append(s.holds, paused) }
}

// CustomObservedGeneration leaves status.observedGeneration to the [Status] hook, for an operator
// in which it means something else than "last seen". The conditions still have their own.
func CustomObservedGeneration() Option {
	return func(s *settings) { s.customGeneration = true }
}

// Selector limits the workflow to the primaries whose labels match. One that
// stops matching is left as it is, but its deletion is still finished.
func Selector(selector labels.Selector) Option {
	return func(s *settings) { s.selector = selector }
}

// OrderedDeletion removes a deleted primary's dependents leaves first, behind a
// finalizer, and not all at once through the garbage collector.
func OrderedDeletion() Option {
	return func(s *settings) { s.orderedDeletion = true }
}

// Retired names kinds that no dependent owns any more, by an empty object of each,
// so that the objects left by earlier versions are found and pruned. It also gives up
// all objects of those kinds that [RetiredDependents] could give up by name.
func Retired(kinds ...client.Object) Option {
	return func(s *settings) { s.retired = append(s.retired, kinds...) }
}

// RetiredDependents names dependents or groups that have left the code for good. Without it, a
// build that does not know a dependent keeps its create-once objects, volume claims, Namespaces
// and CRDs until the primary is deleted, since it may be a rollback. Their kind must still be
// owned by some dependent, or be [Retired].
func RetiredDependents(names ...string) Option {
	return func(s *settings) { s.retiredNames = append(s.retiredNames, names...) }
}

// StateInStatus keeps a copy of the workflow's state in the string field of the primary's status
// that has this JSON name. The state is an annotation, which a tool that replaces the primary
// wipes. A running operator puts it back from memory; the copy serves when none was running.
func StateInStatus(field string) Option {
	return func(s *settings) { s.stateField = &field }
}

// ConditionPrefix is for a second workflow on the same primaries. Its conditions
// become "<prefix>Ready" and so on, and it leaves observedGeneration to the first.
func ConditionPrefix(prefix string) Option {
	return func(s *settings) { s.conditionPrefix = prefix }
}

// PrimaryKind gives the kind of a primary of type *unstructured.Unstructured.
func PrimaryKind(kind schema.GroupVersionKind) Option {
	return func(s *settings) { s.primaryKind = kind }
}

// Timeout bounds each call of a function whose dependent sets no Timeout of its
// own. The default is a minute.
func Timeout(d time.Duration) Option {
	return func(s *settings) { s.timeout = d }
}

// SetupOption says how a workflow is run.
type SetupOption func(*setup)

type setup struct {
	schedule any // schedule.Options of some primary type, which is checked
	rollout  any // RolloutOptions of some primary type, or nil
	reapply  time.Duration
	writes   int
	clock    clock.PassiveClock
	traces   trace.TracerProvider
	watches  []func(cache.Cache) source.Source
}

func setupOf(options []SetupOption) (s setup) {
	for _, option := range options {
		if option != nil {
			option(&s)
		}
	}
	return s
}

// Schedule sets concurrency and pacing. Its Backoff spaces each dependent's polls
// and retries. A pass at its Interval calls every function afresh. Its other fields are
// for [Workflow.SetupWithManager] alone: give a controller of your own to package schedule.
func Schedule[P client.Object](options schedule.Options[P]) SetupOption {
	return func(s *setup) { s.schedule = options }
}

// ReapplyEvery sets how often, give or take 10%, objects are applied although they
// match. That repairs the few changes that matching cannot see. The default is 10 hours.
func ReapplyEvery(d time.Duration) SetupOption {
	return func(s *setup) { s.reapply = d }
}

// MaxConcurrentWrites sets how many requests the Sets, Manifests and Eaches of one primary may have under way
// together. The default is 16, and fewer are sent while the API server pushes back. With 1, a Set writes in the order of its names.
func MaxConcurrentWrites(n int) SetupOption {
	return func(s *setup) { s.writes = n }
}

// Clock sets the clock for backoff, polls and conditions, for tests.
func Clock(c clock.PassiveClock) SetupOption {
	return func(s *setup) { s.clock = c }
}

// Tracing sends OpenTelemetry spans to the provider: one for each pass that does work, and within it
// one for each dependent that runs and for each request. The Context of a function's scope has the
// span of its dependent.
//
// A pass does work if it sends a request, if a dependent changes something or fails, or if a function
// uses its span. Any other makes no span, even if it calls every function, as at an interval.
// Without this option, or with nil, nothing is traced: the global provider is not used.
func Tracing(provider trace.TracerProvider) SetupOption {
	return func(s *setup) { s.traces = provider }
}

// Watches adds a watch of the author's own, on the manager's cache. The passes
// that it asks for call every function afresh.
func Watches(obj client.Object, h handler.EventHandler, predicates ...predicate.Predicate) SetupOption {
	return func(s *setup) {
		s.watches = append(s.watches, func(c cache.Cache) source.Source { return source.Kind(c, obj, h, predicates...) })
	}
}

// WatchesRawSource is [Watches] for any source.
func WatchesRawSource(src source.Source) SetupOption {
	return func(s *setup) {
		s.watches = append(s.watches, func(cache.Cache) source.Source { return src })
	}
}
