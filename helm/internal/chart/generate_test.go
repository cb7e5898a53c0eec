package chart

import (
	"crypto/x509"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/util/validation"
)

// A key of the curve is made much faster than one of RSA.
const (
	newKey = `(genPrivateKey "ecdsa")`
	withCA = `{{- $ca := genCAWithKey "ca" 90 ` + newKey + ` }}{{ $cert := genSignedCertWithKey "web" (list "10.0.0.1") (list .Values.host) 30 $ca ` + newKey + " }}\n"
)

func TestEveryGeneratorIsReplayed(t *testing.T) {
	calls := []string{
		`randAlphaNum 16`, `randAlpha 16`, `randAscii 16`, `randNumeric 16`, `randBytes 16`, `randInt 0 1000000000`, `uuidv4`,
		`shuffle "abcdefghijklmnop"`, `bcrypt "a"`, `htpasswd "a" "b"`, `encryptAES "a" "b"`, `genPrivateKey "ed25519"`,
		`$ca := genCA "a" 1 }}{{ genSignedCert "a" nil nil 1 $ca`, `genSelfSignedCert "a" nil nil 1`,
		`$ca := genCAWithKey "a" 1 ` + newKey + ` }}{{ genSignedCertWithKey "a" nil nil 1 $ca ` + newKey, `genSelfSignedCertWithKey "a" nil nil 1 ` + newKey,
		`now`, `ago (toDate "2006" "2000")`, `durationRound (toDate "2006" "2000")`, `date "05.000000" ""`, `dateInZone "05.000000" nil "UTC"`,
		`date_in_zone "05.000000" 1.5 "UTC"`, `htmlDate ""`, `htmlDateInZone "" "UTC"`, `tpl "{{ uuidv4 }}" .`,
		`keys .Values`, `values .Values`, `.Capabilities.APIVersions`,
	}
	var lines []string
	for i, call := range calls {
		lines = append(lines, fmt.Sprintf("k%d: {{ %s | toString | quote }}", i, call))
	}
	chart, in := files{"templates/a.yaml": secret("a", lines...)}, Input{Values: values(t, "{a: 1, b: 2, c: 3, d: 4, e: 5, f: 6, g: 7, h: 8, i: 9}")}
	first := chart.render(t, in)
	in.Generated = first.Generated
	second := chart.render(t, in)
	if diff := cmp.Diff(first.data(), second.data()); diff != "" || !first.Changed || second.Changed || first.Digest != second.Digest {
		t.Errorf("changed: %t, then %t; %s", first.Changed, second.Changed, diff)
	}
	for name := range generators {
		if !strings.Contains(string(first.Generated[indexKey]), `"function":"`+name+`"`) {
			t.Errorf("%s was not stored", name)
		}
	}
	for key := range first.Generated {
		if problems := validation.IsConfigMapKey(key); problems != nil {
			t.Errorf("%s: %v", key, problems)
		}
	}
}

// This is for the day on which sprig is upgraded.
func TestEveryOtherFunctionIsStable(t *testing.T) {
	dict := func() any {
		return map[string]any{"a": 1, "b": 2, "c": 3, "d": 4, "e": 5, "f": 6, "g": 7, "h": 8, "i": 9}
	}
	call := func(function any) (results string) {
		defer func() { _ = recover() }() // not all arguments suit
		var in []reflect.Value
		for parameter := range reflect.TypeOf(function).Ins() {
			if parameter.Kind() == reflect.Slice && reflect.TypeOf(function).IsVariadic() {
				parameter = parameter.Elem()
			}
			for _, v := range []any{"15:04:05.000000000 abcdef", 9, true, dict(), time.Unix(0, 0)} {
				if reflect.TypeOf(v).AssignableTo(parameter) {
					in = append(in, reflect.ValueOf(v))
					break
				}
			}
		}
		return string(encode(reflect.ValueOf(function).Call(in)[0].Interface()))
	}
	var unstable []string
	for name, function := range sprigFuncs {
		if _, known := generators[name]; !known && name != "getHostByName" && name != "derivePassword" {
			results := map[string]bool{}
			for range 20 {
				results[call(function)] = true
			}
			if len(results) > 1 {
				unstable = append(unstable, name)
			}
		}
	}
	if slices.Sort(unstable); !slices.Equal(unstable, []string{"keys", "values"}) {
		t.Errorf("these differ from call to call: %v", unstable)
	}
}

