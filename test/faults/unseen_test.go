package faults_test

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/test/workload"
)

// In these tests a write has been taken, and neither an answer nor an event has told the operator.

// loseApply lets the next apply of a resource through, and keeps back its answer and the events from
// then on. Later writes with the verbs fail, since a retry would find out. await returns once it was taken.
// An object that exists must have some field: one without managedFields is read live at each retry.
func (f *fixture) loseApply(resource string, verbs ...string) (await func() (catchUp func())) {
	var begun atomic.Bool
	taken := make(chan func(), 1)
	f.Proxy.Intercept(func(r proxy.Request, forward func() int) error {
		switch {
		case r.Class != proxy.Counted || r.Resource != resource:
			return nil
		case r.Verb == "apply" && !r.DryRun && begun.CompareAndSwap(false, true):
			catchUp := f.Proxy.HoldWatches(resource)
			if code := forward(); code/100 != 2 {
				f.T.Errorf("the server answered the apply with %d", code)
			}
			taken <- catchUp
		case !begun.Load() || !slices.Contains(verbs, r.Verb):
			return nil
		}
		return apierrors.NewTimeoutError("injected", 0)
	})
	return func() func() {
		f.T.Helper()
		f.awaitUnready("injected")
		f.AwaitPass(func() { f.poke(f.app.Name) })
		f.awaitUnready("injected") // a retry has not found out
		return <-taken
	}
}

// withRole has an object that only the operator can delete.
type withRole struct {
	Check dependent.Value[*App, bool]
	Role  workload.Object[*rbacv1.ClusterRole] `dependsOn:"Check"`
}

func (f *fixture) withRole() *withRole {
	g := &withRole{Check: precondition(), Role: f.shop().Role}
	g.Role.Adopt, g.Role.When = true, whenSet("extra")
	return g
}

// restoreRole leaves a restored App and its ClusterRole, and no operator.
func (f *fixture) restoreRole() {
	f.T.Helper()
	f.converge(f.withRole())
	f.restoreBackup(savedFields, f.role())
}

// inEachTakeover runs a test for each way in which an apply can make the ClusterRole the App's.
func inEachTakeover(t *testing.T, test func(f *fixture, catchUp func())) {
	t.Helper()
	t.Parallel()
	for name, prepare := range map[string]func(*fixture){
		"created":  func(f *fixture) { f.Create(f.app) },
		"restored": (*fixture).restoreRole,
		"adopted": func(f *fixture) {
			role := f.role()
			role.Labels = map[string]string{"theirs": "yes"}
			f.Create(role, f.app)
		},
		"adopted from a primary that has gone": func(f *fixture) {
			f.converge(f.withRole())
			f.Stop()
			f.wipe()
			f.Delete(f.app)
			f.app = &App{ObjectMeta: f.Meta("b"), Spec: firstSpec()}
			f.Create(f.app)
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			prepare(f)
			await := f.loseApply("clusterroles", "apply", "patch")
			f.start(f.withRole())
			test(f, await())
		})
	}
}

// assertRoleGoesWithTheApp does not wait for the ClusterRole: once the App has gone, nothing would delete it.
func (f *fixture) assertRoleGoesWithTheApp() {
	f.T.Helper()
	f.await("the App is gone", f.isGone)
	if err := f.has(f.T.Context(), map[string]string{}); err != nil {
		f.T.Error(err)
	}
}

func TestUnseenWriteLeaksNothingOfADeletedPrimary(t *testing.T) {
	inEachTakeover(t, func(f *fixture, _ func()) {
		f.Delete(f.app)
		f.assertRoleGoesWithTheApp()
	})
}

func TestUnseenWriteLeaksNothingOfADependentThatIsOff(t *testing.T) {
	inEachTakeover(t, func(f *fixture, catchUp func()) {
		f.setValue("extra", "")
		f.awaitVerdict()
		catchUp()
		f.AwaitGone(f.role())
	})
}

