package engine

import (
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/member"
)

// This file makes the graph of one primary. That has the declared nodes at their own
// indexes, and after them a copy of the members of each Each for each of its items.

// Each makes a node the parent of members that are run once for each item.
type Each struct {
	Items func(client.Object) ([]Entry, error)
	// AtOnce bounds the items that may be unready while another is changed. Zero means no bound.
	AtOnce int
}

// Entry is one item of a list.
type Entry struct {
	Key   string
	Value any
}

// each is an Each in one graph.
type each struct {
	node    int
	members []Node  // as they were declared
	items   []*item // those in the list, in its order, and then the others by key
	listed  int     // how many are in the list
}

// item is one key of an Each.
type item struct {
	key      string
	each     int // index into Graph.eaches
	position int // among that one's items
	first    int // the node of its first member; the others follow
}

// place is where a declared member stands in its Each.
type place struct{ each, position int }

// findMembers sets each Each's members aside, and leaves a node in the place of each that stands for all its copies.
func (g *Graph) findMembers() {
	for i := range g.nodes {
		if g.nodes[i].Each != nil {
			g.eaches = append(g.eaches, each{node: i})
		}
	}
	g.places = map[int]place{}
	for i := range g.nodes {
		n, parent := &g.nodes[i], g.nodes[i].Group
		for parent != NoGroup && g.nodes[parent].Each == nil {
			parent = g.nodes[parent].Group
		}
		if parent == NoGroup {
			continue
		}
		k := g.indexOfEach(parent)
		g.places[i] = place{k, len(g.eaches[k].members)}
		g.eaches[k].members = append(g.eaches[k].members, *n)
		if n.When, n.Hold, n.Retain, n.Methods = nil, nil, nil, (Methods{}); n.Role == Dependent {
			n.Role = Join
		}
	}
}

// keys are those of one Each: first the listed ones, and then the others.
type keys struct {
	all    []string
	listed int
}

func (e *each) has(k keys) bool {
	return e.listed == k.listed && slices.EqualFunc(e.items, k.all, func(it *item, key string) bool { return it.key == key })
}

// expanded returns the declared graph with these items.
func (g *Graph) expanded(lists []keys) *Graph {
	declared, count := g.declared, len(g.declared.nodes)
	for k := range lists {
		count += len(lists[k].all) * len(declared.eaches[k].members)
	}
	x := &Graph{
		nodes: append(make([]Node, 0, count), declared.nodes...), declared: declared, byIdentity: declared.byIdentity,
		eaches: slices.Clone(declared.eaches), places: declared.places,
	}
	for i := range declared.places {
		x.nodes[i].Edges = slices.Clip(x.nodes[i].Edges)
	}
	for k, list := range lists {
		x.eaches[k].listed = list.listed
		for position, key := range list.all {
			x.addItem(&item{key: key, each: k, position: position, first: len(x.nodes)})
		}
	}
	x.index()
	return x
}

func (g *Graph) addItem(it *item) {
	e := &g.eaches[it.each]
	e.items = append(e.items, it)
	for _, n := range e.members {
		n.Name, n.item, n.Group = member.Name(g.nodes[e.node].Name, it.key, n.Name), it, g.within(it, n.Group)
		n.Edges, n.Needs = slices.Clone(n.Edges), slices.Clone(n.Needs)
		for i := range n.Edges {
			n.Edges[i].From = g.within(it, n.Edges[i].From)
		}
		for i := range n.Needs {
			n.Needs[i] = g.within(it, n.Needs[i])
		}
		if join := &g.nodes[n.declared]; join.Role == Join {
			join.Edges = append(join.Edges, Edge{From: len(g.nodes), MayBeAbsent: true})
		}
		g.nodes = append(g.nodes, n)
	}
}

// within returns the item's own copy of a declared node, or that node if it has none.
func (g *Graph) within(it *item, declared int) int {
	if at, is := g.places[declared]; is && at.each == it.each {
		return it.first + at.position
	}
	return declared
}

func (g *Graph) isListed(it *item) bool { return it.position < g.eaches[it.each].listed }

// stepsOf returns the steps of an item's members and groups.
func (p *Pass) stepsOf(it *item) []step {
	return p.steps[it.first : it.first+len(p.eaches[it.each].members)]
}

// Members lists the declared dependents in an Each.
func (g *Graph) Members(node int) (members []int) {
	for _, n := range g.eachAt(node).members {
		if n.Role == Dependent {
			members = append(members, n.declared)
		}
	}
	return members
}

func (g *Graph) eachAt(node int) *each {
	return &g.eaches[g.indexOfEach(node)]
}

func (g *Graph) indexOfEach(node int) int {
	return slices.IndexFunc(g.eaches, func(e each) bool { return e.node == node })
}

// Copies returns the nodes that a node stands for: itself, or a declared member's copies for the listed items.
func (g *Graph) Copies(node int) (copies []int) {
	at, is := g.places[node]
	if !is {
		return []int{node}
	}
	e := &g.eaches[at.each]
	for _, it := range e.items[:e.listed] {
		copies = append(copies, it.first+at.position)
	}
	return copies
}

// listing returns the nodes in the order of declaration, with the items of an Each after it.
func (g *Graph) listing() []int {
	order := make([]int, 0, len(g.nodes))
	for i := range g.declared.nodes {
		if order = append(order, i); g.nodes[i].Each != nil {
			e := g.eachAt(i)
			for _, it := range e.items {
				for position := range e.members {
					order = append(order, it.first+position)
				}
			}
		}
	}
	return order
}
