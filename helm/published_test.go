//go:build published

package helm_test

import (
	"context"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/yaml"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/workflow"
)

// These tests run one at a time: the charts have webhooks and other objects for the whole cluster.

// published is a site whose chart is read from a folder, and whose App has the values as YAML.
type published struct {
	*site
	folder  string
	objects atomic.Pointer[[]client.Object] // as a descendant last got them
}

func newPublished(t *testing.T, name, values string) *published {
	p := &published{site: &site{Fixture: harness.New(t, shared.Get(t))}, folder: filepath.Join(os.Getenv("CHARTS"), name)}
	p.app = &app{ObjectMeta: p.Meta("web")}
	setValue(p.app, "yaml", values)
	p.chart = &chart{Source: os.DirFS(p.folder), Values: func(_ *dependent.Scope, a *app) (values map[string]any, _ error) {
		return values, yaml.Unmarshal([]byte(a.Spec.Values["yaml"]), &values)
	}}
	return p
}

func (p *published) install() {
	p.T.Helper()
	p.Operator = harness.Start(p.T, p.Cluster, harness.Config{Proxy: p.Proxy, Setup: func(mgr manager.Manager) error {
		c, b := new(*p.chart), workflow.New[*app]("shop")
		b.Add("Chart", c)
		b.Add("Objects", &dependent.Value[*app, int]{Compute: func(s *dependent.Scope, _ *app) (int, error) {
			p.objects.Store(new(c.Get(s)))
			return 0, nil
		}}).DependsOn(c)
		w, err := b.Build()
		if err != nil {
			return err
		}
		return w.SetupWithManager(mgr)
	}})
	p.Create(p.app)
	p.AwaitReady(p.app)
	p.Settle()
}

// live reads the chart's objects, by kind and name.
func (p *published) live() map[string]*unstructured.Unstructured {
	all := map[string]*unstructured.Unstructured{}
	for _, obj := range *p.objects.Load() {
		live := &unstructured.Unstructured{}
		live.SetGroupVersionKind(obj.GetObjectKind().GroupVersionKind())
		p.Must(p.Client.Get(p.T.Context(), client.ObjectKeyFromObject(obj), live))
		all[live.GetKind()+" "+live.GetName()] = live
	}
	return all
}

// everything lists the objects of every kind that the server has.
func (p *published) everything() (all []unstructured.Unstructured) {
	lists, err := discovery.NewDiscoveryClientForConfigOrDie(p.Cluster.Config).ServerPreferredResources()
	p.Must(err)
	for _, group := range lists {
		for _, resource := range group.APIResources {
			if slices.Contains(resource.Verbs, "watch") && resource.Kind != "Event" {
				list := &unstructured.UnstructuredList{Object: map[string]any{"apiVersion": group.GroupVersion, "kind": resource.Kind + "List"}}
				p.Must(p.Client.List(p.T.Context(), list))
				all = append(all, list.Items...)
			}
		}
	}
	return all
}

// wantLeft waits until the namespace and the release have just so many objects of each kind.
func (p *published) wantLeft(want map[string]int) {
	p.T.Helper()
	p.Await("only what is retained is left", func(context.Context) error {
		got := map[string]int{}
		for _, obj := range p.everything() {
			if obj.GetNamespace() == p.Namespace && obj.GetName() != "default" || obj.GetAnnotations()["helm.espalier.dev/release"] == p.Namespace+"/web" {
				got[obj.GetKind()]++
			}
		}
		if !maps.Equal(want, got) {
			return fmt.Errorf("want %v; got %v", want, got)
		}
		return nil
	})
}

// identity is what a restart, an unrelated change or a takeover must keep.
type identity struct {
	UIDs    map[string]types.UID
	Secrets map[string]any
	Pods    map[string]any
}

