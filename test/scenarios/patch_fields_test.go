package scenarios_test

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	appsv1ac "k8s.io/client-go/applyconfigurations/apps/v1"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
	"github.com/espalier/espalier/workflow/workflowtest"
)

func usersDeployment() *appsv1.Deployment {
	labels := map[string]string{"app": "theirs"}
	return &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: "theirs"}, Spec: appsv1.DeploymentSpec{
		Replicas: new(int32(0)), Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: corev1.PodSpec{
			Containers:   []corev1.Container{{Name: "main", Image: "theirs", Env: []corev1.EnvVar{{Name: "THEIRS", Value: "1"}}}},
			Tolerations:  []corev1.Toleration{{Key: "theirs", Operator: corev1.TolerationOpExists}},
			NodeSelector: map[string]string{"disk": "ssd"},
		}},
	}}
}

// podPatching patches the user's Deployment with the pod spec in the App's value "pod".
func podPatching(t *testing.T) *workflow.Workflow[*App] {
	b := workflow.New[*App]("pods")
	b.Add("Pod", &dependent.Patch[*App, *appsv1.Deployment]{
		Desired: func(_ *Scope, app *App) ([]runtime.ApplyConfiguration, error) {
			pod := corev1ac.PodSpec()
			err := yaml.UnmarshalStrict([]byte(app.Spec.Values["pod"]), pod)
			return []runtime.ApplyConfiguration{appsv1ac.Deployment("theirs", "").WithSpec(appsv1ac.DeploymentSpec().WithTemplate(corev1ac.PodTemplateSpec().WithSpec(pod)))}, err
		},
	})
	w, err := b.Build()
	harness.Must(t, err)
	return w
}

// onBoth runs a test with a kit on the fake client, and with one on a real API server.
func onBoth(t *testing.T, name string, w *workflow.Workflow[*App], app *App, given []client.Object, test func(*testing.T, *workflowtest.Kit[*App])) {
	t.Run(name+"/fake", func(t *testing.T) { test(t, workflowtest.New(t, w, workload.NewScheme(), app, given...)) })
	t.Run(name+"/real", func(t *testing.T) {
		t.Parallel()
		c, app := shared.Get(t), app.DeepCopy()
		app.Namespace = c.Namespace(t)
		test(t, workflowtest.On(t, w, c.Client, app, given...))
	})
}

// The kit checks after each pass that a restart writes nothing.
func TestAPatchWithdrawsWhatItAdded(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		pods    []string
		refused string
		left    func(*corev1.PodSpec)
	}{
		"a sidecar":                  {pods: []string{`containers: [{name: side, image: a, ports: [{containerPort: 80}]}]`, `containers: [{name: side, image: b}]`}},
		"a variable":                 {pods: []string{`containers: [{name: main, env: [{name: A, value: a}]}]`, `containers: [{name: main, env: [{name: B, value: b}]}]`}},
		"another source":             {pods: []string{`containers: [{name: main, env: [{name: A, value: a}]}]`, `containers: [{name: main, env: [{name: A, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]}]`}},
		"a probe, with its defaults": {pods: []string{`containers: [{name: main, livenessProbe: {tcpSocket: {port: 80}}}]`}},
		"a value that is respelt":    {pods: []string{`containers: [{name: main, resources: {requests: {cpu: "0.0001"}}}]`}},
		"a zero value":               {pods: []string{`{hostNetwork: false, hostname: a}`, `hostNetwork: true`}},
		"a service account":          {pods: []string{`serviceAccountName: ours`}},
		"a whole list of its own":    {pods: []string{`containers: [{name: main, args: [a]}]`, `containers: [{name: main, args: [b, c]}]`}},
		"a required field that was there": {
			pods: []string{`containers: [{name: main, image: ours}]`, `hostname: a`},
			left: func(pod *corev1.PodSpec) { pod.Containers[0].Image = "ours" },
		},
		"a variable that was there": {
			pods: []string{`containers: [{name: main, env: [{name: THEIRS, value: "2"}]}]`, `containers: [{name: main, env: [{name: A, value: a}]}]`},
			left: func(pod *corev1.PodSpec) { pod.Containers[0].Env[0].Value = "2" },
		},
		"their whole list": {pods: []string{`tolerations: [{key: ours, operator: Exists}]`}, refused: "spec.template.spec.tolerations can only be replaced as a whole, and belongs to "},
		"their whole map":  {pods: []string{`nodeSelector: {zone: a}`}, refused: "spec.template.spec.nodeSelector can only be replaced as a whole, and belongs to "},
	} {
		app := &App{ObjectMeta: metav1.ObjectMeta{Name: "app"}}
		onBoth(t, name, podPatching(t), app, []client.Object{usersDeployment()}, func(t *testing.T, k *workflowtest.Kit[*App]) {
			var before, after appsv1.Deployment
			k.Get("theirs", &before)
			for _, pod := range tc.pods {
				k.Edit(func(app *App) { app.Spec.Values = map[string]string{"pod": pod} })
				if tc.refused == "" {
					k.Pass().WantState(workflow.Ready, "Pod").WantWrites("update Deployment theirs")
				} else if reason := k.Pass().WantState(workflow.Failed, "Pod").WantWrites().Of("Pod").Reason; !strings.Contains(reason, tc.refused) {
					t.Errorf("the reason is %q, want %q in it", reason, tc.refused)
				}
			}
			k.Delete()
			k.Converge()
			if k.Get("theirs", &after); tc.left != nil {
				tc.left(&before.Spec.Template.Spec)
			}
			if diff := cmp.Diff(before.Spec, after.Spec); diff != "" {
				t.Errorf("after the withdrawal (-want +got):\n%s", diff)
			}
		})
	}
}

