package cluster

import (
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/lean"
)

const (
	// DoubtAfter is how long a response outranks an informer. One that relists can skip an
	// object's whole life, a filtered one may never see it, and a restore of etcd can undo
	// it. So what the informer has not confirmed by then is read again.
	DoubtAfter = 10 * time.Second
	// goneFor is how long the index waits for the informer to confirm that an object is
	// gone or no longer ours.
	goneFor = 10 * time.Minute
)

// ownedIndex indexes a workflow's objects by owner. It holds the informer's own
// pointers, except where a response has told it of something newer. It goes back
// to an older version only with the informer, or on a later response.
type ownedIndex struct {
	locate func(client.Object) (Slot, bool) // nil if the workflow owns none of the kind
	wake   Wake                             // nil if there is no informer

	mu        sync.RWMutex
	entries   map[client.ObjectKey]*entry
	byPrimary map[client.ObjectKey][]*entry // the owned entries, by dependent and key
	requests  map[client.ObjectKey]*request
	doubts    map[client.ObjectKey]sets.Set[client.ObjectKey] // by primary
}

// entry is the newest that is known of one object.
type entry struct {
	key  client.ObjectKey
	slot Slot          // empty only while ahead, for an object that is gone or not ours
	obj  client.Object // nil if it is gone
	lead *lead         // nil unless the entry is ahead of the informer
}

// lead is what the informer has yet to report.
type lead struct {
	uid     types.UID
	version string
	slot    Slot // whose the object is, or last was
	timer   *time.Timer
	waited  bool // it is not ours and has been doubted, so it now only waits to be dropped
}

// request holds back a key's events while a request for it is under way: only
// the response can tell whether they are its own, older or newer.
type request struct {
	count  int
	events []event
}

type event struct {
	obj      client.Object
	deleted  bool
	missed   bool // a relist has found it deleted, so its version is not that of the deletion
	initial  bool // part of the informer's first list
	restored bool // its version is older than the informer's last
}

func newOwnedIndex(locate func(client.Object) (Slot, bool), wake Wake) *ownedIndex {
	return &ownedIndex{
		locate: locate, wake: wake,
		entries:   map[client.ObjectKey]*entry{},
		byPrimary: map[client.ObjectKey][]*entry{},
		requests:  map[client.ObjectKey]*request{},
		doubts:    map[client.ObjectKey]sets.Set[client.ObjectKey]{},
	}
}

// get returns the object at key, and whether the index knows about that key.
func (x *ownedIndex) get(key client.ObjectKey) (client.Object, bool) {
	x.mu.RLock()
	e := x.entries[key]
	x.mu.RUnlock()
	if e == nil {
		return nil, false
	}
	return lean.Whole(e.obj), true
}

func (x *ownedIndex) owned(into []client.Object, slot Slot) []client.Object {
	x.mu.RLock()
	defer x.mu.RUnlock()
	for _, e := range x.from(slot) {
		if e.slot != slot {
			break
		}
		into = append(into, e.obj)
	}
	return into
}

func (x *ownedIndex) dependents(into []string, primary client.ObjectKey, prefix string) []string {
	x.mu.RLock()
	defer x.mu.RUnlock()
	for _, e := range x.from(Slot{primary, prefix}) {
		if !strings.HasPrefix(e.slot.Dependent, prefix) {
			break
		}
		into = append(into, e.slot.Dependent)
	}
	return slices.Compact(into)
}

// from returns a primary's entries, beginning where those of the slot do.
func (x *ownedIndex) from(slot Slot) []*entry {
	entries := x.byPrimary[slot.Primary]
	i, _ := slices.BinarySearchFunc(entries, slot.Dependent, func(e *entry, dependent string) int {
		return strings.Compare(e.slot.Dependent, dependent)
	})
	return entries[i:]
}

// observe takes an event from the informer.
func (x *ownedIndex) observe(ev event) {
	if x.locate == nil {
		return
	}
	key := client.ObjectKeyFromObject(ev.obj)
	x.mu.Lock()
	defer x.mu.Unlock()
	if r := x.requests[key]; r != nil {
		r.events = append(r.events, ev)
		return
	}
	x.apply(key, ev)
}

