package workflow_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/workflow"
	"github.com/espalier/espalier/workflow/workflowtest"
)

type pool struct{ name, image string }

type poolEach = workflow.Each[*testApp, pool]

// pools is an Each over the App's value "pools", such as "a=1 b=1". The image "bad" never becomes ready.
type pools struct {
	poolEach
	Config configMapObject
	Nodes  configMapObject `dependsOn:"Config"`
}

func listPools(app *testApp) (list []pool, _ error) {
	for text := range strings.FieldsSeq(app.Spec.Values["pools"]) {
		name, image, _ := strings.Cut(text, "=")
		if list = append(list, pool{name, image}); name == "error" {
			return nil, errors.New("no list")
		}
	}
	return list, nil
}

func textMap(name, text string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string]string{"text": text}}
}

func unlessBad(_ *dependent.Scope, _ *testApp, c *corev1.ConfigMap) error {
	if strings.Contains(c.Data["text"], "bad") {
		return dependent.Wait("it does not start")
	}
	return nil
}

func (p *pools) declare(atOnce int) {
	p.Items, p.Key, p.AtOnce = listPools, func(pool pool) string { return pool.name }, atOnce
	p.Config.Desired = func(s *dependent.Scope, _ *testApp) (*corev1.ConfigMap, error) {
		return textMap(p.Item(s).name+"-config", p.Item(s).image), nil
	}
	p.Nodes.Desired = func(s *dependent.Scope, _ *testApp) (*corev1.ConfigMap, error) {
		return textMap(p.Item(s).name, p.Config.Get(s).Data["text"]), nil
	}
	p.Nodes.Ready = unlessBad
}

// addTo is what the tags say, by the builder.
func (p *pools) addTo(b *workflow.Builder[*testApp]) *workflow.GroupBuilder[*testApp] {
	each := b.Each("Pools", &p.poolEach)
	each.Add("Config", &p.Config)
	each.Add("Nodes", &p.Nodes).DependsOn(&p.Config)
	return each
}

// poolKit runs an App with pools. Its steps name writes without their kind, as in "update a".
type poolKit struct {
	*workflowtest.Kit[*testApp]
	t *testing.T
}

func kitWith(t *testing.T, list string) func(*workflow.Workflow[*testApp], error) poolKit {
	return func(w *workflow.Workflow[*testApp], err error) poolKit {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		app := &testApp{ObjectMeta: metav1.ObjectMeta{Name: "app"}}
		app.Spec.Values = map[string]string{"pools": list}
		return poolKit{workflowtest.New(t, w, smallScheme(), app), t}
	}
}

// converged returns a kit for the pools, and whatever else more adds, that has become ready.
func converged(t *testing.T, atOnce int, list string, more func(*pools, *workflow.Builder[*testApp], *workflow.GroupBuilder[*testApp])) poolKit {
	t.Helper()
	p, b := &pools{}, workflow.New[*testApp]("test")
	p.declare(atOnce)
	if each := p.addTo(b); more != nil {
		more(p, b, each)
	}
	k := kitWith(t, list)(b.Build())
	k.Converge()
	return k
}

func (k poolKit) set(key, value string) poolKit {
	k.Edit(func(app *testApp) { app.Spec.Values[key] = value })
	return k
}

func (k poolKit) list(text string) poolKit { return k.set("pools", text) }

func (k poolKit) restart() poolKit {
	k.Restart()
	return k
}

// writes runs a pass, which must make exactly these writes in this order.
func (k poolKit) writes(want string) workflowtest.Pass {
	k.t.Helper()
	p := k.Pass()
	if got := strings.ReplaceAll(strings.Join(p.Writes, ", "), "ConfigMap ", ""); got != want {
		k.t.Errorf("the pass wrote %q, want %q; %s", got, want, p.Message())
	}
	return p
}

func (k poolKit) state() string { return k.Primary().Annotations["state.espalier.dev/test"] }

func wantIn(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("want %q in %q", part, text)
		}
	}
}

