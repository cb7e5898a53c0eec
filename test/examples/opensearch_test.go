package examples

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/examples/opensearch/api/v1alpha1"
	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/harness"
)

var shared = harness.Share(cluster.Options{CRDPaths: []string{"../../examples/opensearch/config/crd", "../../examples/database/config/crd"}})

func TestMain(m *testing.M) { os.Exit(harness.Main(m, shared)) }

func parse(t *testing.T, text string) map[string]any {
	t.Helper()
	var content map[string]any
	harness.Must(t, yaml.Unmarshal([]byte(text), &content))
	return content
}

// openSearch has the given fields in its spec, and a version unless they give one.
func openSearch(t *testing.T, namespace, name, fields string) *unstructured.Unstructured {
	t.Helper()
	spec := parse(t, "{"+fields+"}")
	if _, given := spec["version"]; !given {
		spec["version"] = "2.19.1"
	}
	u := &unstructured.Unstructured{Object: map[string]any{"spec": spec}}
	u.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind("OpenSearch"))
	u.SetNamespace(namespace)
	u.SetName(name)
	return u
}

func wantRefusal(t *testing.T, err error, want string) {
	t.Helper()
	if (err == nil) != (want == "") || !strings.Contains(fmt.Sprint(err), want) {
		t.Errorf("got %v, want %q", err, want)
	}
}

func TestDefaults(t *testing.T) {
	t.Parallel()
	c := shared.Get(t)
	got := harness.Create(t, c, openSearch(t, c.Namespace(t), "logs", ""))
	want := parse(t, `
version: 2.19.1
dataNodes: {replicas: 3, resources: {cpu: 500m, memory: 2Gi}, storage: {size: 10Gi}}
coordinatingNodes: {replicas: 1, resources: {cpu: 500m, memory: 2Gi}}
dashboards: {enabled: true, replicas: 1, resources: {cpu: 500m, memory: 2Gi}}`)
	if diff := cmp.Diff(want, got.Object["spec"]); diff != "" {
		t.Errorf("spec (-want +got):\n%s", diff)
	}
}

