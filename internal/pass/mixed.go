package pass

import (
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/cluster"
	"github.com/espalier/espalier/internal/engine"
	"github.com/espalier/espalier/internal/objects"
)

// Mixed is what a dependent declares that owns objects of any kinds. The fields are as in [Part].
type Mixed struct {
	Source *cluster.Source
	objects.Policy
	GatesRemoval, Inner bool
	// Retain is nil if the author has none.
	Retain Question[bool]
}

// Question is a function of the author's about one object.
type Question[T any] func(primary, obj client.Object) T

// PerObject has the questions of a mixed node. Each may be nil.
type PerObject struct {
	Retain, Adopt, Optional, Recreate, CreateOnce, Regenerate Question[bool]
	InitialOnly                                               Question[[]string]
}

// askAll guards a question once for all the objects.
func askAll[T any](s *Scope, name string, question Question[T], all []client.Object, answer func(i int, is T)) error {
	if question == nil || len(all) == 0 {
		return nil
	}
	answers, err := engine.Call(s.Run, name, func() (answers []T, _ error) {
		for _, obj := range engine.Share(s.Run, "its object", all) {
			answers = append(answers, question(s.Primary(), obj))
		}
		return answers, nil
	})
	for i, is := range answers {
		answer(i, is)
	}
	return err
}

func (s *Scope) deciders(ask *PerObject) *objects.Deciders {
	retained := func(all []client.Object) ([]objects.Treatment, error) {
		ts := make([]objects.Treatment, len(all))
		for i, obj := range all {
			if ask.Retain == nil && s.node.Role != engine.Retired && objects.RetainedByDefault(obj) {
				ts[i].Retained, ts[i].RetainStated = true, true
			}
		}
		return ts, askAll(s, "Retain", ask.Retain, all, func(i int, is bool) {
			if !s.MissedItem() { // or else the record decides
				ts[i].Retained, ts[i].RetainStated = is, true
			}
		})
	}
	every := func(name string, question Question[bool], all ...client.Object) (bool, error) {
		yes := question != nil
		err := askAll(s, name, question, all, func(_ int, is bool) { yes = yes && is })
		return yes && err == nil, err
	}
	return &objects.Deciders{
		Live: retained,
		Desired: func(all []client.Object) ([]objects.Treatment, error) {
			ts, err := retained(all)
			for _, next := range []func() error{
				func() error {
					return askAll(s, "Recreate", ask.Recreate, all, func(i int, is bool) { ts[i].Recreate = is })
				},
				func() error {
					return askAll(s, "CreateOnce", ask.CreateOnce, all, func(i int, is bool) { ts[i].CreateOnce = is })
				},
				func() error {
					return askAll(s, "Regenerate", ask.Regenerate, all, func(i int, is bool) { ts[i].Regenerate = is })
				},
				func() error {
					return askAll(s, "InitialOnly", ask.InitialOnly, all, func(i int, paths []string) { ts[i].InitialOnly = paths })
				},
			} {
				if err == nil {
					err = next()
				}
			}
			return ts, err
		},
		Adopts:   func(live client.Object) (bool, error) { return every("Adopt", ask.Adopt, live) },
		Optional: func(all []client.Object) (bool, error) { return every("Optional", ask.Optional, all...) },
	}
}

// forgetKinds comes after the walk.
func (p *Pass) forgetKinds() error {
	if !p.Primary.Cluster.Mode().Writes() || p.Engine.AllFrozen() || p.Primary.Stopped() != nil {
		return nil
	}
	again, err := p.Objects.ForgetKinds()
	if again {
		p.Engine.WakeAfter(0)
	}
	return unlessWait(err)
}

// ReadAny is a watched read of a kind that the dependent has not declared.
func (s *Scope) ReadAny(gvk schema.GroupVersionKind, key client.ObjectKey) ([]client.Object, error) {
	unlock := s.Lock() // an abandoned function must not use a pass that has moved on
	first := !s.reading && !s.Extra()
	s.reading = true
	s.Unwatched()
	unlock()
	return s.Pass.Objects.Read(s.BaseContext(), s.Name, first, gvk, key)
}

// Server asks again for a dependent that is new or whose inputs have changed, since an ancestor may have added an API.
// A restart and an interval's pass make do with the last answer.
func (s *Scope) Server() (cluster.Server, error) {
	unlock := s.Lock()
	fresh := s.Past().Ran && !s.SameKnownInputs() || !s.Past().Ran && !s.Pass.Objects.HasStoredKinds(s.Name)
	unlock()
	return s.Pass.Primary.Cluster.Server(fresh)
}
