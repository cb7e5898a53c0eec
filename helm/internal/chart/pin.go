package chart

import (
	"maps"
	"slices"
	"strings"
)

// Helm makes new random values for each include, so the checksum on a live pod is of a text that was never
// stored. Such a field is pinned: it keeps its live value for as long as the chart renders what it did at
// the takeover. Only what may be lost without harm is pinned, never a password.

func (s store) pin(field, rendered, live string) {
	v := entry{Call: field, Value: encode(live)}
	v.setArguments(rendered)
	s[keyOf(field)] = v
}

// applyPins puts the live values in the output. A pin whose field has changed is dropped.
func (e *execution) applyPins(out *Output) {
	pins := map[string]string{}
	for key, v := range e.store {
		if v.Function == "" {
			pins[v.Call] = key
		}
	}
	for _, object := range out.all() {
		id := e.idOf(object.Unstructured) + " "
		if !slices.ContainsFunc(slices.Collect(maps.Keys(pins)), func(field string) bool { return strings.HasPrefix(field, id) }) {
			continue
		}
		for name, value := range object.Object {
			walk(name, value, func(path, text string) string {
				key, pinned := pins[id+path]
				if v := e.store[key]; pinned && v.hasArguments(text) {
					e.used[key] = true
					return v.texts()[0]
				}
				delete(e.store, key)
				return text
			})
		}
	}
}

func isMetadata(path string) bool {
	return strings.Contains(path, "metadata.annotations.") || strings.Contains(path, "metadata.labels.")
}

// pinChecksums pins the generated labels and annotations. The checksum of something that is about to change
// is left to change too, since its pods must restart.
func (r *recovery) pinChecksums(e *execution, out *Output) {
	configurationStays := !slices.ContainsFunc(out.Objects, func(object Object) bool {
		return (object.GetKind() == "ConfigMap" || isSecret(object.Unstructured)) && !r.stays(object)
	})
	for _, object := range out.all() {
		id := r.idOf(object.Unstructured)
		for path, text := range fieldsOf(object.Unstructured) {
			field := id + " " + path
			live, exists := r.live[id][path]
			if !exists || live == text || !isMetadata(path) && !r.times[field] {
				continue
			}
			pin := r.varying[field]
			if hashed, ok := e.textBehind(text); ok {
				if objects, _ := (source{text: hashed}).objects(); len(objects) > 0 {
					pin = !slices.ContainsFunc(objects, func(object placed) bool { return !r.stays(object.Object) })
				} else {
					pin = pin && configurationStays
				}
			}
			if pin {
				e.store.pin(field, text, live)
			}
		}
	}
}

// textBehind returns the text that a field is the checksum of, or the start of it.
func (e *execution) textBehind(field string) (string, bool) {
	const shortest = 8
	for sum, text := range e.hashed {
		if field == sum || len(field) >= shortest && strings.HasPrefix(sum, field) {
			return text, true
		}
	}
	return "", false
}

// stays says that an object's content is live as it is rendered.
func (r *recovery) stays(object Object) bool {
	fields := fieldsOf(object.Unstructured)
	live, exists := r.live[r.idOf(object.Unstructured)]
	differs := func(path string) bool { // Helm 3 trims the end of a document
		return strings.TrimRight(fields[path], "\n") != strings.TrimRight(live[path], "\n")
	}
	for path := range fields {
		if !strings.HasPrefix(path, "metadata.") && differs(path) {
			return false
		}
	}
	for path := range live {
		if strings.HasPrefix(path, "data.") && differs(path) {
			return false
		}
	}
	return exists
}
