package chart

import (
	"strings"
	"testing"
	"time"

	"helm.sh/helm/v4/pkg/chart/common"
	helmchart "helm.sh/helm/v4/pkg/chart/v2"
	"helm.sh/helm/v4/pkg/engine"
)

var grammar = []string{
	"a {{- 1 -}} \n b{{/* c\n */}}d",
	"{ {{- .Values.n }}}{ {{- /* */}}{",
	"{{ .Values.none }}|{{ .Values.null }}|{{ .Values.list }}|{{ .Values.map }}|{{ 1e3 }} {{ 'a' }} {{ 0x10 }} {{ true }}",
	"{{ .Capabilities.KubeVersion }} {{ .Capabilities.KubeVersion.GitVersion }} {{ .Capabilities.APIVersions.Has `v1` }}",
	"{{ $a := 1 }}{{ if 1 }}{{ $a = add $a 1 }}{{ $b := .Values.none }}{{ $b }}{{ end }}{{ $a }}",
	"{{ if .Values.none }}a{{ else if .Values.n }}b{{ else }}c{{ end }}{{ with .Values.none }}d{{ else with $n := .Values.n }}{{ . }}{{ $n }}{{ end }}",
	"{{ range $k, $v := .Values.map }}{{ $k }}={{ $v }}{{ range $.Values.list }}{{ . }}{{ end }}{{ end }}{{ range list }}{{ else }}empty{{ end }}",
	"{{ range $i := 5 }}{{ if eq $i 1 }}{{ continue }}{{ end }}{{ if eq $i 3 }}{{ break }}{{ end }}{{ $i }}{{ end }}",
	"{{ $i := 0 }}{{ $v := 0 }}{{ range $i, $v = .Values.list }}{{ end }}{{ $i }}{{ $v }}",
	`{{ define "a" }}[{{ . }}]{{ end }}{{ template "a" }}{{ template "a" .Values.none }}{{ template "a" 1 | add 2 }}{{ 4 | include "a" | upper }}`,
	`{{ block "a" .Values }}{{ .n }}{{ block "b" . }}b{{ end }}{{ end }}{{ include (print "a") (dict "n" (include "b" .)) }}`,
	`{{ define "helper" }} {{ end }}{{ include "helper" . }}`,
	`{{ tpl "{{ define \"x\" }}{{ .n }}{{ end }}{{ include \"x\" .Values }}{{ tpl \"{{ 1 }}\" . }}" . }}{{ . | tpl "plain" }}{{ tpl "{{/* */}}" . }}`,
	"{{ (dict `a` (dict `b` `c\nd`)).a.b }}{{ ((.Values.none).deeper).still }}{{ (list).x | default nil }}",
	"{{ (dict `a` (dict `b` `c\nd`)).a.b }}{{ ((.Values.none).deeper).still }}{{ default 1 nil }}{{ (get .Values `null`) }}{{ first list }}",
	`{{ and .Values.none (fail "not reached") }}{{ or 1 (randAlphaNum 3) }}{{ 3 | randAlpha | len }}{{ kindOf now }}{{ gt now.Year 2000 }}`,
	`{{ date "2006" 0 | len }} {{ durationRound "3h" }} {{ indent 2 "a\nb" }}{{ nindent 1 "c" }} {{ repeat 2 "d" }} {{ until -2 }} {{ seq 3 }} {{ untilStep 0 9 4 }}`,
	`{{ .Values.none.deeper }}`,
	`{{ template "missing" }}`,
}

// execute runs a template in Helm's engine, as it is or rewritten.
func execute(t *testing.T, text string, rewritten bool) (_ string, err error) {
	e := engine.Engine{}
	j, _ := (&Chart{name: "shop", timeLimit: time.Minute}).newJob(named(Input{}))
	if rewritten {
		e.CustomTemplateFuncs = j.newExecution(t.Context(), store{}).funcs()
		if text, err = rewrite("templates/a.yaml", text, true); err != nil {
			return "", err
		}
	}
	capabilities, _ := j.capabilities()
	rendered, err := e.RenderWithContext(t.Context(), &helmchart.Chart{
		Metadata: &helmchart.Metadata{Name: "shop"},
		Templates: []*common.File{
			{Name: "templates/a.yaml", Data: []byte(text)},
			{Name: "templates/deep/_b.tpl", Data: []byte(`{{ define "helper" }}helps{{ end }}`)},
		},
	}, common.Values{"Capabilities": capabilities, "Values": values(t, `{"n": 7, "null": null, list: [1, b], map: {a: 1, b: {name: c}}}`)})
	return rendered["shop/templates/a.yaml"], err
}

func TestARewrittenTemplatePrintsTheSame(t *testing.T) {
	failures := 0
	for _, text := range grammar {
		want, wantErr := execute(t, text, false)
		if wantErr != nil {
			failures++
		}
		if got, err := execute(t, text, true); got != want || (err == nil) != (wantErr == nil) {
			t.Errorf("%s\n got %q, %v\nwant %q, %v", text, got, err, want, wantErr)
		}
	}
	if failures != 3 {
		t.Errorf("%d templates fail in Helm itself, and only 3 are meant to", failures)
	}
}

func FuzzRewrite(f *testing.F) {
	for _, text := range grammar {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		got, err := execute(t, text, true)
		if err != nil && strings.Contains(err.Error(), "limit") || strings.Contains(text, "rand") || strings.Contains(text, "now") {
			t.Skip("Helm itself would not stop, or would not repeat its output")
		}
		want, wantErr := execute(t, text, false)
		if wantErr == nil && got != want && !strings.Contains(want, "0x") { // an address
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	})
}
