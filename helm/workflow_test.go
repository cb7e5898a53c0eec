package helm_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/workflow"
	"github.com/espalier/espalier/workflow/workflowtest"
)

func TestWithTheKit(t *testing.T) {
	var g struct {
		Chart   chart                                     `name:"Chart"`
		Summary dependent.Object[*app, *corev1.ConfigMap] `dependsOn:"Chart"`
	}
	g.Chart = *newChart(files(login, server, jobYAML("migrate", hookOn("pre-install,pre-upgrade,pre-delete", 0, "hook-succeeded"), "")))
	g.Summary.Desired = func(s *dependent.Scope, _ *app) (*corev1.ConfigMap, error) {
		summary := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "summary"}, Data: map[string]string{}}
		for _, obj := range g.Chart.Get(s) {
			summary.Data[obj.GetName()] = fmt.Sprintf("%T", obj)
		}
		return summary, nil
	}
	w, err := workflow.FromStruct[*app]("shop", &g)
	harness.Must(t, err)
	k := workflowtest.New(t, w, scheme, &app{ObjectMeta: metav1.ObjectMeta{Name: "web"}})

	k.Pass().WantState(workflow.Waiting, "Chart").WantWrites(
		"create Secret "+recordName, "create Chart Secret default/"+recordName,
		"create Job web-migrate", "run Chart pre-install hook Job default/web-migrate")
	k.MarkReady("Chart")
	k.Pass().WantState(workflow.Blocked, "Summary").WantWrites(
		"delete Job web-migrate", "delete Chart Job default/web-migrate", "create Secret web-login", "create Deployment web-server",
		"update Secret "+recordName, "update Chart Secret default/"+recordName)
	k.MarkReady("Chart")
	k.Pass().WantWrites("create ConfigMap summary")
	summary := &corev1.ConfigMap{}
	k.Get("summary", summary)
	equal(t, "what a descendant gets", map[string]string{"web-login": "*v1.Secret", "web-server": "*v1.Deployment"}, summary.Data)

	k.Edit(func(a *app) { setValue(a, "image", "2") })
	k.Converge()
	k.Delete()
	if writes := k.Converge().Writes; !slices.Contains(writes, "run Chart pre-delete hook Job default/web-migrate") || !slices.Contains(writes, "delete Secret "+recordName) {
		t.Errorf("the deletion wrote %q", writes)
	}
}

func TestCRDsWithTheKit(t *testing.T) {
	source := files(settings)
	source["crds/backup.yaml"] = &fstest.MapFile{Data: []byte(crdYAML("example.com"))}
	k := workflowtest.New(t, build(t, newChart(source)), scheme, &app{ObjectMeta: metav1.ObjectMeta{Name: "web"}})
	k.Pass().WantWrites("create CustomResourceDefinition backups.example.com", "create Chart CustomResourceDefinition backups.example.com")
	k.Converge().WantState(workflow.Ready, "Chart")
}

func TestOneReleaseForEachItem(t *testing.T) {
	s := newSite(t, server, login, jobYAML("migrate", hookOn("pre-upgrade,pre-delete", 0, ""), ""))
	each := &workflow.Each[*app, string]{
		Items: func(a *app) ([]string, error) { return strings.Fields(a.Spec.Values["tenants"]), nil },
		Key:   func(tenant string) string { return tenant }, AtOnce: 1,
	}
	s.chart.Release = func(a *app) client.ObjectKey { return client.ObjectKey{Name: each.KeyOf(a)} }
	s.chart.Values = func(scope *dependent.Scope, a *app) (map[string]any, error) {
		return map[string]any{"tenant": each.Item(scope), "image": a.Spec.Values["image"]}, nil
	}
	b := workflow.New[*app]("shop")
	b.Each("Tenants", each).Add("Chart", s.chart)
	w, err := b.Build()
	s.Must(err)
	s.Operator = harness.Run(t, s.Cluster, s.Namespace, w)
	s.Proxy = s.Operator.Proxy
	setValue(s.app, "tenants", "a b")
	s.Create(s.app)
	s.AwaitReady(s.app)
	s.writes()

	s.planPods("a-migrate", cluster.PodUnready)
	s.set("image", "2")
	s.AwaitUnready(s.app, "a-migrate has not completed")
	s.Settle()
	s.wantWrites("patch espalier.helm.a", "create a-migrate")
	s.planPods("", cluster.PodHealthy)
	s.AwaitReady(s.app)
	s.wantWrites("apply a-server", "patch espalier.helm.a", "patch espalier.helm.b", "create b-migrate", "apply b-server", "patch espalier.helm.b")

	s.Stop()
	s.set("tenants", "b")
	s.Start()
	s.AwaitReady(s.app)
	s.wantWrites("delete a-migrate", "create a-migrate", "delete a-server", "delete a-login", "delete a-migrate", "delete espalier.helm.a")
	s.wantRemaining("b-login", "b-migrate", "b-server", "espalier.helm.b")
}

func TestANewChartWaitsForItsSlot(t *testing.T) {
	t.Parallel()
	for name, hooks := range map[string][]string{"plain": nil, "with a hook": {jobYAML("migrate", hookOn("pre-upgrade", 0, ""), "")}} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, settings, server)
			s.options = []workflow.SetupOption{workflow.Rollout(workflow.RolloutOptions[*app]{AtOnce: 1})}
			s.install()
			s.annotate("espalier.dev/rollout", "hold")
			s.Settle()

			s.chart.Source = files(append(hooks, settings, workloadYAML("Deployment", "server", "build: two", ""), service)...)
			s.Restart()
			s.AwaitCondition(s.app, "RolloutPending", metav1.ConditionTrue)
			s.AwaitReady(s.app)
			s.Settle()
			if hooks == nil { // what is missing is created, and drift is repaired
				s.wantWrites("apply web-address")
				config := s.configMap("web-settings")
				s.Edit(config, func() { config.Data["colour"] = "pink" })
				s.awaitData("web-settings", "colour", "red")
				s.wantWrites("apply web-settings")
			}
			s.wantWrites()

			s.annotate("espalier.dev/rollout", "")
			s.Await("the rollout has ended", func(context.Context) error {
				if harness.Read(s.Fixture, s.server()).Spec.Template.Annotations["build"] != "two" ||
					strings.Contains(harness.Read(s.Fixture, s.app).Annotations[stateAnnotation], "/rollout") {
					return errors.New("not yet")
				}
				return nil
			})
			s.AwaitReady(s.app)
			equal(t, "the hook has run", hooks != nil, slices.Contains(s.writes(), "create web-migrate"))
		})
	}
}