func (p *published) identity() identity {
	id := identity{map[string]types.UID{}, map[string]any{}, map[string]any{}}
	for _, obj := range p.everything() {
		name := obj.GetKind() + " " + obj.GetName()
		if obj.GetNamespace() != p.Namespace || obj.GetKind() == "App" || obj.GetName() == recordName || obj.Object["type"] == "helm.sh/release.v1" {
			continue
		}
		id.UIDs[name] = obj.GetUID()
		if obj.GetKind() == "Secret" {
			id.Secrets[name] = obj.Object["data"]
		} else if template, has, _ := unstructured.NestedMap(obj.Object, "spec", "template"); has {
			id.Pods[name] = template
		}
	}
	return id
}

// edits changes, for each kind, a field that matters. Any other kind gets another label.
var edits = map[string]string{
	"Deployment":                     `{"op":"replace","path":"/spec/template/spec/containers/0/image","value":"edited"}`,
	"StatefulSet":                    `{"op":"replace","path":"/spec/replicas","value":0}`,
	"Service":                        `{"op":"replace","path":"/spec/selector","value":{"edited":"yes"}}`,
	"Role":                           `{"op":"remove","path":"/rules"}`,
	"ClusterRole":                    `{"op":"remove","path":"/rules"}`,
	"RoleBinding":                    `{"op":"remove","path":"/subjects"}`,
	"ClusterRoleBinding":             `{"op":"remove","path":"/subjects"}`,
	"Secret":                         `{"op":"remove","path":"/data"}`,
	"Ingress":                        `{"op":"remove","path":"/spec/tls"}`,
	"ValidatingWebhookConfiguration": `{"op":"replace","path":"/webhooks/0/failurePolicy","value":"Ignore"}`,
	"MutatingWebhookConfiguration":   `{"op":"replace","path":"/webhooks/0/failurePolicy","value":"Ignore"}`,
	"CustomResourceDefinition":       `{"op":"remove","path":"/spec/names/categories"}`,
}

func content(obj *unstructured.Unstructured) map[string]any {
	fields := runtime.DeepCopyJSON(obj.Object)
	delete(fields, "status")
	fields["metadata"] = obj.GetLabels()
	return fields
}

func (p *published) wantRepairs() {
	live, edited := p.live(), map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(live)) {
		obj := live[name]
		if edited[obj.GetKind()] {
			continue
		}
		edited[obj.GetKind()] = true
		edit, before := edits[obj.GetKind()], content(obj)
		if edit == "" {
			edit = `{"op":"replace","path":"/metadata/labels/app.kubernetes.io~1managed-by","value":"edited"}`
		}
		p.Must(p.Client.Patch(p.T.Context(), obj, client.RawPatch(types.JSONPatchType, []byte("["+edit+"]")), client.FieldOwner("other")))
		if cmp.Equal(before, content(obj)) {
			p.T.Fatalf("the edit of %s changes nothing", name)
		}
		p.Await(name+" is repaired", func(context.Context) error {
			if diff := cmp.Diff(before, content(harness.Read(p.Fixture, obj))); diff != "" {
				return fmt.Errorf("%s", diff)
			}
			return nil
		})
	}
	p.AwaitReady(p.app)
	p.T.Logf("an edit was repaired for %d kinds: %v", len(edited), slices.Sorted(maps.Keys(edited)))
}

var harborLeaves = map[string]int{"PersistentVolumeClaim": 5, "Secret": 1}

func TestPublishedCharts(t *testing.T) {
	for _, c := range []struct {
		name, values string
		hookJobs     int
		left         map[string]int
	}{
		{name: "podinfo"},
		{name: "ingress-nginx", hookJobs: 2},
		{name: "cert-manager", values: "crds: {enabled: true}", hookJobs: 1, left: map[string]int{"CustomResourceDefinition": 6}},
		{name: "harbor", left: harborLeaves},
	} {
		t.Run(c.name, func(t *testing.T) {
			p := newPublished(t, c.name, c.values)
			p.install()
			sent := p.Proxy.Reset()
			equal(t, "the Jobs of hooks", c.hookJobs, len(slices.DeleteFunc(describe(sent.For("jobs")), func(w string) bool { return !strings.HasPrefix(w, "create") })))
			t.Logf("Ready with %d objects, after %d requests, %d of them writes", len(p.live()), len(sent.Counted()), len(sent.Writes()))
			p.wantSilence()
			p.wantRepairs()
			equal(t, "writes of the record or of hooks in the repairs", nil, slices.DeleteFunc(p.writes(), func(w string) bool { return strings.HasPrefix(w, "apply") }))
			p.wantSilence()
			p.uninstall()
			p.wantLeft(c.left)
			equal(t, "logged errors", nil, p.Errors())
		})
	}
}

