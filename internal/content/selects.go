package content

import (
	"slices"

	"sigs.k8s.io/structured-merge-diff/v4/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v4/value"
)

// Selects reports whether an element of a path of managedFields stands for a list's item.
func Selects(e fieldpath.PathElement, item any) bool {
	if e.Key == nil {
		return e.Value != nil && value.Equals(*e.Value, value.NewValueInterface(item))
	}
	fields, _ := item.(map[string]any)
	return !slices.ContainsFunc(*e.Key, func(key value.Field) bool {
		field := fields[key.Name]
		if field == nil && key.Name == "protocol" {
			field = "TCP" // the fake client gives this default to a port's key, and not to the port
		}
		return !value.Equals(key.Value, value.NewValueInterface(field))
	})
}
