package controller

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.yaml.in/yaml/v3"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"pgregory.net/rapid"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/examples/opensearch/api/v1alpha1"
	"github.com/espalier/espalier/examples/opensearch/scripted"
	"github.com/espalier/espalier/workflow"
	"github.com/espalier/espalier/workflow/workflowtest"
)

type kit = workflowtest.Kit[*v1alpha1.OpenSearch]

// logs sets every field, since the fake client applies no defaults.
func logs() *v1alpha1.OpenSearch {
	resources := v1alpha1.Resources{CPU: resource.MustParse("1"), Memory: resource.MustParse("3Gi")}
	return &v1alpha1.OpenSearch{ObjectMeta: metav1.ObjectMeta{Name: "logs"}, Spec: v1alpha1.OpenSearchSpec{
		Version:           "2.19.1",
		DataNodes:         v1alpha1.DataNodes{Replicas: new(int32(3)), Resources: resources, Storage: v1alpha1.Storage{Size: resource.MustParse("10Gi")}},
		CoordinatingNodes: v1alpha1.CoordinatingNodes{Replicas: new(int32(2)), Resources: resources},
		Dashboards:        v1alpha1.Dashboards{Enabled: new(true), Replicas: new(int32(1)), Resources: resources},
	}}
}

func newScheme(t *testing.T) *runtime.Scheme {
	s := runtime.NewScheme()
	if err := errors.Join(clientgoscheme.AddToScheme(s), v1alpha1.AddToScheme(s)); err != nil {
		t.Fatal(err)
	}
	return s
}

// newKit has a scripted OpenSearch, which serve puts on the network.
func newKit(t *testing.T, search *v1alpha1.OpenSearch, serve func(http.Handler) *httptest.Server, given ...client.Object) *kit {
	var k *kit
	opensearch := sync.OnceValue(func() http.Handler { return scripted.New(k.Client) })
	server := serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { opensearch().ServeHTTP(w, r) }))
	t.Cleanup(server.Close)
	w, err := NewWorkflow(Options{Transport: &http.Transport{DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, server.Listener.Addr().String())
	}}})
	if err != nil {
		t.Fatal(err)
	}
	k = workflowtest.New(t, w, newScheme(t), search, given...)
	return k
}

// startPods does the work of the StatefulSet's controller and of the kubelet.
func startPods(t *testing.T, k *kit) {
	set := &appsv1.StatefulSet{}
	k.Get("logs-data", set)
	for i := range *set.Spec.Replicas {
		pod := &corev1.Pod{ObjectMeta: set.Spec.Template.ObjectMeta, Spec: set.Spec.Template.Spec}
		pod.Namespace, pod.Name = set.Namespace, podName(set.Name, i)
		err := k.Client.Create(t.Context(), pod)
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
		if err := errors.Join(err, k.Client.Status().Update(t.Context(), pod)); err != nil {
			t.Fatal(err)
		}
	}
}

func converged(t *testing.T) *kit {
	k := newKit(t, logs(), httptest.NewServer)
	k.Pass()
	startPods(t, k)
	k.Converge()
	return k
}

// wantObjectWrites leaves out the tasks' runs.
func wantObjectWrites(t *testing.T, pass workflowtest.Pass, want ...string) {
	t.Helper()
	pass.Writes = slices.DeleteFunc(pass.Writes, func(write string) bool { return strings.HasPrefix(write, "run ") })
	pass.WantWrites(want...)
}

func TestANewCluster(t *testing.T) {
	t.Parallel()
	k := newKit(t, logs(), httptest.NewServer)
	wantObjectWrites(t, k.Pass().WantState(workflow.Waiting, "Pools[data].Nodes", "Bootstrap.Formed").WantState(workflow.Blocked, "Dashboards.Deployment", "Dashboards.Service"),
		"create ConfigMap logs-config", "create ConfigMap logs-bootstrap", "create Service logs-http", "create Service logs-discovery",
		"create StatefulSet logs-data", "create Deployment logs-coordinating", "create PodDisruptionBudget logs-nodes")
	if status := k.Primary().Status; status.Health != "unknown" || status.Progress != "0/3" {
		t.Errorf("the status is %+v", status)
	}
	k.MarkReady("CoordinatingNodes")
	k.Pass().WantWrites("create Deployment logs-dashboards", "create Service logs-dashboards")

	startPods(t, k)
	wantObjectWrites(t, k.Converge(), "delete ConfigMap logs-bootstrap")
	got := k.Primary().Status
	got.Conditions, got.Dependents, got.ObservedGeneration = nil, nil, 0
	want := v1alpha1.OpenSearchStatus{
		Health: "green", Version: "2.19.1", Progress: "3/3", ReadyDataNodes: 3, ReadyCoordinatingNodes: 2,
		URL: "http://logs-http.default.svc:9200", DashboardsURL: "http://logs-dashboards.default.svc:5601",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("status (-want +got):\n%s", diff)
	}
	k.Restart()
	k.Pass().WantWrites()
}

