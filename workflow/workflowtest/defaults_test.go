package workflowtest_test

import (
	"io/fs"
	"strings"
	"testing"
	"testing/fstest"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
	"github.com/espalier/espalier/workflow/workflowtest"
)

// defaultingCRDs gives an App a version, and makes Widget a cluster-scoped kind with a size.
func defaultingCRDs(t *testing.T) ([]*apiextensionsv1.CustomResourceDefinition, fs.FS) {
	crds, files := []*apiextensionsv1.CustomResourceDefinition{workload.AppCRD(), workload.CRD(widget)}, fstest.MapFS{}
	crds[1].Spec.Scope = apiextensionsv1.ClusterScoped
	for i, field := range []string{`version: {type: string, default: "1.0"}`, `size: {type: string, default: small}`} {
		crd := crds[i]
		crd.SetGroupVersionKind(apiextensionsv1.SchemeGroupVersion.WithKind("CustomResourceDefinition"))
		spec := `spec: {type: object, default: {}, x-kubernetes-preserve-unknown-fields: true, properties: {` + field + `}}`
		if err := yaml.Unmarshal([]byte(spec), &crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties); err != nil {
			t.Fatal(err)
		}
		text, err := yaml.Marshal(crd)
		if err != nil {
			t.Fatal(err)
		}
		files["bases/"+crd.Name+".yaml"] = &fstest.MapFile{Data: text}
	}
	return crds, files
}

func defaultsTable(t *testing.T, crds fs.FS) workflowtest.Table[app] {
	part := &workload.Object[*unstructured.Unstructured]{
		Kind: widget,
		Desired: func(*dependent.Scope, app) (*unstructured.Unstructured, error) {
			return &unstructured.Unstructured{Object: map[string]any{"metadata": map[string]any{"name": "part"}}}, nil
		},
	}
	b := workflow.New[app]("defaults")
	b.Add("Part", part)
	b.Add("Config", configMap("config", func(s *dependent.Scope, a app) string {
		size, _, _ := unstructured.NestedString(part.Get(s).Object, "spec", "size")
		return a.Spec.Version + " " + size
	})).Uses(part)
	has := func(want string, generation int64) func(*testing.T, *kit, workflowtest.Pass) {
		return func(t *testing.T, k *kit, _ workflowtest.Pass) {
			config := workload.Config(k.Primary())
			if k.Get("config", config); config.Data["value"] != want || k.Primary().Generation != generation {
				t.Errorf("Desired saw %q at generation %d; want %q at %d", config.Data["value"], k.Primary().Generation, want, generation)
			}
		}
	}
	version := func(v string) func(app) { return func(a app) { a.Spec.Version = v } }
	return workflowtest.Table[app]{Workflow: build(t, b), CRDs: crds, Cases: []workflowtest.Case[app]{{
		Name: "defaults", Primary: &workload.App{ObjectMeta: named("a")},
		Steps: []step{
			{Writes: []string{"create Widget part", "create ConfigMap config"}, Check: has("1.0 small", 1)},
			{Edit: version(""), MarkReady: []string{"Part"}, Check: has("1.0 small", 1)},
			{Edit: version("2.0"), Writes: []string{"update ConfigMap config"}, Check: has("2.0 small", 2)},
			{Edit: version(""), Writes: []string{"update ConfigMap config"}, Check: has("1.0 small", 3)},
		},
	}}}
}

func TestDefaultsOnTheFakeClient(t *testing.T) {
	_, files := defaultingCRDs(t)
	defaultsTable(t, files).Run(t, workload.NewScheme())
}

func TestTheSameDefaultsOnAnAPIServer(t *testing.T) {
	t.Parallel()
	crds, files := defaultingCRDs(t)
	defaultsTable(t, files).RunOn(t, cluster.New(t, cluster.Options{CRDs: crds, Scheme: workload.NewScheme()}).Client)
}

func TestCRDsWithoutThePrimarysAreRefused(t *testing.T) {
	errors, _ := transcribe(t, func(tb testing.TB) {
		workflowtest.NewWithCRDs(tb, sevenTable(t).Workflow, workload.NewScheme(), fstest.MapFS{}, workload.NewApp("", "a"))
	})
	if want := "none of the 0 CRDs defines App.test.espalier.dev"; !strings.Contains(errors, want) {
		t.Errorf("the kit reported %q; want %q in it", errors, want)
	}
}
