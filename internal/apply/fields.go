package apply

import (
	"bytes"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/structured-merge-diff/v4/fieldpath"

	"github.com/espalier/espalier/internal/content"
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

// FieldsOf returns what an entry of managedFields owns.
func FieldsOf(entry metav1.ManagedFieldsEntry) *fieldpath.Set { return decodeSet(entry.FieldsV1) }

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

// filter returns the paths that keep picks.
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

// ownedIn returns the fields of the entries that pass a test.
func ownedIn(obj client.Object, counts func(metav1.ManagedFieldsEntry) bool) *fieldpath.Set {
	set := &fieldpath.Set{}
	for _, entry := range obj.GetManagedFields() {
		if counts(entry) {
			set = set.Union(FieldsOf(entry))
		}
	}
	return set
}

// valueAt returns what is at a path of managedFields, or nil.
func valueAt(v any, path fieldpath.Path) any {
	for _, e := range path {
		items, _ := v.([]any)
		if fields, _ := v.(map[string]any); e.FieldName != nil {
			v = fields[*e.FieldName]
		} else if i := slices.IndexFunc(items, func(item any) bool { return content.Selects(e, item) }); i >= 0 {
			v = items[i]
		} else {
			return nil
		}
	}
	return v
}

// size counts the entries of a map or a list.
func size(v any) int {
	fields, _ := v.(map[string]any)
	items, _ := v.([]any)
	return len(fields) + len(items)
}

// extract returns the part of some content that is in the set.
func extract(whole any, set *fieldpath.Set) any {
	if set.Empty() {
		return whole
	}
	if fields, is := whole.(map[string]any); is {
		part := map[string]any{}
		for name, field := range fields {
			if e := (fieldpath.PathElement{FieldName: &name}); reaches(set, fieldpath.Path{e}) {
				part[name] = extract(field, set.WithPrefix(e))
			}
		}
		return part
	}
	var keys []fieldpath.PathElement
	set.Members.Iterate(func(e fieldpath.PathElement) { keys = append(keys, e) })
	items, _ := whole.([]any)
	var part []any
	for _, item := range items {
		if i := slices.IndexFunc(keys, func(e fieldpath.PathElement) bool { return content.Selects(e, item) }); i >= 0 {
			part = append(part, extract(item, set.WithPrefix(keys[i])))
		}
	}
	return part
}
