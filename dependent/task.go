package dependent

import (
	"errors"
	"fmt"

	batchv1 "k8s.io/api/batch/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/owned"
	"github.com/espalier/espalier/internal/pass"
)

// Task is work that runs to completion once for each key, such as a migration for
// each schema version. It runs at least once: after a crash, a step may repeat.
//
// It stores its progress on the primary under its name, so a struct field must
// state that in a name tag.
type Task[P client.Object] struct {
	// Key returns what the work is for. It is required, must have 1 to 1,024 bytes,
	// and must not be secret.
	// The task runs unless this is the key both last started and last
	// completed, so a return to a completed key runs again if another was left midway.
	Key func(*Scope, P) (string, error)
	// Run does the next step. It returns nil when the work is complete, and [Wait]
	// to be called again. It must work out from the world where it left off.
	Run func(s *Scope, primary P, key string) error
	// Job is the body in place of Run. Its name gets a suffix for each run. A Job
	// that has completed is not created again; to retry one that has failed, delete it.
	// Its TTLSecondsAfterFinished is set only once its completion is on record.
	Job func(s *Scope, primary P, key string) (*batchv1.Job, error)
	// Undo, if set, runs to completion for a key that is abandoned midway, because
	// the key changed or the task was switched off. It does not run when the
	// primary is deleted.
	Undo func(s *Scope, primary P, key string) error
	// When and Hold are as in [Object]. Progress is kept while When is false.
	When func(P) (bool, error)
	Hold func(P) (bool, error)
	Options

	site *pass.Site // where its progress is stored; set when it is added
}

// Progress is how far a [Task] has come for one primary.
type Progress struct {
	// Started is the key last started, unless that was undone.
	Started string `json:"started,omitempty"`
	// Completed is the key last completed. It is replaced, and never cleared.
	Completed string `json:"completed,omitempty"`
	// Running is true from a start until its completion or undoing.
	Running bool `json:"running,omitempty"`
}

// Done reports whether nothing is left to do for the key.
func (p Progress) Done(key string) bool { return !p.Running && p.Started == key && p.Completed == key }

// taskState is what a Task stores on its primary.
type taskState struct {
	Progress
	// Runs counts the starts, so that each has a Job of its own.
	Runs int `json:"runs,omitempty"`
}

// Progress reads the task's progress from a primary, for When, Hold, Retain and
// the status hook. Other functions use Get, since a change of progress alone does
// not make them run again. It fails if the stored state is damaged, for which a
// Retain should answer true.
func (t *Task[P]) Progress(primary P) (Progress, error) {
	if t.site == nil {
		return Progress{}, errors.New("the task is not part of a workflow that has been built")
	}
	var state taskState
	err := pass.Stored(primary, t.site.Managers(), t.site.Name(), &state)
	return state.Progress, err
}

// Get returns the progress of an ancestor. It fails the caller if the task is
// switched off. A descendant that only uses the task can read it while it runs.
func (t *Task[P]) Get(s *Scope) Progress { return require[Progress](s, t) }

// Lookup is Get for a task that may be switched off.
func (t *Task[P]) Lookup(s *Scope) (Progress, bool) { return Provided[Progress, P](s, t) }

// Declare implements [Dependent].
func (t *Task[P]) Declare(site *Site) (Declaration[P], error) {
	var errs []error
	if t.Key == nil {
		errs = append(errs, errors.New("has no Key"))
	}
	if (t.Run == nil) == (t.Job == nil) {
		errs = append(errs, errors.New("needs either Run or Job"))
	}
	if t.site == nil {
		t.site = (*pass.Site)(site)
	} else if t.site.Workflow() != site.Workflow() || t.site.Name() != site.Name() {
		errs = append(errs, fmt.Errorf("is already %s of workflow %q, and a Task has one name only", t.site.Name(), t.site.Workflow()))
	}
	traits := pass.Traits{Self: t, Stateful: true, WritesPrimary: true, Exists: func(step *pass.Step) (bool, error) {
		var state taskState
		err := step.Load(&state)
		return state.Running || len(step.Own()) > 0, err
	}}
	if t.Job != nil {
		traits.Prototype, traits.Owns = &batchv1.Job{}, true
		traits.Prune, traits.PrunesAtOnce, traits.Protect = new(owned.Spec).Prune, true, owned.Protect
	}
	site.builtIn(traits)
	return Declaration[P]{When: t.When, Hold: t.Hold, Options: t.Options}, errors.Join(errs...)
}

