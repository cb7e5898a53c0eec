package content

// DropNulls removes from the maps in some content the nulls that drop picks, or all if drop is
// nil. Their paths read like ".spec.ports.name", with no list items. It reports whether any went.
func DropNulls(content any, drop func(path string) bool) bool { return dropNulls(content, "", drop) }

func dropNulls(content any, path string, drop func(string) bool) (dropped bool) {
	switch v := content.(type) {
	case map[string]any:
		for name, field := range v {
			var below string
			if drop != nil {
				below = path + "." + name
			}
			if field == nil && (drop == nil || drop(below)) {
				delete(v, name)
				dropped = true
			}
			dropped = dropNulls(field, below, drop) || dropped
		}
	case []any:
		for _, item := range v {
			dropped = dropNulls(item, path, drop) || dropped
		}
	}
	return dropped
}
