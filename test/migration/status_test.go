package migration_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/harness"
	v1 "github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
	"github.com/espalier/espalier/workflow/workflowtest"
)

func byLabel(app *v1.App) (bool, error) {
	if app.Labels["paused"] == "maybe" {
		return false, errors.New("the label is neither true nor false")
	}
	return app.Labels["paused"] == "true", nil
}

func (m *move) pause(value string) {
	m.T.Helper()
	m.edit(func(app *v1.App) { app.Labels = map[string]string{"paused": value} })
}

func TestAHoldForTheWholeWorkflow(t *testing.T) {
	m := newMove(t)
	extra := versioned("extra")
	extra.When = func(app *v1.App) (bool, error) { return app.Spec.Version == "1", nil }
	declare := func(b *graph) {
		b.Group("Core", workflow.Group[*v1.App]{}).Add("Config", versioned("config"))
		b.Add("Extra", extra)
		b.Add("Cleanup", &cleanup{move: m})
	}
	m.start(m.build(func(b *graph) { declare(b); b.Add("Retired", versioned("retired")) }))
	m.Create(m.app)
	m.AwaitReady(m.app)
	m.Stop()

	untouched := func() {
		t.Helper()
		m.Settle()
		for _, name := range []string{"config", "extra", "retired"} {
			m.wantVersion(name, "1")
		}
	}
	m.pause("true")
	m.setVersion("2")
	w := m.build(declare, workflow.Hold(byLabel))
	m.start(w)
	if ready := m.AwaitUnready(m.app, "Extra: held"); ready.Reason != "Paused" {
		t.Errorf("Ready is %+v", ready)
	}
	untouched()
	m.AssertRestartIsSilent()

	if plan, err := w.Plan(t.Context(), m.Client, m.app); err != nil || !plan.Paused || len(plan.Of("Core.Config").Changes) > 0 {
		t.Errorf("the plan is %+v, %v", plan, err)
	}
	if e, err := w.Explain(t.Context(), m.Client, m.app); err != nil || !slices.Contains(e.Notes, "It is paused by the workflow's Hold.") {
		t.Errorf("the explanation is %+v, %v", e, err)
	}
	if rendering, err := w.Render(t.Context(), m.Client.Scheme(), nil, m.app); err != nil || len(rendering.Objects) != 1 {
		t.Errorf("the rendering is %+v, %v", rendering, err)
	}

	m.pause("maybe")
	m.AwaitUnready(m.app, "the label is neither true nor false")
	untouched()
	m.edit(func(app *v1.App) { app.Labels, app.Annotations = nil, map[string]string{"espalier.dev/paused": "true"} })
	m.AwaitUnready(m.app, "Extra: held")
	untouched()

	m.edit(func(app *v1.App) { app.Annotations = nil })
	m.AwaitReady(m.app)
	m.wantVersion("config", "2")
	m.AwaitGone(&corev1.ConfigMap{ObjectMeta: m.Meta("extra")}, &corev1.ConfigMap{ObjectMeta: m.Meta("retired")})

	m.pause("true")
	m.Delete(m.app)
	m.AwaitGone(m.app)
	m.wantSteps("cleanup")
}

func TestACustomObservedGeneration(t *testing.T) {
	m := newMove(t)
	check := &dependent.Value[*v1.App, bool]{Compute: func(_ *dependent.Scope, app *v1.App) (bool, error) {
		if app.Spec.Version == "bad" {
			return false, dependent.Wait("no such version")
		}
		return true, nil
	}}
	m.start(m.build(func(b *graph) { b.Add("Check", check) }, workflow.CustomObservedGeneration(), workflow.Hold(byLabel),
		workflow.Status(func(_ *dependent.Scope, app *v1.App, result workflow.Result) error {
			if result.Ready && !result.Paused {
				app.Status.ObservedGeneration = app.Generation
			}
			return nil
		})))
	want := func(generation int64) {
		t.Helper()
		if got := m.app.Status.ObservedGeneration; got != generation {
			t.Fatalf("at generation %d, observedGeneration is %d; want %d", m.app.Generation, got, generation)
		}
	}
	m.Create(m.app)
	m.AwaitReady(m.app)
	want(1)
	m.setVersion("bad")
	m.AwaitUnready(m.app)
	want(1)
	m.AssertRestartIsSilent()
	m.pause("true")
	m.upgrade("2")
	want(1)
	m.pause("false")
	m.upgrade("3")
	want(4)
}

// awaitNotes waits until the Events of a reason have these notes, each as often as it was sent.
func (m *move) awaitNotes(reason string, want ...string) {
	m.T.Helper()
	m.Await("the Events "+reason, func(context.Context) error {
		var notes []string
		for _, e := range m.Events() {
			if e.Reason == reason && e.Regarding.UID == m.app.UID {
				if notes = append(notes, e.Note); e.Series != nil {
					notes = append(notes, slices.Repeat([]string{e.Note}, int(e.Series.Count)-1)...)
				}
			}
		}
		if slices.Sort(notes); !slices.Equal(notes, want) {
			return fmt.Errorf("they say %q; want %q", notes, want)
		}
		return nil
	})
}

