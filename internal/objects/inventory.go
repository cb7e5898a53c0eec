package objects

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/cluster"
	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/member"
	"github.com/espalier/espalier/internal/stamp"
)

// Part is the objects of one kind that one node owns or watches. A node may have any number of parts.
type Part struct {
	Node int
	// Name is the node's, which the records on its objects have.
	Name string
	// Prototype is an empty object of the kind.
	Prototype client.Object
	Source    *cluster.Source
	Owns      bool
	// Retired is true of the part that has the objects whose dependent has left the code.
	Retired bool
	// Guarded is true if its objects get no owner reference, because the workflow decides when they go.
	Guarded bool
	// Stores is true if the node's state on the primary, if it has any, is this package's.
	Stores bool
	// Member is true in an Each. Only the copies of such a part have objects.
	Member bool
	// Mixed makes it stand for the parts of a node that owns objects of any kinds, and so has no Prototype.
	// Those are added for each primary.
	Mixed bool
}

// Settings is what an inventory needs besides its parts.
type Settings struct {
	Cluster cluster.Cluster
	// Managers holds the workflow's name, then its previous field managers.
	Managers    []string
	PrimaryKind schema.GroupKind
	// RetiredKinds and RetiredNames are what the author has given up.
	RetiredKinds []client.Object
	RetiredNames []string

	// MaxWrites bounds the requests that one primary's sets and items have under way.
	MaxWrites int

	Clock   clock.PassiveClock
	Backoff func(attempt int) time.Duration
	// Reapply gives the time until the next slow re-apply.
	Reapply func() time.Duration
}

// Inventory knows which node has which kinds, for all the primaries of one workflow in one cluster.
type Inventory struct {
	Settings
	parts        []part
	firstPart    []int // by node, and one past the last
	stores       []cluster.Store
	owned        map[ownerKey]int           // the parts of dependents that own objects
	members      map[ownerKey]int           // the same, for the declared members of an Each
	owners       map[schema.GroupKind][]int // their nodes
	retiredKinds map[schema.GroupKind]bool

	mixed     map[int]Part // by node
	allOwners []int        // nil if no node is mixed
	late      *lateStores
}

type part struct {
	Part
	kind     schema.GroupKind
	store    int                     // -1 if another part has its objects
	copied   bool                    // it is of one item of an Each
	position int                     // among its node's declared parts
	gvk      schema.GroupVersionKind // set if Mixed
}

// entry is the name of its state on the primary.
func (p *part) entry() string {
	if p.Mixed {
		return stamp.KindEntry(p.Name, p.gvk)
	}
	return p.Name
}

type ownerKey struct {
	name string
	kind schema.GroupKind
}

// NewInventory adds the kinds of the parts, which are in the order of their nodes, to the
// cluster. It reports every type that the scheme lacks.
func NewInventory(nodes int, parts []Part, settings Settings) (*Inventory, error) {
	inv := &Inventory{
		Settings: settings, firstPart: make([]int, nodes+1), owned: map[ownerKey]int{}, members: map[ownerKey]int{},
		owners: map[schema.GroupKind][]int{}, retiredKinds: map[schema.GroupKind]bool{},
	}
	scheme := inv.Cluster.Client().Scheme()
	var errs []error
	unknown := map[reflect.Type]bool{} // the types with an error so far, which a retired part need not repeat
	var wanted []cluster.Kind
	retiredIn := map[schema.GroupKind]int{} // the store that holds each kind's retired objects
	inv.late = &lateStores{inv: inv, sources: map[string]*cluster.Source{}, retiredIn: retiredIn}
	for _, declared := range parts {
		if declared.Mixed {
			if inv.mixed = put(inv.mixed, declared.Node, declared); !declared.Retired {
				inv.late.sources[declared.Name] = declared.Source
			}
			continue
		}
		i := len(inv.parts)
		gvk, err := kinds.Resolve(declared.Prototype, scheme)
		p := part{Part: declared, kind: gvk.GroupKind(), store: -1}
		_, twice := inv.owned[ownerKey{p.Name, p.kind}]
		_, twiceInEach := inv.members[ownerKey{p.Name, p.kind}]
		_, retiredAlready := retiredIn[p.kind]
		switch {
		case err != nil:
			if !p.Retired || !unknown[reflect.TypeOf(p.Prototype)] {
				errs = append(errs, fmt.Errorf("%s: %w", p.Name, err))
			}
			unknown[reflect.TypeOf(p.Prototype)] = true
		case p.Owns && !p.Retired && (twice || twiceInEach):
			errs = append(errs, fmt.Errorf("%s has two parts of the kind %s", p.Name, gvk.Kind))
		case !p.Retired || !retiredAlready: // or else it is the same kind in another Go type
			p.store = storeFor(&wanted, cluster.Kind{GVK: gvk, Prototype: p.Prototype, Source: p.Source})
		}
		switch {
		case p.store < 0:
		case p.Retired:
			retiredIn[p.kind] = p.store
		case p.Owns && p.Member:
			inv.members[ownerKey{p.Name, p.kind}] = i
		case p.Owns:
			inv.addOwner(i, p)
		}
		if store := p.store; store >= 0 && p.Owns {
			wanted[store].Locate = func(obj client.Object) (cluster.Slot, bool) {
				return inv.locate(obj, gvk, store, store == retiredIn[gvk.GroupKind()])
			}
		}
		p.Guarded = p.Guarded || p.kind == kinds.Definition
		p.position = inv.firstPart[p.Node+1]
		inv.parts = append(inv.parts, p)
		inv.firstPart[p.Node+1]++
	}
	if errs != nil {
		return nil, errors.Join(errs...)
	}
	for node := range nodes {
		inv.firstPart[node+1] += inv.firstPart[node]
	}
	for _, prototype := range inv.RetiredKinds {
		gvk, _ := kinds.Resolve(prototype, scheme) // its part has been resolved
		inv.retiredKinds[gvk.GroupKind()] = true
	}
	for _, kind := range wanted {
		inv.stores = append(inv.stores, inv.Cluster.Add(kind))
	}
	inv.addMixedOwners()
	return inv, nil
}