func TestEachByTags(t *testing.T) {
	var g struct {
		First configMapObject
		Pools pools           `dependsOn:"First"`
		Index configMapObject `dependsOn:"Pools"`
	}
	g.First = configMapNamed("first")
	g.Pools.declare(0)
	g.Index.Desired = func(s *dependent.Scope, _ *testApp) (*corev1.ConfigMap, error) {
		text := g.First.Get(s).Name
		for _, key := range g.Pools.Keys(s) {
			at := g.Pools.At(s, key)
			text += " " + g.Pools.Item(at).name + "=" + g.Pools.Nodes.Get(at).Data["text"]
		}
		if _, found := g.Pools.Nodes.Lookup(g.Pools.At(s, "none")); found {
			text += " none"
		}
		return textMap("index", text), nil
	}
	k := kitWith(t, "")(workflow.FromStruct[*testApp]("test", &g))
	index := func() string {
		var c corev1.ConfigMap
		k.Get("index", &c)
		return c.Data["text"]
	}

	p := k.set("first", "unready").writes("create first")
	wantEqual(t, "with no item", statesIn(p.Result), "First=Waiting Pools=Blocked(First) Index=Blocked(First)")
	p = k.set("first", "").list("b=1 a=bad").Pass().WantWrites("create ConfigMap a", "create ConfigMap a-config", "create ConfigMap b", "create ConfigMap b-config")
	wantEqual(t, "the states", statesIn(p.Result),
		"First=Ready Pools=Ready Pools[b].Config=Ready Pools[b].Nodes=Ready Pools[a].Config=Ready Pools[a].Nodes=Waiting Index=Blocked(Pools[a].Nodes)")
	for _, c := range k.Primary().Status.Conditions {
		wantIn(t, string(c.Status)+" "+c.Message, "False Pools[a].Nodes: ConfigMap default/a: it does not start")
	}
	wantEqual(t, "the conditions", len(k.Primary().Status.Conditions), 2)

	k.list("b=1 a=2").writes("update a-config, update a, create index")
	wantEqual(t, "the index", index(), "first b=1 a=2")
	k.list("a=2").writes("update index, delete b, delete b-config")
	wantEqual(t, "the index", index(), "first a=2")
	wantEqual(t, "the state", k.state(), "")
}

func TestEachChangesOneItemAtATime(t *testing.T) {
	k := converged(t, 1, "a=1 b=1 c=1", nil)
	k.list("c=1 a=1 b=1").writes("")

	p := k.list("c=bad a=bad b=bad").writes("update c-config, update c")
	wantEqual(t, "the outcome of one in line", p.Of("Pools[a].Config"), workflow.Outcome{
		Name: "Pools[a].Config", State: workflow.Held, Settled: true, Pending: true,
		Reason: "its change waits for its turn: Pools changes 1 at a time",
	})
	k.restart().writes("")
	k.list("a=bad b=bad c=bad").writes("")

	// What is missing does not wait, and that frees no other.
	k.must(k.Client.Delete(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "b"}}))
	k.writes("create b")
	k.list("a=2 b=2 c=2 d=bad").Pass().WantWrites("create ConfigMap d-config", "create ConfigMap d", "update ConfigMap c-config", "update ConfigMap c")
	if p := k.list("a=2 b=2 c=2").writes("delete d, delete d-config, update a-config, update a, update b-config, update b"); !p.Ready {
		t.Error(p.Message())
	}
}

func (k poolKit) must(err error) {
	k.t.Helper()
	if err != nil {
		k.t.Fatal(err)
	}
}

func TestEachRepairsDriftUnlessAChangeIsPending(t *testing.T) {
	k := converged(t, 1, "a=1 b=1", nil)
	k.list("a=bad b=2").writes("update a-config, update a")
	for _, name := range []string{"b", "b-config"} {
		var c corev1.ConfigMap
		k.Get(name, &c)
		c.Data["text"] = map[string]string{"b": "theirs", "b-config": "1"}[name]
		c.Labels["espalier.dev/workflow"] = "theirs"
		k.must(k.Client.Update(t.Context(), &c))
	}
	k.writes("update b")
}

