package scheduling

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
	"github.com/espalier/espalier/workflow/schedule"
)

type (
	app        = workload.App
	appOptions = schedule.Options[*app]
	graph      = workflow.Builder[*app]
	configMap  = workload.Object[*corev1.ConfigMap]
	check      = dependent.Value[*app, bool]
)

// plan says what a workflow's operator is made of. The zero value only records its passes.
type plan struct {
	probe    func(context.Context, *app) // called in every pass
	declare  func(*graph)
	options  []workflow.Option
	schedule appOptions
	elect    bool
	shard    string // needs elect
	client   client.NewClientFunc
}

// operator runs a workflow for the world's Apps.
type operator struct {
	*harness.Operator
	*journal
	mgr ctrl.Manager
}

func (w world) run(p plan) *operator {
	w.T.Helper()
	o := &operator{journal: &journal{t: w.T}}
	o.Operator = harness.Start(w.T, w.Cluster, harness.Config{
		Namespaces: []string{w.Namespace},
		Options: func(options ctrl.Options) ctrl.Options {
			options.Cache.ReaderFailOnMissingInformer, options.NewClient = true, p.client
			if p.elect {
				var err error
				options.LeaderElectionID, options.LeaderElectionNamespace = "widgets", w.Namespace
				options.LeaseDuration, options.RenewDeadline, options.RetryPeriod = &patientLease, &patientRenewal, new(time.Second)
				options, err = schedule.WithStandby(options)
				if p.shard != "" {
					options, err = schedule.WithShard(options, schedule.Shard{Name: p.shard}, &app{})
				}
				w.Must(err)
			}
			return options
		},
		Setup: func(mgr ctrl.Manager) error {
			o.mgr = mgr
			return p.setUp(w.recording(mgr, o.journal), "apps", o.journal)
		},
	})
	return o
}

func (p plan) setUp(mgr ctrl.Manager, name string, j *journal) error {
	b := workflow.New[*app](name, p.options...)
	b.Add("Probe", &check{Options: dependent.Options{Volatile: true}, Compute: func(s *dependent.Scope, a *app) (bool, error) {
		defer j.begin(a.Name)()
		if p.probe != nil {
			p.probe(s.Context(), a)
		}
		return true, nil
	}})
	if p.declare != nil {
		p.declare(b)
	}
	w, err := b.Build()
	if err != nil {
		return err
	}
	if reflect.ValueOf(p.schedule).IsZero() {
		return w.SetupWithManager(mgr) // As most authors do.
	}
	return w.SetupWithManager(mgr, workflow.Schedule(p.schedule))
}

// versionMap returns a ConfigMap that follows the App's version.
func versionMap(suffix string) *configMap {
	return &configMap{Desired: func(_ *dependent.Scope, a *app) (*corev1.ConfigMap, error) {
		c := &corev1.ConfigMap{Data: map[string]string{"version": a.Spec.Version}}
		c.Name = a.Name + suffix
		return c, nil
	}}
}

func withConfig(b *graph) { b.Add("Config", versionMap("")) }

func (w world) app(name string) *app { return workload.NewApp(w.Namespace, name) }

func (w world) createApps(names ...string) {
	w.T.Helper()
	w.each(names, func(u *unstructured.Unstructured) error { return w.Client.Create(w.T.Context(), w.app(u.GetName())) })
}

func (w world) setVersion(ctx context.Context, name, version string) error {
	return w.Client.Patch(ctx, w.app(name), client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"spec":{"version":%q}}`, version)))
}

func (w world) edit(version string, names ...string) {
	w.T.Helper()
	w.each(names, func(u *unstructured.Unstructured) error { return w.setVersion(w.T.Context(), u.GetName(), version) })
}

func (w world) awaitReady(names ...string) {
	w.T.Helper()
	for _, name := range names {
		w.AwaitReady(w.app(name))
	}
}

// converge creates Apps, and has them made Ready by an operator that then stops.
func (w world) converge(p plan, names ...string) {
	w.T.Helper()
	w.createApps(names...)
	o := w.run(p)
	o.awaitCached(len(names), isReady)
	o.Stop()
}

func isReady(a *app) bool {
	return a.Status.ObservedGeneration == a.Generation && meta.IsStatusConditionTrue(a.Status.Conditions, "Ready")
}

// awaitCached waits until n Apps in the cache are as wanted. It starts no informer.
func (o *operator) awaitCached(n int, wanted func(*app) bool) {
	o.t.Helper()
	cluster.Eventually(o.t, "the cache", func(ctx context.Context) error {
		var list workload.AppList
		if err := o.mgr.GetCache().List(ctx, &list, client.UnsafeDisableDeepCopy); err != nil {
			return err
		}
		if got := len(slices.DeleteFunc(list.Items, func(a app) bool { return !wanted(&a) })); got != n {
			return fmt.Errorf("%d Apps are as wanted, not %d", got, n)
		}
		return nil
	})
}

// await blocks until c is closed or receives, or ctx ends.
func await(ctx context.Context, c <-chan struct{}) {
	select {
	case <-c:
	case <-ctx.Done():
	}
}
