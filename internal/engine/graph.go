// Package engine runs a graph once for one primary. It decides what is switched on, starts each
// node when its edges allow, skips those whose inputs have not changed, removes leaves first, and
// says when to try again. Every function of an author's is called through [Call].
//
// It does not know what a node does, or what an object is. The graph may differ from one
// primary to another and from pass to pass, since what is remembered goes by the nodes' names.
package engine

import (
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/walk"
)

// Role says what a node stands for. Only dependents have edges.
type Role int

// The roles of a node.
const (
	Dependent Role = iota
	Group          // switches and holds its members
	Retired        // what dependents that have left the code have made of one kind
	Hook           // the author's status hook; its Hold is that of the whole graph
	Join           // a member of an Each as it was declared; it stands for all its copies
)

// NoGroup is the Group of a node that is in none.
const NoGroup = -1

// Edge makes a node wait for another.
type Edge struct {
	From        int
	OnlyWritten bool // From need not be ready
	MayBeAbsent bool // From need not exist
}

// Method returns nil when it is done, a *report.Wait if not yet, or the failure.
type Method func(*Run) error

// Pruning says what a node's leftovers wait for.
type Pruning uint8

const (
	// AfterSuccessor waits until the node is ready, and its descendants have been written.
	AfterSuccessor Pruning = iota
	// AfterDescendants is for surplus. It waits only for the descendants' own leftovers.
	AfterDescendants
	// AtOnce is for work that runs to completion. That is never rewritten, so it in
	// turn holds up the pruning of its ancestors until it is ready.
	AtOnce
)

// Methods is what a node does. Only Remove is needed by all that do anything.
type Methods struct {
	Converge, Inspect, Remove Method
	// Prune removes what the node made before and no longer wants.
	Prune Method
	// FindSurplus changes nothing, and says whether Prune would have work after a Converge.
	FindSurplus Method
	// Judge changes nothing, and says whether the node's own objects are ready as they are.
	Judge Method
	// Exists reports whether there is anything to remove. Nil means that there may be.
	Exists func(*Run) (bool, error)
}

// Node is one dependent, or one of the few other things that a pass runs.
type Node struct {
	// Name is the node's path, and unique among the nodes of its role.
	Name  string
	Role  Role
	Group int
	// Edges has at most one from each node.
	Edges []Edge
	// Needs lists the dependents and groups that switch this node off with them.
	Needs []int
	// Ancestors is indexed by declared node.
	Ancestors Bits
	// Each is set on a dependent that is also the Group of an Each's members.
	Each *Each

	declared int   // the node itself, or the member that it is a copy of
	item     *item // set on a copy

	When, Hold func(client.Object) (bool, error)
	Retain     func(client.Object) bool
	Methods

	// ReadOnly nodes change nothing, so there is nothing to hold.
	ReadOnly bool
	// Container nodes are kept while a dependent below them is retained.
	Container bool
	// RetainsSome is true if a function of the author's retains some of what it has made, and not all.
	RetainsSome bool
	// Opaque is true if Remove may do something although Exists says no.
	Opaque bool
	// Stateful is true if it stores something of its own on the primary.
	Stateful bool
	// Immediate nodes wait for no slot and no turn.
	Immediate bool
	Pruning   Pruning

	Volatile           bool
	Timeout            time.Duration
	WaitTimeout        time.Duration
	MaxConcurrentCalls int
}

// Graph is a validated, immutable set of nodes.
type Graph struct {
	nodes            []Node
	declared         *Graph // with no items; it may be this one
	eaches           []each
	places           map[int]place // by declared member
	order            []int         // in which the nodes are reported
	byIdentity       map[any]int
	byName           map[string]int // dependents and groups
	children         [][]int
	root             int   // the node whose switches all others inherit, or NoGroup
	firstAnswer      []int // by node, and one past the last: where its When and Hold are remembered
	forward, reverse *walk.Order
}

// NewGraph indexes acyclic nodes. identities maps the pointers that authors
// call Get on to their nodes.
func NewGraph(nodes []Node, identities map[any]int) *Graph {
	g := &Graph{nodes: nodes, byIdentity: identities}
	for i := range nodes {
		nodes[i].declared = i
	}
	g.declared = g
	g.findMembers()
	g.index()
	return g
}

func (g *Graph) index() {
	nodes := g.nodes
	g.byName, g.children, g.root, g.order = make(map[string]int, len(nodes)), make([][]int, len(nodes)), NoGroup, g.listing()
	g.forward, g.reverse, g.firstAnswer = g.newOrder(), g.newOrder(), make([]int, len(nodes)+1)
	for i := range nodes {
		switch nodes[i].Role {
		case Dependent, Group, Join:
			g.byName[nodes[i].Name] = i
		case Hook:
			g.root = i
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
}

// mostAtOnce bounds the nodes that run in a graph with items. Thousands of stacks would cost more than they gain.
const mostAtOnce = 128

func (g *Graph) newOrder() *walk.Order {
	order := walk.NewOrder(len(g.nodes))
	if g != g.declared {
		order.MostAtOnce = mostAtOnce
	}
	return order
}

// Len counts the nodes.
func (g *Graph) Len() int { return len(g.nodes) }

// At returns a node, which must not be changed.
func (g *Graph) At(node int) *Node { return &g.nodes[node] }

// Declared returns the node that this one is a copy of, or else this one.
func (g *Graph) Declared(node int) int { return g.nodes[node].declared }

// Order lists the nodes as they are reported. The list must not be changed.
func (g *Graph) Order() []int { return g.order }

// Hook returns the node of the status hook.
func (g *Graph) Hook() int { return g.root }

// Named finds a dependent or a group.
func (g *Graph) Named(name string) (node int, found bool) {
	node, found = g.byName[name]
	return node, found
}

// Children lists the nodes that have an edge from this one.
func (g *Graph) Children(node int) []int { return g.children[node] }

// Below reports whether node is a descendant of ancestor. No member is below one of another item of its Each.
func (g *Graph) Below(node, ancestor int) bool {
	n, a := &g.nodes[node], &g.nodes[ancestor]
	return n.Ancestors.Has(a.declared) && (n.item == nil || a.item == nil || n.item == a.item || n.item.each != a.item.each)
}

// Bits is a set of nodes.
type Bits []uint64

// Has reports whether the node is in the set.
func (b Bits) Has(node int) bool { return node/64 < len(b) && b[node/64]&(1<<(node%64)) != 0 }

// With returns the set with the node added. It may reuse b.
func (b Bits) With(node int) Bits {
	b = b.grown(node/64 + 1)
	b[node/64] |= 1 << (node % 64)
	return b
}

// Union returns the set with the other's nodes added. It may reuse b.
func (b Bits) Union(other Bits) Bits {
	b = b.grown(len(other))
	for i, word := range other {
		b[i] |= word
	}
	return b
}

func (b Bits) grown(words int) Bits { return append(b, make(Bits, max(0, words-len(b)))...) }
