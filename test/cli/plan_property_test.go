package cli_test

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	gocmp "github.com/google/go-cmp/cmp"
	"go.yaml.in/yaml/v3"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
)

const historySteps = 30

var seeds = flag.Uint64("seeds", 6, "How many random histories to compare with their plans.")

func TestAPlanEqualsTheWritesOfTheNextPass(t *testing.T) {
	t.Parallel()
	still.Get(t)
	var seen sync.Map
	var ran uint64
	t.Cleanup(func() {
		if ran < *seeds {
			return // one seed is being looked at
		}
		for _, what := range []string{"Created", "Updated", "Deleted", "recreation", "retention", "deletion", "Blocked", "Failed", "Removing", "Held"} {
			if _, met := seen.Load(what); !met {
				t.Errorf("no history had this: %s", what)
			}
		}
	})
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			ran++
			h := newHistory(newSite(t, still), seed, &seen)
			for range historySteps {
				h.compare()
				for range h.IntN(4) {
					h.change()
				}
			}
		})
	}
}

// history is a random graph, and a primary to which random things happen.
type history struct {
	*site
	*rand.Rand
	seen       *sync.Map
	graphSeed  uint64
	size       int
	dropped    int // the dependent that has left the code, or -1
	client     client.Client
	clock      *clocktesting.FakePassiveClock
	reconciler *workflow.Reconciler[*app]
	primary    *app
}

func newHistory(s *site, seed uint64, seen *sync.Map) *history {
	h := &history{site: s, Rand: rand.New(rand.NewPCG(seed, 1)), seen: seen, graphSeed: seed, dropped: -1}
	var err error
	h.client, err = client.New(s.Proxy.Config(), client.Options{Scheme: scheme})
	s.Must(err)
	h.size, h.clock = 3+h.IntN(4), clocktesting.NewFakePassiveClock(time.Now())
	h.primary = s.create("p", nil)
	h.restart()
	return h
}

var ownedKinds = []schema.GroupVersionKind{
	corev1.SchemeGroupVersion.WithKind("ConfigMap"), corev1.SchemeGroupVersion.WithKind("Secret"),
	appsv1.SchemeGroupVersion.WithKind("Deployment"), appsv1.SchemeGroupVersion.WithKind("StatefulSet"),
}

// restart builds the same graph again, less any dropped dependent.
func (h *history) restart() {
	options := []workflow.Option{workflow.Retired(&corev1.ConfigMap{}, &corev1.Secret{}, &appsv1.Deployment{}, &appsv1.StatefulSet{})}
	if h.graphSeed%2 == 0 {
		options = append(options, workflow.OrderedDeletion())
	}
	b := workflow.New[*app]("random", options...)
	var all []dependent.Dependent[*app]
	for i := range h.size {
		r := rand.New(rand.NewPCG(h.graphSeed, uint64(i)+2))
		if i == h.dropped {
			continue
		}
		name, kind := "n"+strconv.Itoa(i), ownedKinds[r.IntN(len(ownedKinds))]
		var parents []*dependent.Set[*app, *unstructured.Unstructured]
		var d dependent.Dependent[*app]
		set := newRandomSet(name, kind, r, &parents)
		if d = set; r.IntN(3) > 0 {
			d = asObject(set)
		}
		node := b.Add(name, d)
		for _, other := range all {
			if edge := r.IntN(8); edge < 3 {
				[]func(...dependent.Dependent[*app]) *workflow.Node[*app]{node.DependsOn, node.Uses, node.After}[edge](other)
				if parent, is := other.(*dependent.Set[*app, *unstructured.Unstructured]); is {
					parents = append(parents, parent)
				}
			}
		}
		all = append(all, d)
	}
	var err error
	h.w, err = b.Build()
	h.Must(err)
	h.reconciler, err = h.w.ForClient(h.client, workflow.Clock(h.clock), workflow.ReapplyEvery(1000*time.Hour))
	h.Must(err)
}

// newRandomSet returns a dependent that the values "NAME.off", "NAME.name" and so on steer.
func newRandomSet(name string, kind schema.GroupVersionKind, r *rand.Rand, parents *[]*dependent.Set[*app, *unstructured.Unstructured]) *dependent.Set[*app, *unstructured.Unstructured] {
	value := func(a *app, key string) string { return a.Spec.Values[name+"."+key] }
	set := &dependent.Set[*app, *unstructured.Unstructured]{
		Kind: kind, Recreate: r.IntN(4) > 0,
		When: func(a *app) (bool, error) { return value(a, "off") != "1", nil },
		Hold: func(a *app) (bool, error) { return value(a, "hold") == "1", nil },
	}
	if r.IntN(3) == 0 {
		set.Retain = func(a *app) bool { return value(a, "retain") != "1" }
	}
	set.Desired = func(s *scope, a *app) (objects []*unstructured.Unstructured, _ error) {
		text := "text" + value(a, "text")
		for _, parent := range *parents {
			live, _ := parent.Lookup(s)
			for _, obj := range live {
				text += "-" + dependent.Hash(obj.GetName(), obj.GetAnnotations()["text"])[:4]
			}
		}
		count, _ := strconv.Atoi(cmp.Or(value(a, "count"), "2"))
		for i := range 1 + count {
			objects = append(objects, randomObject(kind, fmt.Sprint(name, "-", value(a, "name"), i), text, "fixed"+value(a, "fixed")))
		}
		return objects, nil
	}
	return set
}