const unrelated = "expose: {ingress: {annotations: {unrelated: change}}}"

func TestPublishedHarborKeepsItsSecrets(t *testing.T) {
	p := newPublished(t, "harbor", "")
	p.install()
	before := p.identity()
	p.wantSilence()
	p.set("yaml", unrelated)
	p.AwaitReady(p.app)
	p.wantWrites("patch "+recordName, "apply web-harbor-ingress")
	p.wantSilence()
	equal(t, "after a restart and an unrelated change", before, p.identity())

	p.Stop()
	p.Edit(p.app, func() { p.app.Annotations, p.app.Finalizers = nil, nil })
	p.AwaitPass(p.Start)
	p.Settle()
	equal(t, "after kubectl replace", before, p.identity())

	p.uninstall(client.PropagationPolicy(metav1.DeletePropagationOrphan))
	p.recreate()
	p.AwaitReady(p.app)
	equal(t, "after --cascade=orphan and a new primary", before, p.identity())

	backup := asRestored(harness.Read(p.Fixture, p.secret(recordName)))
	restored := asRestored(p.app)
	p.uninstall()
	p.wantLeft(harborLeaves)
	p.recreate()
	p.AwaitReady(p.app)
	equal(t, "the Secrets after a deletion and a new primary", before.Secrets, p.identity().Secrets)

	p.uninstall()
	p.Delete(p.secret(recordName))
	p.app = restored
	p.Create(p.app)
	p.AwaitUnready(p.app, "has vanished")
	p.Create(backup)
	p.AwaitReady(p.app)
	equal(t, "the Secrets after a restore", before.Secrets, p.identity().Secrets)
	p.uninstall()
	t.Logf("%d Secrets, %d pod templates and %d UIDs held", len(before.Secrets), len(before.Pods), len(before.UIDs))
}

// helm runs the real program, which is told of this cluster and of no other.
func (p *published) helm(args ...string) error {
	home := p.T.TempDir()
	cmd := exec.CommandContext(p.T.Context(), "helm", append(args, "--kubeconfig", p.Cluster.Kubeconfig, "--namespace", p.Namespace)...)
	cmd.Env = []string{"HOME=" + home, "PATH=" + os.Getenv("PATH")}
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("helm %v: %w: %s", args, err, out)
	}
	return nil
}

// wantPlanToKeep checks that the plan of a takeover shows no change of a Secret's value or of a pod, and no such value.
func (p *published) wantPlanToKeep(id identity) {
	out := command(p.T, p.chart, "plan -f - -n "+p.Namespace+" --kubeconfig "+p.Cluster.Kubeconfig, 1, "sh.helm.release.v1.web.v1")
	unwanted := []string{"[hidden, changed]", "checksum/"}
	for _, data := range id.Secrets {
		values, _ := data.(map[string]any)
		for _, value := range values {
			if value != "" {
				unwanted = append(unwanted, value.(string))
			}
		}
	}
	for _, text := range unwanted {
		if strings.Contains(out, text) {
			p.T.Errorf("the plan has %q:\n%s", text, out)
		}
	}
}

