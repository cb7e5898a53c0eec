package matching

import (
	"errors"
	"testing"

	"github.com/google/go-cmp/cmp"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/apply"
	"github.com/espalier/espalier/matcher"
	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/test/harness"
)

// bench drives the writer by hand, for orders of events that a manager would not hold still for.
type bench struct {
	writer apply.Writer
	*harness.Fixture
	obj *unstructured.Unstructured
}

func newBench(t *testing.T, baseName string) *bench {
	t.Parallel()
	c := shared.Get(t)
	b := &bench{Fixture: harness.New(t, c), obj: base(t, baseName)}
	b.obj.SetNamespace(b.Namespace)
	proxied, err := client.New(b.Proxy.Config(), client.Options{Scheme: scheme, Mapper: c.Client.RESTMapper()})
	harness.Must(t, err)
	b.writer = apply.Writer{Client: proxied, Reader: proxied, Manager: "us", New: func() client.Object { return empty(b.obj) }}
	return b
}

func base(t *testing.T, name string) *unstructured.Unstructured {
	bases, _ := loadCases(t)
	bases[name].SetName("subject")
	return bases[name]
}

func (b *bench) desired(patch string, initialOnly ...string) *matcher.Desired {
	content, err := matcher.Normalize(patched(b.T, b.obj, patch), b.obj.GroupVersionKind())
	b.Must(err)
	d, err := matcher.New(content, initialOnly...)
	b.Must(err)
	return d
}

func (b *bench) create(d *matcher.Desired) client.Object {
	written, err := b.writer.Create(b.T.Context(), d)
	b.Must(err)
	return written.Object
}

func (b *bench) live() *unstructured.Unstructured {
	obj := empty(b.obj)
	b.Must(b.Client.Get(b.T.Context(), client.ObjectKeyFromObject(b.obj), obj))
	return obj
}

func (b *bench) matches(d *matcher.Desired) bool {
	verdict, err := d.Compare(b.live(), "us", matcher.Record{})
	b.Must(err)
	return verdict.Matches() && !b.writer.NeedsTakeover(b.live())
}

func (b *bench) sent(want int) {
	b.T.Helper()
	if got := b.Proxy.Reset().Counted(); len(got) != want {
		b.T.Errorf("want %d requests, got:\n%s", want, got)
	}
}

func TestWriterKnowsWhenItIsStale(t *testing.T) {
	b := newBench(t, "configmap")
	d := b.desired("")
	stale := func(what string, err error) {
		t.Helper()
		if !errors.Is(err, apply.ErrStale) {
			t.Errorf("%s: %v", what, err)
		}
		b.sent(1)
	}
	first := b.create(d)
	b.sent(1)
	_, err := b.writer.Create(t.Context(), d)
	stale("it exists", err)

	harness.Must(t, b.Client.Update(t.Context(), patched(t, b.live(), `[{"op":"add","path":"/data/c","value":"3"}]`)))
	_, err = b.writer.Update(t.Context(), d, first, apply.UpdateOptions{Lock: true})
	stale("it has changed", err)

	harness.Must(t, b.Client.Delete(t.Context(), b.live()))
	_, err = b.writer.Update(t.Context(), d, first, apply.UpdateOptions{})
	stale("it has gone", err)

	harness.Must(t, b.Client.Create(t.Context(), b.obj.DeepCopy()))
	_, err = b.writer.Update(t.Context(), d, first, apply.UpdateOptions{Recreate: true, Changed: true})
	stale("it was replaced", err)
}

func TestTakeoverOfSeveralManagers(t *testing.T) {
	for name, stripped := range map[string]bool{"whole": false, "stripped cache": true} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t, "configmap")
			b.writer.PreviousManagers = []string{"old", "us"}
			add := func(key string) string { return `[{"op":"add","path":"/data/` + key + `","value":"x"}]` }
			harness.Must(t, b.Client.Apply(t.Context(), client.ApplyConfigurationFromUnstructured(patched(t, b.obj, add("applied"))), client.FieldOwner("old")))
			for _, manager := range []string{"old", "us", "user"} {
				harness.Must(t, b.Client.Update(t.Context(), patched(t, b.live(), add(manager)), client.FieldOwner(manager)))
			}
			live, requests := b.live(), 2
			if stripped {
				live.SetManagedFields(nil)
				requests++
			}
			before, d := live.DeepCopy(), b.desired("")
			_, err := b.writer.Update(t.Context(), d, live, apply.UpdateOptions{Lock: true})
			harness.Must(t, err)
			b.sent(requests)
			if diff := cmp.Diff(map[string]any{"a": "1", "b": "2", "user": "x"}, b.live().Object["data"]); diff != "" || !b.matches(d) {
				t.Errorf("matches: %v %s", b.matches(d), diff)
			}
			if !cmp.Equal(before, live) {
				t.Error("Update changed its argument")
			}
		})
	}
}

