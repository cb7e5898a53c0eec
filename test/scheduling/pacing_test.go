package scheduling

import (
	"testing"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/workflow"
	"github.com/espalier/espalier/workflow/schedule"
)

func TestADescendantIsStartedByItsParentsEvent(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	// With this backoff, an operator that polled would never settle.
	o := w.run(plan{schedule: appOptions{Backoff: schedule.Backoff{Max: 10 * time.Millisecond}}, declare: func(b *graph) {
		parent := versionMap("-parent")
		parent.Ready = func(_ *dependent.Scope, _ *app, c *corev1.ConfigMap) error {
			if c.Annotations["ready"] == "" {
				return dependent.Wait("not released")
			}
			return nil
		}
		b.Add("Parent", parent)
		b.Add("Child", versionMap("-child")).DependsOn(parent)
	}})
	w.createApps("a")
	w.AwaitUnready(w.app("a"), "not released")
	o.Settle()
	o.Proxy.Reset()
	before := len(o.passes())

	parent := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: w.Namespace, Name: "a-parent"}}
	w.Edit(parent, func() { parent.Annotations["ready"] = "yes" })
	w.awaitReady("a")
	o.Settle()
	if n := len(o.passes()) - before; n != 1 {
		t.Errorf("it took %d passes, want 1", n)
	}
	if sent := o.Proxy.Requests().Counted(); len(sent) != 2 || sent[0].Name != "a-child" || sent[1].Subresource != "status" {
		t.Errorf("want the child's apply and a status write, got\n%v", sent)
	}
}

func TestTheIntervalDiffersPerPrimary(t *testing.T) {
	t.Parallel()
	w, calls := newWorld(t), &journal{t: t}
	intervals := map[string]time.Duration{"often": 20 * time.Millisecond, "hourly": time.Hour, "never": 0}
	p := plan{declare: withConfig}
	w.converge(p, "often", "hourly", "never")

	p.schedule.Interval = func(a *app) time.Duration { return intervals[a.Name] }
	p.declare = func(b *graph) {
		withConfig(b)
		b.Add("Memoised", &check{Compute: func(_ *dependent.Scope, a *app) (bool, error) {
			calls.begin(a.Name)()
			return true, nil
		}})
	}
	o := w.run(p)
	calls.awaitAll("hourly", "never")
	calls.awaitPasses(20)
	o.Stop()
	if hourly, never := o.count("hourly"), o.count("never"); hourly != 1 || never != 1 {
		t.Errorf("the others had %d and %d passes, want 1 each", hourly, never)
	}
	o.AssertSilent("at each interval")
}

func TestWorkflowsShareABucket(t *testing.T) {
	t.Parallel()
	const burst = 5
	w, passes, bucket := newWorld(t), &journal{t: t}, rate.NewLimiter(rate.Every(time.Hour), burst)
	teams := []string{"red", "blue"}
	for _, team := range teams {
		for _, name := range numbered(burst - 1) {
			a := w.app(team + name)
			a.Labels = labels.Set{"team": team}
			harness.Create(t, w.Cluster, a)
		}
	}
	o := harness.Start(t, w.Cluster, harness.Config{Namespaces: []string{w.Namespace}, Setup: func(mgr ctrl.Manager) error {
		for _, team := range teams {
			p := plan{schedule: appOptions{Bucket: bucket}, options: []workflow.Option{workflow.Selector(labels.Set{"team": team}.AsSelector())}}
			harness.Must(t, p.setUp(mgr, team, passes))
		}
		return nil
	}})
	passes.awaitPasses(burst)
	o.Settle()
	if got := passes.passes(); len(got) != burst {
		t.Errorf("%d tokens started %v", burst, got)
	}
}
