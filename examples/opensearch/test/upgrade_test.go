//go:build opensearch

package test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/espalier/espalier/examples/opensearch/scripted"
	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/test/harness"
)

const allocation = "cluster.routing.allocation.enable"

func limited(r scripted.Record) bool { return r.Settings[allocation] == "primaries" }

// dieWhen calls cause, and stops the operator before it hears of the request that makes fatal true.
func (w *world) dieWhen(fatal func(scripted.Record) bool, cause func()) {
	w.T.Helper()
	stopped := make(chan struct{})
	var cut sync.Once
	var dead atomic.Bool
	w.after.Store(new(func() {
		if fatal(w.script.Record()) {
			cut.Do(w.Proxy.Cut)
			dead.Store(true)
			<-stopped
		}
	}))
	defer close(stopped)
	defer w.after.Store(nil)
	cause()
	w.Await("the fatal request", func(context.Context) error {
		if !dead.Load() {
			return errors.New("it has not come")
		}
		return nil
	})
	w.Stop()
}

func (w *world) revive() {
	w.Proxy.Restore()
	w.Start()
}

func TestAnUpgradeTakesDataNodesFirstAndTheElectedManagerLast(t *testing.T) {
	t.Parallel()
	w := form(t, "dataNodes: {replicas: 2}, clusterManagerNodes: {replicas: 3}")
	before := len(w.script.Record().Writes)
	w.edit("version: 3.5.0")
	w.wantIntact(5, "3.5.0")
	w.wantGone("data-1", "data-0", "manager-1", "manager-0", "manager-2")

	var steps string
	for _, write := range w.script.Record().Writes[before:] {
		switch {
		case strings.Contains(write, `"primaries"`):
			steps += "limit "
		case strings.Contains(write, allocation):
			steps += "restore "
		default:
			steps += write + " "
		}
	}
	if want := strings.Repeat("limit POST /_flush restore ", 5); steps != want {
		t.Errorf("the steps were %q, want %q", steps, want)
	}
	w.AssertRestartIsSilent()
}

func TestFault35ASuccessorRestoresAllocation(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		meanwhile, version string
		gone               []string
	}{
		"and goes on":              {"version: 3.5.0", "3.5.0", []string{"data-1", "data-0", "data-2"}},
		"with nothing left to do":  {"version: 2.19.1", "2.19.1", nil},
		"with the version refused": {"version: 2.0.0", "", nil},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := form(t, "")
			w.dieWhen(limited, func() { w.edit("version: 3.5.0") })
			w.edit(tc.meanwhile)
			w.revive()
			if tc.version != "" {
				w.wantIntact(3, tc.version)
			} else if w.awaitHeldUp("UpgradeReady", "refused"); limited(w.script.Record()) {
				t.Error("allocation is still limited")
			}
			w.wantGone(tc.gone...)
		})
	}
}

func TestFault36ANeverGreenClusterRestarts(t *testing.T) {
	t.Parallel()
	w := form(t, "dataNodes: {replicas: 1}")
	w.edit("settings: {node.attr.zone: a}")
	w.awaitReady()
	w.wantGone("data-0")
	if health := w.search.Status.Health; health != "yellow" || limited(w.script.Record()) {
		t.Errorf("health is %s, with %v; want yellow and no limit", health, w.script.Record().Settings)
	}
}

func TestARestartWaitsUntilItIsSafe(t *testing.T) {
	t.Parallel()
	w := form(t, "")
	w.script.Play(scripted.Script{DisksFull: true})
	w.send(http.MethodPut, "/late", `{"settings": {"number_of_shards": 3, "number_of_replicas": 1}}`)
	w.send(http.MethodPut, "/_cluster/settings", `{"transient": {"`+allocation+`": "none"}}`)
	w.edit("version: 3.5.0")
	w.awaitHeldUp("UpgradeReady", allocation+" is none")
	w.send(http.MethodPut, "/_cluster/settings", `{"transient": {"`+allocation+`": null}}`)
	w.awaitHeldUp("UpgradeReady", "logs-data-1 has the only copy of")
	w.wantGone()
	w.script.Play(scripted.Script{})
	w.wantIntact(3, "3.5.0")
}