func asObject(set *dependent.Set[*app, *unstructured.Unstructured]) *object[*unstructured.Unstructured] {
	return &object[*unstructured.Unstructured]{
		Kind: set.Kind, Recreate: set.Recreate, When: set.When, Hold: set.Hold, Retain: set.Retain,
		Desired: func(s *scope, a *app) (*unstructured.Unstructured, error) {
			objects, err := set.Desired(s, a)
			return objects[0], err
		},
	}
}

// randomObject has text in a field that can change, and fixed in one that cannot.
func randomObject(kind schema.GroupVersionKind, name, text, fixed string) *unstructured.Unstructured {
	body := map[string]string{
		"ConfigMap": `{data: {key: %[1]s}}`,
		"Secret":    `{type: %[2]s, stringData: {key: secret-%[1]s}}`,
	}[kind.Kind]
	obj := &unstructured.Unstructured{}
	if err := yaml.Unmarshal(fmt.Appendf(nil, cmp.Or(body, `{spec: {selector: {matchLabels: {app: %[2]s}},
  template: {metadata: {labels: {app: %[2]s}}, spec: {containers: [{name: main, image: %[1]s}]}}}}`), text, fixed), &obj.Object); err != nil {
		panic(err)
	}
	obj.SetGroupVersionKind(kind)
	obj.SetName(name)
	obj.SetAnnotations(map[string]string{"text": text})
	return obj
}

func (h *history) objects() map[string]*unstructured.Unstructured {
	objects := map[string]*unstructured.Unstructured{}
	for _, kind := range ownedKinds {
		list := &unstructured.UnstructuredList{}
		list.SetGroupVersionKind(kind)
		h.Must(h.Client.List(h.T.Context(), list, client.InNamespace(h.Namespace), client.HasLabels{"espalier.dev/workflow"}))
		for i, obj := range list.Items {
			objects[strings.ToLower(kind.Kind)+"s/"+obj.GetName()] = &list.Items[i]
		}
	}
	return objects
}

func (h *history) patch(obj client.Object, patch string) {
	h.Must(client.IgnoreNotFound(h.Client.Patch(h.T.Context(), obj, client.RawPatch(types.MergePatchType, []byte(patch)), client.FieldOwner("other"))))
}

// change does one thing that users, other controllers or a new release might.
func (h *history) change() {
	ctx, objects := h.T.Context(), h.objects()
	var one *unstructured.Unstructured
	if names := slices.Sorted(maps.Keys(objects)); len(names) > 0 {
		one = objects[names[h.IntN(len(names))]]
	}
	switch roll := h.IntN(40); {
	case roll < 18 || one == nil:
		keys := []string{"text", "text", "name", "name", "fixed", "fixed", "off", "off", "count", "retain", "hold"}
		patch := fmt.Sprintf(`{"spec":{"values":{"n%d.%s":"%d"}}}`, h.IntN(h.size), keys[h.IntN(len(keys))], h.IntN(3))
		h.T.Log("edit", patch)
		h.patch(h.primary, patch)
	case roll < 21:
		h.T.Log("drift", one.GetName())
		h.patch(one, `{"metadata":{"annotations":{"text":"drifted"}}}`)
	case roll < 23:
		h.T.Log("delete", one.GetName())
		h.Must(h.Client.Delete(ctx, one))
	case roll < 25 && one.GetDeletionTimestamp() == nil:
		h.T.Log("hold back", one.GetName())
		h.patch(one, `{"metadata":{"finalizers":["example.com/slow"]}}`)
	case roll < 36:
		h.T.Log("the controllers catch up")
		h.catchUp(objects)
	case roll < 38:
		h.dropped = h.IntN(h.size+1) - 1
		h.T.Log("a release without", h.dropped)
		h.restart()
	default:
		h.T.Log("delete the primary")
		h.Must(client.IgnoreNotFound(h.Client.Delete(ctx, h.primary)))
	}
}

