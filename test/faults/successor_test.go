package faults_test

import (
	"bytes"
	"errors"
	"sync/atomic"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/workflow"
	"github.com/espalier/espalier/workflow/schedule"
)

// standBy starts a replica that fills its cache of one kind, and then hears no more of it until catchUp.
func (f *fixture) standBy(kind client.Object, resource string) (lead func(*workflow.Workflow[*App], ...proxy.Hook), catchUp func()) {
	f.T.Helper()
	var mgr manager.Manager
	standby := harness.Start(f.T, f.Cluster, harness.Config{Namespaces: f.namespaces, Setup: func(m manager.Manager) error {
		mgr = m
		_, err := m.GetCache().GetInformer(f.T.Context(), kind)
		return err
	}})
	mgr.GetCache().WaitForCacheSync(f.T.Context())
	return func(w *workflow.Workflow[*App], hooks ...proxy.Hook) {
		f.T.Helper()
		for _, hook := range hooks {
			standby.Proxy.Intercept(hook)
		}
		f.Operator, f.Proxy = standby, standby.Proxy
		f.AwaitPass(func() { f.Must(w.SetupWithManager(mgr, workflow.Schedule(schedule.Options[*App]{Backoff: f.backoff}))) })
	}, standby.Proxy.HoldWatches(resource)
}

// handOverAfter lets a standby miss what happens meanwhile, and then take over. Its first
// requests for the App fail, so it has to be careful for more than one pass.
func (f *fixture) handOverAfter(w *workflow.Workflow[*App], meanwhile func()) {
	f.T.Helper()
	lead, catchUp := f.standBy(&App{}, "apps")
	meanwhile()
	f.Stop()

	var requests atomic.Int32
	lead(w, func(r proxy.Request, _ func() int) error {
		if r.Class == proxy.Counted && r.Resource == "apps" && requests.Add(1) <= 4 {
			return errors.New("injected")
		}
		return nil
	})
	f.Settle()
	catchUp()
	f.Settle()
}

func TestLaggingSuccessorDoesNotMakeADeletedThingAgain(t *testing.T) {
	f := newFixture(t)
	f.converge(f.shop())
	f.handOverAfter(f.buildStruct(f.shop()), func() {
		f.setValue("bucket", "west")
		f.awaitReady()
	})
	f.assertOutside("create", "create a/east", "create a/west")
}

func TestLaggingSuccessorLeavesNothingOfADeletedPrimary(t *testing.T) {
	f := newFixture(t)
	f.converge(f.shop())
	f.handOverAfter(f.buildStruct(f.shop()), func() {
		f.Delete(f.app)
		f.await("the App is gone", f.isGone)
	})
	f.assertOutside("create", "create a/east")
	f.assertNone("a ClusterRole", func(r proxy.Request) bool { return isCreation(r) && r.Resource == "clusterroles" })
}

func TestLaggingSuccessorDoesNotResumeACompletedTask(t *testing.T) {
	f := newFixture(t)
	var mayComplete atomic.Bool
	build := func() *workflow.Workflow[*App] {
		task := f.migration()
		run := task.Run
		task.Run = func(s *dependent.Scope, a *App, key string) error {
			if !mayComplete.Load() {
				return dependent.Wait("under way")
			}
			return run(s, a, key)
		}
		return f.build(dependents{"Migration": &task})
	}
	f.run(build())
	f.Create(f.app)
	f.awaitUnready("under way")
	f.handOverAfter(build(), func() {
		mayComplete.Store(true)
		f.awaitReady()
	})
	f.assertOutside("migrate", "migrate 1")
}

func TestSuccessorThatCannotListYetRespectsAnOrphanDeletion(t *testing.T) {
	f := newFixture(t)
	f.converge(f.shop())
	assertKept := f.keep(f.secret("a-password"), f.configMap("a-blue"), f.role())
	f.Stop()
	f.Orphan(f.app)
	mend := f.Proxy.Intercept(func(r proxy.Request, _ func() int) error {
		if r.Class == proxy.AccessCheck && (bytes.Contains(r.Body, []byte("secrets")) || bytes.Contains(r.Body, []byte("configmaps"))) {
			return errors.New("injected")
		}
		return nil
	})
	f.Start()
	f.awaitUnready("injected")
	mend()
	f.await("the App is gone", f.isGone)
	f.assertOutside("delete")
	assertKept("after the orphan deletion")
}