func TestItemsThatLeaveGoLastByKeyAndLeavesFirst(t *testing.T) {
	var drained []string
	full := map[string]bool{"b": true}
	k := converged(t, 1, "d=1 c=1 b=1 a=1", func(p *pools, _ *workflow.Builder[*testApp], _ *workflow.GroupBuilder[*testApp]) {
		p.Nodes.BeforeRemove = func(s *dependent.Scope, app *testApp, _ *corev1.ConfigMap) error {
			_, listed := p.ItemOf(app)
			drained = append(drained, fmt.Sprint(p.KeyOf(app), " ", listed, " ", p.Config.Get(s).Name))
			if full[p.KeyOf(app)] {
				return dependent.Wait("it has data")
			}
			return nil
		}
	})
	p := k.restart().list("d=2").writes("update d-config, update d, delete a, delete a-config")
	wantEqual(t, "the drains", drained, []string{"a false a-config", "b false b-config"})
	wantEqual(t, "the message", p.Message(), "Pools[b].Nodes: ConfigMap default/b: it has data; Pools[b].Config: to be removed after Pools[b].Nodes")

	k.list("d=3").writes("") // one is being removed
	delete(full, "b")
	k.writes("delete b, delete b-config, update d-config, update d, delete c, delete c-config")
	wantEqual(t, "the next pass", statesIn(k.writes("").Result), "Pools=Ready Pools[d].Config=Ready Pools[d].Nodes=Ready")

	drained = nil
	k.Delete()
	k.writes("delete d, delete d-config")
	wantEqual(t, "the drain of a deleted App", drained, []string{"d true d-config"})
}

func TestBadListRemovesNothing(t *testing.T) {
	many := make([]string, 10_001)
	for i := range many {
		many[i] = fmt.Sprint("p", i)
	}
	k := converged(t, 0, "a=1 b=1", nil)
	for list, want := range map[string]string{
		"a=2 error":              "Pools: no list; Pools[a].Config: blocked by Pools",
		"a=2 =2":                 "Pools: the key of item 1 is empty",
		"a=2 c=2 a=3":            `Pools: the key of item 2 is "a", like that of item 0`,
		"a\x00=1":                `Pools: the key of item 0 is "a\x00", which is not printable`,
		strings.Repeat("x", 254): "Pools: the key of item 0 has 254 bytes; the limit is 253",
		strings.Join(many, " "):  "Pools: Items returned 10001 items; the limit is 10000",
	} {
		wantIn(t, k.list(list).writes("").Message(), want)
		wantIn(t, k.restart().writes("").Message(), want)
	}
	k.list("a=1 b=1").writes("")
}

func TestMemberIsSwitchedOffHeldOrRetainedForOneItem(t *testing.T) {
	k := converged(t, 0, "a=1 b=1 c=kept", func(p *pools, _ *workflow.Builder[*testApp], _ *workflow.GroupBuilder[*testApp]) {
		is := func(app *testApp, image string) bool {
			pool, _ := p.ItemOf(app)
			return pool.image == image
		}
		p.Nodes.When = func(app *testApp) (bool, error) { return !is(app, "off"), nil }
		p.Config.Hold = func(app *testApp) (bool, error) { return is(app, "held"), nil }
		p.Nodes.Retain = func(app *testApp) bool { return is(app, "kept") }
	})
	k.list("a=off b=held c=kept").Pass().WantWrites("update ConfigMap a-config", "delete ConfigMap a").
		WantState(workflow.Held, "Pools[b].Config").WantState(workflow.Absent, "Pools[a].Nodes")

	// Retain has no item to go by any more, so the record decides.
	k.list("a=off").restart().Pass().WantWrites("delete ConfigMap b", "delete ConfigMap b-config", "delete ConfigMap c-config")
	k.Get("c", &corev1.ConfigMap{})
}

// runsLog is a task for each item's image, whose runs it logs. It does not end for the image "stuck".
func runsLog(p *pools, log *[]string) *dependent.Task[*testApp] {
	var mu sync.Mutex
	return &dependent.Task[*testApp]{
		Key: func(s *dependent.Scope, _ *testApp) (string, error) { return p.Item(s).image, nil },
		Run: func(s *dependent.Scope, _ *testApp, key string) error {
			mu.Lock()
			defer mu.Unlock()
			if *log = append(*log, p.Item(s).name+"="+key); key == "stuck" {
				return dependent.Wait("it is stuck")
			}
			return nil
		},
	}
}

