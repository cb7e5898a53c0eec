package chart

import (
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
)

const crd = "apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\nmetadata: {name: backups.example.com}\n"

func TestSubcharts(t *testing.T) {
	chart := files{
		"Chart.yaml": chartYAML("shop") + `dependencies:
- {name: db, version: 1.x, alias: orders, condition: orders.enabled, import-values: [{child: service, parent: database}]}
- {name: db, version: 1.x, alias: users, tags: [accounts]}
- {name: cache, version: 1.0.0}
- {name: common, version: 1.0.0}
`,
		"values.yaml":             "global: {zone: north}\nusers: {size: 2}\n",
		".helmignore":             "*.bak\nnotes/\n",
		"templates/main.yaml":     configMap("main", `port: "{{ (.Values.database).port }}"`, `greeting: {{ include "common.greeting" . }}`, `files: "{{ len .Files }}"`),
		"templates/main.yaml.bak": "{{ broken",
		"templates/.swap":         "{{ broken",
		"templates/NOTES.txt":     "Thank you: this: is not YAML",
		"notes/todo.txt":          "",

		"charts/db/Chart.yaml":        chartYAML("db"),
		"charts/db/values.yaml":       "size: 1\nservice: {port: 5432}\n",
		"charts/db/crds/backup.yaml":  crd,
		"charts/db/templates/db.yaml": configMap(`"{{ .Chart.Name }}"`, `is: "{{ .Values.size }} {{ .Values.global.zone }}"`),

		"charts/common/Chart.yaml":             chartYAML("common") + "type: library\n",
		"charts/common/templates/_names.tpl":   `{{ define "common.greeting" }}hello{{ end }}`,
		"charts/common/templates/ignored.yaml": "{{ broken",
		"charts/_old/Chart.yaml":               "broken",

		"charts/cache-1.0.0.tgz": files{"Chart.yaml": chartYAML("cache"), "templates/cache.yaml": configMap("cache", "is: packed")}.archive(t),
	}
	for given, want := range map[string]map[string]string{
		"": {"main.port": "5432", "orders.is": "1 north", "users.is": "2 north"},
		"{orders: {enabled: false}, global: {zone: south}}": {"main.port": "", "users.is": "2 south"},
		"tags: {accounts: false}":                           {"main.port": "5432", "orders.is": "1 north"},
	} {
		want["main.greeting"], want["main.files"], want["cache.is"] = "hello", "1", "packed"
		out := chart.render(t, Input{Values: values(t, given)})
		if diff := cmp.Diff(want, out.data()); diff != "" {
			t.Errorf("with %q: %s", given, diff)
		}
		if first := out.Objects[0]; !first.CRD || !strings.HasSuffix(first.File, "s/crds/backup.yaml") || out.Objects[1].CRD {
			t.Errorf("with %q, the CRD is not first and once: %+v", given, out.Objects)
		}
	}
}

func TestTextAsPeopleSaveItLoadsAlike(t *testing.T) {
	clean := files{
		"Chart.yaml":             chartYAML("shop"),
		".helmignore":            "*.bak\n",
		"values.yaml":            "motto: |\n  déjà\n  vu\n",
		"values.schema.json":     "{\n\"required\": [\"motto\"]\n}\n",
		"crds/backup.yaml":       crd,
		"templates/_helpers.tpl": "{{ define \"lines\" }}a\nb{{ end }}\n",
		"templates/main.yaml":    configMap("main", "motto: {{ quote .Values.motto }}", `sum: {{ include "lines" . | sha256sum }}`),
		"templates/old.bak":      "{{ broken",
	}
	want := clean.render(t, Input{}).Digest
	utf16 := func(order unicode.Endianness) func(string) string {
		return func(text string) string {
			encoded, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(text)
			return encoded
		}
	}
	for name, save := range map[string]func(string) string{
		"BOM":       func(text string) string { return "\uFEFF" + text },
		"CRLF":      strings.NewReplacer("\n", "\r\n").Replace,
		"CR":        strings.NewReplacer("\n", "\r").Replace,
		"UTF-16 LE": utf16(unicode.LittleEndian),
		"UTF-16 BE": utf16(unicode.BigEndian),
		"unended":   func(text string) string { return strings.TrimSuffix(text, "\n") },
	} {
		saved := files{}
		for file, text := range clean {
			saved[file] = save(text)
		}
		if got := saved.render(t, Input{}); got.Digest != want {
			t.Errorf("%s: got %q", name, got.data())
		}
	}
}

func TestOtherFilesKeepTheirBytes(t *testing.T) {
	out := files{"logo": "\xff\xfe\r\n", "templates/a.yaml": secret("a", `logo: {{ .Files.Get "logo" | b64enc }}`)}.render(t, Input{})
	if got := out.data()["a.logo"]; got != "//4NCg==" {
		t.Errorf("got %q", got)
	}
}

