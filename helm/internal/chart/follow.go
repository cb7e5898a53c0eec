package chart

import (
	"maps"
	"slices"
	"strings"
)

// The name of a call changes if a new version of the chart moves it to another file, variable or define.
// The field that it fills is the same then, so values follow their fields.

// locate returns the stored value in each field that shows exactly one.
func (e *execution) locate(out *Output) map[string]string {
	const distinctive = 8 // a shorter text may be part of another by chance
	texts := map[string][]string{}
	for key, v := range e.store {
		if v.isSecret() {
			texts[key] = slices.DeleteFunc(v.texts(), func(text string) bool { return len(text) < distinctive })
		}
	}
	located := map[string]string{}
	for _, object := range out.all() {
		if len(texts) == 0 || object.GetKind() == "CustomResourceDefinition" {
			continue
		}
		for path, field := range fieldsOf(object.Unstructured) {
			var shown []string
			for key, texts := range texts {
				if slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(field, text) }) {
					shown = append(shown, key)
				}
			}
			if len(shown) == 1 {
				located[e.idOf(object.Unstructured)+" "+path] = shown[0]
			}
		}
	}
	return located
}

// follow gives each call the value that its field had before, if that was another call's, and reports
// whether any moved.
func (e *execution) follow(before store, located map[string]string) (moved bool) {
	stays := func(key string) bool {
		return slices.ContainsFunc(before[key].Fields, func(field string) bool { return located[field] == key })
	}
	taken := map[string]string{} // the earlier key, by the key that now has its value
	for _, earlier := range before.keys() {
		for _, field := range before[earlier].Fields {
			if key := located[field]; e.used[key] && !stays(key) && taken[key] == "" && e.store[key].Function == before[earlier].Function {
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
func (s store) noteFields(located map[string]string) {
	fields := map[string][]string{}
	for _, field := range slices.Sorted(maps.Keys(located)) {
		fields[located[field]] = append(fields[located[field]], field)
	}
	for key, v := range s {
		if fields[key] == nil {
			for _, field := range v.Fields {
				if located[field] == "" {
					fields[key] = append(fields[key], field)
				}
			}
		}
		v.Fields = fields[key]
		s[key] = v
	}
}
