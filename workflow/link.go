package workflow

import (
	"reflect"
	"slices"
	"strings"

	"github.com/espalier/espalier/internal/engine"
)

// maxSuggestions bounds the mistyped names that are compared with all others.
const maxSuggestions = 10

// link gives the nodes their edges and ancestors. An edge of a group, or to one,
// becomes edges of or to its members.
func (c *construction[P]) link() {
	nodes, members := c.w.graph.Nodes, c.members()
	c.byEntry, c.byField = map[*entry[P]]int{}, map[string]*entry[P]{}
	for i, e := range c.entries {
		if c.byEntry[e] = i; c.byField[e.field] == nil {
			c.byField[e.field] = e
		}
		if e.group != nil && !slices.ContainsFunc(members[i], func(member int) bool { return member != i }) {
			c.problem("%s is a group with no dependents", e.name)
		}
	}

	linkedBy := map[verb][]int{dependsOn: make([]int, len(nodes)), uses: make([]int, len(nodes)), after: make([]int, len(nodes))}
	for i, e := range c.entries {
		if nodes[i].Member && e.group == nil {
			nodes[i].Edges = append(nodes[i].Edges, engine.Edge{From: c.eachAround(e), OnlyWritten: true})
		}
		for _, declared := range e.edges {
			target, found := c.resolve(e, declared)
			if !found || linkedBy[declared.verb][target] == i+1 {
				continue
			}
			linkedBy[declared.verb][target] = i + 1
			c.w.vertices[i].addEdge(declared.verb, nodes[target].Name)
			if declared.verb != after {
				nodes[i].Needs = append(nodes[i].Needs, target)
			}
			edge := engine.Edge{OnlyWritten: declared.verb == uses, MayBeAbsent: declared.verb == after || c.entries[target].group != nil}
			for _, to := range members[i] {
				nodes[to].Edges = slices.Grow(nodes[to].Edges, len(members[target]))
				for _, edge.From = range members[target] {
					nodes[to].Edges = append(nodes[to].Edges, edge)
				}
			}
		}
	}
	c.mergeEdges()
	c.findAncestors()
}

// mergeEdges leaves one edge between two nodes, which asks for all that theirs did.
func (c *construction[P]) mergeEdges() {
	at := make([]int, len(c.entries)) // where the current node's edge from each is, if it has one
	for i := range c.entries {
		n := &c.w.graph.Nodes[i]
		merged := n.Edges[:0]
		for _, edge := range n.Edges {
			if j := at[edge.From]; j < len(merged) && merged[j].From == edge.From {
				merged[j].OnlyWritten = merged[j].OnlyWritten && edge.OnlyWritten
				merged[j].MayBeAbsent = merged[j].MayBeAbsent && edge.MayBeAbsent
			} else {
				at[edge.From], merged = len(merged), append(merged, edge)
			}
		}
		n.Edges = merged
	}
}

// findAncestors visits each node once, parents first. Of cycles that share a node it reports one.
func (c *construction[P]) findAncestors() {
	const done = -1
	nodes := c.w.graph.Nodes
	var path []int                   // each depends on the next
	var inCycle []int                // the depths, in order, at which path has a node of a reported cycle
	depth := make([]int, len(nodes)) // in path, from 1; 0 before a node's visit
	var visit func(int)
	visit = func(i int) {
		path = append(path, i)
		depth[i] = len(path)
		for _, edge := range nodes[i].Edges {
			switch d := depth[edge.From]; {
			case d == 0:
				visit(edge.From)
			case d != done && (len(inCycle) == 0 || inCycle[len(inCycle)-1] < d):
				c.reportCycle(path[d-1:])
				for ; d <= len(path); d++ {
					inCycle = append(inCycle, d)
				}
			}
			if !nodes[i].Ancestors.Has(edge.From) {
				nodes[i].Ancestors = nodes[i].Ancestors.Union(nodes[edge.From].Ancestors).With(edge.From)
			}
		}
		if last := len(inCycle) - 1; last >= 0 && inCycle[last] == len(path) {
			inCycle = inCycle[:last]
		}
		path, depth[i] = path[:len(path)-1], done
	}
	for i := range nodes {
		if depth[i] == 0 {
			visit(i)
		}
	}
}

// reportCycle begins with the node that was declared last.
func (c *construction[P]) reportCycle(cycle []int) {
	start, names := slices.Index(cycle, slices.Max(cycle)), make([]string, len(cycle)+1)
	for i := range names {
		names[i] = c.entries[cycle[(start+i)%len(cycle)]].name
	}
	c.problem("its edges form a cycle: %s", strings.Join(names, " -> "))
}

// members lists the dependents that each entry stands for. An Each is one of its own.
func (c *construction[P]) members() [][]int {
	members := make([][]int, len(c.entries))
	for i, e := range c.entries {
		for holder := i; (e.group == nil || e.each != nil) && holder != engine.NoGroup; holder = c.entries[holder].parent {
			members[holder] = append(members[holder], i)
		}
	}
	return members
}

// resolve finds an edge's target. A name is tried in the entry's own group first,
// and then in those around it.
func (c *construction[P]) resolve(e *entry[P], declared edge[P]) (int, bool) {
	if declared.name == "" {
		target, found := -1, false
		if group, is := declared.target.(wholeGroup[P]); is {
			target, found = c.byEntry[group.entry]
		} else if !isNil(declared.target) && reflect.TypeOf(declared.target).Comparable() {
			target, found = c.identities[declared.target]
		}
		if !found {
			c.problem("%s %s a %T that was not added", e.name, declared.verb, declared.target)
		}
		return target, found
	}

	for group := e.parent; group != engine.NoGroup; group = c.entries[group].parent {
		if target, found := c.byName[c.entries[group].name+"."+declared.name]; found && c.entries[target] != e {
			return target, true
		}
	}
	if target, found := c.byName[declared.name]; found {
		return target, true
	}
	if other := c.byField[declared.name]; other != nil {
		c.problem("%s %s %q, which is a field's name; its name tag says %q", e.name, declared.verb, declared.name, other.name)
		return 0, false
	}
	var candidates []string
	if c.unknown++; c.unknown <= maxSuggestions {
		for _, other := range c.entries {
			candidates = append(candidates, other.name)
		}
	}
	c.problem("%s %s %q, which does not exist%s", e.name, declared.verb, declared.name, suggest(declared.name, candidates))
	return 0, false
}
