package chart

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"helm.sh/helm/v4/pkg/chart/common"
	"helm.sh/helm/v4/pkg/chart/common/util"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	"helm.sh/helm/v4/pkg/engine"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// install returns what Helm's own engine renders, with new random values for each call.
func (f files) install(t *testing.T) (live []*unstructured.Unstructured) {
	t.Helper()
	var all []*file
	for name, content := range f.fs() {
		all = append(all, &file{Name: name, Data: content.Data})
	}
	chart, err := loader.LoadFiles(all)
	if err != nil {
		t.Fatal(err)
	}
	top, err := util.ToRenderValues(chart, nil, common.ReleaseOptions{Name: "one", Namespace: "apps"}, nil)
	if err != nil {
		t.Fatal(err)
	}
	rendered, err := engine.Engine{}.RenderWithContext(t.Context(), chart, top)
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range slices.Sorted(maps.Keys(rendered)) {
		objects, err := source{text: rendered[name]}.objects()
		if err != nil {
			t.Fatal(err)
		}
		for _, object := range objects {
			live = append(live, object.Unstructured)
		}
	}
	return live
}

func (f files) takeOver(t *testing.T, live []*unstructured.Unstructured, in Input) *Output {
	t.Helper()
	var err error
	in.Lookup, in.Upgrade = lookupIn(live), true
	if in.Generated, err = f.load(t).Recover(t.Context(), named(in), live); err != nil {
		t.Fatal(err)
	}
	out := f.render(t, in)
	if out.Changed {
		t.Error("the first render changed what was recovered")
	}
	return out
}

var released = files{
	"values.yaml":      "{host: a.example, login: secret, level: info}",
	"templates/a.yaml": withCA + secret("a", "ca: {{ quote $ca.Cert }}", "crt: {{ quote $cert.Cert }}", "key: {{ quote $cert.Key }}"),
	"templates/b.yaml": `{{ $password := randAlphaNum 12 }}` + object("Secret", "data", "b",
		`guarded: {{ (lookup "v1" "Secret" "apps" "b").data | default dict | dig "guarded" (randAlphaNum 16 | b64enc) }}`,
		`url: {{ printf "db://%s%s:%s@db" (randAlpha 3) (randNumeric 2) $password | b64enc }}`,
		`derived: {{ sha256sum $password | b64enc }}`,
		`twice: {{ uuidv4 | b64enc | b64enc }}`,
		`binary: {{ randBytes 32 }}`,
		`login: {{ htpasswd "admin" .Values.login | b64enc }}`,
	),
	"templates/e.yaml": `{{ $ca := genCA "tokens" 365 }}` + secret("e", "crt: {{ quote $ca.Cert }}", "key: {{ quote $ca.Key }}"),
	"templates/c.yaml": configMap("c-{{ randAlphaNum 5 | lower }}", "port: '{{ randInt 1 3 }}'") + "---\n" +
		configMap("c", "file: |", "  level={{ .Values.level }}", "  cookie={{ randAlphaNum 20 }}"),
	"templates/_h.tpl": `{{ define "sum" }}{{ include (print "shop/templates/" (first .)) (last .) | sha256sum | quote }}{{ end }}`,
	"templates/d.yaml": pod("d", `a: {{ include "sum" (list "a.yaml" .) }}`, `b: {{ include "sum" (list "b.yaml" .) }}`,
		`time: {{ now | date "2006-01-02 15:04:05.000" | quote }}`, `roll: {{ randAlphaNum 9 | trunc 8 | quote }}`) +
		"spec: {containers: [{name: main, env: [{name: STARTED, value: '{{ now.UnixNano }}'}]}]}\n",
}

