package objects

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/cluster"
	"github.com/espalier/espalier/internal/content"
	"github.com/espalier/espalier/internal/primary"
	"github.com/espalier/espalier/internal/report"
	"github.com/espalier/espalier/internal/stamp"
)

// created finds names in a history.
type created struct {
	names  sets.Set[string]
	hashes hashes
	own    map[uint64]int // how many of the part's objects have each hash; nil until needed
}

func (h *history) index() *created {
	return &created{names: sets.New(h.Created...), hashes: h.CreatedHashes}
}

// count says how many entries may stand for the object.
func (c *created) count(key client.ObjectKey) int {
	if c.names.Has(storedName(key)) {
		return 1
	} else if len(c.hashes) == 0 {
		return 0
	}
	return len(c.hashes.from(hashOf(storedName(key)), 1))
}

// onRecord reports whether w.history has the object. A missing object is not taken for
// one whose name only has the same hash, as long as that one exists.
func (w *work) onRecord(key client.ObjectKey) bool {
	if w.created == nil {
		w.created = w.history.index()
	}
	c := w.created
	count := c.count(key)
	if count == 0 || c.names.Has(storedName(key)) || w.ownAt(key) != nil {
		return count > 0
	}
	if c.own == nil {
		c.own = map[uint64]int{}
		for _, obj := range w.own {
			c.own[hashOf(storedName(client.ObjectKeyFromObject(obj)))]++
		}
	}
	return count > c.own[hashOf(storedName(key))]
}

// wasCreatedOnce reports whether a dependent that has left the code made obj with CreateOnce. Objects from the
// first release have no annotation for that, and are known by the state alone. A damaged state counts as yes.
func (w *work) wasCreatedOnce(dependent string, obj client.Object) bool {
	if content.Annotation(obj, stamp.OnceAnnotation) == "true" {
		return true
	}
	if w.createdOnce[dependent] == nil {
		var state history
		if (&primary.Entry{Session: w.primary, Name: dependent}).Load(&state) != nil {
			return true
		}
		w.createdOnce = put(w.createdOnce, dependent, state.index())
	}
	return w.createdOnce[dependent].count(client.ObjectKeyFromObject(obj)) > 0
}

// mayCreate refuses to make a create-once object for a second time.
func (w *work) mayCreate(key client.ObjectKey) error {
	if !w.treatment(key).irreplaceable() {
		return nil
	}
	if err := w.loadHistory(); err != nil || !w.onRecord(key) {
		return err
	}
	if live, err := w.store.Read(w.Context, key); err != nil {
		return err
	} else if live != nil {
		return w.readAgain(key)
	}
	w.followed = append(w.followed, cluster.Named(key))
	w.result.Unwatched = true
	return report.Terminal("it has vanished, and is created only once; restore it, or %s", w.howToClear(w.State.Name))
}

// markCreated records the ready objects, which are in order, and forgets those that are no longer wanted.
func (w *work) markCreated(ready []client.ObjectKey) error {
	if !w.irreplaceable() {
		return nil
	}
	return w.rewriteHistory(func(next *history) {
		next.Created, next.CreatedHashes = nil, nil
		for _, key := range w.memory.keys {
			if hasKey(ready, key) || w.onRecord(key) && w.treatment(key).irreplaceable() {
				next.Created = append(next.Created, storedName(key))
			}
		}
	})
}

// forgetCreated comes before a delete of our own, after which an object may be made again.
// One write serves all that are to go.
func (w *work) forgetCreated(key client.ObjectKey) error {
	if !w.irreplaceable() || w.primary.Deleting {
		return nil
	}
	if err := w.loadHistory(); err != nil || !w.onRecord(key) {
		return err
	}
	names, counts := sets.New[string](), map[uint64]int{}
	for _, obj := range w.unwanted() {
		if record, _ := stamp.Read(obj, w.kind); !w.treatment(client.ObjectKeyFromObject(obj)).keeps(record) {
			name := storedName(client.ObjectKeyFromObject(obj))
			names.Insert(name)
			counts[hashOf(name)]++
		}
	}
	return w.rewriteHistory(func(next *history) {
		next.Created = slices.DeleteFunc(slices.Clone(next.Created), names.Has)
		next.CreatedHashes = slices.DeleteFunc(slices.Clone(next.CreatedHashes), func(hash uint64) bool {
			counts[hash]--
			return counts[hash] >= 0
		})
	})
}
