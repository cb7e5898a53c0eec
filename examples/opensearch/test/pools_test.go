//go:build opensearch

package test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/espalier/espalier/examples/opensearch/scripted"
	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/harness"
)

const (
	hotAndWarm = "nodePools: [{name: hot, roles: [data], replicas: 1}, {name: warm, roles: [data], replicas: 1}]"
	component  = "app.kubernetes.io/component"
)

func (w *world) set(pool string) *appsv1.StatefulSet {
	return harness.Read(w.Fixture, &appsv1.StatefulSet{ObjectMeta: w.Meta("logs-" + pool)})
}

// wantWritten checks which objects of a kind have been written since the proxy was reset.
func (w *world) wantWritten(resource string, want ...string) {
	w.T.Helper()
	var got []string
	for _, r := range w.Proxy.Requests().Writes().For(resource) {
		got = append(got, strings.TrimPrefix(r.Name, "logs-"))
	}
	if got = slices.Compact(slices.Sorted(slices.Values(got))); !slices.Equal(got, want) {
		w.T.Fatalf("it wrote the %s %q; want %q", resource, got, want)
	}
}

func TestABadChangeReachesOnePool(t *testing.T) {
	t.Parallel()
	w := form(t, hotAndWarm)
	cluster.Eventually(t, "green", w.isGreen)
	good := w.set("hot").Status.UpdateRevision
	w.plan(func(pod *corev1.Pod) bool {
		return pod.Labels[component] == "hot" && pod.Labels[appsv1.StatefulSetRevisionLabel] != good
	}, cluster.PodPlan{State: cluster.PodFailing})
	var gone []string
	for _, tc := range []struct {
		change, revert string
		configMaps     []string
	}{
		{"version: 2.91.1", "version: 2.19.1", nil},
		{"settings: {no.such: x}", "settings: null", []string{"config", "hot"}},
	} {
		w.Proxy.Reset()
		w.dieWhen(limited, func() { w.edit(tc.change) })
		w.revive()
		gone = append(gone, "hot-0")
		w.wantGone(gone...)
		w.Stop()
		w.Start()
		w.awaitHeldUp("UpgradeReady", "logs-hot-0 is out")
		if progress := w.search.Status.Progress; progress != "0/5" {
			t.Errorf("after %s the progress is %s", tc.change, progress)
		}
		w.wantGone(gone...)

		w.edit(tc.revert)
		w.wantIntact(5, "2.19.1")
		gone = append(gone, "hot-0")
		w.wantGone(gone...)
		w.wantWritten("statefulsets", "hot")
		w.wantWritten("configmaps", tc.configMaps...)
	}
}

func TestAPoolWhoseNodeOnlyOpensItsPortHoldsTheOthersBack(t *testing.T) {
	t.Parallel()
	w := start(t, "dataNodes: {replicas: 1}, "+hotAndWarm+", "+secured).secure()
	w.script.Play(scripted.Script{Outside: "3.5.0"})
	w.Proxy.Reset()
	w.edit("version: 3.5.0")
	w.awaitProbe("logs-hot-0", "3.5.0")
	w.awaitHeldUp("PoolsReady", "logs-hot-0 is out")

	w.script.Play(scripted.Script{Outside: "3.5.0", Refuse: "/"})
	w.awaitHeldUp("Ready", "as scripted")
	w.wantWritten("statefulsets", "hot")

	w.script.Play(scripted.Script{Outside: "3.5.0"})
	w.edit("version: 2.19.1")
	w.wantIntact(3, "2.19.1")
	w.wantGone("hot-0", "hot-0")
}