func (inv *Inventory) addOwner(i int, p part) {
	inv.owned[ownerKey{p.Name, p.kind}] = i
	inv.owners[p.kind] = append(inv.owners[p.kind], p.Node)
}

// addMixedOwners adds the mixed nodes to the owners of every kind, since they may come to want any. It must come last.
func (inv *Inventory) addMixedOwners() {
	if inv.allOwners = nil; inv.mixed == nil {
		return
	}
	var mixed []int
	for node, p := range inv.mixed {
		if !p.Retired && !p.Member {
			mixed = append(mixed, node)
		}
	}
	all := sets.New(mixed...)
	for kind, nodes := range inv.owners {
		inv.owners[kind] = sets.List(sets.New(nodes...).Insert(mixed...))
		all.Insert(nodes...)
	}
	inv.allOwners = sets.List(all)
}

// storeFor finds a kind among the wanted ones, or adds it.
func storeFor(wanted *[]cluster.Kind, kind cluster.Kind) int {
	i := slices.IndexFunc(*wanted, func(other cluster.Kind) bool {
		return other.GVK == kind.GVK && other.Source == kind.Source && kinds.SameType(other.Prototype, kind.Prototype)
	})
	if i < 0 {
		i, *wanted = len(*wanted), append(*wanted, kind)
	}
	return i
}

// locate finds the slot that an object's record names. Of the stores that see the object, only one has it.
func (inv *Inventory) locate(obj client.Object, gvk schema.GroupVersionKind, store int, holdsRetired bool) (cluster.Slot, bool) {
	record, recorded, ours := inv.read(obj, gvk.Kind)
	if _, mixed := inv.late.sourceOf(record.Dependent); !ours || mixed {
		return cluster.Slot{}, recorded
	}
	i, known := inv.owned[ownerKey{record.Dependent, gvk.GroupKind()}]
	name := record.Dependent
	if declared := member.Declared(name); !known && declared != name {
		i, known = inv.members[ownerKey{declared, gvk.GroupKind()}]
	} else if known {
		name = inv.parts[i].Name // one string for all primaries
	}
	switch {
	case known && inv.parts[i].store == store:
		return cluster.Slot{Primary: record.Primary.Key(), Dependent: name}, true
	case !known && holdsRetired:
		return cluster.Slot{Primary: record.Primary.Key()}, true
	}
	return cluster.Slot{}, true
}

// read returns an object's record, and whether that is of this workflow.
func (inv *Inventory) read(obj client.Object, kind string) (record stamp.Record, recorded, ours bool) {
	record, recorded = stamp.Read(obj, kind)
	// The index keeps these, which would keep the whole annotation of a packed object alive.
	record.Dependent = strings.Clone(record.Dependent)
	record.Primary.Namespace, record.Primary.Name = strings.Clone(record.Primary.Namespace), strings.Clone(record.Primary.Name)
	return record, recorded, recorded && slices.Contains(inv.Managers, record.Workflow) && record.Primary.GroupKind() == inv.PrimaryKind
}

// PartsOf returns the range of a node's parts.
func (inv *Inventory) PartsOf(node int) (first, end int) {
	return inv.firstPart[node], inv.firstPart[node+1]
}

// Rivals lists the nodes that own a kind that this one owns. The list may be shared.
func (inv *Inventory) Rivals(node int) (rivals []int) {
	if _, mixed := inv.mixed[node]; mixed {
		return inv.allOwners
	}
	for _, p := range inv.parts[inv.firstPart[node]:inv.firstPart[node+1]] {
		if p.Owns && rivals == nil {
			rivals = inv.owners[p.kind]
		} else if p.Owns {
			rivals = slices.Concat(rivals, inv.owners[p.kind])
		}
	}
	return rivals
}

// IsRetired reports whether the author has given up a dependent, or its group, by name.
func (inv *Inventory) IsRetired(dependent string) bool {
	return slices.ContainsFunc(inv.RetiredNames, func(name string) bool {
		return strings.HasPrefix(dependent+".", name+".") || strings.HasPrefix(member.Declared(dependent)+".", name+".")
	})
}

// Forget drops what the stores keep for a primary that has gone.
func (inv *Inventory) Forget(primary client.ObjectKey) {
	for _, store := range slices.Concat(inv.stores, inv.late.all()) {
		store.Forget(primary)
	}
}
