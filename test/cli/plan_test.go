package cli_test

import (
	"encoding/json"
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/yaml"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
)

func manifest(name, spec string) string {
	return fmt.Sprintf("apiVersion: test.espalier.dev/v1\nkind: App\nmetadata:\n  name: %s\nspec: %s\n", name, spec)
}

// converged runs an operator until the primary is ready.
func (s *site) converged(a *app) {
	operator := harness.Start(s.T, s.Cluster, harness.Config{Namespaces: s.watched(), Setup: s.setup})
	s.AwaitReady(a)
	operator.Stop()
}

func (s *site) watched() []string { return []string{s.Namespace} }

func (s *site) setup(mgr manager.Manager) error { return s.w.SetupWithManager(mgr) }

func TestPlanForAPrimaryThatDoesNotExistYet(t *testing.T) {
	s := newSite(t, still)
	s.run(manifest("web", "{values: {pages: a b, readers: x}}"), "plan", "-f", "-").want(1,
		"+ Config: create ConfigMap "+s.Namespace+"/web-config", "+ Web.Address: create Service", "+ Readers: create ClusterRole web-",
		"+  replicas: 2", "image: server:1.0", // the CRD's defaults
		"password: '[hidden]'", "shop:[hidden]@", `+ Bucket: create "`+s.Namespace+`-web"`,
		"? Schema cannot be known yet: blocked by Web.Server", "Plan: 8 to create, 3 not known.",
	).without("Error", "\x1b")

	dryRuns := s.Proxy.Requests().Where(func(r proxy.Request) bool { return r.DryRun })
	if len(dryRuns) != 8 || s.world.effects.Load() != 0 {
		t.Errorf("want a dry run each for the primary and its 7 objects, and no effect; got %d effects and\n%v", s.world.effects.Load(), dryRuns)
	}
}

