//go:build published

package chart

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
)

// Each chart in the folder CHARTS is rendered with its own values, and with each of its ci/*.yaml and
// values-*.yaml. The random values are recovered from helm's output, so that nothing may differ.
func TestPublishedChartsRenderAsHelmDoes(t *testing.T) {
	charts, _ := filepath.Glob(filepath.Join(os.Getenv("CHARTS"), "*", "Chart.yaml"))
	if len(charts) == 0 {
		t.Fatal("no chart found; run make test-helm-template CHARTS=FOLDER")
	}
	for _, chart := range charts {
		folder := filepath.Dir(chart)
		forCI, _ := filepath.Glob(filepath.Join(folder, "ci", "*.yaml"))
		beside, _ := filepath.Glob(filepath.Join(folder, "values-*.yaml"))
		for _, file := range slices.Concat([]string{os.DevNull}, forCI, beside) {
			t.Run(filepath.Base(folder)+"/"+strings.Replace(filepath.Base(file), "null", "defaults", 1), func(t *testing.T) {
				compareWithHelm(t, folder, file)
			})
		}
	}
}

func compareWithHelm(t *testing.T, folder, valuesFile string) {
	text, err := os.ReadFile(valuesFile)
	if err != nil {
		t.Fatal(err)
	}
	in := Input{Release: "trial", Namespace: "apps", KubeVersion: "v1.34.3"}
	if in.Values, err = loader.LoadValues(bytes.NewReader(text)); err != nil {
		t.Fatal(err)
	}
	c, err := Load(os.DirFS(folder))
	if err != nil {
		t.Fatal(err)
	}
	command := exec.Command("helm", "template", in.Release, folder, "--namespace", in.Namespace, "--kube-version", in.KubeVersion,
		"--include-crds", "--values", valuesFile)
	var complaint bytes.Buffer
	command.Env, command.Stderr = []string{"HOME=" + t.TempDir(), "KUBECONFIG=" + os.DevNull}, &complaint
	printed, err := command.Output()
	if err != nil {
		t.Fatalf("helm: %v: %s", err, &complaint)
	}
	var theirs []*unstructured.Unstructured
	for _, text := range strings.Split(string(printed), "\n---\n") {
		var content map[string]any
		if err := yaml.Unmarshal([]byte(text+"\n"), &content); err != nil {
			t.Fatal(err)
		}
		if content != nil {
			theirs = append(theirs, &unstructured.Unstructured{Object: content})
		}
	}
	if in.Generated, err = c.Recover(t.Context(), in, theirs); err != nil {
		t.Fatal(err)
	}
	out, err := c.Render(t.Context(), in)
	if err != nil {
		t.Fatal(err)
	}
	var ours []*unstructured.Unstructured
	for _, object := range out.all() {
		ours = append(ours, object.Unstructured)
	}
	for _, objects := range [][]*unstructured.Unstructured{theirs, ours} {
		slices.SortStableFunc(objects, func(a, b *unstructured.Unstructured) int {
			return strings.Compare(a.GetKind()+" "+a.GetNamespace()+" "+a.GetName(), b.GetKind()+" "+b.GetNamespace()+" "+b.GetName())
		})
	}
	if diff := cmp.Diff(theirs, ours); diff != "" {
		t.Errorf("-helm +ours:\n%s", diff)
	}
	if out.Changed {
		t.Error("the render changed the recovered values")
	}
	t.Logf("%d objects, %d hooks, %d stored values", len(out.Objects), len(out.Hooks), len(out.Generated))
}
