package faults_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
)

// withEachLag runs a test for each choice of watches that fall behind when it calls lag.
func withEachLag(t *testing.T, test func(f *fixture, lag func() (catchUp func()))) {
	t.Helper()
	t.Parallel()
	for name, resources := range map[string][]string{
		"no watch lags": nil, "the primary lags": {"apps"}, "both lag": {"apps", "configmaps"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			test(f, func() func() {
				if resources == nil {
					return func() {}
				}
				return f.Proxy.HoldWatches(resources...)
			})
		})
	}
}

// orphanAt orphans the App's objects while a pass stands at the barrier, and lets everything run its course.
func (f *fixture) orphanAt(b *barrier, lag func() (catchUp func())) {
	f.T.Helper()
	b.awaitReached()
	catchUp := lag()
	f.Orphan(f.app)
	b.open()
	f.Settle()
	catchUp()
	f.await("the App is gone", f.isGone)
	f.Settle()
}

func TestFault39OrphanedSetStaysThoughItIsBeingUpdated(t *testing.T) {
	withEachLag(t, func(f *fixture, lag func() func()) {
		f.app.Spec.Replicas = 40
		f.install(f.build(dependents{"Members": new(members())}))
		assertKept := f.keep(f.members()...)
		applying := f.barrier()
		f.Proxy.Intercept(func(r proxy.Request, _ func() int) error {
			if r.IsWrite() && r.Resource == "configmaps" {
				applying.wait()
			}
			return nil
		})
		f.setVersion("2")
		f.orphanAt(applying, lag)
		assertKept("after the orphan deletion")
		f.assertNoErrorLogged()
	})
}

func TestFault39OrphanDeletionWhileNoOperatorRuns(t *testing.T) {
	inEachMode(t, func(t *testing.T, f *fixture) {
		f.converge(f.shop())
		assertKept := f.keep(f.secret("a-password"), f.configMap("a-blue"), f.configMap("a-extra"), f.role())
		f.Stop()
		f.Orphan(f.app)
		f.Start()
		f.await("the App is gone", f.isGone)
		f.Settle()
		f.assertOutside("delete")
		assertKept("after the orphan deletion")
	})
}

func TestFault40OrphanDeletionDuringSlowDesired(t *testing.T) {
	withEachLag(t, func(f *fixture, lag func() func()) {
		slow, config := f.barrier(), versioned("config")
		desired := config.Desired
		config.Desired = func(s *dependent.Scope, a *App) (*corev1.ConfigMap, error) {
			if a.Spec.Version == "2" {
				slow.wait()
			}
			return desired(s, a)
		}
		f.converge(&single{config})
		assertKept := f.keep(f.configMap("a-config"))
		f.setVersion("2")
		f.orphanAt(slow, lag)
		assertKept("after the orphan deletion")
	})
}

func TestFault40OrphanDeletionDuringSlowBeforeRemove(t *testing.T) {
	withEachLag(t, func(f *fixture, lag func() func()) {
		slow, extra := f.barrier(), versioned("extra")
		extra.When = whenSet("extra")
		extra.BeforeRemove = func(*dependent.Scope, *App, *corev1.ConfigMap) error {
			slow.wait()
			return nil
		}
		f.install(f.build(dependents{"Config": new(versioned("config")), "Extra": &extra}))
		assertKept := f.keep(f.configMap("a-config"), f.configMap("a-extra"))
		f.setValue("extra", "")
		f.orphanAt(slow, lag)
		assertKept("after the orphan deletion")
	})
}

func TestFault42LaggingReplicaDeletesNothing(t *testing.T) {
	t.Parallel()
	for name, graph := range map[string]func(*fixture) dependents{
		"a claim is switched on": func(f *fixture) dependents {
			volume := f.volume("a-data")
			volume.When = whenSet("data")
			return dependents{"Data": &volume}
		},
		"a set gains a claim": func(f *fixture) dependents {
			return dependents{"Data": &dependent.Set[*App, *corev1.PersistentVolumeClaim]{
				Retain: never,
				Desired: func(_ *dependent.Scope, a *App) ([]*corev1.PersistentVolumeClaim, error) {
					all := []*corev1.PersistentVolumeClaim{f.claim("a-first")}
					if a.Spec.Values["data"] != "" {
						all = append(all, f.claim("a-data"))
					}
					return all, nil
				},
			}}
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.install(f.build(graph(f)))
			catchUp := f.Proxy.HoldWatches("apps")
			showClaims := f.Proxy.HoldWatches("persistentvolumeclaims")
			other := harness.Run(t, f.Cluster, f.Namespace, f.build(graph(f)))
			f.setValue("data", "on")
			f.awaitReady()
			other.Stop()
			assertKept := f.keep(f.claim("a-data"))

			f.AwaitPass(showClaims)
			f.Settle()
			assertKept("while the watch lags")
			catchUp()
			f.awaitReady()
			f.Settle()
			f.assertNone("a delete", isDelete)
			f.assertNoErrorLogged()
		})
	}
}

