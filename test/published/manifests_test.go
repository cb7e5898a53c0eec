//go:build published

package published_test

import (
	"cmp"
	"flag"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
)

var folder = flag.String("folder", "", "has a folder of manifests for each project")

func TestManifests(t *testing.T) {
	projects, err := os.ReadDir(*folder)
	if len(projects) == 0 {
		t.Fatalf("no project is found (%v); run: make test-manifests FOLDER=path/to/projects", err)
	}
	for _, project := range projects {
		t.Run(project.Name(), func(t *testing.T) {
			objects, err := dependent.LoadManifests(os.DirFS(filepath.Join(*folder, project.Name())))
			harness.Must(t, err)
			run(t, objects)
		})
	}
}

// needsMore reports whether an object waits for a real pod or a cloud, which the stand-in node is not.
func needsMore(obj client.Object) bool {
	service, is := obj.(*corev1.Service)
	return is && service.Spec.Type == corev1.ServiceTypeLoadBalancer ||
		slices.Contains([]string{"APIService", "Prometheus", "Alertmanager"}, obj.GetObjectKind().GroupVersionKind().Kind)
}

func describe(obj client.Object) string {
	return obj.GetObjectKind().GroupVersionKind().Kind + " " + obj.GetName()
}

func run(t *testing.T, objects []client.Object) {
	var mu sync.Mutex
	excused := map[string]bool{}
	b := workflow.New[*workload.App]("published")
	b.Add("Vendor", &dependent.Manifests[*workload.App]{
		Desired: func(*dependent.Scope, *workload.App) ([]client.Object, error) { return objects, nil },
		Ready: func(s *dependent.Scope, _ *workload.App, obj client.Object) error {
			err := dependent.DefaultReady(s, obj)
			if !dependent.IsWait(err) || !needsMore(obj) {
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			excused[describe(obj)] = true
			return nil
		},
	})
	w, err := b.Build()
	harness.Must(t, err)

	c, err := cluster.Start(t.Context(), harness.AppCluster())
	harness.Must(t, err)
	t.Cleanup(func() { harness.Must(t, c.Stop()) })
	f := harness.New(t, c)
	app := &workload.App{ObjectMeta: f.Meta("sample")}
	rules, err := w.RulesFor(t.Context(), c.Client.Scheme(), c.Client.RESTMapper(), []*workload.App{app}, nil)
	f.Must(err)
	f.Proxy = harness.StartProxy(t, c.User(t, rules...))
	f.Operator = harness.Start(t, c, harness.Config{Proxy: f.Proxy, Setup: func(mgr manager.Manager) error { return w.SetupWithManager(mgr) }})

	f.Create(app)
	f.AwaitReady(app)
	f.Settle()
	mu.Lock()
	t.Logf("%d objects are ready, in %d requests; excused: %q", len(objects), len(f.Proxy.Reset().Counted()), slices.Sorted(maps.Keys(excused)))
	mu.Unlock()
	f.AwaitPass(func() { f.Edit(app, func() { app.Labels = map[string]string{"unrelated": "edit"} }) })
	f.AssertSilent("in a further pass")
	f.AssertRestartIsSilent()

	edited := map[string]bool{}
	for _, obj := range objects {
		if kind := obj.GetObjectKind().GroupVersionKind().Kind; !edited[kind] {
			edited[kind] = editAndAwaitRepair(f, obj.(*unstructured.Unstructured))
		}
	}
	for kind, done := range edited {
		if !done {
			t.Errorf("no %s could be edited", kind)
		}
	}
	f.AwaitReady(app)
	f.Settle()
	f.Proxy.Reset()
	f.AssertRestartIsSilent()

	f.Delete(app, client.PropagationPolicy(metav1.DeletePropagationBackground))
	f.AwaitGone(app)
	var retained int
	for _, obj := range objects {
		if live := named(f, obj); !dependent.DefaultRetain(obj) {
			if err := c.Client.Get(t.Context(), client.ObjectKeyFromObject(live), live); err == nil {
				t.Errorf("%s is left", describe(obj))
			}
		} else if retained++; harness.Read(f, live).GetDeletionTimestamp() != nil {
			t.Errorf("%s is being deleted", describe(obj))
		}
	}
	t.Logf("%d kinds were edited and repaired; %d objects are retained", len(edited), retained)
}

// named returns an object that has only the kind and name of a desired one.
func named(f *harness.Fixture, desired client.Object) *unstructured.Unstructured {
	obj := &unstructured.Unstructured{}
	obj.SetGroupVersionKind(desired.GetObjectKind().GroupVersionKind())
	obj.SetName(desired.GetName())
	namespaced, err := f.Client.IsObjectNamespaced(obj)
	if f.Must(err); namespaced {
		obj.SetNamespace(cmp.Or(desired.GetNamespace(), f.Namespace))
	}
	return obj
}
