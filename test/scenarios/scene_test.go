package scenarios_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
)

var widgetKind = workload.GroupVersion.WithKind("Widget")

var shared = harness.Share(harness.AppCluster(workload.CRD(widgetKind)))

func TestMain(m *testing.M) { os.Exit(harness.Main(m, shared)) }

// scene is one App in a namespace of its own, which also names its workflow. It is run
// either under a manager or by single passes, and [scene.then] serves both.
type scene struct {
	*graph
	*harness.Fixture
	app     *App
	managed bool

	// These take effect at the next start.
	options []workflow.Option
	setup   []workflow.SetupOption
	narrow  bool
	cached  []string // namespaces besides the App's

	reconciler *workflow.Reconciler[*App]
	result     workflow.Result // of the last single pass

	mu      sync.Mutex
	journal []write
	clock   int
}

// write is one accepted write of a dependent. It began and ended at these ticks of the scene's clock.
type write struct {
	name         string
	deletes      bool
	began, ended int
}

func newScene(t *testing.T, notation string, managed bool) *scene {
	t.Helper()
	s := &scene{Fixture: harness.New(t, shared.Get(t)), graph: parseGraph(t, notation), managed: managed}
	s.app = &App{ObjectMeta: s.Meta("app")}
	s.Proxy.Intercept(func(r proxy.Request, forward func() int) error {
		if r.IsWrite() && r.Resource != "apps" {
			s.record(r.Name, r.Verb == "delete", func() bool { return forward()/100 == 2 })
		}
		return nil
	})
	return s
}

// underManager and byPasses run a scenario in one way, and bothWays in both.
func underManager(t *testing.T, name, notation string, scenario func(*scene)) {
	t.Run(name, func(t *testing.T) { t.Parallel(); scenario(newScene(t, notation, true)) })
}

func byPasses(t *testing.T, name, notation string, scenario func(*scene)) {
	t.Run(name, func(t *testing.T) { t.Parallel(); scenario(newScene(t, notation, false)) })
}

func bothWays(t *testing.T, name, notation string, scenario func(*scene)) {
	byPasses(t, name+"/passes", notation, scenario)
	underManager(t, name+"/manager", notation, scenario)
}

func (s *scene) record(name string, deletes bool, send func() (accepted bool)) {
	s.mu.Lock()
	s.clock++
	began := s.clock
	s.mu.Unlock()
	if send() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.clock++
		s.journal = append(s.journal, write{name, deletes, began, s.clock})
	}
}

// start runs the graph as it now stands, in a process that remembers nothing.
func (s *scene) start() {
	s.T.Helper()
	s.stop()
	w := s.build(s.Namespace, append(slices.Clone(s.options), workflow.Status(func(_ *Scope, app *App, result workflow.Result) error {
		app.Status.Values = map[string]string{"states": statesOf(result)}
		return nil
	}))...)
	if !s.managed {
		c, err := client.New(s.Proxy.Config(), client.Options{Scheme: workload.NewScheme()})
		s.Must(err)
		s.reconciler, err = w.ForClient(c, s.setup...)
		s.Must(err)
		return
	}
	config := harness.Config{
		Namespaces: s.cached,
		Setup:      func(mgr manager.Manager) error { return w.SetupWithManager(mgr, s.setup...) },
	}
	if s.narrow {
		config.Options = func(o manager.Options) manager.Options { return workflow.Narrow(o, w) }
	}
	s.StartOperator(config)
}

func (s *scene) stop() {
	if s.Operator != nil {
		s.Stop()
	}
}

// rewrite stops the operator, and puts another graph in its code.
func (s *scene) rewrite(notation string) {
	s.stop()
	s.graph = parseGraph(s.T, notation)
}

// give changes the App's values by a list like "A=off B.name=x C=", or creates it with them.
func (s *scene) give(values string) {
	s.T.Helper()
	set := func() {
		if s.app.Spec.Values == nil {
			s.app.Spec.Values = map[string]string{}
		}
		for _, pair := range strings.Fields(values) {
			key, value, _ := strings.Cut(pair, "=")
			s.app.Spec.Values[key] = value
		}
	}
	if s.app.UID == "" {
		set()
		harness.Create(s.T, s.Cluster, s.app)
	} else {
		s.Edit(s.app, set)
	}
}

// forgetApp makes the next give create a new App of the same name.
func (s *scene) forgetApp() {
	s.app = &App{ObjectMeta: s.Meta(s.app.Name)}
}

// converge starts the operator, and waits for the App to be ready with the given values.
func (s *scene) converge(values string) {
	s.T.Helper()
	s.start()
	s.give(values)
	if !s.managed && !s.pass().Ready {
		s.T.Fatalf("the first pass is not ready: %s", s.result.Message())
	}
	s.AwaitReady(s.app)
	s.reset()
}

func (s *scene) pass() workflow.Result {
	s.T.Helper()
	harness.Read(s.Fixture, s.app)
	var err error
	s.result, err = s.reconciler.Run(s.T.Context(), s.app)
	s.Must(err)
	return s.result
}

func (s *scene) reset() []write {
	s.mu.Lock()
	defer s.mu.Unlock()
	journal := s.journal
	s.journal = nil
	return journal
}

// outcome is what must follow from a change. Lists of objects are sorted by name.
type outcome struct {
	Applied, Deleted string // each accepted write since the last outcome
	Exist            string // the namespace's ConfigMaps
	States           string // as statesOf gives them
	Message          string // of the Ready condition, without namespaces; empty if it says that all are ready
	Released         bool   // the App is gone
	Order            string // like "a<b<d a<c": a was answered before b was sent
}

