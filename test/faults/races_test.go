package faults_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/test/workload"
)

// single is the smallest graph.
type single struct {
	Config workload.Object[*corev1.ConfigMap]
}

func (f *fixture) awaitVersion(name, want string) {
	f.T.Helper()
	f.await(name+" holds version "+want, func(ctx context.Context) error {
		config := f.configMap(name)
		err := f.Client.Get(ctx, client.ObjectKeyFromObject(config), config)
		if err == nil && config.Data["version"] != want {
			return fmt.Errorf("it holds %v", config.Data)
		}
		return err
	})
}

// inBackground runs work until the test ends, or until stop.
func (f *fixture) inBackground(work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(f.T.Context())
	var running sync.WaitGroup
	running.Go(func() { work(ctx) })
	stop = func() { cancel(); running.Wait() }
	f.T.Cleanup(stop)
	return stop
}

func TestFault01LaggingWatchRepeatsNoWrite(t *testing.T) {
	t.Parallel()
	for name, resources := range map[string][]string{
		"everything lags": nil, "the primary lags": {"apps"}, "the dependents lag": {"configmaps", "secrets", "clusterroles"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.Proxy.LagWatches(2*time.Second, resources...)
			f.start(f.shop())
			// Passes that no memo shields, while the cache is behind.
			app := f.app.Name
			stop := f.inBackground(func(ctx context.Context) {
				wait.UntilWithContext(ctx, func(context.Context) { f.poke(app) }, 100*time.Millisecond)
			})
			f.liveWholeLife()
			stop()
			f.Settle()

			writes := map[string]int{}
			for _, r := range f.Proxy.Requests().Writes() {
				if r.Resource != "apps" || r.Subresource != "" {
					writes[r.Verb+" "+r.Name]++
				}
			}
			role := f.role().Name
			if diff := cmp.Diff(map[string]int{
				"apply a-password": 1, "apply a-blue": 1, "apply a-green": 1, "apply a-extra": 1, "apply " + role: 2,
				"delete a-password": 1, "delete a-blue": 1, "delete a-green": 1, "delete a-extra": 1, "delete " + role: 1,
				"update a": 2, // its status, once for each generation
			}, writes); diff != "" {
				t.Errorf("writes (-want +got):\n%s\n%v", diff, f.Proxy.Requests().Writes())
			}
			if diff := cmp.Diff([]string{"migrate 1", "migrate 2"}, f.outsideWrites("migrate")); diff != "" {
				t.Errorf("migrations (-want +got):\n%s", diff)
			}
			if diff := cmp.Diff([]string{"delete a/east", "delete a/west"}, f.outsideWrites("delete")); diff != "" {
				t.Errorf("buckets deleted (-want +got):\n%s", diff)
			}
			f.assertNone("writes that were refused", func(r proxy.Request) bool { return r.IsWrite() && r.Code >= http.StatusBadRequest })
			f.assertNoErrorLogged()
		})
	}
}

func TestFault01ConflictWithUnseenEditIsNoError(t *testing.T) {
	f := newFixture(t)
	f.converge(f.shop())
	defer f.Proxy.HoldWatches("configmaps")()
	release := f.Proxy.HoldWatches("apps")
	f.Must(f.Patch(f.configMap("a-blue"), `{"metadata":{"labels":{"seen":"no"}}}`))
	f.editSpec(secondSpec)
	// The operator is to learn of the new spec, and not of the edit after it.
	edited := f.once(func(r proxy.Request) bool { return r.IsWrite() && r.Resource == "apps" }, func(func() int) {
		f.check(f.Patch(&App{ObjectMeta: metav1.ObjectMeta{Namespace: f.Namespace, Name: "a"}}, `{"metadata":{"labels":{"seen":"no"}}}`))
	})
	release()
	f.await("a write to the App", edited)
	f.awaitWhole()

	conflicts := f.Proxy.Requests().Where(func(r proxy.Request) bool { return r.Code == http.StatusConflict })
	if len(conflicts.For("apps")) == 0 || len(conflicts.For("configmaps")) == 0 {
		t.Errorf("want a conflict for the App and one for the old ConfigMap, got:\n%v", conflicts)
	}
	if f.app.Labels["seen"] != "no" {
		t.Errorf("the App's new label was lost: %v", f.app.Labels)
	}
	f.assertNoErrorLogged()
}

