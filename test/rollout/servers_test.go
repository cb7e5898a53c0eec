package rollout_test

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/test/workload"
)

// servers plays the node for a fleet, and judges it from watches of its own. A server is down
// from a change of its text until it has been started with that, and a bad text never starts.
type servers struct {
	catchUp []func() // one for each watch

	mu      sync.Mutex
	down    map[string]bool
	holders map[string]bool
	peak    peaks
	changed []string // the servers that have gone down, in order
}

// peaks is the most servers that were down at once, and the most Apps on which a slot was stored.
type peaks struct{ Down, Slots int }

func isUp(server *corev1.ConfigMap) bool { return server.Annotations["runs"] == server.Data["text"] }

func (f *fleet) runServers() *servers {
	s := &servers{down: map[string]bool{}, holders: map[string]bool{}}
	seeServers := f.watch(&corev1.ConfigMapList{}, func(obj client.Object, exists bool) {
		server := obj.(*corev1.ConfigMap)
		if !strings.Contains(server.Annotations["espalier.dev/owner"], `"Server"`) {
			return
		}
		text, down := server.Data["text"], exists && !isUp(server)
		if down && !strings.Contains(text, "bad") {
			time.AfterFunc(30*time.Millisecond, func() { // long enough for changes to overlap, if they may
				patch := fmt.Appendf(nil, `{"metadata":{"annotations":{"runs":%q}}}`, text)
				_ = f.Client.Patch(context.Background(), server.DeepCopy(), client.RawPatch(types.MergePatchType, patch)) // it may have gone
			})
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if down && !s.down[server.Name] {
			s.changed = append(s.changed, server.Name)
		}
		note(s.down, server.Name, down, &s.peak.Down)
	})
	seeApps := f.watch(&workload.AppList{}, func(obj client.Object, exists bool) {
		s.mu.Lock()
		defer s.mu.Unlock()
		note(s.holders, obj.GetName(), exists && f.hasSlot(obj.(*app)), &s.peak.Slots)
	})
	s.catchUp = []func(){seeServers, seeApps}
	return s
}

func (s site) hasSlot(a *app) bool { return strings.Contains(s.stateOf(a), `"/rollout"`) }

func note(set map[string]bool, name string, in bool, peak *int) {
	if set[name] = true; !in {
		delete(set, name)
	}
	*peak = max(*peak, len(set))
}

// peaks returns those since the last call, and the servers that have gone down in that time.
func (s *servers) peaks() (peak peaks, changed []string) {
	for _, catchUp := range s.catchUp {
		catchUp()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	peak, changed = s.peak, s.changed
	s.peak, s.changed = peaks{len(s.down), len(s.holders)}, nil
	return peak, changed
}

// watch shows every version of the objects of one kind, in order. catchUp waits until it has shown the latest.
func (s site) watch(list client.ObjectList, see func(obj client.Object, exists bool)) (catchUp func()) {
	// Without a version it would wait for the server's cache of a quiet kind to catch up.
	events, err := s.Client.Watch(s.T.Context(), list, &client.ListOptions{Namespace: s.Namespace, Raw: &metav1.ListOptions{ResourceVersion: "0"}})
	s.Must(err)
	var shown sync.Map // of versions
	var watching sync.WaitGroup
	s.T.Cleanup(watching.Wait)
	watching.Go(func() {
		for event := range events.ResultChan() {
			if obj, is := event.Object.(client.Object); is {
				see(obj, event.Type != watch.Deleted)
				shown.Store(obj.GetResourceVersion(), true)
			}
		}
		if s.T.Context().Err() == nil {
			s.T.Errorf("the watch of a %T has ended", list)
		}
	})
	return func() {
		s.Await("the test's own watch", func(ctx context.Context) error {
			live := list.DeepCopyObject().(client.ObjectList)
			return cmp.Or(s.Client.List(ctx, live, client.InNamespace(s.Namespace)), meta.EachListItem(live, func(item runtime.Object) error {
				if _, is := shown.Load(item.(client.Object).GetResourceVersion()); !is {
					return fmt.Errorf("it has yet to show %s", item.(client.Object).GetName())
				}
				return nil
			}))
		})
	}
}