// then checks the outcome of one pass, or waits for it under a manager, which must then do no more.
func (s *scene) then(want outcome) {
	s.T.Helper()
	order := want.Order
	want.Order = ""
	check := func(ctx context.Context) error {
		got, err := s.observe(ctx)
		if diff := cmp.Diff(want, got); err == nil && diff != "" {
			return fmt.Errorf("-want +got:\n%s", diff)
		}
		return err
	}
	if s.managed {
		s.Await("the outcome", check)
		if !want.Released {
			s.Await("a pass since the start", func(context.Context) error {
				if _, ended := s.Passes(); ended == 0 {
					return errors.New("none has ended")
				}
				return nil
			})
		}
		s.Settle()
	} else if result := s.pass(); !want.Released {
		ready := want.Message == "" || strings.HasPrefix(want.Message, "Ready, ")
		if statesOf(result) != want.States || result.Ready != ready || (result.Err() != nil) != strings.Contains(want.States, "=Failed") {
			s.T.Errorf("the result is %q, ready %t, error %v; want %q, ready %t", statesOf(result), result.Ready, result.Err(), want.States, ready)
		}
	}
	s.Must(check(s.T.Context()))
	s.checkOrder(s.reset(), order)
}

func (s *scene) observe(ctx context.Context) (got outcome, _ error) {
	var configMaps corev1.ConfigMapList
	if err := s.Client.List(ctx, &configMaps, client.InNamespace(s.Namespace)); err != nil {
		return got, err
	}
	var exist []string
	for _, obj := range configMaps.Items {
		exist = append(exist, obj.Name)
	}
	written := map[bool][]string{}
	s.mu.Lock()
	for _, w := range s.journal {
		written[w.deletes] = append(written[w.deletes], w.name)
	}
	s.mu.Unlock()
	got.Applied, got.Deleted, got.Exist = sorted(written[false]), sorted(written[true]), sorted(exist)

	app := &App{}
	if err := s.Client.Get(ctx, client.ObjectKeyFromObject(s.app), app); err != nil {
		got.Released = true
		return got, client.IgnoreNotFound(err)
	}
	ready := meta.FindStatusCondition(app.Status.Conditions, "Ready")
	if ready == nil || ready.ObservedGeneration != app.Generation || app.Status.ObservedGeneration != app.Generation {
		return got, fmt.Errorf("at generation %d the status is %+v", app.Generation, app.Status)
	}
	got.States = app.Status.Values["states"]
	if ready.Message != "All dependents are ready" {
		got.Message = strings.ReplaceAll(ready.Message, s.Namespace+"/", "")
	}
	if saysReady := got.Message == "" || strings.HasPrefix(got.Message, "Ready, "); saysReady != (ready.Status == metav1.ConditionTrue) {
		return got, fmt.Errorf("the condition contradicts itself: %+v", ready)
	}
	return got, nil
}

func sorted(names []string) string {
	return strings.Join(slices.Sorted(slices.Values(names)), " ")
}

func (s *scene) checkOrder(journal []write, order string) {
	s.T.Helper()
	byName := map[string]write{}
	for _, w := range journal {
		byName[w.name] = w
	}
	for _, chain := range strings.Fields(order) {
		names := strings.Split(chain, "<")
		for i := range names[1:] {
			if first, next := byName[names[i]], byName[names[i+1]]; first.ended == 0 || first.ended > next.began {
				s.T.Errorf("%s did not end before %s began: %v", names[i], names[i+1], journal)
			}
		}
	}
}

// refuse fails the requests of one verb for one object, until it is lifted.
func (s *scene) refuse(verb, name string) (lift func()) {
	return s.Proxy.Intercept(func(r proxy.Request, _ func() int) error {
		if r.Verb == verb && r.Name == name {
			return apierrors.NewBadRequest("refused")
		}
		return nil
	})
}

const pin = "example.com/pin"

// linger puts someone else's finalizer on a ConfigMap, and letGo takes it off.
func (s *scene) linger(name string) {
	s.edit(name, func(c *corev1.ConfigMap) { c.Finalizers = []string{pin} })
}
func (s *scene) letGo(name string) { s.edit(name, func(c *corev1.ConfigMap) { c.Finalizers = nil }) }

func (s *scene) edit(name string, change func(*corev1.ConfigMap)) {
	s.T.Helper()
	obj := configMap(s.Namespace, name)
	s.Edit(obj, func() { change(obj) })
}

// live reads a ConfigMap.
func (s *scene) live(name string) *corev1.ConfigMap {
	s.T.Helper()
	return read(s, name, &corev1.ConfigMap{})
}

func read[T client.Object](s *scene, name string, into T) T {
	s.T.Helper()
	into.SetNamespace(s.Namespace)
	into.SetName(name)
	return harness.Read(s.Fixture, into)
}

// deleteAndCollect deletes the App. It returns once that is gone, and the garbage collector has noticed.
func (s *scene) deleteAndCollect(options ...client.DeleteOption) {
	s.T.Helper()
	canary := configMap(s.Namespace, "canary")
	canary.OwnerReferences = []metav1.OwnerReference{{APIVersion: workload.GroupVersion.String(), Kind: "App", Name: s.app.Name, UID: s.app.UID}}
	s.Create(canary)
	s.Delete(s.app, options...)
	s.AwaitGone(s.app, canary)
}

// keeps returns a check that a ConfigMap is still the object that it is now.
func (s *scene) keeps(name string) (check func()) {
	s.T.Helper()
	uid := s.live(name).UID
	return func() {
		s.T.Helper()
		equal(s, "the UID of "+name, s.live(name).UID, uid)
	}
}

func equal[T any](s *scene, what string, got, want T) {
	s.T.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		s.T.Errorf("%s (-want +got):\n%s", what, diff)
	}
}
