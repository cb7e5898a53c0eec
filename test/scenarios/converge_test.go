package scenarios_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime/pprof"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/test/cluster"
)

func TestConverging(t *testing.T) {
	t.Parallel()
	for _, row := range []struct {
		name, graph, given string
		want               outcome
	}{
		{"02 a diamond goes in order", diamond, "", outcome{Applied: "a b c d", Exist: "a b c d", Order: "a<b<d a<c<d"}},
		{"04 a failure blocks descendants", "A>B>C", "B=fails", outcome{
			Applied: "a", Exist: "a", States: "B=Failed C=Blocked(B)", Message: "B: broken; C: blocked by B"}},
		{"05 a failure blocks nothing else", "A>B,C; C>D", "B=fails", outcome{
			Applied: "a c d", Exist: "a c d", States: "B=Failed", Message: "B: broken", Order: "a<c<d"}},
		{"06 every failure is reported", "A,B>C", "A=fails B=terminal", outcome{
			States: "A=Failed B=Failed C=Blocked(A,B)", Message: "A: broken; B: hopeless; C: blocked by A, B"}},
		{"08 waiting blocks and is no error", diamond, "B=unready", outcome{
			Applied: "a b c", Exist: "a b c", States: "B=Waiting D=Blocked(B)", Message: "B: ConfigMap b: not yet; D: blocked by B"}},
		{"10 a failed root is not ready", "A>B", "A=fails", outcome{States: "A=Failed B=Blocked(A)", Message: "A: broken; B: blocked by A"}},
		{"23 after waits for readiness", "A~B", "A=unready", outcome{
			Applied: "a", Exist: "a", States: "A=Waiting B=Blocked(A)", Message: "A: ConfigMap a: not yet; B: blocked by A"}},
		{"42 uses still waits for the write", "A=B", "A=fails", outcome{States: "A=Failed B=Blocked(A)", Message: "A: broken; B: blocked by A"}},
	} {
		bothWays(t, row.name, row.graph, func(s *scene) {
			s.start()
			s.give(row.given)
			s.then(row.want)
		})
	}

	bothWays(t, "01 siblings run at the same time", "A; B", func(s *scene) {
		a, b := newSignal(), newSignal()
		s.beforeDesired("A", func(scope *Scope) error { a.send(); return b.await(scope) })
		s.beforeDesired("B", func(scope *Scope) error { b.send(); return a.await(scope) })
		s.start()
		s.give("")
		s.then(outcome{Applied: "a b", Exist: "a b"})
		s.wantCalls("A.Desired", 1)
	})

	bothWays(t, "03 a slow dependent holds up no other chain", "A>B; C>D", func(s *scene) {
		written := newSignal()
		s.object("D").Ready = func(*Scope, *App, *corev1.ConfigMap) error { written.send(); return nil }
		s.beforeDesired("A", written.await)
		s.start()
		s.give("")
		s.then(outcome{Applied: "a b c d", Exist: "a b c d", Order: "c<d<a<b"})
	})

	for function, want := range map[string]outcome{
		"Desired": {Applied: "a c", Message: "B: Desired panicked: boom"},
		"When":    {Applied: "a c", Message: "B: When panicked: boom"},
		"Ready":   {Applied: "a b c", Message: "B: ConfigMap b: Ready panicked: boom"},
	} {
		bothWays(t, "07 a panic in "+function+" is charged to its dependent", "A>B,C", func(s *scene) {
			s.converge("")
			s.give("rev=2 B=" + function + "-panics")
			s.then(outcome{Applied: want.Applied, Exist: "a b c", States: "B=Failed", Message: want.Message})
		})
	}

	bothWays(t, "09 a change waits for its controller", "A>B", func(s *scene) {
		s.nodes["A"] = customObject(widgetKind, "a")
		s.start()
		s.give("rev=1")
		s.then(outcome{Applied: "a", States: "A=Waiting B=Blocked(A)",
			Message: "A: Widget a: its controller has not reported a status yet (if it never does, set Ready); B: blocked by A"})
		s.report(widgetKind, "a", `{"observedGeneration": 1}`)
		s.then(outcome{Applied: "b", Exist: "b"})
		s.give("rev=2")
		s.then(outcome{Applied: "a", Exist: "b", States: "A=Waiting B=Blocked(A)",
			Message: "A: Widget a: Widget generation is 2, but latest observed generation is 1; B: blocked by A"})
		s.report(widgetKind, "a", `{"observedGeneration": 2}`)
		s.then(outcome{Applied: "b", Exist: "b"})
	})

	bothWays(t, "12 a held dependent is judged and not written", "A>B", func(s *scene) {
		s.converge("rev=1")
		s.give("rev=2 A=held")
		s.then(outcome{Applied: "b", Exist: "a b", States: "A=Held", Message: "Ready, with changes held for A"})
		s.give("rev=3 A=held,unready")
		s.then(outcome{Exist: "a b", States: "A=Held B=Blocked(A)", Message: "A: held; ConfigMap a: not yet; B: blocked by A"})
		s.give("A=")
		s.then(outcome{Applied: "a b", Exist: "a b", Order: "a<b"})
	})

	bothWays(t, "42 uses reads a parent that is not ready", "A=B", func(s *scene) {
		s.start()
		s.give("A=unready")
		s.then(outcome{Applied: "a b", Exist: "a b", States: "A=Waiting", Message: "A: ConfigMap a: not yet", Order: "a<b"})
		equal(s, "what B read", s.live("b").Data["A"], "a")
	})
}