func TestTaskOfAnItem(t *testing.T) {
	var runs []string
	k := converged(t, 1, "a=1 b=1", func(p *pools, _ *workflow.Builder[*testApp], each *workflow.GroupBuilder[*testApp]) {
		task := runsLog(p, &runs)
		each.Add("Migrate", task).DependsOn(&p.Nodes)
		each.Add("Done", &configMapObject{
			When: func(app *testApp) (bool, error) {
				progress, err := task.Progress(app)
				return progress.Completed == "2", err
			},
			Desired: func(s *dependent.Scope, _ *testApp) (*corev1.ConfigMap, error) {
				return textMap(p.Item(s).name+"-done", ""), nil
			},
		})
	})
	wantEqual(t, "the first runs", slices.Sorted(slices.Values(runs)), []string{"a=1", "b=1"})

	runs = nil
	k.list("a=stuck b=stuck").writes("update a-config, update a")
	wantEqual(t, "the runs of a pass", runs, []string{"a=stuck"})
	k.restart().list("b=stuck a=stuck").writes("")

	k.list("b=1 a=2").Converge().WantWrites("update ConfigMap a-config", "update ConfigMap a", "run Pools[a].Migrate 2", "create ConfigMap a-done")
	k.list("b=1").Converge()
	if state := k.state(); strings.Contains(state, "Pools[a]") || !strings.Contains(state, "Pools[b].Migrate") {
		t.Errorf("the state is %s; want only that of b", state)
	}
}

func TestUnreadyCheckHoldsTheNextItemBackAndFreesNone(t *testing.T) {
	red := false
	k := converged(t, 1, "a=1 b=1 c=1", func(p *pools, _ *workflow.Builder[*testApp], each *workflow.GroupBuilder[*testApp]) {
		each.Add("Health", checking(func(s *dependent.Scope, _ *testApp) error {
			if red || p.Nodes.Get(s).Data["text"] == "slow" {
				return dependent.Wait("health is red")
			}
			return nil
		})).DependsOn(&p.Nodes)
	})
	k.list("a=slow b=slow c=slow").writes("update a-config, update a")
	k.list("a=1 b=1 c=1").writes("update a-config, update a")
	red = true
	k.list("a=2 b=2 c=2").writes("")
	red = false
	k.writes("update a-config, update a, update b-config, update b, update c-config, update c")
}

func TestDescendantsWaitForTheLastItem(t *testing.T) {
	k := converged(t, 1, "a=1 b=1", func(p *pools, b *workflow.Builder[*testApp], each *workflow.GroupBuilder[*testApp]) {
		b.Add("Last", &configMapObject{Desired: func(_ *dependent.Scope, app *testApp) (*corev1.ConfigMap, error) {
			return textMap("last", app.Spec.Values["last"]), nil
		}}).DependsOn(each.All())
		b.Add("Routes", &dependent.Set[*testApp, *corev1.ConfigMap]{
			Desired: func(s *dependent.Scope, _ *testApp) (routes []*corev1.ConfigMap, _ error) {
				for _, key := range p.Keys(s) {
					routes = append(routes, textMap(key+"-route", ""))
				}
				return routes, nil
			},
			BeforeRemove: func(_ *dependent.Scope, app *testApp, _ *corev1.ConfigMap) error {
				if app.Spec.Values["busy"] != "" {
					return dependent.Wait("it is busy")
				}
				return nil
			},
		}).Uses(&p.Nodes)
	})
	k.set("last", "2").list("a=2 b=2").writes("update a-config, update a, update b-config, update b, update last")
	p := k.set("busy", "yes").list("a=2").writes("")
	wantEqual(t, "the reason", p.Of("Pools[b].Nodes").Reason, "to be removed after what Routes no longer wants")
	k.set("busy", "").writes("delete b-route, delete b, delete b-config")
}

func TestOldObjectStaysWhileAnItemInLineRefersToIt(t *testing.T) {
	k := converged(t, 1, "a=1 b=1", func(p *pools, b *workflow.Builder[*testApp], each *workflow.GroupBuilder[*testApp]) {
		shared := &configMapObject{Desired: func(_ *dependent.Scope, app *testApp) (*corev1.ConfigMap, error) {
			return textMap("shared"+app.Spec.Values["shared"], ""), nil
		}}
		b.Add("Shared", shared)
		each.DependsOn(shared)
		p.Nodes.Desired = func(s *dependent.Scope, _ *testApp) (*corev1.ConfigMap, error) {
			return textMap(p.Item(s).name, shared.Get(s).Name), nil
		}
	})
	k.set("shared", "-bad").writes("create shared-bad, update a")
	k.set("shared", "-2").Pass().WantWrites(
		"create ConfigMap shared-2", "update ConfigMap a", "update ConfigMap b", "delete ConfigMap shared", "delete ConfigMap shared-bad")
}

