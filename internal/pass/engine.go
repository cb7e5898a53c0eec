package pass

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/eventsource"
	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/stamp"
)

// Settings is what an engine needs besides its graph.
type Settings struct {
	// Managers holds the workflow's name, then its previous field managers.
	Managers        []string
	Primary         client.Object // a prototype
	OrderedDeletion bool
	// RetiredKinds and RetiredNames are what the author has given up.
	RetiredKinds []client.Object
	RetiredNames []string
	// StateCopy reads the copy of the state in a primary's status. It may be nil.
	StateCopy func(primary client.Object) string
	Hub       *eventsource.Hub
	Clock     clock.PassiveClock
	Backoff   func(attempt int) time.Duration
	// Reapply gives the time until the next slow re-apply.
	Reapply func() time.Duration
	// Wake asks for a pass.
	Wake func(primary client.ObjectKey)
}

// Engine runs one graph against one cluster. It holds nothing of any one
// primary: that is in a [Memory].
type Engine struct {
	*Graph
	Settings
	gvk     schema.GroupVersionKind
	shape   shape
	stores  []*eventsource.Store
	storeOf []int                      // by node; -1 if it has none
	owners  map[schema.GroupKind][]int // the dependents that own objects of each kind
	turns   []*turns                   // by node; nil without MaxConcurrentCalls

	retiredKinds map[schema.GroupKind]bool
}

// NewEngine adds the graph's kinds to the hub. It reports every type that the
// scheme lacks.
func NewEngine(g *Graph, settings Settings) (*Engine, error) {
	e := &Engine{
		Graph: g, Settings: settings, shape: shapeOf(settings.Primary), owners: map[schema.GroupKind][]int{},
		storeOf: make([]int, len(g.nodes)), turns: make([]*turns, len(g.nodes)),
	}
	scheme := e.Hub.Client().Scheme()
	var errs []error
	var err error
	if e.gvk, err = kinds.Resolve(e.Primary, scheme); err != nil {
		errs = append(errs, fmt.Errorf("the primary: %w", err))
	}

	type storeKey struct {
		gvk    schema.GroupVersionKind
		goType string
		source *eventsource.Source
	}
	unknown := map[string]bool{} // the errors so far, which a kind's strays need not repeat
	var keys []storeKey
	var wanted []eventsource.Kind
	strays := map[schema.GroupKind]int{} // the store that holds each kind's strays
	for i := range g.nodes {
		n := &g.nodes[i]
		e.storeOf[i] = -1
		if n.MaxConcurrentCalls > 0 {
			e.turns[i] = &turns{limit: n.MaxConcurrentCalls, wake: e.Wake, waiting: map[client.ObjectKey]bool{}}
		}
		if n.Prototype == nil {
			continue
		}
		gvk, err := kinds.Resolve(n.Prototype, scheme)
		if err != nil {
			if n.Role != Strays || !unknown[err.Error()] {
				errs = append(errs, fmt.Errorf("%s: %w", n.Name, err))
			}
			unknown[err.Error()] = true
			continue
		}
		if _, taken := strays[gvk.GroupKind()]; taken && n.Role == Strays {
			continue // the same kind in another Go type
		}
		key := storeKey{gvk, fmt.Sprintf("%T", n.Prototype), n.Source}
		store := slices.Index(keys, key)
		if store < 0 {
			store, keys = len(keys), append(keys, key)
			wanted = append(wanted, eventsource.Kind{GVK: gvk, Prototype: n.Prototype, Source: n.Source})
		}
		e.storeOf[i] = store
		if n.Role == Strays {
			strays[gvk.GroupKind()] = store
		} else if n.Owns {
			e.owners[gvk.GroupKind()] = append(e.owners[gvk.GroupKind()], i)
		}
		if n.Owns {
			wanted[store].Locate = func(obj client.Object) (eventsource.Slot, bool) {
				return e.locate(obj, store, store == strays[gvk.GroupKind()])
			}
		}
	}
	if errs != nil {
		return nil, errors.Join(errs...)
	}
	e.retiredKinds = map[schema.GroupKind]bool{}
	for _, prototype := range e.RetiredKinds {
		gvk, _ := kinds.Resolve(prototype, scheme) // its strays have been resolved
		e.retiredKinds[gvk.GroupKind()] = true
	}
	for _, kind := range wanted {
		e.stores = append(e.stores, e.Hub.Add(kind))
	}
	return e, nil
}

// PrimaryKind returns the kind of the workflow's primaries.
func (e *Engine) PrimaryKind() schema.GroupVersionKind { return e.gvk }

// locate finds the slot that an object's record names. Of the stores that see
// the object, only one has it.
func (e *Engine) locate(obj client.Object, store int, holdsStrays bool) (eventsource.Slot, bool) {
	gvk := e.stores[store].GVK()
	record, recorded := stamp.Read(obj, gvk.Kind)
	if !recorded || !slices.Contains(e.Managers, record.Workflow) || record.Primary.GroupKind() != e.gvk.GroupKind() {
		return eventsource.Slot{}, recorded
	}
	switch i, known := e.ownerNamed(record.Dependent, gvk.GroupKind()); {
	case known && e.storeOf[i] == store:
		return eventsource.Slot{Primary: record.Primary.Key(), Dependent: e.nodes[i].Name}, true
	case !known && holdsStrays:
		return eventsource.Slot{Primary: record.Primary.Key()}, true
	}
	return eventsource.Slot{}, true
}

// ownerNamed finds the dependent of that name, if it owns objects of that kind.
func (e *Engine) ownerNamed(name string, gk schema.GroupKind) (int, bool) {
	i, known := e.byName[name]
	return i, known && e.nodes[i].Owns && e.kindOf(i) == gk
}

func (e *Engine) kindOf(node int) schema.GroupKind {
	if e.storeOf[node] < 0 {
		return schema.GroupKind{}
	}
	return e.stores[e.storeOf[node]].GVK().GroupKind()
}

// Forget drops what the engine's parts keep for a primary.
func (e *Engine) Forget(primary client.ObjectKey) {
	e.Hub.Forget(primary)
	for _, t := range e.turns {
		if t != nil {
			t.leave(primary)
		}
	}
}
