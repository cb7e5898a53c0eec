package content

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// FirstDifference returns the path of the first field in which two JSON-like
// values differ, or "" if they are equal. It never shows a value.
func FirstDifference(a, b map[string]any) string {
	path, _ := difference(a, b, true)
	return strings.TrimPrefix(path, ".")
}

// FirstUnmet is FirstDifference for just the fields that desired has.
func FirstUnmet(live, desired map[string]any) string {
	path, _ := difference(live, desired, false)
	return strings.TrimPrefix(path, ".")
}

func difference(a, b any, both bool) (path string, differs bool) {
	switch a := a.(type) {
	case map[string]any:
		if b, is := b.(map[string]any); is {
			keys := slices.Collect(maps.Keys(b))
			if both {
				keys = slices.AppendSeq(keys, maps.Keys(a))
			}
			slices.Sort(keys)
			for _, key := range slices.Compact(keys) {
				if path, differs := difference(a[key], b[key], both); differs {
					return "." + key + path, true
				}
			}
			return "", false
		}
	case []any:
		if b, is := b.([]any); is && len(a) == len(b) {
			for i := range a {
				if path, differs := difference(a[i], b[i], both); differs {
					return fmt.Sprintf("[%d]%s", i, path), true
				}
			}
			return "", false
		}
	}
	return "", !reflect.DeepEqual(a, b)
}
