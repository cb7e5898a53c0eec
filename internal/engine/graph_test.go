package engine

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// emptyWorld has nothing in it.
type emptyWorld struct{}

func (emptyWorld) Look(int)                  {}
func (emptyWorld) Sight(int) Sight           { return Sight{} }
func (emptyWorld) StoresSurplus(int) bool    { return false }
func (emptyWorld) Rivals(int) []int          { return nil }
func (emptyWorld) Stopped() error            { return nil }
func (emptyWorld) InputsLost() (bool, error) { return false, nil }
func (emptyWorld) WasOverdue(int) bool       { return false }
func (emptyWorld) Hide(text string) string   { return text }

// chain makes a graph in which each node waits for the one before. The node "reader" reads that one's value.
func chain(names ...string) *Graph {
	nodes, identities := make([]Node, len(names)), map[any]int{}
	for i, name := range names {
		identities[name] = i
		nodes[i] = Node{Name: name, Group: NoGroup, Timeout: time.Minute}
		nodes[i].Converge = func(r *Run) error {
			if name == "reader" && i > 0 {
				r.Read(names[i-1], Choice{})
			}
			r.ProvideVersion(name, 1)
			return nil
		}
		if i > 0 {
			nodes[i].Edges, nodes[i].Ancestors = []Edge{{From: i - 1}}, slices.Clone(nodes[i-1].Ancestors).With(i-1)
		}
	}
	return NewGraph(nodes, identities)
}

func TestMemosFollowTheirNamesIntoAnotherGraph(t *testing.T) {
	e := &Engine{Clock: clock.RealClock{}, Backoff: func(int) time.Duration { return time.Second }, Wake: func(client.ObjectKey) {}}
	var memory Memory
	for _, step := range []struct{ names, ran []string }{
		{[]string{"a", "reader"}, []string{"a", "reader"}},
		{[]string{"a", "reader"}, nil},
		{[]string{"new", "a", "reader", "last"}, []string{"new", "last"}},
		{[]string{"new", "reader", "last"}, []string{"reader"}},
		{[]string{"a", "last"}, []string{"a"}},
	} {
		var p Pass
		e.Begin(t.Context(), &p, chain(step.names...), &memory, emptyWorld{}, Input{Primary: &corev1.ConfigMap{}, Fingerprint: 1})
		p.Decide()
		p.Converge()
		p.Commit()
		var ran []string
		for _, o := range p.Outcomes() {
			if !o.Ready {
				t.Errorf("%v: %s is not ready: %s", step.names, o.Name, o.Reason)
			}
			if o.Ran {
				ran = append(ran, o.Name)
			}
		}
		if !slices.Equal(ran, step.ran) {
			t.Errorf("%v: ran %v, want %v", step.names, ran, step.ran)
		}
	}
}