func TestAValueSurvives(t *testing.T) {
	const random, helper = "{{ randAlphaNum 16 }}", `{{ define "password" }}{{ randAlphaNum 16 }}{{ end }}`
	// A hash hides a value from follow, so these cases rest on the name of the call alone.
	const hashed = "{{ randAlphaNum 16 | sha1sum | quote }}"
	one := func(text string) files { return files{"templates/a.yaml": text, "templates/_h.tpl": helper} }
	for name, c := range map[string]struct {
		before, after        files
		valuesBefore, values string
	}{
		"a call that was skipped": {
			before: one(secret("a", "{{ if .Values.more }}", "a: "+hashed, "{{ end }}", "b: "+hashed)), values: "more: true",
		},
		"a call that is now skipped, for the same key": {
			before: one("{{ if .Values.more }}" + secret("a", "b: "+hashed) + "{{ end }}\n---\n" + secret("b", "b: "+hashed)), valuesBefore: "more: true",
		},
		"new lines and calls above": {
			before: one(secret("a", "b: "+hashed, `c: {{ include "password" . | b64enc }}`)),
			after:  one("# new\n\n" + secret("a", "a: "+hashed, `z: {{ include "password" . }}`, "b: "+hashed, `c: {{ include "password" . | b64enc }}`)),
		},
		"a new name of the chart": {
			before: one(secret("a", "b: "+hashed)), after: files{"Chart.yaml": chartYAML("store"), "templates/a.yaml": secret("a", "b: "+hashed)},
		},
		"a new key in a loop": {
			before:       one(secret("a", "{{ range $name, $_ := .Values.users }}", "{{ $name }}: "+hashed, "{{ end }}")),
			valuesBefore: "users: {b: 1, c: 1}", values: "users: {a: 1, b: 2, c: 1}",
		},
		"a new item in a loop": {
			before:       one(secret("a", "{{ range .Values.users }}{{ $user := . }}{{ range list 1 2 }}", "{{ $user.name }}{{ . }}: "+hashed, "{{ end }}{{ end }}")),
			valuesBefore: "users: [{name: b}, {name: c}]", values: "users: [{name: a}, {name: c, admin: true}, {name: b}]",
		},
		"a new item without a name": {
			before:       one(secret("a", "{{ range .Values.users }}", "{{ .login }}: "+random, "{{ end }}")),
			valuesBefore: "users: [{login: b}, {login: c}]", values: "users: [{login: a}, {login: b}, {login: c}]",
		},
		"a new Secret above, with the same key": {
			before: one(secret("b", "password: "+random)), after: one(secret("a", "password: "+random) + "---\n" + secret("b", "password: "+random)),
		},
		"the loss of the Secret above": {
			before: one(secret("a", "password: "+random) + "---\n" + secret("b", "password: "+random)), after: one(secret("b", "password: "+random)),
		},
		"a move to another file, variable and define": {
			before: one(secret("a", "password: "+random)),
			after:  files{"templates/_h.tpl": helper, "templates/new.yaml": `{{ $p := include "password" . }}` + secret("a", "password: {{ $p }}")},
		},
		"a move of a certificate and its CA": {
			before: one(withCA + secret("a", "ca: {{ quote $ca.Cert }}", "crt: {{ quote $cert.Cert }}", "key: {{ quote $cert.Key }}")), valuesBefore: "host: a", values: "host: a",
			after: files{"templates/new.yaml": withCA + secret("a", "ca: {{ quote $ca.Cert }}", "crt: {{ quote $cert.Cert }}", "key: {{ quote $cert.Key }}")},
		},
	} {
		t.Run(name, func(t *testing.T) {
			if c.after == nil {
				c.after = c.before
			}
			first := c.before.render(t, Input{Values: values(t, c.valuesBefore)})
			second := c.after.render(t, Input{Values: values(t, c.values), Generated: first.Generated})
			before, after := first.data(), second.data()
			if lost := changed(before, after); lost != nil || !slices.ContainsFunc(slices.Collect(maps.Keys(before)), func(key string) bool { return after[key] != "" }) {
				t.Errorf("%v changed, from %v to %v", lost, before, after)
			}
			if distinct := slices.Compact(slices.Sorted(maps.Values(after))); len(distinct) != len(after) {
				t.Errorf("two calls share a value: %v", after)
			}
			if third := c.after.render(t, Input{Values: values(t, c.values), Generated: second.Generated}); third.Changed || third.Digest != second.Digest {
				t.Errorf("the next render differs: %v", third.data())
			}
		})
	}
}

