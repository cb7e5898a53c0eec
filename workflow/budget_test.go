package workflow_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/workflow"
	"github.com/espalier/espalier/workflow/workflowtest"
)

var historiesFlag = flag.Int("histories", 4, "how many seeded histories each property of a budget is tried on")

// history is a run of random edits, failures and restarts. A ConfigMap stands for a workload: it is ready
// once the history has started it with the text that it has now, which it never does for a bad one.
type history struct {
	t       *testing.T
	store   client.WithWatch
	w       *workflow.Workflow[*testApp]
	options []workflow.SetupOption
	r       *workflow.Reconciler[*testApp]
	// judge sees each update and deletion of a ConfigMap, before it is made.
	judge func(name string)

	mu      sync.Mutex // one write at a time, with its verdict
	dice    *rand.Rand
	faults  *rand.Rand // nil while all is calm
	journal []string
}

func eachHistory(t *testing.T, run func(*history, int)) {
	for seed := range *historiesFlag {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			h := &history{t: t, store: workflowtest.NewFakeClient(smallScheme()), dice: rand.New(rand.NewPCG(uint64(seed), 1))}
			if run(h, 1+seed%2); t.Failed() {
				t.Log(strings.Join(h.journal, "\n"))
			}
		})
	}
}

func (h *history) note(format string, args ...any) {
	h.journal = append(h.journal, fmt.Sprintf(format, args...))
}

func (h *history) pick(from ...string) string { return from[h.dice.IntN(len(from))] }

func isUp(c *corev1.ConfigMap) bool { return c.Labels["up"] == c.Data["text"] }

func onceUp(_ *dependent.Scope, _ *testApp, c *corev1.ConfigMap) error {
	if !isUp(c) {
		return dependent.Wait("it is starting")
	}
	return nil
}

func (h *history) objects() map[string]*corev1.ConfigMap {
	var list corev1.ConfigMapList
	harness.Must(h.t, h.store.List(h.t.Context(), &list))
	all := map[string]*corev1.ConfigMap{}
	for i, c := range list.Items {
		all[c.Name] = &list.Items[i]
	}
	return all
}

// start starts the workloads, each with a chance of one in n.
func (h *history) start(n int) {
	all := h.objects()
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if c := all[name]; !isUp(c) && c.Data["text"] != "bad" && h.dice.IntN(n) == 0 {
			c.Labels["up"] = c.Data["text"]
			harness.Must(h.t, h.store.Update(h.t.Context(), c))
		}
	}
}

// write may fail before or after it takes effect.
func (h *history) write(verb string, obj client.Object, do func() error) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	roll := 9
	if h.faults != nil {
		roll = h.faults.IntN(12)
	}
	if roll == 0 {
		return errors.New("injected")
	}
	h.note("  %s %s", verb, obj.GetName())
	if _, primary := obj.(*testApp); !primary && h.objects()[obj.GetName()] != nil {
		h.judge(obj.GetName())
	}
	if err := do(); roll != 1 {
		return err
	}
	return errors.New("injected")
}

func (h *history) restart() {
	var err error
	h.note("restart")
	h.r, err = h.w.ForClient(interceptor.NewClient(h.store, interceptor.Funcs{
		Patch: func(ctx context.Context, c client.WithWatch, obj client.Object, patch client.Patch, options ...client.PatchOption) error {
			return h.write("write", obj, func() error { return c.Patch(ctx, obj, patch, options...) })
		},
		Delete: func(ctx context.Context, c client.WithWatch, obj client.Object, options ...client.DeleteOption) error {
			return h.write("delete", obj, func() error { return c.Delete(ctx, obj, options...) })
		},
		SubResourceUpdate: func(ctx context.Context, c client.Client, name string, obj client.Object, options ...client.SubResourceUpdateOption) error {
			return h.write("report", obj, func() error { return c.SubResource(name).Update(ctx, obj, options...) })
		},
	}), h.options...)
	harness.Must(h.t, err)
}

func appKey(name string) client.ObjectKey { return client.ObjectKey{Namespace: "ns", Name: name} }