// lever is a kind of one's own that does nothing but report its removal.
type lever struct {
	when   func(*App) (bool, error)
	remove func() error
}

func (l *lever) Declare(*dependent.Site) (dependent.Declaration[*App], error) {
	return dependent.Declaration[*App]{When: l.when}, nil
}
func (l *lever) Converge(*dependent.Scope, *App) error { return nil }
func (l *lever) Inspect(*dependent.Scope, *App) error  { return nil }
func (l *lever) Remove(*dependent.Scope, *App) error   { return l.remove() }

func TestFault42RevertedSwitchOffRemovesNothing(t *testing.T) {
	t.Parallel()
	slowWhen := func(slow *barrier) func(*App) (bool, error) {
		return func(a *App) (bool, error) {
			if a.Spec.Values["extra"] == "" {
				slow.wait()
			}
			return whenSet("extra")(a)
		}
	}
	for name, declare := range map[string]func(*fixture, *barrier) dependent.Dependent[*App]{
		"an object": func(_ *fixture, slow *barrier) dependent.Dependent[*App] {
			extra := versioned("extra")
			extra.When = slowWhen(slow)
			return &extra
		},
		"an object, during its BeforeRemove": func(_ *fixture, slow *barrier) dependent.Dependent[*App] {
			extra := versioned("extra")
			extra.When = whenSet("extra")
			extra.BeforeRemove = func(*dependent.Scope, *App, *corev1.ConfigMap) error {
				slow.wait()
				return nil
			}
			return &extra
		},
		"an External": func(f *fixture, slow *barrier) dependent.Dependent[*App] {
			external := f.buckets.External()
			external.When = slowWhen(slow)
			return &external
		},
		"a running Task": func(f *fixture, slow *barrier) dependent.Dependent[*App] {
			task := f.migration()
			task.When = slowWhen(slow)
			task.Run = func(*dependent.Scope, *App, string) error { return dependent.Wait("under way") }
			task.Undo = func(*dependent.Scope, *App, string) error { return f.writeOutside("delete by Undo", func() {}) }
			return &task
		},
		"a kind of one's own": func(f *fixture, slow *barrier) dependent.Dependent[*App] {
			return &lever{when: slowWhen(slow), remove: func() error { return f.writeOutside("delete by Remove", func() {}) }}
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.backoff.First = time.Second // so that the Task's polls leave room to settle
			slow := f.barrier()
			f.run(f.build(dependents{"Extra": declare(f, slow)}))
			f.Create(f.app)
			f.awaitVerdict()

			f.setValue("extra", "")
			slow.awaitReached()
			catchUp := f.Proxy.HoldWatches("apps")
			f.setValue("extra", "on")
			slow.open()
			f.Settle()
			catchUp()
			f.awaitVerdict()
			f.assertNone("a delete", isDelete)
			f.assertOutside("delete")
			f.assertNoErrorLogged()
		})
	}
}

func TestFault42OneReadServesAShrinkingSet(t *testing.T) {
	f := newFixture(t)
	f.app.Spec.Replicas = 40
	f.install(f.build(dependents{"Members": new(members())}))
	surplus := f.members()[2:]
	f.Proxy.Reset()
	f.setReplicas(2)
	f.AwaitGone(surplus...)
	f.awaitReady()
	f.Settle()
	f.assertReadsAppOnce()
}

