package scenarios_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
)

// annotating is a workflow that puts an App's settings, as annotations, on the ServiceAccounts in its value "on".
func annotating(t *testing.T, name string, options ...workflow.Option) *workflow.Workflow[*App] {
	b := workflow.New[*App](name, options...)
	b.Add("Note", &dependent.Patch[*App, *corev1.ServiceAccount]{
		When:     func(app *App) (bool, error) { return !app.Spec.DashboardsOff, nil },
		Optional: func(app *App) bool { return app.Spec.Values["optional"] != "" },
		Desired: func(_ *Scope, app *App) (patches []runtime.ApplyConfiguration, _ error) {
			for name := range strings.FieldsSeq(app.Spec.Values["on"]) {
				patches = append(patches, corev1ac.ServiceAccount(name, "").WithAnnotations(app.Spec.Settings))
			}
			return patches, nil
		},
	})
	w, err := b.Build()
	harness.Must(t, err)
	return w
}

// patching is a namespace with the user's ServiceAccount "sa", and an operator that annotates it.
type patching struct {
	*harness.Fixture
	w       *workflow.Workflow[*App]
	account *corev1.ServiceAccount
}

func newPatching(t *testing.T) *patching {
	t.Parallel()
	p := &patching{Fixture: harness.New(t, shared.Get(t))}
	p.w, p.account = annotating(t, p.Namespace), p.createAccount("sa", "user=theirs")
	return p
}

func (p *patching) start(options func(manager.Options) manager.Options) {
	p.StartOperator(harness.Config{Options: options, Setup: func(mgr manager.Manager) error { return p.w.SetupWithManager(mgr) }})
}

func pairs(text string) map[string]string {
	all := map[string]string{}
	for pair := range strings.FieldsSeq(text) {
		key, value, _ := strings.Cut(pair, "=")
		all[key] = value
	}
	return all
}

func (p *patching) createAccount(name, annotations string) *corev1.ServiceAccount {
	account := &corev1.ServiceAccount{ObjectMeta: p.Meta(name)}
	account.Annotations = pairs(annotations)
	p.Create(account)
	return account
}

func (p *patching) createApp(name, annotations string) *App {
	app := &App{ObjectMeta: p.Meta(name), Spec: workload.AppSpec{Settings: pairs(annotations), Values: map[string]string{"on": "sa"}}}
	p.Create(app)
	return app
}

func (p *patching) readyApp(name, annotations string) *App {
	app := p.createApp(name, annotations)
	p.AwaitReady(app)
	return app
}

func (p *patching) deleteApp(app *App) {
	p.Delete(app)
	p.AwaitGone(app)
}

func (p *patching) check(account *corev1.ServiceAccount, annotations string) error {
	live := harness.Read(p.Fixture, &corev1.ServiceAccount{ObjectMeta: p.Meta(account.Name)})
	if diff := cmp.Diff(pairs(annotations), live.Annotations, cmpopts.EquateEmpty()); diff != "" {
		return fmt.Errorf("the annotations of %s (-want +got):\n%s", account.Name, diff)
	}
	if live.UID != account.UID || len(live.Labels)+len(live.OwnerReferences) > 0 {
		return fmt.Errorf("it has been replaced or marked: %+v", live.ObjectMeta)
	}
	return nil
}

func (p *patching) has(annotations string) {
	p.T.Helper()
	p.Must(p.check(p.account, annotations))
}

func (p *patching) await(annotations string) {
	p.T.Helper()
	p.Await("the annotations", func(context.Context) error { return p.check(p.account, annotations) })
}

func (p *patching) annotate(key, value string) {
	p.T.Helper()
	p.Must(p.Patch(&corev1.ServiceAccount{ObjectMeta: p.Meta("sa")}, fmt.Sprintf(`{"metadata":{"annotations":{%q:%s}}}`, key, value)))
}

