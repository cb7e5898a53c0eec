package matcher

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/structured-merge-diff/v4/fieldpath"
)

// owned is what a manager owns at one place in an object. The zero value owns nothing.
type owned struct {
	self  bool     // the place itself
	below []member // its fields or items, sorted; nil if none
	// pairing is for its keys. It is nil if there are none, and in a union.
	pairing *pairing
}

// member is a field or a list item in which something is owned.
type member struct {
	name string
	item *fieldpath.PathElement // nil for a field
	owned
}

func compareMembers(a, b member) int {
	switch {
	case a.item != nil && b.item != nil:
		return a.item.Compare(*b.item)
	case a.item != nil:
		return 1
	case b.item != nil:
		return -1
	}
	return strings.Compare(a.name, b.name)
}

func isApplyOf(entry metav1.ManagedFieldsEntry, manager string) bool {
	return entry.Manager == manager && entry.Operation == metav1.ManagedFieldsOperationApply && entry.Subresource == ""
}

// appliedBy returns what a manager's last apply still owns.
func appliedBy(entries []metav1.ManagedFieldsEntry, manager string) (owned, error) {
	for _, entry := range entries {
		if isApplyOf(entry, manager) {
			return parseEntry(entry)
		}
	}
	return owned{}, nil
}

func (o owned) some() bool { return o.self || o.below != nil }

// whole reports ownership as a leaf: of a scalar, of an atomic list or map, or of a
// free-form map whose keys have all been taken from the manager.
func (o owned) whole() bool { return o.self && o.below == nil }

func (o owned) find(m member) owned {
	if i, found := slices.BinarySearchFunc(o.below, m, compareMembers); found {
		return o.below[i].owned
	}
	return owned{}
}

func (o owned) at(e fieldpath.PathElement) owned {
	if e.FieldName != nil {
		return o.field(*e.FieldName)
	}
	return o.find(member{item: new(e)})
}

func (o owned) field(path ...string) owned {
	for _, name := range path {
		o = o.named(name)
	}
	return o
}

// named is find for a field. Most places have few, and a scan is then far quicker.
func (o owned) named(name string) owned {
	if len(o.below) > 16 {
		return o.find(member{name: name})
	}
	for i := range o.below {
		if m := &o.below[i]; m.name == name && m.item == nil {
			return m.owned
		}
	}
	return owned{}
}

// keys lists the items of a list in which something is owned.
func (o owned) keys() []fieldpath.PathElement {
	var keys []fieldpath.PathElement
	for _, m := range o.below {
		if m.item != nil && m.item.Index == nil {
			keys = append(keys, *m.item)
		}
	}
	return keys
}

func (o owned) union(other owned) owned {
	both := owned{self: o.self || other.self, below: slices.Clone(o.below)}
	for _, m := range other.below {
		if i, found := slices.BinarySearchFunc(both.below, m, compareMembers); found {
			both.below[i].owned = both.below[i].union(m.owned)
		} else {
			both.below = slices.Insert(both.below, i, m)
		}
	}
	return both
}

// owning returns the ownership of one field alone.
func owning(path ...string) owned {
	if len(path) == 0 {
		return owned{self: true}
	}
	return owned{below: []member{{name: path[0], owned: owning(path[1:]...)}}}
}

// Owns reports whether manager owns the field at path or something in it, by an apply or an
// update of the object itself. Each element of path is one field name or map key.
//
// Deprecated: It is exported only for Espalier's own use.
func Owns(live client.Object, manager string, path ...string) bool {
	return slices.ContainsFunc(live.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool {
		if entry.Manager != manager || entry.Subresource != "" {
			return false
		}
		o, err := parseEntry(entry)
		return err == nil && o.field(path...).some()
	})
}
