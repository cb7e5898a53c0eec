package dependent

import (
	"errors"
	"fmt"

	batchv1 "k8s.io/api/batch/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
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
	// AlreadyDone returns the key that an earlier operator has completed, or "" for none, as for a
	// new primary. It is asked before anything is written, even if the task is held or switched off.
	// It alone gets the primary with its status. Ancestors may not exist yet, so read them with Lookup.
	//
	// The answer is stored, and a later key runs as usual. It is asked again only if another operator
	// has handled the primary since, as in a rollback; then an answer that has changed counts.
	// So answer from a record of completion, and not from the spec or what the workflow writes earlier.
	// While it returns an error, the whole workflow is held.
	AlreadyDone func(*Scope, P) (key string, _ error)
	// When and Hold are as in [Object]. Progress is kept while When is false.
	When func(P) (bool, error)
	Hold func(P) (bool, error)
	Options

	site *Site // where its progress is stored; set when it is added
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
	// AlreadyDone is that function's last answer. AskAgain is true while a newer one is owed.
	AlreadyDone *string `json:"alreadyDone,omitempty"`
	AskAgain    bool    `json:"askAgain,omitempty"`
}

// Progress reads the task's progress from a primary, for When, Hold, Retain and
// the status hook. Other functions use Get, since a change of progress alone does
// not make them run again. It fails if the stored state is damaged, for which a
// Retain should answer true.
func (t *Task[P]) Progress(primary P) (Progress, error) {
	if t.site == nil {
		return Progress{}, errors.New("the task is not part of a workflow that has been built")
	}
	state, err := StoredState[taskState](t.site, primary)
	return state.Progress, err
}

// Get returns the progress of an ancestor. It fails the caller if the task is
// switched off. A descendant that only uses the task can read it while it runs.
func (t *Task[P]) Get(s *Scope) Progress { return Required[Progress, P](s, t) }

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
		t.site = site
	} else if t.site.Workflow() != site.Workflow() || t.site.Name() != site.Name() {
		errs = append(errs, fmt.Errorf("is already %s of workflow %q, and a Task has one name only", t.site.Name(), t.site.Workflow()))
	}
	traits := Traits[P]{Self: t, Stateful: true, Exists: func(s *Scope, _ P) (bool, error) {
		r, err := t.load(s)
		return r.Value.Running, err
	}}
	if t.Job != nil {
		traits.Parts, traits.RunsOnce = []Dependent[P]{(&taskRun[P]{task: t}).newJobs()}, true
	}
	if t.AlreadyDone != nil {
		traits.TakeOver = t.takeOver
	}
	return Declaration[P]{When: t.When, Hold: t.Hold, Options: t.Options}, errors.Join(append(errs, DeclareTraits(site, traits))...)
}

// taskRun is a task in one call of its methods.
type taskRun[P client.Object] struct {
	*State[taskState]
	task *Task[P]
	jobs *Set[P, *batchv1.Job] // nil without a Job
}

func (t *Task[P]) load(s *Scope) (*taskRun[P], error) {
	state, err := LoadState[taskState, P](s, t)
	r := &taskRun[P]{State: state, task: t}
	if t.Job != nil {
		r.jobs = r.newJobs()
	}
	return r, err
}

// maxKey keeps the primary's annotations far from their limit.
const maxKey = 1024

func (t *Task[P]) position(s *Scope, primary P) (key string, _ *taskRun[P], err error) {
	if key, err = Call(s, "Key", func() (string, error) { return t.Key(s, primary) }); err != nil {
		return key, nil, err
	}
	if key == "" || len(key) > maxKey {
		return key, nil, fmt.Errorf("its Key has %d bytes, and must have 1 to %d; Hash shortens a long one", len(key), maxKey)
	}
	r, err := t.load(s)
	return key, r, err
}