// apply takes in an event, unless a response has shown something newer, and wakes the owners.
func (x *ownedIndex) apply(key client.ObjectKey, ev event) {
	var was Slot
	judged := ev.initial // the primary's own first pass covers these
	if old := x.entries[key]; old != nil {
		was = old.slot
		if old.lead != nil && !ev.restored && !old.reachedBy(ev) {
			if old.lead.waited {
				x.doubtLater(old) // the event may be late, or the object back
			}
			x.notify(was)
			return
		}
		judged = judged || !ev.deleted && old.obj != nil && sameVersion(old.obj, ev.obj)
	}
	slot := x.slotOf(key, ev.obj, Slot{})
	if ev.deleted || slot == (Slot{}) {
		x.put(key, nil)
	} else {
		x.put(key, &entry{key: key, slot: slot, obj: ev.obj})
	}
	if !judged {
		x.notify(slot)
		if was != slot {
			x.notify(was)
		}
	}
}

// reachedBy reports whether ev brings the informer level with the entry. To a narrowed
// informer, an object that loses its label is deleted, and a response may have shown it since.
func (e *entry) reachedBy(ev event) bool {
	if ev.obj.GetUID() == e.lead.uid && (ev.missed || e.obj == nil) {
		return ev.deleted
	}
	return !kinds.Newer(e.lead.version, ev.obj.GetResourceVersion())
}

func sameVersion(a, b client.Object) bool {
	return a.GetUID() == b.GetUID() && a.GetResourceVersion() == b.GetResourceVersion()
}

// slotOf finds obj's owner. An object that has lost its record stays with the
// slot that wrote it.
func (x *ownedIndex) slotOf(key client.ObjectKey, obj client.Object, writer Slot) Slot {
	if slot, recorded := x.locate(lean.Whole(obj)); recorded {
		return slot
	}
	if old := x.entries[key]; writer == (Slot{}) && old != nil && old.obj != nil && old.obj.GetUID() == obj.GetUID() {
		return old.slot
	}
	return writer
}

// hold holds back the events of key until the returned function is called.
func (x *ownedIndex) hold(key client.ObjectKey) (release func()) {
	x.mu.Lock()
	defer x.mu.Unlock()
	r := x.requests[key]
	if r == nil {
		r = &request{}
		x.requests[key] = r
	}
	r.count++
	return func() {
		x.mu.Lock()
		defer x.mu.Unlock()
		if r.count--; r.count == 0 {
			delete(x.requests, key)
			for _, ev := range r.events {
				x.apply(key, ev)
			}
		}
	}
}

// learn takes a response: the object at key, or nil if there is none. The
// caller holds the key's events.
func (x *ownedIndex) learn(key client.ObjectKey, obj client.Object, writer Slot) {
	if x.locate == nil {
		return
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	old, e := x.entries[key], &entry{key: key, obj: obj}
	if obj != nil {
		e.slot = x.slotOf(key, obj, writer)
	}
	switch {
	case e.slot == (Slot{}) && (old == nil || x.wake == nil):
		e = nil
	case x.wake == nil:
	case obj == nil && old.obj == nil:
		x.doubtLater(old)
		return
	case obj == nil:
		x.markAhead(e, old.obj, old)
	case old != nil && old.lead == nil && sameVersion(old.obj, obj):
		// Nothing changed, so no event will come.
		if lean.IsPacked(old.obj) {
			e.obj = old.obj
		}
	default:
		x.markAhead(e, obj, old)
	}
	x.put(key, e)
}

// markAhead notes that a response has put e ahead of the informer. obj is the version that it must reach.
func (x *ownedIndex) markAhead(e *entry, obj client.Object, old *entry) {
	e.lead = &lead{uid: obj.GetUID(), version: obj.GetResourceVersion(), slot: e.slot}
	if e.slot == (Slot{}) {
		if e.lead.slot = old.slot; old.lead != nil {
			e.lead.slot = old.lead.slot
		}
	}
	x.doubtLater(e)
}

// doubtLater wakes the entry's primary to read the object again, unless the informer confirms it in time.
func (x *ownedIndex) doubtLater(e *entry) {
	x.endDoubt(e)
	e.lead.waited = false
	x.after(e, DoubtAfter, func() {
		primary := e.lead.slot.Primary
		if x.doubts[primary] == nil {
			x.doubts[primary] = sets.New[client.ObjectKey]()
		}
		x.doubts[primary].Insert(e.key)
		x.notify(e.lead.slot)
		if e.lead.waited = e.slot == (Slot{}); e.lead.waited {
			x.after(e, goneFor, func() { x.put(e.key, nil) })
		}
	})
}

func (x *ownedIndex) endDoubt(e *entry) {
	if primary := e.lead.slot.Primary; x.doubts[primary].Delete(e.key).Len() == 0 {
		delete(x.doubts, primary)
	}
}

// after sets the entry's timer, which does nothing once the entry has been replaced.
func (x *ownedIndex) after(e *entry, d time.Duration, do func()) {
	if e.lead.timer != nil {
		e.lead.timer.Stop()
	}
	e.lead.timer = time.AfterFunc(d, func() {
		x.mu.Lock()
		defer x.mu.Unlock()
		if x.entries[e.key] == e {
			do()
		}
	})
}

// doubted returns the keys of the primary that the informer has been slow to confirm.
func (x *ownedIndex) doubted(primary client.ObjectKey) []client.ObjectKey {
	x.mu.RLock()
	defer x.mu.RUnlock()
	if len(x.doubts[primary]) == 0 {
		return nil
	}
	return x.doubts[primary].UnsortedList()
}

// confirm reports whether the cache agrees with an entry, and ends the lead of one that is ours.
func (x *ownedIndex) confirm(key client.ObjectKey, cached client.Object) bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	switch e := x.entries[key]; {
	case e == nil || e.lead == nil:
	case e.slot == (Slot{}) && (cached == nil || e.obj != nil && sameVersion(e.obj, cached)):
		x.endDoubt(e)
	case cached == nil || e.obj == nil || !sameVersion(e.obj, cached):
		return false
	default:
		x.put(key, &entry{key: key, slot: e.slot, obj: cached})
	}
	return true
}