func TestFault02ChangeAroundStatusWriteGetsItsPass(t *testing.T) {
	t.Parallel()
	for _, moment := range []string{"before", "after"} {
		for name, test := range map[string]struct {
			change func(*fixture, *App) error
			await  func(*fixture)
		}{
			"spec edited": {
				func(f *fixture, a *App) error { return f.Patch(a, `{"spec":{"version":"2"}}`) },
				(*fixture).awaitWhole,
			},
			"primary deleted": {
				func(f *fixture, a *App) error { return f.Client.Delete(f.T.Context(), a) },
				(*fixture).awaitNothingLeft,
			},
			"primary paused": { // which leaves the generation as it is
				func(f *fixture, a *App) error {
					return f.Patch(a, `{"metadata":{"annotations":{"espalier.dev/paused":"true"}}}`)
				},
				func(f *fixture) {
					f.await("status says Paused", func(ctx context.Context) error {
						if c := read(f, f.app).Status.Conditions; len(c) == 0 || c[0].Reason != "Paused" {
							return fmt.Errorf("it says %+v", c)
						}
						return nil
					})
				},
			},
		} {
			t.Run(name+" just "+moment, func(t *testing.T) {
				f := newFixture(t)
				app := f.app.DeepCopy()
				changed := f.once(isStatusWrite, func(forward func() int) {
					if moment == "after" {
						forward()
					}
					f.check(test.change(f, app))
				})
				f.start(f.shop())
				f.Create(f.app)
				f.await("a status write", changed)
				test.await(f)
				f.assertNoErrorLogged()
			})
		}
	}
}

func TestFault03EditAroundApplyIsRepaired(t *testing.T) {
	t.Parallel()
	edit := func(f *fixture, c *corev1.ConfigMap) error { return f.Patch(c, `{"data":{"version":"theirs"}}`) }
	remove := func(f *fixture, c *corev1.ConfigMap) error { return f.Client.Delete(f.T.Context(), c) }
	for name, test := range map[string]struct {
		creating, before bool
		meddle           func(*fixture, *corev1.ConfigMap) error
	}{
		"edited before an update":  {before: true, meddle: edit},
		"deleted before an update": {before: true, meddle: remove},
		"edited after an update":   {meddle: edit},
		"deleted after an update":  {meddle: remove},
		"edited after creation":    {creating: true, meddle: edit},
		"deleted after creation":   {creating: true, meddle: remove},
	} {
		for _, order := range []string{"events first", "response first"} {
			t.Run(name+", "+order, func(t *testing.T) {
				f := newFixture(t)
				graph := &single{versioned("config")}
				if test.creating {
					f.start(graph)
				} else {
					f.converge(graph)
				}
				release := func() {}
				meddled := f.once(func(r proxy.Request) bool { return r.Verb == "apply" }, func(forward func() int) {
					if order == "response first" {
						release = f.Proxy.HoldWatches("configmaps")
					}
					if !test.before {
						forward()
					}
					f.check(test.meddle(f, f.configMap("a-config")))
					forward()
					if order == "events first" {
						f.check(f.cacheCatchesUp())
					}
				})
				if test.creating {
					f.Create(f.app)
				} else {
					f.editSpec(secondSpec)
				}
				f.await("an apply", meddled)
				f.awaitReady()
				release()
				f.awaitVersion("a-config", f.app.Spec.Version)
				f.assertStaysSilent()
				f.assertNoErrorLogged()
			})
		}
	}
}