// An update of several writes can be cut short after any of them. The object must not then pass
// for finished, and the next update must finish it.
func TestInterruptedUpdateIsFinished(t *testing.T) {
	const (
		recreate = `[{"op":"add","path":"/spec/strategy","value":{"type":"Recreate"}}]`
		old      = `[{"op":"add","path":"/spec/minReadySeconds","value":5}]`
	)
	for name, tt := range map[string]struct {
		change string
		failAt int
	}{
		"after takeover":              {"", 2},
		"after clearing":              {recreate, 4},
		"after clearing and takeover": {recreate, 5},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t, "deployment")
			b.writer.PreviousManagers = []string{"old"}
			b.create(b.desired(""))
			harness.Must(t, b.Client.Update(t.Context(), patched(t, b.live(), old), client.FieldOwner("old")))
			b.Proxy.Reset()
			remove := b.Proxy.Intercept(func(proxy.Request, func() int) error {
				if len(b.Proxy.Requests().Writes()) == tt.failAt {
					return apierrors.NewServiceUnavailable("cut short")
				}
				return nil
			})
			d := b.desired(tt.change)
			written, err := b.writer.Update(t.Context(), d, b.live(), apply.UpdateOptions{})
			if !apierrors.IsServiceUnavailable(err) || written.Object.GetResourceVersion() != b.live().GetResourceVersion() || b.matches(d) {
				t.Fatalf("got %v, matches %v, after:\n%s", err, b.matches(d), b.Proxy.Requests())
			}
			remove()
			_, err = b.writer.Update(t.Context(), d, b.live(), apply.UpdateOptions{})
			harness.Must(t, err)
			live := b.live()
			if _, kept, _ := unstructured.NestedInt64(live.Object, "spec", "minReadySeconds"); kept || !b.matches(d) || len(live.GetManagedFields()) != 1 {
				t.Errorf("not finished: %v", live)
			}
		})
	}
}

func TestInitialOnlyFieldSurvivesTakeoverAndRaces(t *testing.T) {
	b := newBench(t, "deployment")
	b.writer.PreviousManagers = []string{"old"}
	scale := func(n string) string { return `[{"op":"add","path":"/spec/replicas","value":` + n + `}]` }
	replicas := func(want int64) {
		t.Helper()
		if got, _, _ := unstructured.NestedInt64(b.live().Object, "spec", "replicas"); got != want {
			t.Errorf("%d replicas, want %d", got, want)
		}
	}
	harness.Must(t, b.Client.Create(t.Context(), patched(t, b.obj, scale("5")), client.FieldOwner("old")))
	d := b.desired(scale("2"), "spec.replicas")
	written, err := b.writer.Update(t.Context(), d, b.live(), apply.UpdateOptions{})
	harness.Must(t, err)
	replicas(5)

	harness.Must(t, b.Client.Update(t.Context(), patched(t, b.live(), scale("7")), client.FieldOwner("autoscaler")))
	if _, err := b.writer.Update(t.Context(), d, written.Object, apply.UpdateOptions{}); !errors.Is(err, apply.ErrStale) || !b.matches(d) {
		t.Errorf("an update from before the scaling: %v", err)
	}
	replicas(7)
}

func TestKnownResidueCostsNoSecondWrite(t *testing.T) {
	b := newBench(t, "deployment")
	b.obj = patched(t, b.obj, `[{"op":"add","path":"/spec/template/spec/volumes","value":[]}]`)
	live := b.create(b.desired(""))
	b.sent(2)
	next := b.desired(newImage)
	_, err := b.writer.Update(t.Context(), next, live, apply.UpdateOptions{Changed: true})
	harness.Must(t, err)
	if b.sent(1); !b.matches(next) {
		t.Error("no match")
	}
}

const newImage = `[{"op":"replace","path":"/spec/template/spec/containers/0/image","value":"app:2"}]`
