package migration_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/harness"
	v1 "github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
	"github.com/espalier/espalier/workflow/workflowtest"
)

func inStatus(_ *dependent.Scope, app *v1.App) (string, error) {
	return app.Status.Values["migrated"], nil
}

func (m *move) migration(done func(*dependent.Scope, *v1.App) (string, error)) *task {
	return &task{
		AlreadyDone: done,
		Key:         func(_ *dependent.Scope, app *v1.App) (string, error) { return app.Spec.Version, nil },
		Run:         func(_ *dependent.Scope, _ *v1.App, key string) error { m.note(key); return nil },
	}
}

func (m *move) withTask(t *task) *workflow.Workflow[*v1.App] {
	return m.build(func(b *graph) { b.Add("Migrate", t) })
}

// startMigrated hands over an App that the earlier operator has migrated to version 1.
func (m *move) startMigrated(w *workflow.Workflow[*v1.App]) {
	m.Create(m.app)
	m.reportAsEarlier("1")
	m.start(w)
}

func (m *move) upgrade(version string) {
	m.T.Helper()
	m.setVersion(version)
	m.AwaitReady(m.app)
}

func TestATaskStartsAsDoneAndRunsForLaterKeys(t *testing.T) {
	m := newMove(t)
	m.startMigrated(m.withTask(m.migration(inStatus)))
	m.AwaitReady(m.app)
	m.wantSteps()
	const stored = `"Migrate":{"started":"1","completed":"1","alreadyDone":"1"}`
	if state := m.app.Annotations["state.espalier.dev/app"]; !strings.Contains(state, stored) {
		t.Errorf("the state is %s; want %s in it", state, stored)
	}
	m.upgrade("2")
	m.AssertRestartIsSilent()
	m.upgrade("1") // which the status still names
	m.wantSteps("2", "1")
}

func TestAnAnswerThatFollowsTheSpecSkipsNothingLater(t *testing.T) {
	m := newMove(t)
	m.startMigrated(m.withTask(m.migration(func(_ *dependent.Scope, app *v1.App) (string, error) { return app.Spec.Version, nil })))
	m.AwaitReady(m.app)
	m.upgrade("2")
	m.Stop()
	m.setVersion("3")
	m.Start()
	m.AwaitReady(m.app)
	m.Stop()
	m.setVersion("4")
	m.app.Status = v1.AppStatus{ObservedGeneration: -1} // as after a restore
	m.Must(m.Client.Status().Update(t.Context(), m.app))
	m.Start()
	m.AwaitReady(m.app)
	m.wantSteps("2", "3", "4")
}

func TestASecondTakeover(t *testing.T) {
	for name, c := range map[string]struct {
		rollback func(*move)
		want     []string
	}{
		"a later key was completed":      {func(m *move) { m.setVersion("3"); m.reportAsEarlier("3") }, []string{"2"}},
		"a later key was only asked for": {func(m *move) { m.setVersion("3"); m.reportAsEarlier("2") }, []string{"2", "3"}},
		"the answer is as it was": {func(m *move) {
			m.edit(func(app *v1.App) { app.Spec.Replicas++ })
			m.reportAsEarlier("1")
		}, []string{"2"}},
		"the spec went back afterwards": {func(m *move) { m.setVersion("3"); m.reportAsEarlier("3"); m.setVersion("2") }, []string{"2", "2"}},
		"only the conditions show it": {func(m *move) {
			m.setVersion("3")
			m.app.Status = v1.AppStatus{Values: map[string]string{"migrated": "3"}}
			m.Must(m.Client.Status().Update(m.T.Context(), m.app))
		}, []string{"2"}},
		"only the field manager shows it": {func(m *move) {
			m.setVersion("3")
			m.Await("the times of managedFields move on", func(context.Context) error {
				for _, entry := range m.app.ManagedFields {
					if time.Since(entry.Time.Time) < time.Second {
						return errors.New("it is the same second")
					}
				}
				return nil
			})
			m.app.Status.Values["migrated"] = "3"
			m.Must(m.Client.Status().Update(m.T.Context(), m.app, client.FieldOwner("manager")))
		}, []string{"2"}},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMove(t)
			m.startMigrated(m.withTask(m.migration(inStatus)))
			m.AwaitReady(m.app)
			m.upgrade("2")
			m.Stop()
			c.rollback(m)
			m.Start()
			m.AwaitReady(m.app)
			m.wantSteps(c.want...)
		})
	}
}

func TestARunThatTheEarlierOperatorFinishedIsNotUndone(t *testing.T) {
	m := newMove(t)
	migrate := m.migration(inStatus)
	migrate.Run = func(*dependent.Scope, *v1.App, string) error { return dependent.Wait("copying") }
	migrate.Undo = func(_ *dependent.Scope, _ *v1.App, key string) error { m.note("undo " + key); return nil }
	m.startMigrated(m.withTask(migrate))
	m.setVersion("2")
	m.AwaitUnready(m.app, "copying")
	m.Stop()
	m.setVersion("3")
	m.reportAsEarlier("3")
	m.Start()
	m.AwaitReady(m.app)
	m.wantSteps()
}

