package helm_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/fstest"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/workflow"
)

const service = "apiVersion: v1\nkind: Service\nmetadata: {name: '{{ .Release.Name }}-address'}\nspec: {ports: [{port: 80}]}\n"

func TestAReleaseFromInstallToDeletion(t *testing.T) {
	s := newSite(t, settings, login, server)
	s.install()
	s.wantWrites("create "+recordName, "apply web-settings", "apply web-login", "apply web-server", "patch "+recordName)
	password := s.password()
	s.wantSilence()

	config := s.configMap("web-settings")
	s.Edit(config, func() { config.Data["colour"] = "pink" })
	s.awaitData("web-settings", "colour", "red")
	s.Settle()
	s.wantRequests("apply configmaps")

	s.set("colour", "blue")
	s.AwaitReady(s.app)
	s.Settle()
	s.wantRequests("get apps", "patch secrets", "apply configmaps", "update apps") // the first change after a restart reads the primary

	// The next version of the chart drops one kind and adds another.
	s.chart.Source = files(service, login, server)
	s.Restart()
	s.AwaitGone(config)
	s.AwaitReady(s.app)
	s.wantWrites("patch "+recordName, "apply web-address", "delete web-settings")
	equal(t, "the password", password, s.password())
	s.wantHidden(password)

	s.uninstall()
	s.wantRemaining()
	equal(t, "logged errors", nil, s.Errors())
}

func TestBadInputChangesAndRemovesNothing(t *testing.T) {
	s := newSite(t, unless("nothing", settings), unless("nothing", login),
		onlyIf("fail", `{{ fail "no such size" }}`), onlyIf("twice", settings), onlyIf("broken", "kind: [\n"), onlyIf("forbidden", service))
	s.chart.Source.(fstest.MapFS)["values.schema.json"] = &fstest.MapFile{Data: []byte(`{"properties": {"colour": {"enum": ["red", "blue"]}}}`)}
	s.chart.Check = func(_ *app, obj *unstructured.Unstructured) error {
		if obj.GetKind() == "Service" {
			return errors.New("no Services here")
		}
		return nil
	}
	s.chart.Release = func(a *app) client.ObjectKey { return client.ObjectKey{Name: a.Spec.Values["release"]} }
	s.install()
	s.writes()
	for value, want := range map[string][]string{
		"nothing":   {"no object"},
		"fail":      {"templates/2.yaml", "no such size"},
		"twice":     {"templates/3.yaml", "web-settings"},
		"broken":    {"templates/4.yaml"},
		"colour":    {"colour"},
		"forbidden": {"templates/5.yaml: Service " + s.Namespace + "/web-address is refused: no Services here"},
		"release":   {"/web, and cannot become " + s.Namespace + "/yes"},
	} {
		s.Edit(s.app, func() { s.app.Spec.Values = map[string]string{value: "yes"} })
		s.AwaitUnready(s.app, want...)
	}
	s.Edit(s.app, func() { s.app.Spec.Values = nil })
	s.AwaitReady(s.app)
	s.wantWrites()
}

func TestBuildReportsABadSource(t *testing.T) {
	lacking := files(settings)
	lacking["Chart.yaml"].Data = append(lacking["Chart.yaml"].Data, "dependencies: [{name: cache, version: 1.0.0}]\n"...)
	for want, c := range map[string]*chart{"has no Source": {}, "Chart.yaml": {Source: fstest.MapFS{}}, "cache": {Source: lacking}} {
		b := workflow.New[*app]("shop")
		b.Add("Chart", c)
		if _, err := b.Build(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Build gave %v; want %q", err, want)
		}
	}
}

func TestKeepOutlivesTheChartAndThePrimary(t *testing.T) {
	const keep = "annotations: {helm.sh/resource-policy: keep}"
	s := newSite(t, settings, unless("less", configMapYAML("dropped", keep, "")), configMapYAML("kept", keep, ""), configMapYAML("chosen", "", ""))
	s.install()
	s.set("less", "yes")
	s.AwaitReady(s.app)
	s.uninstall(client.PropagationPolicy(metav1.DeletePropagationForeground))
	s.wantRemaining("web-dropped", "web-kept")

	s.chart.Retain = func(_ *app, obj client.Object) bool { return obj.GetName() == "web-chosen" }
	s.Stop()
	s.Start()
	s.recreate()
	s.AwaitReady(s.app)
	s.uninstall()
	s.wantRemaining("web-chosen", "web-dropped", "web-kept")
}

func crdYAML(group string) string {
	return fmt.Sprintf(`apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: backups.%s}
spec:
  group: %[1]s
  scope: Namespaced
  names: {kind: Backup, plural: backups}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
`, group)
}

