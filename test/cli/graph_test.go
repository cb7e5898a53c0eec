package cli_test

import (
	"encoding/json"
	"errors"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"unicode"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/workflow"
)

func TestGraph(t *testing.T) {
	t.Parallel()
	w, _ := newShop()
	want := `shop
├── Admin (Ref of Secret)
│   └── Bucket (External; dependsOn Admin)
├── Password (Secret)
│   └── Config (ConfigMap; dependsOn Password, Admin)
│       └── Web (Group, conditional; dependsOn Config, Port; after Seed)
│           ├── Web.Server (Deployment)
│           │   ├── Web.Address (Service; uses Web.Server)
│           │   └── Web.Pods (Refs of Pod; uses Web.Server)
│           └── Schema (Task; dependsOn Web)
│               └── Notice (notice; dependsOn Schema)
├── Port (Value)
├── Pages (Set of ConfigMap)
├── Claim (PersistentVolumeClaim, conditional)
├── Readers (ClusterRole, conditional)
└── Seed (Task of Job, conditional)
`
	if diff := cmp.Diff(want, run(t, w, "", "graph").want(0).stdout); diff != "" {
		t.Error(diff)
	}
	run(t, w, "", "graph", "-o", "mermaid").want(0, `subgraph n8 ["Web`, `    n9["Web.Server<br/>Deployment"]`, "n3 --> n8\n", "n9 -. uses .-> n10\n", "n7 -. after .-o n8\n")
	run(t, w, "", "graph", "-o", "dot").want(0, "subgraph cluster_8 {", "n1 -> n3\n", `n9 -> n10 [style=dashed label="uses"]`, `label="after" lhead=cluster_8]`, "n8 -> n13 [ltail=cluster_8]")
	run(t, w, "", "graph", "-o", "yaml").want(0, "workflow: shop", "parent: Web")
	run(t, w, "", "graph", "web").want(2, "no cluster is configured")
	if coloured := w.Draw(workflow.ColorTree, workflow.Outcome{Name: "Port", State: workflow.Ready}); !strings.Contains(coloured, "Port (Value)  \x1b[32mReady\x1b[0m\n") {
		t.Errorf("want Ready in green; got\n%s", coloured)
	}
}

