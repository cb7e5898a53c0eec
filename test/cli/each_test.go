package cli_test

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/workflow"
)

type pool struct{ name, image string }

// newPools has an item for each line of the value "pools", such as "hot=1". The build is in every
// Config. Nodes are not ready with the image "bad".
func newPools(t testing.TB, build string, options ...workflow.Option) *workflow.Workflow[*app] {
	var g struct {
		Pools struct {
			workflow.Each[*app, pool]
			Config object[*corev1.ConfigMap]
			Nodes  object[*corev1.ServiceAccount] `dependsOn:"Config"`
		}
		Index object[*corev1.ConfigMap] `dependsOn:"Pools"`
	}
	p := &g.Pools
	p.AtOnce, p.Key = 1, func(one pool) string { return one.name }
	p.Items = func(a *app) (pools []pool, _ error) {
		for line := range strings.SplitSeq(a.Spec.Values["pools"], "\n") {
			at := strings.LastIndex(line, "=")
			pools = append(pools, pool{line[:at], line[at+1:]})
		}
		return pools, nil
	}
	plain := regexp.MustCompile(`[^a-z]`)
	p.Config.Desired = func(s *scope, a *app) (*corev1.ConfigMap, error) {
		return &corev1.ConfigMap{
			ObjectMeta: named(a, plain.ReplaceAllString(p.Item(s).name, "")), Data: map[string]string{"image": p.Item(s).image, "build": build},
		}, nil
	}
	p.Nodes.Desired = func(s *scope, _ *app) (*corev1.ServiceAccount, error) {
		nodes := &corev1.ServiceAccount{}
		nodes.Name, nodes.Labels = p.Config.Get(s).Name, map[string]string{"image": p.Item(s).image}
		return nodes, nil
	}
	p.Nodes.Ready = func(_ *scope, _ *app, nodes *corev1.ServiceAccount) error {
		if nodes.Labels["image"] == "bad" {
			return dependent.Wait("it crashes")
		}
		return nil
	}
	g.Index.Desired = func(s *scope, a *app) (*corev1.ConfigMap, error) {
		return &corev1.ConfigMap{ObjectMeta: named(a, "index"), Data: map[string]string{"pools": strings.Join(p.Keys(s), " ")}}, nil
	}
	w, err := workflow.FromStruct[*app]("pools", &g, options...)
	harness.Must(t, err)
	return w
}

func poolsManifest(pools string) string {
	return manifest("web", fmt.Sprintf("{values: {pools: %q}}", pools))
}

func TestEachWithoutACluster(t *testing.T) {
	t.Parallel()
	w := newPools(t, "1")
	want := `pools
└── Pools (Each)
    ├── Pools.Config (ConfigMap)
    │   └── Pools.Nodes (ServiceAccount; dependsOn Pools.Config)
    └── Index (ConfigMap; dependsOn Pools)
`
	if diff := cmp.Diff(want, run(t, w, "", "graph").want(0).stdout); diff != "" {
		t.Error(diff)
	}
	run(t, w, "", "graph", "-o", "dot").want(0, "subgraph cluster_0 {", `label="Pools (each item)"`, "n1 -> n2\n", "n0 -> n3 [ltail=cluster_0]")
	run(t, w, "", "graph", "-o", "mermaid").want(0, `subgraph n0 ["Pools #40;each item#41;"]`, "n1 --> n2\n", "n0 --> n3\n")
	run(t, w, "", "graph", "-o", "yaml").want(0, "type: Each", "parent: Pools\n")
	run(t, w, "", "graph", "-o", "json").want(0, `"type": "Each"`, `"name": "Pools.Nodes"`)

	rendered := run(t, w, poolsManifest("hot=1\ncold=bad"), "render", "-f", "-").want(0, "image: bad", "pools: hot cold").without("left out")
	var names []string
	for _, match := range regexp.MustCompile(`(?m)^  name: (.*)$`).FindAllStringSubmatch(rendered.stdout, -1) {
		names = append(names, match[1])
	}
	if diff := cmp.Diff(strings.Fields("web-hot web-hot web-cold web-cold web-index"), names); diff != "" {
		t.Errorf("the rendered objects:\n%s", diff)
	}
	run(t, w, poolsManifest("hot=1\nhot=2"), "render", "-f", "-").want(2, `Pools failed: the key of item 1 is "hot", like that of item 0`)

	least := run(t, w, "", "rbac").want(0, "- serviceaccounts\n", "- configmaps\n").stdout
	run(t, w, least, "rbac", "--check", "-f", "-", "--rollout").want(1, "missing: patch on applications.test.espalier.dev\n")
	run(t, w, run(t, w, "", "rbac", "--rollout").stdout, "rbac", "--check", "-f", "-").want(0, "surplus: patch on applications.test.espalier.dev\n")
}

