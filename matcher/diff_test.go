package matcher_test

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/matcher"
)

func checkDiff(t *testing.T, d *matcher.Desired, live client.Object, shows, hides string) {
	t.Helper()
	diff, err := d.Diff(live)
	if err != nil {
		t.Fatal(err)
	}
	for word := range strings.FieldsSeq(shows) {
		if !strings.Contains(diff, word) {
			t.Errorf("%s is missing from:\n%s", word, diff)
		}
	}
	for word := range strings.FieldsSeq(hides) {
		if strings.Contains(diff, word) {
			t.Errorf("%s is in:\n%s", word, diff)
		}
	}
	if shows == "" && diff != "" {
		t.Errorf("want no diff, got:\n%s", diff)
	}
}

func TestDiffShowsOnlyWhatConcernsUs(t *testing.T) {
	old := desire(t, `{dropped: x, zero: "", limits: {cpu: 1000m}, l: [{name: main, image: v1}]}`)
	live := applied(t, old, `{dropped: x, defaulted: x, limits: {cpu: "1"}, l: [{name: sidecar}, {name: main, image: v1, pull: x}]}`,
		`{f:dropped: {}, f:zero: {}, f:limits: {f:cpu: {}}, f:l: {'k:{"name":"main"}': {f:name: {}, f:image: {}}}}`, `{}`)
	checkDiff(t, old, live, "", "")
	next := desire(t, `{zero: "", limits: {cpu: 1000m}, l: [{name: main, image: v2}]}`)
	checkDiff(t, next, live, `dropped "v1" "v2"`, `defaulted sidecar pull digest "1"`)
	checkDiff(t, next, nil, `"v2" Thing`, "dropped")
}

func TestDiffHidesSecretValues(t *testing.T) {
	old := desire(t, `{kind: Secret, stringData: {kept: one, changed: two, dropped: six}}`)
	live := applied(t, old, `data: {kept: b25l, changed: dHdv, dropped: c2l4}`, `f:data: {f:kept: {}, f:changed: {}, f:dropped: {}}`, `{}`)
	annotations := live.GetAnnotations()
	annotations[corev1.LastAppliedConfigAnnotation] = `{"data":{"kept":"b25l"}}`
	live.SetAnnotations(annotations)
	const values = "b25l dHdv c2l4 dGVu one two six ten"
	next := desire(t, `{kind: Secret, stringData: {kept: one, changed: ten}}`)
	checkDiff(t, old, live, "", "")
	checkDiff(t, next, live, "dropped changed]", values)
	checkDiff(t, next, nil, "kept changed", values)

	// Without managedFields nothing is known to be ours, and still nothing shows.
	live.SetManagedFields(nil)
	checkDiff(t, next, live, "changed]", values)
}

func TestDiffLines(t *testing.T) {
	const a = `'k:{"name":"a"}': {.: {}, f:name: {}}`
	for _, tt := range []struct{ name, desired, live, ours, theirs, want string }{
		{"to zero", `count: 0`, `count: 3`, `f:count: {}`, `{}`, "- count: 3\n+ count: 0\n"},
		{"a zero that the server drops", `{a: "", b: 2}`, `b: 1`, `{f:a: {}, f:b: {}}`, `{}`, "- b: 1\n+ b: 2\n"},
		{"a new empty struct", `emptyDir: {}`, `{}`, `{}`, `{}`, "+ emptyDir: {}\n"},
		{"text like a quantity", `v: 1000m`, `v: "1"`, `f:v: {}`, `{}`, "- v: \"1\"\n+ v: \"1000m\"\n"},
		{"dropped, but shared", `b: 1`, `{a: 1, b: 1, c: 1}`, `{f:a: {}, f:b: {}, f:c: {}}`, `f:a: {}`, "- c: 1\n"},
		{"an item replaced", `l: [{name: b}, {name: c}]`, `l: [{name: theirs}, {name: a}]`, `f:l: {` + a + `}`, `{}`,
			"- l[1]: {\"name\":\"a\"}\n+ l[1]: {\"name\":\"b\"}\n+ l[2]: {\"name\":\"c\"}\n"},
		{"an item repeated", `args: [-v, -v]`, `args: [-v]`, `f:args: {}`, `{}`, "+ args[1]: \"-v\"\n"},
		{"a map for a scalar", `v: {a: 1}`, `v: 1`, `f:v: {}`, `{}`, "- v: 1\n+ v: {\"a\":1}\n"},
	} {
		live := applied(t, desire(t, `earlier: true`), tt.live, tt.ours, tt.theirs)
		if got, err := desire(t, tt.desired).Diff(live); err != nil || got != tt.want {
			t.Errorf("%s: got %q and %v, want %q", tt.name, got, err, tt.want)
		}
	}
}