func TestTwoPrimariesPatchOneServiceAccount(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"whole", "narrowed", "stripped"} {
		t.Run(kind, func(t *testing.T) {
			p := newPatching(t)
			p.start(func(o manager.Options) manager.Options {
				switch kind {
				case "stripped":
					o.Cache.DefaultTransform = cache.TransformStripManagedFields()
				case "narrowed":
					b := workflow.New[*App]("owner")
					b.Add("Own", &workload.Object[*corev1.ServiceAccount]{Desired: func(*Scope, *App) (*corev1.ServiceAccount, error) { return nil, nil }})
					owner, err := b.Build()
					p.Must(err)
					o = workflow.Narrow(o, owner, p.w)
				}
				return o
			})
			a, b := p.readyApp("a", "a=1"), p.readyApp("b", "b=2")
			p.has("user=theirs a=1 b=2")

			p.annotate("a", `"edited"`)
			p.await("user=theirs a=1 b=2")
			p.AwaitEvent(a, "DriftRepaired", "metadata.annotations.a was changed by other")
			p.annotate("b", "null")
			p.await("user=theirs a=1 b=2")

			p.Settle()
			p.Restart()
			if kind != "stripped" {
				p.AssertSilent("after a restart")
			} else if p.Settle(); len(p.Proxy.Requests().Counted()) != 2 || len(p.Proxy.Requests().Writes()) > 0 {
				t.Errorf("want one read for each App; got %v", p.Proxy.Requests().Counted())
			}

			p.deleteApp(a)
			p.has("user=theirs b=2")
			p.deleteApp(b)
			p.has("user=theirs")
			if managers := harness.Read(p.Fixture, p.account).ManagedFields; len(managers) != 1 {
				t.Errorf("want only the user's manager; got %+v", managers)
			}
		})
	}
}

func TestAPatchCostsADryRunAndAnApply(t *testing.T) {
	p := newPatching(t)
	p.start(nil)
	costs := func(what string, want ...string) {
		t.Helper()
		p.Settle()
		var got []string
		for _, r := range p.Proxy.Reset().Counted() {
			got = append(got, fmt.Sprintf("%s%s %t", r.Resource, r.Subresource, r.IsWrite()))
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("the requests for %s, and whether they write (-want +got):\n%s", what, diff)
		}
	}
	app := p.readyApp("a", "a=1")
	// The primary gets the finalizer, the field as pending, and the field as added.
	costs("the first", "serviceaccounts false", "apps true", "apps true", "serviceaccounts true", "apps true", "appsstatus true")
	p.Edit(app, func() { app.Spec.Settings["a"] = "2" })
	p.AwaitReady(app)
	costs("another value", "serviceaccounts false", "serviceaccounts true", "appsstatus true")
	p.AwaitPass(func() { p.annotate("user", `"again"`) })
	costs("an edit by the user")
}

func TestAPatchFollowsItsTargets(t *testing.T) {
	p := newPatching(t)
	p.start(nil)
	app := p.readyApp("a", "a=1 user=ours")

	p.Edit(app, func() { app.Spec.Values["on"] = "sa later" })
	p.AwaitUnready(app, "Note: ServiceAccount "+p.Namespace+"/later: it does not exist")
	later := p.createAccount("later", "")
	p.AwaitReady(app)
	p.Must(p.check(later, "a=1 user=ours"))

	p.Delete(later)
	p.AwaitUnready(app, "later: it does not exist")
	p.Edit(app, func() { app.Spec.Values["optional"] = "yes" })
	p.AwaitReady(app)
	later = p.createAccount("later", "a=theirs")
	p.Await("the new one", func(context.Context) error { return p.check(later, "a=1 user=ours") })

	p.Stop()
	p.Edit(app, func() { app.Spec.Values["on"] = "sa" })
	p.Start()
	p.AwaitReady(app)
	p.Must(p.check(later, "a=1")) // on this one, that is the field that was there before

	p.Edit(app, func() { app.Spec.DashboardsOff = true })
	p.AwaitReady(app)
	p.has("user=ours")
	if len(app.Annotations) > 0 {
		t.Errorf("the App still has %v", app.Annotations)
	}
}

func TestAPatchNeverCreatesItsTarget(t *testing.T) {
	p := newPatching(t)
	p.Proxy.Intercept(func(r proxy.Request, _ func() int) error {
		if r.IsWrite() && r.Resource == "serviceaccounts" {
			return client.IgnoreNotFound(p.Client.Delete(t.Context(), p.account))
		}
		return nil
	})
	p.start(nil)
	p.AwaitUnready(p.createApp("a", "a=1"), "sa: it does not exist")
	p.AwaitGone(p.account)
}

