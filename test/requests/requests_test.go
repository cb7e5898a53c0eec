// Package requests_test counts what the seven-dependent workload asks of a real API server.
package requests_test

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
)

type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]

var shared = harness.Share(harness.AppCluster())

func TestMain(m *testing.M) { os.Exit(harness.Main(m, shared)) }

// fixture is an operator that has brought one App to Ready.
type fixture struct {
	*harness.Fixture
	app *workload.App
	// poke asks for a pass through a watch of the author's own.
	poke chan event.GenericEvent

	mu    sync.Mutex
	calls map[string]int
}

func converge(t *testing.T, readyAtOnce bool) *fixture {
	t.Helper()
	t.Parallel()
	f := &fixture{Fixture: harness.New(t, shared.Get(t)), calls: map[string]int{}, poke: make(chan event.GenericEvent)}
	graph := workload.NewSeven(func(name string) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.calls[name]++
	})
	if readyAtOnce {
		graph.ReadyAtOnce()
	}
	w, err := workflow.FromStruct[*workload.App]("seven", graph)
	f.Must(err)
	f.StartOperator(harness.Config{Setup: func(mgr manager.Manager) error {
		return w.SetupWithManager(mgr, workflow.WatchesRawSource(source.Func(func(ctx context.Context, q queue) error {
			return source.Channel(f.poke, &handler.EnqueueRequestForObject{}).Start(ctx, q)
		})))
	}})
	f.app = workload.NewApp(f.Namespace, "a")
	f.Create(f.app)
	f.AwaitReady(f.app)
	f.awaitWorkloads(t)
	f.Settle()
	return f
}

// awaitWorkloads waits for the cluster's controllers to be done, so that their
// writes do not fall into a later count.
func (f *fixture) awaitWorkloads(t *testing.T) {
	t.Helper()
	f.Await("the workloads are up", func(ctx context.Context) error {
		var deployments appsv1.DeploymentList
		data := workload.DataNodes(f.app, workload.Config(f.app))
		if err := f.Client.List(ctx, &deployments, client.InNamespace(f.app.Namespace)); err != nil {
			return err
		}
		if err := f.Client.Get(ctx, client.ObjectKeyFromObject(data), data); err != nil {
			return err
		}
		if data.Status.AvailableReplicas != 1 || slices.ContainsFunc(deployments.Items, func(d appsv1.Deployment) bool { return d.Status.AvailableReplicas != 1 }) {
			return fmt.Errorf("some pods are not available")
		}
		return nil
	})
}

// reset forgets the requests and calls so far, and returns the dependents that were called.
func (f *fixture) reset() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.Proxy.Reset()
	defer clear(f.calls)
	return slices.Sorted(maps.Keys(f.calls))
}

func wantRequests(t *testing.T, got proxy.Requests, want ...string) {
	t.Helper()
	var names []string
	for _, r := range got {
		name := r.Verb + " " + r.Resource + " " + r.Name
		if r.Subresource != "" {
			name += "/" + r.Subresource
		}
		names = append(names, name)
	}
	slices.Sort(names)
	if diff := cmp.Diff(slices.Sorted(slices.Values(want)), names); diff != "" {
		t.Errorf("requests (-want +got):\n%s", diff)
	}
}

func notForPrimary(r proxy.Request) bool { return r.Resource != "apps" }

var sevenApplies = []string{
	"apply configmaps a-config", "apply services a-http", "apply services a-discovery", "apply services a-dashboards",
	"apply statefulsets a-data", "apply deployments a-coordinating", "apply deployments a-dashboards",
}

func TestCreationIsSevenWritesAndFiveWatches(t *testing.T) {
	f := converge(t, false)
	wantRequests(t, f.Proxy.Requests().Counted().Where(notForPrimary), sevenApplies...)
	want := map[string]int{"apps": 1, "configmaps": 1, "services": 1, "statefulsets": 1, "deployments": 1}
	if diff := cmp.Diff(want, f.Proxy.TotalWatches()); diff != "" {
		t.Errorf("watches (-want +got):\n%s", diff)
	}
	_, passes := f.Passes()
	if statusWrites := len(f.Proxy.Requests().Counted().For("apps")); statusWrites > passes {
		t.Errorf("%d requests for the primary in %d passes; want at most one each", statusWrites, passes)
	}
	if errs := f.Errors(); len(errs) > 0 {
		t.Errorf("errors were logged: %v", errs)
	}
}

