package faults_test

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unicode/utf8"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
	"github.com/espalier/espalier/workflow/schedule"
)

var unrelatedSecrets = flag.Int("secrets", 1000, "how many unrelated Secrets a narrowed cache must ignore")

var longestName = strings.Repeat("long.", 50) + "app"

func TestFault21LongestNameLivesAWholeLife(t *testing.T) {
	f := newFixture(t)
	f.mode, f.app.Name, f.app.Spec.Values["backup"] = narrowed, longestName, "on"
	f.start(f.shop())
	f.liveWholeLife()
	f.awaitEvents("Converged")
	f.assertNoErrorLogged()
}

func TestFault21ShortNamesAreValidStableAndDistinct(t *testing.T) {
	f := newFixture(t)
	shortened := func(a *App, limit int) *App {
		short := a.DeepCopy()
		short.Name = dependent.ShortName(a.Name, limit)
		return short
	}
	g := &struct {
		Service workload.Object[*corev1.Service]
		Nodes   workload.Object[*appsv1.StatefulSet]
	}{}
	g.Service.Desired = func(_ *dependent.Scope, a *App) (*corev1.Service, error) {
		short := shortened(a, dependent.MaxNameLength)
		service := workload.Discovery(short)
		service.Name = short.Name
		return service, nil
	}
	g.Nodes.Desired = func(_ *dependent.Scope, a *App) (*appsv1.StatefulSet, error) {
		short := shortened(a, dependent.MaxStatefulSetNameLength)
		nodes := workload.DataNodes(short, workload.Config(short))
		nodes.Name = short.Name
		return nodes, nil
	}
	f.start(g)
	// Ready needs a pod, whose labels hold the StatefulSet's name and a revision.
	for _, last := range []string{"1", "2"} {
		f.app = workload.NewApp(f.Namespace, longestName[:252]+last)
		f.Create(f.app)
		f.awaitReady()
	}
	f.Settle()
	if created := f.Proxy.Requests().Where(isCreation); len(created) != 4 {
		t.Errorf("want two objects for each App, got:\n%v", created)
	}
	f.AssertRestartIsSilent()
}

// Not beside the other tests: a thousand writes in a row need the API server to themselves.
func TestFault23StatusFitsAThousandLongErrors(t *testing.T) {
	long := errors.New("the cause: " + strings.Repeat("größer als 界 ", 1000))
	failing := func(*dependent.Scope, *App) (*corev1.ConfigMap, error) { return nil, long } //nolint:unparam // it is a Desired
	for name, add := range map[string]func(*workflow.Builder[*App]){
		"dependents": func(b *workflow.Builder[*App]) {
			for i := range 1000 {
				b.Add(fmt.Sprintf("Part%d", i), &workload.Object[*corev1.ConfigMap]{Desired: failing})
			}
		},
		"dependents in groups": func(b *workflow.Builder[*App]) {
			for i := range 500 {
				group := b.Group(fmt.Sprintf("Part%d", i), workflow.Group[*App]{})
				group.Add("A", &workload.Object[*corev1.ConfigMap]{Desired: failing})
				group.Add("B", &workload.Object[*corev1.ConfigMap]{Desired: failing})
			}
		},
		"objects in a set": func(b *workflow.Builder[*App]) {
			b.Add("Part0", &dependent.Set[*App, *corev1.ConfigMap]{
				Ready: func(*dependent.Scope, *App, *corev1.ConfigMap) error { return long },
				Desired: func(_ *dependent.Scope, a *App) (all []*corev1.ConfigMap, _ error) {
					for i := range 1000 {
						all = append(all, &corev1.ConfigMap{ObjectMeta: named(a, fmt.Sprint(i))})
					}
					return all, nil
				},
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.backoff = schedule.Backoff{First: time.Hour}
			b := workflow.New[*App](f.name, workflow.Status(func(_ *dependent.Scope, a *App, result workflow.Result) error {
				list, err := json.Marshal(result.List())
				a.Status.Values = map[string]string{"dependents": string(list)}
				return err
			}))
			add(b)
			w, err := b.Build()
			f.Must(err)
			f.run(w)
			f.Create(f.app)

			f.awaitUnready("Part0", "the cause")
			for _, c := range f.app.Status.Conditions {
				// That is the limit in the schema of metav1.Condition.
				if len(c.Message) > 32768 || strings.ContainsRune(c.Message, utf8.RuneError) {
					t.Fatalf("the message of %s has %d bytes, or a broken character: %.200q", c.Type, len(c.Message), c.Message)
				}
			}
			if !strings.Contains(f.app.Status.Values["dependents"], "the cause") {
				t.Errorf("the list of dependents is %.200q", f.app.Status.Values["dependents"])
			}
			f.awaitEvents("Failed")
			f.assertStaysSilent()
		})
	}
}

// meter counts the bytes of the API server's answers about Secrets.
type meter struct {
	next  http.RoundTripper
	bytes *atomic.Int64
}

func (m meter) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := m.next.RoundTrip(r)
	if err == nil && strings.Contains(r.URL.Path, "/secrets") {
		response.Body = struct {
			io.Reader
			io.Closer
		}{io.TeeReader(response.Body, m), response.Body}
	}
	return response, err
}

func (m meter) Write(p []byte) (int, error) {
	m.bytes.Add(int64(len(p)))
	return len(p), nil
}

