package owned

import (
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/pass"
	"github.com/espalier/espalier/matcher"
)

// item is what is known of one object. All but the first three last to the next pass.
type item struct {
	ours    bool // it is among the step's own objects, and may be written
	proven  bool // it may be deleted too
	written bool // it is what this run wants

	ready    bool // the version seen passes the default readiness
	foreign  bool
	onRecord bool            // the Job that the last run wanted has ended
	tried    bool            // a create failed, and may have been taken all the same
	uid      uint64          // hash of the UID of the object that was ours; 0 if there was none
	seen     uint64          // hash of the version last written or matched
	matched  uint64          // that, and the desired object it was matched against
	given    uint64          // that, and the desired object as Desired gave it
	settled  uint64          // the fingerprint of that desired object alone
	expires  int64           // the Unix time at which a Job that has ended will go
	record   *matcher.Record // stands in for annotations that do not survive
	fight    *fight
	former   client.Object // what Recreate is deleting, until its replacement exists
}

// items holds a run's items.
type items struct {
	keys       []client.ObjectKey // those that the step wanted last time, in order
	remembered []item             // by keys
	others     map[client.ObjectKey]*item
}

func recall(s *pass.Step) items {
	last, _ := s.Private().([]item)
	all := items{keys: s.Keys()[:len(last)], remembered: slices.Clone(last)}
	for i := range all.remembered {
		all.remembered[i].ours, all.remembered[i].written = false, false
	}
	return all
}

func (all *items) item(key client.ObjectKey) *item {
	if i, found := slices.BinarySearchFunc(all.keys, key, kinds.CompareKeys); found {
		return &all.remembered[i]
	}
	if all.others == nil {
		all.others = map[client.ObjectKey]*item{}
	}
	if all.others[key] == nil {
		all.others[key] = &item{}
	}
	return all.others[key]
}

// remember keeps the items, in the order of the step's keys.
func (r *run) remember() {
	kept := r.remembered
	if !slices.Equal(r.keys, r.step.Keys()) {
		kept = make([]item, len(r.step.Keys()))
		for i, key := range r.step.Keys() {
			kept[i] = *r.item(key)
		}
	}
	r.step.SetPrivate(kept)
}

// entitle notes that the object is the step's to write.
func (it *item) entitle(proven bool) { it.ours, it.proven = true, proven }
