package cluster

import (
	"context"
	"reflect"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
)

// A shared informer takes no error handler once it runs. But by default it reports to those of
// the process, and names the type that it watches. That is only a hint, since the informer may
// be another manager's.

// failureHandlers holds a *failureHandler as each key.
var failureHandlers sync.Map

type failureHandler struct {
	watched string // as a reflector describes it
	handle  func(error)
}

func init() {
	utilruntime.ErrorHandlers = append(utilruntime.ErrorHandlers, func(_ context.Context, err error, _ string, keysAndValues ...any) {
		i := slices.Index(keysAndValues, any("type"))
		if err == nil || i < 0 || i+1 == len(keysAndValues) {
			return
		}
		for key := range failureHandlers.Range {
			if h := key.(*failureHandler); keysAndValues[i+1] == any(h.watched) {
				h.handle(err)
			}
		}
	})
}

// onFailure passes on the failures of the kind's informers until ctx ends. handle must not block.
func (k Kind) onFailure(ctx context.Context, handle func(error)) {
	h := &failureHandler{reflect.TypeOf(k.Prototype).String(), handle}
	if _, is := k.Prototype.(*unstructured.Unstructured); is {
		h.watched = k.GVK.String()
	}
	failureHandlers.Store(h, nil)
	context.AfterFunc(ctx, func() { failureHandlers.Delete(h) })
}