func TestRetries(t *testing.T) {
	t.Parallel()
	failFirst := func(s *scene, name string, times int) {
		s.beforeDesired(name, func(*Scope) error {
			if s.count(name+".attempt") <= times {
				return errors.New("hiccup")
			}
			return nil
		})
	}
	stalled := func(s *scene) bool {
		return meta.IsStatusConditionTrue(read(s, "app", &App{}).Status.Conditions, "Stalled")
	}

	underManager(t, "43 a terminal error stops its own retries alone", "A; B", func(s *scene) {
		failFirst(s, "B", 2)
		s.start()
		s.give("A=terminal")
		s.then(outcome{Applied: "b", Exist: "b", States: "A=Failed", Message: "A: hopeless"})
		s.wantCalls("B.attempt", 3)
		s.wantCalls("A.Desired", 1)
		equal(s, "Stalled", stalled(s), true)
		s.give("A=")
		s.then(outcome{Applied: "a", Exist: "a b"})
		equal(s, "Stalled", stalled(s), false)
	})

	underManager(t, "47 a failure is retried with the same inputs", "A", func(s *scene) {
		failFirst(s, "A", 1)
		s.start()
		s.give("")
		s.then(outcome{Applied: "a", Exist: "a"})
		s.wantCalls("A.attempt", 2)
		s.AwaitEvent(s.app, "Failed", "A: hiccup")
		s.AwaitEvent(s.app, "Converged", "")
	})
}

// It is not parallel, so that no other pass is running when it looks for goroutines.
func TestCancelling(t *testing.T) {
	t.Run("11 the pass returns once its running dependent has", func(t *testing.T) {
		s := newScene(t, diamond, false)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var returned atomic.Bool
		s.beforeDesired("B", func(scope *Scope) error {
			defer returned.Store(true)
			cancel()
			<-scope.Context().Done()
			// Some slow work, which a pass that did not wait would overtake.
			return errors.Join(scope.Context().Err(), s.Client.List(t.Context(), &corev1.ConfigMapList{}))
		})
		s.beforeDesired("C", func(scope *Scope) error { <-scope.Context().Done(); return nil })
		s.start()
		s.give("")

		if _, err := s.reconciler.Run(ctx, s.app); !errors.Is(err, context.Canceled) || !returned.Load() {
			t.Errorf("the pass returned %v, and B had returned: %t", err, returned.Load())
		}
		if writes := s.Proxy.Requests().Writes(); len(writes) != 1 || writes[0].Name != "a" {
			t.Errorf("the pass wrote %v; want only a", writes)
		}
		cluster.Eventually(t, "the goroutines end", func(context.Context) error {
			var stacks bytes.Buffer
			if err := pprof.Lookup("goroutine").WriteTo(&stacks, 1); err != nil || !strings.Contains(stacks.String(), "espalier/internal/") {
				return err
			}
			return errors.New(stacks.String())
		})
	})
}

// signal lets one dependent wait for another.
type signal struct {
	send func()
	sent chan struct{}
}

func newSignal() signal {
	sent := make(chan struct{})
	return signal{sync.OnceFunc(func() { close(sent) }), sent}
}

func (g signal) await(s *Scope) error {
	select {
	case <-g.sent:
		return nil
	case <-s.Context().Done():
		return s.Context().Err()
	}
}

// customObject owns an object of a custom kind, whose spec holds the App's rev.
func customObject(kind schema.GroupVersionKind, name string) *Object[*unstructured.Unstructured] {
	return &Object[*unstructured.Unstructured]{Kind: kind, Desired: func(_ *Scope, app *App) (*unstructured.Unstructured, error) {
		return &unstructured.Unstructured{Object: map[string]any{
			"metadata": map[string]any{"name": name}, "spec": map[string]any{"rev": app.Spec.Values["rev"]},
		}}, nil
	}}
}

// report sets an object's status, as its controller would.
func (s *scene) report(kind schema.GroupVersionKind, name, status string) {
	s.T.Helper()
	obj := &unstructured.Unstructured{}
	obj.SetGroupVersionKind(kind)
	s.Must(s.Client.Status().Patch(s.T.Context(), read(s, name, obj), client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"status": %s}`, status))))
}