func TestWhatAnEditTouches(t *testing.T) {
	t.Parallel()
	type spec = v1alpha1.OpenSearchSpec
	const data, coordinating = "update StatefulSet logs-data", "update Deployment logs-coordinating"
	for name, tc := range map[string]struct {
		edit   func(*spec)
		writes []string
	}{
		"dashboards off":        {func(s *spec) { s.Dashboards.Enabled = new(false) }, []string{"delete Deployment logs-dashboards", "delete Service logs-dashboards"}},
		"more dashboards":       {func(s *spec) { s.Dashboards.Replicas = new(int32(2)) }, []string{"update Deployment logs-dashboards"}},
		"a setting":             {func(s *spec) { s.Settings = map[string]v1alpha1.SettingValue{"a": "b"} }, []string{"update ConfigMap logs-config", data, coordinating}},
		"a cluster setting":     {func(s *spec) { s.ClusterSettings = map[string]v1alpha1.SettingValue{"a": "b"} }, []string{"create ClusterSettings persistent"}},
		"a version":             {func(s *spec) { s.Version = "3.5.0" }, []string{data, coordinating}},
		"a downgrade":           {func(s *spec) { s.Version = "2.19.0" }, nil},
		"more data nodes":       {func(s *spec) { s.DataNodes.Replicas = new(int32(5)) }, []string{data}},
		"no coordinating nodes": {func(s *spec) { s.CoordinatingNodes.Replicas = new(int32(0)) }, []string{coordinating, "update Service logs-http"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			k := converged(t)
			k.Edit(func(search *v1alpha1.OpenSearch) { tc.edit(&search.Spec) })
			wantObjectWrites(t, k.Pass(), tc.writes...)
		})
	}
}

func TestWhichVersionsAreRefused(t *testing.T) {
	for _, tc := range []struct{ from, to, refusal string }{
		{"2.9.0", "2.10.0", ""},
		{"2.10.0", "2.9.0", "cannot be downgraded"},
		{"2.18.0", "3.0.0", "upgrade to 2.19 first"},
		{"2.19.0", "3.0.0", ""},
		{"2.19.1", "4.0.0", "skips a major version"},
		{"3.5.0", "4.0.0", ""},
	} {
		if err := refusal(tc.from, tc.from, tc.to); (err == nil) != (tc.refusal == "") || !strings.Contains(fmt.Sprint(err), tc.refusal) {
			t.Errorf("from %s to %s: got %v, want %q", tc.from, tc.to, err, tc.refusal)
		}
	}
}

func TestTheHeapIsHalfOfTheMemory(t *testing.T) {
	for memory, want := range map[string]string{"3Gi": "-Xms1536m -Xmx1536m", "1G": "-Xms476m -Xmx476m", "128Gi": "-Xms31744m -Xmx31744m"} {
		if got := heapOptions(v1alpha1.Resources{Memory: resource.MustParse(memory)}); got != want {
			t.Errorf("with %s, the options are %q; want %q", memory, got, want)
		}
	}
}

func TestSettingsStayText(t *testing.T) {
	tricky := rapid.SampledFrom([]string{"x\nnode.roles: []", `"`, `\`, "# x", "*a", "[a]", "no", "1.10", "null", " x ", ""})
	rapid.Check(t, func(t *rapid.T) {
		value := rapid.OneOf(tricky, rapid.String()).Draw(t, "value")
		search := logs()
		search.Spec.Settings = map[string]v1alpha1.SettingValue{"node.attr.a": v1alpha1.SettingValue(value), "node.store.allow_mmap": "true"}
		files, err := new(graph).config(nil, search)
		if err != nil {
			t.Fatal(err)
		}
		for file, want := range map[string]map[string]any{
			"data.yml":         {"node.roles": []any{"cluster_manager", "data", "ingest"}},
			"coordinating.yml": {"node.roles": []any{}},
		} {
			maps.Copy(want, map[string]any{
				"cluster.name": "logs", "network.host": "0.0.0.0", "discovery.seed_hosts": "logs-discovery",
				"node.attr.a": value, "node.store.allow_mmap": "true",
			})
			var got map[string]any
			if err := yaml.Unmarshal([]byte(files.Data[file]), &got); err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(want, got); diff != "" {
				t.Fatalf("%s (-want +got):\n%s", file, diff)
			}
		}
	})
}