func TestAPodThatOnlyFailsItsProbeWaitsItsTurn(t *testing.T) {
	t.Parallel()
	w := form(t, "")
	w.script.Play(scripted.Script{Slow: "logs-data-0"})
	w.plan(func(pod *corev1.Pod) bool { return pod.Name == "logs-data-0" }, cluster.PodPlan{State: cluster.PodUnready})
	w.awaitCondition("Ready", metav1.ConditionFalse, "Pools[data].Nodes")
	w.edit("version: 3.5.0")
	w.awaitHeldUp("UpgradeReady", "logs-data-0 is out")
	w.wantGone()
	w.losePatience()
	w.wantGone("data-0")
}

func TestAnIndexMadeDuringTheFlushGetsItsReplicasFirst(t *testing.T) {
	t.Parallel()
	w := form(t, "")
	var once sync.Once
	w.after.Store(new(func() {
		if slices.Contains(w.script.Record().Writes, "POST /_flush") {
			index := strings.NewReader(`{"settings": {"number_of_shards": 6, "number_of_replicas": 1}}`)
			once.Do(func() {
				w.script.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPut, "/late", index))
			})
		}
	}))
	w.edit("version: 3.5.0")
	w.wantIntact(3, "3.5.0")
	if writes := w.script.Record().Writes; !slices.ContainsFunc(writes, func(write string) bool { return strings.HasPrefix(write, "PUT /late") }) {
		t.Errorf("the index was not made: %q", writes)
	}
}

func TestFault37AMistypedVersionIsReverted(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		spec, broken string
		state        cluster.PodState
	}{
		"no such image": {"", "data-1", cluster.PodPending},
		"never joins":   {"", "data-1", cluster.PodUnready},
		"the only node": {"dataNodes: {replicas: 1}", "data-0", cluster.PodFailing},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := form(t, tc.spec)
			w.plan(runs("2.91.1"), cluster.PodPlan{State: tc.state})
			w.edit("version: 2.91.1")
			w.wantGone(tc.broken)
			w.awaitHeldUp("UpgradeReady", "")
			w.wantGone(tc.broken)

			w.edit("version: 2.19.1")
			w.awaitReady()
			w.wantGone(tc.broken, tc.broken)
			if status := w.search.Status; status.Version != "2.19.1" || limited(w.script.Record()) {
				t.Errorf("it healed to %+v, with %v", status, w.script.Record().Settings)
			}
		})
	}
}

func TestAllocationIsRestoredWithoutANodeThatStaysOut(t *testing.T) {
	t.Parallel()
	w := form(t, "")
	w.plan(runs("3.5.0"), cluster.PodPlan{State: cluster.PodPending})
	w.edit("version: 3.5.0")
	w.wantGone("data-1")
	w.awaitHeldUp("UpgradeReady", "logs-data-1 is out")
	if !limited(w.script.Record()) {
		t.Fatal("allocation was restored at once")
	}
	w.losePatience()
	cluster.Eventually(t, "allocation to be restored", func(context.Context) error {
		if settings := w.script.Record().Settings; len(settings) > 0 {
			return fmt.Errorf("the settings are %v", settings)
		}
		return nil
	})
	w.awaitHeldUp("UpgradeReady", "logs-data-1 is out")
	w.wantGone("data-1")
}

// losePatience has a new operator take every node that is out for stuck.
func (w *world) losePatience() {
	w.Stop()
	w.patience = time.Nanosecond
	w.Start()
}

func TestAChangeThatIsRevertedBeforeItsRestartLeavesNoPod(t *testing.T) {
	t.Parallel()
	w := form(t, "")
	var applied atomic.Bool
	allow := w.Proxy.Intercept(func(r proxy.Request, _ func() int) error {
		if r.IsWrite() && r.Resource == "statefulsets" {
			applied.Store(true)
		} else if r.IsWrite() && r.Resource == "opensearches" && applied.Load() {
			return errors.New("the restart cannot be recorded")
		}
		return nil
	})
	w.edit("settings: {a.b: x}, dataNodes: {replicas: 4}")
	w.awaitProbe("logs-data-3", "2.19.1")
	w.Stop()
	w.edit("settings: null")
	allow()
	w.Start()
	w.wantIntact(4, "2.19.1")
	w.wantGone("data-3")
}

func TestAFlushThatFailsHoldsNothingUp(t *testing.T) {
	t.Parallel()
	w := form(t, "")
	w.script.Play(scripted.Script{Refuse: "_flush"})
	w.edit("version: 3.5.0")
	w.wantIntact(3, "3.5.0")
}