func TestSwitchesSeeWhatWasAlreadyDoneInTheFirstPass(t *testing.T) {
	for _, name := range []string{"running", "paused", "held", "off", "blocked"} {
		t.Run(name, func(t *testing.T) {
			m := newMove(t)
			migrate, bootstrap := m.migration(inStatus), versioned("bootstrap")
			pending := func(app *v1.App) (bool, error) {
				progress, err := migrate.Progress(app)
				return !progress.Done("1"), err
			}
			bootstrap.When = pending
			migrate.Hold = func(*v1.App) (bool, error) { return name == "held", nil }
			migrate.When = func(*v1.App) (bool, error) { return name != "off", nil }
			gate := &dependent.Value[*v1.App, bool]{Compute: func(*dependent.Scope, *v1.App) (bool, error) {
				if name == "blocked" {
					return false, dependent.Wait("not yet")
				}
				return true, nil
			}}
			if name == "paused" {
				m.app.Annotations = map[string]string{"espalier.dev/paused": "true"}
			}
			m.startMigrated(m.build(func(b *graph) {
				b.Add("Gate", gate)
				b.Add("Bootstrap", bootstrap)
				b.Add("Migrate", migrate).DependsOn(gate)
			}, workflow.Hold(pending)))
			if name == "blocked" {
				m.AwaitUnready(m.app, "Gate")
			} else {
				m.AwaitReady(m.app)
			}
			if isPending, err := pending(m.app); isPending || err != nil {
				t.Errorf("the stored progress gives %v, %v", isPending, err)
			}
			m.Settle()
			if writes := m.Proxy.Requests().Writes(); len(writes) != 2 {
				t.Errorf("want one write of the state and one of the status, got\n%v", writes)
			}
			m.wantSteps()
		})
	}
}

func TestRetainSeesWhatWasAlreadyDoneForADeletedPrimary(t *testing.T) {
	m := newMove(t)
	migrate := m.migration(inStatus)
	data := &cleanup{move: m, retain: func(app *v1.App) bool {
		progress, err := migrate.Progress(app)
		return err != nil || progress.Completed != ""
	}}
	m.app.Finalizers = []string{earlierFinalizer}
	m.Create(m.app)
	m.reportAsEarlier("1")
	m.Delete(m.app)
	m.start(m.build(func(b *graph) { b.Add("Data", data); b.Add("Migrate", migrate) }, workflow.Finalizer(earlierFinalizer)))
	m.AwaitGone(m.app)
	m.wantSteps()
}

func TestAlreadyDoneReadsAncestorsAsTheyWereFound(t *testing.T) {
	for name, c := range map[string]struct {
		earlier string // the version in the earlier operator's ConfigMap
		want    []string
	}{"new": {"", []string{"1"}}, "done": {"1", nil}, "behind": {"0", []string{"1"}}} {
		t.Run(name, func(t *testing.T) {
			m := newMove(t)
			base, config := versioned("base"), versioned("config")
			desired := config.Desired
			config.Desired = func(s *dependent.Scope, app *v1.App) (*corev1.ConfigMap, error) {
				base.Get(s)
				return desired(s, app)
			}
			migrate := m.migration(func(s *dependent.Scope, _ *v1.App) (string, error) {
				if found, exists := config.Lookup(s); exists {
					return found.Data["version"], nil
				}
				return "", nil
			})
			m.Create(m.app)
			if c.earlier != "" {
				m.createAsEarlier("base", c.earlier)
				m.createAsEarlier("config", c.earlier)
			}
			m.start(m.build(func(b *graph) {
				b.Add("Migrate", migrate).DependsOn(config)
				b.Add("Config", config).DependsOn(base)
				b.Add("Base", base)
			}))
			m.AwaitReady(m.app)
			m.wantSteps(c.want...)
			m.wantVersion("config", "1")
		})
	}
}

func TestAlreadyDoneWaitsForAnAncestorThatCannotBeRead(t *testing.T) {
	m := newMove(t)
	var broken atomic.Bool
	broken.Store(true)
	shards := &dependent.Set[*v1.App, *corev1.ConfigMap]{Desired: func(*dependent.Scope, *v1.App) ([]*corev1.ConfigMap, error) {
		if broken.Load() {
			return nil, errors.New("no names")
		}
		return []*corev1.ConfigMap{{ObjectMeta: m.Meta("old")}, {ObjectMeta: m.Meta("new")}}, nil
	}}
	migrate := m.migration(func(s *dependent.Scope, _ *v1.App) (string, error) {
		if found, _ := shards.Lookup(s); len(found) == 1 {
			return found[0].Data["version"], nil
		}
		return "", nil
	})
	m.Create(m.app)
	m.createAsEarlier("old", "1")
	m.start(m.build(func(b *graph) { b.Add("Shards", shards); b.Add("Migrate", migrate).DependsOn(shards) }))
	m.AwaitUnready(m.app, "reading Shards: no names")
	broken.Store(false)
	m.AwaitReady(m.app)
	m.wantSteps()
}

