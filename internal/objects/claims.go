package objects

import (
	"fmt"
	"iter"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/report"
)

// Two dependents cannot have one object, and none is deleted that another wants.

// objectID identifies an object in any version of its kind.
type objectID struct {
	kind schema.GroupKind
	key  client.ObjectKey
}

// contest is an object that a part wanted, but whose record names another.
type contest struct {
	wanter, holder int
	key            client.ObjectKey
}

// setWanted states all the names that the part wants, in order. Unless they are current, they are only the last that were known.
func (w *work) setWanted(keys []client.ObjectKey, current bool) {
	m := &w.memory
	if !slices.Equal(keys, m.keys) {
		m.items = nil
	}
	if m.keys, m.namedFor = keys, 0; current {
		m.namedFor = w.primary.Fingerprint
	}
	w.publish()
}

func (w *work) isWanted(obj client.Object) bool {
	return hasKey(w.memory.keys, client.ObjectKeyFromObject(obj))
}

// unwanted returns the part's objects that its node does not want, in any version of their kind.
func (w *work) unwanted() []client.Object {
	unwanted := slices.DeleteFunc(slices.Clone(w.own), w.isWanted)
	for other := w.pass.firstPart[w.part.Node]; other < w.pass.firstPart[w.part.Node+1] && len(unwanted) > 0; other++ {
		if pt := &w.pass.parts[other]; other != w.Part && pt.Owns && pt.kind == w.part.kind {
			keys := w.pass.remembered(other).keys
			unwanted = slices.DeleteFunc(unwanted, func(obj client.Object) bool { return hasKey(keys, client.ObjectKeyFromObject(obj)) })
		}
	}
	return unwanted
}

// claim asks for an object that is not the part's yet. holder is the dependent
// that its record names, if it has one.
func (w *work) claim(key client.ObjectKey, holder string) error {
	p, c := w.pass, objectID{w.part.kind, key}
	p.mu.Lock()
	defer p.mu.Unlock()
	if i, known := p.owned[ownerKey{holder, c.kind}]; known && p.parts[i].Node != w.part.Node && !p.releases(i, key) {
		p.contests = append(p.contests, contest{w.Part, i, key})
		if p.peers.Below(p.parts[i].Node, w.part.Node) {
			return fmt.Errorf("dependent %s has it already, and waits for this one; rename one at a time", holder)
		}
		return fmt.Errorf("dependent %s has it already", holder)
	}
	if first, taken := p.claims[c]; taken && first != w.Part {
		return fmt.Errorf("dependent %s wants it too", p.parts[first].Name)
	}
	p.claims = put(p.claims, c, w.Part)
	return nil
}

// releases reports whether a part is known not to want its object at key.
// The caller holds the pass's lock, or all work is over.
func (p *Pass) releases(part int, key client.ObjectKey) bool {
	node, m := p.parts[part].Node, ptr.Deref(p.memory.parts[part], partMemory{})
	return !p.peers.Frozen(node) && (p.peers.Off(node) || m.namedFor == p.primary.Fingerprint && !hasKey(m.keys, key))
}

// Yielded lists the nodes that were refused an object whose holder, which had not had its
// turn yet, turned out not to want it. It gives a reason for each.
func (p *Pass) Yielded() iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		for _, c := range p.contests {
			if p.releases(c.holder, c.key) && !yield(p.parts[c.wanter].Node, "taking "+c.key.Name+" over from "+p.parts[c.holder].Name) {
				return
			}
		}
	}
}

// wantedElsewhere reports whether a rival claims the object at key. It returns a Wait while one cannot yet say.
func (w *work) wantedElsewhere(key client.ObjectKey) (wanted bool, err error) {
	p := w.pass
	for _, node := range w.Rivals {
		if node == w.part.Node {
			continue
		}
		if name, undecided := p.mayComeToWant(node, w.part.kind); undecided && err == nil {
			w.result.Unsettled = true
			err = report.WaitForPeer("%s", report.MayBeWantedReason(name))
		}
		for rival := p.firstPart[node]; rival < p.firstPart[node+1]; rival++ {
			switch pt, m := &p.parts[rival], p.remembered(rival); {
			case !pt.Owns || pt.kind != w.part.kind:
			case hasKey(m.keys, key):
				w.result.Unsettled = true
				return true, nil
			case err == nil && m.namedFor != p.primary.Fingerprint && !p.hasAny(rival):
				w.result.Unsettled = true
				err = report.WaitForPeer("%s", report.MayBeWantedReason(pt.Name))
			}
		}
	}
	return false, err
}