// awkward has what ends a label, starts a statement or acts on a terminal, in each format.
var awkward = map[string]string{
	`say "hi"] --> x["`:          `say "hi"] --> x["`,
	`"]; x -> y [label="\N\`:     `"]; x -> y [label="\N\`,
	"two\nlines\r":               `two\nlines\r`,
	"\x1b[31mred\x1b]0;title\a":  `\x1b[31mred\x1b]0;title\a`,
	"\u009b2J\u202eexe\x7f":      `\u009b2J\u202eexe\x7f`,
	"<b>&amp;</b> `*a*` #35; %%": "<b>&amp;</b> `*a*` #35; %%",
	"end direction LR fa:fa-car": "end direction LR fa:fa-car",
	"{größe} (100%s) |$$x$$|":    "{größe} (100%s) |$$x$$|",
}

// awkwardWorkflow has the text in a group's name, a dependent's name, an error and an object.
func awkwardWorkflow(t testing.TB, text string) *workflow.Workflow[*app] {
	b := workflow.New[*app]("awkward")
	failing := &dependent.Value[*app, int]{Compute: func(*scope, *app) (int, error) { return 0, errors.New(text) }}
	config := func(name string) *object[*corev1.ConfigMap] {
		return &object[*corev1.ConfigMap]{Desired: func(_ *scope, a *app) (*corev1.ConfigMap, error) {
			return &corev1.ConfigMap{ObjectMeta: named(a, name), Data: map[string]string{"text": text}}, nil
		}}
	}
	b.Add(text, failing)
	b.Add("Config", config("config"))
	b.Group("G"+text, workflow.Group[*app]{Condition: "Grouped"}).DependsOn(failing).Add("Member", config("member"))
	w, err := b.Build()
	harness.Must(t, err)
	return w
}

var (
	mermaidLine   = regexp.MustCompile(`^ *(?:flowchart TD|end|n\d+ --> n\d+|style n\d+ fill:#\w+,color:#000|(?:subgraph n\d+ |n\d+)\["((?:[\pL\pN ,./-]|#\d+;|<br/>)*)"\])$`)
	mermaidEntity = regexp.MustCompile(`#\d+;`)
	dotLine       = regexp.MustCompile(`^ *(?:digraph "awkward" \{|compound=true|node \[.*\]|subgraph cluster_\d+ \{|\}|n\d+ \[shape=point style=invis\]|` +
		`n\d+ -> n\d+ \[lhead=cluster_\d+\]|(?:n\d+ \[)?label="((?:[^"\\&]|\\["\\n]|&amp;)*)"(?: fillcolor="#?\w+"\])?)$`)
)

func TestNamesAndReasonsStayTextInPictures(t *testing.T) {
	t.Parallel()
	for text, shown := range awkward {
		w := awkwardWorkflow(t, text)
		for format, syntax := range map[workflow.Format]struct {
			line   *regexp.Regexp
			decode func(string) string
		}{
			workflow.DOT: {dotLine, strings.NewReplacer(`\\`, `\`, `\"`, `"`, `\n`, "\n", "&amp;", "&").Replace},
			workflow.Mermaid: {mermaidLine, func(label string) string {
				return mermaidEntity.ReplaceAllStringFunc(strings.ReplaceAll(label, "<br/>", "\n"), func(entity string) string {
					code, _ := strconv.Atoi(strings.Trim(entity, "#;"))
					return string(rune(code))
				})
			}},
		} {
			picture := w.Draw(format, workflow.Outcome{Name: text, State: workflow.Failed, Reason: shown})
			var labels []string
			for line := range strings.Lines(picture) {
				if match := syntax.line.FindStringSubmatch(strings.TrimSuffix(line, "\n")); match == nil || format == workflow.Mermaid && strings.Contains(line, "direction ") {
					t.Errorf("%q has made the line %q", text, line)
				} else if match[1] != "" {
					labels = append(labels, syntax.decode(match[1]))
				}
			}
			want := []string{shown + "\nValue\nFailed: " + shown, "Config\nConfigMap", "G" + shown, "G" + shown + ".Member\nConfigMap"}
			if diff := cmp.Diff(want, labels); diff != "" {
				t.Errorf("the labels for %q (-want +got):\n%s", text, diff)
			}
		}
	}
}

func TestNamesAndMessagesStayTextOnTheTerminal(t *testing.T) {
	s := newSite(t, still)
	s.create("web", nil)
	for text, shown := range awkward {
		s.w = awkwardWorkflow(t, text)
		outputs := []output{
			s.run("", "graph", "web").want(0, shown+" (Value)  Failed"),
			s.run("", "graph", "web", "-o", "dot").want(0),
			s.run("", "explain", "web").want(0, shown+" has Failed: "+shown+"\n"),
			s.run("", "plan", "web").want(2, "! "+shown+" would fail: "+shown+"\n"),
			s.run("", "plan", "web", "-o", "yaml").want(2),
			run(t, s.w, manifest("web", "{}"), "render", "-f", "-").want(2, shown+" failed: "+shown+"\n"),
			run(t, s.w, "", "render", "-f", text).want(2, shown),
			s.run("", "explain", "web", "-o", "json").want(0),
		}
		for _, o := range outputs {
			if strings.ContainsFunc(o.stdout+o.stderr, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }) {
				t.Errorf("%q reached the terminal: %q", text, o)
			}
		}
		var explanation workflow.Explanation
		harness.Must(t, json.Unmarshal([]byte(outputs[len(outputs)-1].stdout), &explanation))
		if got := explanation.Causes[0].Name; got != text {
			t.Errorf("JSON gave %q for %q", got, text)
		}
	}
}