func TestValidation(t *testing.T) {
	t.Parallel()
	c := shared.Get(t)
	namespace := c.Namespace(t)
	settings := func(n int) string {
		var text strings.Builder
		for i := range n {
			fmt.Fprintf(&text, "%s%03d: %s,", strings.Repeat("k", 197), i, strings.Repeat("v", 1024))
		}
		return "settings: {" + text.String() + "}"
	}
	for _, tc := range []struct{ what, name, spec, refusal string }{
		{what: "longest name", name: strings.Repeat("a", 40)},
		{what: "long name", name: strings.Repeat("a", 41), refusal: "at most 40 characters"},
		{what: "dot in name", name: "a.b", refusal: "no dots"},
		{what: "digit first", name: "1a", refusal: "start with a letter"},
		{what: "version 3", spec: "version: 3.5.0"},
		{what: "version 1", spec: "version: 1.3.20", refusal: "spec.version"},
		{what: "moving tag", spec: "version: latest", refusal: "spec.version"},
		{what: "no version", spec: "version: null", refusal: "spec.version: Required"},
		{what: "no replicas", spec: "coordinatingNodes: {replicas: 0}, dashboards: {replicas: 0}"},
		{what: "no data nodes", spec: "dataNodes: {replicas: 0}", refusal: "spec.dataNodes.replicas"},
		{what: "pools alone", spec: "dataNodes: {replicas: 0}, nodePools: [{name: a, roles: [data]}, {name: b-1, roles: [cluster_manager]}]"},
		{what: "managers and a pool", spec: "dataNodes: {replicas: 0}, clusterManagerNodes: {}, nodePools: [{name: a, roles: [data]}]"},
		{what: "no voter", spec: "dataNodes: {replicas: 0}, nodePools: [{name: a, roles: [data]}]", refusal: "the role cluster_manager"},
		{what: "no pool with data", spec: "dataNodes: {replicas: 0}, nodePools: [{name: a, roles: [cluster_manager]}]", refusal: "the role data"},
		{what: "longest names", name: strings.Repeat("a", 40), spec: "nodePools: [{name: abcdefghijk, roles: [data]}]"},
		{what: "long names", name: strings.Repeat("a", 40), spec: "nodePools: [{name: abcdefghijkl, roles: [data]}]", refusal: "51 characters together"},
		{what: "name of a pool", spec: "nodePools: [{name: Hot, roles: [data]}]", refusal: "spec.nodePools[0].name"},
		{what: "name of a component", spec: "nodePools: [{name: config, roles: [data]}]", refusal: "other parts of the cluster"},
		{what: "pool twice", spec: "nodePools: [{name: a, roles: [data]}, {name: a, roles: [ingest]}]", refusal: "Duplicate"},
		{what: "no role", spec: "nodePools: [{name: a, roles: []}]", refusal: "spec.nodePools[0].roles"},
		{what: "unknown role", spec: "nodePools: [{name: a, roles: [master]}]", refusal: "Unsupported value"},
		{what: "quantities in a pool", spec: "nodePools: [{name: a, roles: [data], resources: {cpu: 2, memory: 1.5Gi}, storage: {size: 0.5Ti}}]"},
		{what: "little memory in a pool", spec: "nodePools: [{name: a, roles: [data], resources: {memory: 4Mi}}]", refusal: "from 512Mi"},
		{what: "unit of storage in a pool", spec: "nodePools: [{name: a, roles: [data], storage: {size: 10GB}}]", refusal: "spec.nodePools[0].storage.size"},
		{what: "empty pool", spec: "nodePools: [{name: a, roles: [data], replicas: 0}]", refusal: "spec.nodePools[0].replicas"},
		{what: "the operator's setting in a pool", spec: "nodePools: [{name: a, roles: [data], settings: {node.roles: x}}]", refusal: "the operator decides"},
		{what: "no managers", spec: "clusterManagerNodes: {replicas: 0}", refusal: "spec.clusterManagerNodes.replicas"},
		{what: "half of security", spec: "security: {credentialsSecret: a}", refusal: "spec.security.certificateSecret: Required"},
		{what: "cluster setting", spec: "clusterSettings: {cluster.routing.allocation.exclude._name: a}"},
		{what: "name of a cluster setting", spec: "clusterSettings: {'a b': x}", refusal: "the name of a setting"},
		{what: "the operator's cluster setting", spec: "clusterSettings: {cluster.routing.allocation.enable: none}", refusal: "the operator decides"},
		{what: "the same in the file", spec: "settings: {cluster.routing.allocation.enable: none}", refusal: "the operator decides"},
		{what: "a block that would keep the operator out", spec: "clusterSettings: {cluster.blocks.read_only: 'true'}", refusal: "the operator decides"},
		{what: "negative replicas", spec: "coordinatingNodes: {replicas: -1}", refusal: "spec.coordinatingNodes.replicas"},
		{what: "too many replicas", spec: "dataNodes: {replicas: 201}", refusal: "spec.dataNodes.replicas"},
		{what: "quantities as numbers", spec: "dataNodes: {resources: {cpu: 2, memory: 1073741824}, storage: {size: 1073741824}}"},
		{what: "fractions", spec: "dataNodes: {resources: {cpu: '0.5', memory: 1.5Gi}, storage: {size: 0.5Ti}}"},
		{what: "negative cpu", spec: "dataNodes: {resources: {cpu: -1}}", refusal: "must not be negative"},
		{what: "little memory", spec: "dataNodes: {resources: {memory: 4}}", refusal: "from 512Mi"},
		{what: "no storage", spec: "dataNodes: {storage: {size: 0}}", refusal: "from 100Mi"},
		{what: "unit of storage", spec: "dataNodes: {storage: {size: 10GB}}", refusal: "spec.dataNodes.storage.size"},
		{what: "size that Go cannot parse", spec: "dataNodes: {storage: {size: '1e9.5'}}", refusal: "spec.dataNodes.storage.size"},
		{what: "class", spec: "dataNodes: {storage: {className: Fast_SSD}}", refusal: "spec.dataNodes.storage.className"},
		{what: "largest settings", spec: settings(128)},
		{what: "too many settings", spec: settings(129), refusal: "at most 128"},
		{what: "long value", spec: "settings: {a.b: " + strings.Repeat("v", 1025) + "}", refusal: "1024"},
		{what: "name of a setting", spec: "settings: {a.b: x, 'c: d': x}", refusal: "c: d is not the name of a setting"},
		{what: "the operator's setting", spec: "settings: {cluster.name: x}", refusal: "the operator decides"},
		{what: "placeholder", spec: "settings: {node.attr.a: '${HOME}'}", refusal: "environment variable"},
	} {
		t.Run(tc.what, func(t *testing.T) {
			if tc.name == "" {
				tc.name = "logs"
			}
			u := openSearch(t, namespace, tc.name, tc.spec)
			err := c.Client.Create(t.Context(), u, client.DryRunAll)
			wantRefusal(t, err, tc.refusal)
			if err != nil {
				return
			}
			// One stored object that does not decode would stop the informer for all of them.
			if err := runtime.DefaultUnstructuredConverter.FromUnstructured(u.Object, &v1alpha1.OpenSearch{}); err != nil {
				t.Error(err)
			}
		})
	}
}

