package chart

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

type question struct{ apiVersion, kind, namespace, name string }

// lookup is the template function. An answer is kept for the whole job, so that a Secret and its checksum agree.
func (e *execution) lookup(apiVersion, kind, namespace, name string) (map[string]any, error) {
	q := question{apiVersion, kind, namespace, name}
	found, asked := e.answers[q]
	if !asked && e.in.Lookup != nil {
		e.untimed(func() { found, e.failure = e.in.Lookup(apiVersion, kind, namespace, name) })
		if e.failure != nil {
			return nil, e.failure
		}
		found = slices.SortedFunc(slices.Values(found), func(a, b *unstructured.Unstructured) int {
			return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
		})
		e.answers[q] = found
	}
	var items []any
	for _, object := range found {
		if !e.unseen[e.idOf(object)] {
			items = append(items, object.DeepCopy().Object) // a template can change a map
		}
	}
	switch {
	case items == nil:
		return map[string]any{}, nil
	case name != "":
		return items[0].(map[string]any), nil
	}
	return map[string]any{"apiVersion": apiVersion, "kind": kind + "List", "metadata": map[string]any{}, "items": items}, nil
}
