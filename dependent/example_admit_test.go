package dependent_test

import (
	"context"

	"github.com/espalier/espalier/dependent"
	v1 "github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
)

// setting keeps one value of a server outside Kubernetes at what the operator's build wants.
type setting struct{ desired, actual string }

func (k *setting) Declare(site *dependent.Site) (dependent.Declaration[*v1.App], error) {
	return dependent.Declaration[*v1.App]{}, dependent.DeclareTraits(site, dependent.Traits[*v1.App]{Self: k})
}

func (k *setting) Converge(s *dependent.Scope, app *v1.App) error {
	s.Wants(k.desired)
	if k.actual != k.desired {
		if err := s.Admit(dependent.Update, func() error { return k.Inspect(s, app) }); err != nil {
			return err
		}
		if err := s.Act(dependent.Update, "limit", func() error { k.actual = k.desired; return nil }); err != nil {
			return err
		}
	}
	s.RecheckAfter(0)
	return k.Inspect(s, app)
}

func (k *setting) Inspect(s *dependent.Scope, _ *v1.App) error {
	dependent.Provide(s, k.actual)
	return nil
}

func (k *setting) Remove(*dependent.Scope, *v1.App) error { return nil }

// A repair goes through, while a change waits for a slot that this App is kept from getting.
func ExampleScope_Admit() {
	ctx, limit := context.Background(), &setting{desired: "1"}
	g := play(limit)
	g.app.Annotations = map[string]string{"espalier.dev/rollout": "hold"}
	orExit(g.client.Update(ctx, g.app))
	passes, err := g.workflow.ForClient(g.client, workflow.Rollout(workflow.RolloutOptions[*v1.App]{AtOnce: 1}))
	orExit(err)
	printOutcome(passes.Run(ctx, g.app))

	limit.actual = "someone else's"
	printOutcome(passes.Run(ctx, g.app))
	limit.desired = "2"
	printOutcome(passes.Run(ctx, g.app))
	// Output:
	// Ready [Updated "limit"]
	// Ready [Updated "limit"]
	// Held [] its change waits for a slot in the rollout
}
