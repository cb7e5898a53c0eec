package helm_test

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/helm"
	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
)

type (
	app   = workload.App
	chart = helm.Chart[*app]
)

const (
	recordName      = "espalier.helm.web"
	stateAnnotation = "state.espalier.dev/shop"
)

var (
	scheme = workload.NewScheme()
	shared = harness.Share(harness.AppCluster())
)

func TestMain(m *testing.M) {
	// Nothing here may find the developer's cluster.
	os.Setenv("KUBECONFIG", os.DevNull)
	os.Unsetenv("KUBERNETES_SERVICE_HOST")
	os.Exit(harness.Main(m, shared))
}

// files makes a chart with one file for each template.
func files(templates ...string) fstest.MapFS {
	all := fstest.MapFS{"Chart.yaml": {Data: []byte("apiVersion: v2\nname: shop\nversion: 1.0.0\n")}}
	for i, template := range templates {
		all[fmt.Sprintf("templates/%d.yaml", i)] = &fstest.MapFile{Data: []byte(template)}
	}
	return all
}

// The templates name their objects after the release. The metadata and the other arguments are YAML in flow style.

func configMapYAML(name, metadata, data string) string {
	return fmt.Sprintf("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: '{{ .Release.Name }}-%s', %s}\ndata: { %s }\n", name, metadata, data)
}

func secretYAML(name, metadata, data string) string {
	return fmt.Sprintf("apiVersion: v1\nkind: Secret\nmetadata: {name: '{{ .Release.Name }}-%s', %s}\nstringData: { %s }\n", name, metadata, data)
}

func workloadYAML(kind, name, podAnnotations, spec string) string {
	return fmt.Sprintf(`apiVersion: apps/v1
kind: %s
metadata: {name: '{{ .Release.Name }}-%s'}
spec:
  selector: {matchLabels: {app: '{{ .Release.Name }}-%[2]s'}}
  template:
    metadata: {labels: {app: '{{ .Release.Name }}-%[2]s'}, annotations: { %s }}
    spec: {containers: [{name: main, image: 'shop:{{ .Values.image | default 1 }}'}]}
  %s
`, kind, name, podAnnotations, spec)
}

func jobYAML(name, metadata, pod string) string {
	return fmt.Sprintf(`apiVersion: batch/v1
kind: Job
metadata: {name: '{{ .Release.Name }}-%s', %s}
spec:
  backoffLimit: 0
  template:
    spec: {restartPolicy: Never, containers: [{name: main, image: 'work:{{ .Values.image | default 1 }}'}], %s}
`, name, metadata, pod)
}

func hookOn(events string, weight int, policy string) string {
	if policy != "" {
		policy = fmt.Sprintf("helm.sh/hook-delete-policy: '%s'", policy)
	}
	return fmt.Sprintf("annotations: {helm.sh/hook: '%s', helm.sh/hook-weight: '%d', %s}", events, weight, policy)
}

func unless(value, template string) string {
	return "{{ if not .Values." + value + " }}\n" + template + "{{ end }}\n"
}

func onlyIf(value, template string) string {
	return "{{ if .Values." + value + " }}\n" + template + "{{ end }}\n"
}

var (
	settings = configMapYAML("settings", "", "colour: '{{ .Values.colour | default \"red\" }}'")
	login    = secretYAML("login", "", "password: '{{ randAlphaNum 20 }}'")
	server   = workloadYAML("Deployment", "server", "", "")
	database = workloadYAML("StatefulSet", "db", "",
		"volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]")
)

// newChart takes its values from the App's, and is off while those have "off".
func newChart(source fs.FS) *chart {
	return &chart{
		Source: source,
		When:   func(a *app) (bool, error) { return a.Spec.Values["off"] == "", nil },
		Values: func(_ *dependent.Scope, a *app) (map[string]any, error) {
			values := map[string]any{}
			for key, value := range a.Spec.Values {
				values[key] = value
			}
			return values, nil
		},
	}
}

func build(t testing.TB, c *chart) *workflow.Workflow[*app] {
	t.Helper()
	b := workflow.New[*app]("shop")
	b.Add("Chart", new(*c)) // a copy, which remembers no render
	w, err := b.Build()
	harness.Must(t, err)
	return w
}

// site is an operator with one chart, and its App "web". A change of the chart or the options counts from the next start.
type site struct {
	*harness.Fixture
	chart   *chart
	options []workflow.SetupOption
	app     *app
}

func newSite(t *testing.T, templates ...string) *site {
	t.Parallel()
	s := &site{Fixture: harness.New(t, shared.Get(t)), chart: newChart(files(templates...))}
	s.app = &app{ObjectMeta: s.Meta("web")}
	return s
}

func (s *site) start(otherNamespaces ...string) {
	s.T.Helper()
	s.StartOperator(harness.Config{
		Namespaces: otherNamespaces,
		Setup:      func(mgr manager.Manager) error { return build(s.T, s.chart).SetupWithManager(mgr, s.options...) },
	})
}

// install starts the operator, and returns when the App is ready.
func (s *site) install() {
	s.T.Helper()
	s.start()
	s.Create(s.app)
	s.AwaitReady(s.app)
}

// set changes one value. An empty one is removed.
func (s *site) set(key, value string) {
	s.T.Helper()
	s.Edit(s.app, func() { setValue(s.app, key, value) })
}

