package objects

import (
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/matcher"
)

// item is what is known of one object. All but the first four last to the next pass.
type item struct {
	ours    bool // it is among the part's own objects, and may be written
	proven  bool // it may be deleted too
	written bool // it is what this work wants
	pending bool // it would be, but its change is held back

	ready    bool            // the version seen passes the default readiness
	foreign  bool            // no record of ours leads to it, so a narrowed cache may lack it
	onRecord bool            // the end of the Job that the last work wanted is in the history
	tried    bool            // a create failed, and may have been taken all the same
	uid      uint64          // hash of the UID of the object that was ours; 0 if there was none
	seen     uint64          // hash of the version last written or matched
	matched  uint64          // seen, together with the desired object it was matched against
	given    uint64          // seen, together with the desired object as Desired gave it
	settled  uint64          // the fingerprint of the desired object alone
	expires  int64           // the Unix time at which a Job that has ended will go
	record   *matcher.Record // stands in for annotations that do not survive
	fight    *fight
	former   *client.Object // what Recreate is deleting, until its replacement exists; a pointer, since items are many
}

// items holds a work's items.
type items struct {
	keys       []client.ObjectKey // those that the work wanted last time, in order
	remembered []item             // by keys
	others     map[client.ObjectKey]*item
}

// recall begins a work's items with those of the last one.
func recall(last partMemory) items {
	all := items{keys: last.keys[:len(last.items)], remembered: slices.Clone(last.items)}
	for i := range all.remembered {
		it := &all.remembered[i]
		it.ours, it.written, it.pending = false, false, false
	}
	return all
}

// item returns what is known of the object at key, which may be nothing yet.
func (all *items) item(key client.ObjectKey) *item {
	if i, found := slices.BinarySearchFunc(all.keys, key, kinds.CompareKeys); found {
		return &all.remembered[i]
	}
	if all.others[key] == nil {
		all.others = put(all.others, key, &item{})
	}
	return all.others[key]
}

// remember keeps the items, in the order of the part's keys.
func (w *work) remember() {
	m := &w.memory
	if m.items = w.remembered; !slices.Equal(w.keys, m.keys) {
		m.items = make([]item, len(m.keys))
		for i, key := range m.keys {
			m.items[i] = *w.item(key)
		}
	}
	w.publish()
}

// own notes that the object is the part's to write.
func (it *item) own(proven bool) { it.ours, it.proven = true, proven }
