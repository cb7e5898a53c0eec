package dependent_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/espalier/espalier/dependent"
	v1 "github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
	"github.com/espalier/espalier/workflow/workflowtest"
)

type (
	traits = dependent.Traits[*v1.App]
	parts  = []dependent.Dependent[*v1.App]
)

// stepped is a kind with any traits and any Converge.
type stepped struct {
	traits   traits
	noSelf   bool
	converge func(*dependent.Scope, *stepped) error
}

func (k *stepped) Declare(site *dependent.Site) (dependent.Declaration[*v1.App], error) {
	declared := k.traits
	if !k.noSelf {
		declared.Self = k
	}
	return dependent.Declaration[*v1.App]{}, dependent.DeclareTraits(site, declared)
}

func (k *stepped) Converge(s *dependent.Scope, _ *v1.App) error { return k.converge(s, k) }
func (k *stepped) Inspect(*dependent.Scope, *v1.App) error      { return nil }
func (k *stepped) Remove(*dependent.Scope, *v1.App) error       { return nil }

func buildOne(d dependent.Dependent[*v1.App]) (*workflow.Workflow[*v1.App], error) {
	b := workflow.New[*v1.App]("example")
	b.Add("It", d)
	return b.Build()
}

func part[T client.Object](edit func(*dependent.Set[*v1.App, T])) *dependent.Set[*v1.App, T] {
	set := &dependent.Set[*v1.App, T]{Desired: func(*dependent.Scope, *v1.App) ([]T, error) { return nil, nil }}
	if edit != nil {
		edit(set)
	}
	return set
}

func TestBuildRefusesTraits(t *testing.T) {
	type configMaps = dependent.Set[*v1.App, *corev1.ConfigMap]
	config, secret := part[*corev1.ConfigMap](nil), part[*corev1.Secret](nil)
	with := func(parts ...dependent.Dependent[*v1.App]) *stepped { return &stepped{traits: traits{Parts: parts}} }
	for name, test := range map[string]struct {
		kind *stepped
		want string // empty if it is accepted
	}{
		"parts of two kinds":    {with(config, secret), ""},
		"no Self":               {&stepped{noSelf: true}, "It declares traits with no Self"},
		"two parts of one kind": {with(config, part[*corev1.ConfigMap](nil)), "It has two parts of one kind; use one Set"},
		"a Value as a part":     {with(config, &dependent.Value[*v1.App, int]{}), "as part 1, which is no Object or Set"},
		"a Ref as a part":       {with(&dependent.Ref[*v1.App, *corev1.Secret]{}), "as part 0, which is no Object or Set"},
		"a part that has parts": {with(with(config)), "as part 0, which is no Object or Set"},
		"an incomplete part":    {with(&configMaps{}), "It has a part that has no Desired"},
		"only the part has Retain": {
			with(part(func(set *configMaps) { set.Retain = func(*v1.App) bool { return true } })),
			"It has a part that sets Retain, so it must set Retain itself",
		},
		"state, and a part that stores some": {
			&stepped{traits: traits{Stateful: true, Parts: parts{part(func(set *configMaps) { set.CreateOnce = true })}}},
			"It has state already",
		},
	} {
		t.Run(name, func(t *testing.T) {
			if _, err := buildOne(test.kind); (err == nil) != (test.want == "") || !strings.Contains(fmt.Sprint(err), test.want) {
				t.Errorf("got %v, want %q", err, test.want)
			}
		})
	}
}

func TestAPassRefusesWhatWasNotDeclared(t *testing.T) {
	for name, test := range map[string]struct {
		converge func(*dependent.Scope, *stepped) error
		want     string
	}{
		"an unknown action": {func(s *dependent.Scope, _ *stepped) error {
			return s.Act("Rename", "x", func() error { return errors.New("it was called") })
		}, `it acts with the unknown action "Rename"`},
		"a Watch without Declare": {func(s *dependent.Scope, _ *stepped) error {
			_, err := dependent.Watch[*v1.App, *corev1.Secret]{}.Open(s)
			return err
		}, "it uses objects of type *v1.Secret, which its Declare has not declared"},
		"a part that is not in Parts": {func(s *dependent.Scope, _ *stepped) error {
			return part[*corev1.ConfigMap](nil).Converge(s, nil)
		}, "it uses objects of type *v1.ConfigMap, which its Declare has not declared"},
		"Finalize without Finalizes": {func(s *dependent.Scope, _ *stepped) error { return s.Finalize() }, "must set Finalizes"},
		"LoadState without Stateful": {func(s *dependent.Scope, k *stepped) error {
			state, err := dependent.LoadState[dependent.Things](s, k)
			if err != nil {
				return err
			}
			state.Value.IDs = []string{"x"}
			return state.Save()
		}, "Stateful"},
	} {
		t.Run(name, func(t *testing.T) {
			w, err := buildOne(&stepped{converge: test.converge})
			if err != nil {
				t.Fatal(err)
			}
			k := workflowtest.New(t, w, v1.NewScheme(), v1.NewApp("shop", "web"))
			outcome := k.Pass().WantWrites().WantState(workflow.Failed, "It").Of("It")
			if !strings.Contains(outcome.Reason, test.want) || !errors.Is(outcome.Err, reconcile.TerminalError(nil)) {
				t.Errorf("got %v, want a terminal error with %q", outcome.Err, test.want)
			}
			if stored := k.Primary().Annotations; len(stored) > 0 {
				t.Errorf("it has stored %v", stored)
			}
		})
	}
}

// deleting has no Exists, and deletes in every method but Converge.
type deleting struct {
	hold, retain bool
	deleted      int
}

func (k *deleting) Declare(site *dependent.Site) (dependent.Declaration[*v1.App], error) {
	return dependent.Declaration[*v1.App]{
		Hold:   func(*v1.App) (bool, error) { return k.hold, nil },
		Retain: func(*v1.App) bool { return k.retain },
	}, dependent.DeclareTraits(site, traits{Self: k, Finalizes: true})
}

func (k *deleting) Converge(s *dependent.Scope, _ *v1.App) error  { return s.Finalize() }
func (k *deleting) Inspect(s *dependent.Scope, app *v1.App) error { return k.Remove(s, app) }
func (k *deleting) Remove(s *dependent.Scope, _ *v1.App) error {
	return s.Act(dependent.Delete, "x", func() error { k.deleted++; return nil })
}

func TestAKindCannotDeleteWhatIsHeldOrRetained(t *testing.T) {
	for name, test := range map[string]struct {
		kind    deleting
		deleted int
	}{"neither": {deleting{}, 1}, "held": {deleting{hold: true}, 0}, "retained": {deleting{retain: true}, 0}} {
		t.Run(name, func(t *testing.T) {
			w, err := buildOne(&test.kind)
			if err != nil {
				t.Fatal(err)
			}
			k := workflowtest.New(t, w, v1.NewScheme(), v1.NewApp("shop", "web"))
			if pass := k.Pass(); test.kind.hold {
				pass.WantState(workflow.Failed, "It")
			} else {
				k.Delete()
				k.Pass().WantState(workflow.Absent, "It")
			}
			if test.kind.deleted != test.deleted {
				t.Errorf("it deleted %d times, want %d", test.kind.deleted, test.deleted)
			}
		})
	}
}