func (m *move) talkative() *workflow.Workflow[*v1.App] {
	login := &dependent.Object[*v1.App, *corev1.Secret]{Desired: func(s *dependent.Scope, _ *v1.App) (*corev1.Secret, error) {
		s.Eventf(corev1.EventTypeNormal, "Login", "the password is %s", "swordfish")
		return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "login"}, StringData: map[string]string{"password": "swordfish"}}, nil
	}}
	check := &dependent.Value[*v1.App, bool]{Options: dependent.Options{Volatile: true}, Compute: func(s *dependent.Scope, app *v1.App) (bool, error) {
		if app.Spec.Version == "1" {
			s.Eventf(corev1.EventTypeWarning, "Deprecated", "%s is 100%% old", app.Spec.Version)
		}
		return true, nil
	}}
	return m.build(func(b *graph) { b.Add("Login", login); b.Add("Config", versioned("config")); b.Add("Check", check) }, workflow.Status(announceChanges))
}

func announceChanges(s *dependent.Scope, _ *v1.App, result workflow.Result) error {
	for _, o := range result.Outcomes {
		for _, change := range o.Changes {
			s.Eventf(corev1.EventTypeNormal, "Changed", "%s %s", change.Action, change.Key.Name)
		}
	}
	return nil
}

func TestEventsFromAScope(t *testing.T) {
	m := newMove(t)
	w := m.talkative()
	m.Create(m.app)
	if plan, err := w.Plan(t.Context(), m.Client, m.app); err != nil || plan.Events != nil {
		t.Errorf("the plan is %+v, %v", plan, err)
	}
	m.start(w)
	m.AwaitReady(m.app)
	m.awaitNotes("Login", "the password is [hidden]")
	m.awaitNotes("Changed", "Created config", "Created login")
	m.awaitNotes("Deprecated", "1 is 100% old")

	poke := func(value string) {
		m.AwaitPass(func() { m.edit(func(app *v1.App) { app.Labels = map[string]string{"poke": value} }) })
	}
	m.Settle()
	m.Proxy.Reset()
	poke("a")
	m.AssertSilent("in a pass that calls every function")
	m.Restart()
	poke("b")
	m.AssertSilent("after a restart")

	m.upgrade("2")
	m.upgrade("1")
	m.awaitNotes("Deprecated", "1 is 100% old", "1 is 100% old")
	m.awaitNotes("Changed", "Created config", "Created login", "Updated config", "Updated config")
	m.awaitNotes("Login", "the password is [hidden]")
}

func TestARestartSendsNoEventOfADependentThatWaitsForItsTurn(t *testing.T) {
	m := newMove(t)
	check := &dependent.Value[*v1.App, bool]{Options: dependent.Options{MaxConcurrentCalls: 1}, Compute: func(s *dependent.Scope, _ *v1.App) (bool, error) {
		s.Eventf(corev1.EventTypeNormal, "Checked", "all is well")
		time.Sleep(100 * time.Millisecond) // so that the other App has to wait
		return true, nil
	}}
	other := v1.NewApp(m.Namespace, "b")
	m.Create(m.app, other)
	m.start(m.build(func(b *graph) { b.Add("Check", check) }))
	m.AwaitReady(m.app)
	m.AwaitReady(other)
	m.awaitNotes("Checked", "all is well")
	m.AssertRestartIsSilent()
}

func TestEventsInTheKit(t *testing.T) {
	m := &move{Fixture: &harness.Fixture{T: t}}
	app := v1.NewApp("shop", "web")
	k := workflowtest.New(t, m.talkative(), v1.NewScheme(), app)
	k.Converge()
	k.Edit(func(app *v1.App) { app.Spec.Version = "1" })
	want := []workflow.Event{
		{Dependent: "Check", Type: "Warning", Reason: "Deprecated", Note: "1 is 100% old"},
		{Dependent: "Status hook", Type: "Normal", Reason: "Changed", Note: "Updated config"},
	}
	if diff := cmp.Diff(want, k.Converge().Events); diff != "" {
		t.Errorf("Events (-want +got):\n%s", diff)
	}
	if again := k.Pass().Events; again != nil {
		t.Errorf("a quiet pass sent %v", again)
	}

	for want, event := range map[string][2]string{`has the type "Info"`: {"Info", "Fine"}, "reason of its Event has 0 bytes": {"Normal", ""}} {
		w := m.build(func(b *graph) {
			b.Add("Check", &dependent.Value[*v1.App, bool]{Compute: func(s *dependent.Scope, _ *v1.App) (bool, error) {
				s.Eventf(event[0], event[1], "text")
				return true, nil
			}})
		})
		if err := workflowtest.New(t, w, v1.NewScheme(), app).Pass().Err(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("the pass gave %v; want %s", err, want)
		}
	}
}

func TestTheHookSeesTheChangesOfAPassThatAnEditCutShort(t *testing.T) {
	m := newMove(t)
	config, label := versioned("config"), m.migration(nil)
	label.Run = func(_ *dependent.Scope, app *v1.App, _ string) error {
		return m.Patch(app.DeepCopy(), `{"metadata":{"labels":{"edited":"true"}}}`)
	}
	m.start(m.build(func(b *graph) { b.Add("Config", config); b.Add("Label", label).DependsOn(config) }, workflow.Status(announceChanges)))
	m.Create(m.app)
	m.AwaitReady(m.app)
	m.awaitNotes("Changed", "Created config", "Ran 1")
}
