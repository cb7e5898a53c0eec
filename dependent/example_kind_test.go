package dependent_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	v1 "github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
	"github.com/espalier/espalier/workflow/workflowtest"
)

// store stands for a service outside Kubernetes that keeps texts by key.
type store map[string]string

// published is a kind that works in steps. It copies the page of a user's
// ConfigMap to a store, under a key that has the App's version.
type published struct {
	store store
	pages dependent.Watch[*v1.App, *corev1.ConfigMap]
}

func (p *published) Declare(site *dependent.Site) (dependent.Declaration[*v1.App], error) {
	return dependent.Declaration[*v1.App]{}, errors.Join(
		p.pages.Declare(site),
		dependent.DeclareTraits(site, dependent.Traits[*v1.App]{
			Self: p, Stateful: true, Finalizes: true,
			Exists: func(s *dependent.Scope, _ *v1.App) (bool, error) {
				state, err := dependent.LoadState[dependent.Things](s, p)
				return len(state.Value.IDs) > 0, err
			},
			Prune: func(s *dependent.Scope, _ *v1.App) error { return p.removeAllBut(s, 1) },
		}),
	)
}

func (p *published) Converge(s *dependent.Scope, app *v1.App) error {
	page, err := p.page(s, app)
	if err != nil {
		return err
	}
	key := app.Namespace + "/" + app.Name + "/" + app.Spec.Version
	if err := p.remember(s, key); err != nil {
		return err
	}
	actual, err := dependent.Observe(s, func() (string, error) { return p.store[key], nil })
	if err == nil && actual != page {
		action := dependent.Update
		if actual == "" {
			action = dependent.Create
		}
		err = s.Act(action, key, func() error { p.store[key] = page; return nil })
	}
	if err == nil {
		dependent.Provide(s, key)
		s.RecheckAfter(time.Minute) // the store sends no events
	}
	return err
}

func (p *published) page(s *dependent.Scope, app *v1.App) (string, error) {
	reader, err := p.pages.Open(s)
	if err != nil {
		return "", err
	}
	config, exists, err := reader.Get(client.ObjectKeyFromObject(app))
	if err != nil {
		return "", err
	}
	if !exists || config.Data["page"] == "" {
		return "", s.NoPoll(dependent.Wait("ConfigMap %s has no page", app.Name))
	}
	return config.Data["page"], nil
}

func (p *published) remember(s *dependent.Scope, key string) error {
	state, err := dependent.LoadState[dependent.Things](s, p)
	if err != nil {
		return err
	}
	if err := s.Finalize(); err != nil {
		return err
	}
	state.Value.IDs = append(slices.DeleteFunc(state.Value.IDs, func(other string) bool { return other == key }), key)
	if len(state.Value.IDs) > 1 {
		s.NeedsPruning()
	}
	return state.Save()
}

func (p *published) Inspect(s *dependent.Scope, _ *v1.App) error {
	state, err := dependent.LoadState[dependent.Things](s, p)
	if err != nil {
		return err
	}
	if keys := state.Value.IDs; len(keys) > 0 {
		key := keys[len(keys)-1]
		if actual, err := dependent.Observe(s, func() (string, error) { return p.store[key], nil }); err != nil {
			return err
		} else if actual != "" {
			dependent.Provide(s, key)
			return nil
		}
	}
	s.Missing()
	return dependent.Wait("it has not been published")
}

func (p *published) Remove(s *dependent.Scope, _ *v1.App) error { return p.removeAllBut(s, 0) }

func (p *published) removeAllBut(s *dependent.Scope, last int) error {
	state, err := dependent.LoadState[dependent.Things](s, p)
	for err == nil && len(state.Value.IDs) > last {
		key := state.Value.IDs[0]
		if err = s.Act(dependent.Delete, key, func() error { delete(p.store, key); return nil }); err == nil {
			state.Value.IDs = state.Value.IDs[1:]
			err = state.SaveDone()
		}
	}
	return err
}

// playground is a fake cluster with the App shop/web, and a workflow of one dependent.
type playground struct {
	client   client.Client
	app      *v1.App
	workflow *workflow.Workflow[*v1.App]
}

