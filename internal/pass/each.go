package pass

import (
	"errors"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/espalier/espalier/internal/engine"
	"github.com/espalier/espalier/internal/member"
	"github.com/espalier/espalier/internal/objects"
	"github.com/espalier/espalier/internal/primary"
	"github.com/espalier/espalier/internal/stamp"
)

// An item that has left its list is found again by what it has left behind: the records on its
// objects, and its entries in the primary's state. Only an Each with a member that has neither stores its keys.

// BindEach gives its methods to the node of an Each. Its members start once that is written.
func (n *Node) BindEach() {
	n.ReadOnly = true
	n.Converge, n.Inspect, n.Remove = Method(listItems).bound(), Method(listItems).bound(), Method(dropKeys).bound()
}

func listItems(s *Scope) error {
	if err := s.Pass.Engine.ListError(s.Node()); err != nil {
		return err
	}
	if s.node.Stateful && !s.Peeking() && !s.Held() {
		var stored stamp.Keys
		if err := s.State.Load(&stored); err != nil {
			return err
		}
		stored.Keys = slices.Compact(slices.Sorted(slices.Values(append(stored.Keys, s.Pass.Engine.Keys(s.Node())...))))
		if err := s.State.Save(stored); err != nil {
			return err
		}
	}
	s.ProvideVersion(nil, 0)
	return s.Pass.unreadableIn(s.Node())
}

func dropKeys(s *Scope) error {
	if err := s.Pass.unreadableIn(s.Node()); err != nil || !s.node.Stateful || s.Held() || s.Pass.Primary.Deleting {
		return err
	}
	return s.State.Save(stamp.Keys{})
}

// unreadableIn says why an Each may have items that cannot be seen now.
func (p *Pass) unreadableIn(each int) error {
	for _, node := range p.Engine.Members(each) {
		if err := p.Objects.Unreadable(node); err != nil {
			return err
		}
	}
	return nil
}

// expand gives the pass the graph of its primary. The stores must have been synced.
func (p *Pass) expand() {
	if p.Engine.Expand(p.traces, p.Objects.Complete()) || p.Objects.KindsChanged() {
		p.expandObjects()
	}
}

func (p *Pass) expandObjects() {
	var copies []objects.Copy
	for node := len(p.runner.graph.Nodes); node < p.Engine.Len(); node++ {
		copies = append(copies, objects.Copy{Of: p.Engine.Declared(node), Name: p.Engine.At(node).Name})
	}
	p.Objects.Expand(p.runner.inventory, copies)
}

func (p *Pass) traces(each int) iter.Seq[string] {
	name := p.Engine.At(each).Name
	return func(yield func(string) bool) {
		var stored stamp.Keys
		if p.node(each).Stateful {
			_ = (&primary.Entry{Session: &p.Primary, Name: name}).Load(&stored) // the Each's own turn says so
		}
		for _, key := range stored.Keys {
			if !yield(key) {
				return
			}
		}
		for _, dependent := range slices.AppendSeq(p.Objects.Dependents(member.Prefix(name)), p.Primary.EntryNames()) {
			if of, key, _, is := member.Split(dependent); is && of == name && !yield(key) {
				return
			}
		}
	}
}

// forgetGone drops the state of the items that have left their list and have gone, so that a key which comes back starts afresh.
// One that has left something behind on purpose keeps its state.
func (p *Pass) forgetGone() error {
	session := &p.Primary
	var errs []error
	for each := range p.runner.graph.Nodes {
		n := p.Engine.At(each)
		if n.Each == nil || p.Engine.Frozen(each) || !p.Objects.Complete() {
			continue
		}
		gone := map[string]bool{}
		for key := range p.Engine.Gone(each) {
			gone[key] = true
		}
		if len(gone) == 0 {
			continue
		}
		keyOf := func(name string) string {
			_, key, _, _ := member.Split(name)
			return key
		}
		ours := func(name string) bool { return strings.HasPrefix(name, member.Prefix(n.Name)) }
		for _, name := range slices.AppendSeq(slices.Collect(maps.Keys(session.Things())), maps.Keys(session.Patched())) {
			if ours(name) {
				delete(gone, keyOf(name))
			}
		}
		err := session.DropEntries(func(name string) bool { return ours(name) && gone[keyOf(name)] })
		stored, entry := stamp.Keys{}, primary.Entry{Session: session, Name: n.Name}
		if err == nil && n.Stateful && entry.Load(&stored) == nil {
			stored.Keys = slices.DeleteFunc(stored.Keys, func(key string) bool { return gone[key] })
			err = entry.Save(stored)
		}
		errs = append(errs, unlessWait(err))
	}
	return errors.Join(errs...)
}

// Choose returns a handle that reads the members of one item.
func (h *Handle) Choose(each any, key string) *Handle {
	return &Handle{scope: h.scope, chosen: engine.Choice{Each: each, Key: key}}
}

// Binding returns the item of an Each that the handle stands for.
func (h *Handle) Binding(each any) *engine.Binding { return h.scope.Binding(each, h.chosen) }