func TestLoadSaysWhatIsWrong(t *testing.T) {
	db := chartYAML("db")
	many := files{"Chart.yaml": db}
	for i := range maxChartFiles {
		many[strconv.Itoa(i)] = ""
	}
	half := files{"Chart.yaml": db, "zeros": strings.Repeat("0", maxChartBytes/2)}.archive(t)
	for want, chart := range map[string]files{
		"values.yaml:3: the YAML is broken: found character that cannot start any token; indent with spaces": {"values.yaml": "a: 1\nb:\n\tc: 2\n"},
		"values.yaml:5: the YAML is broken: did not find expected key":                                       {"values.yaml": "a: 1\n---\nb:\n    c: 2\n  d: 3\ne: 4\n"},
		"values.yaml:2: the YAML is broken: mapping values are not allowed in this context; this line or the one before has a no-break": {
			"values.yaml": "a:\u00a01\nb: 2\n",
		},
		"values.schema.json: it is not a valid schema: /type: ":      {"values.schema.json": `{"type": "Object"}`},
		"values.yaml:2: this is text or a list":                      {"values.yaml": "# mine\n- a\n"},
		"values.yaml: line 2 is not UTF-8":                           {"values.yaml": "a: 1\nb: caf\xe9\n"},
		"charts/db/crds/a.yaml:2: the YAML is broken":                {"charts/db/Chart.yaml": db, "charts/db/crds/a.yaml": "a: 1\nb: c: d\n"},
		"charts/db.tgz/templates/a.yaml:2: unexpected EOF":           {"charts/db.tgz": files{"Chart.yaml": db, "templates/a.yaml": "a\n{{ if 1 }}"}.archive(t)},
		"charts/db.tgz: it is not a gzip archive":                    {"charts/db.tgz": "version https://git-lfs"},
		"charts/db.tgz: the archive is damaged":                      {"charts/db.tgz": half[:len(half)/2]},
		"charts/db/Chart.yaml: Chart.yaml file is missing":           {"charts/db/values.yaml": ""},
		"Chart.yaml: validation: chart.metadata.version is required": {"Chart.yaml": "apiVersion: v2\nname: shop\n"},
		`Chart.yaml: apiVersion is "v3"`:                             {"Chart.yaml": "apiVersion: v3\nname: shop\nversion: 1.0.0\n"},
		"shop is a library chart":                                    {"Chart.yaml": chartYAML("shop") + "type: library\n"},
		"Chart.yaml: the subchart db is not in charts/":              {"Chart.yaml": chartYAML("shop") + "dependencies: [{name: db}]\n"},
		`Chart.yaml: orders needs version "2.x" of the subchart db, but charts/ has 1.0.0`: {
			"Chart.yaml": chartYAML("shop") + "dependencies: [{name: db, version: 2.x, alias: orders}]\n", "charts/db/Chart.yaml": db,
		},
		"values.schema.json: line 3: invalid character":                        {"values.schema.json": "\n{\"a\": 1,\n}"},
		"values.schema.json: the reference to file:///other.json is refused":   {"values.schema.json": `{"$ref": "other.json"}`},
		"values.schema.json: the reference to file:///srv/a.json is refused":   {"values.schema.json": `{"properties": {"a": {"$ref": "file:///srv/a.json"}}}`},
		"large: the chart is larger than the limit of 32 MiB":                  {"large": strings.Repeat("0", maxChartBytes)},
		"charts/b.tgz: the chart is larger than the limit of 32 MiB, unpacked": {"charts/a.tgz": half, "charts/b.tgz": half},
		"charts/db.tgz: the chart has more than the limit of 10000 files":      {"charts/db.tgz": many.archive(t)},
	} {
		if _, err := Load(chart.fs()); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestASchemaIsNotFetched(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the schema was fetched") }))
	defer server.Close()
	for _, keyword := range []string{"$ref", "$schema"} {
		got := files{"values.schema.json": `{"` + keyword + `": "` + server.URL + `/a.json"}`}.failure(t, Input{})
		if !strings.Contains(got, server.URL+"/a.json is refused") {
			t.Errorf("%s: got %s", keyword, got)
		}
	}
}

func TestLoadPointsToTheChartsFolder(t *testing.T) {
	_, err := Load(fstest.MapFS{"chart/Chart.yaml": {}})
	if err == nil || !strings.Contains(err.Error(), `fs.Sub(files, "chart")`) {
		t.Errorf("got %v", err)
	}
}

func TestLinksAreFollowed(t *testing.T) {
	folder := t.TempDir()
	tree := files{"shared/a.yaml": configMap("a", "b: c")}.fs()
	tree["templates"] = &fstest.MapFile{Mode: fs.ModeSymlink, Data: []byte("shared")}
	if err := os.CopyFS(folder, tree); err != nil {
		t.Fatal(err)
	}
	c, err := Load(os.DirFS(folder))
	if err != nil {
		t.Fatal(err)
	}
	if out, err := c.Render(t.Context(), named(Input{})); err != nil || out.data()["a.b"] != "c" {
		t.Errorf("got %v, %v", out, err)
	}
	if err := os.Symlink(".", filepath.Join(folder, "loop")); err != nil {
		t.Fatal(err)
	}
	if _, err := Load(os.DirFS(folder)); err == nil || !strings.Contains(err.Error(), "loop/loop") {
		t.Errorf("a loop gave %v", err)
	}
}