func TestAPartThatIsSwitchedOnAgainHasItsValues(t *testing.T) {
	chart := files{"templates/a.yaml": configMap("a", "b: c"), "templates/b.yaml": "{{ if .Values.db }}" + secret("db", "password: {{ uuidv4 }}") + "{{ end }}"}
	on := chart.render(t, Input{Values: values(t, "db: true")})
	off := chart.render(t, Input{Generated: on.Generated})
	if again := chart.render(t, Input{Values: values(t, "db: true"), Generated: off.Generated}); off.Changed || again.Digest != on.Digest {
		t.Errorf("got %v, then %v", on.data(), again.data())
	}
}

func TestEachAliasOfASubchartHasItsOwnValues(t *testing.T) {
	got := files{
		"Chart.yaml":                 chartYAML("shop") + "dependencies: [{name: db, version: 1.0.0, alias: a}, {name: db, version: 1.0.0, alias: b}]\n",
		"charts/db/Chart.yaml":       chartYAML("db"),
		"charts/db/templates/a.yaml": secret("{{ .Chart.Name }}", "password: {{ uuidv4 }}"),
	}.render(t, Input{}).data()
	if len(got) != 2 || got["a.password"] == got["b.password"] {
		t.Errorf("got %v", got)
	}
}

func TestAChecksumFollowsItsSecret(t *testing.T) {
	const guarded = `{{ with (lookup "v1" "Secret" "apps" "a").stringData }}{{ .password }}{{ else }}{{ randAlpha 16 }}{{ end }}`
	text := secret("a", "password: "+guarded, "token: {{ randAlpha 16 }}", "host: x{{ .Values.host | default `` }}")
	for name, chart := range map[string]files{
		"a file": {"templates/m.yaml": text, "templates/_h.tpl": `{{ define "sum" }}{{ include (print .Template.BasePath "/m.yaml") . | sha256sum }}{{ end }}`},
		"a define": {
			"templates/m.yaml": `{{ include "secret" . }}`,
			"templates/_h.tpl": `{{ define "secret" }}` + text + `{{ end }}{{ define "sum" }}{{ include "secret" . | sha256sum }}{{ end }}`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			chart["templates/a.yaml"], chart["templates/z.yaml"] = pod("after", `sum: {{ include "sum" . | quote }}`), pod("before", `sum: {{ include "sum" . | quote }}`)
			first := chart.render(t, Input{})
			got := first.data()
			want := hash(secret("a", "password: "+got["a.password"], "token: "+got["a.token"], "host: x"))
			if got["before.sum"] != want || got["after.sum"] != want || len(first.Generated) != 3 {
				t.Errorf("got %v, with %d keys; want the checksum %s", got, len(first.Generated), want)
			}
			found := chart.render(t, Input{Generated: first.Generated, Lookup: lookupIn(first.plain())})
			if found.Changed || found.Digest != first.Digest {
				t.Errorf("once lookup finds the Secret, %v change", changed(got, found.data()))
			}
			edited := chart.render(t, Input{Generated: first.Generated, Values: values(t, "host: b")})
			if diff := cmp.Diff([]string{"a.host", "after.sum", "before.sum"}, changed(got, edited.data())); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestAFileThatIsIncludedWithOtherValuesSettles(t *testing.T) {
	chart := files{
		"templates/a.yaml": secret("a", `b: {{ encryptAES "key" .Values.text }}`),
		"templates/b.yaml": pod("b", `sum: {{ include "shop/templates/a.yaml" (dict "Values" (dict "text" "other")) | sha256sum | quote }}`),
	}
	first := chart.render(t, Input{Values: values(t, "text: own")})
	second := chart.render(t, Input{Values: values(t, "text: own"), Generated: first.Generated})
	if got := decrypt("key", second.data()["a.b"]); got != "own" || second.Changed || second.Digest != first.Digest {
		t.Errorf("got %q; changed: %t", got, second.Changed)
	}
}

var certified = files{"templates/a.yaml": withCA + secret("a", "ca: {{ quote $ca.Cert }}", "crt: {{ quote $cert.Cert }}", "password: {{ uuidv4 }}")}

func verify(t *testing.T, out *Output, host string) {
	t.Helper()
	roots := x509.NewCertPool()
	roots.AddCert(parseCertificate(out.data()["a.ca"]))
	if _, err := parseCertificate(out.data()["a.crt"]).Verify(x509.VerifyOptions{Roots: roots, DNSName: host}); err != nil {
		t.Error(err)
	}
}

func TestACertificateIsMadeAgainWhenItMustBe(t *testing.T) {
	const day = 24 * time.Hour
	start := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	out := certified.render(t, Input{Values: values(t, "host: a.example"), Now: start})
	for _, step := range []struct {
		day, renewal time.Duration
		host         string
		changed      []string
	}{
		{19, 20, "a.example", nil},
		{20, 40, "a.example", []string{"a.crt"}},
		{45, 60, "b.example", []string{"a.crt"}},
		{46, 60, "c.example", []string{"a.crt"}},
		{60, 80, "c.example", []string{"a.ca", "a.crt"}},
	} {
		next := certified.render(t, Input{Values: values(t, "host: "+step.host), Now: start.Add(step.day * day), Generated: out.Generated})
		if got := changed(out.data(), next.data()); !slices.Equal(got, step.changed) || next.Changed != (got != nil) || next.RenewAt.Sub(start).Round(time.Minute) != step.renewal*day {
			t.Errorf("day %d: %v changed, and the next renewal is at %v", step.day, got, next.RenewAt)
		}
		verify(t, next, step.host)
		out = next
	}
}

func TestAPersonCanSetOrRemoveAValue(t *testing.T) {
	in := Input{Values: values(t, "host: a.example")}
	first := certified.render(t, in)
	password := keyOf("templates/a.yaml > password uuidv4")
	if password != "a.yaml_password_uuidv4.3aa913ba78" || string(first.Generated[password]) != first.data()["a.password"] {
		t.Fatalf("the key %s is not as earlier releases stored it: %v", password, slices.Collect(maps.Keys(first.Generated)))
	}
	in.Generated = maps.Clone(first.Generated)
	in.Generated[password], in.Generated["theirs"] = []byte("mine"), []byte("{")
	delete(in.Generated, keyOf("templates/a.yaml > $ca genCAWithKey")+".crt")
	second := certified.render(t, in)
	if got := changed(first.data(), second.data()); len(got) != 3 || second.data()["a.password"] != "mine" {
		t.Errorf("%v changed; the password is %s", got, second.data()["a.password"])
	}
	verify(t, second, "a.example")

	delete(in.Generated, indexKey)
	if got := certified.failure(t, in); !strings.Contains(got, "generated.json of the generated values is missing or damaged") {
		t.Errorf("got %s", got)
	}
}

func TestUnusedValuesGiveWayWhenTheSecretIsFull(t *testing.T) {
	chart := files{"templates/a.yaml": secret("a", "{{ range .Values.users }}", "{{ . }}: {{ randBytes 300000 }}", "{{ end }}")}
	first := chart.render(t, Input{Values: values(t, "users: [a]")})
	if second := chart.render(t, Input{Values: values(t, "users: [b]"), Generated: first.Generated}); len(second.Generated) != 2 {
		t.Errorf("got %d keys", len(second.Generated))
	}
	if got := chart.failure(t, Input{Values: values(t, "users: [a, b]")}); got != errGenerated.Error() {
		t.Errorf("got %s", got)
	}
}
