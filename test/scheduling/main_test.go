// Package scheduling tests workflow/schedule under plain controllers and workflows, against a real API server.
package scheduling

import (
	"context"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow/schedule"
)

// A Widget has no status subresource, so that one request can stand for both an
// edit and the pass that observed it.
var widgetKind = schema.GroupVersionKind{Group: "scheduling.espalier.dev", Version: "v1", Kind: "Widget"}

var shared = harness.Share(cluster.Options{Scheme: workload.NewScheme(), CRDs: []*apiextensionsv1.CustomResourceDefinition{workload.AppCRD(), {
	ObjectMeta: metav1.ObjectMeta{Name: "widgets." + widgetKind.Group},
	Spec: apiextensionsv1.CustomResourceDefinitionSpec{
		Group: widgetKind.Group,
		Scope: apiextensionsv1.NamespaceScoped,
		Names: apiextensionsv1.CustomResourceDefinitionNames{Kind: widgetKind.Kind, Plural: "widgets"},
		Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{
			Name: widgetKind.Version, Served: true, Storage: true,
			Schema: &apiextensionsv1.CustomResourceValidation{
				OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{Type: "object", XPreserveUnknownFields: new(true)},
			},
		}},
	},
}}})

func TestMain(m *testing.M) { os.Exit(harness.Main(m, shared)) }

type options = schedule.Options[*unstructured.Unstructured]

// world is one test's namespace.
type world struct {
	*harness.Fixture
	recordsTaken bool
}

func newWorld(t *testing.T) world { return world{Fixture: harness.New(t, shared.Get(t))} }

// newOrderedWorld is for [journal.assertFirst]. Its workers take their keys one at a time.
func newOrderedWorld(t *testing.T) world { return world{harness.New(t, shared.Get(t)), true} }

func numbered(n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = fmt.Sprintf("w%04d", i)
	}
	return names
}

func (w world) widget(name string) *unstructured.Unstructured {
	u := &unstructured.Unstructured{}
	u.SetGroupVersionKind(widgetKind)
	u.SetNamespace(w.Namespace)
	u.SetName(name)
	return u
}

func (w world) each(names []string, do func(*unstructured.Unstructured) error) {
	w.T.Helper()
	var group errgroup.Group
	group.SetLimit(8)
	for _, name := range names {
		group.Go(func() error { return do(w.widget(name)) })
	}
	w.Must(group.Wait())
}

// create makes widgets whose generation has been observed.
func (w world) create(labels map[string]string, names ...string) {
	w.T.Helper()
	w.each(names, func(u *unstructured.Unstructured) error {
		u.SetLabels(labels)
		u.Object["status"] = map[string]any{"observedGeneration": int64(1)}
		return w.Client.Create(w.T.Context(), u)
	})
}

func (w world) patch(patch string, names ...string) {
	w.T.Helper()
	w.each(names, func(u *unstructured.Unstructured) error {
		return w.Patch(u, patch)
	})
}

// Leaders here hand over by release, and must not lose a Lease because the machine is busy.
var patientLease, patientRenewal = 5 * time.Minute, 4 * time.Minute

func (w world) managerOptions() ctrl.Options {
	return ctrl.Options{
		LeaderElectionID:        "widgets",
		LeaderElectionNamespace: w.Namespace,
		LeaseDuration:           &patientLease, RenewDeadline: &patientRenewal, RetryPeriod: new(time.Second),
		Cache:      cache.Options{ReaderFailOnMissingInformer: true, DefaultNamespaces: map[string]cache.Config{w.Namespace: {}}},
		Controller: config.Controller{SkipNameValidation: new(true)},
		Metrics:    server.Options{BindAddress: "0"},
	}
}

// replica is a manager with one scheduled controller, which records its passes.
type replica struct {
	*harness.Operator
	*journal
	mgr     ctrl.Manager
	w       world
	markers atomic.Int32
}

// marker names an object that starts no pass. Once a handler has seen it, that
// handler has queued all that came before.
const marker = "marker"

type body func(ctx context.Context, mgr ctrl.Manager, name string) error

func idle(context.Context, ctrl.Manager, string) error { return nil }

func (w world) start(managerOptions ctrl.Options, o options, do body) *replica {
	w.T.Helper()
	r := &replica{journal: &journal{t: w.T}, w: w}
	notMarker := predicate.NewPredicateFuncs(func(o client.Object) bool {
		if o.GetName() == marker {
			r.markers.Add(1)
		}
		return o.GetName() != marker
	})
	r.Operator = harness.Start(w.T, w.Cluster, harness.Config{
		Options: func(usual ctrl.Options) ctrl.Options {
			managerOptions.Logger = usual.Logger
			return managerOptions
		},
		Setup: func(mgr ctrl.Manager) error {
			r.mgr = w.recording(mgr, r.journal)
			b := ctrl.NewControllerManagedBy(r.mgr).Owns(&corev1.ConfigMap{}, builder.WithPredicates(notMarker))
			return schedule.Complete(r.mgr, b, w.widget(""), reconcile.Func(
				func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
					defer r.begin(req.Name)()
					return ctrl.Result{}, do(ctx, mgr, req.Name)
				}), o, notMarker)
		},
	})
	return r
}

// awaitQueued returns once every earlier event has reached the queue. Call it once.
func (r *replica) awaitQueued() {
	r.w.T.Helper()
	r.w.create(nil, marker)
	r.w.Create(&corev1.ConfigMap{ObjectMeta: r.w.Meta(marker)})
	r.w.Await("the markers", func(context.Context) error {
		if n := r.markers.Load(); n < 2 {
			return fmt.Errorf("%d of 2 were seen", n)
		}
		return nil
	})
}

const anyGeneration = 0

// awaitCached waits until the cache holds just these widgets, at this generation.
// It starts no informer, so it also shows that the controller has started one.
func (r *replica) awaitCached(generation int64, want ...string) {
	r.w.T.Helper()
	r.w.Await("the cache", func(ctx context.Context) error {
		list := &unstructured.UnstructuredList{}
		list.SetGroupVersionKind(widgetKind.GroupVersion().WithKind("WidgetList"))
		if err := r.mgr.GetCache().List(ctx, list, client.UnsafeDisableDeepCopy); err != nil {
			return err
		}
		var got []string
		for _, item := range list.Items {
			if generation != anyGeneration && item.GetGeneration() != generation {
				return fmt.Errorf("%s is at generation %d", item.GetName(), item.GetGeneration())
			}
			got = append(got, item.GetName())
		}
		if slices.Sort(got); !slices.Equal(got, want) {
			return fmt.Errorf("it holds %v", got)
		}
		return nil
	})
}