// catchUp finishes deletions, collects garbage and makes workloads ready.
func (h *history) catchUp(objects map[string]*unstructured.Unstructured) {
	for _, obj := range objects {
		switch owner := metav1.GetControllerOf(obj); {
		case obj.GetDeletionTimestamp() != nil:
			h.patch(obj, `{"metadata":{"finalizers":null}}`)
		case owner != nil && owner.UID != h.primary.UID:
			h.Must(h.Client.Delete(h.T.Context(), obj))
		case obj.GetAPIVersion() == "apps/v1":
			h.Must(h.Client.Status().Patch(h.T.Context(), obj, client.RawPatch(types.MergePatchType, fmt.Appendf(nil,
				`{"status":{"observedGeneration":%d,"replicas":1,"readyReplicas":1,"currentReplicas":1,"updatedReplicas":1,"availableReplicas":1,
				"conditions":[{"type":"Available","status":"True"},{"type":"Progressing","status":"True","reason":"NewReplicaSetAvailable"}]}}`, obj.GetGeneration()))))
		}
	}
}

// compare plans, runs a pass, and checks the plan against what the server saw.
func (h *history) compare() {
	t, ctx := h.T, h.T.Context()
	stored := &app{}
	if err := h.Client.Get(ctx, client.ObjectKeyFromObject(h.primary), stored); client.IgnoreNotFound(err) != nil {
		t.Fatal(err)
	} else if err != nil {
		stored = harness.Create(t, h.Cluster, &app{ObjectMeta: h.Meta("p"), Spec: workload.AppSpec{Values: h.primary.Spec.Values}})
	}
	h.primary = stored
	h.clock.SetTime(h.clock.Now().Add(time.Hour)) // past every backoff
	before := h.objects()

	h.Proxy.Reset()
	plan, err := h.w.Plan(ctx, h.client, stored)
	harness.Must(t, err)
	if writes := h.Proxy.Reset().Writes(); len(writes) > 0 {
		t.Fatalf("the plan wrote:\n%v", writes)
	}
	result, err := h.reconciler.Run(ctx, stored)
	harness.Must(t, err)
	requests, after := h.Proxy.Reset(), h.objects()

	var planned []string
	for _, o := range plan.Outcomes {
		h.seen.Store(string(o.State), true)
		if did := result.Of(o.Name); o.State != did.State {
			t.Errorf("%s was planned to be %s (%s), and is %s (%s)", o.Name, o.State, o.Reason, did.State, did.Reason)
		}
		for _, c := range o.Changes {
			id := strings.ToLower(c.Kind.Kind) + "s/" + c.Key.Name
			planned = append(planned, string(c.Action)+" "+id)
			h.checkDiff(c, before[id], after[id])
			for what, met := range map[string]bool{string(c.Action): true, "recreation": c.Recreate, "deletion": stored.DeletionTimestamp != nil} {
				if met {
					h.seen.Store(what, true)
				}
			}
		}
		if o.Reason == "retained" {
			h.seen.Store("retention", true)
		}
	}
	slices.Sort(planned)
	if diff := gocmp.Diff(slices.Compact(planned), acceptedWrites(requests)); diff != "" || t.Failed() {
		t.Fatalf("(-planned +written)\n%s\nplan: %s\npass: %s\n%v", diff, plan.Message(), result.Message(), requests)
	}
}

func acceptedWrites(requests proxy.Requests) (writes []string) {
	for _, r := range requests.Writes() {
		action := workflow.Updated
		switch {
		case r.Resource == "applications" || r.Code >= http.StatusMultipleChoices:
			continue
		case r.Verb == "delete":
			action = workflow.Deleted
		case r.Code == http.StatusCreated:
			action = workflow.Created
		}
		writes = append(writes, string(action)+" "+r.Resource+"/"+r.Name)
	}
	slices.Sort(writes)
	return slices.Compact(writes)
}

// checkDiff wants each line that a diff removes in the old object, and each that it adds in the new.
func (h *history) checkDiff(c workflow.Change, before, after *unstructured.Unstructured) {
	if strings.Contains(c.Diff, "secret-") || strings.Contains(c.Diff, "c2VjcmV0") {
		h.T.Errorf("%s shows a Secret's value:\n%s", c, c.Diff)
	}
	if before != nil && after != nil && c.Action == workflow.Updated && before.GetAnnotations()["text"] != after.GetAnnotations()["text"] &&
		!strings.Contains(c.Diff, "+    text: "+after.GetAnnotations()["text"]+"\n") {
		h.T.Errorf("the diff of %s lacks the new text:\n%s", c, c.Diff)
	}
	for sign, obj := range map[string]*unstructured.Unstructured{"-": before, "+": after} {
		if sign == "+" && (obj == nil || obj.GetDeletionTimestamp() != nil) {
			continue // its successor comes in a later pass
		}
		var content map[string]any
		if obj != nil {
			content = obj.Object
		}
		text, err := yaml.Marshal(content)
		h.Must(err)
		for line := range strings.Lines(c.Diff) {
			if line, is := strings.CutPrefix(line, sign); is && !strings.Contains(line, "[hidden") && !strings.Contains(string(text), strings.TrimLeft(line, " -")) {
				h.T.Errorf("the diff of %s has %q, but the object is\n%s", c, sign+line, text)
			}
		}
	}
}
