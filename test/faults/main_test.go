package faults_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/test/faults/bucket"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
	"github.com/espalier/espalier/workflow/schedule"
)

type App = workload.App

// siteKind is a second kind of primary.
var siteKind = workload.GroupVersion.WithKind("Site")

// regionKind is a cluster-scoped kind of primary.
var regionKind = workload.GroupVersion.WithKind("Region")

func regionCRD() *apiextensionsv1.CustomResourceDefinition {
	crd := workload.CRD(regionKind)
	crd.Spec.Scope = apiextensionsv1.ClusterScoped
	return crd
}

var (
	shared = harness.Share(harness.AppCluster(workload.CRD(siteKind), regionCRD()))
	// fragile is for tests that restart or restore the control plane. It has no controllers.
	fragile = harness.Share(cluster.Options{CRDs: shared.Options.CRDs, Scheme: shared.Options.Scheme})
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m, shared, fragile)) }

// cacheMode is how the manager's cache is set up.
type cacheMode string

const (
	whole    cacheMode = "whole cache"
	narrowed cacheMode = "narrowed cache"
	stripped cacheMode = "cache without managedFields"
)

var cacheModes = []cacheMode{whole, narrowed, stripped}

// fixture is one App in a namespace of its own, and the operator that serves it.
type fixture struct {
	*harness.Fixture

	app     *App
	buckets bucket.Service

	// These may be changed before start.
	name       string // of the workflow; cluster-scoped objects are seen by every test's operator
	mode       cacheMode
	namespaces []string
	backoff    schedule.Backoff
	// afterOutsideWrite is told of each change outside Kubernetes, before the operator is.
	afterOutsideWrite func(what string)

	pokes chan event.GenericEvent
	cache atomic.Pointer[cache.Cache]
	dead  atomic.Bool

	mu      sync.Mutex
	outside []string // the changes made outside Kubernetes
}

func newFixture(t *testing.T) *fixture {
	t.Helper()
	t.Parallel()
	return fixtureOn(t, shared.Get(t))
}

func fixtureOn(t *testing.T, c *cluster.Cluster) *fixture {
	t.Helper()
	base := harness.New(t, c)
	namespace := base.Namespace
	f := &fixture{
		Fixture: base, name: namespace, mode: whole, namespaces: []string{namespace},
		backoff: schedule.Backoff{First: 50 * time.Millisecond, Max: time.Second},
		pokes:   make(chan event.GenericEvent, 1),
		app:     &App{ObjectMeta: base.Meta("a"), Spec: firstSpec()},
	}
	f.buckets.Intercept = func(verb, id string, do func()) error {
		if verb == "observe" {
			do()
			return nil
		}
		return f.writeOutside(verb+" "+id, do)
	}
	return f
}

var errKilled = errors.New("the operator has been killed")

func (f *fixture) writeOutside(what string, do func()) error {
	if f.dead.Load() {
		return errKilled
	}
	do()
	f.mu.Lock()
	f.outside = append(f.outside, what)
	f.mu.Unlock()
	if f.afterOutsideWrite != nil {
		f.afterOutsideWrite(what)
	}
	if f.dead.Load() {
		return errKilled
	}
	return nil
}

// outsideWrites returns the changes outside Kubernetes that start with the prefix.
func (f *fixture) outsideWrites(prefix string) []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(f.outside), func(what string) bool { return !strings.HasPrefix(what, prefix) })
}

// start runs an operator for a struct of dependents.
func (f *fixture) start(graph any, options ...workflow.Option) {
	f.T.Helper()
	w, err := workflow.FromStruct[*App](f.name, graph, options...)
	f.Must(err)
	f.run(w)
}

func (f *fixture) run(w *workflow.Workflow[*App]) {
	f.T.Helper()
	f.Operator = harness.Start(f.T, f.Cluster, harness.Config{
		Namespaces: f.namespaces, Proxy: f.Proxy,
		Options: func(o manager.Options) manager.Options {
			if f.mode == stripped {
				o.Cache.DefaultTransform = cache.TransformStripManagedFields()
			}
			if f.mode == narrowed {
				return workflow.Narrow(o, w)
			}
			return o
		},
		Setup: func(mgr manager.Manager) error {
			f.cache.Store(new(mgr.GetCache()))
			return w.SetupWithManager(mgr,
				workflow.Schedule(schedule.Options[*App]{Backoff: f.backoff}),
				workflow.WatchesRawSource(source.Channel(f.pokes, &handler.EnqueueRequestForObject{})))
		},
	})
}

// converge starts an operator, creates the App, and waits until it is Ready and all is quiet.
func (f *fixture) converge(graph any, options ...workflow.Option) {
	f.T.Helper()
	f.start(graph, options...)
	f.Create(f.app)
	f.awaitReady()
	f.Settle()
}

// poke asks for a pass that calls every function afresh.
// It takes the App's name, since its goroutine must not read what the test decodes into.
func (f *fixture) poke(name string) {
	select {
	case f.pokes <- event.GenericEvent{Object: &App{ObjectMeta: f.Meta(name)}}:
	default:
	}
}

// kill cuts the operator off from everything. The next wait starts its successor.
func (f *fixture) kill() {
	f.Proxy.Cut()
	f.dead.Store(true)
}

