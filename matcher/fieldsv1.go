package matcher

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/structured-merge-diff/v4/fieldpath"
)

// parseEntry reads what an entry of managedFields owns. Every object needs that after a restart,
// and fieldpath.Set's own reader takes twice as long and allocates far more: see BenchmarkFieldsV1.
func parseEntry(entry metav1.ManagedFieldsEntry) (owned, error) {
	text := entry.FieldsV1.GetRawString()
	if text == "" || text == "null" {
		return owned{}, nil
	}
	r := fieldsReader{rest: text, open: make([]member, 0, 2)}
	o, err := r.object((*fieldsReader).section)
	if err != nil {
		return owned{}, fmt.Errorf("managedFields of %q: %w", entry.Manager, err)
	}
	return owned{below: o.below}, nil
}

var errFieldsSyntax = errors.New("they are not in the FieldsV1 format")

// fieldsReader reads FieldsV1: JSON in which every value is an object. A key is "f:" and a
// field's name, or a list item, or "." if the place itself is owned besides what is in it.
type fieldsReader struct {
	rest   string
	open   []member // of the objects that have begun and not ended
	closed []member // of all the others, in one allocation
}

// whole reads an object and all that is in it.
func (r *fieldsReader) whole() (owned, error) { return r.object((*fieldsReader).whole) }

// object reads an object, and its values with inner.
func (r *fieldsReader) object(inner func(*fieldsReader) (owned, error)) (o owned, _ error) {
	if !r.skip('{') {
		return o, errFieldsSyntax
	}
	start := len(r.open)
	for first := true; !r.skip('}'); first = false {
		if !first && !r.skip(',') {
			return o, errFieldsSyntax
		}
		key, err := r.key()
		if err != nil {
			return o, err
		}
		value, err := inner(r)
		if err != nil {
			return o, err
		}
		if name, isField := strings.CutPrefix(key, "f:"); isField {
			r.open = append(r.open, member{name: name, owned: value})
		} else if key == "." {
			o.self = true
		} else if item, err := fieldpath.DeserializePathElement(key); err == nil {
			r.open = append(r.open, member{item: &item, owned: value})
		} else if !errors.Is(err, fieldpath.ErrUnknownPathElementType) {
			return o, err
		}
	}
	if len(r.open) == start {
		return owned{self: true}, nil
	}
	end := len(r.closed)
	r.closed, r.open = append(r.closed, r.open[start:]...), r.open[:start]
	o.below = slices.Clip(r.closed[end:])
	slices.SortFunc(o.below, compareMembers)
	if keys := o.keys(); keys != nil {
		o.pairing = new(newPairing(keys))
	}
	return o, nil
}

// key reads a string and the colon after it.
func (r *fieldsReader) key() (string, error) {
	if !r.next('"') {
		return "", errFieldsSyntax
	}
	end, escaped := 1, false
	for ; end < len(r.rest) && r.rest[end] != '"'; end++ {
		if r.rest[end] == '\\' {
			end, escaped = end+1, true
		}
	}
	if end >= len(r.rest) {
		return "", errFieldsSyntax
	}
	quoted := r.rest[:end+1]
	if r.rest = r.rest[end+1:]; !r.skip(':') {
		return "", errFieldsSyntax
	}
	if !escaped {
		return quoted[1:end], nil
	}
	if key := strings.ReplaceAll(quoted[1:end], `\"`, `"`); !strings.Contains(key, `\`) {
		return key, nil // a list item's key, which is JSON itself
	}
	var key string
	err := json.Unmarshal([]byte(quoted), &key)
	return key, err
}

// next passes over white space, and reports whether c follows.
func (r *fieldsReader) next(c byte) bool {
	for r.rest != "" && r.rest[0] <= ' ' {
		r.rest = r.rest[1:]
	}
	return r.rest != "" && r.rest[0] == c
}

func (r *fieldsReader) skip(c byte) bool {
	found := r.next(c)
	if found {
		r.rest = r.rest[1:]
	}
	return found
}
