package scenarios_test

import (
	"errors"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/cluster/proxy"
)

// set makes S a set of the ConfigMaps that the App lists as "items=a,b".
func (s *scene) set() *dependent.Set[*App, *corev1.ConfigMap] {
	set := &dependent.Set[*App, *corev1.ConfigMap]{When: switchOf("S"), Desired: func(_ *Scope, app *App) (items []*corev1.ConfigMap, _ error) {
		if flagged(app, "S", "fails") {
			return nil, errors.New("broken")
		}
		for _, name := range strings.FieldsFunc(app.Spec.Values["items"], func(r rune) bool { return r == ',' }) {
			items = append(items, configMap("", name, "rev", app.Spec.Values["rev"]))
		}
		return items, nil
	}}
	s.nodes["S"] = set
	return set
}

func TestSets(t *testing.T) {
	t.Parallel()
	bothWays(t, "33 only the difference is written", "S", func(s *scene) {
		s.set()
		s.converge("items=a,b,c")
		s.Proxy.Reset()
		s.give("items=a,c,d")
		s.then(outcome{Applied: "d", Deleted: "b", Exist: "a c d"})
		if sent := s.Proxy.Requests().Where(func(r proxy.Request) bool { return r.Name == "a" || r.Name == "c" }); len(sent) > 0 {
			s.T.Errorf("the unchanged items got %v", sent)
		}
		s.give("items=")
		s.then(outcome{Deleted: "a c d"})
	})

	bothWays(t, "34 a failed item holds up neither the others nor the surplus", "S", func(s *scene) {
		s.set()
		s.converge("items=a,b,c")
		lift := s.refuse("apply", "c")
		s.give("items=a,c,d rev=2")
		s.then(outcome{Applied: "a d", Deleted: "b", Exist: "a c d", States: "S=Failed", Message: "S: ConfigMap c: refused"})
		lift()
		s.then(outcome{Applied: "c", Exist: "a c d"})
	})

	bothWays(t, "35 a failed Desired prunes nothing", "S", func(s *scene) {
		s.set()
		s.converge("items=a,b")
		s.give("items=a S=fails")
		s.then(outcome{Exist: "a b", States: "S=Failed", Message: "S: broken"})
		s.start()
		s.then(outcome{Exist: "a b", States: "S=Failed", Message: "S: broken"})
	})

	bothWays(t, "36 the second to want an object names the first", "A; B", func(s *scene) {
		written := newSignal()
		s.object("A").Ready = func(*Scope, *App, *corev1.ConfigMap) error { written.send(); return nil }
		s.beforeDesired("B", written.await)
		s.start()
		s.give("A.name=x B.name=x")
		lost := outcome{Exist: "x", States: "B=Failed", Message: "B: ConfigMap x: dependent A has it already"}
		first := lost
		first.Applied = "x"
		s.then(first)
		s.start()
		s.then(lost)
	})

	underManager(t, "36 of two that race for an object one writes it, once", "A; B", func(s *scene) {
		a, b := newSignal(), newSignal()
		s.beforeDesired("A", func(scope *Scope) error { a.send(); return b.await(scope) })
		s.beforeDesired("B", func(scope *Scope) error { b.send(); return a.await(scope) })
		s.start()
		s.AwaitPass(func() { s.give("A.name=x B.name=x") })
		winner, loser := "A", "B"
		if s.called("A.Ready") == 0 {
			winner, loser = loser, winner
		}
		// This is the message of the first retry, so the wait covers one.
		s.then(outcome{Applied: "x", Exist: "x", States: loser + "=Failed", Message: loser + ": ConfigMap x: dependent " + winner + " has it already"})
	})

	bothWays(t, "41 a gate holds back its own item alone", "S", func(s *scene) {
		s.set().BeforeRemove = func(_ *Scope, app *App, item *corev1.ConfigMap) error {
			if item.Name == app.Spec.Values["busy"] {
				return dependent.Wait("draining")
			}
			return nil
		}
		s.converge("items=a,b,c")
		s.give("items=a,d rev=2 busy=b")
		s.then(outcome{Applied: "a d", Deleted: "c", Exist: "a b d", States: "S=Removing", Message: "S: ConfigMap b: draining"})
		s.give("busy=")
		s.then(outcome{Deleted: "b", Exist: "a d"})
	})
}
