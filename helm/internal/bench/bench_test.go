// Package bench_test measures the passes of a Chart, on an API server that it starts. docs/performance.md
// gives the method.
package bench_test

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/helm"
	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
)

const (
	folder   = "testdata/chart"
	releases = 100 // more than a Chart remembers renders of
)

func valuesOf(app *workload.App) map[string]any {
	return map[string]any{"version": app.Spec.Version, "replicas": app.Spec.Replicas}
}

func BenchmarkPass(b *testing.B) {
	ctrl.SetLogger(logr.Discard())
	c := cluster.New(b, cluster.Options{Scheme: workload.NewScheme(), CRDs: harness.AppCluster().CRDs})
	ours, theirs := newStage(b, c), newStage(b, c)
	b.Run("Espalier/restart", func(b *testing.B) { ours.measure(b, (*operator).espalier, true) })
	b.Run("Espalier/unchanged", func(b *testing.B) { ours.measure(b, (*operator).espalier, false) })
	for _, applies := range []bool{true, false} {
		name := map[bool]string{true: "RenderAndApply", false: "RenderOnly"}[applies]
		setUp := func(o *operator) reconcile.Reconciler { return o.peer(applies || !theirs.installed) }
		b.Run(name+"/restart", func(b *testing.B) { theirs.measure(b, setUp, true) })
		b.Run(name+"/unchanged", func(b *testing.B) { theirs.measure(b, setUp, false) })
	}
}

// A stage is a namespace of primaries.
type stage struct {
	cluster   *cluster.Cluster
	apps      []*workload.App
	installed bool
}

func newStage(b *testing.B, c *cluster.Cluster) *stage {
	s, namespace := &stage{cluster: c}, c.Namespace(b)
	for i := range releases {
		s.apps = append(s.apps, harness.Create(b, c, &workload.App{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: fmt.Sprint("app-", i)}, Spec: workload.AppSpec{Version: "2", Replicas: 3},
		}))
	}
	return s
}

// measure starts a new operator. The first pass for each primary is measured alone, or else left out.
func (s *stage) measure(b *testing.B, setUp func(*operator) reconcile.Reconciler, first bool) {
	if !s.installed {
		o := s.start(b, setUp)
		cluster.Eventually(b, "every release is installed", func(context.Context) error {
			sent := o.requests.Load()
			o.passes(s.apps, len(s.apps))
			if _, always := o.reconciler.(*peer); !always && o.requests.Load() > sent {
				return fmt.Errorf("%d requests in the last round", o.requests.Load()-sent)
			}
			return nil
		})
		o.stop()
		for _, app := range s.apps {
			harness.Must(b, s.cluster.Client.Get(b.Context(), client.ObjectKey{Namespace: app.Namespace, Name: app.Name + "-data"}, &appsv1.StatefulSet{}))
		}
		s.installed = true
	}
	o := s.start(b, setUp)
	defer o.stop()
	// A Chart learns its kinds in its first pass, and lists them then. That is once for the process, so the
	// first primary's passes are left out, as the peer's listing is.
	o.passes(s.apps[:1], 1)
	time.Sleep(time.Second)
	o.passes(s.apps[:1], 1)
	apps, passes := s.apps[1:], releases-1
	if !first {
		o.passes(apps, passes)
		if _, slow := o.reconciler.(*peer); !slow {
			passes *= 500
		}
	}
	runtime.GC()
	before := o.read()
	o.passes(apps, passes)
	after := o.read()
	for unit, total := range after {
		b.ReportMetric((total-before[unit])/float64(passes), unit+"/pass")
	}
	b.ReportMetric(0, "ns/op") // the server shares the cores, so elapsed time says little
	if _, isPeer := o.reconciler.(*peer); !isPeer {
		if calls := after["values"] - before["values"]; first && calls < float64(passes) || !first && calls > 0 {
			b.Errorf("%d passes asked for the values %v times", passes, calls)
		}
	}
}

// An operator has its informers running, but its queue leads nowhere, so that no other pass is mixed in.
type operator struct {
	b                *testing.B
	mgr              ctrl.Manager
	reconciler       reconcile.Reconciler
	requests, values atomic.Int64
	stop             func()
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func (s *stage) start(b *testing.B, setUp func(*operator) reconcile.Reconciler) *operator {
	o, server := &operator{b: b}, rest.CopyConfig(s.cluster.Config)
	server.QPS = -1
	server.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			if !strings.Contains(r.URL.RawQuery, "watch=true") {
				o.requests.Add(1)
			}
			return next.RoundTrip(r)
		})
	})
	var err error
	o.mgr, err = ctrl.NewManager(server, ctrl.Options{
		Scheme: workload.NewScheme(), Metrics: metrics.Options{BindAddress: "0"}, Controller: config.Controller{SkipNameValidation: new(true)},
		Cache: cache.Options{DefaultFieldSelector: fields.OneTermEqualSelector("metadata.namespace", s.apps[0].Namespace)},
	})
	harness.Must(b, err)
	o.reconciler = setUp(o)
	ctx, cancel := context.WithCancel(b.Context())
	stopped := make(chan error)
	go func() { stopped <- o.mgr.Start(ctx) }()
	o.stop = func() { cancel(); harness.Must(b, <-stopped) }
	<-o.mgr.Elected()
	time.Sleep(time.Second) // for the controller to start its sources
	return o
}

func (o *operator) espalier() reconcile.Reconciler {
	builder := workflow.New[*workload.App]("bench")
	builder.Add("Chart", &helm.Chart[*workload.App]{
		Source: os.DirFS(folder),
		Values: func(_ *dependent.Scope, app *workload.App) (map[string]any, error) {
			o.values.Add(1)
			return valuesOf(app), nil
		},
		Ready: func(*dependent.Scope, *workload.App, client.Object) error { return nil }, // as for the peer
	})
	w, err := builder.Build()
	harness.Must(o.b, err)
	r, err := w.ForManager(o.mgr)
	harness.Must(o.b, err)
	idle := reconcile.Func(func(context.Context, reconcile.Request) (reconcile.Result, error) { return reconcile.Result{}, nil })
	harness.Must(o.b, ctrl.NewControllerManagedBy(o.mgr).Named("bench").WatchesRawSource(r.Source()).Complete(idle))
	return r
}

func (o *operator) peer(applies bool) reconcile.Reconciler {
	chart, err := loader.LoadDir(folder)
	harness.Must(o.b, err)
	for _, kind := range []client.Object{&workload.App{}, &corev1.Secret{}} {
		_, err := o.mgr.GetCache().GetInformer(o.b.Context(), kind)
		harness.Must(o.b, err)
	}
	return &peer{chart: chart, client: o.mgr.GetClient(), applies: applies}
}

func (o *operator) passes(apps []*workload.App, n int) {
	for i := range n {
		if _, err := o.reconciler.Reconcile(o.b.Context(), reconcile.Request{NamespacedName: client.ObjectKeyFromObject(apps[i%len(apps)])}); err != nil {
			o.b.Fatal(err)
		}
	}
}

// read returns running totals for the whole process, the garbage collector included.
func (o *operator) read() map[string]float64 {
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	var usage syscall.Rusage
	harness.Must(o.b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return map[string]float64{
		"cpu-µs": float64(usage.Utime.Nano()+usage.Stime.Nano()) / 1000, "allocs": float64(memory.Mallocs),
		"requests": float64(o.requests.Load()), "values": float64(o.values.Load()),
	}
}
