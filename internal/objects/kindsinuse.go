package objects

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/espalier/espalier/internal/cluster"
	"github.com/espalier/espalier/internal/primary"
	"github.com/espalier/espalier/internal/stamp"
)

// A mixed node has a part for each kind that it has stored on the primary, or that its Desired last returned.
// A kind is stored before its first object is written, and only once it can be listed: one that the operator
// may not list would keep the primary from being deleted. It is dropped once a live list finds none of its objects.

// asked is the last answer of a mixed node's Desired.
type asked struct {
	kinds    []schema.GroupVersionKind
	namedFor uint64 // the primary's fingerprint; 0 if Desired has failed since
	written  bool   // all its objects have been written
}

func (a asked) has(kind schema.GroupKind) bool { return hasKind(a.kinds, kind) }

// hasKind reports whether the kind is there in any version.
func hasKind(gvks []schema.GroupVersionKind, kind schema.GroupKind) bool {
	return slices.ContainsFunc(gvks, func(gvk schema.GroupVersionKind) bool { return gvk.GroupKind() == kind })
}

func (p *Pass) askedBy(dependent string) (a asked) {
	p.withUndeclared(func(u *undeclared) { a = u.asked[dependent] })
	return a
}

func (p *Pass) noteAsked(dependent string, a asked) {
	p.withUndeclared(func(u *undeclared) {
		u.changed = u.changed || !slices.Equal(u.asked[dependent].kinds, a.kinds)
		if u.asked = put(u.asked, dependent, a); a.kinds == nil && a.namedFor == 0 {
			delete(u.asked, dependent)
		}
	})
}

// KindsChanged reports whether the pass must be expanded for the kinds of its mixed nodes.
func (p *Pass) KindsChanged() (changed bool) {
	if p.mixed != nil {
		state := p.primary.StateHash(p.primary.Latest())
		p.withUndeclared(func(u *undeclared) { changed = u.changed || u.state != state || u.deleting != p.primary.Deleting })
	}
	return changed
}

// NewKinds reports whether a node has done nothing, because it is waiting for the pass to be expanded.
func (p *Pass) NewKinds() (waiting bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.memory.undeclared != nil && p.memory.undeclared.newKinds
}

// kindsNow notes that a new inventory is being made. It returns the function that gives each mixed
// node its kinds, in the order in which they are written.
func (p *Pass) kindsNow() func(mixed Part) []schema.GroupVersionKind {
	if p.mixed == nil {
		return nil
	}
	state := p.primary.StateHash(p.primary.Latest())
	p.withUndeclared(func(u *undeclared) {
		if u.newKinds {
			p.expansions++
		}
		u.state, u.deleting, u.changed, u.newKinds = state, p.primary.Deleting, false, false
	})
	return func(mixed Part) (all []schema.GroupVersionKind) {
		for _, dependent := range p.namesOf(mixed) {
			stored, _ := p.storedKinds(dependent) // the node's own turn says so
			all = append(all, stored.kinds...)
		}
		if mixed.Retired {
			all = slices.DeleteFunc(all, func(gvk schema.GroupVersionKind) bool {
				return p.late.retiredElsewhere(gvk.GroupKind())
			})
		} else if !p.primary.Deleting {
			all = append(all, p.askedBy(mixed.Name).kinds...)
		}
		slices.SortFunc(all, compareKinds)
		return slices.Compact(all)
	}
}

// namesOf returns the dependents whose objects a mixed node has: itself, or those that have left the code.
func (p *Pass) namesOf(mixed Part) (names []string) {
	if !mixed.Retired {
		return []string{mixed.Name}
	}
	for entry := range p.primary.EntryNames() {
		if name, is := strings.CutSuffix(entry, stamp.KindsSuffix); is {
			if _, known := p.late.sourceOf(name); !known {
				names = append(names, name)
			}
		}
	}
	return names
}

// UnknownKinds returns the kinds that are stored for dependents whose objects this build does not look for.
func (p *Pass) UnknownKinds() (byDependent map[string][]string) {
	if p.mixed != nil {
		return nil
	}
	for _, dependent := range p.namesOf(Part{Retired: true}) {
		stored, _ := p.storedKinds(dependent) // what is damaged names nothing
		for _, gvk := range stored.kinds {
			if !p.late.retiredElsewhere(gvk.GroupKind()) {
				byDependent = put(byDependent, dependent, append(byDependent[dependent], gvk.Kind))
			}
		}
	}
	return byDependent
}

