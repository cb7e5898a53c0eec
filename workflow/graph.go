package workflow

import (
	"cmp"
	"reflect"
	"slices"
	"strings"

	"github.com/espalier/espalier/internal/engine"
	"github.com/espalier/espalier/internal/member"
	"github.com/espalier/espalier/internal/pass"
)

// Vertex is a dependent or a group, as it was declared.
type Vertex struct {
	// Name has its groups' names in front.
	Name string `json:"name"`
	// Type is "Object", "Set", "Group", "Each" and so on, or the Go type of a kind of your own.
	Type string `json:"type"`
	// Kind is the kind of the objects that it owns or refers to, if any. Commas part several.
	Kind string `json:"kind,omitempty"`
	// AnyKinds is true if it is or has a Manifests, whose kinds only a primary can tell.
	AnyKinds bool `json:"anyKinds,omitempty"`
	// Parent names the group that it is in, if any.
	Parent string `json:"parent,omitempty"`
	// Conditional is true if it has a When.
	Conditional bool `json:"conditional,omitempty"`
	// DependsOn, Uses and After name the targets of its own edges. It has those of its groups too.
	DependsOn []string `json:"dependsOn,omitempty"`
	Uses      []string `json:"uses,omitempty"`
	After     []string `json:"after,omitempty"`
}

// Graph returns the dependents and groups in the order of declaration, each group
// before its members.
func (w *Workflow[P]) Graph() []Vertex {
	graph := slices.Clone(w.vertices)
	for i := range graph {
		v := &graph[i]
		v.DependsOn, v.Uses, v.After = slices.Clone(v.DependsOn), slices.Clone(v.Uses), slices.Clone(v.After)
	}
	return graph
}

// GraphFor is Graph for the primary that the outcomes are of. In the place of an Each's members it has a group of
// the type "Item" for each item among them, such as "Pools[hot]", with that item's members. With no outcomes it is Graph.
func (w *Workflow[P]) GraphFor(outcomes ...Outcome) []Vertex {
	declared := w.Graph()
	if len(outcomes) == 0 {
		return declared
	}
	eachOf, members, keys := map[string]string{}, map[string][]Vertex{}, map[string][]string{}
	for _, v := range declared {
		if each := eachOf[v.Parent]; w.isEach(v.Name) {
			eachOf[v.Name] = v.Name
		} else if each != "" {
			eachOf[v.Name], members[each] = each, append(members[each], v)
		}
	}
	seen := map[string]bool{}
	for _, o := range outcomes {
		if each, key, _, is := member.Split(o.Name); is && members[each] != nil && !seen[member.Item(each, key)] {
			seen[member.Item(each, key)], keys[each] = true, append(keys[each], key)
		}
	}
	// An edge to a member leads to the item's own copy, or from outside to all.
	copies := func(names []string, within, key string) (copies []string) {
		for _, name := range names {
			switch each := eachOf[name]; each {
			case "", name:
				copies = append(copies, name)
			case within:
				copies = append(copies, member.Name(each, key, name))
			default:
				for _, key := range keys[each] {
					copies = append(copies, member.Name(each, key, name))
				}
			}
		}
		return copies
	}
	var graph []Vertex
	add := func(v Vertex, each, key string) {
		v.DependsOn, v.Uses, v.After = copies(v.DependsOn, each, key), copies(v.Uses, each, key), copies(v.After, each, key)
		graph = append(graph, v)
	}
	for _, v := range declared {
		if each := eachOf[v.Name]; each != "" && each != v.Name {
			continue
		}
		add(v, "", "")
		for _, key := range keys[v.Name] {
			graph = append(graph, Vertex{Name: member.Item(v.Name, key), Type: "Item", Parent: v.Name})
			for _, m := range members[v.Name] {
				m.Name, m.Parent = member.Name(v.Name, key, m.Name), member.Name(v.Name, key, m.Parent)
				add(m, v.Name, key)
			}
		}
	}
	return graph
}

func (w *Workflow[P]) isEach(name string) bool {
	node, found := w.graph.Named(name)
	return found && w.graph.Nodes[node].Each != nil
}

func (c *construction[P]) addVertex(e *entry[P], n *pass.Node) {
	v := Vertex{Name: e.name, Type: "Group", Conditional: n.When != nil, AnyKinds: n.Mixed != nil}
	if e.each != nil {
		v.Type = "Each"
	}
	for _, part := range n.Parts {
		v.Kind = strings.TrimPrefix(v.Kind+", "+kindName(part.Prototype), ", ")
	}
	if e.parent != engine.NoGroup {
		v.Parent = c.entries[e.parent].name
	}
	if t := reflect.TypeOf(cmp.Or[any](n.Self, e.dependent)); t != nil && t.Kind() == reflect.Pointer {
		v.Type, _, _ = strings.Cut(t.Elem().Name(), "[")
	}
	c.w.vertices = append(c.w.vertices, v)
}

func (v *Vertex) addEdge(kind verb, target string) {
	list := map[verb]*[]string{dependsOn: &v.DependsOn, uses: &v.Uses, after: &v.After}[kind]
	*list = append(*list, target)
}