// Converge implements [Dependent].
func (t *Task[P]) Converge(s *Scope, primary P) error {
	step := s.step()
	defer step.Enter(t)()
	key, state, err := t.position(s, primary)
	if err != nil {
		return err
	}
	if state.Done(key) {
		Provide(s, state.Progress)
		return t.retireJob(step, key, state.Runs)
	}
	if !state.Running || state.Started != key {
		if err := t.abandon(s, &state); err != nil {
			return err
		}
		state.Started, state.Running = key, true
		state.Runs++
		if err := step.Save(state); err != nil {
			return err
		}
	} else if err := step.ConfirmHandover(); err != nil { // another replica may have begun it, and ended it since
		return err
	}

	ran := pass.Change{Action: pass.Ran, Key: client.ObjectKey{Name: key}}
	switch {
	case t.Job != nil:
		err = t.job(key, state.Runs).Converge(step)
	case step.Preview() != pass.Real:
		step.Did(ran)
		err = step.Unknowable(fmt.Sprintf("it has to run for %q", key))
	default:
		err = pass.Act(step, "Run", func() error { return t.Run(s, step.Primary().(P), key) })
	}
	if err == nil {
		state.Completed, state.Running = key, false
		if err := step.SaveDone(state); err != nil {
			step.Withhold()
			return err
		}
		step.Did(ran)
		err = t.retireJob(step, key, state.Runs)
	}
	if err == nil || IsWait(err) {
		Provide(s, state.Progress)
	} else {
		step.Withhold()
	}
	return err
}

func (t *Task[P]) position(s *Scope, primary P) (key string, state taskState, err error) {
	if key, err = call(s, "Key", primary, t.Key); err != nil {
		return key, state, err
	}
	if key == "" || len(key) > maxKey {
		return key, state, fmt.Errorf("its Key has %d bytes, and must have 1 to %d; Hash shortens a long one", len(key), maxKey)
	}
	err = s.step().Load(&state)
	return key, state, err
}

// maxKey keeps the primary's annotations far from their limit.
const maxKey = 1024

// abandon stops the Job of an earlier run, and undoes a key that was left midway.
func (t *Task[P]) abandon(s *Scope, state *taskState) error {
	step := s.step()
	if t.Job != nil && state.Running {
		if err := new(owned.Spec).Remove(step); err != nil {
			return err
		}
	}
	if !state.Running {
		return nil
	}
	if key := state.Started; t.Undo != nil && step.Preview() != pass.Render {
		undone := pass.Change{Action: pass.Undone, Key: client.ObjectKey{Name: key}}
		if step.Preview() == pass.Plan {
			step.Did(undone)
			return step.Unknowable(fmt.Sprintf("it has to undo %q", key))
		}
		if err := step.Confirm(); err != nil {
			return err
		}
		if err := pass.Act(step, "Undo", func() error { return t.Undo(s, step.Primary().(P), key) }); err != nil {
			return fmt.Errorf("undoing %q: %w", key, err)
		}
		step.Did(undone)
	}
	state.Started, state.Running = "", false
	return nil
}

// Inspect implements [Dependent].
func (t *Task[P]) Inspect(s *Scope, primary P) error {
	defer s.step().Enter(nil)()
	if s.step().Peeking() {
		var state taskState
		if err := s.step().Load(&state); err != nil {
			return err
		}
		Provide(s, state.Progress)
		return nil
	}
	key, state, err := t.position(s, primary)
	if err != nil {
		return err
	}
	if Provide(s, state.Progress); !state.Done(key) {
		return &pass.Wait{Reason: fmt.Sprintf("it has not completed for %q", key), Watched: true}
	}
	return nil
}

// Remove implements [Dependent].
func (t *Task[P]) Remove(s *Scope, _ P) error {
	step := s.step()
	defer step.Enter(t)()
	if t.Job != nil {
		if err := new(owned.Spec).Remove(step); err != nil {
			return err
		}
	}
	if step.Terminating() {
		return nil
	}
	var state taskState
	if err := step.Load(&state); err != nil || !state.Running {
		return err
	}
	if err := t.abandon(s, &state); err != nil {
		return err
	}
	return step.SaveDone(state)
}
