package scenarios_test

import (
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/espalier/espalier/test/workload"
)

func TestKindsThatComeAndGo(t *testing.T) {
	t.Parallel()
	// gadget makes A an object of a kind that is the scene's alone, and not served yet.
	gadget := func(s *scene) (definition func() *apiextensionsv1.CustomResourceDefinition, notServed string) {
		kind := schema.GroupVersionKind{Group: s.Namespace + ".example.com", Version: "v1", Kind: "Gadget"}
		a := customObject(kind, "a")
		a.Ready = func(*Scope, *App, *unstructured.Unstructured) error { return nil }
		a.Optional = func(app *App) bool { return flagged(app, "A", "optional") }
		a.When = switchOf("A")
		s.nodes["A"] = a
		return func() *apiextensionsv1.CustomResourceDefinition { return workload.CRD(kind) }, "Gadget of " + kind.GroupVersion().String() + " is not available: the API server does not serve it"
	}
	uninstall := func(s *scene, crd *apiextensionsv1.CustomResourceDefinition) {
		s.Delete(crd)
		s.AwaitGone(crd)
	}

	underManager(t, "24 an optional kind that goes takes no descendant with it", "A>B", func(s *scene) {
		crd, notServed := gadget(s)
		s.Create(crd())
		s.converge("A=optional")
		defer s.keeps("b")()
		uninstall(s, crd())
		gone := outcome{Exist: "b", States: "A=Absent B=Blocked(A)", Message: "B: blocked by A; A: " + notServed}
		s.then(gone)
		s.start()
		s.then(gone)
	})

	underManager(t, "a required kind is waited for, each time", "A>B; C", func(s *scene) {
		crd, notServed := gadget(s)
		waiting := outcome{Applied: "c", Exist: "c", States: "A=Waiting B=Blocked(A)", Message: "A: " + notServed + "; B: blocked by A"}
		s.start()
		s.give("")
		s.then(waiting)
		s.Create(crd())
		s.then(outcome{Applied: "a b", Exist: "b c", Order: "a<b"})
		uninstall(s, crd())
		waiting.Applied, waiting.Exist = "", "b c"
		s.then(waiting)
		s.Create(crd())
		s.then(outcome{Applied: "a", Exist: "b c"})
	})

	bothWays(t, "an optional kind lets what comes after it start", "A~B", func(s *scene) {
		gadget(s)
		s.start()
		s.give("A=optional")
		s.then(outcome{Applied: "b", Exist: "b", States: "A=Absent"})
	})

	bothWays(t, "a kind that is switched off need not be served", "A; B", func(s *scene) {
		gadget(s)
		s.start()
		s.give("A=off")
		s.then(outcome{Applied: "b", Exist: "b", States: "A=Absent"})
	})
}
