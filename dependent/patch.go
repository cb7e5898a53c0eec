package dependent

import (
	"errors"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/eventsource"
	"github.com/espalier/espalier/internal/engine"
	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/objects"
	"github.com/espalier/espalier/internal/pass"
	"github.com/espalier/espalier/internal/stamp"
)

// Patch is some fields on objects of type T that belong to someone else, such as an
// annotation on the user's ServiceAccount. It never creates or deletes these targets, and
// puts no mark of the workflow's on them. Several primaries can patch one target.
//
// When a target leaves Desired, the patch is switched off or the primary is deleted, the
// fields that it added are removed. One that was there before keeps its last value.
//
// It stores its targets on the primary under its name, so a struct field must state that in a name tag.
type Patch[P, T client.Object] struct {
	// Desired returns the fields for each target, of which there may be 500. An empty
	// namespace means the primary's. It is required.
	Desired func(*Scope, P) ([]runtime.ApplyConfiguration, error)
	// When and Hold are as in [Object].
	When func(P) (bool, error)
	Hold func(P) (bool, error)
	// Ready judges each target. Nil means that it is ready once it has the fields.
	Ready func(*Scope, P, T) error
	// Optional passes over a target that does not exist, in place of waiting for
	// it. It also makes the dependent Absent while the kind is not served.
	Optional func(P) bool
	// Kind and Source are as in [Object].
	Kind   schema.GroupVersionKind
	Source *eventsource.Source
	Options
}

// Get returns the live targets of an ancestor, by namespace and name. It fails the
// caller if the patch is switched off.
func (p *Patch[P, T]) Get(s *Scope) []T { return typed[T](Required[[]client.Object, P](s, p)) }

// Lookup is Get for a patch that may be switched off.
func (p *Patch[P, T]) Lookup(s *Scope) ([]T, bool) {
	targets, found := Provided[[]client.Object, P](s, p)
	return typed[T](targets), found
}

// Declare implements [Dependent].
func (p *Patch[P, T]) Declare(site *Site) (Declaration[P], error) {
	prototype, err := kinds.Prototype[T](p.Kind)
	if err == nil {
		site.inner().Add(pass.Part{Prototype: prototype, Source: p.Source, Patches: true})
	}
	if p.Desired == nil {
		err = errors.Join(err, errors.New("has no Desired"))
	}
	site.inner().Declare(pass.Traits{
		Self: p, Stateful: true, Finalizes: true, Pruning: engine.AfterDescendants,
		Prune: func(s *pass.Scope) error { return p.do(s, objects.PruneTargets, nil) },
		Exists: func(s *pass.Scope) (bool, error) {
			var state stamp.Patched
			err := s.State.Load(&state)
			return len(state.Targets) > 0, err
		},
	})
	return Declaration[P]{When: p.When, Hold: p.Hold, Options: p.Options}, err
}

// Converge implements [Dependent].
func (p *Patch[P, T]) Converge(s *Scope, _ P) error { return p.do(s.inner(), objects.Patch, p) }

// Inspect implements [Dependent].
func (p *Patch[P, T]) Inspect(s *Scope, _ P) error {
	return p.do(s.inner(), objects.InspectTargets, nil)
}

// Remove implements [Dependent].
func (p *Patch[P, T]) Remove(s *Scope, _ P) error { return p.do(s.inner(), objects.Withdraw, p) }

func (p *Patch[P, T]) do(s *pass.Scope, op objects.Operation, writer any) error {
	part, err := partOf[T](s, p.Kind, false)
	if err != nil {
		return err
	}
	return s.Do(op, part, writer, &pass.Functions{
		Self: p, Ready: ofObject(p.Ready), Optional: ofPrimary(p.Optional),
		Desired: func(s *pass.Scope) ([]client.Object, error) { return configured(s, p.Desired) },
	})
}
