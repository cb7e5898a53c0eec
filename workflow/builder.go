package workflow

import (
	"errors"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/internal/engine"
)

// Builder collects a workflow's dependents and edges, in any order. It keeps its
// errors until [Builder.Build].
type Builder[P client.Object] struct {
	name     string
	options  []Option
	entries  []*entry[P]
	problems []error
}

// entry is a dependent or a group as it was declared.
type entry[P client.Object] struct {
	name      string // with its groups' names in front
	parent    int    // its group's entry, or engine.NoGroup
	dependent dependent.Dependent[P]
	group     *Group[P]  // set in place of dependent
	each      AnyEach[P] // set beside group
	edges     []edge[P]
	field     string // the struct field, if a tag gave another name
	implicit  bool   // it, or a group around it, is named after a struct field
}

// edge leads to a dependent given by pointer, or else by name.
type edge[P client.Object] struct {
	verb   verb
	target dependent.Dependent[P]
	name   string
}

// verb is the kind of an edge, as errors say it.
type verb string

const (
	dependsOn verb = "depends on"
	uses      verb = "uses"
	after     verb = "comes after"
)

// New starts a workflow for primaries of type P. The name is its field manager and
// is stored on its objects, so it must not change; see [PreviousManagers]. It has
// the form of a label's value.
func New[P client.Object](name string, options ...Option) *Builder[P] {
	return &Builder[P]{name: name, options: options}
}

// Add adds a dependent. Its name is stored on its objects and appears in status.
func (b *Builder[P]) Add(name string, d dependent.Dependent[P]) *Node[P] {
	return &Node[P]{b.add(engine.NoGroup, name, &entry[P]{dependent: d})}
}

// Group adds a group, whose members are added to the result.
func (b *Builder[P]) Group(name string, g Group[P]) *GroupBuilder[P] {
	return b.addGroup(engine.NoGroup, name, g)
}

func (b *Builder[P]) add(parent int, name string, e *entry[P]) *entry[P] {
	if name == "" {
		b.problems = append(b.problems, errors.New("a dependent or group has an empty name"))
	}
	if e.name, e.parent = name, parent; parent != engine.NoGroup {
		e.name = b.entries[parent].name + "." + name
		e.implicit = b.entries[parent].implicit
	}
	b.entries = append(b.entries, e)
	return e
}

func (b *Builder[P]) addGroup(parent int, name string, g Group[P]) *GroupBuilder[P] {
	return &GroupBuilder[P]{builder: b, index: len(b.entries), node: Node[P]{b.add(parent, name, &entry[P]{group: &g})}}
}

// Node is a dependent that has been added. Its methods give it edges.
type Node[P client.Object] struct{ entry *entry[P] }

// DependsOn starts the dependent when the others are ready. If one of them is
// switched off, it is removed first.
func (n *Node[P]) DependsOn(others ...dependent.Dependent[P]) *Node[P] {
	return n.link(dependsOn, others)
}

// Uses starts the dependent when the others are written, ready or not. If one of
// them is switched off, it is removed first.
func (n *Node[P]) Uses(others ...dependent.Dependent[P]) *Node[P] { return n.link(uses, others) }

// After starts the dependent when the others are ready or absent. If one of them is
// switched off, it stays.
func (n *Node[P]) After(others ...dependent.Dependent[P]) *Node[P] { return n.link(after, others) }

func (n *Node[P]) link(v verb, others []dependent.Dependent[P]) *Node[P] {
	for _, other := range others {
		n.entry.edges = append(n.entry.edges, edge[P]{verb: v, target: other})
	}
	return n
}
