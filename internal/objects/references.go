package objects

import (
	"fmt"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/apply"
	"github.com/espalier/espalier/internal/lean"
	"github.com/espalier/espalier/internal/stamp"
)

// This file decides which objects get an owner reference, and draws conclusions from those that they have.

// collected reports whether the garbage collector may decide the end of a part's objects in a namespace.
func (p *Pass) collected(part int, namespace string) bool {
	home := p.primary.Owner.Primary.Namespace
	return (home == "" || home == namespace) && !p.parts[part].Guarded
}

// collectable reports whether obj has an owner reference to the primary.
func (p *Pass) collectable(obj client.Object) bool {
	return p.primary.Owner.Primary.Collectable(lean.Whole(obj))
}

// recordOf returns the record on an object, and whether it names this very primary.
func (p *Pass) recordOf(part int, obj client.Object) (stamp.Record, bool) {
	record, recorded := stamp.Read(lean.Whole(obj), p.parts[part].kind.Kind)
	return record, recorded && record.Primary.UID == p.primary.Owner.Primary.UID
}

// NeedFinalizer reports whether the pass has seen an object that the garbage collector will not, or must not, take.
func (p *Pass) NeedFinalizer() bool {
	for part := range p.parts {
		pt := &p.parts[part]
		for _, obj := range p.views[part].own {
			if pt.Retired && !pt.Guarded && p.collectable(obj) || !pt.Retired && p.collected(part, obj.GetNamespace()) {
				continue
			}
			if record, ours := p.recordOf(part, obj); ours && (!pt.Retired || !record.Retain) {
				return true
			}
		}
	}
	return false
}

// Exposed reports whether a node has objects that may need [Protect], and whether
// one has an owner reference that it must not have. It takes a new view of them.
func (p *Pass) Exposed(node int) (maybe, urgently bool) {
	for part := p.firstPart[node]; part < p.firstPart[node+1]; part++ {
		if pt, v := &p.parts[part], &p.views[part]; pt.Owns && (pt.Guarded || pt.Retired) && p.storeErr(part) == nil {
			p.look(v, part)
			maybe, urgently = maybe || len(v.own) > 0, urgently || slices.ContainsFunc(v.own, p.collectable)
		}
	}
	return maybe, urgently
}

// LookOrphaned recognises a deletion with --cascade=orphan that no operator saw, by its one trace: no
// object has the owner reference that this build gives it. But an earlier build may have given none,
// which a digest can tell. If none can, it is safer to leave things behind than to delete them.
// It fails if a kind that cannot be read might have told.
func (p *Pass) LookOrphaned() (bool, error) {
	for part := range p.parts {
		if slices.ContainsFunc(p.views[part].own, p.collectable) {
			return false, nil
		}
	}
	var bare, bareFromTheStart bool
	for part := range p.parts {
		for _, obj := range lean.AllWhole(p.views[part].own) {
			record, ours := p.recordOf(part, obj)
			if p.parts[part].Retired || !p.collected(part, obj.GetNamespace()) || !ours || record.Retain {
				continue
			}
			store := p.stores[p.parts[part].store]
			if bare = true; len(obj.GetManagedFields()) == 0 {
				if obj, _ = store.Unstripped(p.ctx, obj); obj == nil {
					continue
				}
			}
			if apply.WasAppliedWith(obj, store.GVK(), record.Workflow, p.primary.Owner.Reference()) {
				return true, nil
			}
			bareFromTheStart = bareFromTheStart || apply.WasAppliedWith(obj, store.GVK(), record.Workflow)
		}
	}
	if orphaned := bare && !bareFromTheStart; orphaned || p.Complete() {
		return orphaned, nil
	}
	cause := p.storeErrs[slices.IndexFunc(p.storeErrs, isUnreadable)]
	return false, fmt.Errorf("it stays until the primary's objects show whether they are orphaned: %w", cause)
}

// collected reports whether the garbage collector may decide the object's end.
func (w *work) collected(key client.ObjectKey) bool {
	return w.pass.collected(w.Part, key.Namespace) && !w.treatment(key).Retained
}

// finalizeFor gives the primary its finalizer, unless the garbage collector will see to the object.
func (w *work) finalizeFor(key client.ObjectKey) error {
	if w.collected(key) {
		return nil
	}
	return w.primary.Finalize()
}
