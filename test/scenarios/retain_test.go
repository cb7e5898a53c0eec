package scenarios_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func TestRetain(t *testing.T) {
	t.Parallel()
	// retained converges a graph in which B is retained, and checks at the end that its object has lasted.
	retained := func(name, notation string, scenario func(*scene)) {
		bothWays(t, name, notation, func(s *scene) {
			s.object("B").Retain = retainOf("B")
			s.converge("B=retained")
			defer s.keeps("b")()
			scenario(s)
		})
	}

	retained("45 it outranks a cascade, and is ours again afterwards", "A>B", func(s *scene) {
		s.give("A=off")
		s.then(outcome{Deleted: "a", Exist: "b", States: "A=Absent B=Absent"})
		s.give("A= rev=2")
		s.then(outcome{Applied: "a b", Exist: "a b", Order: "a<b"})
	})

	retained("it outranks switching off", "B", func(s *scene) {
		s.give("B=retained,off")
		s.then(outcome{Exist: "b", States: "B=Absent"})
	})

	retained("it outranks a rename", "B", func(s *scene) {
		s.give("B.name=new")
		s.then(outcome{Applied: "new", Exist: "b new"})
	})

	retained("its record outlasts the dependent's code", "A; B", func(s *scene) {
		s.rewrite("A")
		s.start()
		s.then(outcome{Exist: "a b"})
		s.give("A=off")
		s.then(outcome{Deleted: "a", Exist: "b", States: "A=Absent"})
		s.Delete(s.app)
		s.then(outcome{Exist: "b", Released: true})
	})

	retained("a new primary of the same name takes it up", "B", func(s *scene) {
		s.Delete(s.app)
		s.then(outcome{Exist: "b", Released: true})
		s.forgetApp()
		s.give("B=retained rev=2")
		s.then(outcome{Applied: "b", Exist: "b"})
		equal(s, "its content", s.live("b").Data["rev"], "2")
	})

	retained("a primary of another name does not", "B", func(s *scene) {
		s.Delete(s.app)
		s.then(outcome{Exist: "b", Released: true})
		s.app.Name = "stranger"
		s.forgetApp()
		s.give("")
		s.then(outcome{Exist: "b", States: "B=Failed", Message: "B: ConfigMap b: it exists and belongs to App app"})
	})

	for _, propagation := range []metav1.DeletionPropagation{metav1.DeletePropagationBackground, metav1.DeletePropagationForeground} {
		underManager(t, "it outranks the garbage collector/"+string(propagation), "A>B", func(s *scene) {
			s.object("B").Retain = retainOf("B")
			s.converge("B=retained")
			defer s.keeps("b")()
			s.deleteAndCollect(client.PropagationPolicy(propagation))
			s.AwaitGone(configMap(s.Namespace, "a"))
		})
	}

	bothWays(t, "it is asked at the moment of deletion", "A; B", func(s *scene) {
		s.object("A").Retain, s.object("B").Retain = retainOf("A"), retainOf("B")
		s.converge("A=retained")
		s.stop()
		s.give("A= B=retained")
		s.Delete(s.app)
		s.start()
		s.then(outcome{Applied: "b", Deleted: "a", Exist: "b", Released: true})
	})

	underManager(t, "adding it to the code takes the owner reference away", "B", func(s *scene) {
		s.converge("B=retained")
		defer s.keeps("b")()
		s.rewrite("B")
		s.object("B").Retain = retainOf("B")
		s.start()
		s.then(outcome{Applied: "b", Exist: "b"})
		s.deleteAndCollect()
	})

	bothWays(t, "it outranks surplus", "S", func(s *scene) {
		s.set().Retain = retainOf("S")
		s.converge("items=a,b S=retained")
		s.give("items=a")
		s.then(outcome{Exist: "a b"})
		s.give("S=")
		s.then(outcome{Applied: "a", Deleted: "b", Exist: "a"})
	})

	bothWays(t, "it outranks recreation", "B", func(s *scene) {
		s.nodes["B"] = &Object[*corev1.ConfigMap]{Recreate: true, Retain: retainOf("B"), Desired: func(_ *Scope, app *App) (*corev1.ConfigMap, error) {
			frozen := configMap("", "b", "rev", app.Spec.Values["rev"])
			frozen.Immutable = new(true)
			return frozen, nil
		}}
		s.converge("rev=1 B=retained")
		s.give("rev=2")
		s.then(outcome{Exist: "b", States: "B=Failed",
			Message: "B: ConfigMap b: the change cannot be made in place, and Retain forbids replacing it; revert it"})
		s.give("B=")
		s.then(outcome{Applied: "b", Deleted: "b", Exist: "b"})
	})

	for given, kept := range map[string]bool{"B=retained": true, "B=": false} {
		underManager(t, "a Namespace shares the fate of what it holds/"+given, "Home>B", func(s *scene) {
			home := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.Namespace + "-home"}}
			inside := configMap(home.Name, "b")
			s.cached = []string{home.Name}
			s.nodes["Home"] = &Object[*corev1.Namespace]{Retain: retainOf("Home"), Desired: func(*Scope, *App) (*corev1.Namespace, error) {
				return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.Namespace + "-home"}}, nil
			}}
			s.nodes["B"] = &Object[*corev1.ConfigMap]{Retain: retainOf("B"), Desired: func(*Scope, *App) (*corev1.ConfigMap, error) {
				return configMap(s.Namespace+"-home", "b"), nil
			}}
			s.converge(given)
			s.Delete(s.app)
			if !kept {
				s.then(outcome{Deleted: sorted([]string{"b", home.Name}), Released: true, Order: "b<" + home.Name})
				return
			}
			s.then(outcome{Released: true})
			for _, obj := range []client.Object{home, inside} {
				s.Must(s.Client.Get(s.T.Context(), client.ObjectKeyFromObject(obj), obj))
				equal(s, "the deletion of "+obj.GetName(), obj.GetDeletionTimestamp(), nil)
			}
		})
	}
}
