package eventsource

import (
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/kinds"
)

const (
	// DoubtAfter is how long a response outranks an informer. One that relists can skip an
	// object's whole life, a filtered one may never see it, and a restore of etcd can undo
	// it. So what the informer has not confirmed by then is read again.
	DoubtAfter = 10 * time.Second
	// How long the ledger waits for the informer to confirm that an object is
	// gone or no longer ours.
	mournFor = 10 * time.Minute
)

// ledger indexes a workflow's objects by owner. It holds the informer's own
// pointers, except where a response has told it of something newer. It goes back
// to an older version only with the informer, or on a later response.
type ledger struct {
	locate func(client.Object) (Slot, bool) // nil if the workflow owns none of the kind
	wake   Wake                             // nil if there is no informer

	mu        sync.RWMutex
	entries   map[client.ObjectKey]*entry
	byPrimary map[client.ObjectKey][]*entry // the owned entries, by dependent and key
	flights   map[client.ObjectKey]*flight
	doubts    map[client.ObjectKey]sets.Set[client.ObjectKey] // by primary
}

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
	mourned bool // it has been doubted, and now only waits to be dropped
}

// flight holds back a key's events while a request for it is under way: only
// the response can tell whether they are its own, older or newer.
type flight struct {
	requests int
	events   []event
}

type event struct {
	obj      client.Object
	deleted  bool
	initial  bool // part of the informer's first list
	restored bool // its version is older than the informer's last
}

func newLedger(locate func(client.Object) (Slot, bool), wake Wake) *ledger {
	return &ledger{
		locate: locate, wake: wake,
		entries:   map[client.ObjectKey]*entry{},
		byPrimary: map[client.ObjectKey][]*entry{},
		flights:   map[client.ObjectKey]*flight{},
		doubts:    map[client.ObjectKey]sets.Set[client.ObjectKey]{},
	}
}

// get returns the object at key, and whether the ledger knows about that key.
func (l *ledger) get(key client.ObjectKey) (client.Object, bool) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if e := l.entries[key]; e != nil {
		return e.obj, true
	}
	return nil, false
}

func (l *ledger) owned(into []client.Object, slot Slot) []client.Object {
	l.mu.RLock()
	defer l.mu.RUnlock()
	entries := l.byPrimary[slot.Primary]
	i, _ := slices.BinarySearchFunc(entries, slot.Dependent, func(e *entry, dependent string) int {
		return strings.Compare(e.slot.Dependent, dependent)
	})
	for ; i < len(entries) && entries[i].slot == slot; i++ {
		into = append(into, entries[i].obj)
	}
	return into
}

// observe takes an event from the informer.
func (l *ledger) observe(ev event) {
	if l.locate == nil {
		return
	}
	key := client.ObjectKeyFromObject(ev.obj)
	l.mu.Lock()
	defer l.mu.Unlock()
	if f := l.flights[key]; f != nil {
		f.events = append(f.events, ev)
		return
	}
	l.apply(key, ev)
}

func (l *ledger) apply(key client.ObjectKey, ev event) {
	var was Slot
	judged := ev.initial // the primary's own first pass covers these
	if old := l.entries[key]; old != nil {
		was = old.slot
		if old.lead != nil && !ev.restored && !old.reachedBy(ev) {
			if old.lead.mourned {
				l.doubtLater(old) // the event may be late, or the object back
			}
			l.notify(was)
			return
		}
		judged = judged || !ev.deleted && old.obj != nil && sameVersion(old.obj, ev.obj)
	}
	slot := l.slotOf(key, ev.obj, Slot{})
	if ev.deleted || slot == (Slot{}) {
		l.put(key, nil)
	} else {
		l.put(key, &entry{key: key, slot: slot, obj: ev.obj})
	}
	if !judged {
		l.notify(slot)
		if was != slot {
			l.notify(was)
		}
	}
}

// reachedBy reports whether ev brings the informer level with the entry.
func (e *entry) reachedBy(ev event) bool {
	if ev.obj.GetUID() == e.lead.uid && (ev.deleted || e.obj == nil) {
		return ev.deleted
	}
	return !kinds.Newer(e.lead.version, ev.obj.GetResourceVersion())
}

func sameVersion(a, b client.Object) bool {
	return a.GetUID() == b.GetUID() && a.GetResourceVersion() == b.GetResourceVersion()
}

// slotOf finds obj's owner. An object that has lost its record stays with the
// slot that wrote it.
func (l *ledger) slotOf(key client.ObjectKey, obj client.Object, writer Slot) Slot {
	if slot, recorded := l.locate(obj); recorded {
		return slot
	}
	if old := l.entries[key]; writer == (Slot{}) && old != nil && old.obj != nil && old.obj.GetUID() == obj.GetUID() {
		return old.slot
	}
	return writer
}

// hold holds back the events of key until the returned function is called.
func (l *ledger) hold(key client.ObjectKey) (release func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f := l.flights[key]
	if f == nil {
		f = &flight{}
		l.flights[key] = f
	}
	f.requests++
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if f.requests--; f.requests == 0 {
			delete(l.flights, key)
			for _, ev := range f.events {
				l.apply(key, ev)
			}
		}
	}
}

