package workflow

import (
	"cmp"
	"reflect"
	"slices"
	"strings"

	"github.com/espalier/espalier/internal/engine"
	"github.com/espalier/espalier/internal/pass"
)

// Vertex is a dependent or a group, as it was declared.
type Vertex struct {
	// Name has its groups' names in front.
	Name string `json:"name"`
	// Type is "Object", "Set", "Group" and so on, or the Go type of a kind of your own.
	Type string `json:"type"`
	// Kind is the kind of the objects that it owns or refers to, if any. Commas part several.
	Kind string `json:"kind,omitempty"`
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

func (c *construction[P]) addVertex(e *entry[P], n *pass.Node) {
	v := Vertex{Name: e.name, Type: "Group", Conditional: n.When != nil}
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