func (f *fixture) await(what string, check func(context.Context) error) {
	f.T.Helper()
	cluster.Eventually(f.T, what, func(context.Context) error {
		if f.dead.Load() {
			f.Stop()
			f.dead.Store(false)
			f.Proxy.Restore()
			f.Start()
		}
		return check(f.T.Context()) // so that a timeout reports the cause, and not a read that it cut short
	})
}

func (f *fixture) awaitReady() {
	f.T.Helper()
	f.await("the App is Ready", f.isReady)
}

func (f *fixture) isReady(ctx context.Context) error {
	_, err := harness.CheckCondition(ctx, f.Client, f.app, "Ready", metav1.ConditionTrue)
	return err
}

func (f *fixture) awaitUnready(parts ...string) metav1.Condition {
	f.T.Helper()
	return f.AwaitUnready(f.app, parts...)
}

func (f *fixture) isGone(ctx context.Context) error {
	var app App
	if err := f.Client.Get(ctx, client.ObjectKeyFromObject(f.app), &app); err != nil {
		return client.IgnoreNotFound(err)
	}
	return fmt.Errorf("the App exists, with finalizers %v and conditions %+v", app.Finalizers, app.Status.Conditions)
}

// awaitEvents waits for an Event with the reason, and returns all that have it.
func (f *fixture) awaitEvents(reason string) (events []eventsv1.Event) {
	f.T.Helper()
	f.await("an Event for "+reason, func(context.Context) error {
		if events = f.Events(client.MatchingFields{"reason": reason}); len(events) == 0 {
			return errors.New("there is none")
		}
		return nil
	})
	return events
}

func (f *fixture) awaitLog(parts ...string) {
	f.T.Helper()
	f.await(fmt.Sprintf("a log line with %q", parts), func(context.Context) error {
		if !slices.ContainsFunc(f.Logs(), func(line string) bool { return containsAll(line, parts...) }) {
			return errors.New("there is none")
		}
		return nil
	})
}

func containsAll(text string, parts ...string) bool {
	return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(text, part) })
}

// check is Must for a hook, which runs on another goroutine than the test.
func (f *fixture) check(err error) {
	f.T.Helper()
	if err != nil {
		f.T.Error(err)
	}
}

func (f *fixture) editSpec(change func(*workload.AppSpec)) {
	f.T.Helper()
	f.Edit(f.app, func() { change(&f.app.Spec) })
}

func (f *fixture) configMap(name string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: f.Meta(name)}
}

func (f *fixture) secret(name string) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: f.Meta(name)}
}

// read fills obj in from the API server.
func read[T client.Object](f *fixture, obj T) T {
	f.T.Helper()
	return harness.Read(f.Fixture, obj)
}

// guard returns a function that fails the test if any of the objects has changed or gone since.
func (f *fixture) guard(objects ...client.Object) (assertUntouched func(when string)) {
	f.T.Helper()
	versions := make([]string, len(objects))
	for i, obj := range objects {
		versions[i] = read(f, obj).GetResourceVersion()
	}
	return func(when string) {
		f.T.Helper()
		for i, obj := range objects {
			if err := f.Client.Get(f.T.Context(), client.ObjectKeyFromObject(obj), obj); err != nil {
				f.T.Errorf("%s: %v", when, err)
			} else if obj.GetResourceVersion() != versions[i] {
				f.T.Errorf("%s, %s has been changed: %+v", when, obj.GetName(), obj)
			}
		}
	}
}

// once runs a hook for the first request that matches. The result reports whether that has ended.
func (f *fixture) once(matches func(proxy.Request) bool, hook func(forward func() int)) (done func(context.Context) error) {
	var begun, ended atomic.Bool
	f.Proxy.Intercept(func(r proxy.Request, forward func() int) error {
		if matches(r) && begun.CompareAndSwap(false, true) {
			hook(forward)
			ended.Store(true)
		}
		return nil
	})
	return func(context.Context) error {
		if !ended.Load() {
			return errors.New("the operator has not sent it")
		}
		return nil
	}
}

func isCreation(r proxy.Request) bool { return r.IsWrite() && r.ServerCode == http.StatusCreated }

func isDelete(r proxy.Request) bool { return r.IsWrite() && r.Verb == "delete" }

func isStatusWrite(r proxy.Request) bool { return r.IsWrite() && r.Subresource == "status" }

func (f *fixture) assertNone(what string, is func(proxy.Request) bool) {
	f.T.Helper()
	if sent := f.Proxy.Requests().Where(is); len(sent) > 0 {
		f.T.Errorf("the operator sent %s:\n%v", what, sent)
	}
}

func (f *fixture) assertNoErrorLogged() {
	f.T.Helper()
	if logged := f.Errors(); len(logged) > 0 {
		f.T.Errorf("the operator logged %d errors, first: %s", len(logged), logged[0])
	}
}

// assertStaysSilent fails the test if a quiet operator sends anything in a fresh pass.
func (f *fixture) assertStaysSilent() {
	f.T.Helper()
	f.Settle()
	f.Proxy.Reset()
	f.AwaitPass(func() { f.poke(f.app.Name) })
	f.AssertSilent("in a further pass")
}

func (f *fixture) awaitStatus() {
	f.T.Helper()
	f.await("the App has a status", func(context.Context) error {
		if f.condition("Ready") == nil {
			return errors.New("it has none")
		}
		return nil
	})
}
