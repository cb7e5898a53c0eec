package engine

import (
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/espalier/espalier/internal/report"
)

// The limits of one Each for one primary.
const (
	maxItems    = 10_000
	maxCopies   = 50_000 // items times members
	maxKeyBytes = 253
)

// list is what the Items of an Each has said. That is a function of the primary,
// so it is asked again only when that changes, or after an error.
type list struct {
	fingerprint uint64 // of the primary that it holds for; 0 if it must be asked again
	entries     []Entry
	positions   map[string]int
	err         error
	fresh       map[string]bool // the items that this process has begun to create, and that have not been ready yet
}

// errNotListed shows only if a takeover switches an Each on in the middle of a pass.
var errNotListed = &report.Wait{Reason: "its items have not been listed yet"}

// Expand comes after Begin. It asks each Each for its items, and makes the pass one over the graph
// that has them. traces yields the keys of the items that have left something behind, in any order and
// any number of times. complete is false if it may miss some. It reports whether the pass has another graph than before.
func (p *Pass) Expand(traces func(each int) iter.Seq[string], complete bool) (changed bool) {
	if len(p.eaches) == 0 {
		return false
	}
	m, wanted := p.memory, make([]keys, len(p.eaches))
	if m.lists == nil {
		m.lists = make([]list, len(p.eaches))
	}
	p.lists = slices.Clone(m.lists) // an abandoned function may outlive the pass
	p.forgetOldAnswers(p.input.State)
	for k := range p.eaches {
		e, l := &p.eaches[k], &p.lists[k]
		failed, fresh := l.err != nil, l.fresh
		if p.ask(e, l); failed != (l.err != nil) {
			m.stale[e.node] |= staleByEvent
		}
		wanted[k] = p.keysOf(e, l, traces(e.node))
		if l.fresh = fresh; !e.has(wanted[k]) {
			if changed = true; complete {
				l.fresh = e.freshIn(l, traces(e.node))
			}
		}
	}
	copy(m.lists, p.lists)
	for i := range p.declared.nodes {
		if p.steps[i].switches = (switches{}); changed {
			p.steps[i].keepStuck()
			m.memos[i] = p.steps[i].memo
		}
	}
	if changed {
		p.Graph = p.expanded(wanted)
		m.moveTo(p.Graph)
		p.steps = p.newSteps()
	}
	return changed
}

// ask leaves the Items of an Each that is switched off alone, since it may rely on a part of the spec that is gone.
func (p *Pass) ask(e *each, l *list) {
	s := &p.steps[e.node]
	if s.decide(p.steps); s.off || s.undecided != nil {
		*l = list{err: errNotListed}
		return
	}
	if l.fingerprint == p.input.Fingerprint {
		return
	}
	r := s.prepare()
	entries, err := Call(r, "Items", func() ([]Entry, error) { return s.node.Each.Items(r.Primary()) })
	if *l = (list{err: err}); err == nil {
		if l.positions, l.err = positionsOf(entries, len(e.members)); l.err == nil {
			l.entries = entries
		}
	}
	if l.err == nil || report.IsTerminal(l.err) {
		l.fingerprint = p.input.Fingerprint
	}
}

func positionsOf(entries []Entry, members int) (map[string]int, error) {
	if limit := min(maxItems, maxCopies/max(members, 1)); len(entries) > limit {
		return nil, report.Terminal("Items returned %d items; the limit is %d", len(entries), limit)
	}
	positions := make(map[string]int, len(entries))
	for i, entry := range entries {
		err := checkKey(entry.Key)
		if first, twice := positions[entry.Key]; twice {
			err = fmt.Errorf("is %q, like that of item %d", entry.Key, first)
		}
		if err != nil {
			return nil, report.Terminal("the key of item %d %v", i, err)
		}
		positions[entry.Key] = i
	}
	return positions, nil
}

func checkKey(key string) error {
	switch {
	case key == "":
		return errors.New("is empty")
	case len(key) > maxKeyBytes:
		return fmt.Errorf("has %d bytes; the limit is %d", len(key), maxKeyBytes)
	case !utf8.ValidString(key) || strings.ContainsFunc(key, func(r rune) bool { return !unicode.IsPrint(r) }):
		return fmt.Errorf("is %q, which is not printable", key)
	}
	return nil
}

// keysOf returns the keys in a list, and those of the other items that have not gone.
func (p *Pass) keysOf(e *each, l *list, traces iter.Seq[string]) keys {
	others := map[string]bool{}
	note := func(key string) {
		if _, listed := l.positions[key]; !listed && checkKey(key) == nil {
			others[key] = true
		}
	}
	for key := range traces {
		note(key)
	}
	for _, it := range e.items {
		for i := range e.members { // a watch leaves no trace
			if e.members[i].Role == Dependent && p.MayExist(it.first+i) {
				note(it.key)
				break
			}
		}
	}
	all := make([]string, len(l.entries), len(l.entries)+len(others))
	for i, entry := range l.entries {
		all[i] = entry.Key
	}
	return keys{append(all, slices.Sorted(maps.Keys(others))...), len(l.entries)}
}

// freshIn returns the listed items that were fresh, or of which nothing is known.
func (e *each) freshIn(l *list, traces iter.Seq[string]) map[string]bool {
	fresh := make(map[string]bool, len(l.entries))
	for key := range l.positions {
		fresh[key] = true
	}
	known := func(key string) {
		if !l.fresh[key] {
			delete(fresh, key)
		}
	}
	for key := range traces {
		known(key)
	}
	for _, it := range e.items {
		known(it.key)
	}
	return fresh
}

// noteCreated ends the creation of the items that are ready.
func (p *Pass) noteCreated(k int) {
	l, e := &p.lists[k], &p.eaches[k]
	for key := range l.fresh {
		if position, listed := l.positions[key]; listed {
			steps, ready := p.stepsOf(e.items[position]), true
			for i := range steps {
				ready = ready && (steps[i].node.Role != Dependent || steps[i].Settled() && steps[i].State != report.Held)
			}
			if ready {
				delete(l.fresh, key)
			}
		}
	}
	if len(l.fresh) == 0 {
		p.memory.lists[k].fresh = nil
	}
}

// ListError says why the items of an Each are not known, if they are not.
func (p *Pass) ListError(node int) error { return p.lists[p.indexOfEach(node)].err }

// Keys returns the keys of the items that an Each lists now.
func (p *Pass) Keys(node int) (keys []string) {
	for _, entry := range p.lists[p.indexOfEach(node)].entries {
		keys = append(keys, entry.Key)
	}
	return keys
}

// hasLeft reports whether the node is a member of an item that has left its list.
func (p *Pass) hasLeft(n *Node) bool {
	return n.item != nil && !p.isListed(n.item) && p.lists[n.item.each].err == nil
}

// LacksItem reports whether the node is a member of an item that is not known to be in its list.
func (g *Graph) LacksItem(node int) bool {
	return g.nodes[node].item != nil && !g.isListed(g.nodes[node].item)
}

// Gone yields the keys of the items that have left the list of an Each, and of which the pass has found nothing.
func (p *Pass) Gone(node int) iter.Seq[string] {
	return func(yield func(string) bool) {
		e := p.eachAt(node)
		for _, it := range e.items[e.listed:] {
			gone := p.hasLeft(&p.nodes[it.first])
			for i := range e.members {
				s := &p.steps[it.first+i]
				gone = gone && (s.node.Role != Dependent || s.State == report.Absent && p.world.Sight(s.index).Count == 0)
			}
			if gone && !yield(it.key) {
				return
			}
		}
	}
}