func TestPlanForALivePrimaryAndItsEdits(t *testing.T) {
	s := newSite(t, busy)
	a := s.create("web", map[string]string{"pages": "a b", "password": "chosen-first", "seed": "1"})
	s.Edit(a, func() { a.Spec.Settings = map[string]string{"colour": "red"} })
	s.converged(a)
	effects := s.world.effects.Load()
	edit := func(spec string) output { return s.run(manifest("web", spec), "plan", "-f", "-") }
	const values = `pages: a b, password: chosen-first, seed: "1"`

	s.run("", "plan", "web").want(0, "Plan: no changes.")
	if sent := s.Proxy.Requests().Where(func(r proxy.Request) bool { return r.DryRun }); len(sent) > 0 {
		t.Errorf("a plan with no changes sent %v", sent)
	}
	edit("{replicas: 1, settings: {colour: red}, values: {"+values+"}}").want(0, "Plan: no changes.")

	saved := &unstructured.Unstructured{}
	saved.SetGroupVersionKind(workload.GroupVersion.WithKind("App"))
	harness.Must(t, s.Client.Get(t.Context(), client.ObjectKeyFromObject(a), saved))
	text, err := yaml.Marshal(saved)
	harness.Must(t, err)
	s.Edit(a, func() { a.Labels = map[string]string{"makes": "the-saved-version-stale"} })
	s.run(string(text), "plan", "-f", "-").want(0, "Plan: no changes.")

	// What the manifest lacks is removed, or goes back to its default.
	edit("{values: {"+values+"}}").want(1, "~ Config: update", "-  colour: red", "-  replicas: 1", "+  replicas: 2", "Plan: 2 to update, 2 not known.")
	edit("{replicas: 1, settings: {colour: red}, values: {selector: x, "+values+"}}").want(1,
		"± Web.Server: recreate Deployment", "-      app: web-server\n", "+      app: web-serverx\n", "1 to update, 1 to recreate",
	).without("-  progressDeadlineSeconds", "preview-", "Server: create")
	edit("{dashboardsOff: true, settings: {colour: red}, values: {"+values+"}}").want(1, "? Notice cannot be known without a pass")
	edit(`{replicas: 1, settings: {colour: red}, values: {pages: a, password: chosen-second, seed: "1", schema: x}}`).want(1,
		"+  password: '[hidden, changed]'", "shop:[hidden, changed]@", `> Schema: run "v1x"`,
		"? Pages cannot be known without a pass: ConfigMap "+s.Namespace+"/web-b: it would be deleted once its BeforeRemove allows",
	).without("first", "second", "Schema cannot")
	edit("{values: {fail: 'no good:', "+values+"}}").want(2, "! Config would fail: no good: postgres://shop:[hidden]@", "the plan has failures for App")
	edit("{version: latest}").want(2, "standard input: App "+s.Namespace+"/web", "the version must be pinned")
	edit("{replica: 3}").want(2, `standard input: App web: line 5: unknown field "spec.replica"`)

	// The live ConfigMap still has a token that no Secret has any more.
	admin := &corev1.Secret{ObjectMeta: s.Meta("admin")}
	s.Edit(admin, func() { admin.StringData = map[string]string{"token": "rotated-token"} })
	s.run("", "plan", "web").want(1, "-  dsn: '[hidden]'\n", "token=[hidden]").without("rotated-")
	edit(`{replicas: 1, settings: {colour: red}, values: {pages: a b, password: chosen-first}}`).want(1, "- Seed: delete Job", "1 to delete")

	// A pause that someone else has set outlasts the manifest.
	harness.Must(t, s.Client.Patch(t.Context(), a, client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"annotations":{"espalier.dev/paused":"true"}}}`)), client.FieldOwner("kubectl-annotate")))
	edit("{values: {"+values+"}}").want(0, "= Config is left as it is: held")
	if now := s.world.effects.Load(); now != effects {
		t.Errorf("the plans called %d functions that change something", now-effects)
	}
}

func TestAValueThatIsEscapedForAURLIsHiddenInMessages(t *testing.T) {
	s := newSite(t, still)
	admin := &corev1.Secret{ObjectMeta: s.Meta("admin")}
	s.Edit(admin, func() { admin.StringData = map[string]string{"token": "admin-token/@"} })
	s.create("web", nil)
	ref := &dependent.Ref[*app, *corev1.Secret]{Name: func(*scope, *app) (string, error) { return "admin", nil }}
	b := workflow.New[*app]("dialling")
	b.Add("Admin", ref)
	b.Add("Dial", &dependent.Value[*app, int]{Compute: func(s *scope, _ *app) (int, error) {
		return 0, fmt.Errorf("no answer from ?token=%s", url.QueryEscape(string(ref.Get(s).Data["token"])))
	}}).DependsOn(ref)
	var err error
	s.w, err = b.Build()
	harness.Must(t, err)
	s.run("", "plan", "web").want(2, "?token=[hidden]\n")
	s.run("", "explain", "web").want(0, "?token=[hidden]\n")
}

func TestAClusterThatCannotAnswerGetsOneLine(t *testing.T) {
	s := newSite(t, still)
	b := workflow.New[*unstructured.Unstructured]("absent", workflow.PrimaryKind(workload.GroupVersion.WithKind("Absent")))
	b.Add("Any", &dependent.Value[*unstructured.Unstructured, int]{Compute: func(*scope, *unstructured.Unstructured) (int, error) { return 0, nil }})
	w, err := b.Build()
	harness.Must(t, err)
	run(t, w, "", "plan", "--kubeconfig", s.kubeconfig).want(2, "does not serve Absent in test.espalier.dev/v1")

	s.Proxy.Close()
	if o := s.run("", "rbac", "--discover").want(2, "failed to get server groups"); strings.Count(o.stderr, "\n") != 1 {
		t.Errorf("want one line; got %s", o)
	}
}

func TestPlanForAllPrimariesShowsWhatAnUpgradeRolls(t *testing.T) {
	s := newSite(t, still)
	release := func(image string) *workflow.Workflow[*app] {
		b := workflow.New[*app]("upgraded", workflow.Selector(labels.SelectorFromSet(labels.Set{"test": s.Namespace})))
		b.Add("Server", &object[*appsv1.Deployment]{Desired: func(_ *scope, a *app) (*appsv1.Deployment, error) {
			d := workload.Dashboards(a)
			if a.Spec.Values["pinned"] == "" {
				d.Spec.Template.Spec.Containers[0].Image = image
			}
			return d, nil
		}})
		w, err := b.Build()
		harness.Must(t, err)
		return w
	}
	s.w = release("old")
	r, err := s.w.ForClient(s.Client)
	harness.Must(t, err)
	s.create("unselected", nil)
	going := s.create("going", nil)
	s.Must(s.Patch(going, `{"metadata":{"finalizers":["example.com/theirs"]}}`))
	s.Delete(going)
	for _, meta := range []metav1.ObjectMeta{s.Meta("a"), s.Meta("pinned"), {Namespace: s.Cluster.Namespace(t), Name: "far"}} {
		meta.Labels = map[string]string{"test": s.Namespace}
		_, err := r.Run(t.Context(), harness.Create(t, s.Cluster, &app{ObjectMeta: meta, Spec: workload.AppSpec{Values: map[string]string{meta.Name: "yes"}}}))
		harness.Must(t, err)
	}
	s.run("", "plan", "-A").want(0, "no changes; 0 of 3 primaries")

	s.w = release("new")
	s.run("", "plan").want(1, "image: old", "image: new", "1 to update; 1 of 2 primaries would change.")
	s.run("", "plan", "app/pinned").want(0)
	s.run("", "plan", "nobody").want(2, "App "+s.Namespace+"/nobody", "not found")
	s.run("", "plan", "a", "-A").want(2, "only one of")
	s.run("", "plan", "--context", "elsewhere").want(2, `"elsewhere" does not exist`)

	var printed struct {
		Plans []struct {
			Name    string
			Changes []struct{ Action, Kind, Name string }
		}
	}
	harness.Must(t, json.Unmarshal([]byte(s.run("", "plan", "-A", "-o", "json").want(1).stdout), &printed))
	got := map[string]string{}
	for _, p := range printed.Plans {
		got[p.Name] = fmt.Sprint(p.Changes)
	}
	if diff := cmp.Diff(map[string]string{"a": "[{update Deployment a-dashboards}]", "far": "[{update Deployment far-dashboards}]", "pinned": "[]"}, got); diff != "" {
		t.Error(diff)
	}
}

// planThenPass checks that a plan has the changes of the pass after it, and returns its diffs.
func (s *site) planThenPass(b *workflow.Builder[*app], a *app) (diffs string) {
	s.T.Helper()
	w, err := b.Build()
	s.Must(err)
	s.Must(s.Client.Get(s.T.Context(), client.ObjectKeyFromObject(a), a))
	plan, err := w.Plan(s.T.Context(), s.Client, a)
	s.Must(err)
	r, err := w.ForClient(s.Client)
	s.Must(err)
	result, err := r.Run(s.T.Context(), a)
	s.Must(err)
	for _, o := range result.Outcomes {
		planned := plan.Of(o.Name)
		if got, want := fmt.Sprint(planned.State, planned.Changes), fmt.Sprint(o.State, o.Changes); got != want {
			s.T.Errorf("%s: planned %s (%s); the pass gave %s (%s)", o.Name, got, planned.Reason, want, o.Reason)
		}
		for _, c := range planned.Changes {
			diffs += c.Diff
		}
	}
	return diffs
}

func TestPlanShowsWhatATakeoverDrops(t *testing.T) {
	s := newSite(t, still)
	a := s.create("web", nil)
	old := workload.Dashboards(a)
	old.Spec.Template.Spec.Containers[0].Env = append(old.Spec.Template.Spec.Containers[0].Env, corev1.EnvVar{Name: "DROPPED", Value: "soon"})
	harness.Must(t, controllerutil.SetControllerReference(a, old, scheme))
	harness.Must(t, s.Client.Create(t.Context(), old, client.FieldOwner("legacy")))
	s.Edit(old, func() { old.Spec.MinReadySeconds = 7 })

	b := workflow.New[*app]("moved", workflow.PreviousManagers("legacy"))
	b.Add("Server", &object[*appsv1.Deployment]{Desired: func(_ *scope, a *app) (*appsv1.Deployment, error) { return workload.Dashboards(a), nil }})
	var removed []string
	for line := range strings.Lines(s.planThenPass(b, a)) {
		if line, is := strings.CutPrefix(line, "-"); is {
			removed = append(removed, strings.TrimSpace(line))
		}
	}
	if diff := cmp.Diff([]string{"- name: DROPPED", "value: soon"}, removed); diff != "" {
		t.Errorf("the lines that the plan removes (-want +got):\n%s", diff)
	}
}

func TestADiffHasOnlyWhatChanges(t *testing.T) {
	s := newSite(t, still)
	a := s.create("web", nil)
	graph := func(seconds int32) *workflow.Builder[*app] {
		b := workflow.New[*app]("stateful")
		b.Add("Nodes", &object[*appsv1.StatefulSet]{Desired: func(_ *scope, a *app) (*appsv1.StatefulSet, error) {
			nodes := workload.DataNodes(a, workload.Config(a))
			nodes.Spec.MinReadySeconds = seconds
			return nodes, nil
		}})
		return b
	}
	s.planThenPass(graph(1), a)
	changed := regexp.MustCompile(`(?m)^[-+].*`).FindAllString(s.planThenPass(graph(2), a), -1)
	if diff := cmp.Diff([]string{"-  minReadySeconds: 1", "+  minReadySeconds: 2"}, changed); diff != "" {
		t.Errorf("the changed lines (-want +got):\n%s", diff)
	}
}

func TestPlanBuildsOnItsOwnWrites(t *testing.T) {
	s := newSite(t, still)
	a := s.create("web", nil)
	graph := func(text string) *workflow.Builder[*app] {
		home := &object[*corev1.Namespace]{Retain: func(*app) bool { return false }, Desired: func(*scope, *app) (*corev1.Namespace, error) {
			return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.Namespace + "-x"}}, nil
		}}
		inside := func(name, text string) *corev1.ConfigMap {
			return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace + "-x", Name: name}, Data: map[string]string{"text": text}}
		}
		source := &object[*corev1.ConfigMap]{Desired: func(*scope, *app) (*corev1.ConfigMap, error) { return inside("source", text), nil }}
		b := workflow.New[*app]("nested")
		b.Add("Home", home)
		b.Add("Source", source).DependsOn(home)
		b.Add("Follower", &object[*corev1.ConfigMap]{Desired: func(s *scope, _ *app) (*corev1.ConfigMap, error) {
			return inside("follower", source.Get(s).ResourceVersion), nil
		}}).DependsOn(source)
		return b
	}
	s.planThenPass(graph("in a namespace that does not exist yet"), a)
	if diffs := s.planThenPass(graph("with a new version"), a); strings.Count(diffs, "+  text:") != 2 {
		t.Errorf("want both ConfigMaps to change; got\n%s", diffs)
	}
}
