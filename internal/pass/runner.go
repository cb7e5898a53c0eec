package pass

import (
	"errors"
	"fmt"
	"time"

	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/engine"
	"github.com/espalier/espalier/internal/objects"
	"github.com/espalier/espalier/internal/primary"
	"github.com/espalier/espalier/internal/report"
	"github.com/espalier/espalier/internal/tracing"
)

// Graph is a workflow's declaration, which any number of runners may share.
type Graph struct {
	*engine.Graph
	// Nodes ends with the status hook's.
	Nodes []Node
	// OrderedDeletion keeps the garbage collector from all objects.
	OrderedDeletion bool
	// RetiredKinds and RetiredNames are what the author has given up.
	RetiredKinds []client.Object
	RetiredNames []string
}

// Index prepares the graph for passes. identities maps the pointers that authors call Get on to their nodes.
func (g *Graph) Index(identities map[any]int) {
	nodes := make([]engine.Node, len(g.Nodes))
	for i := range nodes {
		nodes[i] = g.Nodes[i].Node
	}
	g.Graph = engine.NewGraph(nodes, identities)
}

// Settings is what a runner needs besides its graph.
type Settings struct {
	Primary   primary.Settings
	Announcer report.Announcer
	Clock     clock.PassiveClock
	Backoff   func(attempt int) time.Duration
	// Reapply gives the time until the next slow re-apply.
	Reapply func() time.Duration
	// MaxWrites bounds the requests that one primary's sets and items have under way.
	MaxWrites int
}

// Runner runs one graph against one cluster. It holds nothing of any one primary: that is in a [Memory].
type Runner struct {
	Primaries *primary.Kind
	Engine    engine.Engine
	Announcer report.Announcer
	// Rollout is nil if there is none.
	Rollout *Rollout
	// Tracer is nil if there is none.
	Tracer *tracing.Tracer
	// AsReported makes a dry run hold back the changes of a primary whose status says that they wait for a slot.
	AsReported bool

	graph     *Graph
	inventory *objects.Inventory
}

// NewRunner adds the graph's kinds to the cluster. It reports every type that the scheme lacks.
func NewRunner(g *Graph, s Settings) (*Runner, error) {
	primaries, primaryErr := primary.NewKind(s.Primary)
	if primaryErr != nil {
		primaryErr = fmt.Errorf("the primary: %w", primaryErr)
	}
	var parts []objects.Part
	for i := range g.Nodes {
		n := &g.Nodes[i]
		for _, part := range n.Parts {
			retired := n.Role == engine.Retired
			parts = append(parts, objects.Part{
				Node: i, Name: n.Name, Prototype: part.Prototype, Source: part.Source, Owns: part.Owns, Stores: part.Stores && !n.Stateful,
				Member: n.Member, Retired: retired, Guarded: !retired && (n.Retain != nil || part.GatesRemoval || g.OrderedDeletion),
			})
		}
		if mixed := n.Mixed; mixed != nil {
			retired := n.Role == engine.Retired
			parts = append(parts, objects.Part{
				Node: i, Name: n.Name, Mixed: true, Source: mixed.Source, Owns: true, Stores: !retired,
				Member: n.Member, Retired: retired, Guarded: !retired && (n.Retain != nil || n.RetainsSome || mixed.GatesRemoval || g.OrderedDeletion),
			})
		}
	}
	inventory, err := objects.NewInventory(len(g.Nodes), parts, objects.Settings{
		Cluster: s.Primary.Cluster, Managers: s.Primary.Managers, PrimaryKind: primaries.GVK.GroupKind(),
		RetiredKinds: g.RetiredKinds, RetiredNames: g.RetiredNames, Clock: s.Clock, Backoff: s.Backoff, Reapply: s.Reapply, MaxWrites: s.MaxWrites,
	})
	return &Runner{
		Primaries: primaries, Announcer: s.Announcer, graph: g, inventory: inventory,
		Engine: engine.Engine{Workflow: s.Primary.Managers[0], Clock: s.Clock, Backoff: s.Backoff, Wake: s.Primary.Wake},
	}, errors.Join(primaryErr, err)
}

// Forget drops what is kept outside its memory for a primary that has gone.
func (r *Runner) Forget(primary client.ObjectKey) {
	r.inventory.Forget(primary)
	r.Engine.Forget(primary)
	if r.Rollout != nil {
		r.Rollout.Forget(primary)
	}
}
