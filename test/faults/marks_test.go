package faults_test

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
)

// migrated has a claim that exists only because the App's state says that a task has completed.
type migrated struct {
	Migration dependent.Task[*App] `name:"Migration"`
	Data      workload.Object[*corev1.PersistentVolumeClaim]
}

func (f *fixture) migrated() *migrated {
	g := &migrated{Migration: f.migration(), Data: f.volume("a-data")}
	g.Data.When = func(a *App) (bool, error) {
		progress, err := g.Migration.Progress(a)
		return progress.Completed != "", err
	}
	return g
}

func (f *fixture) stateKey() string { return "state.espalier.dev/" + f.name }

func (f *fixture) state() string {
	f.T.Helper()
	return read(f, f.app).Annotations[f.stateKey()]
}

func (f *fixture) setState(state string) {
	f.T.Helper()
	f.Edit(f.app, func() { metav1.SetMetaDataAnnotation(&f.app.ObjectMeta, f.stateKey(), state) })
}

// wipe does to the App what kubectl replace does with the manifest that it was made from.
func (f *fixture) wipe() {
	f.T.Helper()
	f.Edit(f.app, func() { f.app.Annotations, f.app.Finalizers = nil, nil })
}

func (f *fixture) assertMarks(state string) {
	f.T.Helper()
	if got := f.state(); got != state {
		f.T.Errorf("the state is %q; want %q", got, state)
	}
	if !slices.Contains(f.app.Finalizers, "espalier.dev/"+f.name) {
		f.T.Errorf("the finalizers are %q; want ours", f.app.Finalizers)
	}
}

func TestFault43WipedMarksComeBack(t *testing.T) {
	t.Parallel()
	for name, wipe := range map[string]func(*fixture){
		"replaced":                        (*fixture).wipe,
		"replaced, and the event is lost": func(f *fixture) { f.Proxy.LoseEvents(f.wipe, "apps") },
		"given the state of another primary": func(f *fixture) {
			f.setState(`{"primary":"elsewhere/b","dependents":{"Migration":{"started":"0","completed":"0","runs":7}}}`)
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.converge(f.migrated())
			state, assertKept := f.state(), f.keep(f.claim("a-data"))
			f.Proxy.Reset()
			f.AwaitPass(func() { wipe(f) })
			f.Settle()
			f.assertOutside("migrate", "migrate 1")
			assertKept("after the wipe")
			f.assertMarks(state)
			f.assertNone("writes to anything but the App", func(r proxy.Request) bool { return r.IsWrite() && r.Resource != "apps" })
			f.awaitReady()
			f.assertNoErrorLogged()
			f.assertStaysSilent()
		})
	}
}

func TestFault43WipeDuringATaskRepeatsNothing(t *testing.T) {
	f := newFixture(t)
	g, slow := f.migrated(), f.barrier()
	run := g.Migration.Run
	g.Migration.Run = func(s *dependent.Scope, a *App, key string) error {
		if key == "2" {
			slow.wait()
		}
		return run(s, a, key)
	}
	f.converge(g)
	assertKept := f.keep(f.claim("a-data"))
	f.setVersion("2")
	slow.awaitReached()
	f.wipe()
	slow.open()
	f.awaitReady()
	f.Settle()
	f.assertOutside("migrate", "migrate 1", "migrate 2")
	assertKept("after the wipe")
	f.assertMarks(`{"primary":"` + f.Namespace + `/a","dependents":{"Migration":{"started":"2","completed":"2","runs":2}}}`)
}

func TestFault43WipedMarksComeBackWithoutAManager(t *testing.T) {
	f := newFixture(t)
	r, err := f.buildStruct(f.migrated()).ForClient(f.Client)
	f.Must(err)
	pass := func(ctx context.Context) error {
		_, err := r.Reconcile(ctx, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(f.app)})
		return errors.Join(err, f.isReady(ctx), f.Client.Get(ctx, client.ObjectKeyFromObject(f.claim("a-data")), f.claim("a-data")))
	}
	f.Create(f.app)
	f.await("the App is Ready", pass)
	state, assertKept := f.state(), f.keep(f.claim("a-data"))
	f.wipe()
	f.await("the App is Ready again", pass)
	f.assertOutside("migrate", "migrate 1")
	assertKept("after the wipe")
	f.assertMarks(state)
}

// These are how people have a task run again.
func TestFault43DeliberateResetIsRespected(t *testing.T) {
	t.Parallel()
	for name, reset := range stateResets {
		t.Run(name, func(t *testing.T) { assertResetRespected(newFixture(t), reset) })
	}
}