func TestFault56CreationStopsWithThePrimary(t *testing.T) {
	t.Parallel()
	for name, options := range map[string][]workflow.Option{"it has gone": nil, "our finalizer holds it": {workflow.OrderedDeletion()}} {
		t.Run(name, func(t *testing.T) {
			// The limit leaves room for the writes that are in flight.
			const size, before, limit = 400, 10, 100
			f := newFixture(t)
			f.app.Spec.Replicas = size
			midway := f.barrier()
			var writes atomic.Int32
			f.Proxy.Intercept(func(r proxy.Request, _ func() int) error {
				if r.IsWrite() && r.Resource == "configmaps" && writes.Add(1) > before {
					midway.wait()
				}
				return nil
			})
			f.run(f.build(dependents{"Members": new(members())}, options...))
			f.Create(f.app)
			midway.awaitReached()
			f.Delete(f.app)
			f.await("the operator's watch shows the deletion", func(ctx context.Context) error {
				var app App
				if err := (*f.cache.Load()).Get(ctx, client.ObjectKeyFromObject(f.app), &app); err != nil || app.DeletionTimestamp != nil {
					return client.IgnoreNotFound(err)
				}
				return errors.New("it does not")
			})
			midway.open()
			f.await("the App is gone", f.isGone)
			f.Settle()
			if created := len(f.Proxy.Requests().Where(isCreation)); created > limit {
				t.Errorf("%d of %d objects were created, though the App was deleted after %d", created, size, before)
			}
			f.assertNoErrorLogged()
		})
	}
}

// An object that an earlier build gave no owner reference is no trace of --cascade=orphan.
func TestFault39OrdinaryDeletionAfterARollbackIsNoOrphaning(t *testing.T) {
	t.Parallel()
	for _, when := range []string{"blocked", "no operator runs"} {
		t.Run(when, func(t *testing.T) {
			f := newFixture(t)
			build := func(options ...workflow.Option) *workflow.Workflow[*App] {
				return f.buildStruct(&struct {
					Check  dependent.Value[*App, bool]
					Config workload.Object[*corev1.ConfigMap] `dependsOn:"Check"`
					Bucket dependent.External[*App, string]   `name:"Bucket"`
				}{precondition(), versioned("config"), f.buckets.External()}, options...)
			}
			f.install(build(workflow.OrderedDeletion()))
			f.Stop()
			if when == "blocked" {
				f.setValue("blocked", "yes")
				f.deploy(build())
				f.Delete(f.app)
			} else {
				f.Delete(f.app)
				f.deploy(build())
			}
			f.await("the App is gone", f.isGone)
			f.assertOutside("delete", "delete a/east")
		})
	}
}

// valued adds a Remove to a Value.
type valued struct {
	dependent.Value[*App, bool]
	removed atomic.Int32
}

func (v *valued) Remove(*dependent.Scope, *App) error {
	v.removed.Add(1)
	return nil
}

func TestFault42OverriddenRemoveWaitsForALiveRead(t *testing.T) {
	f := newFixture(t)
	v := &valued{Value: precondition()}
	v.When = whenSet("extra")
	r, err := f.build(dependents{"Value": v}).ForClient(f.Client)
	f.Must(err)
	f.Create(f.app)
	_, err = r.Run(t.Context(), f.app)
	f.Must(err)
	f.setValue("extra", "")
	stale := f.app.DeepCopyObject().(*App)
	f.setValue("extra", "on")
	_, err = r.Run(t.Context(), stale)
	f.Must(err)
	if v.removed.Load() > 0 {
		t.Error("Remove ran for a spec that is out of date")
	}
}

// draining overrides Remove, to do something slow before the built-in one.
type draining struct {
	workload.Object[*corev1.ConfigMap]
	drain func()
	done  func(error)
}

func (d *draining) Remove(s *dependent.Scope, a *App) error {
	d.drain()
	err := d.Object.Remove(s, a)
	if d.done != nil {
		d.done(err)
	}
	return err
}

func TestFault40SwitchOnDuringAnOverriddenRemove(t *testing.T) {
	f := newFixture(t)
	d := &draining{Object: versioned("config")}
	d.When = whenSet("extra")
	d.drain = func() { f.check(f.Patch(f.app.DeepCopyObject().(*App), `{"spec":{"values":{"extra":"on"}}}`)) }
	r, err := f.build(dependents{"Config": d}).ForClient(f.Client)
	f.Must(err)
	f.Create(f.app)
	_, err = r.Run(t.Context(), f.app)
	f.Must(err)
	assertKept := f.keep(f.configMap("a-config"))
	f.setValue("extra", "")
	_, err = r.Run(t.Context(), f.app)
	f.Must(err)
	assertKept("after it was switched on again during the drain")
}