// learn takes a response: the object at key, or nil if there is none. The
// caller holds the key's events.
func (l *ledger) learn(key client.ObjectKey, obj client.Object, writer Slot) {
	if l.locate == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	old, e := l.entries[key], &entry{key: key, obj: obj}
	if obj != nil {
		e.slot = l.slotOf(key, obj, writer)
	}
	switch {
	case e.slot == (Slot{}) && (old == nil || l.wake == nil):
		e = nil
	case l.wake == nil:
	case obj == nil && old.obj == nil:
		l.doubtLater(old)
		return
	case obj == nil:
		l.leadBy(e, old.obj, old)
	case old != nil && old.lead == nil && sameVersion(old.obj, obj):
		// Nothing changed, so no event will come.
	default:
		l.leadBy(e, obj, old)
	}
	l.put(key, e)
}

func (l *ledger) leadBy(e *entry, obj client.Object, old *entry) {
	e.lead = &lead{uid: obj.GetUID(), version: obj.GetResourceVersion(), slot: e.slot}
	if e.slot == (Slot{}) {
		if e.lead.slot = old.slot; old.lead != nil {
			e.lead.slot = old.lead.slot
		}
	}
	l.doubtLater(e)
}

// doubtLater asks the entry's primary to look into it, unless the informer confirms it in time.
func (l *ledger) doubtLater(e *entry) {
	l.trust(e)
	e.lead.mourned = false
	l.after(e, DoubtAfter, func() {
		primary := e.lead.slot.Primary
		if l.doubts[primary] == nil {
			l.doubts[primary] = sets.New[client.ObjectKey]()
		}
		l.doubts[primary].Insert(e.key)
		l.notify(e.lead.slot)
		if e.lead.mourned = e.slot == (Slot{}); e.lead.mourned {
			l.after(e, mournFor, func() { l.put(e.key, nil) })
		}
	})
}

func (l *ledger) trust(e *entry) {
	if primary := e.lead.slot.Primary; l.doubts[primary].Delete(e.key).Len() == 0 {
		delete(l.doubts, primary)
	}
}

// after sets the entry's timer, which does nothing once the entry has been replaced.
func (l *ledger) after(e *entry, d time.Duration, do func()) {
	if e.lead.timer != nil {
		e.lead.timer.Stop()
	}
	e.lead.timer = time.AfterFunc(d, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.entries[e.key] == e {
			do()
		}
	})
}

// doubted returns the keys of the primary that the informer has been slow to confirm.
func (l *ledger) doubted(primary client.ObjectKey) []client.ObjectKey {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if len(l.doubts[primary]) == 0 {
		return nil
	}
	return l.doubts[primary].UnsortedList()
}

// confirm reports whether the cache agrees with an entry, and ends the lead of one that is ours.
func (l *ledger) confirm(key client.ObjectKey, cached client.Object) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch e := l.entries[key]; {
	case e == nil || e.lead == nil:
	case e.slot == (Slot{}) && (cached == nil || e.obj != nil && sameVersion(e.obj, cached)):
		l.trust(e)
	case cached == nil || e.obj == nil || !sameVersion(e.obj, cached):
		return false
	default:
		l.put(key, &entry{key: key, slot: e.slot, obj: cached})
	}
	return true
}

// replace makes objects all that the primary has.
func (l *ledger) replace(primary client.ObjectKey, objects []client.Object) {
	l.mu.Lock()
	defer l.mu.Unlock()
	listed := make(map[client.ObjectKey]bool, len(objects))
	for _, obj := range objects {
		key := client.ObjectKeyFromObject(obj)
		if slot := l.slotOf(key, obj, Slot{}); slot.Primary == primary {
			listed[key] = true
			l.put(key, &entry{key: key, slot: slot, obj: obj})
		}
	}
	l.drop(primary, func(e *entry) bool { return !listed[e.key] })
}

// forget drops those entries of the primary that no event is sure to end.
func (l *ledger) forget(primary client.ObjectKey) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.drop(primary, func(e *entry) bool { return l.wake == nil || e.lead != nil })
}

func (l *ledger) drop(primary client.ObjectKey, which func(*entry) bool) {
	for _, e := range slices.Clone(l.byPrimary[primary]) {
		if which(e) {
			l.put(e.key, nil)
		}
	}
}

func (l *ledger) clear() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for key := range l.entries {
		l.put(key, nil)
	}
}

// put replaces the entry at key; nil removes it.
func (l *ledger) put(key client.ObjectKey, e *entry) {
	old := l.entries[key]
	if old != nil && old.lead != nil {
		old.lead.timer.Stop()
		l.trust(old)
	}
	if old != nil && old.slot != (Slot{}) {
		siblings := l.byPrimary[old.slot.Primary]
		i, _ := slices.BinarySearchFunc(siblings, old, compareEntries)
		switch {
		case e != nil && e.slot == old.slot:
			siblings[i], l.entries[key] = e, e
			return
		case len(siblings) == 1:
			delete(l.byPrimary, old.slot.Primary)
		default:
			l.byPrimary[old.slot.Primary] = slices.Delete(siblings, i, i+1)
		}
	}
	if e == nil {
		delete(l.entries, key)
		return
	}
	l.entries[key] = e
	if e.slot != (Slot{}) {
		siblings := l.byPrimary[e.slot.Primary]
		i, _ := slices.BinarySearchFunc(siblings, e, compareEntries)
		l.byPrimary[e.slot.Primary] = slices.Insert(siblings, i, e)
	}
}

func compareEntries(a, b *entry) int {
	if c := strings.Compare(a.slot.Dependent, b.slot.Dependent); c != 0 {
		return c
	}
	return kinds.CompareKeys(a.key, b.key)
}

func (l *ledger) notify(slot Slot) {
	if slot != (Slot{}) {
		l.wake(slot, false)
	}
}