func setValue(a *app, key, value string) {
	if a.Spec.Values == nil {
		a.Spec.Values = map[string]string{}
	}
	if a.Spec.Values[key] = value; value == "" {
		delete(a.Spec.Values, key)
	}
}

func (s *site) annotate(key, value string) {
	s.T.Helper()
	s.Must(s.Patch(s.app, fmt.Sprintf(`{"metadata":{"annotations":{%q:%q}}}`, key, value)))
}

func (s *site) configMap(name string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: s.Meta(name)}
}
func (s *site) secret(name string) *corev1.Secret { return &corev1.Secret{ObjectMeta: s.Meta(name)} }
func (s *site) job(name string) *batchv1.Job      { return &batchv1.Job{ObjectMeta: s.Meta(name)} }
func (s *site) server() *appsv1.Deployment {
	return &appsv1.Deployment{ObjectMeta: s.Meta("web-server")}
}

func (s *site) password() string {
	s.T.Helper()
	return string(harness.Read(s.Fixture, s.secret("web-login")).Data["password"])
}

func (s *site) awaitData(name, key, want string) {
	s.T.Helper()
	s.Await(name+" has "+want, func(ctx context.Context) error {
		config := s.configMap(name)
		if err := s.Client.Get(ctx, client.ObjectKeyFromObject(config), config); err != nil || config.Data[key] != want {
			return fmt.Errorf("it has %q: %w", config.Data[key], err)
		}
		return nil
	})
}

// writes names what the operator has done to other objects than primaries, and resets the record.
func (s *site) writes() []string { return describe(s.Proxy.Reset()) }

func describe(requests proxy.Requests) (writes []string) {
	for _, r := range requests.Writes() {
		if r.Resource != "apps" && r.ServerCode/100 == 2 {
			writes = append(writes, r.Verb+" "+r.Name)
		}
	}
	return writes
}

func (s *site) wantWrites(want ...string) {
	s.T.Helper()
	equal(s.T, "writes", want, s.writes())
}

// wantRequests checks all that counts as a request, reads included.
func (s *site) wantRequests(want ...string) {
	s.T.Helper()
	var got []string
	for _, r := range s.Proxy.Reset().Counted() {
		got = append(got, r.Verb+" "+r.Resource)
	}
	equal(s.T, "requests", want, got)
}

func equal[T any](t testing.TB, what string, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// wantSilence checks that a further pass and a restart send nothing.
func (s *site) wantSilence() {
	s.T.Helper()
	s.Settle()
	s.Proxy.Reset()
	s.AwaitPass(func() { s.annotate("poke", s.app.ResourceVersion) })
	s.AssertSilent("in a further pass")
	s.Restart()
	s.AssertSilent("after a restart")
}

// remaining names the objects of the kinds that these charts have.
func (s *site) remaining() (names []string) {
	s.T.Helper()
	for kind, version := range map[string]string{
		"ConfigMap": "v1", "Secret": "v1", "Service": "v1", "PersistentVolumeClaim": "v1", "Job": "batch/v1", "Deployment": "apps/v1", "StatefulSet": "apps/v1",
	} {
		list := &unstructured.UnstructuredList{Object: map[string]any{"apiVersion": version, "kind": kind + "List"}}
		s.Must(s.Client.List(s.T.Context(), list, client.InNamespace(s.Namespace)))
		for _, obj := range list.Items {
			names = append(names, obj.GetName())
		}
	}
	return slices.Sorted(slices.Values(names))
}

func (s *site) wantRemaining(want ...string) {
	s.T.Helper()
	equal(s.T, "remaining objects", want, s.remaining())
}

func (s *site) uninstall(options ...client.DeleteOption) {
	s.T.Helper()
	s.Delete(s.app, options...)
	s.AwaitGone(s.app)
}

// recreate makes an App of the same name and spec, with nothing else.
func (s *site) recreate() {
	s.T.Helper()
	s.app = &app{ObjectMeta: s.Meta("web"), Spec: s.app.Spec}
	s.Create(s.app)
}

// wantHidden checks that nothing which people or tools read has a secret, or the digest of the output.
func (s *site) wantHidden(secret string) {
	s.T.Helper()
	digest := string(harness.Read(s.Fixture, s.secret(recordName)).Data["digest"])
	seen, err := json.Marshal([]any{harness.Read(s.Fixture, s.app), s.Events(), s.Logs()})
	s.Must(err)
	for _, text := range []string{secret, base64.StdEncoding.EncodeToString([]byte(secret)), digest[:12]} {
		if strings.Contains(string(seen), text) {
			s.T.Errorf("the primary, the Events or the log has %q:\n%s", text, seen)
		}
	}
}

func (s *site) countEvents(reason string) (count int) {
	for _, e := range s.Events() {
		if e.Reason == reason {
			if count++; e.Series != nil {
				count += int(e.Series.Count) - 1
			}
		}
	}
	return count
}

// asRestored returns an object as a backup tool creates it again.
func asRestored[T client.Object](obj T) T {
	obj = obj.DeepCopyObject().(T)
	obj.SetUID("")
	obj.SetResourceVersion("")
	obj.SetManagedFields(nil)
	obj.SetOwnerReferences(nil)
	obj.SetCreationTimestamp(metav1.Time{})
	return obj
}

func generatedKeys(record *corev1.Secret) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(record.Data)), func(key string) bool { return key == "release" || key == "digest" || key == "generated.json" })
}
