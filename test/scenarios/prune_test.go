package scenarios_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/espalier/espalier/workflow"
)

func TestPruning(t *testing.T) {
	t.Parallel()
	bothWays(t, "46 a renamed object stays until its descendants are written", "A>B", func(s *scene) {
		s.converge("")
		lift := s.refuse("apply", "b")
		s.give("A.name=new")
		s.then(outcome{Applied: "new", Exist: "a b new", States: "B=Failed", Message: "B: ConfigMap b: refused"})
		s.start()
		s.then(outcome{Exist: "a b new", States: "B=Failed", Message: "B: ConfigMap b: refused"})
		lift()
		s.then(outcome{Applied: "b", Deleted: "a", Exist: "b new", Order: "b<a"})
		equal(s, "the name that B holds", s.live("b").Data["A"], "new")
	})

	bothWays(t, "a renamed object stays until its successor is ready", "A", func(s *scene) {
		s.converge("")
		s.give("A.name=new A=unready")
		s.then(outcome{Applied: "new", Exist: "a new", States: "A=Waiting", Message: "A: ConfigMap new: not yet"})
		s.give("A=")
		s.then(outcome{Deleted: "a", Exist: "new"})
	})

	bothWays(t, "renamed objects go leaves first", "A>B", func(s *scene) {
		s.converge("")
		s.give("A.name=x B.name=y")
		s.then(outcome{Applied: "x y", Deleted: "a b", Exist: "x y", Order: "x<y<b<a"})
	})

	bothWays(t, "a rename that is taken back prunes the new name", "A", func(s *scene) {
		s.converge("")
		defer s.keeps("a")()
		s.give("A.name=new A=unready")
		s.then(outcome{Applied: "new", Exist: "a new", States: "A=Waiting", Message: "A: ConfigMap new: not yet"})
		s.give("A.name= A=")
		s.then(outcome{Deleted: "new", Exist: "a"})
	})

	bothWays(t, "a held descendant keeps the old object", "A>B", func(s *scene) {
		s.converge("")
		s.give("A.name=new B=held")
		s.then(outcome{Applied: "new", Exist: "a b new", States: "B=Held", Message: "Ready, with changes held for B"})
	})

	bothWays(t, "nothing is pruned without the full picture", "A; B", func(s *scene) {
		s.converge("")
		s.give("A.name=new B=fails")
		s.then(outcome{Applied: "new", Exist: "a b new", States: "B=Failed", Message: "B: broken"})
		s.give("B=")
		s.then(outcome{Deleted: "a", Exist: "b new"})
	})

	underManager(t, "two dependents swap their objects", "A; B", func(s *scene) {
		s.converge("")
		defer s.keeps("a")()
		defer s.keeps("b")()
		s.give("A.name=b B.name=a")
		s.then(outcome{Applied: "a b", Exist: "a b"})
	})

	bothWays(t, "a dependent that left the code is pruned", "A>B", func(s *scene) {
		s.converge("")
		s.rewrite("A")
		s.give("A=fails")
		s.start()
		s.then(outcome{Exist: "a b", States: "A=Failed", Message: "A: broken"})
		s.give("A=")
		s.then(outcome{Deleted: "b", Exist: "a"})
	})

	bothWays(t, "a dependent renamed in the code keeps its object", "A", func(s *scene) {
		s.converge("B.name=a")
		defer s.keeps("a")()
		s.rewrite("B")
		s.start()
		s.then(outcome{Applied: "a", Exist: "a"})
	})

	bothWays(t, "a kind that left the code is pruned once it is retired", "A; Account", func(s *scene) {
		s.nodes["Account"] = &Object[*corev1.ServiceAccount]{Desired: func(*Scope, *App) (*corev1.ServiceAccount, error) {
			return &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "old"}}, nil
		}}
		s.converge("")
		s.Create(&corev1.ServiceAccount{ObjectMeta: s.Meta("theirs")})
		s.rewrite("A")
		s.start()
		s.then(outcome{Exist: "a"})
		s.options = []workflow.Option{workflow.Retired(&corev1.ServiceAccount{})}
		s.start()
		s.then(outcome{Deleted: "old", Exist: "a"})
	})

	bothWays(t, "a copy of our marks proves nothing", "A", func(s *scene) {
		s.converge("")
		ours, copied := s.live("a"), configMap(s.Namespace, "copy")
		copied.Labels, copied.Annotations = ours.Labels, ours.Annotations
		s.Create(copied)
		s.then(outcome{Exist: "a copy"})
		s.give("A=off")
		s.then(outcome{Deleted: "a", Exist: "copy", States: "A=Absent"})
	})
}
