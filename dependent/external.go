package dependent

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/owned"
	"github.com/espalier/espalier/internal/pass"
	"github.com/espalier/espalier/internal/stamp"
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
func (e *External[P, T]) Get(s *Scope) T { return require[T](s, e) }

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
		errs = append(errs, errNoRetain)
	}
	site.builtIn(pass.Traits{
		Self: e, Stateful: true, StoresThings: true, Container: true, Finalizes: true,
		Exists: func(step *pass.Step) (bool, error) {
			var state stamp.Things
			err := step.Load(&state)
			return len(state.IDs) > 0, err
		},
		Prune: func(step *pass.Step) error { return e.removeAllBut(scopeOf(step), 1) },
	})
	return Declaration[P]{When: e.When, Hold: e.Hold, Retain: e.Retain, Options: e.Options}, errors.Join(errs...)
}

// Converge implements [Dependent].
func (e *External[P, T]) Converge(s *Scope, primary P) error {
	defer s.step().Enter(e)()
	id, err := call(s, "ID", primary, e.ID)
	if err != nil {
		return err
	}
	if id == "" {
		return errors.New("its ID is empty")
	}
	desired, err := call(s, "Desired", primary, e.Desired)
	if err != nil {
		return err
	}
	actual, err := e.observe(s, id)
	if err != nil {
		return about(id, err)
	}
	if err := e.record(s, id); err != nil {
		return err
	}
	if actual, err = e.write(s, thingOf(s, id), desired, actual); err != nil {
		return about(id, err)
	}
	return about(id, e.judge(s, actual.Value))
}

// record stores the ID on the primary, behind a finalizer.
func (e *External[P, T]) record(s *Scope, id string) error {
	step := s.step()
	var state stamp.Things
	if err := errors.Join(step.Load(&state), step.Finalize()); err != nil {
		return err
	}
	state.IDs = append(slices.DeleteFunc(state.IDs, func(other string) bool { return other == id }), id)
	if len(state.IDs) > 1 {
		step.HasLeftovers()
	}
	return step.Save(state)
}

// write creates or updates the thing if need be, and returns it as it then is.
func (e *External[P, T]) write(s *Scope, thing Thing, desired T, actual *Observed[T]) (*Observed[T], error) {
	step := s.step()
	function, change := "Create", pass.Change{Action: pass.Created, Key: client.ObjectKey{Name: thing.ID}}
	act := func() error { return e.Create(s, step.Primary().(P), thing, desired) }
	if actual != nil {
		if same, err := e.equal(s, desired, actual.Value); same || err != nil {
			return actual, err
		}
		function, change.Action = "Update", pass.Updated
		act = func() error { return e.Update(s, step.Primary().(P), thing, desired, actual.Value) }
	}
	if step.Drifted() {
		change.Drift = "it was changed or deleted"
	}
	if step.Preview() != pass.Real {
		step.Did(change)
		return nil, step.Unknowable("what follows its " + function + " cannot be known before")
	}
	if err := step.ConfirmHandover(); err != nil { // another replica may have deleted the thing, and its record
		return nil, err
	}
	if err := pass.Act(step, function, act); err != nil {
		return nil, err
	}
	step.Did(change)

	after, err := e.observe(s, thing.ID)
	if err != nil {
		return nil, err
	}
	if after == nil {
		return nil, Wait("it does not exist yet")
	}
	same, err := e.equal(s, desired, after.Value)
	if !same && err == nil {
		err = Wait("it differs from what is desired after its %s", function)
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
	return pass.Call(s.step(), "Equal", func() (bool, error) { return e.Equal(desired, actual), nil })
}

func (e *External[P, T]) judge(s *Scope, actual T) error {
	Provide(s, actual)
	step := s.step()
	if step.Peeking() {
		return nil
	}
	if e.Ready != nil {
		if err := pass.Do(step, "Ready", func() error { return e.Ready(s, step.Primary().(P), actual) }); err != nil {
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
func (e *External[P, T]) observe(s *Scope, id string) (*Observed[T], error) {
	step := s.step()
	if step.Preview() == pass.Render {
		return nil, step.Unknowable("it is outside Kubernetes")
	}
	actual, err := pass.Call(step, "Observe", func() (*Observed[T], error) { return e.Observe(s, step.Primary().(P), thingOf(s, id)) })
	if actual != nil && !slices.ContainsFunc(step.Owner().Managers, func(workflow string) bool { return actual.Mark == mark(s, workflow) }) {
		return nil, foreignError{actual.Mark}
	}
	return actual, err
}

func thingOf(s *Scope, id string) Thing {
	return Thing{ID: id, Mark: mark(s, s.step().Owner().Workflow())}
}

// mark has no UID, so that a retained thing is taken up by a primary of the same name.
func mark(s *Scope, workflow string) string {
	primary := s.step().Owner().Primary
	return strings.Join([]string{"espalier", workflow, primary.GroupKind().String(), primary.Namespace, primary.Name, s.step().Name()}, "/")
}

// Inspect implements [Dependent].
func (e *External[P, T]) Inspect(s *Scope, _ P) error {
	defer s.step().Enter(nil)()
	var state stamp.Things
	if err := s.step().Load(&state); err != nil {
		return err
	}
	if len(state.IDs) == 0 {
		s.step().Missing()
		return &pass.Wait{Reason: "it has not been created", Watched: true}
	}
	id := state.IDs[len(state.IDs)-1]
	actual, err := e.observe(s, id)
	if err != nil {
		return about(id, err)
	}
	if actual == nil {
		s.step().Missing()
		return about(id, Wait("it does not exist"))
	}
	return about(id, e.judge(s, actual.Value))
}

// Remove implements [Dependent].
func (e *External[P, T]) Remove(s *Scope, _ P) error {
	defer s.step().Enter(e)()
	return e.removeAllBut(s, 0)
}

// removeAllBut removes the stored things, except for the last few.
func (e *External[P, T]) removeAllBut(s *Scope, last int) error {
	step := s.step()
	var state, left stamp.Things
	if err := step.Load(&state); err != nil || len(state.IDs) <= last {
		return err
	}
	if retained, _, err := step.Retained(); retained || err != nil {
		step.Explain("retained")
		return err
	}
	var errs []error
	for i, id := range state.IDs {
		if i < len(state.IDs)-last {
			err := e.remove(s, id)
			if err == nil {
				continue
			}
			errs = append(errs, about(id, err))
		}
		left.IDs = append(left.IDs, id)
	}
	if err := step.SaveDone(left); !errors.Is(err, pass.ErrPrimaryGone) {
		errs = append(errs, err)
	}
	return owned.Summarize(errs)
}

func (e *External[P, T]) remove(s *Scope, id string) error {
	step := s.step()
	actual, err := e.observe(s, id)
	deletion := pass.Change{Action: pass.Deleted, Key: client.ObjectKey{Name: id}}
	if actual != nil && step.Preview() != pass.Real {
		step.Did(deletion)
		return step.Unknowable("what follows its Delete cannot be known before")
	} else if actual != nil {
		thing := Thing{ID: id, Mark: actual.Mark}
		step.Saw()
		if err := step.Confirm(); err != nil {
			return err
		}
		if err := pass.Act(step, "Delete", func() error { return e.Delete(s, step.Primary().(P), thing) }); err != nil {
			return err
		}
		step.Did(deletion)
		if actual, err = e.observe(s, id); actual != nil {
			return Wait("it still exists")
		}
	}
	if errors.As(err, &foreignError{}) {
		return nil // ours has gone, and this one is not ours to delete
	}
	return err
}

func about(id string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%q: %w", id, err)
}