func TestEachOfALivePrimary(t *testing.T) {
	s := newSite(t, still)
	s.w = newPools(t, "1")
	a := s.create("web", map[string]string{"pools": "hot=1\ncold=1"})
	s.converged(a)
	plan := func(pools string) output { return s.run(poolsManifest(pools), "plan", "-f", "-") }
	s.run("", "plan", "web").want(0, "Plan: no changes.")
	plan("hot=1\ncold=2").want(1, "~ Pools[cold].Config: update ConfigMap", "~ Pools[cold].Nodes: update ServiceAccount", "Plan: 2 to update.").without("Pools[hot]")
	plan("hot=1\nwarm=1").want(1, "+ Pools[warm].Nodes: create", "- Pools[cold].Nodes: delete", "- Pools[cold].Config: delete", "~ Index: update")

	harness.Run(t, s.Cluster, s.Namespace, s.w)
	s.Edit(a, func() { a.Spec.Values["pools"] = "hot=bad\ncold=bad" })
	s.AwaitUnready(a, "it crashes")
	s.explain("Pools[hot].Nodes is Waiting", "it crashes", "Index waits for Pools[hot].Nodes").without("Pools[cold].Nodes is Waiting", "undone")
	s.run("", "graph", "web").want(0, "Pools[hot] (Item)", "Pools[hot].Nodes (ServiceAccount; dependsOn Pools[hot].Config)  Waiting",
		"Pools[cold].Config (ConfigMap)  Held: ", "its change waits for its turn").without("Pools.Config")
	s.run("", "graph", "web", "-o", "dot").want(0, `label="Pools[cold]"`, `Pools[hot].Nodes\nServiceAccount\nWaiting`)
	s.run("", "graph", "web", "-o", "mermaid").want(0, "Pools#91;hot#93;.Nodes<br/>ServiceAccount<br/>Waiting")
	s.run("", "graph", "web", "-o", "yaml").want(0, "type: Item", "parent: Pools[cold]", "state: Held")
}

func TestKeysStayText(t *testing.T) {
	s := newSite(t, still)
	s.w = newPools(t, "1")
	a := s.create("web", nil)
	for key := range awkward {
		s.Edit(a, func() { a.Spec.Values = map[string]string{"pools": strings.ReplaceAll(key, "\n", "") + "=bad"} })
		outputs := map[string]output{"render": run(t, s.w, poolsManifest(a.Spec.Values["pools"]), "render", "-f", "-")}
		for _, command := range []string{"graph", "graph -o dot", "graph -o mermaid", "graph -o json", "explain", "plan"} {
			outputs[command] = s.run("", append(strings.Fields(command), "web")...)
		}
		for _, o := range outputs {
			if strings.ContainsFunc(o.stdout+o.stderr, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }) {
				t.Errorf("%q reached the terminal: %q", key, o)
			}
		}
		if awkward[key] != key {
			outputs["plan"].want(2, "which is not printable")
			continue
		}
		name := "Pools[" + key + "].Config"
		outputs["plan"].want(1, "+ "+name+": create")
		outputs["graph"].want(0, name+" (ConfigMap)")
		var graph struct{ Dependents []workflow.Vertex }
		harness.Must(t, json.Unmarshal([]byte(outputs["graph -o json"].stdout), &graph))
		if !slices.ContainsFunc(graph.Dependents, func(v workflow.Vertex) bool { return v.Name == name }) {
			t.Errorf("want %q in %s", name, outputs["graph -o json"])
		}
		dotEdges := regexp.MustCompile(`^ *(?:digraph "pools" \{|n\d+ -> n\d+(?: \[ltail=cluster_\d+\])?)$`)
		for line := range strings.SplitSeq(strings.TrimSpace(outputs["graph -o dot"].want(0, strings.NewReplacer(`\`, `\\`, `"`, `\"`, "&", "&amp;").Replace(name)).stdout), "\n") {
			if !dotLine.MatchString(line) && !dotEdges.MatchString(line) {
				t.Errorf("%q has made the line %q", key, line)
			}
		}
		picture := outputs["graph -o mermaid"].want(0).stdout
		for line := range strings.SplitSeq(strings.TrimSpace(picture), "\n") {
			if !mermaidLine.MatchString(line) || strings.Contains(line, "direction ") {
				t.Errorf("%q has made the line %q", key, line)
			}
		}
		if decoded := mermaidEntity.ReplaceAllStringFunc(picture, func(entity string) string {
			code, _ := strconv.Atoi(strings.Trim(entity, "#;"))
			return string(rune(code))
		}); !strings.Contains(decoded, name) {
			t.Errorf("want %q in %s", name, decoded)
		}
	}
}

func TestPlanOfANewBuildCountsTheSlots(t *testing.T) {
	s := newSite(t, still)
	selector, err := labels.Parse("fleet=" + s.Namespace) // other tests have primaries too
	s.Must(err)
	s.w = newPools(t, "1", workflow.Selector(selector))
	operator := harness.Run(t, s.Cluster, s.Namespace, s.w)
	var edited *app
	for _, name := range []string{"a", "b", "c"} {
		edited = s.create(name, map[string]string{"pools": "hot=1\ncold=1"})
		s.Edit(edited, func() { edited.Labels = map[string]string{"fleet": s.Namespace} })
		s.AwaitReady(edited)
	}
	operator.Stop()
	plan := func(flags ...string) output { return s.run("", append([]string{"plan", "-A"}, flags...)...) }
	plan().want(0).without("slot")

	s.w = newPools(t, "2", workflow.Selector(selector))
	plan().want(1, "In a rollout, 3 of 3 primaries would need a slot.", "6 to update")
	s.Edit(edited, func() { edited.Spec.Replicas++ })
	plan().want(1, "In a rollout, 2 of 3 primaries would need a slot.", "6 to update")
	if got := strings.Count(plan("-o", "json").stdout, `"needsSlot": true`); got != 2 {
		t.Errorf("JSON says that %d need a slot, want 2", got)
	}
}