func TestWhatIsReadyAtOnceTakesEightRequests(t *testing.T) {
	f := converge(t, true)
	wantRequests(t, f.Proxy.Requests().Counted(), append(slices.Clone(sevenApplies), "update apps a/status")...)
}

func TestAFurtherPassSendsNothing(t *testing.T) {
	f := converge(t, false)
	f.reset()
	f.AwaitPass(func() { f.poke <- event.GenericEvent{Object: f.app} })
	f.AssertSilent("in a pass that calls every Desired")
	if called := f.reset(); len(called) != 7 {
		t.Errorf("the author's own watch called Desired of %v; want all seven", called)
	}
}

func TestARestartSendsNothing(t *testing.T) {
	f := converge(t, false)
	f.AssertRestartIsSilent()
}

func TestOneEditIsOneWrite(t *testing.T) {
	f := converge(t, false)
	f.reset()
	before, _ := f.Passes()
	service := workload.Service(f.app)
	f.AwaitPass(func() { f.Edit(service, func() { service.Spec.Selector["role"] = "none" }) })
	f.Settle()

	wantRequests(t, f.Proxy.Requests().Counted(), "apply services a-http")
	if err := f.Client.Get(t.Context(), client.ObjectKeyFromObject(service), service); err != nil || service.Spec.Selector["role"] != "coordinating" {
		t.Errorf("the selector is %v (%v); want it repaired", service.Spec.Selector, err)
	}
	if after, _ := f.Passes(); after != before+1 {
		t.Errorf("%d passes; want 1, since our own write wakes nobody", after-before)
	}
	if diff := cmp.Diff([]string{"Service"}, f.reset()); diff != "" {
		t.Errorf("dependents whose Desired was called (-want +got):\n%s", diff)
	}
	f.awaitEvents(t, "Converged", "Converging", "DriftRepaired")
}

func TestOnlyReadersOfAChangedObjectAreCalled(t *testing.T) {
	f := converge(t, false)
	f.reset()
	config := workload.Config(f.app)
	f.AwaitPass(func() { f.Edit(config, func() { config.Labels["team"] = "search" }) })
	f.AssertSilent("after a label that is not ours was added")
	if diff := cmp.Diff([]string{"Config", "CoordinatingNodes", "DataNodes"}, f.reset()); diff != "" {
		t.Errorf("dependents whose Desired was called (-want +got):\n%s", diff)
	}
}

func TestSwitchingOffDeletesTwoObjects(t *testing.T) {
	f := converge(t, false)
	f.reset()
	f.Edit(f.app, func() { f.app.Spec.DashboardsOff = true })
	f.AwaitReady(f.app)
	f.Settle()
	wantRequests(t, f.Proxy.Requests().Counted(), "update apps a/status", "get apps a",
		"delete deployments a-dashboards", "get deployments a-dashboards", "delete services a-dashboards", "get services a-dashboards")
	f.AssertRestartIsSilent()
}

func TestARemovedReadyConditionComesBack(t *testing.T) {
	f := converge(t, false)
	f.reset()
	f.app.Status = workload.AppStatus{Values: map[string]string{"theirs": "kept"}}
	f.Must(f.Client.Status().Update(t.Context(), f.app))
	f.AwaitReady(f.app)
	f.Settle()
	wantRequests(t, f.Proxy.Requests().Counted(), "update apps a/status")
	if called := f.reset(); called != nil || f.app.Status.Values["theirs"] != "kept" {
		t.Errorf("Desired of %v was called, and status.values is %v; want no call, and their value kept", called, f.app.Status.Values)
	}
}

func (f *fixture) awaitEvents(t *testing.T, reasons ...string) {
	t.Helper()
	f.Await("the Events are there", func(context.Context) error {
		var got []string
		for _, e := range f.Events() {
			if e.ReportingController == "seven" && e.Type == corev1.EventTypeNormal {
				got = append(got, e.Reason)
			}
		}
		if slices.Sort(got); !slices.Equal(got, reasons) {
			return fmt.Errorf("their reasons are %v; want %v", got, reasons)
		}
		return nil
	})
}
