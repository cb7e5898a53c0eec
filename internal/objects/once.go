package objects

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/cluster"
	"github.com/espalier/espalier/internal/content"
	"github.com/espalier/espalier/internal/primary"
	"github.com/espalier/espalier/internal/report"
	"github.com/espalier/espalier/internal/stamp"
)

// history is what a dependent stores on its primary of objects that must not be made again.
type history struct {
	// Created lists the create-once objects that have been ready.
	Created []string `json:"created,omitempty"`
	// Finished identifies, by name, the content of each Job that has run and will expire.
	Finished map[string]string `json:"finished,omitempty"`
}

func (p Policy) irreplaceable() bool { return p.CreateOnce && !p.Regenerate }

func storedName(key client.ObjectKey) string { return key.Namespace + "/" + key.Name }

func storedKey(name string) (key client.ObjectKey) {
	key.Namespace, key.Name, _ = strings.Cut(name, "/")
	return key
}

// wasCreatedOnce is for a dependent that has left the code. Objects from the first release have no
// annotation for that, and are known by the state alone. One that cannot be read says yes.
func (w *work) wasCreatedOnce(dependent string, obj client.Object) bool {
	if content.Annotation(obj, stamp.OnceAnnotation) == "true" {
		return true
	}
	if w.createdOnce[dependent] == nil {
		var state history
		if (&primary.Entry{Session: w.primary, Name: dependent}).Load(&state) != nil {
			return true
		}
		if w.createdOnce == nil {
			w.createdOnce = map[string]sets.Set[string]{}
		}
		w.createdOnce[dependent] = sets.New(state.Created...)
	}
	return w.createdOnce[dependent].Has(storedName(client.ObjectKeyFromObject(obj)))
}

// mayCreate refuses to make a create-once object for a second time.
func (w *work) mayCreate(key client.ObjectKey) error {
	if !w.irreplaceable() {
		return nil
	}
	var state history
	if err := w.State.Load(&state); err != nil || !slices.Contains(state.Created, storedName(key)) {
		return err
	}
	if live, err := w.store.Read(w.pass.ctx, key); err != nil {
		return err
	} else if live != nil {
		return w.readAgain(key)
	}
	w.obstacles = append(w.obstacles, cluster.Target{Namespace: key.Namespace, Name: key.Name})
	w.result.Unwatched = true
	return report.Terminal("it has vanished, and is created only once; restore it, or remove %q from the primary's annotation %s%s",
		w.part.Name, stamp.StatePrefix, w.owner.Workflow())
}

// markCreated records the ready objects, and forgets those that are no longer wanted.
func (w *work) markCreated(ready []client.ObjectKey) error {
	if !w.irreplaceable() {
		return nil
	}
	var before history
	if err := w.State.Load(&before); err != nil {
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
	for _, key := range w.memory.keys {
		if marked[storedName(key)] {
			after.Created = append(after.Created, storedName(key))
		}
	}
	return w.State.Save(after)
}

// forgetCreated comes before a delete of our own, after which an object may be made again.
func (w *work) forgetCreated(key client.ObjectKey) error {
	if !w.irreplaceable() || w.primary.Deleting {
		return nil
	}
	var state history
	if err := w.State.Load(&state); err != nil {
		return err
	}
	state.Created = slices.DeleteFunc(state.Created, func(name string) bool { return name == storedName(key) })
	return w.State.Save(state)
}
