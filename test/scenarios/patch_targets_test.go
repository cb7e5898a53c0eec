package scenarios_test

import (
	"context"
	"fmt"
	"maps"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
	"github.com/espalier/espalier/workflow/workflowtest"
)

// targetOf returns an object with the content in text, which is named "it" unless that says otherwise.
func targetOf(t *testing.T, kind schema.GroupVersionKind, namespace, text string) *unstructured.Unstructured {
	obj := &unstructured.Unstructured{}
	harness.Must(t, yaml.Unmarshal([]byte(text), &obj.Object))
	obj.SetGroupVersionKind(kind)
	if obj.SetNamespace(namespace); obj.GetName() == "" {
		obj.SetName("it")
	}
	return obj
}

// yamlPatching is a workflow that patches one object with the App's value "patch".
func yamlPatching[T client.Object](t *testing.T, kind schema.GroupVersionKind) *workflow.Workflow[*App] {
	patch := &dependent.Patch[*App, T]{Desired: func(_ *Scope, app *App) ([]runtime.ApplyConfiguration, error) {
		return []runtime.ApplyConfiguration{client.ApplyConfigurationFromUnstructured(targetOf(t, kind, "", app.Spec.Values["patch"]))}, nil
	}}
	if _, untyped := client.Object(*new(T)).(*unstructured.Unstructured); untyped {
		patch.Kind = kind
	}
	b := workflow.New[*App]("yaml")
	b.Add("It", patch)
	w, err := b.Build()
	harness.Must(t, err)
	return w
}

// newYAMLPatching runs that workflow beside the user's object "it".
func newYAMLPatching(t *testing.T, kind schema.GroupVersionKind, content string) (*patching, *unstructured.Unstructured) {
	p := newPatching(t)
	target := targetOf(t, kind, p.Namespace, content)
	p.Create(target)
	p.w = yamlPatching[*unstructured.Unstructured](t, kind)
	p.start(nil)
	return p, target
}

func (p *patching) readyWith(name, patch string) *App {
	app := &App{ObjectMeta: p.Meta(name), Spec: workload.AppSpec{Values: map[string]string{"patch": patch}}}
	p.Create(app)
	p.AwaitReady(app)
	return app
}

var configMapKind = corev1.SchemeGroupVersion.WithKind("ConfigMap")

func TestAPatchTakesItsFinalizerOffATerminatingTarget(t *testing.T) {
	p, target := newYAMLPatching(t, configMapKind, `{}`)
	app := p.readyWith("a", `{metadata: {finalizers: [example.com/in-use]}, data: {a: a}}`)
	p.Delete(target)
	p.Edit(app, func() { app.Spec.Values["patch"] = `metadata: {finalizers: [example.com/in-use, example.com/more]}` })
	p.AwaitUnready(app, "it is terminating, held by example.com/in-use")
	p.Edit(app, func() { app.Spec.Values["patch"] = `data: {a: a}` })
	p.AwaitGone(target)
	p.AwaitUnready(app, "it does not exist")
}

func TestPatchesChangeAFieldThatTheyShare(t *testing.T) {
	t.Parallel()
	t.Run("both change it", func(t *testing.T) {
		p := newPatching(t)
		p.start(nil)
		a, b := p.readyApp("a", "key=1 user=1 a=1"), p.readyApp("b", "key=1 user=1")
		p.Edit(a, func() { a.Spec.Settings = pairs("key=2 user=2 a=1") })
		p.AwaitUnready(a, "is set to another value by espalier-patch/"+p.Namespace+"/b/")
		p.has("key=1 user=1 a=1")
		p.Settle()
		p.Restart()
		if p.Settle(); len(p.Proxy.Requests().Writes()) > 0 {
			t.Errorf("a restart wrote %v", p.Proxy.Requests().Writes())
		}
		p.Edit(b, func() { b.Spec.Settings = pairs("key=2 user=2") })
		p.AwaitReady(b)
		p.AwaitReady(a)
		p.has("key=2 user=2 a=1")
		p.deleteApp(b)
		p.deleteApp(a)
		p.has("user=2")
	})
	t.Run("one changes a required field, and the other goes", func(t *testing.T) {
		p := newPatching(t)
		deployment := usersDeployment()
		deployment.Namespace, p.w = p.Namespace, podPatching(t)
		p.Create(deployment)
		p.start(nil)
		apps := []*App{{ObjectMeta: p.Meta("a")}, {ObjectMeta: p.Meta("b")}}
		for _, app := range apps {
			app.Spec.Values = map[string]string{"pod": `containers: [{name: side, image: old}]`}
			p.Create(app)
			p.AwaitReady(app)
		}
		p.Edit(apps[0], func() { apps[0].Spec.Values["pod"] = `containers: [{name: side, image: new}]` })
		p.AwaitUnready(apps[0], "is set to another value")
		p.deleteApp(apps[1])
		p.AwaitReady(apps[0])
		p.deleteApp(apps[0])
		if containers := harness.Read(p.Fixture, deployment).Spec.Template.Spec.Containers; len(containers) != 1 {
			t.Errorf("it is left with %v", containers)
		}
	})
}

