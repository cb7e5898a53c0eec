package manifest_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/espalier/espalier/internal/manifest"
)

func tree(namesAndTexts ...string) fstest.MapFS {
	files := fstest.MapFS{}
	for i := 0; i < len(namesAndTexts); i += 2 {
		files[namesAndTexts[i]] = &fstest.MapFile{Data: []byte(namesAndTexts[i+1])}
	}
	return files
}

func TestObjectsAreWhatWasMeant(t *testing.T) {
	const saved = "\ufeffapiVersion: v1\r\nkind: ConfigMap\r\nmetadata:\r\n  name: saved\r\n  uid: abc\r\n  resourceVersion: \"7\"\r\n" +
		"data: {version: 1.10, country: no, empty: }\r\nnewerField: 3\r\n"
	objects, err := manifest.Objects(tree(
		"deep/er/SAVED.YML", saved, "b.json", `{"apiVersion":"example.com/v1","kind":"Thing","metadata":{"name":"b"},"spec":{"unset":null},"status":{"a":1}}`,
		"README.md", "#", "kustomization.yaml", "resources: []", ".github/ci.yml", "on: push", "._b.json", "\x00",
	))
	var got []string
	for _, obj := range objects {
		got = append(got, strings.TrimSpace(string(must(obj.(*unstructured.Unstructured).MarshalJSON()))))
	}
	if diff := cmp.Diff([]string{
		`{"apiVersion":"example.com/v1","kind":"Thing","metadata":{"name":"b"},"spec":{"unset":null}}`,
		`{"apiVersion":"v1","data":{"country":"no","empty":"","version":"1.10"},"kind":"ConfigMap","metadata":{"name":"saved"},"newerField":3}`,
	}, got); err != nil || diff != "" {
		t.Errorf("%v (-want +got):\n%s", err, diff)
	}
}

func TestABadTreeGetsItsFileAndLine(t *testing.T) {
	const role = "apiVersion: rbac.authorization.k8s.io/v1\nkind: ClusterRole\nmetadata: {name: reader%s}\n"
	for want, files := range map[string]fstest.MapFS{
		"there is no object in any":                   tree("a.yaml", "# nothing\n---\n", "a.txt", clean),
		"a/b.yaml: it cannot be read as YAML":         tree("a/b.yaml", "a: b\n c: d"),
		"a.yaml: line 22: a document lacks its kind":  tree("a.yaml", edited("kind: Un", "knd: Un")),
		`a.yaml: line 22: "a/b/c" is not an apiVersi`: tree("a.yaml", edited("example.com/v1", "a/b/c")),
		"a.yaml: Untyped: line 24: metadata.name is":  tree("a.yaml", edited("name: other", "generateName: other-")),
		"a.yaml: Pod 123: line 12: spec.hostNetwork":  tree("a.yaml", edited("false", "never")),
		"line 2: it is in a.yaml already, on line 1":  tree("a.yaml", fmt.Sprintf(role, ""), "b.yaml", "\n"+fmt.Sprintf(role, ", namespace: ignored")),
		"big.yaml: it is larger than 16 MiB":          tree("big.yaml", strings.Repeat("#", 16<<20+1)),
	} {
		if objects, err := manifest.Objects(files); objects != nil || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("want %q; got %d objects and %v", want, len(objects), err)
		}
	}
}