func (h *history) pass(name string) {
	h.note("pass for %s", name)
	if _, err := h.r.Reconcile(h.t.Context(), reconcile.Request{NamespacedName: appKey(name)}); h.faults == nil {
		harness.Must(h.t, err)
	}
}

func (h *history) app(name string) *testApp {
	app := &testApp{}
	harness.Must(h.t, h.store.Get(h.t.Context(), appKey(name), app))
	return app
}

func (h *history) create(name string) {
	harness.Must(h.t, h.store.Create(h.t.Context(), &testApp{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name}}))
}

func (h *history) edit(name string, change func(*testApp)) {
	app := h.app(name)
	change(app)
	harness.Must(h.t, h.store.Update(h.t.Context(), app))
}

// settle ends the faults, and runs passes until the Apps are at rest with exactly these objects.
func (h *history) settle(apps []string, want map[string]string) {
	h.faults = nil
	var got map[string]string
	for range 40 {
		busy := false
		for _, name := range apps {
			h.pass(name)
			app := h.app(name)
			busy = busy || !meta.IsStatusConditionTrue(app.Status.Conditions, "Ready") || app.Annotations["state.espalier.dev/test"] != "" ||
				meta.FindStatusCondition(app.Status.Conditions, "RolloutPending") != nil
		}
		got = map[string]string{}
		for name, c := range h.objects() {
			got[name] = c.Data["text"]
		}
		if h.start(1); !busy && maps.Equal(got, want) {
			return
		}
	}
	h.t.Errorf("it does not come to rest: the objects are %v, want %v", got, want)
}

func TestNoHistoryExceedsTheBudgetOfAnEach(t *testing.T) {
	eachHistory(t, func(h *history, atOnce int) {
		keys, draining, full, paced := []string{"a", "b", "c", "d", "e"}, map[string]bool{}, map[string]bool{}, 0
		h.judge = func(name string) {
			all, own := h.objects(), name[:1]
			broken := func(key string) bool {
				return all[key] != nil && !isUp(all[key]) || all[key] == nil && all[key+"-config"] != nil
			}
			others := slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return key == own || !broken(key) && !draining[key] })
			if paced++; !broken(own) && len(others) >= atOnce {
				h.t.Errorf("%s is changed while %v are unready or being removed", name, others)
			}
		}
		p, b := &pools{}, workflow.New[*testApp]("test")
		p.declare(atOnce)
		p.Nodes.Ready = onceUp
		p.Nodes.BeforeRemove = func(_ *dependent.Scope, app *testApp, _ *corev1.ConfigMap) error {
			h.mu.Lock()
			defer h.mu.Unlock()
			key := p.KeyOf(app)
			h.note("  drain %s", key)
			h.judge(key)
			if draining[key] = full[key]; full[key] {
				return dependent.Wait("it has data")
			}
			return nil
		}
		p.addTo(b)
		h.w, _ = b.Build()
		h.create("app")
		h.restart()
		list := func(images ...string) (want map[string]string) {
			var texts []string
			want = map[string]string{}
			image := h.pick(images...)
			for _, i := range h.dice.Perm(len(keys))[:2+h.dice.IntN(len(keys)-1)] {
				texts, want[keys[i]], want[keys[i]+"-config"] = append(texts, keys[i]+"="+image), image, image
				delete(draining, keys[i])
			}
			h.note("list %v", texts)
			h.edit("app", func(app *testApp) { app.Spec.Values = map[string]string{"pools": strings.Join(texts, " ")} })
			return want
		}
		h.settle([]string{"app"}, list("1"))

		h.faults = rand.New(rand.NewPCG(h.dice.Uint64(), 0))
		for range 40 {
			switch roll := h.dice.IntN(10); {
			case roll < 3:
				list("1", "2", "3", "bad")
			case roll < 5:
				clear(draining) // nothing in the cluster shows that
				h.restart()
			case roll < 6:
				full[h.pick(keys...)] = h.dice.IntN(2) == 0
			}
			h.start(1 + h.dice.IntN(3))
			h.pass("app")
		}
		clear(full)
		if h.settle([]string{"app"}, list("4")); paced == 0 {
			h.t.Error("nothing was changed")
		}
	})
}

