package primary

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/content"
	"github.com/espalier/espalier/internal/stamp"
)

// view returns a shallow copy of the primary as dependents see it. What is no
// input of theirs is left out, so that none can depend on it by mistake.
func (k *Kind) view(primary client.Object) client.Object {
	var view client.Object
	if u, is := primary.(*unstructured.Unstructured); is {
		content := maps.Clone(u.Object)
		metadata, _ := content["metadata"].(map[string]any)
		content["metadata"] = maps.Clone(metadata)
		delete(content, "status")
		view = &unstructured.Unstructured{Object: content}
	} else {
		copied := reflect.New(k.goType)
		copied.Elem().Set(reflect.ValueOf(primary).Elem())
		if k.status.Index != nil {
			copied.Elem().FieldByIndex(k.status.Index).SetZero()
		}
		view = copied.Interface().(client.Object)
	}
	if view.GetObjectKind().GroupVersionKind() != k.GVK {
		view.GetObjectKind().SetGroupVersionKind(k.GVK)
	}
	view.SetResourceVersion("")
	view.SetManagedFields(nil)
	view.SetFinalizers(nil)
	return view
}

// dropState takes the state that workflows keep out of a view, and reports whether it had any.
func dropState(view client.Object) (had bool) {
	annotations := view.GetAnnotations()
	isState := func(key, _ string) bool { return strings.HasPrefix(key, stamp.StatePrefix) }
	for key := range annotations {
		had = had || isState(key, "")
	}
	if had {
		annotations = maps.Clone(annotations)
		maps.DeleteFunc(annotations, isState)
	}
	if len(annotations) == 0 {
		view.SetAnnotations(nil)
	} else if had {
		view.SetAnnotations(annotations)
	}
	return had
}

// fingerprintOf hashes all that dependents see of a primary.
func (k *Kind) fingerprintOf(primary client.Object) (uint64, error) {
	view := k.view(primary)
	dropState(view)
	return content.Hash(view)
}

// OnlyStatusDiffers reports whether two versions of a primary are the same to its dependents.
func (k *Kind) OnlyStatusDiffers(a, b client.Object) bool {
	return a.GetGeneration() == b.GetGeneration() && slices.Equal(a.GetFinalizers(), b.GetFinalizers()) &&
		reflect.DeepEqual(k.view(a), k.view(b))
}