func TestAPatchIsStoredBeforeItIsWritten(t *testing.T) {
	p := newPatching(t)
	var writes atomic.Int32
	lift := p.Proxy.Intercept(func(r proxy.Request, _ func() int) error {
		if r.IsWrite() && r.Resource == "apps" && r.Subresource == "" && writes.Add(1) > 1 { // the first is the finalizer
			return apierrors.NewBadRequest("refused")
		}
		return nil
	})
	p.start(nil)
	app := p.createApp("a", "a=1")
	p.AwaitUnready(app, "refused")
	p.has("user=theirs")

	lift()
	p.Proxy.Intercept(func(r proxy.Request, forward func() int) error {
		if r.Verb == "apply" && r.IsWrite() && r.Resource == "serviceaccounts" {
			forward()
			p.Proxy.Cut()
			return proxy.ErrDisconnect
		}
		return nil
	})
	p.await("user=theirs a=1")
	p.Stop()
	p.Delete(app)
	p.Proxy.Restore()
	p.Start()
	p.AwaitGone(app)
	p.has("user=theirs")
}

func TestTwoPatchesOfOneField(t *testing.T) {
	p := newPatching(t)
	p.start(nil)
	first, same := p.readyApp("first", "key=1 user=ours"), p.readyApp("same", "key=1 user=ours")
	second := p.createApp("second", "key=2")
	p.AwaitUnready(second, "metadata.annotations.key is set to another value by espalier-patch/"+p.Namespace+"/")
	p.deleteApp(first)
	p.AwaitUnready(second, "/same/Note/")
	p.has("user=ours key=1")
	p.Settle()
	p.Proxy.Reset()
	p.AssertSilent("while it is refused")

	p.deleteApp(same)
	p.AwaitReady(second)
	p.has("user=ours key=2")
	p.deleteApp(second)
	p.has("user=ours")
}

func TestAPatchThatIsRevertedIsContested(t *testing.T) {
	p := newPatching(t)
	p.start(nil)
	app := p.readyApp("a", "a=1")
	for range 4 {
		p.annotate("a", `"reverted"`)
		p.await("user=theirs a=1")
	}
	p.annotate("a", `"reverted"`)
	p.AwaitEvent(app, "Contested", "metadata.annotations.a was changed by other, again and again")
}

func TestAPatchUnderAnAdministrator(t *testing.T) {
	t.Parallel()
	t.Run("the primary is replaced", func(t *testing.T) {
		p := newPatching(t)
		p.start(nil)
		app := p.readyApp("a", "a=1")
		p.Edit(app, func() { app.Annotations, app.Finalizers = nil, nil })
		p.Await("the marks", func(context.Context) error {
			if harness.Read(p.Fixture, app); len(app.Finalizers) == 0 || len(app.Annotations) == 0 {
				return fmt.Errorf("it has %+v", app.ObjectMeta)
			}
			return nil
		})
		p.deleteApp(app)
		p.has("user=theirs")
	})
	t.Run("the target loses its managers", func(t *testing.T) {
		p := newPatching(t)
		p.start(nil)
		app := p.readyApp("a", "a=1 user=ours")
		p.AwaitPass(func() { p.Must(p.Patch(p.account, `{"metadata":{"managedFields":[{}]}}`)) })
		p.Settle()
		p.deleteApp(app)
		p.has("user=ours")
	})
	t.Run("the primary is deleted with its dependents orphaned", func(t *testing.T) {
		p := newPatching(t)
		p.start(nil)
		app := p.readyApp("a", "a=1")
		p.Delete(app, client.PropagationPolicy(metav1.DeletePropagationOrphan))
		p.AwaitGone(app)
		p.has("user=theirs a=1")
	})
	t.Run("the primary is paused", func(t *testing.T) {
		p := newPatching(t)
		p.start(nil)
		app := p.readyApp("a", "a=1")
		p.Edit(app, func() { app.Annotations["espalier.dev/paused"], app.Spec.Settings["a"] = "true", "2" })
		p.AwaitCondition(app, "Ready", metav1.ConditionTrue, "held for Note")
		p.Edit(app, func() { app.Spec.DashboardsOff = true })
		p.AwaitUnready(app, "held; to be removed")
		p.has("user=theirs a=1")
	})
	t.Run("the workflow is renamed", func(t *testing.T) {
		p := newPatching(t)
		p.start(nil)
		app := p.readyApp("a", "a=1")
		p.Stop()
		p.w = annotating(t, "renamed", workflow.PreviousManagers(p.Namespace))
		p.Start()
		p.Edit(app, func() { app.Spec.Settings["a"] = "2" })
		p.await("user=theirs a=2")
		p.deleteApp(app)
		p.has("user=theirs")
	})
	t.Run("a rollback lacks the patch", func(t *testing.T) {
		p := newPatching(t)
		p.start(nil)
		app := p.readyApp("a", "a=1")
		p.Stop()
		b := workflow.New[*App](p.Namespace)
		b.Add("Other", &dependent.Value[*App, int]{Compute: func(*Scope, *App) (int, error) { return 0, nil }})
		var err error
		p.w, err = b.Build()
		p.Must(err)
		p.Start()
		p.deleteApp(app)
		p.AwaitEvent(app, "LeftBehind", "this build has no such Patch: its fields on ServiceAccount "+p.Namespace+"/sa")
	})
}

