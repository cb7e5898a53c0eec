package cluster

import (
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/lean"
)

// followers maps events to the slots whose targets they touch, by index.
type followers struct {
	wake         Wake
	targetCaches targetCaches

	mu          sync.RWMutex
	byPrimary   map[client.ObjectKey]map[string]following
	byLookupKey map[lookupKey]map[Slot][]Target
}

type following struct {
	targets []Target
	caches  []*targetCache // by target, and nil for one that the shared informer shows; nil if all are
}

// lookupKey is something that every object of a target has. All its fields are empty
// for a selector that asks for no label in particular, in all namespaces.
type lookupKey struct {
	namespace, name, label, value string
}

func newFollowers(wake Wake) *followers {
	return &followers{wake: wake, byPrimary: map[client.ObjectKey]map[string]following{}, byLookupKey: map[lookupKey]map[Slot][]Target{}}
}

func lookupKeysOf(t Target) []lookupKey {
	if t.Name != "" {
		return []lookupKey{{namespace: t.Namespace, name: t.Name}}
	}
	var keys []lookupKey
	requirements, _ := t.Selector.Requirements()
	for _, r := range requirements {
		if values := r.ValuesUnsorted(); len(values) == 1 &&
			(r.Operator() == selection.Equals || r.Operator() == selection.DoubleEquals || r.Operator() == selection.In) {
			keys = append(keys, lookupKey{namespace: t.Namespace, label: r.Key(), value: values[0]})
		}
	}
	if keys == nil {
		return []lookupKey{{namespace: t.Namespace}}
	}
	return keys
}

func (f *followers) set(slot Slot, targets []Target, caches []*targetCache) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.unset(slot)
	if len(targets) == 0 {
		return
	}
	if f.byPrimary[slot.Primary] == nil {
		f.byPrimary[slot.Primary] = map[string]following{}
	}
	f.byPrimary[slot.Primary][slot.Dependent] = following{targets, caches}
	for _, t := range targets {
		// Any one lookupKey finds the target; the rarest wakes the fewest checks.
		key := slices.MinFunc(lookupKeysOf(t), func(a, b lookupKey) int { return len(f.byLookupKey[a]) - len(f.byLookupKey[b]) })
		if f.byLookupKey[key] == nil {
			f.byLookupKey[key] = map[Slot][]Target{}
		}
		f.byLookupKey[key][slot] = append(f.byLookupKey[key][slot], t)
	}
}

func (f *followers) unset(slot Slot) {
	was := f.byPrimary[slot.Primary][slot.Dependent]
	for _, t := range was.targets {
		for _, key := range lookupKeysOf(t) {
			if delete(f.byLookupKey[key], slot); len(f.byLookupKey[key]) == 0 {
				delete(f.byLookupKey, key)
			}
		}
	}
	f.targetCaches.release(was.caches)
	if delete(f.byPrimary[slot.Primary], slot.Dependent); len(f.byPrimary[slot.Primary]) == 0 {
		delete(f.byPrimary, slot.Primary)
	}
}

func (f *followers) forget(primary client.ObjectKey) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, dependent := range slices.Collect(maps.Keys(f.byPrimary[primary])) {
		f.unset(Slot{Primary: primary, Dependent: dependent})
	}
}

// clear wakes every slot, and follows nothing for it any more.
func (f *followers) clear() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for primary, dependents := range f.byPrimary {
		for dependent := range dependents {
			slot := Slot{Primary: primary, Dependent: dependent}
			f.unset(slot)
			f.wake(slot, true)
		}
	}
}

func (f *followers) observe(old client.Object, ev event) {
	if ev.initial || old != nil && sameVersion(old, ev.obj) {
		return
	}
	f.mu.RLock()
	defer f.mu.RUnlock()
	if len(f.byLookupKey) == 0 {
		return
	}
	obj, old := lean.Whole(ev.obj), lean.Whole(old)
	f.wakeFor(obj)
	if old != nil && !maps.Equal(old.GetLabels(), obj.GetLabels()) {
		f.wakeFor(old)
	}
}

func (f *followers) wakeFor(obj client.Object) {
	set := labels.Set(obj.GetLabels())
	visit := func(key lookupKey) {
		for slot, targets := range f.byLookupKey[key] {
			if key.name != "" || slices.ContainsFunc(targets, func(t Target) bool { return t.Selector.Matches(set) }) {
				f.wake(slot, true)
			}
		}
	}
	visit(lookupKey{namespace: obj.GetNamespace(), name: obj.GetName()})
	for _, namespace := range slices.Compact([]string{obj.GetNamespace(), ""}) {
		visit(lookupKey{namespace: namespace})
		for label, value := range set {
			visit(lookupKey{namespace: namespace, label: label, value: value})
		}
	}
}
