package dependent

import (
	"errors"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/primary"
)

// State is what a kind with [Traits] keeps on the primary, under the dependent's name, so that
// it survives a restart. T must encode as a small JSON object, with nothing secret in it.
type State[T any] struct {
	// Value is the zero T if nothing is stored. Saving one that encodes as {} removes the entry.
	Value T

	scope *Scope
}

// Things is a [State], or an embedded part of one, that names things outside Kubernetes. While it
// names any, the primary keeps its finalizer, and a build that lacks the dependent warns of them.
type Things struct {
	// IDs lists every thing that may exist, the wanted one last.
	IDs []string `json:"ids,omitempty"`
}

// LoadState returns the state of the dependent whose method is running, which is self.
func LoadState[T any, P client.Object](s *Scope, self Dependent[P]) (*State[T], error) {
	s.inner().UseState(self)
	state := &State[T]{scope: s}
	return state, s.inner().State.Load(&state.Value)
}

// Save stores the value, and is for what is about to be done. It fails if the primary has
// changed since the pass began, or the entry since it was loaded. It sends nothing if the value is as stored.
func (state *State[T]) Save() error {
	if err := state.scope.inner().MayChange(); err != nil {
		return err
	}
	return state.scope.inner().State.Save(state.Value)
}

// SaveDone is Save for what has been done, and so holds even if the primary has changed.
func (state *State[T]) SaveDone() error {
	if err := state.scope.inner().MayChange(); err != nil {
		return err
	}
	err := state.scope.inner().State.SaveDone(state.Value)
	if state.scope.Deleting() && errors.Is(err, primary.ErrGone) {
		return nil
	}
	return err
}

// Confirm comes before going on, other than by [Scope.Act], with work that the state says is under
// way. If another process may have ended that work since, Confirm reads the primary live.
// Such work needs no [Scope.Admit], and the method's later changes ask for none.
func (state *State[T]) Confirm() error {
	if err := state.scope.inner().MayChange(); err != nil {
		return err
	}
	if err := state.scope.inner().AdmitAtOnce(); err != nil {
		return err
	}
	state.scope.inner().AdmitRest()
	return state.scope.inner().Pass.Primary.ConfirmHandover()
}

// StoredState reads a dependent's state from a primary, for a function that has no [Scope].
// site is the one that the dependent's Declare was given. In an Each it gives the
// state of the item whose function was given that very primary.
func StoredState[T any](site *Site, from client.Object) (value T, _ error) {
	name, err := site.inner().EntryOn(from)
	if err == nil {
		err = primary.Stored(from, site.inner().Managers(), name, &value)
	}
	return value, err
}