// outside is a plain kind whose things, by name, leave no trace in the cluster.
type outside struct {
	sync.Mutex
	things map[string]string
	name   func(*testApp) string
	want   func(*dependent.Scope) string
}

func (o *outside) Declare(*dependent.Site) (dependent.Declaration[*testApp], error) {
	return dependent.Declaration[*testApp]{}, nil
}

func (o *outside) Converge(s *dependent.Scope, app *testApp) error {
	want := o.want(s)
	o.Lock()
	o.things[o.name(app)] = want
	o.Unlock()
	return o.Inspect(s, app)
}

func (o *outside) Inspect(s *dependent.Scope, app *testApp) error {
	o.Lock()
	has, exists := o.things[o.name(app)]
	o.Unlock()
	if exists {
		dependent.Provide(s, has)
	}
	if !exists || has == "bad" || has != o.want(s) {
		return dependent.Wait("it has %q", has)
	}
	return nil
}

func (o *outside) Remove(_ *dependent.Scope, app *testApp) error {
	o.Lock()
	defer o.Unlock()
	delete(o.things, o.name(app))
	return nil
}

func TestPlainKindInAnEach(t *testing.T) {
	each := &poolEach{Items: listPools, Key: func(pool pool) string { return pool.name }, AtOnce: 1}
	o := &outside{things: map[string]string{}, name: each.KeyOf, want: func(s *dependent.Scope) string { return each.Item(s).image }}
	b := workflow.New[*testApp]("test")
	b.Each("Pools", each).Add("Thing", o)
	k := kitWith(t, "a=1 b].x=1 c=1")(b.Build())
	k.Converge()
	for range 2 {
		k.list("a=bad b].x=bad c=bad").writes("")
		wantEqual(t, "the things", o.things, map[string]string{"a": "bad", "b].x": "1", "c": "1"})
		k.restart()
	}
	k.list("a=2").restart().Converge()
	wantEqual(t, "the things", o.things, map[string]string{"a": "2"})
	wantIn(t, k.state(), `"Pools":{"keys":["a"]}`)
}

func TestMarkOfAnItemIsPlain(t *testing.T) {
	var mu sync.Mutex
	marks := map[string]bool{}
	each := &poolEach{Items: listPools, Key: func(pool pool) string { return pool.name }}
	b := workflow.New[*testApp]("test")
	b.Each("Pools", each).Add("Thing", checking(func(s *dependent.Scope, _ *testApp) error {
		mu.Lock()
		defer mu.Unlock()
		marks[strings.TrimPrefix(s.Marks()[0], "espalier/test/App.test.espalier.dev/default/app/")] = true
		return nil
	}))
	kitWith(t, "hot it's")(b.Build()).Converge()
	wantEqual(t, "the marks", slices.Sorted(maps.Keys(marks)), []string{"Pools/-" + dependent.Hash("it's") + "/Thing", "Pools/hot/Thing"})
}

func TestSwitchedOffEachIsNotAskedForItems(t *testing.T) {
	k := converged(t, 1, "a=1 b=1", func(p *pools, _ *workflow.Builder[*testApp], _ *workflow.GroupBuilder[*testApp]) {
		p.When, p.Hold = onUnless("each"), func(app *testApp) (bool, error) { return app.Spec.Values["hold"] != "", nil }
	})
	k.set("hold", "yes").list("a=2").writes("").WantState(workflow.Held, "Pools[a].Config", "Pools[b].Nodes")
	p := k.set("hold", "").set("each", "off").list("error").restart().Pass()
	p.WantWrites("delete ConfigMap a", "delete ConfigMap a-config", "delete ConfigMap b", "delete ConfigMap b-config")
	wantEqual(t, "the conditions", len(k.Primary().Status.Conditions), 1)
}

func TestDependentMovesIntoAnEachWithItsObject(t *testing.T) {
	before := configMapNamed("a")
	r := rigFor(t)(sideBySide(&before)())
	r.give("pools=a=1").pass()
	p, b := &pools{}, workflow.New[*testApp]("test")
	p.declare(1)
	p.addTo(b)
	var err error
	r.w, err = b.Build()
	r.must(err)
	r.restart()
	wantEqual(t, "the changes", fmt.Sprint(r.pass().Of("Pools[a].Nodes").Changes), "[Updated ConfigMap ns/a]")
	wantEqual(t, "the next pass", statesIn(r.pass()), "Pools=Ready Pools[a].Config=Ready Pools[a].Nodes=Ready")
}