// HasStoredKinds reports whether a dependent may have written anything.
func (p *Pass) HasStoredKinds(dependent string) bool {
	return p.primary.HasEntry(dependent + stamp.KindsSuffix)
}

type storedKinds struct {
	entry *primary.Entry
	kinds []schema.GroupVersionKind
}

func (p *Pass) storedKinds(dependent string) (storedKinds, error) {
	s, loaded := storedKinds{entry: &primary.Entry{Session: p.primary, Name: dependent + stamp.KindsSuffix}}, stamp.Kinds{}
	if err := s.entry.Load(&loaded); err != nil {
		return s, err
	}
	for _, kind := range loaded.Kinds {
		s.kinds = append(s.kinds, schema.GroupVersionKind(kind))
	}
	return s, nil
}

func (s storedKinds) save() error {
	var next stamp.Kinds
	for _, gvk := range slices.Compact(slices.SortedFunc(slices.Values(s.kinds), compareKinds)) {
		next.Kinds = append(next.Kinds, stamp.Kind(gvk))
	}
	return s.entry.Save(next)
}

// mayComeToWant reports whether a mixed node has no part of a kind, and yet is not known to want none of its objects.
func (p *Pass) mayComeToWant(node int, kind schema.GroupKind) (name string, undecided bool) {
	mixed, is := p.mixed[node]
	if !is || slices.ContainsFunc(p.lateParts(node), func(part int) bool { return p.parts[part].kind == kind }) {
		return "", false
	}
	if a := p.askedBy(mixed.Name); a.namedFor == p.primary.Fingerprint {
		return mixed.Name, a.has(kind)
	}
	return mixed.Name, !p.HasStoredKinds(mixed.Name)
}

// ForgetKinds drops the stored kinds that have no object and are not wanted. It comes after all work.
// again is true if it has found an object that the pass did not know of.
func (p *Pass) ForgetKinds() (again bool, _ error) {
	var errs []error
	for node, mixed := range p.mixed {
		first, end := p.PartsOf(node)
		if first == end || p.peers.Frozen(node) {
			continue
		}
		a := p.askedBy(mixed.Name)
		if mixed.Retired || p.peers.Off(node) {
			a = asked{}
		} else if a.namedFor != p.primary.Fingerprint {
			continue
		}
		var gone []schema.GroupVersionKind
		for part := first; part < end; part++ {
			if pt := &p.parts[part]; pt.Mixed && !slices.Contains(a.kinds, pt.gvk) {
				has, found, err := p.hasObjects(part, a)
				errs = append(errs, err)
				if again = again || found; !has {
					gone = append(gone, pt.gvk)
				}
			}
		}
		if gone != nil {
			errs = append(errs, p.dropKinds(mixed, gone))
		}
	}
	return again, errors.Join(errs...)
}

// hasObjects reports whether a part that is no longer asked for may have objects that no other would find.
// found is true if only a live list has shown them.
func (p *Pass) hasObjects(part int, a asked) (has, found bool, _ error) {
	pt, err := &p.parts[part], p.storeErr(part)
	if a.has(pt.kind) { // another version sees them, if it can be read
		stored, _ := p.storedKinds(pt.Name) // what is damaged names nothing
		return !slices.ContainsFunc(stored.kinds, func(gvk schema.GroupVersionKind) bool {
			return gvk.GroupKind() == pt.kind && slices.Contains(a.kinds, gvk)
		}), false, nil
	}
	switch {
	case errors.Is(err, cluster.ErrNotServed):
		return false, false, nil
	case !pt.Retired && p.peers.Off(pt.Node) && p.primary.HasEntry(pt.entry()):
		return true, false, nil // its removal has yet to clear that record
	case err != nil || p.hasAny(part):
		return true, false, nil
	}
	if err := p.stores[pt.store].Load(p.ctx, p.primary.Owner.Primary); isUnreadable(err) {
		return true, false, fmt.Errorf("looking for the last %s of %s: %w", pt.kind.Kind, pt.Name, err)
	}
	found = p.hasAny(part)
	return found, found, nil
}

func (p *Pass) dropKinds(mixed Part, gone []schema.GroupVersionKind) error {
	for _, dependent := range p.namesOf(mixed) {
		stored, err := p.storedKinds(dependent)
		if err != nil {
			continue // the node's own turn says so
		}
		stored.kinds = slices.DeleteFunc(stored.kinds, func(gvk schema.GroupVersionKind) bool { return slices.Contains(gone, gvk) })
		if err := stored.save(); err != nil {
			return err
		}
	}
	return nil
}
