// Package pass runs a workflow's graph once for one primary: it decides what is
// switched on, starts each dependent when its edges allow, skips those whose
// inputs have not changed, and removes what must go.
//
// What a dependent does is not its concern. Package workflow fills a [Graph],
// and the kinds in package dependent act through a [Step].
package pass

import (
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/eventsource"
	"github.com/espalier/espalier/internal/walk"
)

// Role says what a node stands for. Only dependents have edges.
type Role int

// The roles of a node.
const (
	Dependent Role = iota
	Group          // switches and holds its members
	Strays         // the objects of one kind whose dependent has left the code
	Hook           // the author's status hook
)

// NoGroup is the Group of a node that is in none.
const NoGroup = -1

// Edge makes a node wait for another.
type Edge struct {
	From        int
	OnlyWritten bool // From need not be ready
	MayBeAbsent bool // From need not exist
}

// Site is what a built-in kind and the builder tell each other while a
// dependent is being declared.
type Site struct {
	managers []string
	name     string
	traits   Traits
	writer   any // the built-in kind that writes, if one has been declared
	err      error
}

// NewSite returns the site of one dependent.
func NewSite(managers []string, name string) *Site { return &Site{managers: managers, name: name} }

// Managers returns the workflow's name, then its previous field managers.
func (s *Site) Managers() []string { return s.managers }

// Workflow returns the workflow's name.
func (s *Site) Workflow() string { return s.managers[0] }

// Name returns the dependent's name.
func (s *Site) Name() string { return s.name }

// Traits returns what a built-in kind has declared.
func (s *Site) Traits() Traits { return s.traits }

// Traits is what only built-in kinds declare.
type Traits struct {
	// Self is the built-in dependent, which a kind of the author's may embed.
	Self any
	// Prototype is an empty object of the kind that the node reads or owns.
	Prototype client.Object
	Source    *eventsource.Source
	Owns      bool
	// ReadOnly nodes change nothing, so there is nothing to hold.
	ReadOnly bool
	// Stateful nodes store something on the primary under their name.
	Stateful bool
	// Finalizes is true if the node's removal calls the author's code, behind a
	// finalizer. WritesPrimary is true if it stores state there.
	Finalizes, WritesPrimary bool
	// GatesRemoval is true if a function of the author's must allow each object to go.
	GatesRemoval bool
	// StoresThings is true if its state is a [stamp.Things].
	StoresThings bool
	// Container nodes are kept while a dependent below them is retained.
	Container bool
	// Exists reports whether there is anything to remove. Nil means that there may be.
	Exists func(*Step) (bool, error)
	// Prune removes what the node made before and no longer wants.
	Prune func(*Step) error
	// PrunesAtOnce is for surplus, which has no successor to wait for.
	PrunesAtOnce bool
	// FindSurplus calls HasLeftovers if Prune would have work after a Converge.
	FindSurplus func(*Step) error
	// Protect keeps the garbage collector, and later builds, from objects that must stay.
	Protect func(*Step) error
}

// Node is one dependent, or one of the few other things that a pass runs.
type Node struct {
	Name  string
	Role  Role
	Group int
	Edges []Edge
	// Needs lists the dependents and groups that switch this node off with them.
	Needs []int
	// Ancestors is indexed by node.
	Ancestors Bits

	When, Hold func(client.Object) (bool, error)
	Retain     func(client.Object) bool

	// Each returns nil when it is done, a *Wait if not yet, or the failure.
	Converge, Inspect, Remove func(*Step) error

	// Custom is true if those are the author's methods. FinalizesFirst is true
	// if the finalizer comes before its first Converge.
	Custom, FinalizesFirst bool

	Volatile           bool
	Timeout            time.Duration
	WaitTimeout        time.Duration
	MaxConcurrentCalls int
	Traits
}

// Graph is a validated, immutable set of nodes.
type Graph struct {
	nodes            []Node
	byIdentity       map[any]int
	byName           map[string]int // dependents only
	children         [][]int
	firstAnswer      []int // by node, and one past the last: where its When and Hold are remembered
	forward, reverse *walk.Order
}

// NewGraph indexes acyclic nodes. identities maps the pointers that authors
// call Get on to their nodes.
func NewGraph(nodes []Node, identities map[any]int) *Graph {
	g := &Graph{
		nodes: nodes, byIdentity: identities, byName: map[string]int{}, children: make([][]int, len(nodes)),
		forward: walk.NewOrder(len(nodes)), reverse: walk.NewOrder(len(nodes)), firstAnswer: make([]int, len(nodes)+1),
	}
	for i := range nodes {
		if nodes[i].Role == Dependent {
			g.byName[nodes[i].Name] = i
		}
		g.firstAnswer[i+1] = g.firstAnswer[i]
		for _, question := range []func(client.Object) (bool, error){nodes[i].When, nodes[i].Hold} {
			if question != nil {
				g.firstAnswer[i+1]++
			}
		}
		for _, edge := range nodes[i].Edges {
			g.children[edge.From] = append(g.children[edge.From], i)
			g.forward.Add(edge.From, i)
			g.reverse.Add(i, edge.From)
		}
	}
	return g
}

// Bits is a set of nodes.
type Bits []uint64

// Has reports whether the node is in the set.
func (b Bits) Has(node int) bool { return node/64 < len(b) && b[node/64]&(1<<(node%64)) != 0 }

// With returns the set with the node added. It may reuse b.
func (b Bits) With(node int) Bits {
	for node/64 >= len(b) {
		b = append(b, 0)
	}
	b[node/64] |= 1 << (node % 64)
	return b
}
