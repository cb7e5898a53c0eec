package owned

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/eventsource"
	"github.com/espalier/espalier/internal/pass"
	"github.com/espalier/espalier/internal/stamp"
)

// run is one step's work on its objects.
type run struct {
	*Spec
	step  *pass.Step
	store *eventsource.Store
	owner stamp.Owner
	kind  string

	retained, retainStated bool

	items
	read        map[client.ObjectKey]client.Object // what a live read has just found
	shown       []client.Object                    // what Current gave the last Desired
	sawCurrent  bool
	initialOnly []string
	obstacles   []eventsource.Target
	left        []error // about the objects that stay behind

	createdOnce map[string]sets.Set[string]        // by dependent that has left the code
	finished    map[string]string                  // as in history
	expired     map[client.ObjectKey]client.Object // stand-ins for Jobs
}

// errAgain says that an object was not what Desired was computed from.
var errAgain error = &pass.Wait{Reason: "it keeps changing while it is being written"}

// sweeps bounds how often one run starts over.
const sweeps = 4

func (spec *Spec) start(s *pass.Step) (*run, error) {
	r, err := spec.open(s)
	if err == nil {
		r.items = recall(s)
	}
	return r, err
}

func (spec *Spec) open(s *pass.Step) (*run, error) {
	store, err := Open(s, spec.Optional)
	if err != nil {
		return nil, err
	}
	return &run{Spec: spec, step: s, store: store, owner: s.Owner(), kind: store.GVK().Kind}, nil
}

// Converge makes the objects what Desired says, and judges their readiness.
func (spec *Spec) Converge(s *pass.Step) error {
	r, err := spec.start(s)
	if err != nil {
		return err
	}
	defer r.remember()
	if r.retained, r.retainStated, err = s.Retained(); err != nil {
		return err
	}
	if err := errors.Join(r.proveOwn(), r.loadFinished()); err != nil {
		return err
	}

	var wants []want
	var errs []error
	for sweep := 0; sweep < sweeps && (sweep == 0 || slices.ContainsFunc(errs, isAgain)); sweep++ {
		before := s.Keys()
		if wants, err = r.desire(); err != nil {
			return err
		}
		if spec.Single && len(before) == 1 && before[0] != wants[0].key {
			r.item(wants[0].key).fight = r.item(before[0]).fight.renamed()
		}
		errs, r.obstacles, r.expired = errs[:0], nil, nil
		r.findAll(wants)
		for i := range wants {
			w := &wants[i]
			err := r.converge(w)
			if errors.Is(err, eventsource.ErrUnavailable) {
				return Unavailable(s, err, spec.Optional)
			} else if err != nil && s.Stopped() != nil {
				return s.Stopped()
			}
			errs = append(errs, About(r.store, w.key, err))
		}
	}
	r.store.Follow(s.Slot(), r.obstacles...)
	if slices.ContainsFunc(s.Own(), func(obj client.Object) bool { return !s.Wants(client.ObjectKeyFromObject(obj)) }) {
		s.HasLeftovers()
	}
	return r.judge(wants, errs)
}

func isAgain(err error) bool { return errors.Is(err, errAgain) }

// judge adds readiness to the errors of writing, which are by key.
func (r *run) judge(wants []want, errs []error) error {
	written := !slices.ContainsFunc(errs, func(err error) bool { return err != nil })
	if written {
		r.step.ProvideOwn()
	}
	var ready []client.ObjectKey
	for i, key := range r.step.Keys() {
		if errs[i] != nil || r.expired[key] != nil {
			continue
		}
		it := r.item(key)
		err := it.fight.truce(r.step)
		if err == nil && !it.ready {
			err = Readiness(r.step, r.store, r.step.OwnAt(key), r.Ready)
			it.ready = err == nil && r.Ready == nil
		}
		if errs[i] = About(r.store, key, err); err == nil && r.irreplaceable() {
			ready = append(ready, key)
		}
	}
	recording := []error{r.markCreated(ready), r.recordFinished(wants, errs)}
	if written && r.expired != nil {
		r.step.ProvideObjects(r.withExpired(r.step.Wanted()))
	}
	return Summarize(append(errs, recording...))
}

// current returns the objects that are the dependent's to build on. A single
// one that has several, in the middle of a rename, gets the likeliest.
func (r *run) current() []client.Object {
	objects := slices.DeleteFunc(slices.Clone(r.step.Own()), func(obj client.Object) bool {
		return !r.item(client.ObjectKeyFromObject(obj)).ours
	})
	if !r.Single || len(objects) <= 1 {
		return objects
	}
	if i := slices.IndexFunc(objects, func(obj client.Object) bool { return r.step.Wants(client.ObjectKeyFromObject(obj)) }); i >= 0 {
		return objects[i : i+1]
	}
	return []client.Object{slices.MaxFunc(objects, func(a, b client.Object) int {
		return a.GetCreationTimestamp().Compare(b.GetCreationTimestamp().Time)
	})}
}

// Inspect provides the objects as they are, and writes nothing.
func (spec *Spec) Inspect(s *pass.Step) error {
	r, err := spec.start(s)
	if err != nil {
		return err
	}
	if err := r.proveOwn(); err != nil {
		return err
	}
	// Only Desired can tell whether a held set is whole.
	judged := !spec.Single && !s.Peeking()
	if judged {
		defer r.remember()
		if _, err := r.desire(); err != nil {
			return err
		}
	}
	objects := r.current()
	if !spec.Single && s.Keys() != nil {
		objects = slices.DeleteFunc(objects, func(obj client.Object) bool { return !s.Wants(client.ObjectKeyFromObject(obj)) })
	}
	if objects, err = r.inspectExpired(objects); err != nil {
		return err
	}
	if spec.Single && len(objects) == 0 || judged && len(objects) < len(s.Keys()) {
		s.Missing()
		return &pass.Wait{Reason: fmt.Sprintf("its %s does not exist", r.kind), Watched: true}
	}
	s.ProvideObjects(objects)
	if s.Peeking() {
		return nil
	}
	errs := make([]error, len(objects))
	for i, obj := range objects {
		errs[i] = About(r.store, client.ObjectKeyFromObject(obj), Readiness(s, r.store, obj, r.Ready))
	}
	return Summarize(errs)
}

// FindSurplus only asks Desired whether the dependent has objects that it no longer wants.
func (spec *Spec) FindSurplus(s *pass.Step) error {
	r, err := spec.start(s)
	if err != nil {
		return err
	}
	if err := r.proveOwn(); err != nil {
		return err
	}
	if _, err = r.desire(); len(s.Wanted()) < len(s.Own()) {
		s.HasLeftovers()
	}
	return err
}

// KeepOnly wants the object whose name has the suffix, if it still exists, and
// patches it if change says so. It leaves the others to be pruned.
func KeepOnly(s *pass.Step, suffix string, change func(client.Object) bool) error {
	r, err := new(Spec).start(s)
	if err != nil {
		return err
	}
	s.Want(nil)
	s.SetPrivate(nil)
	if err := r.proveOwn(); err != nil {
		return err
	}
	for _, obj := range r.current() {
		key := client.ObjectKeyFromObject(obj)
		if !strings.HasSuffix(key.Name, suffix) {
			s.HasLeftovers()
			continue
		}
		s.Want([]client.ObjectKey{key})
		if !r.item(key).proven {
			obj, err = r.putMarks(obj) // it has been restored
		}
		if err == nil {
			obj, err = r.edit(obj, change)
		}
		if err == nil {
			s.SetOwn(key, obj)
		}
		err = About(r.store, key, err)
	}
	return err
}