func TestAPatchWorksWithItsRulesAlone(t *testing.T) {
	p := newPatching(t)
	rules, err := p.w.Rules(p.Client.Scheme(), p.Client.RESTMapper())
	p.Must(err)
	for _, rule := range rules {
		if rule.Resources[0] == "serviceaccounts" || rule.Resources[len(rule.Resources)-1] == "serviceaccounts" {
			if want := []string{"get", "list", "patch", "watch"}; !cmp.Equal(rule.Verbs, want) {
				t.Errorf("it asks for %v, want %v", rule.Verbs, want)
			}
		}
	}
	p.Proxy = harness.StartProxy(t, p.Cluster.User(t, rules...))
	p.start(nil)
	app := p.readyApp("a", "a=1")
	p.has("user=theirs a=1")
	p.deleteApp(app)
	p.has("user=theirs")
}

func TestAPatchInPlanExplainAndRender(t *testing.T) {
	p := newPatching(t)
	c, err := client.New(p.Proxy.Config(), client.Options{Scheme: workload.NewScheme()})
	p.Must(err)
	planned := func(app *App, want string) {
		t.Helper()
		plan, err := p.w.Plan(t.Context(), c, app)
		p.Must(err)
		var lines []string
		for _, change := range plan.Of("Note").Changes {
			for line := range strings.Lines(change.Diff) {
				if line[0] == '+' || line[0] == '-' {
					lines = append(lines, strings.Join(strings.Fields(line), " "))
				}
			}
		}
		if got := strings.TrimSpace(strings.Join(lines, "\n") + plan.Of("Note").Reason); !strings.HasPrefix(got, want) || want == "" && got != "" {
			t.Errorf("the plan is %q, want %q", got, want)
		}
	}
	app := p.createApp("a", "a=one")
	planned(app, "+ a: one")
	if writes := p.Proxy.Reset().Writes(); len(writes) > 0 {
		t.Errorf("a plan wrote %v", writes)
	}
	explanation, err := p.w.Explain(t.Context(), c, app)
	p.Must(err)
	if want := "the operator has yet to update ServiceAccount " + p.Namespace + "/sa"; len(explanation.Causes) != 1 || explanation.Causes[0].Reason != want {
		t.Errorf("the causes are %+v, want %q", explanation.Causes, want)
	}
	if others := p.Proxy.Reset().Counted().Where(func(r proxy.Request) bool { return r.Verb != "get" }); len(others) > 0 {
		t.Errorf("an explanation sent %v", others)
	}
	rendering, err := p.w.Render(t.Context(), c.Scheme(), nil, app)
	p.Must(err)
	if len(rendering.Objects) != 1 || len(rendering.Missing) > 0 || !cmp.Equal(rendering.Objects[0].GetAnnotations(), pairs("a=one")) {
		t.Errorf("the rendering is %+v", rendering)
	}

	p.start(nil)
	p.AwaitReady(app)
	planned(app, "")
	planned(&App{ObjectMeta: p.Meta("b"), Spec: workload.AppSpec{Settings: pairs("a=two"), Values: app.Spec.Values}},
		"ServiceAccount "+p.Namespace+"/sa: metadata.annotations.a is set to another value")
	app.Spec.Settings = pairs("b=two")
	planned(app, "- a: one\n+ b: two")
	app.Spec.DashboardsOff = true
	planned(app, "- a: one")
	p.has("user=theirs a=one")
}