func TestMisuseOfAnEachFailsTheCaller(t *testing.T) {
	p, b := &pools{}, workflow.New[*testApp]("test")
	p.declare(0)
	each := p.addTo(b)
	task := runsLog(p, new([]string))
	each.Add("Task", task)
	each.Add("Neighbour", checking(func(s *dependent.Scope, _ *testApp) error { p.Config.Get(p.At(s, "b")); return nil })).Uses(&p.Config)
	for name, misuse := range map[string]func(*dependent.Scope, *testApp){
		"Get":      func(s *dependent.Scope, _ *testApp) { p.Nodes.Get(s) },
		"Item":     func(s *dependent.Scope, _ *testApp) { p.Item(s) },
		"ItemOf":   func(_ *dependent.Scope, app *testApp) { p.ItemOf(app) },
		"Unlisted": func(s *dependent.Scope, _ *testApp) { p.Nodes.Get(p.At(s, "z")) },
	} {
		b.Add(name, checking(func(s *dependent.Scope, app *testApp) error { misuse(s, app); return nil })).Uses(&p.Nodes)
	}
	b.Add("Progress", checking(func(_ *dependent.Scope, app *testApp) error { _, err := task.Progress(app); return err })).Uses(&p.Nodes)
	b.Add("Stranger", checking(func(s *dependent.Scope, _ *testApp) error { p.Keys(s); return nil }))
	r := rigFor(t)(b.Build())
	r.app.Spec.Values = map[string]string{"pools": "a=1 b=1"}
	result := r.give("").pass()
	for name, want := range map[string]string{
		"Pools[a].Neighbour": "it reads another item of Pools; only a dependent outside can",
		"Get":                "it reads Pools.Nodes, of which there is one for each item; choose one with the At of Pools",
		"Item":               "it asks for its item, but is no member of Pools; use At",
		"ItemOf":             "ItemOf and KeyOf need the very primary that a member of their Each was given",
		"Unlisted":           "it needs Pools[z].Nodes, which does not exist",
		"Progress":           "Pools.Task has state for each item",
		"Stranger":           `it reads Pools, which is not its ancestor; add dependsOn:"Pools" to Stranger`,
	} {
		wantIn(t, result.Of(name).Reason, want)
	}
}

func TestBuildRefusesABadEach(t *testing.T) {
	ready := func() *pools {
		p := &pools{}
		p.declare(0)
		return p
	}
	type nested struct {
		poolEach
		Inner *pools
	}
	type both struct {
		poolEach
		testGroup
		Member *textValue
	}
	type other struct {
		workflow.Each[*corev1.Secret, pool]
		Member *textValue
	}
	for want, declaration := range map[string]any{
		"Pools has no Items":                             &struct{ Pools pools }{},
		"Pools is a group with no dependents":            &struct{ Pools struct{ poolEach } }{},
		"Pools.Inner is an Each inside Pools":            &struct{ Pools nested }{nested{ready().poolEach, ready()}},
		"Pools embeds both a Group and an Each":          &struct{ Pools both }{},
		"which is not for a primary of type":             &struct{ Pools other }{},
		"Pools is an Each, which must be embedded":       &struct{ Pools poolEach }{},
		"embeds an Each, which only a nested struct can": ready(),
		`"a b" is an Each or in one`: &struct {
			Pools *pools `name:"a b"`
		}{ready()},
		"is kept for the items of Pools": &struct {
			Pools *pools
			Other *textValue `name:"Pools[a].Nodes"`
		}{ready(), endingWith(nil)},
	} {
		_, err := workflow.FromStruct[*testApp]("test", declaration)
		wantIn(t, fmt.Sprint(err), want)
	}
}

func TestRemovalThatHasBegunEndsFirstAfterARestart(t *testing.T) {
	k := converged(t, 1, "a=1 b=1 c=1", nil)
	k.list("a=1 b=1").Fail("delete ConfigMap c-config", errors.New("refused"))
	k.writes("delete c")
	k.list("b=2").restart().writes("delete c-config, update b-config, update b, delete a, delete a-config")
}
