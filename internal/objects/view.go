package objects

import (
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/content"
	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/lean"
	"github.com/espalier/espalier/internal/primary"
	"github.com/espalier/espalier/internal/secret"
)

// view is a part's objects as the pass has seen or written them. Only the part's own work changes it.
type view struct {
	own    []client.Object  // by namespace and name; they may be packed until a work begins
	one    [1]client.Object // room for own, so that a single object costs no allocation
	hash   uint64           // of their versions
	seenAt primary.Moment   // when that last changed
}

// indexed returns the objects that the stores now have for a part.
func (p *Pass) indexed(part int) []client.Object { return lean.AllWhole(p.packed(nil, part)) }

// hasAny reports whether the stores have any object for a part.
func (p *Pass) hasAny(part int) bool { return len(p.packed(nil, part)) > 0 }

// packed appends a part's objects as the cache has them, which may be packed.
func (p *Pass) packed(into []client.Object, part int) []client.Object {
	if pt := &p.parts[part]; pt.Owns && pt.store >= 0 {
		return p.stores[pt.store].Owned(into, p.slot(part))
	}
	return into
}

// Look takes a new view of a node's objects.
func (p *Pass) Look(node int) {
	for part := p.firstPart[node]; part < p.firstPart[node+1]; part++ {
		p.look(&p.views[part], part)
	}
}

func (p *Pass) look(v *view, part int) {
	v.own = p.packed(v.one[:0], part)
	if hash := content.HashVersions(0, v.own...); hash != v.hash {
		v.hash, v.seenAt = hash, p.primary.Now()
		if p.parts[part].kind == secret.Kind {
			p.noteIndexed(v.own...)
		}
	}
}

// Sum sums up the view of a node's objects. unavailable is true if one of its kinds cannot be used now.
func (p *Pass) Sum(node int) (hash uint64, count int, unavailable bool) {
	for part := p.firstPart[node]; part < p.firstPart[node+1]; part++ {
		err := p.storeErr(part)
		if pt := &p.parts[part]; pt.Retired && err != nil {
			// A kind that dependents own has them to report its error.
			unavailable = unavailable || isUnreadable(err) && len(p.owners[pt.kind]) == 0
			continue
		}
		hash, count, unavailable = hash+p.views[part].hash, count+len(p.views[part].own), unavailable || err != nil
	}
	return hash, count, unavailable
}

// SeenAt returns when the view of a node's objects last changed.
func (p *Pass) SeenAt(node int) (at primary.Moment) {
	for part := p.firstPart[node]; part < p.firstPart[node+1]; part++ {
		at = max(at, p.views[part].seenAt)
	}
	return at
}

// Wanted returns the objects that a part has judged and wants.
func (p *Pass) Wanted(part int) []client.Object {
	objects := lean.AllWhole(among(p.views[part].own, p.remembered(part).keys))
	p.noteSecrets(objects...)
	return objects
}

// AllWanted is [Pass.Wanted] for all the parts of a mixed node.
func (p *Pass) AllWanted(node int) []client.Object {
	objects := []client.Object{}
	for _, part := range p.lateParts(node) {
		objects = append(objects, p.wantedWithKind(part)...)
	}
	return objects
}

func (p *Pass) wantedWithKind(part int) []client.Object {
	return content.WithKind(p.parts[part].gvk, p.Wanted(part)...)
}

// ownAt returns the part's object at key, or nil.
func (v *view) ownAt(key client.ObjectKey) client.Object {
	if i, found := v.search(key); found {
		return v.own[i]
	}
	return nil
}

// setOwn notes the version of an object that has been judged. Nil says that the part has no object at key.
func (w *work) setOwn(key client.ObjectKey, obj client.Object) {
	w.pass.noteIndexed(obj)
	v := w.view
	switch i, found := v.search(key); {
	case found && obj == nil:
		v.own = slices.Delete(v.own, i, i+1)
	case found:
		v.own[i] = obj
	case obj != nil:
		v.own = slices.Insert(v.own, i, obj)
	}
}

func (v *view) search(key client.ObjectKey) (int, bool) {
	return slices.BinarySearchFunc(v.own, key, func(obj client.Object, key client.ObjectKey) int {
		return kinds.CompareKeys(client.ObjectKeyFromObject(obj), key)
	})
}

func among(objects []client.Object, keys []client.ObjectKey) []client.Object {
	return slices.DeleteFunc(slices.Clone(objects), func(obj client.Object) bool { return !hasKey(keys, client.ObjectKeyFromObject(obj)) })
}

func hasKey(keys []client.ObjectKey, key client.ObjectKey) bool {
	_, found := slices.BinarySearchFunc(keys, key, kinds.CompareKeys)
	return found
}
