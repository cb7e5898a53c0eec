package owned

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/eventsource"
	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/stamp"
)

// history is what a dependent stores on its primary of objects that must not be made again.
type history struct {
	// Created lists the create-once objects that have been ready.
	Created []string `json:"created,omitempty"`
	// Finished identifies, by name, the content of each Job that has run and will expire.
	Finished map[string]string `json:"finished,omitempty"`
}

func (spec *Spec) irreplaceable() bool { return spec.CreateOnce && !spec.Regenerate }

func storedName(key client.ObjectKey) string { return key.Namespace + "/" + key.Name }

func storedKey(name string) (key client.ObjectKey) {
	key.Namespace, key.Name, _ = strings.Cut(name, "/")
	return key
}

// wasCreatedOnce is for a dependent that has left the code. Objects from the first release have no
// annotation for that, and are known by the state alone. One that cannot be read says yes.
func (r *run) wasCreatedOnce(dependent string, obj client.Object) bool {
	if kinds.Annotation(obj, stamp.OnceAnnotation) == "true" {
		return true
	}
	if r.createdOnce[dependent] == nil {
		var state history
		if r.step.LoadOf(dependent, &state) != nil {
			return true
		}
		if r.createdOnce == nil {
			r.createdOnce = map[string]sets.Set[string]{}
		}
		r.createdOnce[dependent] = sets.New(state.Created...)
	}
	return r.createdOnce[dependent].Has(storedName(client.ObjectKeyFromObject(obj)))
}

// mayCreate refuses to make a create-once object for a second time.
func (r *run) mayCreate(key client.ObjectKey) error {
	if !r.irreplaceable() {
		return nil
	}
	var state history
	if err := r.step.Load(&state); err != nil || !slices.Contains(state.Created, storedName(key)) {
		return err
	}
	if live, err := r.store.Read(r.step.Context(), key); err != nil {
		return err
	} else if live != nil {
		return r.readAgain(key)
	}
	r.obstacles = append(r.obstacles, eventsource.Target{Namespace: key.Namespace, Name: key.Name})
	r.step.Unwatched()
	return terminal("it has vanished, and is created only once; restore it, or remove %q from the primary's annotation %s%s",
		r.step.Name(), stamp.StatePrefix, r.owner.Workflow())
}

// markCreated records the ready objects, and forgets those that are no longer wanted.
func (r *run) markCreated(ready []client.ObjectKey) error {
	if !r.irreplaceable() {
		return nil
	}
	var before history
	if err := r.step.Load(&before); err != nil {
		return err
	}
	after := history{Finished: before.Finished}
	marked := make(map[string]bool, len(before.Created))
	for _, name := range before.Created {
		marked[name] = true
	}
	for _, key := range ready {
		marked[storedName(key)] = true
	}
	for _, key := range r.step.Keys() {
		if marked[storedName(key)] {
			after.Created = append(after.Created, storedName(key))
		}
	}
	return r.step.Save(after)
}

// forgetCreated comes before a delete of our own, after which an object may be made again.
func (r *run) forgetCreated(key client.ObjectKey) error {
	if !r.irreplaceable() || r.step.Terminating() {
		return nil
	}
	var state history
	if err := r.step.Load(&state); err != nil {
		return err
	}
	state.Created = slices.DeleteFunc(state.Created, func(name string) bool { return name == storedName(key) })
	return r.step.Save(state)
}