func TestUnseenWriteBringsAWipedFinalizerBack(t *testing.T) {
	inEachTakeover(t, func(f *fixture, catchUp func()) {
		f.setValue("blocked", "yes")
		f.awaitVerdict()
		f.AwaitPass(f.wipe)
		f.Settle()
		f.AwaitPass(catchUp)
		f.await("the finalizer is back", func(context.Context) error {
			if !slices.Contains(read(f, f.app).Finalizers, "espalier.dev/"+f.name) {
				return fmt.Errorf("the App has %q", f.app.Finalizers)
			}
			return nil
		})
		f.Delete(f.app)
		f.assertRoleGoesWithTheApp()
	})
}

func TestUnseenPatchIsWithdrawnFromADeletedPrimarysTarget(t *testing.T) {
	f := newFixture(t)
	f.Create(&corev1.ConfigMap{ObjectMeta: f.Meta("theirs"), Data: map[string]string{"theirs": "yes"}})
	await := f.loseApply("configmaps", "apply")
	f.run(f.build(dependents{"Note": &dependent.Patch[*App, *corev1.ConfigMap]{
		Desired: func(*dependent.Scope, *App) ([]runtime.ApplyConfiguration, error) {
			return []runtime.ApplyConfiguration{corev1ac.ConfigMap("theirs", "").WithData(map[string]string{"note": "ours"})}, nil
		},
	}}))
	f.Create(f.app)
	await()
	f.Delete(f.app)
	f.await("the App is gone", f.isGone)
	if data := read(f, f.configMap("theirs")).Data; len(data) != 1 || data["theirs"] == "" {
		t.Errorf("the target has %v; want only their key", data)
	}
}

func TestRestoredObjectThatWasNeverTakenUpOutlivesThePrimary(t *testing.T) {
	f := newFixture(t)
	f.restoreRole()
	assertUntouched := f.guard(f.role())
	f.Delete(f.app)
	f.Start()
	f.await("the App is gone", f.isGone)
	assertUntouched("after the deletion")
}

func TestUnseenRetainKeepsTheNamespace(t *testing.T) {
	f := newFixture(t)
	space := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: f.Namespace + "-space"}}
	data := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: space.Name, Name: "data"}}
	f.namespaces = append(f.namespaces, space.Name)
	f.install(f.build(dependents{
		"Space": &workload.Object[*corev1.Namespace]{
			When: whenSet("extra"), Retain: never,
			Desired: func(*dependent.Scope, *App) (*corev1.Namespace, error) {
				return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: f.Namespace + "-space"}}, nil
			},
		},
		"Data": &workload.Object[*corev1.ConfigMap]{
			Retain: func(a *App) bool { return a.Spec.Values["retain"] != "" },
			Desired: func(*dependent.Scope, *App) (*corev1.ConfigMap, error) {
				return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: f.Namespace + "-space", Name: "data"}}, nil
			},
		},
	}))
	assertKept := f.keep(space, data)
	await := f.loseApply("configmaps", "apply", "patch")
	f.setValue("retain", "yes")
	await()
	f.setValue("extra", "")
	f.awaitVerdict()
	assertKept("after the Namespace was switched off")
}

func TestLaggingSuccessorDeletesWhatWasTakenUp(t *testing.T) {
	f := newFixture(t)
	f.restoreRole()
	lead, _ := f.standBy(&rbacv1.ClusterRole{}, "clusterroles")
	f.Start()
	f.awaitReady()
	f.Stop()
	f.Delete(f.app)
	lead(f.buildStruct(f.withRole()))
	f.assertRoleGoesWithTheApp()
}

// The one owner reference that the successor's cache shows is on an object that has gone.
func TestLaggingSuccessorRespectsAnOrphanDeletion(t *testing.T) {
	f := newFixture(t)
	f.converge(f.shop())
	lead, _ := f.standBy(&corev1.ConfigMap{}, "configmaps")
	f.setValue("extra", "")
	f.awaitWhole()
	assertKept := f.keep(f.secret("a-password"), f.configMap("a-blue"), f.role())
	f.Stop()
	f.Orphan(f.app)
	lead(f.buildStruct(f.shop()))
	f.await("the App is gone", f.isGone)
	f.assertOutside("delete")
	assertKept("after the orphan deletion")
}
