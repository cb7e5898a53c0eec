package chart

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

// files are those of a chart. Chart.yaml may be left out.
type files map[string]string

func chartYAML(name string) string { return "apiVersion: v2\nname: " + name + "\nversion: 1.0.0\n" }

func (f files) fs() fstest.MapFS {
	tree := fstest.MapFS{"Chart.yaml": {Data: []byte(chartYAML("shop"))}}
	for name, text := range f {
		tree[name] = &fstest.MapFile{Data: []byte(text)}
	}
	return tree
}

func (f files) load(t *testing.T) *Chart {
	t.Helper()
	c, err := Load(f.fs())
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func (f files) render(t *testing.T, in Input) *Output {
	t.Helper()
	out, err := f.load(t).Render(t.Context(), named(in))
	if err != nil {
		t.Fatal(err)
	}
	return out
}

// failure returns the error of Load or of Render.
func (f files) failure(t *testing.T, in Input) string {
	t.Helper()
	c, err := Load(f.fs())
	if err == nil {
		_, err = c.Render(t.Context(), named(in))
	}
	if err == nil {
		t.Fatal("there was no error")
	}
	return err.Error()
}

func (f files) archive(t *testing.T) string {
	var packed bytes.Buffer
	zipped, _ := gzip.NewWriterLevel(&packed, gzip.BestSpeed)
	w := tar.NewWriter(zipped)
	for _, name := range slices.Sorted(maps.Keys(f)) {
		if err := w.WriteHeader(&tar.Header{Name: "any/" + name, Size: int64(len(f[name]))}); err != nil {
			t.Fatal(err)
		}
		if _, err := w.Write([]byte(f[name])); err != nil {
			t.Fatal(err)
		}
	}
	w.Close()
	zipped.Close()
	return packed.String()
}

func named(in Input) Input {
	in.Release, in.Namespace = "one", "apps"
	return in
}

// object is the template of an object, whose data begins on line 5.
func object(kind, field, name string, data ...string) string {
	return "apiVersion: v1\nkind: " + kind + "\nmetadata: {name: " + name + "}\n" + field + ":\n  " + strings.Join(data, "\n  ") + "\n"
}

func configMap(name string, data ...string) string { return object("ConfigMap", "data", name, data...) }
func secret(name string, data ...string) string    { return object("Secret", "stringData", name, data...) }

// pod is the template of a pod with annotations.
func pod(name string, annotations ...string) string {
	return "apiVersion: v1\nkind: Pod\nmetadata:\n  name: " + name + "\n  annotations:\n    " + strings.Join(annotations, "\n    ") + "\n"
}

func values(t *testing.T, text string) (v map[string]any) {
	t.Helper()
	if err := yaml.Unmarshal([]byte(text), &v); err != nil {
		t.Fatal(err)
	}
	return v
}

func (out *Output) plain() (objects []*unstructured.Unstructured) {
	for _, object := range out.all() {
		objects = append(objects, object.Unstructured)
	}
	return objects
}

// data returns the data and the annotations of all objects, by "name.key".
func data(objects []*unstructured.Unstructured) map[string]string {
	all := map[string]string{}
	for _, object := range objects {
		for path, text := range fieldsOf(object) {
			for _, prefix := range []string{"data.", "metadata.annotations."} {
				if key, ok := strings.CutPrefix(path, prefix); ok {
					all[object.GetName()+"."+key] = text
				}
			}
		}
	}
	return all
}

func (out *Output) data() map[string]string { return data(out.plain()) }

// changed lists the keys of before whose values differ after.
func changed(before, after map[string]string) (keys []string) {
	for _, key := range slices.Sorted(maps.Keys(before)) {
		if text, exists := after[key]; exists && text != before[key] {
			keys = append(keys, key)
		}
	}
	return keys
}

func lookupIn(objects []*unstructured.Unstructured) func(apiVersion, kind, namespace, name string) ([]*unstructured.Unstructured, error) {
	return func(_, kind, _, name string) ([]*unstructured.Unstructured, error) {
		return slices.DeleteFunc(slices.Clone(objects), func(o *unstructured.Unstructured) bool {
			return o.GetKind() != kind || name != "" && o.GetName() != name
		}), nil
	}
}
