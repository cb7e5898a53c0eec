package content

import (
	"slices"

	"sigs.k8s.io/structured-merge-diff/v4/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v4/value"
)

// MapAt returns the map at a path of managedFields in JSON-like content, or nil.
func MapAt(content any, path fieldpath.Path) map[string]any {
	for _, e := range path {
		items, _ := content.([]any)
		if fields, _ := content.(map[string]any); e.FieldName != nil {
			content = fields[*e.FieldName]
		} else if i := slices.IndexFunc(items, func(item any) bool { return Selects(e, item) }); i >= 0 {
			content = items[i]
		} else {
			return nil
		}
	}
	fields, _ := content.(map[string]any)
	return fields
}

// Selects reports whether an element of such a path stands for a list's item.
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
