package chart

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	helmchart "helm.sh/helm/v4/pkg/chart/v2"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// A placed object knows the line that it comes from.
type placed struct {
	Object
	at string
}

// objects reads the objects of a file, and the items of each List.
func (s source) objects() (objects []placed, _ error) {
	documents, err := s.documents()
	for _, d := range documents {
		items := []any{d.content}
		if kind, _ := d.content["kind"].(string); strings.HasSuffix(kind, "List") {
			if listed, ok := d.content["items"].([]any); ok || kind == "List" {
				items = listed
			}
		}
		for _, item := range items {
			content, _ := item.(map[string]any)
			object := &unstructured.Unstructured{Object: content}
			if err := complete(object, s.file); err != nil {
				return nil, fmt.Errorf("%s: %w", s.at(d.line), err)
			}
			objects = append(objects, placed{Object{Unstructured: object, File: s.file}, s.at(d.line)})
		}
	}
	return objects, err
}

// complete checks that an object can be named, and that its labels and annotations can be read.
func complete(object *unstructured.Unstructured, file string) error {
	if prefix := object.GetGenerateName(); prefix != "" && object.GetName() == "" {
		object.SetName(prefix + hash(file)[:5]) // with the server's choice it could not be found again
	}
	switch {
	case object.GetKind() == "":
		return errors.New("the object has no kind")
	case object.GroupVersionKind().Version == "":
		return fmt.Errorf("the %s has no valid apiVersion", object.GetKind())
	case object.GetName() == "":
		return fmt.Errorf("the %s has no metadata.name, or one that needs quotes", object.GetKind())
	}
	metadata := object.Object["metadata"].(map[string]any)
	if _, ok := metadata["namespace"].(string); !ok && metadata["namespace"] != nil {
		return fmt.Errorf("%s %s: metadata.namespace is not text, and needs quotes", object.GetKind(), object.GetName())
	}
	for _, field := range []string{"labels", "annotations"} {
		texts, ok := metadata[field].(map[string]any)
		if !ok && metadata[field] != nil {
			return fmt.Errorf("%s %s: metadata.%s is not a map", object.GetKind(), object.GetName(), field)
		}
		for _, key := range slices.Sorted(maps.Keys(texts)) {
			if _, ok := texts[key].(string); !ok && texts[key] != nil {
				return fmt.Errorf("%s %s: metadata.%s.%s is not text, and needs quotes", object.GetKind(), object.GetName(), field, key)
			}
		}
	}
	return nil
}

// collect turns the files of crds/ and the rendered templates into objects and hooks.
func (e *execution) collect(chart *helmchart.Chart, rendered map[string]string) (*Output, error) {
	var sources []source
	for _, crd := range chart.CRDObjects() {
		sources = append(sources, source{file: withinChart(strings.ReplaceAll(crd.Filename, `\`, "/")), text: string(crd.File.Data)})
	}
	crds, size := len(sources), 0
	for _, name := range slices.Sorted(maps.Keys(rendered)) {
		file := withinChart(name)
		if size += len(rendered[name]); size > maxOutputBytes {
			return nil, fmt.Errorf("%s: %w", file, errOutputSize)
		}
		if !strings.HasSuffix(name, "NOTES.txt") {
			sources = append(sources, source{file, rendered[name], e.spans[file]})
		}
	}
	out, seen := &Output{}, map[string]placed{}
	for i, s := range sources {
		objects, err := s.objects()
		if err = cmp.Or(err, e.ctx.Err()); err != nil {
			return nil, err
		}
		for _, object := range objects {
			object.CRD = i < crds
			id := e.idOf(object.Unstructured)
			hook, isHook := hookOf(object.Object)
			if object.CRD && reflect.DeepEqual(seen[id].Unstructured, object.Unstructured) {
				continue // each alias of a subchart brings its CRDs
			}
			ids := []string{id}
			if isHook { // it may have the name of another, for another event
				ids = nil
				for _, event := range hook.Events {
					if event != "test" { // it is never run
						ids = append(ids, id+" "+event)
					}
				}
			}
			for _, id := range ids {
				if first, repeated := seen[id]; repeated && first != object {
					return nil, fmt.Errorf("%s: %s %s is repeated; it is also at %s", object.at, object.GetKind(), object.GetName(), first.at)
				}
				seen[id] = object
			}
			if !isHook {
				out.Objects = append(out.Objects, object.Object)
			} else if hook.Events != nil {
				out.Hooks = append(out.Hooks, hook)
			}
		}
	}
	// With nothing but CRDs and hooks, all else would be pruned. Only a chart without templates is meant to be so.
	if !slices.ContainsFunc(out.Objects, func(object Object) bool { return !object.CRD || len(sources) == crds }) {
		return nil, fmt.Errorf("the chart %s renders no object with these values", e.chart.name)
	}
	slices.SortStableFunc(out.Hooks, func(a, b Hook) int {
		return cmp.Or(cmp.Compare(a.Weight, b.Weight), cmp.Compare(a.GetName(), b.GetName()))
	})
	return out, nil
}

var hookEvents = []string{
	"pre-install", "post-install", "pre-upgrade", "post-upgrade", "pre-delete", "post-delete", "pre-rollback", "post-rollback", "test",
}

// hookOf reads the annotations of a hook. Helm drops one that names an unknown event, and here it has none.
func hookOf(object Object) (Hook, bool) {
	annotations := object.GetAnnotations()
	events, isHook := annotations["helm.sh/hook"]
	if !isHook || object.CRD {
		return Hook{}, false
	}
	words := func(list string) []string {
		return strings.Fields(strings.ReplaceAll(strings.ToLower(list), ",", " "))
	}
	hook := Hook{Object: object, DeletePolicies: words(annotations["helm.sh/hook-delete-policy"])}
	hook.Weight, _ = strconv.Atoi(annotations["helm.sh/hook-weight"]) // zero, as in Helm
	if len(hook.DeletePolicies) == 0 {
		hook.DeletePolicies = []string{"before-hook-creation"}
	}
	for _, event := range words(events) {
		if event == "test-success" {
			event = "test"
		}
		if !slices.Contains(hookEvents, event) {
			return Hook{}, true
		}
		hook.Events = append(hook.Events, event)
	}
	return hook, true
}

// all returns the objects and the hooks.
func (out *Output) all() []Object {
	all := slices.Clone(out.Objects)
	for _, hook := range out.Hooks {
		all = append(all, hook.Object)
	}
	return all
}
