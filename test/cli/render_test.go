package cli_test

import (
	"bytes"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"sigs.k8s.io/yaml"

	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/workflow/cli"
)

const adminSecret = "---\napiVersion: v1\nkind: Secret\nmetadata: {name: admin}\nstringData: {token: " + adminToken + "}\n"

func render(t *testing.T, stdin string, args ...string) output {
	w, outside := newShop()
	o := run(t, w, stdin, append([]string{"render"}, args...)...)
	if outside.effects.Load() > 0 {
		t.Error("render called a function that changes something")
	}
	return o
}

func TestRender(t *testing.T) {
	t.Parallel()
	web := manifest("web", "{values: {seed: x, readers: x, password: chosen-one}}")
	render(t, web+adminSecret, "-f", "-", "-n", "shop").want(0,
		"replicas: 2", "image: server:1.0", "kind: Job", "kind: Service", "namespace: shop", "name: web-shop\n",
		"pin: '[hidden]'", "shop:[hidden]@", "token=[hidden]", "--show-secrets",
	).without(secretSpellings...).without("left out", "espalier.dev/", "name: admin")
	render(t, web+adminSecret, "-f", "-", "--show-secrets").want(0, "password: Y2hvc2VuLW9uZQ==", "shop:chosen-one@", "token="+adminToken).without("hidden")
	render(t, manifest("web", "{values: {fail: 'no good:'}}")+adminSecret, "-f", "-").want(2, "App default/web: Config failed: no good:", "kind: Deployment").without(secretSpellings...)

	alone := render(t, web, "-f", "-").want(0, "kind: Deployment")
	if want := "App default/web: Config is left out: waiting to read Admin: Secret default/admin does not exist"; !strings.Contains(alone.stderr, want) {
		t.Errorf("want %q on standard error; got %s", want, alone)
	}

	var list struct{ Items []struct{ Kind string } }
	harness.Must(t, json.Unmarshal([]byte(render(t, web+"---\n"+manifest("other", "{}")+adminSecret, "-f", "-", "-o", "json").stdout), &list))
	if len(list.Items) != 6+4 {
		t.Errorf("want the objects of both primaries; got %v", list.Items)
	}
}

func TestManifestsAsPeopleSaveThem(t *testing.T) {
	t.Parallel()
	content, err := os.ReadFile("testdata/app.yaml")
	harness.Must(t, err)
	clean := string(content)
	want := render(t, "", "-f", "testdata/app.yaml").want(0, "greeting: Grüß Gott", "image: server:1.4.2")

	web, admin, _ := strings.Cut(clean, "---\n")
	asJSON := func(text string) string {
		compact, err := yaml.YAMLToJSON([]byte(text))
		harness.Must(t, err)
		var indented bytes.Buffer
		harness.Must(t, json.Indent(&indented, compact, "", "\t"))
		return indented.String()
	}
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	harness.Must(t, err)
	saved := strings.Replace(web, "  name: web\n", `  name: web
  namespace: default
  uid: 0b8e4c1e-7f0a-4b56-9d0c-0d5c1f1a2b3c
  resourceVersion: "812"
  generation: 4
  creationTimestamp: "2026-01-02T03:04:05Z"
  finalizers: [espalier.dev/shop]
  managedFields: [{manager: kubectl, operation: Update, fieldsType: FieldsV1, fieldsV1: {"f:spec": {}}}]
  annotations:
    kubectl.kubernetes.io/last-applied-configuration: "{}"
    state.espalier.dev/shop: '{"primary":"default/web","dependents":{"Schema":{"started":"v1","completed":"v1"}}}'
`, 1) + "  replicas: 2\nstatus: {observedGeneration: 4, fromANewerRelease: true}\n---\n" +
		strings.Replace(admin, "stringData:\n  token: "+adminToken, "type: Opaque\ndata:\n  token: YWRtaW4tdG9rZW4tNWYxYw==", 1)

	for name, text := range map[string]string{
		"CRLF":             strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":               strings.ReplaceAll(clean, "\n", "\r"),
		"byte-order mark":  "\ufeff---\n" + clean,
		"UTF-16":           utf16,
		"comments":         "# a shop\n" + strings.ReplaceAll(clean, "\n", " # why\n"),
		"empty documents":  "---\n---\n# nothing\n---\n" + web + "---\n\n---\nnull\n---\n" + admin + "---\n",
		"other order":      admin + "---\n" + strings.TrimSpace(web),
		"JSON":             "\ufeff" + asJSON(web) + "\n" + asJSON(admin),
		"JSON documents":   asJSON(web) + "\n---\n" + asJSON(admin),
		"a List":           `{"apiVersion": "v1", "kind": "List", "items": [` + asJSON(web) + "," + asJSON(admin) + "]}",
		"an empty List":    "apiVersion: v1\nkind: List\nitems: []\n---\n" + clean,
		"an empty field":   strings.Replace(clean, "spec:\n", "spec:\n  replicas:\n  values:\n", 1),
		"kubectl's output": saved,
	} {
		if diff := cmp.Diff(want.String(), render(t, "", "-f", file(t, "app.yaml", text)).String()); diff != "" {
			t.Errorf("%s (-clean +got):\n%s", name, diff)
		}
	}

	unquoted := render(t, manifest("web", "{version: 1.10}"), "-f", "-").want(0, "image: server:1.10\n")
	if want := "App web: kubectl needs quotes around the text on line 5."; !strings.Contains(unquoted.stderr, want) {
		t.Errorf("want %q on standard error; got %s", want, unquoted)
	}

	folder := filepath.Dir(file(t, "a,b.yml", web))
	harness.Must(t, os.WriteFile(filepath.Join(folder, "README.md"), []byte("Not: a: manifest"), 0o600))
	if got := render(t, admin, "-f", folder, "-f", "-"); got.String() != want.String() {
		t.Errorf("a folder and standard input gave %s", got)
	}
}

