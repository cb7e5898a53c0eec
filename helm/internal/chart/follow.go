package chart

import (
	"slices"
	"strings"
)

// The name of a call changes if a new version of the chart moves it to another file, variable or define.
// The field that it fills is the same then, so values follow their fields.

// A place is a field, for the values of one function.
type place struct{ field, function string }

// locate returns the key of the stored value in each place that shows exactly one.
func (e *execution) locate(out *Output) map[place]string {
	const distinctive = 8 // a shorter text may be part of another by chance
	texts := map[string][]string{}
	for key, v := range e.store {
		if v.isSecret() {
			texts[key] = slices.DeleteFunc(v.texts(), func(text string) bool { return len(text) < distinctive })
		}
	}
	for key, v := range e.store {
		for other, pair := range texts {
			if v.Function == "genPrivateKey" && len(pair) == 2 && generators[e.store[other].Function] == certificate && pair[1] == v.texts()[0] {
				texts[key] = append(texts[key], pair[0]) // a key that is never printed moves with its certificate
			}
		}
	}
	located := map[place]string{}
	for _, object := range out.all() {
		if len(texts) == 0 || object.GetKind() == "CustomResourceDefinition" {
			continue
		}
		for path, field := range fieldsOf(object.Unstructured) {
			shown := map[string][]string{}
			for key, texts := range texts {
				if slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(field, text) }) {
					shown[e.store[key].Function] = append(shown[e.store[key].Function], key)
				}
			}
			for function, keys := range shown {
				if len(keys) == 1 {
					located[place{e.idOf(object.Unstructured) + " " + path, function}] = keys[0]
				}
			}
		}
	}
	return located
}

// follow gives each call the value that its field had before, if that was another call's, and reports
// whether any moved.
func (e *execution) follow(before store, located map[place]string) (moved bool) {
	stays := func(key string) bool {
		return slices.ContainsFunc(before[key].Fields, func(field string) bool { return located[place{field, before[key].Function}] == key })
	}
	taken := map[string]string{} // the earlier key, by the key that now has its value
	for _, earlier := range before.keys() {
		for _, field := range before[earlier].Fields {
			if key := located[place{field, before[earlier].Function}]; e.used[key] && !stays(key) && taken[key] == "" {
				taken[key] = earlier
			}
		}
	}
	for _, earlier := range taken {
		if taken[earlier] == "" && !stays(earlier) {
			delete(e.store, earlier) // or two calls would share one password
		}
	}
	for key, earlier := range taken {
		v := before[earlier]
		v.Call = e.store[key].Call
		e.store[key] = v
	}
	return len(taken) > 0
}

// noteFields records where each value shows. One that shows nowhere keeps the fields that no other has taken.
func (s store) noteFields(located map[place]string) {
	fields := map[string][]string{}
	for place, key := range located {
		fields[key] = append(fields[key], place.field)
	}
	for key, v := range s {
		if fields[key] == nil {
			for _, field := range v.Fields {
				if located[place{field, v.Function}] == "" {
					fields[key] = append(fields[key], field)
				}
			}
		}
		v.Fields = slices.Sorted(slices.Values(fields[key]))
		s[key] = v
	}
}
