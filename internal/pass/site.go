package pass

import (
	"errors"
	"fmt"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/cluster"
	"github.com/espalier/espalier/internal/engine"
	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/member"
	"github.com/espalier/espalier/internal/objects"
)

// Method is a method of a kind of dependent.
type Method func(*Scope) error

// Node is a node of the graph, with what its kind has declared.
type Node struct {
	engine.Node
	// Self is the dependent that has declared traits, if any has.
	Self  any
	Parts []Part
	// Mixed is nil unless it owns objects of any kinds.
	Mixed *Mixed
	// Member is true in an Each.
	Member bool
	// Finalizes is true if its removal calls the author's code, behind a finalizer.
	// FinalizesFirst is true if that comes before its first Converge.
	Finalizes, FinalizesFirst bool
	// TakeOver is that of its traits.
	TakeOver TakeOver
}

// Part is the objects of one kind that a dependent owns or watches.
type Part struct {
	Prototype client.Object
	Source    *cluster.Source
	Owns      bool
	// Patches is true if it writes some fields of objects that it does not own.
	Patches bool
	objects.Policy
	// GatesRemoval is true if a function of the author's must allow each object to go.
	GatesRemoval bool
	// Stores is true if something about its objects may be stored on the primary.
	Stores bool
	// Inner is true if the objects are not the dependent's value.
	Inner bool
	// NeedsRetain is true if they must not be left to a dependent that has no Retain.
	NeedsRetain bool
}

// WritesPrimary reports whether the node may have an entry in the primary's state.
func (n *Node) WritesPrimary() bool {
	stores := n.Stateful
	for i := range n.Parts {
		stores = stores || n.Parts[i].Stores
	}
	return stores
}

// Traits is what a kind declares whose methods see to their own guards. Package dependent documents the fields.
type Traits struct {
	Self                                     any
	ReadOnly, Stateful, Container, Finalizes bool
	Exists                                   func(*Scope) (bool, error)
	Prune, FindSurplus, Judge                Method
	Pruning                                  engine.Pruning
	TakeOver                                 TakeOver
	Mixed                                    *Mixed
}

// Site is what a kind and the builder tell each other while a dependent is being declared.
type Site struct {
	managers []string
	name     string
	each     string
	traits   Traits
	parts    []Part
	err      error
}

// NewSite returns the site of one dependent. each names the Each that it is in, if any.
func NewSite(managers []string, name, each string) *Site {
	return &Site{managers: managers, name: name, each: each}
}

// Each names the Each that the dependent is in, if any.
func (s *Site) Each() string { return s.each }

// EntryOn returns the name of the dependent's state. That of a member goes by the item that the primary was given for.
func (s *Site) EntryOn(primary client.Object) (string, error) {
	if s.each == "" {
		return s.name, nil
	}
	if item := engine.BindingOf(primary); item != nil && item.Each() == s.each {
		return member.Name(s.each, item.Key(), s.name), nil
	}
	return "", fmt.Errorf("%s has state for each item, so only a member of %s can read it from the primary; use At and Get", s.name, s.each)
}

// Managers returns the workflow's name, then its previous field managers.
func (s *Site) Managers() []string { return s.managers }

// Name returns the dependent's name.
func (s *Site) Name() string { return s.name }

// Declared returns what has been declared at the site, and what is wrong with that.
func (s *Site) Declared() (Traits, []Part, error) { return s.traits, s.parts, s.err }

// errTwoInOne is for two dependents under one name. Each would take the other's things for its own leftovers.
var errTwoInOne = errors.New("has two dependents inside it that write; add each to the workflow, in a Group")

// Declare sets the traits of the kind that is, or is inside, the dependent.
func (s *Site) Declare(traits Traits) {
	if writes := s.traits.Self != nil && !s.traits.ReadOnly; writes && traits.ReadOnly {
		return
	} else if writes && s.traits.Self != traits.Self {
		s.err = errTwoInOne
	}
	s.traits = traits
}

// Add adds a part, or replaces the one that has its kind.
func (s *Site) Add(part Part) {
	s.parts = append(slices.DeleteFunc(s.parts, func(other Part) bool {
		return other.Owns == part.Owns && other.Patches == part.Patches && kinds.SameKind(other.Prototype, part.Prototype)
	}), part)
}