func TestAPatchKeepsWhatHasNoOwner(t *testing.T) {
	p := newPatching(t)
	p.Must(p.Patch(p.account, `{"metadata":{"managedFields":[{"manager":"user","operation":"Update","apiVersion":"v1","fieldsType":"FieldsV1","fieldsV1":{"f:secrets":{}}}]}}`))
	p.start(nil)
	app := p.readyApp("a", "a=1")
	p.Edit(app, func() { app.Spec.Settings = nil })
	p.AwaitReady(app)
	p.has("user=theirs")
}

func TestAPatchRefusesBadInput(t *testing.T) {
	t.Parallel()
	account := func(name string) *corev1ac.ServiceAccountApplyConfiguration { return corev1ac.ServiceAccount(name, "") }
	owned := &unstructured.Unstructured{}
	owned.SetName("a")
	owned.SetOwnerReferences([]metav1.OwnerReference{{Name: "a"}})
	for want, patches := range map[string][]runtime.ApplyConfiguration{
		"returned ServiceAccount default/a twice":            {account("a"), account("a")},
		"a ServiceAccount with no name":                      {account("")},
		"a Secret of v1, but the dependent is declared as a": {corev1ac.Secret("a", "")},
		"returned nil":                           {(*corev1ac.ServiceAccountApplyConfiguration)(nil)},
		"returned 501 targets; the limit is 500": slices.Repeat([]runtime.ApplyConfiguration{account("a")}, 501),
		"cannot set status":                      {client.ApplyConfigurationFromUnstructured(targetOf(t, corev1.SchemeGroupVersion.WithKind("ServiceAccount"), "", `status: {a: a}`))},
		"cannot set owner references":            {client.ApplyConfigurationFromUnstructured(owned)},
	} {
		b := workflow.New[*App]("bad")
		b.Add("It", &dependent.Patch[*App, *corev1.ServiceAccount]{Desired: func(*Scope, *App) ([]runtime.ApplyConfiguration, error) { return patches, nil }})
		w, err := b.Build()
		harness.Must(t, err)
		k := workflowtest.New(t, w, workload.NewScheme(), &App{ObjectMeta: metav1.ObjectMeta{Name: "app"}}, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "a"}})
		if reason := k.Pass().WantState(workflow.Failed, "It").WantWrites().Of("It").Reason; !strings.Contains(reason, want) {
			t.Errorf("the reason is %q, want %q in it", reason, want)
		}
	}
}

