//go:build published

package published_test

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/test/harness"
)

// leaf is a single value in an object, at a JSON pointer.
type leaf struct {
	path  string
	value any
}

func leaves(path string, value any) (all []leaf) {
	switch value := value.(type) {
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			all = append(all, leaves(path+"/"+strings.NewReplacer("~", "~0", "/", "~1").Replace(key), value[key])...)
		}
	case []any:
		for i, item := range value {
			all = append(all, leaves(path+"/"+strconv.Itoa(i), item)...)
		}
	case nil:
	default:
		all = []leaf{{path, value}}
	}
	return all
}

// has takes a missing value for a zero, which the server leaves out.
func has(obj *unstructured.Unstructured, l leaf) bool {
	all := leaves("", obj.Object)
	return slices.Contains(all, l) || reflect.ValueOf(l.value).IsZero() && !slices.ContainsFunc(all, func(other leaf) bool { return other.path == l.path })
}

func changed(value any) any {
	switch value := value.(type) {
	case bool:
		return !value
	case int64:
		return value + 1
	}
	return fmt.Sprint(value, "x")
}

// editAndAwaitRepair changes the first stated value that the server lets it, or removes a label if there is no other.
// It reports whether there was one.
func editAndAwaitRepair(f *harness.Fixture, desired *unstructured.Unstructured) bool {
	content := maps.Clone(desired.Object)
	maps.DeleteFunc(content, func(key string, _ any) bool { return key == "apiVersion" || key == "kind" || key == "metadata" })
	labels, _, _ := unstructured.NestedFieldNoCopy(desired.Object, "metadata", "labels")
	live := named(f, desired)
	if desired.GetKind() == "Job" && f.Client.Get(f.T.Context(), client.ObjectKeyFromObject(live), live) != nil {
		f.T.Logf("%s has expired, and cannot be edited", describe(desired))
		return true
	}
	for _, l := range append(leaves("", content), leaves("/metadata/labels", labels)...) {
		// An item with another key is someone else's addition, which stays.
		if strings.HasSuffix(l.path, "/name") || strings.HasSuffix(strings.ToLower(l.path), "port") {
			continue
		}
		operation := map[string]any{"op": "replace", "path": l.path, "value": changed(l.value)}
		if strings.HasPrefix(l.path, "/metadata/") {
			operation = map[string]any{"op": "remove", "path": l.path}
		}
		patch, err := json.Marshal([]any{operation})
		f.Must(err)
		if f.Client.Patch(f.T.Context(), live, client.RawPatch(types.JSONPatchType, patch)) != nil || has(live, l) {
			continue
		}
		f.Await("the repair of "+l.path+" in "+describe(desired), func(ctx context.Context) error {
			if err := f.Client.Get(ctx, client.ObjectKeyFromObject(live), live); err != nil || !has(live, l) {
				return fmt.Errorf("it is not %v (%v)", l.value, err) //nolint:errorlint // it may be nil
			}
			return nil
		})
		return true
	}
	return false
}