func TestNoHistoryExceedsTheBudgetOfARolloutOrLosesASlot(t *testing.T) {
	eachHistory(t, func(h *history, atOnce int) {
		apps, build, edited, rolled := []string{"a", "b", "c", "d", "e"}, "1", map[string]bool{}, 0
		holders := func() []string {
			return slices.DeleteFunc(slices.Clone(apps), func(name string) bool {
				return !strings.Contains(h.app(name).Annotations["state.espalier.dev/test"], `"/rollout"`)
			})
		}
		h.judge = func(name string) {
			if owner := name[:len(name)-1]; isUp(h.objects()[name]) && !edited[owner] {
				if rolled++; !slices.Contains(holders(), owner) {
					h.t.Errorf("%s is changed with no slot", name)
				}
			}
		}
		b := workflow.New[*testApp]("test")
		object := func(suffix string) *configMapObject {
			return &configMapObject{Ready: onceUp, Desired: func(_ *dependent.Scope, app *testApp) (*corev1.ConfigMap, error) {
				return textMap(app.Name+suffix, build), nil
			}}
		}
		first := object("1")
		b.Add("First", first)
		b.Add("Second", object("2")).DependsOn(first)
		h.w, _ = b.Build()
		h.options = []workflow.SetupOption{workflow.Rollout(workflow.RolloutOptions[*testApp]{AtOnce: atOnce})}
		everywhere := func() map[string]string {
			want := map[string]string{}
			for _, name := range apps {
				want[name+"1"], want[name+"2"] = build, build
			}
			return want
		}
		// No pass sees the old App go.
		replace := func(old string, step int) string {
			h.note("replace %s", old)
			for _, obj := range []client.Object{h.app(old), textMap(old+"1", ""), textMap(old+"2", "")} {
				obj.SetNamespace("ns")
				harness.Must(h.t, client.IgnoreNotFound(h.store.Delete(h.t.Context(), obj)))
			}
			name := fmt.Sprint(old[:1], step, "-")
			apps[slices.Index(apps, old)], edited[name] = name, true
			h.create(name)
			return name
		}
		for _, name := range apps {
			h.create(name)
		}
		h.restart()
		h.settle(apps, everywhere())

		h.faults = rand.New(rand.NewPCG(h.dice.Uint64(), 0))
		for step := range 100 {
			name := h.pick(apps...)
			switch roll := h.dice.IntN(24); roll {
			case 0, 1:
				build = h.pick("2", "3", "bad")
				fallthrough
			case 2:
				h.restart()
			case 3:
				h.note("edit %s", name)
				h.edit(name, func(app *testApp) { app.Spec.Replicas = int32(step) + 1 })
				edited[name] = true
			case 4:
				h.edit(name, func(app *testApp) {
					metav1.SetMetaDataAnnotation(&app.ObjectMeta, "espalier.dev/paused", h.pick("true", "", ""))
				})
			case 5, 6:
				name = replace(append(holders(), name)[0], step)
			}
			h.start(1 + h.dice.IntN(3))
			h.pass(name)
			app := h.app(name)
			if ready := meta.FindStatusCondition(app.Status.Conditions, "Ready"); ready != nil && ready.Reason == "Converged" && ready.ObservedGeneration == app.Generation {
				delete(edited, name)
			}
			if holders := holders(); len(holders) > atOnce {
				h.t.Errorf("%v have slots", holders)
			}
		}
		for _, name := range apps {
			h.edit(name, func(app *testApp) { delete(app.Annotations, "espalier.dev/paused") })
		}
		build = "4"
		h.restart()
		for _, name := range apps {
			h.pass(name)
		}
		for _, name := range holders() {
			replace(name, 100)
		}
		if h.settle(apps, everywhere()); rolled == 0 {
			h.t.Error("nothing was rolled out")
		}
	})
}