func TestABadManifestGetsItsCauseAndItsFile(t *testing.T) {
	t.Parallel()
	web := manifest("web", "{}")
	bomb := "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := '1'; i <= '9'; i++ {
		bomb += "a" + string(i) + ": &a" + string(i) + " [" + strings.Repeat("*a"+string(i-1)+", ", 8) + "x]\n"
	}
	for text, want := range map[string]string{
		manifest("web", "{replica: 3}"):                         `App web: line 5: unknown field "spec.replica"; the fields there are `,
		manifest("web", "{Replicas: 3}"):                        `App web: line 5: unknown field "spec.Replicas"`,
		manifest("web", "{replicas: two}"):                      `App web: line 5: spec.replicas must be a whole number, not "two"`,
		manifest("web", "{replicas: 0}"):                        "App default/web: line 5: spec.replicas should be greater than or equal to 1",
		manifest("web", "{version: latest}"):                    "the version must be pinned",
		manifest("My Shop", "{}"):                               `metadata.name: Invalid value: "My Shop"`,
		manifest("", "{}"):                                      "App: metadata.name is missing",
		strings.Replace(web, "name:", "lables: {}\n  name:", 1): `App web: line 4: unknown field "metadata.lables"`,
		strings.Replace(web, "App", "Ap", 1):                    `Ap web: unknown kind "Ap"; this operator's is App`,
		strings.Replace(web, "kind", "knd", 1):                  "lacks its kind or its apiVersion; it has apiVersion, knd, metadata, spec",
		strings.Replace(web, "/v1", "/v2", 1):                   "its apiVersion is test.espalier.dev/v2, and this operator reads test.espalier.dev/v1",
		web + "---\n" + web:                                     "App default/web: it is in ",
		adminSecret:                                             "there is no App, only Secret admin",
		"":                                                      "there is no App, nor any other object",
		"just words":                                            "line 1: it is not a Kubernetes object",
		web + "---\na: b\n\tc: d":                               "it cannot be read as YAML or JSON: line 7",
		bomb:                                                    "aliases add more than 4 MiB",
		web + strings.Replace(adminSecret, "stringData", "stringdata", 1): `Secret admin: line 10: unknown field "stringdata"`,
		web + strings.Replace(adminSecret, "stringData", "data", 1):       "illegal base64",
		web + strings.Replace(adminSecret, "token: ", "token: *", 1):      "unknown anchor",
	} {
		path := file(t, "shop.yaml", text)
		if o := render(t, "", "-f", path).want(2, path+": ", want).without(adminToken); o.stdout != "" {
			t.Errorf("a refusal printed objects: %s", o)
		}
	}
	render(t, "", "-f", "testdata/none.yaml").want(2, "testdata/none.yaml", "no such file")
	render(t, "").want(2, "-f FILE")
	render(t, "", "app.yaml").want(2, "files go after -f; see operator render --help")
	render(t, web, "-f", "-", "-o", "xml").want(2, "one of yaml, json")
	render(t, strings.Replace(web, "name:", "namespace: a\n  name:", 1), "-f", "-", "-n", "b").want(2, `its namespace is not "b"`)
}

func TestInputPastTheLimitIsRefusedUnread(t *testing.T) {
	t.Parallel()
	w, _ := newShop()
	for _, args := range [][]string{{"render"}, {"plan"}, {"rbac", "--check"}} {
		root := &cobra.Command{SilenceErrors: true}
		root.AddCommand(cli.Commands(w, scheme, crds)...)
		root.SetArgs(append(args, "-f", "-"))
		root.SetIn(io.MultiReader(bytes.NewReader(make([]byte, 16<<20+1)), iotest.ErrReader(io.ErrNoProgress)))
		if err := root.Execute(); err == nil || err.Error() != "standard input: it is larger than 16 MiB" {
			t.Errorf("%v gave %v", args, err)
		}
	}
}
