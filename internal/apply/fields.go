package apply

import (
	"bytes"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/structured-merge-diff/v4/fieldpath"

	"github.com/espalier/espalier/matcher"
)

var digestField = fieldpath.MakePathOrDie("metadata", "annotations", matcher.DigestAnnotation)

// decodeSet reads fields in the format of managedFields. The API server stores none that cannot be read.
func decodeSet(fields *metav1.FieldsV1) *fieldpath.Set {
	set := &fieldpath.Set{}
	if fields == nil || set.FromJSON(bytes.NewReader(fields.GetRawBytes())) != nil {
		return &fieldpath.Set{}
	}
	return set
}

// encodeSet returns nil for an empty set.
func encodeSet(set *fieldpath.Set) (*metav1.FieldsV1, error) {
	if set.Empty() {
		return nil, nil
	}
	raw, err := set.ToJSON()
	if err != nil {
		return nil, err
	}
	fields := &metav1.FieldsV1{}
	fields.SetRawBytes(raw)
	return fields, nil
}

// fieldsOf returns what an entry of managedFields owns.
func fieldsOf(entry metav1.ManagedFieldsEntry) *fieldpath.Set { return decodeSet(entry.FieldsV1) }

// appendEntry adds a copy of an entry that owns just these fields, if there are any.
func appendEntry(entries []metav1.ManagedFieldsEntry, entry metav1.ManagedFieldsEntry, fields *fieldpath.Set) (_ []metav1.ManagedFieldsEntry, err error) {
	if entry.FieldsV1, err = encodeSet(fields); err != nil {
		return nil, fmt.Errorf("managedFields of %q: %w", entry.Manager, err)
	}
	if entry.FieldsV1 == nil {
		return entries, nil
	}
	return append(entries, entry), nil
}

func filter(set *fieldpath.Set, keep func(fieldpath.Path) bool) *fieldpath.Set {
	kept := &fieldpath.Set{}
	set.Iterate(func(path fieldpath.Path) {
		if keep(path) {
			kept.Insert(path.Copy())
		}
	})
	return kept
}

// reaches reports whether the set has the path, or something below it.
func reaches(set *fieldpath.Set, path fieldpath.Path) bool {
	if set.Has(path) {
		return true
	}
	for _, e := range path {
		set = set.WithPrefix(e)
	}
	return !set.Empty()
}

func startsWith(path fieldpath.Path, names ...string) bool {
	return len(path) >= len(names) && slices.EqualFunc(path[:len(names)], names, func(e fieldpath.PathElement, name string) bool {
		return e.FieldName != nil && *e.FieldName == name
	})
}
