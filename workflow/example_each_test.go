package workflow_test

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/espalier/espalier/dependent"
	v1 "github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
	"github.com/espalier/espalier/workflow/workflowtest"
)

// Pool would be a part of the App's spec.
type Pool struct {
	Name   string
	Public bool
}

func poolsOf(*v1.App) ([]Pool, error) {
	return []Pool{{Name: "hot", Public: true}, {Name: "warm"}}, nil
}

func printOutcomes(w *workflow.Workflow[*v1.App]) {
	app := v1.NewApp("shop", "web")
	c := workflowtest.NewFakeClient(v1.NewScheme())
	orExit(0, c.Create(context.Background(), app))
	for _, o := range orExit(orExit(w.ForClient(c)).Run(context.Background(), app)).Outcomes {
		fmt.Println(o.Name, o.State, o.Changes)
	}
}

func ExampleEach() {
	type pools struct {
		workflow.Each[*v1.App, Pool]
		Config  Object[*corev1.ConfigMap]
		Service Object[*corev1.Service] `dependsOn:"Config"`
	}
	var g struct {
		Pools pools
		Index Object[*corev1.ConfigMap] `dependsOn:"Pools"`
	}
	p := &g.Pools
	p.Items = poolsOf
	p.Key = func(pool Pool) string { return pool.Name }
	p.AtOnce = 1
	p.Config.Desired = func(s *dependent.Scope, app *v1.App) (*corev1.ConfigMap, error) {
		pool := p.Item(s)
		return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: app.Name + "-" + pool.Name}}, nil
	}
	p.Service.Desired = func(s *dependent.Scope, _ *v1.App) (*corev1.Service, error) {
		config := p.Config.Get(s) // that of the same pool
		return &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: config.Name}}, nil
	}

	p.Service.When = func(app *v1.App) (bool, error) {
		pool, _ := p.ItemOf(app)
		return pool.Public, nil
	}

	p.Config.BeforeRemove = func(_ *dependent.Scope, app *v1.App, _ *corev1.ConfigMap) error {
		return dependent.Wait("pool %s still has data", p.KeyOf(app))
	}

	g.Index.Desired = func(s *dependent.Scope, app *v1.App) (*corev1.ConfigMap, error) {
		index := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: app.Name}, Data: map[string]string{}}
		for _, key := range p.Keys(s) {
			index.Data[key] = p.Config.Get(p.At(s, key)).Name
		}
		return index, nil
	}
	printOutcomes(orExit(workflow.FromStruct[*v1.App]("shop", &g)))
	// Output:
	// Pools Ready []
	// Pools[hot].Config Ready [Created ConfigMap shop/web-hot]
	// Pools[hot].Service Ready [Created Service shop/web-hot]
	// Pools[warm].Config Ready [Created ConfigMap shop/web-warm]
	// Pools[warm].Service Absent []
	// Index Ready [Created ConfigMap shop/web]
}

func ExampleBuilder_Each() {
	each := &workflow.Each[*v1.App, Pool]{Items: poolsOf, Key: func(pool Pool) string { return pool.Name }}
	title := &dependent.Value[*v1.App, string]{Compute: func(s *dependent.Scope, _ *v1.App) (string, error) {
		return strings.ToUpper(each.Item(s).Name), nil
	}}

	b := workflow.New[*v1.App]("shop")
	b.Each("Pools", each).Add("Title", title)
	printOutcomes(orExit(b.Build()))
	// Output:
	// Pools Ready []
	// Pools[hot].Title Ready []
	// Pools[warm].Title Ready []
}

func ExampleWorkflow_GraphFor() {
	b := workflow.New[*v1.App]("shop")
	b.Each("Pools", &workflow.Each[*v1.App, Pool]{Items: poolsOf, Key: func(pool Pool) string { return pool.Name }}).Add("Check", endingWith(nil))
	for _, v := range orExit(b.Build()).GraphFor(workflow.Outcome{Name: "Pools[hot].Check"}) {
		fmt.Println(v.Name, v.Type)
	}
	// Output:
	// Pools Each
	// Pools[hot] Item
	// Pools[hot].Check Value
}

func ExampleRollout() {
	w := orExit(workflow.FromStruct[*v1.App]("shop", newShop()))
	mgr := orExit(ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{Scheme: v1.NewScheme()}))

	rollout := workflow.Rollout(workflow.RolloutOptions[*v1.App]{
		AtOnce: 2,
		Rank: func(app *v1.App) int {
			if app.Labels["example.com/canary"] == "true" {
				return 1
			}
			return 0
		},
	})
	err := w.SetupWithManager(mgr, rollout)
	orExit(0, err)
}

func ExampleWorkflow_RulesFor() {
	w, scheme := orExit(workflow.FromStruct[*v1.App]("shop", newShop())), v1.NewScheme()
	rollout := workflow.Rollout(workflow.RolloutOptions[*v1.App]{AtOnce: 2})
	for _, rule := range orExit(w.RulesFor(context.Background(), scheme, workflowtest.NewFakeClient(scheme).RESTMapper(), nil, nil, rollout)) {
		if rule.Resources[0] == "apps" {
			fmt.Println(rule.Verbs)
		}
	}
	// Output: [get list patch watch]
}
