package scenarios_test

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestSwitchingOff(t *testing.T) {
	t.Parallel()
	for _, row := range []struct {
		name, graph, given string
		arrange            func(*scene)
		want               outcome
	}{
		{name: "14 a leaf goes alone", graph: "A>B,C", given: "C=off", want: outcome{Deleted: "c", Exist: "a b", States: "C=Absent"}},
		{name: "15 descendants go leaves first", graph: "A>B; B>C,D; D>E", given: "B=off", want: outcome{
			Deleted: "b c d e", Exist: "a", States: "B=Absent C=Absent D=Absent E=Absent", Order: "e<d<b c<b"}},
		{name: "15 what uses it goes too", graph: "A=B", given: "A=off", want: outcome{Deleted: "a b", States: "A=Absent B=Absent", Order: "b<a"}},
		{name: "16 a failed parent does not keep a child", graph: "A,B>C", given: "A=fails B=off", want: outcome{
			Deleted: "b c", Exist: "a", States: "A=Failed B=Absent C=Absent", Message: "A: broken", Order: "c<b"}},
		{name: "17 a shared child goes once", graph: "A,B>C", given: "A=off B=off", want: outcome{
			Deleted: "a b c", States: "A=Absent B=Absent C=Absent", Order: "c<a c<b"}},
		{name: "18 a lingering child keeps its parent", graph: diamond, given: "A=off", arrange: func(s *scene) { s.linger("c") }, want: outcome{
			Deleted: "b c d", Exist: "a c", States: "A=Blocked(C) B=Absent C=Removing D=Absent", Order: "d<b d<c",
			Message: "C: ConfigMap c: it is terminating, held by " + pin + "; A: to be removed after C"}},
		{name: "19 a failed delete keeps the parent", graph: diamond, given: "A=off", arrange: func(s *scene) { s.refuse("delete", "c") }, want: outcome{
			Deleted: "b d", Exist: "a c", States: "A=Blocked(C) B=Absent C=Failed D=Absent", Order: "d<b",
			Message: "C: ConfigMap c: refused; A: to be removed after C"}},
		{name: "20 an unready parent does not keep a child", graph: "A>B", given: "A=unready B=off", want: outcome{
			Deleted: "b", Exist: "a", States: "A=Waiting B=Absent", Message: "A: ConfigMap a: not yet"}},
		{name: "21 removal needs no Desired", graph: "A>B", given: "B=off,fails", want: outcome{Deleted: "b", Exist: "a", States: "B=Absent"}},
		{name: "21 removal needs no Desired after a restart", graph: "A>B", given: "B=off,fails", arrange: (*scene).start, want: outcome{
			Deleted: "b", Exist: "a", States: "B=Absent"}},
		{name: "22 what comes after it stays", graph: "A~B", given: "A=off", want: outcome{
			Applied: "b", Deleted: "a", Exist: "b", States: "A=Absent"}},
		{name: "44 an error from When removes nothing", graph: "A>B", given: "A=When-fails", want: outcome{
			Exist: "a b", States: "A=Failed B=Blocked(A)", Message: "A: broken; B: blocked by A"}},
		{name: "a held child keeps itself and its parent", graph: "A>B", given: "A=off B=held", want: outcome{
			Exist: "a b", States: "A=Blocked(B) B=Held", Message: "B: held; to be removed; A: to be removed after B"}},
	} {
		bothWays(t, row.name, row.graph, func(s *scene) {
			s.converge("")
			if row.arrange != nil {
				row.arrange(s)
			}
			s.give(row.given)
			s.then(row.want)
		})
	}

	// A walk of every path would take 2^40 steps.
	var stack, order []string
	for i := range 40 {
		stack = append(stack, fmt.Sprintf("T%d>L%[1]d,R%[1]d>T%d", i, i+1))
		order = append(order, fmt.Sprintf("t%d<l%d<t%[2]d t%[1]d<r%[2]d<t%[2]d", i+1, i))
	}
	byPasses(t, "13 forty stacked diamonds go in one pass", strings.Join(stack, ";"), func(s *scene) {
		s.converge("")
		s.give("T0=off")
		s.then(outcome{
			Deleted: strings.ToLower(sorted(s.names)), States: strings.Join(s.names, "=Absent ") + "=Absent", Order: strings.Join(order, " "),
		})
	})

	bothWays(t, "18 the parent goes when the lingering child has", "A>B", func(s *scene) {
		s.converge("")
		s.linger("b")
		s.give("A=off")
		s.then(outcome{Deleted: "b", Exist: "a b", States: "A=Blocked(B) B=Removing",
			Message: "B: ConfigMap b: it is terminating, held by " + pin + "; A: to be removed after B"})
		s.letGo("b")
		s.then(outcome{Deleted: "a", States: "A=Absent B=Absent"})
	})

	bothWays(t, "a terminating object is created again once it has gone", "A>B", func(s *scene) {
		s.converge("")
		s.linger("a")
		s.Delete(s.live("a"))
		s.then(outcome{Exist: "a b", States: "A=Waiting B=Blocked(A)",
			Message: "A: ConfigMap a: it is terminating, held by " + pin + "; B: blocked by A"})
		s.letGo("a")
		s.then(outcome{Applied: "a", Exist: "a b"})
	})

	bothWays(t, "25 an object passes from one dependent to another", "A; B", func(s *scene) {
		s.converge("A.name=x B.name=x B=off")
		defer s.keeps("x")()
		s.give("A=off B=")
		s.then(outcome{Applied: "x", Exist: "x", States: "A=Absent"})
		s.give("A= B=off")
		s.then(outcome{Applied: "x", Exist: "x", States: "B=Absent"})
	})

	bothWays(t, "25 an object is kept while its taker cannot say what it wants", "A; B", func(s *scene) {
		s.converge("A.name=x B.name=x B=off")
		defer s.keeps("x")()
		s.give("A=off B=fails")
		s.then(outcome{Exist: "x", States: "A=Removing B=Failed", Message: "B: broken; A: ConfigMap x: kept until it is known whether B wants it"})
		s.give("B=")
		s.then(outcome{Applied: "x", Exist: "x", States: "A=Absent"})
	})

	underManager(t, "26 a switch is each primary's own", "A", func(s *scene) {
		s.converge("rev=1")
		first := s.app
		s.app = &App{ObjectMeta: s.Meta("second")}
		s.give("A.name=second")
		s.then(outcome{Applied: "second", Exist: "a second"})
		s.give("A=off")
		s.then(outcome{Deleted: "second", Exist: "a", States: "A=Absent"})

		s.app = first
		s.edit("a", func(c *corev1.ConfigMap) { c.Data["rev"] = "edited" })
		s.then(outcome{Applied: "a", Exist: "a"})
		equal(s, "the repaired value", s.live("a").Data["rev"], "1")
		s.AwaitEvent(first, "DriftRepaired", "rev")
	})

	underManager(t, "a paused primary is left alone, and can be deleted", "A>B", func(s *scene) {
		s.object("A").Retain = retainOf("A")
		s.converge("")
		s.Edit(s.app, func() { s.app.Annotations = map[string]string{"espalier.dev/paused": "true"} })
		s.then(outcome{Exist: "a b", States: "A=Held B=Held", Message: "Ready, with changes held for A, B"})
		s.edit("a", func(c *corev1.ConfigMap) { c.Data["rev"] = "edited" })
		s.give("rev=2 B=off")
		s.then(outcome{Exist: "a b", States: "A=Held B=Held", Message: "B: held; to be removed"})
		s.Delete(s.app)
		s.AwaitGone(s.app, configMap(s.Namespace, "a"), configMap(s.Namespace, "b"))
	})
}
