package matcher

import (
	"maps"
	"slices"
)

// A node is part of the object that an apply would produce, worked out here so that pieces of
// it can be left out. There is no schema to go by: managedFields tell which lists are keyed.
type node struct {
	fields map[string]*node // of a map that is merged
	items  []*node          // of a keyed list
	leaf   any              // of anything else

	foreign bool // the desired object does not set it
	remnant bool // we gave it up, and it stays for what others have put in it
	added   bool // the live object lacks it
	changed bool // a leaf whose live value is another
	dropped bool // left out of content
}

func (n *node) content() any {
	switch {
	case n.fields != nil:
		out := map[string]any{}
		for name, child := range n.fields {
			if !child.dropped {
				out[name] = child.content()
			}
		}
		return out
	case n.items != nil:
		out := []any{}
		for _, item := range n.keptItems() {
			out = append(out, item.content())
		}
		return out
	}
	return n.leaf
}

func (n *node) keptItems() []*node {
	return slices.DeleteFunc(slices.Clone(n.items), func(item *node) bool { return item.dropped })
}

// merge lays want over live. Theirs is what all other managers own. It returns nil for what an
// apply would prune.
func merge(want, live any, ours, theirs owned) *node {
	if want == nil && ours.some() && !theirs.some() {
		return nil
	}
	n := &node{leaf: want, foreign: want == nil, remnant: want == nil && ours.below != nil, added: live == nil}
	atomic := (ours.whole() || theirs.whole()) && ours.below == nil && theirs.below == nil
	switch {
	case want == nil && ours.below == nil:
		n.leaf = live
	case asMap(live) != nil && asList(want) == nil && (want == nil || asMap(want) != nil) && (!atomic || isZero(want)):
		n.fields = map[string]*node{}
		names := maps.Clone(asMap(live))
		maps.Copy(names, asMap(want))
		for name := range names {
			if child := merge(asMap(want)[name], asMap(live)[name], ours.field(name), theirs.field(name)); child != nil {
				n.fields[name] = child
			}
		}
	case asList(live) != nil && (want == nil || asList(want) != nil) && !atomic:
		n.items = mergeItems(asList(want), asList(live), ours, theirs)
	default:
		n.changed = !same(want, live)
	}
	return n
}

// mergeItems returns nil if the list is not keyed.
func mergeItems(want, live []any, ours, theirs owned) []*node {
	known := slices.Concat(ours.keys(), theirs.keys())
	if len(known) == 0 {
		known = keysByName(live)
	}
	if len(known) == 0 {
		return nil
	}
	keys, paired := pairWithLive(want, live, known, ours)
	wanted := make([]*node, len(want))
	for j, i := range paired {
		if i < 0 {
			wanted[j] = merge(want[j], nil, owned{}, owned{})
		} else {
			wanted[j] = merge(want[j], live[i], ours.at(keys[i]), theirs.at(keys[i]))
		}
	}

	// Others' items keep their places, and ours fill the rest in their desired order.
	out, next := []*node{}, 0
	for i, item := range live {
		if j := slices.Index(paired, i); j >= 0 {
			for ; next <= j; next++ {
				out = append(out, wanted[next])
			}
		} else if !ours.at(keys[i]).self || theirs.at(keys[i]).self {
			out = append(out, &node{leaf: item, foreign: true})
		}
	}
	return append(out, wanted[next:]...)
}