// Three Apps want random annotations, some of them the user's. Whatever the order, the user's keep
// a value, a ready App has its own, and nothing else is left.
func TestPatchesInAnyOrder(t *testing.T) {
	p := newPatching(t)
	p.annotate("too", `"theirs"`)
	dice := rand.New(rand.NewPCG(1, 2))
	apps := []*App{p.createApp("a", ""), p.createApp("b", ""), p.createApp("c", "")}
	written := map[*App]map[string]string{}
	for step := range 80 {
		app := apps[dice.IntN(len(apps))]
		p.Edit(app, func() {
			app.Spec.DashboardsOff, app.Spec.Settings = dice.IntN(4) == 0, map[string]string{}
			for _, key := range []string{"user", "too", "x", "y"} {
				if dice.IntN(2) == 0 {
					app.Spec.Settings[key] = fmt.Sprint(dice.IntN(5) / 4)
				}
			}
		})
		passes, err := p.w.ForClient(p.Client)
		p.Must(err)
		result, err := passes.Run(t.Context(), app)
		switch p.Must(err); {
		case result.Ready && app.Spec.DashboardsOff:
			delete(written, app)
		case result.Ready:
			written[app] = maps.Clone(app.Spec.Settings)
		case !strings.Contains(result.Message(), "is set to another value"):
			t.Fatalf("step %d: %s", step, result.Message())
		default: // it has let go of what it shares and wants to change
			maps.DeleteFunc(written[app], func(key, was string) bool {
				is, wanted := app.Spec.Settings[key]
				return wanted && is != was && slices.ContainsFunc(apps, func(other *App) bool { return other != app && written[other][key] != "" })
			})
		}
		got := harness.Read(p.Fixture, &corev1.ServiceAccount{ObjectMeta: p.Meta("sa")}).Annotations
		want := map[string]string{"user": got["user"], "too": got["too"]}
		for _, settings := range written {
			maps.Copy(want, settings)
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Fatalf("step %d (-want +got):\n%s", step, diff)
		}
	}
}

func TestApplyStatesAZeroValue(t *testing.T) {
	t.Parallel()
	deployment := func(name string) runtime.ApplyConfiguration {
		configuration := appsv1ac.Deployment(name, "")
		text, err := yaml.Marshal(map[string]any{"spec": usersDeployment().Spec})
		harness.Must(t, errors.Join(err, yaml.Unmarshal(text, configuration)))
		configuration.Spec.WithPaused(false)
		return configuration
	}
	one, two := deployment("one"), deployment("two")
	b := workflow.New[*App]("zero")
	ready := func(*Scope, *App, *appsv1.Deployment) error { return nil }
	b.Add("One", &workload.Object[*appsv1.Deployment]{Ready: ready, Apply: func(*Scope, *App) (runtime.ApplyConfiguration, error) { return one, nil }})
	b.Add("Two", &dependent.Set[*App, *appsv1.Deployment]{
		Ready: ready,
		Apply: func(*Scope, *App) ([]runtime.ApplyConfiguration, error) {
			return []runtime.ApplyConfiguration{two}, nil
		},
	})
	w, err := b.Build()
	harness.Must(t, err)
	app := &App{ObjectMeta: metav1.ObjectMeta{Name: "app"}}
	onBoth(t, "repair", w, app, nil, func(t *testing.T, k *workflowtest.Kit[*App]) {
		k.Pass().WantWrites("create Deployment one", "create Deployment two")
		for _, name := range []string{"one", "two"} {
			var live appsv1.Deployment
			k.Get(name, &live)
			harness.Must(t, k.Client.Patch(t.Context(), &live, client.RawPatch("application/merge-patch+json", []byte(`{"spec":{"paused":true}}`))))
			plan, err := w.Plan(t.Context(), k.Client, k.Primary())
			if harness.Must(t, err); len(slices.Concat(plan.Of("One").Changes, plan.Of("Two").Changes)) != 1 {
				t.Errorf("the plan is %+v, want one change", plan)
			}
			k.Pass().WantWrites("update Deployment " + name)
			if k.Get(name, &live); live.Spec.Paused {
				t.Errorf("%s is still paused", name)
			}
		}
	})

	rendering, err := w.Render(t.Context(), workload.NewScheme(), nil, workload.NewApp("shop", "web"))
	if harness.Must(t, err); len(rendering.Objects) != 2 || rendering.Objects[0].Object["spec"].(map[string]any)["paused"] != false {
		t.Errorf("the rendering is %+v", rendering)
	}
	b.Add("Both", &workload.Object[*appsv1.Deployment]{
		Desired: func(*Scope, *App) (*appsv1.Deployment, error) { return nil, nil },
		Apply:   func(*Scope, *App) (runtime.ApplyConfiguration, error) { return nil, nil },
	})
	if _, err := b.Build(); err == nil || !strings.Contains(err.Error(), "Both sets both Desired and Apply") {
		t.Errorf("Build says %v", err)
	}
}