// cacheCatchesUp returns when the operator's cache has had every ConfigMap event so far.
func (f *fixture) cacheCatchesUp() error {
	marker := f.configMap("marker")
	if err := f.Client.Create(f.T.Context(), marker); err != nil {
		return err
	}
	return wait.PollUntilContextCancel(f.T.Context(), 10*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		return (*f.cache.Load()).Get(ctx, client.ObjectKeyFromObject(marker), marker) == nil, nil
	})
}

func TestFault04ChangesMissedByTheWatchAreRepaired(t *testing.T) {
	t.Parallel()
	deleteAndEdit := func(f *fixture) {
		f.Delete(f.configMap("a-extra"))
		f.Must(f.Patch(f.configMap("a-blue"), `{"data":{"version":"theirs"}}`))
		f.Must(f.Patch(f.role(), `{"rules":null}`))
	}
	for name, test := range map[string]struct {
		mode   cacheMode
		missed func(*fixture)
	}{
		"one deleted and others edited": {whole, deleteAndEdit},
		"the same in a narrowed cache":  {narrowed, deleteAndEdit},
		"the spec edited":               {whole, func(f *fixture) { f.editSpec(secondSpec) }},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.mode = test.mode
			f.converge(f.shop())
			if f.Proxy.LoseEvents(func() { test.missed(f) }) == 0 {
				t.Fatal("no watch was open")
			}
			f.awaitWhole()
			f.assertStaysSilent()
		})
	}

	t.Run("an object's whole life", func(t *testing.T) {
		f := newFixture(t)
		f.app.Spec.Values["extra"] = ""
		f.converge(f.shop())
		f.Proxy.LoseEvents(func() {
			f.editSpec(func(spec *workload.AppSpec) { spec.Values["extra"] = "on" })
			f.awaitWhole()
			f.Delete(f.configMap("a-extra"))
		}, "configmaps")
		f.awaitWhole()
	})
}

func TestFault05StrippedLabelIsPutBack(t *testing.T) {
	t.Parallel()
	const labels, allMarks = `{"metadata":{"labels":null}}`, `{"metadata":{"labels":null,"annotations":null}}`
	config := func(f *fixture) client.Object { return f.configMap("a-blue") }
	password := func(f *fixture) client.Object { return f.secret("a-password") }
	role := func(f *fixture) client.Object { return f.role() }
	for name, test := range map[string]struct {
		object  func(*fixture) client.Object
		patch   string
		stopped bool
	}{
		"ConfigMap":                             {config, labels, false},
		"ConfigMap, annotations too":            {config, allMarks, false},
		"ConfigMap, annotations too, overnight": {config, allMarks, true},
		"create-once Secret":                    {password, labels, false},
		"create-once Secret, overnight":         {password, labels, true},
		"ClusterRole":                           {role, labels, false},
		"ClusterRole, annotations too":          {role, allMarks, false},
		"ClusterRole, overnight":                {role, labels, true},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.mode = narrowed
			f.converge(f.shop())
			before := read(f, test.object(f))
			if test.stopped {
				f.Stop()
			}
			f.Proxy.Reset()
			f.Must(f.Patch(test.object(f), test.patch))
			if test.stopped {
				f.Start()
			}
			f.await("the labels are back", func(context.Context) error {
				if diff := cmp.Diff(before.GetLabels(), read(f, test.object(f)).GetLabels()); diff != "" {
					return errors.New(diff)
				}
				return nil
			})
			f.awaitWhole()
			if after := read(f, test.object(f)); after.GetUID() != before.GetUID() {
				t.Errorf("its UID went from %s to %s", before.GetUID(), after.GetUID())
			}
			f.assertNone("a delete", isDelete)
			f.assertNoErrorLogged()
			f.assertStaysSilent()
			f.Delete(f.app)
			f.awaitNothingLeft()
		})
	}
}

