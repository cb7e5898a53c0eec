package scenarios_test

import (
	"context"
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/workflow"
)

func TestOrderedDeletion(t *testing.T) {
	t.Parallel()
	ordered := func(name, notation string, scenario func(*scene)) {
		bothWays(t, name, notation, func(s *scene) {
			s.options = []workflow.Option{workflow.OrderedDeletion()}
			scenario(s)
		})
	}

	ordered("27 a diamond goes in reverse", diamond, func(s *scene) {
		s.converge("")
		s.Delete(s.app)
		s.then(outcome{Deleted: "a b c d", Released: true, Order: "d<b<a d<c<a"})
	})

	ordered("27 in the foreground too", diamond, func(s *scene) {
		s.converge("")
		s.linger("a")
		s.Delete(s.app, client.PropagationPolicy(metav1.DeletePropagationForeground))
		s.awaitFinalizers("espalier.dev/" + s.Namespace)
		s.then(outcome{Deleted: "a b c d", Exist: "a", States: "A=Removing B=Absent C=Absent D=Absent", Order: "d<b<a d<c<a",
			Message: "A: ConfigMap a: it is terminating, held by " + pin})
	})

	ordered("27 for a primary deleted while the operator was down", diamond, func(s *scene) {
		s.converge("")
		s.stop()
		s.Delete(s.app)
		s.start()
		s.then(outcome{Deleted: "a b c d", Released: true, Order: "d<b<a d<c<a"})
	})

	ordered("28 a reference is not removed", diamond, func(s *scene) {
		s.nodes["B"] = refTo("b")
		s.Create(configMap(s.Namespace, "b"))
		s.converge("")
		s.Delete(s.app)
		s.then(outcome{Deleted: "a c d", Exist: "b", Released: true, Order: "d<c<a"})
	})

	ordered("29 a failed delete keeps the finalizer", "A>B; B>C,D", func(s *scene) {
		s.converge("")
		lift := s.refuse("delete", "d")
		s.Delete(s.app)
		s.then(outcome{Deleted: "c", Exist: "a b d", States: "A=Blocked(B) B=Blocked(D) C=Absent D=Failed",
			Message: "D: ConfigMap d: refused; A: to be removed after B; B: to be removed after D"})
		lift()
		s.then(outcome{Deleted: "a b d", Released: true, Order: "d<b<a"})
	})

	ordered("30 a lingering object keeps the finalizer", diamond, func(s *scene) {
		s.converge("")
		s.linger("c")
		s.Delete(s.app)
		s.then(outcome{Deleted: "b c d", Exist: "a c", States: "A=Blocked(C) B=Absent C=Removing D=Absent", Order: "d<b d<c",
			Message: "C: ConfigMap c: it is terminating, held by " + pin + "; A: to be removed after C"})
		s.letGo("c")
		s.then(outcome{Deleted: "a", Released: true})
	})

	ordered("31 neither inputs nor children are needed", "Input>A>B", func(s *scene) {
		s.nodes["Input"] = refTo("input")
		s.Create(configMap(s.Namespace, "input"))
		s.start()
		s.give("A=unready")
		s.then(outcome{Applied: "a", Exist: "a input", States: "A=Waiting B=Blocked(A)", Message: "A: ConfigMap a: not yet; B: blocked by A"})
		s.Delete(s.live("input"))
		s.Delete(s.app)
		s.then(outcome{Deleted: "a", Released: true})
	})

	ordered("32 a retained object stays", "A>B", func(s *scene) {
		s.object("A").Retain = retainOf("A")
		s.converge("A=retained")
		defer s.keeps("a")()
		s.Delete(s.app)
		s.then(outcome{Deleted: "b", Exist: "a", Released: true})
		equal(s, "the owners of a", s.live("a").OwnerReferences, nil)
	})
}

func TestOwnership(t *testing.T) {
	t.Parallel()
	underManager(t, "the garbage collector takes plain objects, with no finalizer", diamond, func(s *scene) {
		s.converge("")
		equal(s, "the finalizers", s.app.Finalizers, nil)
		s.Delete(s.app)
		s.then(outcome{Released: true})
	})

	for name, arrange := range map[string]func(*Object[*corev1.ConfigMap]){
		"Retain": func(b *Object[*corev1.ConfigMap]) { b.Retain = retainOf("B") },
		"a gate": func(b *Object[*corev1.ConfigMap]) {
			b.BeforeRemove = func(*Scope, *App, *corev1.ConfigMap) error { return nil }
		},
	} {
		bothWays(t, name+" brings a finalizer just before it is needed", "B", func(s *scene) {
			arrange(s.object("B"))
			s.converge("B=off")
			equal(s, "the finalizers", s.app.Finalizers, nil)
			s.beforeApply("b", func() { equal(s, "the number of finalizers at the write", len(s.finalizers()), 1) })
			s.give("B=")
			s.then(outcome{Applied: "b", Exist: "b"})
			equal(s, "the owners of b", s.live("b").OwnerReferences, nil)
			s.Delete(s.app)
			s.then(outcome{Deleted: "b", Released: true})
		})
	}

	bothWays(t, "an object in another namespace is removed by the finalizer", "A", func(s *scene) {
		elsewhere := s.Cluster.Namespace(s.T)
		s.cached = []string{elsewhere}
		s.object("A").Desired = func(*Scope, *App) (*corev1.ConfigMap, error) { return configMap(elsewhere, "far"), nil }
		s.converge("")
		s.Delete(s.app)
		s.then(outcome{Deleted: "far", Released: true})
	})
}

func (s *scene) finalizers() []string {
	app := &App{}
	if err := s.Client.Get(s.T.Context(), client.ObjectKey{Namespace: s.Namespace, Name: "app"}, app); err != nil {
		s.T.Error(err)
	}
	return app.Finalizers
}

func (s *scene) awaitFinalizers(want ...string) {
	s.T.Helper()
	s.Await("the finalizers", func(context.Context) error {
		if got := s.finalizers(); !slices.Equal(got, want) {
			return fmt.Errorf("they are %q; want %q", got, want)
		}
		return nil
	})
}

// beforeApply calls check while an object's apply is on its way to the server.
func (s *scene) beforeApply(name string, check func()) {
	s.Proxy.Intercept(func(r proxy.Request, _ func() int) error {
		if r.Verb == "apply" && r.Name == name {
			check()
		}
		return nil
	})
}
