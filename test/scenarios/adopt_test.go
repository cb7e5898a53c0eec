package scenarios_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/test/workload"
)

func TestAdoption(t *testing.T) {
	t.Parallel()
	controlledBy := func(owner client.Object, apiVersion, kind string) *corev1.ConfigMap {
		obj := configMap(owner.GetNamespace(), "a", "theirs", "1")
		obj.OwnerReferences = []metav1.OwnerReference{{APIVersion: apiVersion, Kind: kind, Name: owner.GetName(), UID: owner.GetUID(), Controller: new(true)}}
		return obj
	}
	const notOurs = "A: ConfigMap a: it exists and is not ours (written by other); remove it, or set Adopt"

	bothWays(t, "without it a foreign object is neither changed nor deleted", "A", func(s *scene) {
		s.Create(configMap(s.Namespace, "a", "theirs", "1"))
		s.start()
		s.give("")
		s.then(outcome{Exist: "a", States: "A=Failed", Message: notOurs})
		s.give("A=off")
		s.then(outcome{Exist: "a", States: "A=Absent"})
		s.give("A=")
		s.then(outcome{Exist: "a", States: "A=Failed", Message: notOurs})
		s.Delete(s.live("a"))
		s.then(outcome{Applied: "a", Exist: "a"})
	})

	for name, narrow := range map[string]bool{"whole cache": false, "narrowed cache": true} {
		underManager(t, "it takes an object with no owner/"+name, "A", func(s *scene) {
			s.object("A").Adopt, s.narrow = true, narrow
			s.Create(configMap(s.Namespace, "a", "theirs", "1"))
			defer s.keeps("a")()
			s.start()
			s.give("rev=1")
			s.then(outcome{Applied: "a", Exist: "a"})
			equal(s, "its content", s.live("a").Data, map[string]string{"theirs": "1", "rev": "1"})
			equal(s, "that the App controls it", metav1.IsControlledBy(s.live("a"), s.app), true)
		})
	}

	bothWays(t, "it takes nothing in order to delete it", "A", func(s *scene) {
		s.object("A").Adopt = true
		s.Create(configMap(s.Namespace, "a"))
		s.start()
		s.give("A=off")
		s.then(outcome{Exist: "a", States: "A=Absent"})
	})

	bothWays(t, "it takes nothing from a live controller", "A", func(s *scene) {
		s.object("A").Adopt = true
		boss := configMap(s.Namespace, "boss")
		s.Create(boss)
		s.Create(controlledBy(boss, "v1", "ConfigMap"))
		s.start()
		s.give("")
		s.then(outcome{Exist: "a boss", States: "A=Failed", Message: "A: ConfigMap a: it exists and is controlled by ConfigMap boss"})
	})

	bothWays(t, "it takes nothing from another primary", "A", func(s *scene) {
		s.object("A").Adopt, s.object("A").Retain = true, retainOf("A") // so that no owner reference protects it
		s.converge("")
		s.app.Name = "second"
		s.forgetApp()
		s.give("")
		s.then(outcome{Exist: "a", States: "A=Failed", Message: "A: ConfigMap a: it exists and belongs to App app"})
		s.give("A=off")
		s.then(outcome{Exist: "a", States: "A=Absent"})
	})

	bothWays(t, "an object that the primary controls is ours without it", "A", func(s *scene) {
		s.give("")
		s.Create(controlledBy(s.app, workload.GroupVersion.String(), "App"))
		defer s.keeps("a")()
		s.start()
		s.then(outcome{Applied: "a", Exist: "a"})
	})
}