func orExit(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func play(d dependent.Dependent[*v1.App]) *playground {
	b := workflow.New[*v1.App]("example")
	b.Add("It", d)
	w, err := b.Build()
	orExit(err)
	g := &playground{client: workflowtest.NewFakeClient(v1.NewScheme()), app: v1.NewApp("shop", "web"), workflow: w}
	orExit(g.client.Create(context.Background(), g.app))
	return g
}

func (g *playground) addPage() {
	meta := metav1.ObjectMeta{Namespace: "shop", Name: "web"}
	orExit(g.client.Create(context.Background(), &corev1.ConfigMap{ObjectMeta: meta, Data: map[string]string{"page": "hello"}}))
}

// pass runs a pass as a new process would, and prints its outcome.
func (g *playground) pass() {
	ctx, key := context.Background(), client.ObjectKeyFromObject(g.app)
	passes, err := g.workflow.ForClient(g.client)
	orExit(errors.Join(err, g.client.Get(ctx, key, g.app)))
	printOutcome(passes.Run(ctx, g.app))
	orExit(client.IgnoreNotFound(g.client.Get(ctx, key, g.app)))
}

func printOutcome(result workflow.Result, err error) {
	orExit(err)
	outcome := result.Of("It")
	fmt.Println(strings.TrimSpace(fmt.Sprintln(outcome.State, outcome.Changes, outcome.Reason)))
}

func ExampleDeclareTraits() {
	pages := store{}
	g := play(&published{store: pages})
	g.addPage()
	g.pass()

	g.app.Spec.Version = "3.0.0"
	orExit(g.client.Update(context.Background(), g.app))
	g.pass() // calls Prune

	orExit(g.client.Delete(context.Background(), g.app))
	g.pass() // calls Remove
	fmt.Println(pages)
	// Output:
	// Ready [Created "shop/web/2.19.1"]
	// Ready [Created "shop/web/3.0.0" Deleted "shop/web/2.19.1"]
	// Absent [Deleted "shop/web/3.0.0"]
	// map[]
}

func ExampleObserve() {
	pages := store{}
	g := play(&published{store: pages})
	g.addPage()
	g.pass()
	g.pass()
	pages["shop/web/2.19.1"] = "changed by hand"
	g.pass()
	// Output:
	// Ready [Created "shop/web/2.19.1"]
	// Ready []
	// Ready [Updated "shop/web/2.19.1"]
}

func ExampleScope_Act() {
	pages := store{}
	g := play(&published{store: pages})
	g.addPage()
	printOutcome(g.workflow.Plan(context.Background(), g.client, g.app))
	fmt.Println(pages)
	g.pass()
	fmt.Println(pages)
	// Output:
	// Waiting [Created "shop/web/2.19.1"] what follows its Create cannot be known before
	// map[]
	// Ready [Created "shop/web/2.19.1"]
	// map[shop/web/2.19.1:hello]
}

func ExampleLoadState() {
	g := play(&published{store: store{}})
	g.addPage()
	g.pass()
	for _, state := range g.app.Annotations {
		fmt.Println(state)
	}
	// Output:
	// Ready [Created "shop/web/2.19.1"]
	// {"primary":"shop/web","dependents":{"It":{"ids":["shop/web/2.19.1"]}}}
}

func ExampleJoin() {
	waiting := dependent.Wait("the first is starting")
	fmt.Println(dependent.IsWait(dependent.Join(waiting, nil)))
	err := dependent.Join(waiting, errors.New("the second has failed"))
	fmt.Println(dependent.IsWait(err), err)
	// Output:
	// true
	// false the second has failed; the first is starting
}

// sited is a published that keeps its site, to read its state where there is no Scope.
type sited struct {
	published
	site *dependent.Site
}

func (p *sited) Declare(site *dependent.Site) (dependent.Declaration[*v1.App], error) {
	p.site = site
	return p.published.Declare(site)
}

func ExampleStoredState() {
	p := &sited{published: published{store: store{}}}
	g := play(p)
	g.addPage()
	g.pass()
	fmt.Println(dependent.StoredState[dependent.Things](p.site, g.app))
	// Output:
	// Ready [Created "shop/web/2.19.1"]
	// {[shop/web/2.19.1]} <nil>
}

func ExampleWatch() {
	g := play(&published{store: store{}})
	g.pass()
	g.addPage()
	g.pass()
	// Output:
	// Waiting [] ConfigMap web has no page
	// Ready [Created "shop/web/2.19.1"]
}

// check is a kind that only calls a function of its user's.
type check struct {
	Passes func(context.Context) (bool, error)
	dependent.Options
}

func (c *check) Declare(site *dependent.Site) (dependent.Declaration[*v1.App], error) {
	return dependent.Declaration[*v1.App]{Options: c.Options}, dependent.DeclareTraits(site, dependent.Traits[*v1.App]{Self: c, ReadOnly: true})
}

func (c *check) Converge(s *dependent.Scope, _ *v1.App) error {
	passes, err := dependent.Call(s, "Passes", func() (bool, error) { return c.Passes(s.Context()) })
	if err == nil && !passes {
		return dependent.Wait("it does not pass")
	}
	return err
}

func (c *check) Inspect(s *dependent.Scope, app *v1.App) error { return c.Converge(s, app) }
func (c *check) Remove(*dependent.Scope, *v1.App) error        { return nil }

func ExampleCall() {
	play(&check{
		Options: dependent.Options{Timeout: time.Millisecond},
		Passes: func(ctx context.Context) (bool, error) {
			<-ctx.Done()
			return false, ctx.Err()
		},
	}).pass()
	// Output: Failed [] Passes timed out after 1ms: context deadline exceeded
}