// takeOver stores what AlreadyDone says. An answer that merely follows the spec, or what this
// workflow has written, would skip work. So it is asked only when another operator may have done some.
func (t *Task[P]) takeOver(s *Scope, primary P, fromAnother bool) error {
	r, err := t.load(s)
	state, fresh := &r.Value, r.Value == taskState{}
	if err != nil || !fresh && !fromAnother && !state.AskAgain {
		return nil //nolint:nilerr // a damaged state fails only those that read it
	}
	key, err := Call(s, "AlreadyDone", func() (string, error) { return t.AlreadyDone(s, primary) })
	if len(key) > maxKey {
		err = fmt.Errorf("it returned %d bytes, and a key has at most %d", len(key), maxKey)
	}
	if err != nil {
		state.AskAgain = !fresh // by the next start, the other operator's traces have gone
		return Join(fmt.Errorf("everything is held until its AlreadyDone answers: %w", err), r.Save())
	}
	if key != "" && key != state.Completed && (state.AlreadyDone == nil || key != *state.AlreadyDone) {
		state.Progress = Progress{Started: key, Completed: key}
	}
	state.AlreadyDone, state.AskAgain = &key, false
	return r.Save()
}

// Converge implements [Dependent].
func (t *Task[P]) Converge(s *Scope, primary P) error {
	key, r, err := t.position(s, primary)
	if err == nil && !r.Value.Done(key) {
		err = r.begin(s, primary, key)
	}
	if err != nil {
		return err
	}
	if t.Job != nil {
		err = r.convergeJob(s, primary)
	} else if r.Value.Running {
		if err = s.Act(Run, key, func() error { return t.Run(s, primary, key) }); err == nil {
			err = r.complete()
		}
	}
	if err == nil || IsWait(err) {
		Provide(s, r.Value.Progress)
	}
	return err
}

// begin stores that the task is running for the key, unless it is already.
func (r *taskRun[P]) begin(s *Scope, primary P, key string) error {
	if r.Value.Running && r.Value.Started == key {
		return r.Confirm()
	}
	if err := s.Admit(Run, r.atRest); err != nil {
		return err
	}
	if r.jobs != nil && r.Value.Running {
		if err := r.jobs.Remove(s, primary); err != nil {
			return err
		}
	}
	if err := r.undo(s, primary); err != nil {
		return err
	}
	r.Value.Started, r.Value.Running = key, true
	r.Value.Runs++
	return r.Save()
}

func (r *taskRun[P]) atRest() error {
	if r.Value.Running {
		return Wait("it has not completed for %q", r.Value.Started)
	}
	return nil
}

func (r *taskRun[P]) complete() error {
	before := r.Value
	r.Value.Completed, r.Value.Running = r.Value.Started, false
	err := r.SaveDone()
	if err != nil {
		r.Value = before
	}
	return err
}

// undo takes back a key that was left midway.
func (r *taskRun[P]) undo(s *Scope, primary P) error {
	if !r.Value.Running {
		return nil
	}
	if key := r.Value.Started; r.task.Undo != nil {
		if err := s.Act(Undo, key, func() error { return r.task.Undo(s, primary, key) }); err != nil && s.DryRun() {
			return err
		} else if err != nil {
			return fmt.Errorf("undoing %q: %w", key, err)
		}
	}
	r.Value.Started, r.Value.Running = "", false
	return nil
}

// Inspect implements [Dependent].
func (t *Task[P]) Inspect(s *Scope, primary P) error {
	if s.ValueOnly() {
		r, err := t.load(s)
		if err == nil {
			Provide(s, r.Value.Progress)
		}
		return err
	}
	key, r, err := t.position(s, primary)
	if err != nil {
		return err
	}
	if Provide(s, r.Value.Progress); !r.Value.Done(key) {
		return s.NoPoll(Wait("it has not completed for %q", key))
	}
	return nil
}

// Remove implements [Dependent].
func (t *Task[P]) Remove(s *Scope, primary P) error {
	r, err := t.load(s)
	if r.Value.Running && !s.Deleting() {
		if err := s.Admit(Undo, r.atRest); err != nil {
			return err
		}
	}
	if r.jobs != nil {
		if err := r.jobs.Remove(s, primary); err != nil {
			return err
		}
	}
	if s.Deleting() {
		return nil
	}
	if err != nil || !r.Value.Running {
		return err
	}
	if err := r.undo(s, primary); err != nil {
		return err
	}
	return r.SaveDone()
}
