package matcher

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"sigs.k8s.io/structured-merge-diff/v4/fieldpath"
)

func parseInitialOnly(text string, want any) ([]step, error) {
	path, err := parsePath(text)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(path, func(s step) bool { return s.index >= 0 }) {
		return nil, errors.New("name a list item by its key, as in containers[name=main], not by position")
	}
	root := path[0].field
	if root == "apiVersion" || root == "kind" ||
		root == "metadata" && (len(path) < 3 || path[1].field != "labels" && path[1].field != "annotations") {
		return nil, errors.New("of an object's identity and metadata, only single labels and annotations can be initial-only")
	}
	return path, checkShape(want, path)
}

// checkShape refuses a path that does not fit the shape of want, whatever its values.
func checkShape(want any, path []step) error {
	for i, s := range path {
		switch items, isList := want.([]any); {
		case want == nil:
			return nil
		case s.key == nil && isList:
			return fmt.Errorf("%s is a list; name an item by its key, as in [name=main]", path[i-1].field)
		case s.key == nil:
			want = asMap(want)[s.field]
		case !isList:
			return fmt.Errorf("%s is not a list", cmp.Or(path[i-1].field, "the item"))
		default:
			for _, name := range slices.Sorted(maps.Keys(s.key)) {
				// A list's only item, such as a Service's port, may well have no name.
				if len(items) > 0 && name != "name" && !slices.ContainsFunc(items, func(item any) bool { return keyField(item, name) != nil }) {
					return fmt.Errorf("no item of %s has the field %s", path[i-1].field, name)
				}
			}
			if want = nil; slices.ContainsFunc(items, s.selects) {
				want = items[slices.IndexFunc(items, s.selects)]
			}
		}
	}
	return nil
}

// leadsInto reports whether one of the paths goes through a place. It does not tell list items apart.
func leadsInto(paths [][]step, place fieldpath.Path) bool {
	return slices.ContainsFunc(paths, func(path []step) bool {
		return len(path) > len(place) && slices.EqualFunc(path[:len(place)], place, func(s step, e fieldpath.PathElement) bool {
			return e.FieldName == nil || *e.FieldName == s.field
		})
	})
}

// withLiveValue returns want with the value at path replaced by live's, or removed if live has
// none. It copies only what lies on the path. With keepNew, a list item that live lacks stays
// as it is, since that item is being created.
func withLiveValue(want, live any, path []step, keepNew bool) any {
	if len(path) == 0 {
		return live
	}
	s := path[0]
	if s.key != nil {
		items, liveItems := asList(want), asList(live)
		i, j := slices.IndexFunc(items, s.selects), slices.IndexFunc(liveItems, s.selects)
		if i < 0 || j < 0 && keepNew {
			return want
		}
		var liveItem any
		if j >= 0 {
			liveItem = liveItems[j]
		}
		items = slices.Clone(items)
		if items[i] = withLiveValue(items[i], liveItem, path[1:], keepNew); items[i] != nil {
			return items
		}
		if len(items) == 1 {
			return nil
		}
		return slices.Delete(items, i, i+1)
	}

	fields, isMap := want.(map[string]any)
	if !isMap && want != nil {
		return want
	}
	value := withLiveValue(fields[s.field], asMap(live)[s.field], path[1:], keepNew)
	if _, stated := fields[s.field]; value == nil && !stated {
		return want
	}
	out := make(map[string]any, len(fields)+1)
	maps.Copy(out, fields)
	if out[s.field] = value; value == nil {
		delete(out, s.field)
	}
	if len(out) == 0 {
		return nil // an empty map would be a leaf that we have to own
	}
	return out
}
