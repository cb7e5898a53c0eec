package helm

import (
	"testing"
	"testing/fstest"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/espalier/espalier/helm/internal/chart"
)

func TestTheSameInputIsNotRenderedAgain(t *testing.T) {
	loaded, err := chart.Load(fstest.MapFS{
		"Chart.yaml": {Data: []byte("apiVersion: v2\nname: shop\nversion: 1.0.0\n")},
		"templates/a.yaml": {Data: []byte("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n" +
			`data: {a: '{{ randAlphaNum 9 }} {{ len (lookup "v1" "Secret" "shop" "x") }}'}`)},
	})
	if err != nil {
		t.Fatal(err)
	}
	var found []*unstructured.Unstructured
	var lookups int
	in := chart.Input{Release: "web", Namespace: "shop", Lookup: func(_, _, _, _ string) ([]*unstructured.Unstructured, error) {
		lookups++
		return found, nil
	}}
	r := newRenderer(loaded)
	var last *chart.Output
	for _, step := range []struct {
		name    string
		change  func()
		renders bool
	}{
		{"the first time", func() {}, true},
		{"its values were not stored", func() {}, true},
		{"they were", func() { in.Generated = last.Generated }, false},
		{"other values", func() { in.Values = map[string]any{"a": 1} }, true},
		{"equal values", func() { in.Values = map[string]any{"a": 1} }, false},
		{"another revision", func() { in.Revision = 2 }, true},
		{"another server", func() { in.KubeVersion = "v1.34.3" }, true},
		{"another API", func() { in.APIs = []string{"v1"} }, true},
		{"another answer", func() { found = []*unstructured.Unstructured{{Object: map[string]any{"kind": "Secret"}}} }, true},
		{"nothing new", func() {}, false},
	} {
		step.change()
		lookups = 0
		out, err := r.render(t.Context(), in)
		if err != nil {
			t.Fatal(err)
		}
		if rendered := last == nil || out.Objects[0].Unstructured != last.Objects[0].Unstructured; rendered != step.renders || lookups == 0 {
			t.Errorf("%s: rendered is %v, with %d lookups; want %v, and the lookup made so that it stays watched", step.name, rendered, lookups, step.renders)
		}
		last = out
	}
}
