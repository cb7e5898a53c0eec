package chart

import (
	"context"
	"errors"
	"fmt"
	"log"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

func TestTheReleaseAndTheServerAreKnown(t *testing.T) {
	chart := files{"templates/a.yaml": configMap("a",
		`release: "{{ with .Release }}{{ .Name }} {{ .Namespace }} {{ .Revision }} {{ .IsInstall }} {{ .IsUpgrade }}{{ end }}"`,
		`server: "{{ with .Capabilities }}{{ .KubeVersion.Version }} {{ .KubeVersion.Minor }} {{ .APIVersions.Has "apps/v1" }} {{ .APIVersions.Has "a.io/v1/B" }}{{ end }}"`,
		`host: "{{ getHostByName "localhost" }}"`,
		`port: "{{ (.Values.service).port }}"`,
	)}
	want := map[string]string{"a.release": "one apps 1 true false", "a.server": "v1.37.0 37 true false", "a.host": "", "a.port": ""}
	if diff := cmp.Diff(want, chart.render(t, Input{}).data()); diff != "" {
		t.Error(diff)
	}
	want = map[string]string{"a.release": "one apps 3 false true", "a.server": "v1.33.4-gke.1 33 false true", "a.host": "", "a.port": "80"}
	got := chart.render(t, Input{Upgrade: true, Revision: 3, KubeVersion: "v1.33.4-gke.1", APIs: []string{"a.io/v1/B"}, Values: map[string]any{
		"service": struct {
			Port int32 `json:"port"`
		}{80},
	}})
	if diff := cmp.Diff(want, got.data()); diff != "" {
		t.Error(diff)
	}
}

func TestHooksAreSplitOutInOrder(t *testing.T) {
	out := files{"templates/a.yaml": strings.Join([]string{
		pod("late", `helm.sh/hook: pre-install, Pre-Upgrade`, `helm.sh/hook-weight: "10"`, `helm.sh/hook-delete-policy: hook-succeeded,hook-failed`),
		pod("b", `helm.sh/hook: test-success`),
		pod("a", `helm.sh/hook: post-delete`, `helm.sh/hook-weight: heavy`),
		pod("early", `helm.sh/hook: pre-install`, `helm.sh/hook-weight: "-5"`),
		pod("obsolete", `helm.sh/hook: crd-install`),
		pod("a", "plain: object"),
		"# nothing\n",
		"{apiVersion: v1, kind: List, items: [{apiVersion: v1, kind: Pod, metadata: {generateName: listed-}}]}\n",
	}, "---\n")}.render(t, Input{})
	var got []string
	for _, hook := range out.Hooks {
		got = append(got, fmt.Sprint(hook.GetName(), " ", hook.Weight, hook.Events, hook.DeletePolicies))
	}
	for _, object := range out.Objects {
		got = append(got, object.GetName()+" in "+object.File)
	}
	if diff := cmp.Diff([]string{
		"early -5 [pre-install] [before-hook-creation]",
		"a 0 [post-delete] [before-hook-creation]",
		"b 0 [test] [before-hook-creation]",
		"late 10 [pre-install pre-upgrade] [hook-succeeded hook-failed]",
		"a in templates/a.yaml",
		"listed-" + hash("templates/a.yaml")[:5] + " in templates/a.yaml",
	}, got); diff != "" {
		t.Error(diff)
	}
}

func TestLookup(t *testing.T) {
	live := files{"templates/a.yaml": configMap("z", "is: last") + "---\n" + configMap("b", "is: first")}.render(t, Input{}).plain()
	chart := files{"templates/a.yaml": configMap("a",
		`one: {{ $z := lookup "v1" "ConfigMap" "apps" "z" }}{{ $z.data.is }}{{ $_ := set $z.data "is" "changed" }}`,
		`again: {{ (lookup "v1" "ConfigMap" "apps" "z").data.is }}`,
		`all: {{ range (lookup "v1" "ConfigMap" "apps" "").items }}{{ .metadata.name }}{{ end }}`,
		`none: "{{ len (lookup "v1" "ConfigMap" "apps" "x") }}"`,
		`new: {{ randAlpha 9 | len | quote }}`,
	)}
	asked := 0
	out := chart.render(t, Input{Lookup: func(apiVersion, kind, namespace, name string) ([]*unstructured.Unstructured, error) {
		asked++
		return lookupIn(live)(apiVersion, kind, namespace, name)
	}})
	if diff := cmp.Diff(map[string]string{"a.one": "last", "a.again": "last", "a.all": "bz", "a.none": "0", "a.new": "9"}, out.data()); diff != "" || asked != 3 {
		t.Errorf("asked %d times; %s", asked, diff)
	}

	filling := errors.New("the cache is filling")
	_, err := chart.load(t).Render(t.Context(), named(Input{Lookup: func(_, _, _, _ string) ([]*unstructured.Unstructured, error) { return nil, filling }}))
	if !errors.Is(err, filling) || err.Error() != "templates/a.yaml:5: the cache is filling" {
		t.Errorf("got %v", err)
	}
}

func TestRendersShareNothing(t *testing.T) {
	count := `{{ $_ := set .Values.seen (toString .Values.global.id) 1 }}{{ $_ := set (first .Values.list) (toString .Values.global.id) 1 }}`
	c := files{
		"Chart.yaml":                 chartYAML("shop") + "keywords: [b, a]\ndependencies: [{name: db, version: 1.0.0, alias: orders, condition: orders.enabled, import-values: [data]}]\n",
		"values.yaml":                "seen: {}\nlist: [{}]\n",
		"templates/a.yaml":           count + configMap("a", `is: "{{ keys .Values.seen (first .Values.list) }} {{ .Values.port }} {{ first .Chart.Keywords }}{{ sortAlpha .Chart.Keywords }}"`),
		"charts/db/Chart.yaml":       chartYAML("db"),
		"charts/db/values.yaml":      "seen: {}\nlist: [{}]\nexports: {data: {port: 1}}\n",
		"charts/db/templates/b.yaml": count + configMap("b", `is: "{{ keys .Values.seen (first .Values.list) }}"`),
	}.load(t)
	shared := map[string]any{}
	var renders sync.WaitGroup
	for id := range 16 {
		renders.Go(func() {
			want := map[string]string{"a.is": fmt.Sprintf("[%d %[1]d]  b[a b]", id)}
			if id%2 == 0 {
				want = map[string]string{"a.is": fmt.Sprintf("[%d %[1]d] 1 b[a b]", id), "b.is": fmt.Sprintf("[%d %[1]d]", id)}
			}
			out, err := c.Render(t.Context(), named(Input{Values: map[string]any{
				"global": map[string]any{"id": id}, "orders": map[string]any{"enabled": id%2 == 0}, "seen": shared,
			}}))
			if err != nil {
				t.Error(err)
			} else if diff := cmp.Diff(want, out.data()); diff != "" {
				t.Error(diff)
			}
		})
	}
	renders.Wait()
}

func TestRenderSaysWhatIsWrong(t *testing.T) {
	const password = "hunter2-hunter2"
	one := func(text string) files { return files{"templates/a.yaml": text} }
	helpers := "{{/* a\ncomment */}}\n{{- define \"lines\" -}}\na: b\nc: d\n{{- end }}\n{{ define \"port\" }}\n\n{{- .Values.service.port }}\n{{ end }}"
	for want, chart := range map[string]files{
		"templates/a.yaml:9: the YAML is broken: mapping values are not allowed in this context": {
			"templates/_h.tpl": helpers,
			"templates/a.yaml": secret("a", "{{- if false }}", "x: y", "{{- end }}", `{{- include "lines" . | nindent 2 }}`, "bad: {{ .Values.password }}: x", "z: z"),
		},
		"templates/a.yaml:11: the YAML is broken: did not find expected key":        one(secret("a", "b: c") + "---\n" + secret("b", `c: "{{ .Values.password }}"x"`, "d: e")),
		"templates/a.yaml:6: the YAML is broken: a value begins with *":             one(secret("a", "b: c", "d: *{{ .Values.password }}")),
		"templates/a.yaml:1: the YAML is broken: a key or a value in this document": one(secret("a", "b: !!int {{ .Values.password }}")),
		"templates/a.yaml:1: this is text or a list":                                one("{{ .Values.password }}"),
		"templates/a.yaml:3: the object has no kind":                                one("# one\n\napiVersion: v1\n"),
		"templates/a.yaml:1: the Pod has no valid apiVersion":                       one("kind: Pod\n"),
		"templates/a.yaml:1: the Secret has no metadata.name":                       one(secret(`"{{ .Values.none }}"`, "a: b")),
		"templates/a.yaml:1: Pod a: metadata.annotations.port is not text":          one(pod("a", "helm.sh/hook: test", "port: 80")),
		"templates/b.yaml:7: Secret a is repeated; it is also at templates/a.yaml:1": {
			"templates/a.yaml": secret("a", "b: c"), "templates/b.yaml": configMap("a", "b: c") + "---\n" + secret("a, namespace: apps", "b: c"),
		},
		"templates/a.yaml:8: Pod a is repeated; it is also at templates/a.yaml:1": one(
			pod("a", "helm.sh/hook: pre-install,pre-upgrade") + "---\n" + pod("a", "helm.sh/hook: pre-upgrade")),
		"the chart shop renders no object with these values": one("{{ if .Values.on }}" + secret("a", "b: c") + "{{ end }}\n---\n" + pod("t", "helm.sh/hook: test")),
		"templates/_h.tpl:9, included from templates/a.yaml:5: .Values.service.port: nil pointer evaluating interface {}.port": {
			"templates/_h.tpl": helpers, "templates/a.yaml": secret("a", `b: {{ template "port" . }}`),
		},
		"templates/a.yaml:6: a host is required":                        one(secret("a", "b: c", `d: {{ required "a host is required" .Values.host }}`)),
		`templates/a.yaml:5: function "env" not defined`:                one(secret("a", `b: {{ env "HOME" }}`)),
		`templates/a.yaml:5: no template "name"; if the chart is embed`: one(secret("a", `b: {{ include "name" . }}`)),
		"templates/a.yaml:5: line 1 of the text given to tpl is not":    one(secret("a", `b: {{ tpl (print "{{" .Values.password) . }}`)),
		"templates/a.yaml:5: .a.b: nil pointer":                         one(secret("a", `b: {{ tpl (print .Values.password "{{ .a.b }}") . }}`)),
		"templates/a.yaml:5: not [hidden]":                              one(secret("a", `b: {{ fail (print "not " (randAlphaNum 9)) }}`)),
		"templates/a.yaml:5: nor [hidden]":                              one(secret("a", `b: {{ fail (print "nor " (lookup "v1" "Secret" "" "live").stringData.is) }}`)),
		"the chart shop needs Kubernetes <1.30, and this is v1.37.0":    {"Chart.yaml": chartYAML("shop") + "kubeVersion: <1.30\n"},
		"the values break values.schema.json: .Values.db.size: got string, want integer; .Values.password: does not match the pattern ^a; " +
			".Values.password: is not a valid email; .Values: missing property 'host'": {
			"values.schema.json":           `{"$schema": "http://json-schema.org/draft-07/schema#", "required": ["host"], "properties": {"password": {"allOf": [{"pattern": "^a"}, {"format": "email"}]}}}`,
			"charts/db/Chart.yaml":         chartYAML("db"),
			"charts/db/values.yaml":        "size: large",
			"charts/db/values.schema.json": `{"properties": {"size": {"type": "integer"}, "other": {"$ref": "urn:example:other"}}}`,
		},
	} {
		live := files{"templates/a.yaml": secret("live", "is: "+password)}.render(t, Input{}).plain()
		got := chart.failure(t, Input{Values: map[string]any{"password": password}, Lookup: lookupIn(live)})
		if !strings.HasPrefix(got, want) || strings.Contains(got, "hunter2") || strings.Contains(got, ownPrefix) {
			t.Errorf("\n got %s\nwant %s", got, want)
		}
	}
}

func TestHelmQuotesNoValueThatClashesWithATable(t *testing.T) {
	var logged strings.Builder
	defer log.SetOutput(log.Writer())
	log.SetOutput(&logged)
	chart := files{
		"values.yaml":                "global: {login: {user: {name: admin}}}",
		"charts/db/Chart.yaml":       chartYAML("db"),
		"charts/db/templates/a.yaml": configMap("a", "login: {{ toJson .Values.global.login | quote }}"),
	}
	for given, want := range map[string]string{
		"db: {global: {login: {user: hunter2}}}":                                         `{"user":{"name":"admin"}}`,
		"db: {global: {login: {user: {name: {pin: 7654321, all: [hunter2]}}}}}":          `{"user":{"name":"admin"}}`,
		"{global: {login: {user: [1, a]}}, db: {global: {login: {user: {a: hunter2}}}}}": `{"user":[1,"a"]}`,
	} {
		logged.Reset()
		got := chart.render(t, Input{Values: values(t, given)}).data()["a.login"]
		if text := logged.String(); got != want || !strings.Contains(text, "login.user") || strings.Contains(text, "hunter2") || strings.Contains(text, "654321") {
			t.Errorf("%s: got %s, want %s; the log has:\n%s", given, got, want, text)
		}
	}
	if got := chart.failure(t, Input{Values: values(t, "db: postgres://admin:hunter2@db")}); !strings.Contains(got, "mismatch on db") || strings.Contains(got, "hunter2") {
		t.Errorf("got %s", got)
	}
}

func TestCRDsAloneAreEnoughOnlyWithoutTemplates(t *testing.T) {
	chart := files{"crds/backup.yaml": crd, "templates/NOTES.txt": "Done"}
	if out := chart.render(t, Input{}); len(out.Objects) != 1 {
		t.Errorf("got %v", out.Objects)
	}
	chart["templates/a.yaml"] = ""
	if got := chart.failure(t, Input{}); !strings.Contains(got, "renders no object") {
		t.Errorf("got %s", got)
	}
}

func TestLimits(t *testing.T) {
	const output, list = "the output is larger than the limit of 16 MiB", "a list is longer than the limit"
	for text, want := range map[string]string{
		`{{ repeat 1000000000000 "x" }}`:                                                        output,
		`{{ indent 1000000000000 "x" }}`:                                                        output,
		`{{ $m := repeat 1000000 "x" }}{{ range 17 }}{{ $m }}{{ end }}`:                         output,
		`{{ range 1000000000000 }}` + strings.Repeat("x", 1<<16) + `{{ end }}`:                  output,
		`{{ $a := "x" }}{{ range 99 }}{{ $a = print $a $a }}{{ end }}`:                          output,
		`{{ $d := dict "a" "x" }}{{ range 99 }}{{ $_ := set $d "a" (cat $d.a $d.a) }}{{ end }}`: output,
		`{{ until 1000000000000 }}`:                                                             list,
		`{{ untilStep 0 -1000000000000 -2 }}`:                                                   list,
		`{{ seq 1000000000000 }}`:                                                               list,
		`{{ randAlphaNum 1000000000000 }}`:                                                      "the generated values exceed the limit",
		`{{ range 1001 }}{{ randAlphaNum 1 }}{{ end }}`:                                         "the generated values exceed the limit",
		`{{ $_ := set . "t" "{{ tpl .t . }}" }}{{ tpl .t . }}`:                                  "nested more than 100 deep",
		`{{ define "a" }}{{ include "a" . }}{{ end }}{{ include "a" . }}`:                       "nested more than 100 deep",
	} {
		if got := (files{"templates/a.yaml": text}).failure(t, Input{}); !strings.HasPrefix(got, "templates/a.yaml") || !strings.Contains(got, want) || len(got) > 200 {
			t.Errorf("%.80s: got %.300s", text, got)
		}
	}
}

func TestAnEndlessRenderIsStopped(t *testing.T) {
	for _, text := range []string{
		`{{ range 1000000000000 }}{{ end }}`,
		`{{ define "a" }}{{ if . }}{{ template "a" sub . 1 }}{{ template "a" sub . 1 }}{{ end }}{{ end }}{{ template "a" 60 }}`,
	} {
		c := files{"templates/a.yaml": text}.load(t)
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		if _, err := c.Render(ctx, named(Input{})); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("%s: got %v", text, err)
		}
		cancel()
		c.timeLimit = 20 * time.Millisecond
		if _, err := c.Render(t.Context(), named(Input{})); !errors.Is(err, context.DeadlineExceeded) || !strings.HasSuffix(err.Error(), "the render takes longer than the limit of 20ms") {
			t.Errorf("%s: got %v", text, err)
		}
	}
}