func TestAPoolThatLeavesIsDrainedFirst(t *testing.T) {
	t.Parallel()
	w := form(t, "dataNodes: {replicas: 1}, nodePools: [{name: old, roles: [data, cluster_manager], replicas: 2}]")
	cluster.Eventually(t, "green", w.isGreen)
	w.Proxy.Reset()
	w.edit("nodePools: null")
	w.awaitHeldUp("ScalingReady", "logs-old-1 still has shards") // one node has no room for the replicas
	w.Stop()
	w.Start()
	w.awaitHeldUp("PoolsReady", "yet to be drained: 2")
	w.wantGone()

	w.edit("dataNodes: {replicas: 2}")
	w.wantIntact(2, "2.19.1")
	w.wantGone("old-1", "old-0")
	w.wantExcluded("logs-old-1", "logs-old-0")
	var deleted []string
	for _, r := range w.Proxy.Requests().Writes() {
		if r.Verb == "delete" {
			deleted = append(deleted, r.Resource+" "+r.Name)
		}
	}
	if diff := cmp.Diff([]string{"statefulsets logs-old", "configmaps logs-old"}, slices.Compact(deleted)); diff != "" {
		t.Errorf("deleted (-want +got):\n%s", diff)
	}
	if got := w.selected("discovery"); got != "data" {
		t.Errorf("discovery selects %q", got)
	}
}

// selected returns the component that a Service selects, or nothing if it selects all.
func (w *world) selected(service string) string {
	return harness.Read(w.Fixture, &corev1.Service{ObjectMeta: w.Meta("logs-" + service)}).Spec.Selector[component]
}

// Draining and restarting must not wait for each other, whichever pool has its turn.
func TestOneEditUpgradesAndReplacesEveryPool(t *testing.T) {
	t.Parallel()
	w := form(t, "dataNodes: {replicas: 2}, nodePools: [{name: old, roles: [data, cluster_manager], replicas: 1}]")
	cluster.Eventually(t, "green", w.isGreen)
	w.edit("version: 3.5.0, dataNodes: {replicas: 0}, nodePools: [{name: new, roles: [data, cluster_manager]}]")
	w.wantIntact(3, "3.5.0")
	cluster.Eventually(t, "green", w.isGreen)
	if clients, voters := w.selected("http"), w.selected("discovery"); clients != "new" || voters != "" || w.search.Status.ReadyDataNodes != 3 {
		t.Errorf("the Services select %q and %q, and the status is %+v", clients, voters, w.search.Status)
	}
}

func TestAClusterOfPoolsAloneIsEvictedOneNodeAtATime(t *testing.T) {
	t.Parallel()
	w := form(t, "dataNodes: {replicas: 0}, nodePools: [{name: boss, roles: [cluster_manager], replicas: 1}, {name: hot, roles: [data], replicas: 2}]")
	w.wantIntact(3, "2.19.1")
	w.Await("the budget to count every pool", func(context.Context) error {
		status := harness.Read(w.Fixture, &policyv1.PodDisruptionBudget{ObjectMeta: w.Meta("logs-nodes")}).Status
		if status.ExpectedPods != 3 || status.DisruptionsAllowed != 1 {
			return fmt.Errorf("its status is %+v", status)
		}
		return nil
	})
	first := w.members()[1]
	w.plan(func(pod *corev1.Pod) bool { return pod.Name == first.Name && pod.UID != first.UID }, cluster.PodPlan{State: cluster.PodPending})
	evict := func(pod string) error {
		return w.Client.SubResource("eviction").Create(t.Context(), &corev1.Pod{ObjectMeta: w.Meta(pod)}, &policyv1.Eviction{})
	}
	w.Must(evict(first.Name))
	if err := evict("logs-boss-0"); !apierrors.IsTooManyRequests(err) {
		t.Errorf("the eviction of a node of another pool gives %v", err)
	}

	w.Delete(w.search) // which drains nothing
	w.AwaitGone(w.search, &appsv1.StatefulSet{ObjectMeta: w.Meta("logs-hot")})
}

func TestAnUpgradeThatStopsBetweenPoolsKeepsItsLowestVersion(t *testing.T) {
	t.Parallel()
	w := form(t, "dataNodes: {replicas: 1}, nodePools: [{name: hot, roles: [ingest], replicas: 1}]")
	w.plan(func(pod *corev1.Pod) bool { return pod.Name == "logs-data-0" && runs("3.5.0")(pod) }, cluster.PodPlan{State: cluster.PodPending})
	w.edit("version: 3.5.0")
	w.wantGone("hot-0", "data-0")
	w.edit("version: 4.0.0")
	w.awaitCondition("Stalled", metav1.ConditionTrue, "from 2.19.1 it skips a major version")
}
