package manifest_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	yamlv3 "go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/yaml"

	"github.com/espalier/espalier/internal/manifest"
)

const clean = `apiVersion: v1
kind: Pod
metadata:
  name: "123"
  annotations:
    example.com/note: "a/b 🌳"
    date: "2026-01-02"
    float: "1.10"
    mode: "0644"
    word: "no"
spec:
  hostNetwork: false
  containers:
  - name: main
    ports:
    - containerPort: 80
    readinessProbe:
      tcpSocket: {port: 80}
    resources:
      limits: {cpu: "0.5", pods: "2"}
---
apiVersion: example.com/v1
kind: Untyped
metadata:
  name: other
spec: {count: 3, ratio: 0.5, enabled: true, text: "on", date: "2026-01-02"}
`

func edited(oldNew ...string) string { return strings.NewReplacer(oldNew...).Replace(clean) }

func read(text string) (documents []*manifest.Document, err error) {
	documents, err = manifest.Read([]string{"-"}, strings.NewReader(text))
	for i := 0; i < len(documents) && err == nil; i++ {
		err = documents[i].CheckTypes(scheme.Scheme)
	}
	return documents, err
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func TestEverySpellingGivesWhatKubectlReadsFromACleanFile(t *testing.T) {
	first, second, _ := strings.Cut(clean, "---\n")
	pod, other := string(must(yaml.YAMLToJSON([]byte(first)))), string(must(yaml.YAMLToJSON([]byte(second))))
	escaped := strings.NewReplacer("/", `\/`, "🌳", `\ud83c\udf33`, ",", ",\r\n\t").Replace
	utf16 := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder()
	for name, text := range map[string]string{
		"clean":            clean,
		"CRLF":             edited("\n", "\r\n"),
		"CR":               edited("\n", "\r"),
		"byte-order mark":  "\ufeff---\n" + clean,
		"UTF-16":           must(utf16.String(edited("\n", "\r\n"))),
		"comments":         "# mine\n" + edited("\n", " # why\n"),
		"empty documents":  "---\n# nothing\n---\nnull\n---\n" + clean + "...\n---\n",
		"no quotes":        edited(`"on"`, `"on"`, `"`, ""),
		"80.0 for 80":      edited("containerPort: 80", "containerPort: 80.0"),
		"off and yes":      edited("false", "off", "true", "yes"),
		"empty section":    edited("  containers:", "  volumes:\n  containers:"),
		"anchor":           edited("containerPort: 80", "containerPort: &p 80", "port: 80", "port: *p"),
		"merge":            edited(`word: "no"`, `<<: [{word: no, mode: other}, {word: other}]`),
		"JSON":             pod + other,
		"JSON's escapes":   escaped(pod) + "\n" + escaped(other) + "\n",
		"JSON documents":   "---\n" + escaped(pod) + "\n---\n" + escaped(other),
		"JSON in UTF-16":   must(utf16.String(escaped(pod) + other)),
		"JSON, then YAML":  pod + "\n---\n" + second,
		"a List":           `{"apiVersion": "v1", "kind": "List", "items": [` + pod + "," + other + "]}",
		"a List, in YAML":  "kind: List\nitems:\n- " + strings.ReplaceAll(first, "\n", "\n  ") + "\n- " + other,
		"a List of nought": "kind: PodList\nitems:\n---\n" + clean,
	} {
		documents, err := read(text)
		var got []string
		for _, d := range documents {
			got = append(got, strings.TrimSpace(string(must(d.MarshalJSON()))))
		}
		if diff := cmp.Diff([]string{pod, other}, got); err != nil || diff != "" {
			t.Errorf("%s: %v (-want +got):\n%s", name, err, diff)
		}
	}
}

// If this fails, the library may be able to replace the decoder.
func TestKubernetesDecoderWouldNotDo(t *testing.T) {
	var config corev1.ConfigMap
	err := yaml.UnmarshalStrict([]byte("data: {version: 1.10, country: no}"), &config)
	if diff := cmp.Diff(map[string]string{"version": "1.1", "country": "false"}, config.Data); err != nil || diff != "" {
		t.Errorf("it no longer changes unquoted text: %v (-was +now):\n%s", err, diff)
	}
	for _, mistake := range []string{"dta: {}", "immutable: never"} {
		if err := yaml.UnmarshalStrict([]byte(mistake), &config); err == nil || strings.Contains(err.Error(), "line") {
			t.Errorf("%q gives %v, and used to give an error with no line", mistake, err)
		}
	}
}

// If this fails, the parser's own decoding may be able to replace that of scalars, aliases and merges.
func TestTheParsersDecoderWouldNotDo(t *testing.T) {
	var got map[string]any
	err := yamlv3.Unmarshal([]byte("{date: 2026-01-02, word: no, ports: {80: http}}"), &got)
	types := fmt.Sprintf("%T, %T, %T", got["date"], got["word"], got["ports"])
	if want := "time.Time, string, map[interface {}]interface {}"; err != nil || types != want {
		t.Errorf("it gives %s and %v, and used to give %s where kubectl has text, false and text keys", types, err, want)
	}
	if err := yamlv3.Unmarshal([]byte(`{"tree": "\ud83c\udf33"}`), &got); err == nil {
		t.Error("it now reads JSON's surrogate pairs")
	}
}

func TestLines(t *testing.T) {
	pod := must(read(edited(`"1.10"`, "1.10", `"0.5"`, "0.5", `"2026-01-02"`, "2026-01-02", `"2"`, "2")))[0]
	if diff := cmp.Diff([]string{"line 8", "line 20"}, pod.Unquoted); diff != "" {
		t.Errorf("the lines that need quotes (-want +got):\n%s", diff)
	}
	for field, want := range map[string]int{
		"": 1, "spec.containers[0].ports[0].containerPort": 16, "spec.containers[0].absent": 14,
		"metadata.annotations.example.com/note": 6, "metadata.annotations[example.com/note]": 6,
	} {
		if got := pod.Line(field); got != want {
			t.Errorf("%q is on line %d, want %d", field, got, want)
		}
	}
}

func TestAMistakeGetsItsLine(t *testing.T) {
	const password, secret = "hunter2", "apiVersion: v1\nkind: Secret\n"
	bomb := "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := range 9 {
		bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d, ", i), 9))
	}
	for text, want := range map[string]string{
		edited("ports", "Ports"):         `Pod 123: line 15: unknown field "spec.containers[0].Ports"; the fields there are args, command,`,
		edited("name: other", "nam: x"):  `Untyped: line 25: unknown field "metadata.nam"`,
		edited("Port: 80", `Port: "80"`): `line 16: spec.containers[0].ports[0].containerPort must be a whole number, not "80" in quotes`,
		edited("Port: 80", "Port: 8.5"):  `must be a whole number, not "8.5"`,
		edited("false", "never"):         `line 12: spec.hostNetwork must be true or false, not "never"`,
		edited(`"0.5"`, "4GB"):           `line 20: spec.containers[0].resources.limits.cpu must be a quantity, such as 500m or 4Gi, not "4GB"`,
		edited("{port: 80}", "80"):       `line 18: spec.containers[0].readinessProbe.tcpSocket must be a map, not "80"`,
		edited("- container", "  port"):  "line 16: spec.containers[0].ports must be a list, not a map",
		edited(`"no"`, "{a: b}"):         "line 10: metadata.annotations.word must be a single value, not a map",
		edited(`"no"`, ""):               `line 10: metadata.annotations.word has no value; write ""`,
		edited("word", "mode"):           `line 10: "mode" is given on line 9 already`,
		edited("---\n", ""):              `line 21: "apiVersion" is given on line 1 already; keep one, or put --- between two objects`,
		edited("main", "{{ .Name }}"):    "line 14: a key must be text; is this a template",
		edited(`word: "no"`, "<<: x"):    "line 10: only maps can follow <<",
		edited("  name: o", "\tname: o"): "line 25: found character that cannot start any token, such as a tab",
		edited("kind: Un", "knd: Un"):    "line 22: a document lacks its kind or its apiVersion; it has apiVersion, knd, metadata, spec",
		clean + "---\nDear reader":       "line 28: it is not a Kubernetes object",
		"{\n\"kind\": \"Gr\xfc\xdfe\"}":  "invalid leading UTF-8 octet",
		bomb:                             "aliases add more than 4 MiB",
		"&a {kind: List, items: [*a]}":   "aliases add more than 4 MiB",
		"&a {<<: *a}":                    "aliases add more than 4 MiB",

		secret + "stringData: " + password:            "line 3: stringData must be a map, not a single value",
		secret + "stringData: {a:" + password + "}":   "line 3: an entry of stringData has no value",
		secret + "stringData: {a: *" + password + "}": "unknown anchor; text that starts with * needs quotes",
		secret + "data: {a: " + password + "}":        "illegal base64",
	} {
		_, err := read(text)
		if got := fmt.Sprint(err); !strings.HasPrefix(got, "standard input: ") || !strings.Contains(got, want) || strings.Contains(got, password) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestAnAliasAsAKeyStandsForItsValue(t *testing.T) {
	documents, err := read("kind: List\nnote: &items other\n*items : []\nitems: [{apiVersion: v1, kind: Pod}]")
	if err != nil || len(documents) != 1 {
		t.Errorf("got %v and %v; want the Pod", documents, err)
	}
}