func TestASecretIsHiddenBeforeItIsTakenOver(t *testing.T) {
	for _, reader := range []string{"AlreadyDone", "Desired"} {
		t.Run(reader, func(t *testing.T) {
			m := newMove(t)
			login := &dependent.Object[*v1.App, *corev1.Secret]{}
			login.Desired = func(s *dependent.Scope, _ *v1.App) (*corev1.Secret, error) {
				if found, exists := login.Current(s); exists && reader == "Desired" {
					return nil, fmt.Errorf("cannot use %s", found.Data["password"])
				}
				return &corev1.Secret{ObjectMeta: m.Meta("login")}, nil
			}
			migrate := m.migration(func(s *dependent.Scope, _ *v1.App) (string, error) {
				if found, exists := login.Lookup(s); exists && reader == "AlreadyDone" {
					return "", fmt.Errorf("cannot use %s", found.Data["password"])
				}
				return "", nil
			})
			m.Create(m.app)
			earlier := &corev1.Secret{ObjectMeta: m.Meta("login"), StringData: map[string]string{"password": "swordfish"}}
			earlier.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(m.app, v1.GroupVersion.WithKind("App"))}
			m.Create(earlier)
			m.start(m.build(func(b *graph) { b.Add("Login", login); b.Add("Migrate", migrate).DependsOn(login) }))
			if ready := m.AwaitUnready(m.app, "cannot use"); !strings.Contains(ready.Message, "cannot use [hidden]") {
				t.Errorf("Ready says %s", ready.Message)
			}
		})
	}
}

func (m *move) createAsEarlier(name, version string) {
	m.T.Helper()
	obj := &corev1.ConfigMap{ObjectMeta: m.Meta(name), Data: map[string]string{"version": version}}
	obj.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(m.app, v1.GroupVersion.WithKind("App"))}
	m.Must(m.Client.Create(m.T.Context(), obj, client.FieldOwner("manager")))
}

func TestEverythingIsHeldUntilAlreadyDoneAnswers(t *testing.T) {
	m := newMove(t)
	var broken atomic.Bool
	broken.Store(true)
	migrate := m.migration(func(s *dependent.Scope, app *v1.App) (string, error) {
		if broken.Load() {
			return "", errors.New("no answer")
		}
		return inStatus(s, app)
	})
	hook := workflow.Status(func(_ *dependent.Scope, app *v1.App, _ workflow.Result) error {
		progress, err := migrate.Progress(app)
		app.Status.Values = map[string]string{"migrated": progress.Completed}
		return err
	})
	m.startMigrated(m.build(func(b *graph) { b.Add("Config", versioned("config")); b.Add("Migrate", migrate) }, hook))
	const message = "Migrate: everything is held until its AlreadyDone answers: no answer"
	m.AwaitUnready(m.app, message)
	m.wantVersion("config", "")
	broken.Store(false)
	m.AwaitReady(m.app)

	// At a second takeover, the question is still owed after a restart.
	m.Stop()
	m.setVersion("2")
	m.reportAsEarlier("2")
	broken.Store(true)
	m.Start()
	m.AwaitUnready(m.app, message)
	m.wantVersion("config", "1")
	m.Stop()
	broken.Store(false)
	m.Start()
	m.AwaitReady(m.app)
	m.wantVersion("config", "2")
	m.wantSteps()
}

func TestAlreadyDoneInAPlanAnExplanationARenderingAndTheKit(t *testing.T) {
	m := newMove(t)
	migrate, bootstrap := m.migration(inStatus), versioned("bootstrap")
	bootstrap.When = func(app *v1.App) (bool, error) {
		progress, err := migrate.Progress(app)
		return progress.Completed == "", err
	}
	w := m.build(func(b *graph) { b.Add("Bootstrap", bootstrap); b.Add("Migrate", migrate) })
	m.Create(m.app)
	m.reportAsEarlier("1")

	plan, err := w.Plan(t.Context(), m.Client, m.app)
	m.Must(err)
	explanation, err := w.Explain(t.Context(), m.Client, m.app)
	m.Must(err)
	for _, o := range append(plan.Outcomes, explanation.Outcomes...) {
		if len(o.Changes) > 0 || !o.Settled {
			t.Errorf("%+v has work", o)
		}
	}
	if before := m.app.ResourceVersion; harness.Read(m.Fixture, m.app).ResourceVersion != before {
		t.Error("a dry run wrote to the primary")
	}
	rendering, err := w.Render(t.Context(), m.Client.Scheme(), nil, m.app)
	if err != nil || len(rendering.Objects) != 1 {
		t.Errorf("the rendering is %+v, %v; want what a new primary gets", rendering, err)
	}

	app := v1.NewApp("shop", "web")
	app.Status.Values = map[string]string{"migrated": app.Spec.Version}
	k := workflowtest.New(t, w, m.Client.Scheme(), app)
	k.Converge().WantWrites()
	k.Edit(func(app *v1.App) { app.Spec.Version = "3" })
	k.Converge().WantWrites("run Migrate 3")
}