func TestFault06RecreatedPrimaryStartsAfresh(t *testing.T) {
	t.Parallel()
	for name, around := range map[string]func(*fixture, func()){
		"the deletion is seen": func(_ *fixture, replace func()) { replace() },
		"the deletion is lost": func(f *fixture, replace func()) { f.Proxy.LoseEvents(replace, "apps") },
		"the operator is down": func(f *fixture, replace func()) { f.Stop(); replace(); f.Start() },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			var first types.UID
			var identify sync.Once
			f.start(&struct {
				Config    workload.Object[*corev1.ConfigMap]
				Password  workload.Object[*corev1.Secret]
				Migration dependent.Task[*App] `name:"Migration"`
				Licence   dependent.Value[*App, bool]
			}{versioned("config"), generatedPassword(), f.migration(), dependent.Value[*App, bool]{
				Compute: func(_ *dependent.Scope, a *App) (bool, error) {
					if identify.Do(func() { first = a.UID }); a.UID == first {
						return false, reconcile.TerminalError(errors.New("not for the first"))
					}
					return true, nil
				},
			}})
			second := f.app.DeepCopy()
			f.Create(f.app)
			f.awaitUnready("not for the first")
			leftover, password := f.configMap("a-config"), read(f, f.secret("a-password"))
			f.Must(f.Patch(leftover, `{"metadata":{"finalizers":["example.com/slow"]}}`))
			f.Settle()

			around(f, func() {
				f.Delete(f.app)
				f.AwaitGone(f.app)
				f.Create(second)
			})
			f.app = second
			if ready := f.awaitUnready("Config", "earlier App"); ready.Reason != "Converging" {
				t.Errorf("while the leftover lasts, Ready is %+v; want it to be waiting", ready)
			}
			if owner := metav1.GetControllerOf(read(f, f.configMap("a-config"))); owner.UID == second.UID {
				t.Error("the leftover was taken over")
			}

			f.Must(f.Patch(f.configMap("a-config"), `{"metadata":{"finalizers":null}}`))
			f.awaitReady()
			for before, after := range map[client.Object]client.Object{leftover: f.configMap("a-config"), password: f.secret("a-password")} {
				if read(f, after).GetUID() == before.GetUID() || !metav1.IsControlledBy(after, second) {
					t.Errorf("%s is not the second App's own: %+v", after.GetName(), after)
				}
			}
			if diff := cmp.Diff([]string{"migrate 1", "migrate 1"}, f.outsideWrites("migrate")); diff != "" {
				t.Errorf("migrations (-want +got):\n%s", diff)
			}
			f.assertNone("a delete", isDelete)
		})
	}
}

func TestCacheWithoutManagedFields(t *testing.T) {
	t.Parallel()
	t.Run("a whole life", func(t *testing.T) {
		f := newFixture(t)
		f.mode = stripped
		f.start(f.shop())
		f.liveWholeLife()
		f.assertNoErrorLogged()
	})
	t.Run("drift is repaired", func(t *testing.T) {
		f := newFixture(t)
		f.mode = stripped
		f.converge(f.shop())
		f.assertStaysSilent()
		f.Must(f.Patch(f.configMap("a-blue"), `{"data":{"version":"theirs"}}`))
		f.Must(f.Patch(f.role(), `{"rules":null}`))
		f.awaitWhole()
		f.assertStaysSilent()
	})
	t.Run("a restart costs one apply for each object", func(t *testing.T) {
		f := newFixture(t)
		f.mode = stripped
		f.converge(f.shop())
		assertUntouched := f.guard(f.app, f.configMap("a-blue"), f.configMap("a-extra"), f.secret("a-password"), f.role())
		f.Restart()
		f.Settle()
		if writes := f.Proxy.Requests().Writes(); len(writes) > 3 {
			t.Errorf("for three objects that may be updated, it sent:\n%v", writes)
		}
		assertUntouched("after a restart")
		f.assertStaysSilent()
	})
}
