package cluster

import (
	"context"
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/lean"
	"github.com/espalier/espalier/internal/narrow"
)

// Target picks objects that a slot does not own: one by Name, or else all that
// match Selector. With a selector, an empty Namespace means all of them.
type Target struct {
	Namespace string
	Name      string
	Selector  labels.Selector
}

// Named returns the target for one object.
func Named(key client.ObjectKey) Target { return Target{Namespace: key.Namespace, Name: key.Name} }

func (s *watchedStore) Follow(slot Slot, targets ...Target) { s.followers.set(slot, targets, nil) }

// Select follows the targets before anything is read, so that no change falls in between.
func (s *watchedStore) Select(ctx context.Context, slot Slot, targets ...Target) (objects []client.Object, _ error) {
	shared := s.subscription.Load()
	if shared == nil {
		return nil, s.notServed()
	}
	var caches []*targetCache
	for i, target := range targets {
		if s.shows(ctx, shared, target) {
			continue
		}
		if caches == nil {
			caches = make([]*targetCache, len(targets))
		}
		var err error
		if caches[i], err = s.followers.targetCaches.acquire(ctx, s, shared, target); err != nil {
			s.followers.targetCaches.release(caches)
			return nil, err
		}
	}
	s.followers.set(slot, targets, caches)
	for i, target := range targets {
		f := shared
		if caches != nil && caches[i] != nil {
			f = caches[i].subscription
		}
		if err := s.await(ctx, f); err != nil {
			return nil, err
		}
		found, err := s.selectFrom(ctx, f.cache, target)
		if err != nil {
			return nil, err
		}
		if len(found) == 0 && f == shared && !s.shows(ctx, shared, target) {
			return s.Select(ctx, slot, targets...) // it has just left that cache
		}
		objects = append(objects, found...)
	}
	return objects, nil
}

// shows reports whether the shared informer will do for a target. It will not if it may be hiding
// an object that is wanted by name. Only a named source does that on purpose.
func (s *watchedStore) shows(ctx context.Context, shared *subscription, target Target) bool {
	switch in, covered := scopeIn(shared.scopes, target.Namespace); {
	case shared.informer == nil || narrow.Of(shared.cache, s.kind.GVK) != nil:
		return false
	case target.Name == "" || s.kind.Source != nil || covered && in.selector() == "":
		return true
	}
	obj, _ := s.get(ctx, shared.cache, client.ObjectKey{Namespace: target.Namespace, Name: target.Name})
	return obj != nil
}

func (s *watchedStore) Selector(namespace string) string {
	f := s.subscription.Load()
	if f == nil || f.informer == nil || s.kind.Source != nil || narrow.Of(f.cache, s.kind.GVK) != nil {
		return ""
	}
	in, _ := scopeIn(f.scopes, namespace)
	return in.selector()
}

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
		c := slices.MinFunc(lookupKeysOf(t), func(a, b lookupKey) int { return len(f.byLookupKey[a]) - len(f.byLookupKey[b]) })
		if f.byLookupKey[c] == nil {
			f.byLookupKey[c] = map[Slot][]Target{}
		}
		f.byLookupKey[c][slot] = append(f.byLookupKey[c][slot], t)
	}
}

func (f *followers) unset(slot Slot) {
	was := f.byPrimary[slot.Primary][slot.Dependent]
	for _, t := range was.targets {
		for _, c := range lookupKeysOf(t) {
			if delete(f.byLookupKey[c], slot); len(f.byLookupKey[c]) == 0 {
				delete(f.byLookupKey, c)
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
	visit := func(c lookupKey) {
		for slot, targets := range f.byLookupKey[c] {
			if c.name != "" || slices.ContainsFunc(targets, func(t Target) bool { return t.Selector.Matches(set) }) {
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
