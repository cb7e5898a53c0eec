package workflow

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/heimdalr/dag"

	"github.com/espalier/espalier/internal/engine"
)

// link gives the nodes their edges and ancestors. An edge of a group, or to one,
// becomes edges of or to its members.
func (c *construction[P]) link() {
	nodes := c.w.graph.Nodes
	members := c.members()
	graph := dag.NewDAG()
	for i := range nodes {
		if err := graph.AddVertexByID(strconv.Itoa(i), i); err != nil {
			c.problem("%s: %w", nodes[i].Name, err)
		}
		if nodes[i].Role == engine.Group && len(members[i]) == 0 {
			c.problem("%s is a group with no dependents", nodes[i].Name)
		}
	}

	for i, e := range c.entries {
		for _, declared := range e.edges {
			target, found := c.resolve(e, declared)
			if !found {
				continue
			}
			c.w.vertices[i].addEdge(declared.verb, nodes[target].Name)
			if declared.verb != after {
				nodes[i].Needs = append(nodes[i].Needs, target)
			}
			edge := engine.Edge{OnlyWritten: declared.verb == uses, MayBeAbsent: declared.verb == after || nodes[target].Role == engine.Group}
			c.connect(graph, edge, members[target], members[i])
		}
	}

	for i := range nodes {
		ancestors, err := graph.GetAncestors(strconv.Itoa(i))
		if err != nil {
			c.problem("%s: %w", nodes[i].Name, err)
		}
		for _, ancestor := range ancestors {
			nodes[i].Ancestors = nodes[i].Ancestors.With(ancestor.(int))
		}
	}
}

// members lists the dependents that each entry stands for.
func (c *construction[P]) members() [][]int {
	members := make([][]int, len(c.entries))
	for i, e := range c.entries {
		for holder := i; e.group == nil && holder != engine.NoGroup; holder = c.entries[holder].parent {
			members[holder] = append(members[holder], i)
		}
	}
	return members
}

// connect adds an edge from each of one list to each of another, up to the first cycle.
func (c *construction[P]) connect(graph *dag.DAG, edge engine.Edge, froms, tos []int) {
	for _, to := range tos {
		for _, edge.From = range froms {
			err := graph.AddEdge(strconv.Itoa(edge.From), strconv.Itoa(to))
			if errors.As(err, &dag.EdgeLoopError{}) || errors.As(err, &dag.SrcDstEqualError{}) {
				c.problem("its edges form a cycle: %s -> %s", c.w.graph.Nodes[to].Name, strings.Join(c.path(edge.From, to, map[int]bool{}), " -> "))
				return
			}
			c.w.graph.Nodes[to].Edges = append(c.w.graph.Nodes[to].Edges, edge)
		}
	}
}

// path names the nodes from one up to its ancestor.
func (c *construction[P]) path(from, ancestor int, tried map[int]bool) []string {
	n := &c.w.graph.Nodes[from]
	if from == ancestor {
		return []string{n.Name}
	}
	tried[from] = true
	for _, edge := range n.Edges {
		if !tried[edge.From] {
			if rest := c.path(edge.From, ancestor, tried); rest != nil {
				return append([]string{n.Name}, rest...)
			}
		}
	}
	return nil
}

// resolve finds an edge's target. A name is tried in the entry's own group first,
// and then in those around it.
func (c *construction[P]) resolve(e *entry[P], declared edge[P]) (int, bool) {
	if declared.name == "" {
		target, found := -1, false
		if group, is := declared.target.(wholeGroup[P]); is {
			target = slices.Index(c.entries, group.entry)
			found = target >= 0
		} else if !isNil(declared.target) && reflect.TypeOf(declared.target).Comparable() {
			target, found = c.identities[declared.target]
		}
		if !found {
			c.problem("%s %s a %T that was not added", e.name, declared.verb, declared.target)
		}
		return target, found
	}

	var candidates []string
	for group := e.parent; group != engine.NoGroup; group = c.entries[group].parent {
		if target, found := c.byName[c.entries[group].name+"."+declared.name]; found && c.entries[target] != e {
			return target, true
		}
	}
	if target, found := c.byName[declared.name]; found {
		return target, true
	}
	for _, other := range c.entries {
		if other.field == declared.name {
			c.problem("%s %s %q, which is a field's name; its name tag says %q", e.name, declared.verb, declared.name, other.name)
			return 0, false
		}
		candidates = append(candidates, other.name)
	}
	c.problem("%s %s %q, which does not exist%s", e.name, declared.verb, declared.name, suggest(declared.name, candidates))
	return 0, false
}

// suggest offers the candidate that a mistyped name is nearest to, if any is near.
func suggest(name string, candidates []string) string {
	best, nearest := "", max(2, len(name)/3)+1
	for _, candidate := range candidates {
		member := candidate[strings.LastIndex(candidate, ".")+1:]
		if d := min(distance(name, candidate), distance(name, member)); d < nearest && d < len(name) {
			best, nearest = candidate, d
		}
	}
	if best == "" {
		return ""
	}
	return fmt.Sprintf(" (did you mean %q?)", best)
}

// distance counts the edits between two names, whatever their case.
func distance(a, b string) int {
	a, b = strings.ToLower(a), strings.ToLower(b)
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