func TestAPlanPatchesWhatItWouldCreate(t *testing.T) {
	p := newPatching(t)
	own := &workload.Object[*corev1.ServiceAccount]{Desired: func(*Scope, *App) (*corev1.ServiceAccount, error) {
		return &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "own", Annotations: pairs("own=1")}}, nil
	}}
	note := &dependent.Patch[*App, *corev1.ServiceAccount]{Desired: func(*Scope, *App) ([]runtime.ApplyConfiguration, error) {
		return []runtime.ApplyConfiguration{corev1ac.ServiceAccount("own", "").WithAnnotations(pairs("a=2"))}, nil
	}}
	b := workflow.New[*App](p.Namespace)
	b.Add("Own", own)
	b.Add("Note", note).DependsOn(own)
	b.Add("Check", &dependent.Value[*App, bool]{Compute: func(s *Scope, _ *App) (bool, error) {
		if got := note.Get(s)[0].Annotations; got["own"] != "1" || got["a"] != "2" {
			return false, fmt.Errorf("it reads %v", got)
		}
		return true, nil
	}}).DependsOn(note)
	w, err := b.Build()
	p.Must(err)
	app := p.createApp("a", "")
	plan, err := w.Plan(t.Context(), p.Client, app)
	if p.Must(err); !plan.Ready {
		t.Error(plan.Message())
	}
	p.w = w
	p.start(nil)
	p.AwaitReady(app)
	p.AssertRestartIsSilent()
}

func TestAPatchStopsAtTheFirstTimeouts(t *testing.T) {
	p := newPatching(t)
	app := p.createApp("a", "a=1")
	p.Edit(app, func() { app.Spec.Values["on"] = "a b c d e f" })
	for name := range strings.FieldsSeq(app.Spec.Values["on"]) {
		p.createAccount(name, "")
	}
	p.Proxy.Intercept(func(r proxy.Request, _ func() int) error {
		if r.Verb == "apply" {
			return apierrors.NewInternalError(context.DeadlineExceeded)
		}
		return nil
	})
	c, err := client.New(p.Proxy.Config(), client.Options{Scheme: workload.NewScheme()})
	p.Must(err)
	passes, err := p.w.ForClient(c)
	p.Must(err)
	result, err := passes.Run(t.Context(), app)
	p.Must(err)
	applies := p.Proxy.Requests().Where(func(r proxy.Request) bool { return r.Verb == "apply" })
	if len(applies) != 3 || !strings.Contains(result.Message(), "so the rest wait for the next try") {
		t.Errorf("after %d applies it says %q", len(applies), result.Message())
	}
}

func TestOnlyAnApplyThatArrivesAddsAField(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		arrives bool // otherwise the user sets the field just then
		answer  error
		left    string
	}{
		"it meets a conflict": {left: "user=theirs a=1"},
		"it fails":            {answer: errors.New("not now"), left: "user=theirs a=1"},
		"its answer is lost":  {arrives: true, answer: errors.New("not now"), left: "user=theirs"},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPatching(t)
			var done atomic.Bool
			p.Proxy.Intercept(func(r proxy.Request, forward func() int) error {
				if !r.IsWrite() || r.Resource != "serviceaccounts" || done.Swap(true) {
					return nil
				} else if tc.arrives {
					forward()
					return tc.answer
				}
				return errors.Join(p.Patch(p.account.DeepCopy(), `{"metadata":{"annotations":{"a":"theirs"}}}`), tc.answer)
			})
			p.start(nil)
			p.deleteApp(p.readyApp("a", "a=1 b=2"))
			p.has(tc.left)
		})
	}
}