var stateResets = map[string]func(*fixture){
	"the entry is edited out": func(f *fixture) { f.setState(`{"primary":"` + f.Namespace + `/a","dependents":{}}`) },
	"a damaged state is removed": func(f *fixture) {
		f.setState(`{"primary":`)
		f.awaitUnready("Migration")
		f.wipe()
	},
}

func assertResetRespected(f *fixture, reset func(*fixture), options ...workflow.Option) {
	f.T.Helper()
	f.install(f.build(dependents{"Migration": new(f.migration())}, options...))
	f.AwaitPass(func() { reset(f) })
	f.awaitReady()
	f.Settle()
	f.assertOutside("migrate", "migrate 1", "migrate 1")
}

func TestFault44WipeWhileBlockedLeaksNothing(t *testing.T) {
	t.Parallel()
	for name, wipe := range map[string]func(*fixture){
		"both marks": func(f *fixture) { f.AwaitPass(f.wipe) },
		"the finalizer, while no operator runs": func(f *fixture) {
			f.Stop()
			f.Must(f.Patch(f.app, `{"metadata":{"finalizers":null}}`))
			f.AwaitPass(f.Start)
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.converge(&struct {
				Check  dependent.Value[*App, bool]
				Bucket dependent.External[*App, string]               `name:"Bucket" dependsOn:"Check"`
				Data   workload.Object[*corev1.PersistentVolumeClaim] `dependsOn:"Check"`
			}{precondition(), f.buckets.External(), f.volume("a-data")})
			f.setValue("blocked", "yes")
			f.awaitVerdict()
			wipe(f)
			f.Settle()

			f.Delete(f.app)
			f.await("the App is gone", f.isGone)
			f.assertOutside("delete", "delete a/east")
			if claim := f.claim("a-data"); !apierrors.IsNotFound(f.Client.Get(t.Context(), client.ObjectKeyFromObject(claim), claim)) {
				t.Error("the claim is leaked")
			}
		})
	}
}

func TestFault45CopiedAnnotationsLackOurState(t *testing.T) {
	f := newFixture(t)
	f.app.Annotations = map[string]string{"team": "blue"}
	f.converge(&struct {
		Migration dependent.Task[*App]                `name:"Migration"`
		Server    workload.Object[*appsv1.Deployment] `dependsOn:"Migration"`
	}{f.migration(), workload.Object[*appsv1.Deployment]{Desired: func(_ *dependent.Scope, a *App) (*appsv1.Deployment, error) {
		server := f.server()
		server.Spec.Template.Annotations = a.Annotations
		return server, nil
	}}})
	f.Restart()
	f.Settle()
	server := read(f, f.server())
	if got := server.Spec.Template.Annotations; !maps.Equal(got, map[string]string{"team": "blue"}) || server.Generation != 1 {
		t.Errorf("after a restart, the Deployment is at generation %d, and its pods have the annotations %v", server.Generation, got)
	}
}

func TestFault45ProgressIsReadableWithoutTheAnnotation(t *testing.T) {
	f := newFixture(t)
	g := &struct {
		Migration dependent.Task[*App]               `name:"Migration"`
		Config    workload.Object[*corev1.ConfigMap] `dependsOn:"Migration"`
		Value     dependent.Value[*App, bool]        `dependsOn:"Migration"`
		Backup    dependent.Task[*App]               `name:"Backup" dependsOn:"Migration"`
	}{Migration: f.migration()}
	type view struct {
		Completed  string
		Annotation bool
	}
	var (
		mu   sync.Mutex
		last = map[string]view{}
	)
	look := func(function string, a *App) error {
		progress, err := g.Migration.Progress(a)
		mu.Lock()
		defer mu.Unlock()
		last[function] = view{progress.Completed, metav1.HasAnnotation(a.ObjectMeta, f.stateKey())}
		return err
	}
	g.Config.Desired = func(_ *dependent.Scope, a *App) (*corev1.ConfigMap, error) {
		return f.configMap("a-config"), look("Desired", a)
	}
	g.Value.Compute = func(_ *dependent.Scope, a *App) (bool, error) { return true, look("Compute", a) }
	g.Backup.Key = func(_ *dependent.Scope, a *App) (string, error) { return "once", look("Key", a) }
	g.Backup.Run = func(*dependent.Scope, *App, string) error { return nil }
	f.converge(g)
	f.Restart()
	f.Stop()
	want := view{Completed: "1"}
	if !maps.Equal(last, map[string]view{"Desired": want, "Compute": want, "Key": want}) {
		t.Errorf("the functions saw %+v; want %+v for each", last, want)
	}
}

func TestFault43EmptiedStateIsAnEdit(t *testing.T) {
	t.Parallel()
	for _, state := range []string{`{}`, `{"dependents":{}}`} {
		t.Run(state, func(t *testing.T) { assertResetRespected(newFixture(t), func(f *fixture) { f.setState(state) }) })
	}
}