func TestFault38VersionsAreRefused(t *testing.T) {
	t.Parallel()
	w := form(t, "coordinatingNodes: {replicas: 1}, dashboards: {enabled: true}")
	refuse := func(version, cause string) {
		t.Helper()
		w.Proxy.Reset()
		w.edit("version: " + version + ", settings: {node.attr.wanted: v" + version + "}")
		w.awaitHeldUp("UpgradeReady", cause)
		w.awaitCondition("Stalled", metav1.ConditionTrue, cause)
		if writes := w.Proxy.Requests().Writes().For("statefulsets", "deployments", "configmaps", "pods"); len(writes) > 0 {
			t.Errorf("for %s it wrote:\n%s", version, writes)
		}
	}
	refuse("2.18.0", "cannot be downgraded")
	refuse("4.0.0", "skips a major version")

	// One member joins with 3.5.0 and the next is held up. Then the first breaks, and only the record tells of it.
	w.plan(func(pod *corev1.Pod) bool { return runs("3.5.0")(pod) && pod.Name != "logs-data-1" }, cluster.PodPlan{State: cluster.PodPending})
	w.edit("version: 3.5.0")
	w.wantGone("data-1", "data-0")
	w.Stop()
	w.plan(runs("3.5.0"), cluster.PodPlan{State: cluster.PodFailing})
	w.Start()
	w.awaitHeldUp("Ready", "Health")
	refuse("2.19.1", "a node has joined with 3.5.0")
	refuse("4.0.0", "from 2.19.1 it skips a major version")

	w.heal()
	w.edit("version: 3.5.0, settings: {node.attr.wanted: v4.0.0}")
	w.awaitReady()
}

// runCounts returns how often each dependent has run, and so called Desired and matched, in this process.
func runCounts(t *testing.T) map[string]uint64 {
	families, err := metrics.Registry.Gather()
	harness.Must(t, err)
	counts := map[string]uint64{}
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			for _, label := range metric.GetLabel() {
				if family.GetName() == "espalier_dependent_duration_seconds" && label.GetName() == "dependent" {
					counts[label.GetValue()] += metric.GetHistogram().GetSampleCount()
				}
			}
		}
	}
	return counts
}

// It is not parallel, since the metrics are the process's.
func TestAnUpgradeLeavesTheOtherDependentsAlone(t *testing.T) {
	w := form(t, "dashboards: {enabled: true}, clusterSettings: {a.one: x}")
	// Whatever the change of the spec itself causes is over once the first node is held up.
	w.plan(runs("3.5.0"), cluster.PodPlan{State: cluster.PodPending})
	w.edit("version: 3.5.0")
	w.wantGone("data-1")
	w.awaitHeldUp("UpgradeReady", "logs-data-1 is out")
	began, before := time.Now(), runCounts(t)
	passesBefore, _ := w.Passes()

	// The dashboards follow the last node, so stop short of that one.
	w.plan(func(pod *corev1.Pod) bool { return pod.Name == "logs-data-0" && runs("3.5.0")(pod) }, cluster.PodPlan{State: cluster.PodPending})
	w.wantGone("data-1", "data-0")
	w.awaitHeldUp("UpgradeReady", "logs-data-0 is out")
	ran := func() []string {
		now := runCounts(t)
		maps.DeleteFunc(now, func(name string, count uint64) bool { return count == before[name] })
		// It looks for drift by a clock of its own, and the upgrade must add nothing to that.
		if polls := 1 + uint64(time.Since(began)/(30*poll)); now["ClusterSettings"] > before["ClusterSettings"]+polls {
			t.Errorf("ClusterSettings ran %d times, with at most %d polls due", now["ClusterSettings"]-before["ClusterSettings"], polls)
		}
		delete(now, "ClusterSettings")
		return slices.Sorted(maps.Keys(now))
	}
	want := []string{"Dashboards.Version", "DisruptionBudget", "Health", "Pods", "Pools.Nodes", "Routes", "Scaling.Drain", "StatefulSets", "Upgrade.Joined", "Upgrade.Restart", "Upgrade.Version"}
	if diff := cmp.Diff(want, ran()); diff != "" {
		t.Errorf("dependents that ran until the second node (-want +got):\n%s", diff)
	}
	w.heal()
	w.wantIntact(3, "3.5.0")
	if diff := cmp.Diff(append([]string{"Dashboards.Deployment"}, want...), ran()); diff != "" {
		t.Errorf("dependents that ran until the end (-want +got):\n%s", diff)
	}
	passes, _ := w.Passes()
	t.Logf("%d passes", passes-passesBefore)
}
