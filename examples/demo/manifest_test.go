package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/util/yaml"
)

func TestMain(m *testing.M) {
	if err := os.Chdir("../.."); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(m.Run())
}

const clean = `apiVersion: examples.espalier.dev/v1alpha1
kind: OpenSearch
metadata:
  name: logs
  labels:
    year: "2026"
spec:
  version: "2.19.1"
  dataNodes:
    replicas: 3
    resources:
      cpu: "0.5"
  dashboards:
    enabled: false
  settings:
    a.boolean: "true"
    a.date: "2026-01-02"
    a.float: "1.10"
    a.mode: "0644"
    a.number: "3"
    a.word: "no"
`

func edited(oldNew ...string) string { return strings.NewReplacer(oldNew...).Replace(clean) }

func write(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestManifestsAsPeopleSaveThem(t *testing.T) {
	var want map[string]any
	defaulted := edited(
		"name: logs", "name: logs\n  namespace: default",
		`cpu: "0.5"`, `cpu: "0.5"`+"\n      memory: 2Gi\n    storage: {size: 10Gi}",
		"enabled: false", "enabled: false\n    replicas: 1\n    resources: {cpu: 500m, memory: 2Gi}",
	) + "  coordinatingNodes: {replicas: 1, resources: {cpu: 500m, memory: 2Gi}}\nstatus: {observedGeneration: -1}\n"
	if err := yaml.Unmarshal([]byte(defaulted), &want); err != nil {
		t.Fatal(err)
	}
	asJSON, err := yaml.ToJSON([]byte(clean))
	if err != nil {
		t.Fatal(err)
	}
	fromKubectl := edited("  name: logs\n", `  name: logs
  namespace: default
  annotations:
    kubectl.kubernetes.io/last-applied-configuration: |
      {"kind":"OpenSearch"}
  creationTimestamp: "2026-01-02T03:04:05Z"
  generation: 2
  resourceVersion: "812"
  uid: 0b0e5b7e-1c1f-4b53-8a53-1f6f0c1f7a11
  finalizers: [example.com/keep]
  ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: x, uid: y}]
  managedFields: [{manager: kubectl, fieldsV1: {"f:spec": {}}}]
`) + "status:\n  conditions: [{type: Ready}]\n"
	inList := func(text string) string {
		return "apiVersion: v1\nkind: List\nmetadata: {resourceVersion: \"\"}\nitems:\n- " + strings.ReplaceAll(text, "\n", "\n  ")
	}
	for name, tc := range map[string]struct{ text, note string }{
		"clean":            {text: clean},
		"JSON":             {text: strings.ReplaceAll(string(asJSON), "/", `\/`)},
		"kubectl get":      {text: fromKubectl},
		"kubectl get, all": {text: inList(fromKubectl)},
		"no quotes":        {text: edited(`"`, "")},
		"empty section":    {text: clean + "  coordinatingNodes:\n"},
		"other documents":  {"{apiVersion: v1, kind: Namespace, metadata: {name: shop}}\n---\n" + clean, `leaving out "Namespace shop"`},
		"paused":           {edited("  labels:", "  annotations: {espalier.dev/paused: true}\n  labels:"), "leaving out the annotation espalier.dev/paused"},
		"secure":           {clean + "  security: {credentialsSecret: a, certificateSecret: b}", "leaving out spec.security, since the scripted OpenSearch has no TLS"},
	} {
		t.Run(name, func(t *testing.T) {
			m, err := readManifest(t.Context(), write(t, "m.yaml", tc.text))
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(want, m.resource.Object); diff != "" {
				t.Errorf("resource (-want +got):\n%s", diff)
			}
			if got := strings.Join(m.notes, "\n"); got != tc.note {
				t.Errorf("notes are %q, want %q", got, tc.note)
			}
		})
	}
}

func TestBadManifests(t *testing.T) {
	for name, tc := range map[string]struct{ text, cause string }{
		"empty":           {"", "there is no OpenSearch, nor any other object"},
		"wrong kind":      {edited("OpenSearch", "Opensearch"), `unknown kind "Opensearch"`},
		"wrong version":   {edited("v1alpha1", "v1"), "its apiVersion is examples.espalier.dev/v1, and"},
		"two":             {clean + "---\n" + edited("logs", "more"), "it has the OpenSearch logs and more; the demo takes one"},
		"misspelt":        {edited("replicas", "replica"), `line 10: unknown field "spec.dataNodes.replica"; the fields there are replicas, resources, storage`},
		"nested setting":  {clean + "    node: {attr: x}\n", "line 22: spec.settings.node must be a single value, not a map"},
		"negative":        {edited("replicas: 3", "replicas: -1"), "line 10: spec.dataNodes.replicas should be greater than or equal to 0"},
		"short version":   {edited(`"2.19.1"`, "2.19"), `line 8: spec.version should match '^[2-9]\.[0-9]{1,3}\.[0-9]{1,3}$', and is "2.19". Version is`},
		"quantity":        {edited(`"0.5"`, "1e3"), "line 12: spec.dataNodes.resources.cpu should match"},
		"no version":      {edited(`version: "2.19.1"`, ""), "line 7: spec.version: Required"},
		"no spec":         {strings.Split(clean, "spec:")[0], "spec: Required"},
		"no name":         {edited("name: logs", ""), "metadata.name is missing"},
		"capital in name": {edited("logs", "Logs"), `line 4: metadata.name: Invalid value: "Logs"`},
		"long name":       {edited("logs", strings.Repeat("a", 41)), "metadata.name may have at most 40"},
		"namespace":       {edited("name: logs", "name: logs\n  namespace: a/b"), `line 5: metadata.namespace: Invalid value: "a/b"`},
		"our setting":     {clean + "    cluster.name: x\n", "line 15: spec.settings: the operator decides"},
	} {
		t.Run(name, func(t *testing.T) {
			path := write(t, "m.yaml", tc.text)
			_, err := readManifest(t.Context(), path)
			if got := fmt.Sprint(err); !strings.HasPrefix(got, path+": ") || !strings.Contains(got, tc.cause) || strings.Contains(got, "\n") {
				t.Errorf("got %q, want one line with the path and %q", got, tc.cause)
			}
		})
	}
}