func TestCRDsOfTheFolderAreSharedAndStay(t *testing.T) {
	s := newSite(t)
	group := s.Namespace + ".example.com"
	source := files(`{{ if .Capabilities.APIVersions.Has "`+group+`/v1/Backup" }}
apiVersion: `+group+`/v1
kind: Backup
metadata: {name: '{{ .Release.Name }}'}
{{ end }}`, settings)
	source["crds/backup.yaml"] = &fstest.MapFile{Data: []byte(crdYAML(group))}
	s.chart.Source = source
	s.install()
	s.wantWrites("create backups."+group, "create "+recordName, "apply web-settings", "apply web", "patch "+recordName)

	second := &app{ObjectMeta: s.Meta("second")}
	s.Create(second)
	s.AwaitReady(second)
	s.Settle()
	s.Restart()
	s.AssertSilent("after a restart")

	s.Delete(second)
	s.uninstall()
	s.AwaitGone(second)
	if crd := harness.Read(s.Fixture, &apiextensionsv1.CustomResourceDefinition{ObjectMeta: metav1.ObjectMeta{Name: "backups." + group}}); crd.DeletionTimestamp != nil {
		t.Error("the CRD is being deleted")
	}
}

func TestACRDOfTheTemplatesDoesNotChangeItsOwnRevision(t *testing.T) {
	s := newSite(t)
	group := s.Namespace + ".example.com"
	s.chart.Source = files(crdYAML(group), configMapYAML("apis", "", `has: '{{ .Capabilities.APIVersions.Has "`+group+`/v1" }}'`))
	s.install()
	s.wantSilence()
	s.awaitData("web-apis", "has", "false")
}

func TestAReleaseInAnotherNamespace(t *testing.T) {
	s := newSite(t, settings, login, configMapYAML("note", hookOn("post-install", 0, ""), ""),
		"apiVersion: rbac.authorization.k8s.io/v1\nkind: ClusterRole\nmetadata: {name: '{{ .Release.Namespace }}', namespace: '{{ .Release.Namespace }}'}\n")
	there := &site{Fixture: harness.New(t, s.Cluster)}
	s.chart.Release = func(*app) client.ObjectKey { return client.ObjectKey{Namespace: there.Namespace, Name: "shop"} }
	s.chart.Check = func(_ *app, obj *unstructured.Unstructured) error {
		if want := map[bool]string{false: there.Namespace}[obj.GetKind() == "ClusterRole"]; obj.GetNamespace() != want {
			return fmt.Errorf("its namespace is not %q", want)
		}
		return nil
	}
	s.start(there.Namespace)
	s.Create(s.app)
	s.AwaitReady(s.app)
	s.wantRemaining()
	there.wantRemaining("espalier.helm.shop", "shop-login", "shop-note", "shop-settings")

	rival := &app{ObjectMeta: s.Meta("rival")}
	s.Create(rival)
	s.AwaitUnready(rival, "the release "+there.Namespace+"/shop belongs to", "/web/Chart")
	s.Delete(rival)
	s.AwaitGone(rival)
	there.wantRemaining("espalier.helm.shop", "shop-login", "shop-note", "shop-settings")

	s.uninstall()
	there.wantRemaining()
}

func TestAnObjectInTheWayStopsTheInstall(t *testing.T) {
	s := newSite(t, settings, login, jobYAML("prepare", hookOn("pre-install", 0, ""), ""))
	s.chart.Adopt = true
	s.Create(s.configMap("web-settings"), s.app)
	s.start()
	s.AwaitUnready(s.app, "web-settings exists and is not ours")
	s.wantWrites()
	s.Delete(s.configMap("web-settings"))
	s.AwaitReady(s.app)
}

func TestUnderANarrowedCache(t *testing.T) {
	s := newSite(t, login, jobYAML("prepare", hookOn("pre-install", 0, ""), ""),
		configMapYAML("copy", "", `text: '{{ dig "data" "text" "none" (lookup "v1" "ConfigMap" .Release.Namespace "given") }}'`))
	var w *workflow.Workflow[*app]
	s.StartOperator(harness.Config{
		Options: func(options manager.Options) manager.Options {
			w = build(t, s.chart)
			return workflow.Narrow(options, w)
		},
		Setup: func(mgr manager.Manager) error { return w.SetupWithManager(mgr) },
	})
	s.Create(s.app)
	s.AwaitReady(s.app)
	s.Create(&corev1.ConfigMap{ObjectMeta: s.Meta("given"), Data: map[string]string{"text": "hello"}})
	s.awaitData("web-copy", "text", "hello")
	s.wantSilence()
}

func TestAHeldChartIsJudgedAndNotChanged(t *testing.T) {
	s := newSite(t, settings, onlyIf("more", service))
	s.chart.Hold = func(a *app) (bool, error) { return a.Annotations["hold"] == "yes", nil }
	s.install()
	s.annotate("hold", "yes")
	s.writes()
	s.set("more", "yes")
	s.Await("the status is for the edit", func(context.Context) error {
		if harness.Read(s.Fixture, s.app).Status.ObservedGeneration != s.app.Generation {
			return errors.New("not yet")
		}
		return nil
	})
	s.set("more", "")
	s.Delete(s.configMap("web-settings"))
	s.AwaitUnready(s.app, "held", "does not exist")
	s.wantWrites()
	s.annotate("hold", "no")
	s.AwaitReady(s.app)
}
