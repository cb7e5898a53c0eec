package matcher

import (
	"maps"
	"slices"

	"sigs.k8s.io/structured-merge-diff/v4/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v4/value"

	"github.com/espalier/espalier/internal/content"
)

// pairing matches list items with the keys that managedFields knows them by, one to one.
type pairing struct {
	keys  []fieldpath.PathElement
	names []string       // the list's key fields, sorted; none for a set
	index map[string]int // from a key's text to its place in keys; nil while a scan is cheaper
}

func newPairing(keys []fieldpath.PathElement) pairing {
	p := pairing{keys: keys}
	for _, key := range keys {
		if key.Key == nil {
			continue
		}
		for _, f := range *key.Key {
			if !slices.Contains(p.names, f.Name) {
				p.names = append(p.names, f.Name)
			}
		}
	}
	slices.Sort(p.names)
	if len(keys) > 16 {
		p.index = make(map[string]int, len(keys))
		for k, key := range keys {
			p.index[elementText(key)] = k
		}
	}
	return p
}

// keyOf returns an item's key, less the key fields that the item omits.
func (p pairing) keyOf(item content.Cursor) fieldpath.PathElement {
	if p.names == nil {
		v := value.NewValueInterface(item.Content())
		return fieldpath.PathElement{Value: &v}
	}
	var key value.FieldList
	for _, name := range p.names {
		if v := item.Field(name).Content(); v != nil {
			key = append(key, value.Field{Name: name, Value: value.NewValueInterface(v)})
		}
	}
	return fieldpath.PathElement{Key: &key}
}

// pair returns each item's place in keys, or -1, and for each key the place of its item, or -1. Fully keyed
// items choose first, since an item that omits a key field (a port's protocol) fits whatever the server defaulted it to.
func (p pairing) pair(list content.Cursor) (paired, positions []int) {
	n := list.Len()
	both := slices.Repeat([]int{-1}, n+len(p.keys))
	paired, positions = both[:n:n], both[n:]
	for _, exact := range []bool{true, false} {
		for i := range paired {
			if paired[i] < 0 {
				if paired[i] = p.find(list.Item(i), exact, positions); paired[i] >= 0 {
					positions[paired[i]] = i
				}
			}
		}
	}
	return paired, positions
}

// find returns the place of a key that fits the item and has no position yet, or -1.
func (p pairing) find(item content.Cursor, exact bool, positions []int) int {
	if exact && p.index != nil {
		if k, ok := p.index[elementText(p.keyOf(item))]; ok && positions[k] < 0 {
			return k
		}
		return -1
	}
	fields, given := make([]any, 0, 4), 0 // by names
	for i, name := range p.names {
		if fields = append(fields, item.Field(name).Content()); fields[i] != nil {
			given++
		}
	}
	if !exact && (given == 0 || given == len(p.names)) {
		return -1
	}
	for k, key := range p.keys {
		if positions[k] >= 0 {
			continue
		}
		if key.Key == nil {
			if sameKey(item.Content(), *key.Value) {
				return k
			}
			continue
		}
		equal := 0
		for _, f := range *key.Key {
			if sameKey(fields[slices.Index(p.names, f.Name)], f.Value) {
				equal++
			}
		}
		if equal == given && (!exact || equal == len(*key.Key)) {
			return k
		}
	}
	return -1
}

func sameKey(item any, key value.Value) bool {
	switch v := item.(type) {
	case string:
		return key.IsString() && key.AsString() == v
	case int64:
		return key.IsFloat() && key.AsFloat() == float64(v) || key.IsInt() && key.AsInt() == v
	}
	return item != nil && scalarText(item) == scalarText(key.Unstructured())
}

// pairWithLive returns each live item's key, and for each desired item the place of the live one
// that an apply would merge it into, or -1. Known are any keys of the list.
func pairWithLive(want, live []any, known []fieldpath.PathElement, ours owned) (keys []fieldpath.PathElement, paired []int) {
	p := newPairing(known)
	for _, item := range live {
		keys = append(keys, p.keyOf(content.CursorIn(item)))
	}
	// What we own shows how omitted key fields were defaulted, so it goes first.
	paired = slices.Repeat([]int{-1}, len(want))
	_, positions := p.pair(content.CursorIn(live))
	wanted, _ := p.pair(content.CursorIn(want))
	for j, k := range wanted {
		if k >= 0 && ours.at(known[k]).some() {
			paired[j] = positions[k]
		}
	}
	free := slices.Clone(want)
	for j, item := range want {
		if paired[j] >= 0 {
			free[j] = live[paired[j]]
		} else if fields := asMap(item); fields != nil && fields["protocol"] == nil && slices.Contains(p.names, "protocol") {
			// The one defaulted key field of the built-in kinds.
			fields = maps.Clone(fields)
			fields["protocol"], free[j] = "TCP", fields
		}
	}
	paired, _ = newPairing(keys).pair(content.CursorIn(free))
	return keys, paired
}

// keysByName guesses the keys of a list that no one owns, such as one that a webhook injected.
func keysByName(items []any) []fieldpath.PathElement {
	var keys []fieldpath.PathElement
	for _, item := range items {
		name, ok := asMap(item)["name"].(string)
		if !ok {
			return nil
		}
		keys = append(keys, fieldpath.PathElement{Key: fieldpath.KeyByFields("name", name)})
	}
	return keys
}