func TestPublishedHarborIsTakenOverAndHandedBack(t *testing.T) {
	for _, revision := range []int{1, 2} {
		t.Run(fmt.Sprint("revision ", revision), func(t *testing.T) {
			p := newPublished(t, "harbor", "")
			for range revision {
				p.Must(p.helm("upgrade", "--install", "web", p.folder, "--wait"))
			}
			before := p.identity()
			p.chart.Adopt = true
			p.wantPlanToKeep(before)
			p.install()
			equal(t, "after the takeover", before, p.identity())
			if record := string(harness.Read(p.Fixture, p.secret(recordName)).Data["release"]); !strings.Contains(record, fmt.Sprintf(`"revision":%d,`, revision)) {
				t.Error("the takeover was taken for an upgrade")
			}
			if err := p.helm("uninstall", "web"); err == nil || !strings.Contains(err.Error(), "not found") {
				t.Errorf("helm uninstall gave %v; want it to find nothing", err)
			}
			p.wantSilence()
			p.set("yaml", unrelated)
			p.AwaitReady(p.app)
			equal(t, "after an unrelated change", before, p.identity())
			t.Logf("%d UIDs, %d Secrets and %d pod templates were kept", len(before.UIDs), len(before.Secrets), len(before.Pods))

			// The way back, as docs/helm.md has it.
			p.uninstall(client.PropagationPolicy(metav1.DeletePropagationOrphan))
			for i := 1; i <= revision; i++ {
				p.Must(p.Patch(p.helmSecret(i), `{"metadata":{"labels":{"owner":"helm"}}}`))
			}
			p.Must(p.helm("upgrade", "web", p.folder, "--take-ownership", "--force-conflicts", "--wait"))
			after := p.identity()
			for name, uid := range before.UIDs {
				if !strings.HasPrefix(name, "Pod ") && after.UIDs[name] != uid {
					t.Errorf("%s has not survived the way back", name)
				}
			}
			password := func(id identity) any { return id.Secrets["Secret web-harbor-core"].(map[string]any)["secret"] }
			equal(t, "a password that the chart looks up", password(before), password(after))

			p.recreate()
			p.AwaitReady(p.app)
			equal(t, "after a second takeover", after.Secrets, p.identity().Secrets)
			equal(t, "after a second takeover", after.Pods, p.identity().Pods)
			p.uninstall()
			p.wantLeft(map[string]int{"PersistentVolumeClaim": 5, "Secret": revision + 2})
		})
	}
}

func TestPublishedIngressIsTakenOverWithNoHook(t *testing.T) {
	p := newPublished(t, "ingress-nginx", "")
	p.Must(p.helm("install", "web", p.folder))
	p.chart.Adopt = true
	p.install()
	equal(t, "writes of Jobs", nil, p.Proxy.Requests().For("jobs").Writes())
	p.uninstall()
	p.wantLeft(map[string]int{"Secret": 1})
}

func TestPublishedChartDropsOneKindAndAddsAnother(t *testing.T) {
	p := newPublished(t, "podinfo", "")
	p.install()
	next := fstest.MapFS{"templates/limits.yaml": {Data: []byte("apiVersion: v1\nkind: LimitRange\nmetadata: {name: limits}\nspec: {limits: [{type: Pod, max: {cpu: '64'}}]}\n")}}
	p.Must(fs.WalkDir(p.chart.Source, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && name != "templates/service.yaml" {
			next[name] = &fstest.MapFile{}
			next[name].Data, err = fs.ReadFile(p.chart.Source, name)
		}
		return err
	}))
	next["Chart.yaml"].Data = regexp.MustCompile(`(?m)^version: .*`).ReplaceAll(next["Chart.yaml"].Data, []byte("version: 99.0.0"))
	p.chart.Source = next
	p.Restart()
	p.AwaitGone(&corev1.Service{ObjectMeta: p.Meta("web-podinfo")})
	p.AwaitReady(p.app)
	p.wantWrites("patch "+recordName, "apply limits", "apply web-podinfo", "delete web-podinfo")
	p.wantSilence()
	p.uninstall()
	p.wantLeft(nil)
}