// differing returns the keys at which the index disagrees with a list of the primary's objects.
func (x *ownedIndex) differing(primary client.ObjectKey, objects []client.Object) (keys []client.ObjectKey) {
	x.mu.RLock()
	defer x.mu.RUnlock()
	listed := make(map[client.ObjectKey]bool, len(objects))
	for _, obj := range objects {
		key := client.ObjectKeyFromObject(obj)
		listed[key] = true
		if e := x.entries[key]; e == nil || e.obj == nil || !sameVersion(e.obj, obj) {
			keys = append(keys, key)
		}
	}
	for _, e := range x.byPrimary[primary] {
		if !listed[e.key] {
			keys = append(keys, e.key)
		}
	}
	return keys
}

// replace makes objects all that the primary has.
func (x *ownedIndex) replace(primary client.ObjectKey, objects []client.Object) {
	x.mu.Lock()
	defer x.mu.Unlock()
	listed := make(map[client.ObjectKey]bool, len(objects))
	for _, obj := range objects {
		key := client.ObjectKeyFromObject(obj)
		if slot := x.slotOf(key, obj, Slot{}); slot.Primary == primary {
			listed[key] = true
			x.put(key, &entry{key: key, slot: slot, obj: obj})
		}
	}
	x.drop(primary, func(e *entry) bool { return !listed[e.key] })
}

// forget drops those entries of the primary that no event is sure to end.
func (x *ownedIndex) forget(primary client.ObjectKey) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.drop(primary, func(e *entry) bool { return x.wake == nil || e.lead != nil })
}

func (x *ownedIndex) drop(primary client.ObjectKey, which func(*entry) bool) {
	for _, e := range slices.Clone(x.byPrimary[primary]) {
		if which(e) {
			x.put(e.key, nil)
		}
	}
}

func (x *ownedIndex) clear() {
	x.mu.Lock()
	defer x.mu.Unlock()
	for key, e := range x.entries {
		x.put(key, nil)
		x.notify(e.slot)
	}
}

// put replaces the entry at key; nil removes it.
func (x *ownedIndex) put(key client.ObjectKey, e *entry) {
	old := x.entries[key]
	if old != nil && old.lead != nil {
		old.lead.timer.Stop()
		x.endDoubt(old)
	}
	if old != nil && old.slot != (Slot{}) {
		siblings := x.byPrimary[old.slot.Primary]
		i, _ := slices.BinarySearchFunc(siblings, old, compareEntries)
		switch {
		case e != nil && e.slot == old.slot:
			siblings[i], x.entries[key] = e, e
			return
		case len(siblings) == 1:
			delete(x.byPrimary, old.slot.Primary)
		default:
			x.byPrimary[old.slot.Primary] = slices.Delete(siblings, i, i+1)
		}
	}
	if e == nil {
		delete(x.entries, key)
		return
	}
	x.entries[key] = e
	if e.slot != (Slot{}) {
		siblings := x.byPrimary[e.slot.Primary]
		i, _ := slices.BinarySearchFunc(siblings, e, compareEntries)
		x.byPrimary[e.slot.Primary] = slices.Insert(siblings, i, e)
	}
}

func compareEntries(a, b *entry) int {
	if c := strings.Compare(a.slot.Dependent, b.slot.Dependent); c != 0 {
		return c
	}
	return kinds.CompareKeys(a.key, b.key)
}

func (x *ownedIndex) notify(slot Slot) {
	if slot != (Slot{}) {
		x.wake(slot, false)
	}
}
