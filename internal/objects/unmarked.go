package objects

import (
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/cluster"
	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/report"
	"github.com/espalier/espalier/internal/stamp"
)

// withUnmarked adds to the objects of a held part those that it would take over if it were not
// held. No record leads to them yet, so they are found and followed by the names that Desired gives.
func (w *work) withUnmarked(objects []client.Object) ([]client.Object, error) {
	w.result.Unwatched = true
	if w.Single {
		if !w.mayTakeOver() {
			return objects, nil
		}
		defer w.remember()
		if _, err := w.ask(); err != nil {
			return nil, &report.Wait{Reason: "the name of its " + w.kind + " is not known: " + report.ReasonOf(err)}
		}
	}
	var targets []cluster.Target
	for _, key := range w.memory.keys {
		if !w.item(key).ours && w.expired[key] == nil {
			targets = append(targets, cluster.Named(key))
		}
	}
	found, err := w.pass.Select(w.Context, w.Part, w.Optional, w.result, targets...)
	errs := []error{err}
	for _, obj := range found {
		key := client.ObjectKeyFromObject(obj)
		w.item(key).foreign = true
		obj, ownership, record, err := w.prove(obj)
		if obj != nil && ownership < stamp.Inherited {
			if refused := w.mayAdopt(obj, ownership, record); refused != nil {
				err = &report.Wait{Reason: refused.Error()} // a held dependent was not asked to adopt, so this is no failure
			}
		}
		if errs = append(errs, w.about(key, err)); obj != nil {
			objects = append(objects, obj)
		}
	}
	slices.SortFunc(objects, kinds.CompareObjects)
	return objects, report.Summarize(errs)
}

// withEarlier is withUnmarked for a caller that will store what it concludes, such as a task's AlreadyDone.
// It reads live and follows nothing, and a read that fails is not taken for absence.
func (w *work) withEarlier(objects []client.Object) ([]client.Object, error) {
	if _, err := w.ask(); err != nil {
		return nil, err
	}
	for _, key := range w.memory.keys {
		if w.item(key).ours {
			continue
		}
		if obj, err := w.readEarlier(key); err != nil {
			return nil, err
		} else if obj != nil {
			objects = append(objects, obj)
		}
	}
	slices.SortFunc(objects, kinds.CompareObjects)
	return objects, nil
}

// readEarlier returns the object at key if the part would take it over, and otherwise nil.
func (w *work) readEarlier(key client.ObjectKey) (client.Object, error) {
	obj, err := w.store.Read(w.Context, key)
	if obj == nil {
		return nil, w.about(key, err)
	}
	obj, ownership, record, err := w.prove(obj)
	if obj == nil || ownership < stamp.Inherited && w.mayAdopt(obj, ownership, record) != nil {
		return nil, w.about(key, err)
	}
	return obj, nil
}

// mayTakeOver reports whether there is any sign of a takeover. Without one, the Desired of a held
// object is not called: an author may hold it because that has nothing to go by yet.
func (w *work) mayTakeOver() bool {
	home, seen := w.owner.Primary.Namespace, len(w.memory.keys) == 1 && w.item(w.memory.keys[0]).foreign
	if seen || w.Adopt || len(w.owner.Managers) > 1 || home == "" {
		return true // without a namespace, there would be too much to look through
	} else if !w.store.Namespaced() {
		return false // the primary cannot be its controller
	}
	unlabelled, _ := labels.Parse("!" + stamp.WorkflowLabel) // it is well formed
	others, err := w.store.Select(w.Context, w.pass.slot(w.Part), cluster.Target{Namespace: home, Selector: unlabelled})
	return err != nil || slices.ContainsFunc(others, w.owner.Controls)
}