// An empty map can have a meaning, as "selfSigned: {}" has in an issuer of certificates.
func TestAPatchKeepsAnEmptyMapThatHasNoOwner(t *testing.T) {
	p, target := newYAMLPatching(t, corev1.SchemeGroupVersion.WithKind("PodTemplate"), `template: {spec: {containers: [{name: a, image: a, securityContext: {}}]}}`)
	before := target.DeepCopy()
	p.Must(p.Patch(target, `{"metadata":{"managedFields":[{}]}}`))
	p.deleteApp(p.readyWith("a", `template: {spec: {containers: [{name: a, securityContext: {runAsUser: 1}}]}}`))
	if diff := cmp.Diff(before.Object["template"], harness.Read(p.Fixture, target).Object["template"]); diff != "" {
		t.Errorf("after the withdrawal (-want +got):\n%s", diff)
	}
}

func TestAPatchLeavesItsTargetAsItWas(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		kind         schema.GroupVersionKind
		given, patch string
	}{
		"free-form content":      {widgetKind, `spec: {a: {b: 1, e: {}}, theirs: null}`, `spec: {a: {c: {d: 1.5}, e: {f: [1]}}, k: {}, ours: null}`},
		"ports with no protocol": {corev1.SchemeGroupVersion.WithKind("Service"), `spec: {ports: [{name: a, port: 53}]}`, `spec: {ports: [{port: 53, appProtocol: a}, {name: b, port: 53, protocol: UDP}, {name: c, port: 80}]}`},
	} {
		app := &App{ObjectMeta: metav1.ObjectMeta{Name: "app"}, Spec: workload.AppSpec{Values: map[string]string{"patch": tc.patch}}}
		given := []client.Object{targetOf(t, tc.kind, "", tc.given)}
		onBoth(t, name, yamlPatching[*unstructured.Unstructured](t, tc.kind), app, given, func(t *testing.T, k *workflowtest.Kit[*App]) {
			before, after := targetOf(t, tc.kind, "", "{}"), targetOf(t, tc.kind, "", "{}")
			k.Get("it", before)
			k.Pass().WantState(workflow.Ready, "It").WantWrites("update " + tc.kind.Kind + " it")
			k.Delete()
			k.Converge()
			k.Get("it", after)
			if diff := cmp.Diff(before.Object["spec"], after.Object["spec"]); diff != "" {
				t.Errorf("after the withdrawal (-want +got):\n%s", diff)
			}
		})
	}
}

func TestAPatchOfASecretIsSilentUnderAWebhook(t *testing.T) {
	p, target := newYAMLPatching(t, corev1.SchemeGroupVersion.WithKind("Secret"), `{}`)
	p.Cluster.Mutate(t, p.Namespace, corev1.Resource("secrets"), func(obj *unstructured.Unstructured) error {
		obj.SetLabels(pairs("tier=GOLD"))
		return nil
	})
	app := p.readyWith("a", `{metadata: {labels: {tier: gold}}, stringData: {password: one}}`)
	p.AssertRestartIsSilent()

	state := harness.Read(p.Fixture, app).Annotations
	p.Stop()
	app = app.DeepCopy()
	p.Edit(app, func() { app.Spec.Values["patch"] = `{metadata: {labels: {tier: gold}}, stringData: {password: two}}` })
	p.Start()
	p.AwaitReady(app)
	if password, _, _ := unstructured.NestedString(harness.Read(p.Fixture, target).Object, "data", "password"); password != "dHdv" {
		t.Errorf("the password is %q, want two in base64", password)
	}
	if diff := cmp.Diff(state, app.Annotations); diff != "" {
		t.Errorf("the state depends on the password:\n%s", diff)
	}
}

func TestAPatchGoesByNoOldCopyOfItsTarget(t *testing.T) {
	p := newPatching(t)
	p.start(nil)
	app := p.readyApp("a", "a=1")
	p.Settle()
	release := p.Proxy.HoldWatches("serviceaccounts")
	for _, settings := range []string{"b=1", "a=1"} {
		p.Edit(app, func() { app.Spec.Settings = pairs(settings) })
		p.AwaitReady(app)
	}
	release()
	p.await("user=theirs a=1")
	p.deleteApp(app)
	p.has("user=theirs")
}