func TestATakeoverKeepsWhatHelmGenerated(t *testing.T) {
	live := released.install(t)
	out := released.takeOver(t, live, Input{})
	if diff := cmp.Diff(live, out.plain()); diff != "" {
		t.Fatal(diff)
	}
	// Nothing is found by lookup here, so the guarded password too must have been stored.
	for given, want := range map[string][]string{
		"":                nil,
		"level: debug":    {"c.file"},
		"login: other":    {"b.login", "d.b"},
		"host: b.example": {"a.ca", "a.crt", "d.a"}, // the key of the CA was never stored
	} {
		later := released.render(t, Input{Values: values(t, given), Generated: out.Generated})
		if got := changed(data(live), later.data()); !slices.Equal(got, want) {
			t.Errorf("later, with %q, %v changed", given, got)
		}
		verify(t, later, "")
	}

	t.Run("with other values", func(t *testing.T) {
		out := released.takeOver(t, live, Input{Values: values(t, "{level: debug, login: other, host: b.example}")})
		if diff := cmp.Diff([]string{"a.ca", "a.crt", "b.login", "c.file", "d.a", "d.b"}, changed(data(live), out.data())); diff != "" {
			t.Error(diff)
		}
		if want := strings.Replace(data(live)["c.file"], "info", "debug", 1); strings.TrimSpace(out.data()["c.file"]) != strings.TrimSpace(want) {
			t.Errorf("got %q, want %q", out.data()["c.file"], want)
		}
		verify(t, out, "b.example")
	})
}

func TestATakeoverRenewsOnlyWhatHasExpired(t *testing.T) {
	chart := files{"templates/a.yaml": `{{ $cert := genSelfSignedCertWithKey "web" nil nil 30 ` + newKey + ` }}` +
		secret("a", "crt: {{ quote $cert.Cert }}", "key: {{ quote $cert.Key }}")}
	const day = 24 * time.Hour
	live, start := chart.install(t), time.Now()
	for today, renewal := range map[time.Duration]time.Duration{1: 20, 26: 28, 31: 51} {
		out := chart.takeOver(t, live, Input{Now: start.Add(today * day)})
		if got := changed(data(live), out.data()); (got != nil) != (today > 30) || out.RenewAt.Sub(start).Round(time.Hour) != renewal*day {
			t.Errorf("day %d: %v changed, and the renewal is after %v", today, got, out.RenewAt.Sub(start))
		}
	}
}

func TestATakeoverMakesWhatIsNotLive(t *testing.T) {
	live := files{"templates/a.yaml": secret("a", "old: set by a person")}.install(t)
	out := files{
		"templates/a.yaml": secret("a", "old: {{ randAlpha 8 }}", "new: {{ randAlpha 8 | sha1sum | quote }}"),
		"templates/b.yaml": secret("b", "new: {{ randAlpha 8 }}"),
	}.takeOver(t, live, Input{})
	if got := out.data(); got["a.old"] != "set by a person" || len(got["a.new"]) != 40 || len(got["b.new"]) != 8 {
		t.Errorf("got %v", got)
	}
}

func TestATakeoverNamesWhatItCannotKeep(t *testing.T) {
	pair := `{{ $c := genSelfSignedCertWithKey "a" nil nil 1 ` + newKey + ` }}`
	for want, c := range map[string]struct{ chart, installed string }{
		"a.yaml_b_randAlpha.* cannot be kept: Secret a data.b has it in a form that cannot be read back": {
			chart: secret("a", "b: {{ randAlpha 16 | sha256sum | quote }}"),
		},
		"a.yaml_metadata_uuidv4.* cannot be kept: it is in the name of a Secret from templates/a.yaml": {
			chart: secret("a{{ uuidv4 | trunc 6 }}", "b: c"),
		},
		"a.yaml_p_randAlpha.* cannot be kept: it differs between Secret a data.b and Secret a data.c": {
			chart: "{{ $p := randAlpha 8 }}" + secret("a", "b: {{ $p }}", "c: {{ $p }}"), installed: secret("a", "b: password1", "c: password2"),
		},
		"a.yaml_c_genSelfSignedCertWithKey.* cannot be kept: only a part of it is live, in Secret a data.crt": {
			chart: pair + secret("a", "crt: {{ quote $c.Cert }}", "key: {{ quote $c.Key }}"), installed: pair + secret("a", "crt: {{ quote $c.Cert }}"),
		},
	} {
		if c.installed == "" {
			c.installed = c.chart
		}
		live := files{"templates/a.yaml": c.installed}.install(t)
		_, err := files{"templates/a.yaml": c.chart}.load(t).Recover(t.Context(), named(Input{}), live)
		key, why, _ := strings.Cut(want, "*")
		if err == nil || !strings.Contains(err.Error(), key) || !strings.Contains(err.Error(), why) || strings.Contains(err.Error(), "password") {
			t.Errorf("\n got %v\nwant %s", err, want)
		}
	}
}