func TestStorageCanOnlyGrow(t *testing.T) {
	t.Parallel()
	c := shared.Get(t)
	for _, tc := range []struct{ from, patch, refusal string }{
		{`{size: 1Gi}`, `{"storage": {"size": "1024Mi"}, "replicas": 5}`, ""},
		{`{size: 1Gi}`, `{"storage": {"size": "2Gi"}}`, ""},
		{`{size: 1Gi}`, `{"storage": {"size": "1023Mi"}}`, "cannot shrink"},
		{`{size: 11Gi}`, `null`, "cannot shrink"},
		{`{}`, `{"storage": {"className": "fast"}}`, "cannot change"},
		{`{className: fast}`, `{"storage": {"className": "slow"}}`, "cannot change"},
		{`{className: fast}`, `{"storage": null}`, "cannot change"},
		{`{className: fast}`, `{"replicas": 5}`, ""},
	} {
		t.Run(tc.from+" to "+tc.patch, func(t *testing.T) {
			u := harness.Create(t, c, openSearch(t, c.Namespace(t), "logs", "dataNodes: {storage: "+tc.from+"}"))
			patch := client.RawPatch(types.MergePatchType, []byte(`{"spec": {"dataNodes": `+tc.patch+`}}`))
			wantRefusal(t, c.Client.Patch(t.Context(), u, patch), tc.refusal)
		})
	}
}

func TestWhatCanChangeInAPool(t *testing.T) {
	t.Parallel()
	c := shared.Get(t)
	u := harness.Create(t, c, openSearch(t, c.Namespace(t), "logs", "nodePools: [{name: a, roles: [data, ingest]}]"))
	for pools, refusal := range map[string]string{
		`{name: b, roles: [ingest]}, {name: a, roles: [ingest, data], storage: {size: 11Gi}}`: "",
		``:                         "",
		`{name: a, roles: [data]}`: "roles: Invalid value",
		`{name: a, roles: [data, ingest], storage: {size: 9Gi}}`:       "cannot shrink",
		`{name: a, roles: [data, ingest], storage: {className: fast}}`: "cannot change",
	} {
		patch, err := yaml.ToJSON([]byte("spec: {nodePools: [" + pools + "]}"))
		harness.Must(t, err)
		wantRefusal(t, c.Client.Patch(t.Context(), u.DeepCopy(), client.RawPatch(types.MergePatchType, patch), client.DryRunAll), refusal)
	}
}

func TestManagersAndSecurityCannotComeOrGo(t *testing.T) {
	t.Parallel()
	c := shared.Get(t)
	for field, value := range map[string]string{"clusterManagerNodes": `{}`, "security": `{"credentialsSecret": "a", "certificateSecret": "b"}`} {
		for from, to := range map[string]string{"null": value, value: "null"} {
			u := harness.Create(t, c, openSearch(t, c.Namespace(t), "logs", "version: 3.5.0, "+field+": "+from))
			patch := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"spec": {%q: %s}}`, field, to))
			wantRefusal(t, c.Client.Patch(t.Context(), u, patch), "cannot be added or removed")
		}
	}
}

func TestPrinterColumns(t *testing.T) {
	t.Parallel()
	c := shared.Get(t)
	u := harness.Create(t, c, openSearch(t, c.Namespace(t), "logs", ""))
	u.Object["status"] = parse(t, `
health: yellow
version: 2.19.0
progress: 2/3
readyDataNodes: 2
readyCoordinatingNodes: 1
conditions: [{type: Ready, status: "False", reason: Converging, message: why, lastTransitionTime: "2026-01-01T00:00:00Z"}]`)
	harness.Must(t, c.Client.Status().Update(t.Context(), u))
	var table metav1.Table
	err := discovery.NewDiscoveryClientForConfigOrDie(c.Config).RESTClient().Get().
		AbsPath("/apis", v1alpha1.GroupVersion.String(), "namespaces", u.GetNamespace(), "opensearches").
		SetHeader("Accept", "application/json;as=Table;g=meta.k8s.io;v=v1").Do(t.Context()).Into(&table)
	harness.Must(t, err)
	got := map[string]string{}
	for i, column := range table.ColumnDefinitions {
		got[column.Name] = fmt.Sprint(table.Rows[0].Cells[i])
	}
	delete(got, "Age")
	want := map[string]string{
		"Name": "logs", "Ready": "False", "Health": "yellow", "Version": "2.19.0", "Progress": "2/3",
		"Data": "2", "Coordinating": "1", "Dashboards": "true", "Message": "why",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("columns (-want +got):\n%s", diff)
	}
}