func TestFault24NarrowedCacheIgnoresUnrelatedSecrets(t *testing.T) {
	const size, writers = 1024, 8
	f := newFixture(t)
	var creating sync.WaitGroup
	for first := range writers {
		creating.Go(func() {
			for i := first; i < *unrelatedSecrets && !t.Failed(); i += writers {
				secret := f.secret(fmt.Sprintf("unrelated-%d", i))
				secret.Data = map[string][]byte{"data": make([]byte, size)}
				f.check(f.Client.Create(t.Context(), secret))
			}
		})
	}
	creating.Wait()

	var transferred atomic.Int64
	upstream := rest.CopyConfig(f.Cluster.Config)
	upstream.Wrap(func(next http.RoundTripper) http.RoundTripper { return meter{next, &transferred} })
	f.Proxy = harness.StartProxy(t, upstream)
	measure := func() (cached int, bytes int64) {
		f.Settle()
		var secrets corev1.SecretList
		f.Must((*f.cache.Load()).List(t.Context(), &secrets, client.UnsafeDisableDeepCopy))
		cached, bytes = len(secrets.Items), transferred.Swap(0)
		t.Logf("%s, %d unrelated Secrets: %d cached, %d bytes transferred", f.mode, *unrelatedSecrets, cached, bytes)
		return cached, bytes
	}

	g := &struct {
		Password workload.Object[*corev1.Secret]
		Token    dependent.Ref[*App, *corev1.Secret]
		Config   workload.Object[*corev1.ConfigMap]   `dependsOn:"Token"`
		Role     workload.Object[*rbacv1.ClusterRole] // so that deletion lists Secrets too
	}{Password: generatedPassword(), Token: refTo("unrelated-0"), Role: f.shop().Role}
	g.Config.Desired = func(s *dependent.Scope, a *App) (*corev1.ConfigMap, error) {
		return &corev1.ConfigMap{ObjectMeta: named(a, "config"), Data: map[string]string{"version": string(g.Token.Get(s).Data["version"])}}, nil
	}
	f.mode = narrowed
	f.converge(g)
	f.Must(f.Patch(f.secret("unrelated-0"), `{"stringData":{"version":"2"}}`))
	f.awaitVersion("a-config", "2")
	if cached, bytes := measure(); cached != 1 || bytes > 20*size {
		t.Errorf("with one Secret owned and one referred to, %d are cached and %d bytes were transferred", cached, bytes)
	}

	// Without Narrow the same figures do follow the Secrets.
	f.mode = whole
	f.Restart()
	if cached, bytes := measure(); cached != *unrelatedSecrets+1 || bytes < int64(*unrelatedSecrets)*size {
		t.Errorf("the whole cache has only %d Secrets, from %d bytes", cached, bytes)
	}

	f.mode = narrowed
	f.Restart()
	f.Delete(f.app)
	f.await("the App is gone", f.isGone)
	if cached, bytes := measure(); cached != 0 || bytes > 20*size {
		t.Errorf("after a restart and the App's deletion, %d Secrets are cached and %d bytes were transferred", cached, bytes)
	}
}

func TestFault25BadDesiredFailsAndDeletesNothing(t *testing.T) {
	t.Parallel()
	type untyped = *unstructured.Unstructured
	object := func(apiVersion, kind, name string) untyped {
		return &unstructured.Unstructured{Object: map[string]any{"apiVersion": apiVersion, "kind": kind, "metadata": map[string]any{"name": name}}}
	}
	for name, test := range map[string]struct {
		bad   untyped
		cause string
	}{
		"nil":           {nil, "nil"},
		"no name":       {object("v1", "ConfigMap", ""), "no name"},
		"another kind":  {object("v1", "Secret", "renamed"), "a Secret"},
		"another group": {object("example.com/v1", "ConfigMap", "renamed"), "example.com/v1"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			pick := func(a *App, name string) untyped {
				if a.Spec.Version == "2" {
					return test.bad.DeepCopy()
				}
				return object("v1", "ConfigMap", name)
			}
			g := &struct {
				One   workload.Object[untyped]
				Many  dependent.Set[*App, untyped]
				Typed workload.Object[*corev1.ConfigMap]
				Below workload.Object[*corev1.ConfigMap] `dependsOn:"One"`
				Apart workload.Object[*corev1.ConfigMap]
			}{Below: versioned("below"), Apart: versioned("apart")}
			g.One.Kind = corev1.SchemeGroupVersion.WithKind("ConfigMap")
			g.Many.Kind = g.One.Kind
			g.One.Desired = func(_ *dependent.Scope, a *App) (untyped, error) { return pick(a, "one"), nil }
			g.Many.Desired = func(_ *dependent.Scope, a *App) ([]untyped, error) {
				return []untyped{object("v1", "ConfigMap", "first"), pick(a, "second")}, nil
			}
			g.Typed.Desired = func(_ *dependent.Scope, a *App) (*corev1.ConfigMap, error) {
				u := pick(a, "typed")
				if u == nil {
					return nil, nil
				}
				return &corev1.ConfigMap{
					TypeMeta: metav1.TypeMeta{APIVersion: u.GetAPIVersion(), Kind: u.GetKind()}, ObjectMeta: metav1.ObjectMeta{Name: u.GetName()},
				}, nil
			}
			f.converge(g)
			assertUntouched := f.guard(f.configMap("one"), f.configMap("first"), f.configMap("second"), f.configMap("typed"), f.configMap("a-below"))
			f.Proxy.Reset()

			f.editSpec(secondSpec)
			ready := f.awaitUnready("One: Desired returned", "Many: Desired returned", "Typed: Desired returned", "Below: blocked by One")
			if ready.Reason != "Failed" || strings.Count(ready.Message, test.cause) < 3 {
				t.Errorf("Ready is %+v; want %q as the cause of three failures", ready, test.cause)
			}
			f.awaitVersion("a-apart", "2")
			f.assertNone("a create", isCreation)
			f.Restart() // now it has no memory of their names
			assertUntouched("while Desired is wrong")

			f.editSpec(func(spec *workload.AppSpec) { spec.Version = "3" })
			f.awaitReady()
			f.assertNone("a delete", isDelete)
		})
	}
}
