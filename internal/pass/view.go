package pass

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/encode"
	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/stamp"
)

// shape is what is worked out once about the primary's Go type.
type shape struct {
	goType reflect.Type
	status []int // the index of the status field; nil if there is none
}

func shapeOf(prototype client.Object) shape {
	t := reflect.TypeOf(prototype).Elem()
	status, _ := kinds.Field(t, "status")
	return shape{goType: t, status: status.Index}
}

// view returns a shallow copy of the primary as dependents see it. What is no
// input of theirs is left out, so that none can depend on it by mistake.
func (e *Engine) view(primary client.Object) client.Object {
	var view client.Object
	if u, is := primary.(*unstructured.Unstructured); is {
		content := maps.Clone(u.Object)
		metadata, _ := content["metadata"].(map[string]any)
		content["metadata"] = maps.Clone(metadata)
		delete(content, "status")
		view = &unstructured.Unstructured{Object: content}
	} else {
		copied := reflect.New(e.shape.goType)
		copied.Elem().Set(reflect.ValueOf(primary).Elem())
		if e.shape.status != nil {
			copied.Elem().FieldByIndex(e.shape.status).SetZero()
		}
		view = copied.Interface().(client.Object)
	}
	if view.GetObjectKind().GroupVersionKind() != e.gvk {
		view.GetObjectKind().SetGroupVersionKind(e.gvk)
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
func (e *Engine) fingerprintOf(primary client.Object) (uint64, error) {
	view := e.view(primary)
	dropState(view)
	return encode.Hash(view)
}

// OnlyStatusDiffers reports whether two versions of a primary are the same to its dependents.
func (e *Engine) OnlyStatusDiffers(a, b client.Object) bool {
	return a.GetGeneration() == b.GetGeneration() && slices.Equal(a.GetFinalizers(), b.GetFinalizers()) &&
		reflect.DeepEqual(e.view(a), e.view(b))
}
