package dependent

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"k8s.io/utils/dump"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// External is something outside Kubernetes, described by a T: a database, a
// bucket, a DNS record.
//
// Its ID is stored on the primary before it is created, so that it can always be
// found again and removed. The proof that it is ours is a mark on the thing
// itself. One without our mark is never updated or deleted.
//
// It stores state under its name, so a struct field must state that in a name tag.
// Create, Update and Delete may return [Wait] for a long operation; Observe is
// then polled, and they are called again for as long as it shows them needed.
type External[P client.Object, T any] struct {
	// ID returns what identifies the thing. It is required, and must not be
	// secret. When it changes, a new thing is created and the old one pruned.
	ID func(*Scope, P) (string, error)
	// Desired returns what the thing should be. It is required.
	Desired func(*Scope, P) (T, error)
	// Observe returns the thing as it is, with the mark that it finds on it, or nil
	// if it does not exist. It is required, and is also called for IDs that the
	// primary no longer asks for.
	Observe func(s *Scope, primary P, thing Thing) (*Observed[T], error)
	// Create makes the thing, with the mark on it from the first moment. It is required.
	Create func(s *Scope, primary P, thing Thing, desired T) error
	// Update changes a thing that differs from what is desired. Nil means never.
	Update func(s *Scope, primary P, thing Thing, desired, actual T) error
	// Delete removes the thing. It is required, and may read ancestors.
	Delete func(s *Scope, primary P, thing Thing) error
	// Equal says whether no Update is needed. Nil means reflect.DeepEqual.
	Equal func(desired, actual T) bool
	// Ready judges the thing, and is polled while it waits. Nil means ready.
	Ready func(*Scope, P, T) error
	// Retain is as in [Object]. It is required.
	Retain func(P) bool
	// When and Hold are as in [Object].
	When func(P) (bool, error)
	Hold func(P) (bool, error)
	// Poll is the time between looks for drift at a thing that is ready. Zero
	// means a minute, and a negative time never; see also [Options].Wake.
	Poll time.Duration
	Options
}

// Thing identifies what an [External] manages for one primary.
type Thing struct {
	// ID is what the ID function returned, now or for an earlier spec.
	ID string
	// Mark is the text to keep on the thing, in a comment or a tag. It names the
	// workflow, the primary and the dependent, in letters, digits and "/._-".
	Mark string
}

// Observed is an external thing as it is.
type Observed[T any] struct {
	// Value is compared with what Desired returns, and read by descendants.
	Value T
	// Mark is the mark found on the thing, or empty if it has none.
	Mark string
}

// Get returns the thing as it was last observed. It fails the caller if there is none.
func (e *External[P, T]) Get(s *Scope) T { return Required[T, P](s, e) }

// Lookup returns a thing that may be absent.
func (e *External[P, T]) Lookup(s *Scope) (T, bool) { return Provided[T, P](s, e) }

// Declare implements [Dependent].
func (e *External[P, T]) Declare(site *Site) (Declaration[P], error) {
	var errs []error
	for _, field := range []struct {
		name string
		set  bool
	}{{"ID", e.ID != nil}, {"Desired", e.Desired != nil}, {"Observe", e.Observe != nil}, {"Create", e.Create != nil}, {"Delete", e.Delete != nil}} {
		if !field.set {
			errs = append(errs, errors.New("has no "+field.name))
		}
	}
	if e.Retain == nil {
		errs = append(errs, errors.New("holds data, so it must set Retain, to true or to false"))
	}
	errs = append(errs, DeclareTraits(site, Traits[P]{
		Self: e, Stateful: true, Container: true, Finalizes: true,
		Exists: func(s *Scope, _ P) (bool, error) {
			state, err := e.load(s)
			return len(state.Value.IDs) > 0, err
		},
		Prune: func(s *Scope, primary P) error { return e.removeAllBut(s, primary, 1) },
	}))
	return Declaration[P]{When: e.When, Hold: e.Hold, Retain: e.Retain, Options: e.Options}, errors.Join(errs...)
}

func (e *External[P, T]) load(s *Scope) (*State[Things], error) {
	return LoadState[Things, P](s, e)
}

// Converge implements [Dependent].
func (e *External[P, T]) Converge(s *Scope, primary P) error {
	id, err := Call(s, "ID", func() (string, error) { return e.ID(s, primary) })
	if err != nil {
		return err
	}
	if id == "" {
		return errors.New("its ID is empty")
	}
	desired, err := Call(s, "Desired", func() (T, error) { return e.Desired(s, primary) })
	if err != nil {
		return err
	}
	s.Wants(id + " " + dump.ForHash(desired))
	actual, err := e.observe(s, primary, id)
	if err != nil {
		return aboutThing(id, err)
	}
	if err := e.record(s, id); err != nil {
		return err
	}
	if actual, err = e.write(s, primary, id, desired, actual); err != nil {
		return aboutThing(id, err)
	}
	return aboutThing(id, e.judge(s, primary, actual.Value))
}