func TestAPatchSaysWhyItCannotWithdraw(t *testing.T) {
	p, target := newYAMLPatching(t, configMapKind, `{}`)
	app := p.readyWith("a", `data: {a: a}`)
	p.Must(p.Patch(target, `{"immutable":true}`))
	p.Delete(app)
	p.AwaitUnready(app, "its fields cannot be withdrawn: ", "immutable", `to leave them, remove "It" from the primary's annotation state.espalier.dev/yaml`)
	p.Edit(app, func() {
		app.Annotations["state.espalier.dev/yaml"] = `{"primary":"` + p.Namespace + `/a","dependents":{}}`
	})
	p.AwaitGone(app)
}

func TestAPatchOfThePrimaryItself(t *testing.T) {
	p := newPatching(t)
	p.w = yamlPatching[*App](t, workload.GroupVersion.WithKind("App"))
	p.start(nil)
	app := p.readyWith("it", `metadata: {annotations: {a: a}, finalizers: [example.com/own]}`)
	p.Edit(app, func() { app.Spec.Values["patch"] = `metadata: {labels: {b: b}, finalizers: [example.com/own]}` })
	p.Await("the label in place of the annotation", func(context.Context) error {
		if harness.Read(p.Fixture, app); app.Annotations["a"] != "" || app.Labels["b"] == "" {
			return fmt.Errorf("it has %v and %v", app.Annotations, app.Labels)
		}
		return nil
	})
	p.AwaitReady(app)
	p.AssertRestartIsSilent()
	p.deleteApp(app)
}

// A Go type hides a zero value that the object has, and shows one that it lacks.
func TestAPatchKeepsAZeroValueOfACustomKind(t *testing.T) {
	p := newPatching(t)
	kind := workload.GroupVersion.WithKind("App")
	target := targetOf(t, kind, p.Namespace, `spec: {replicas: 0}`)
	p.Create(target)
	app := &App{ObjectMeta: p.Meta("a"), Spec: workload.AppSpec{Values: map[string]string{"patch": `spec: {replicas: 2, version: a}`}}}
	k := workflowtest.On(t, yamlPatching[*App](t, kind), p.Client, app)
	k.Converge()
	k.Delete()
	k.Converge()
	if spec := harness.Read(p.Fixture, target).Object["spec"]; !cmp.Equal(spec, map[string]any{"replicas": int64(2)}) {
		t.Errorf("the spec is %v, want the replicas alone", spec)
	}
}

func TestApplyKeepsAnEmptyKeyOfASecret(t *testing.T) {
	t.Parallel()
	b := workflow.New[*App]("empty")
	b.Add("It", &workload.Object[*corev1.Secret]{Apply: func(*Scope, *App) (runtime.ApplyConfiguration, error) {
		return corev1ac.Secret("it", "").WithData(map[string][]byte{"empty": nil}).WithStringData(map[string]string{"text": "a"}), nil
	}})
	w, err := b.Build()
	harness.Must(t, err)
	onBoth(t, "keys", w, &App{ObjectMeta: metav1.ObjectMeta{Name: "app"}}, nil, func(t *testing.T, k *workflowtest.Kit[*App]) {
		k.Converge()
		var live corev1.Secret
		if k.Get("it", &live); len(live.Data) != 2 {
			t.Errorf("it has %v", live.Data)
		}
	})
}

// The server puts a default in place of the field, and gives it to whoever sent the request.
func TestAWithdrawnPatchIsInNoOnesWay(t *testing.T) {
	p, _ := newYAMLPatching(t, corev1.SchemeGroupVersion.WithKind("Service"), `spec: {ports: [{port: 80}]}`)
	for _, name := range []string{"first", "second"} {
		app := &App{ObjectMeta: p.Meta(name), Spec: workload.AppSpec{Values: map[string]string{
			"patch": `spec: {sessionAffinity: ClientIP, sessionAffinityConfig: {clientIP: {timeoutSeconds: 5}}}`,
		}}}
		p.Create(app)
		p.AwaitReady(app)
		p.deleteApp(app)
	}
}

// As in a restore of etcd, the App and the account both go back, and the operator hears of the account first.
func TestPatchPutsNoFieldBackForAPrimaryThatHasLostItsRecord(t *testing.T) {
	p := newPatching(t)
	p.start(nil)
	app := p.readyApp("a", "first=1")
	saved := app.DeepCopy()
	p.Edit(app, func() { app.Spec.Settings = pairs("first=1 second=2") })
	p.AwaitReady(app)
	p.Settle()

	release := p.Proxy.HoldWatches("apps")
	p.Edit(app, func() { app.Spec, app.Annotations = saved.Spec, saved.Annotations })
	p.AwaitPass(func() { p.Must(p.Patch(p.account, `{"metadata":{"annotations":{"second":null}}}`)) })
	p.Settle()
	release()
	p.AwaitReady(app)
	p.Settle()
	if got := harness.Read(p.Fixture, &corev1.ServiceAccount{ObjectMeta: p.Meta("sa")}).Annotations; !maps.Equal(got, pairs("user=theirs first=1")) {
		t.Errorf("the account has %v", got)
	}
}