// record stores the ID on the primary, behind a finalizer.
func (e *External[P, T]) record(s *Scope, id string) error {
	state, err := e.load(s)
	if err := errors.Join(err, s.Finalize()); err != nil {
		return err
	}
	state.Value.IDs = append(slices.DeleteFunc(state.Value.IDs, func(other string) bool { return other == id }), id)
	if len(state.Value.IDs) > 1 {
		s.NeedsPruning()
	}
	return state.Save()
}

// write creates or updates the thing if need be, and returns it as it then is.
func (e *External[P, T]) write(s *Scope, primary P, id string, desired T, actual *Observed[T]) (*Observed[T], error) {
	thing := Thing{ID: id, Mark: s.Marks()[0]}
	action, act := Create, func() error { return e.Create(s, primary, thing, desired) }
	if actual != nil {
		if same, err := e.equal(s, desired, actual.Value); same || err != nil {
			return actual, err
		}
		if err := s.Admit(Update, func() error { return e.judge(s, primary, actual.Value) }); err != nil {
			return nil, err
		}
		action, act = Update, func() error { return e.Update(s, primary, thing, desired, actual.Value) }
	}
	if err := s.Act(action, id, act); err != nil {
		return nil, err
	}

	after, err := e.observe(s, primary, id)
	if err != nil {
		return nil, err
	}
	if after == nil {
		return nil, Wait("it does not exist yet")
	}
	same, err := e.equal(s, desired, after.Value)
	if !same && err == nil {
		err = Wait("it differs from what is desired after its %s", action)
	}
	return after, err
}

func (e *External[P, T]) equal(s *Scope, desired, actual T) (bool, error) {
	switch {
	case e.Update == nil:
		return true, nil
	case e.Equal == nil:
		return reflect.DeepEqual(desired, actual), nil
	}
	return Call(s, "Equal", func() (bool, error) { return e.Equal(desired, actual), nil })
}

func (e *External[P, T]) judge(s *Scope, primary P, actual T) error {
	if Provide(s, actual); s.ValueOnly() {
		return nil
	}
	if e.Ready != nil {
		if _, err := Call(s, "Ready", func() (struct{}, error) { return struct{}{}, e.Ready(s, primary, actual) }); err != nil {
			return err
		}
	}
	if e.Poll >= 0 {
		s.RecheckAfter(cmp.Or(e.Poll, time.Minute))
	}
	return nil
}

// foreignError is the error for a thing that exists without our mark.
type foreignError struct{ mark string }

func (f foreignError) Error() string {
	if f.mark == "" {
		return "it exists and is not ours: it has no mark"
	}
	return fmt.Sprintf("it exists and is not ours: it is marked %q", f.mark)
}

// observe returns the thing if it exists and is ours.
func (e *External[P, T]) observe(s *Scope, primary P, id string) (*Observed[T], error) {
	marks := s.Marks()
	actual, err := Observe(s, func() (*Observed[T], error) { return e.Observe(s, primary, Thing{ID: id, Mark: marks[0]}) })
	if actual != nil && !slices.Contains(marks, actual.Mark) {
		return nil, foreignError{actual.Mark}
	}
	return actual, err
}

// Inspect implements [Dependent].
func (e *External[P, T]) Inspect(s *Scope, primary P) error {
	state, err := e.load(s)
	if err != nil {
		return err
	}
	if len(state.Value.IDs) == 0 {
		s.Missing()
		return s.NoPoll(Wait("it has not been created"))
	}
	id := state.Value.IDs[len(state.Value.IDs)-1]
	actual, err := e.observe(s, primary, id)
	if err != nil {
		return aboutThing(id, err)
	}
	if actual == nil {
		s.Missing()
		return aboutThing(id, Wait("it does not exist"))
	}
	return aboutThing(id, e.judge(s, primary, actual.Value))
}

// Remove implements [Dependent].
func (e *External[P, T]) Remove(s *Scope, primary P) error { return e.removeAllBut(s, primary, 0) }

// removeAllBut removes the stored things, except for the last few.
func (e *External[P, T]) removeAllBut(s *Scope, primary P, last int) error {
	state, err := e.load(s)
	ids := state.Value.IDs
	if err != nil || len(ids) <= last {
		return err
	}
	if retained, err := s.Retained(); retained || err != nil {
		s.Explain("retained")
		return err
	}
	var errs []error
	var left []string
	for _, id := range ids[:len(ids)-last] {
		if err := e.remove(s, primary, id); err != nil {
			errs, left = append(errs, aboutThing(id, err)), append(left, id)
		}
	}
	state.Value.IDs = slices.Concat(left, ids[len(ids)-last:])
	return Join(append(errs, state.SaveDone())...)
}

func (e *External[P, T]) remove(s *Scope, primary P, id string) error {
	actual, err := e.observe(s, primary, id)
	if actual != nil {
		thing := Thing{ID: id, Mark: actual.Mark}
		if err := s.Act(Delete, id, func() error { return e.Delete(s, primary, thing) }); err != nil {
			return err
		}
		if actual, err = e.observe(s, primary, id); actual != nil {
			return Wait("it still exists")
		}
	}
	if errors.As(err, &foreignError{}) {
		return nil // ours has gone, and this one is not ours to delete
	}
	return err
}

func aboutThing(id string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%q: %w", id, err)
}
