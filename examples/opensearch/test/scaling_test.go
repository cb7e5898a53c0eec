//go:build opensearch

package test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/espalier/espalier/examples/opensearch/scripted"
	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/harness"
)

func TestFault31ANodeStaysUntilItIsSeenToBeEmpty(t *testing.T) {
	t.Parallel()
	w := form(t, "dataNodes: {replicas: 4}")
	w.script.Play(scripted.Script{Refuse: "routing_table"})
	w.edit("dataNodes: {replicas: 3}")
	w.awaitHeldUp("ScalingReady", "listing the shards: 500")
	w.wantGone()

	w.script.Play(scripted.Script{Starting: true})
	w.awaitHeldUp("ScalingReady", "listing the shards: the cluster has not recovered its state")
	w.wantGone()

	w.script.Play(scripted.Script{StallRelocations: true})
	w.awaitHeldUp("ScalingReady", "logs-data-3 still has shards")
	w.wantGone()

	w.script.Play(scripted.Script{})
	w.wantIntact(3, "2.19.1")
	w.wantGone("data-3")
}

func TestFault32ScaleDownDuringARestart(t *testing.T) {
	t.Parallel()
	w := form(t, "dataNodes: {replicas: 4}")
	// Events come late, so the operator's cache shows pods that have already gone.
	w.Proxy.LagWatches(3*poll, "pods")
	w.plan(runs("3.5.0"), cluster.PodPlan{State: cluster.PodPending})
	w.edit("version: 3.5.0")
	w.wantGone("data-2")

	w.edit("dataNodes: {replicas: 3}")
	w.awaitHeldUp("ScalingReady", "")
	w.wantGone("data-2")
	w.heal()
	w.wantIntact(3, "3.5.0")
}

func TestFault32AnEmptyNodeWaitsItsTurn(t *testing.T) {
	t.Parallel()
	w := form(t, "dataNodes: {replicas: 2}, clusterManagerNodes: {replicas: 3}")
	cluster.Eventually(t, "green", w.isGreen) // or losing a data node would turn it red
	w.plan(func(pod *corev1.Pod) bool { return pod.Name == "logs-data-0" }, cluster.PodPlan{State: cluster.PodUnready})
	w.awaitCondition("Ready", metav1.ConditionFalse, "Pools[data].Nodes")
	w.edit("clusterManagerNodes: {replicas: 2}")
	w.awaitHeldUp("ScalingReady", "logs-manager-2 stays while logs-data-0 is out")
	w.wantGone()
	w.heal()
	w.wantIntact(4, "2.19.1")
}

func TestFault33ManagersGoFromThreeToOne(t *testing.T) {
	t.Parallel()
	w := form(t, "dataNodes: {replicas: 2}, clusterManagerNodes: {replicas: 3}")
	w.edit("clusterManagerNodes: {replicas: 1}")
	w.wantIntact(3, "2.19.1") // without the exclusions, the voters lose their majority
	w.wantGone("manager-2", "manager-1")
	w.wantExcluded("logs-manager-2", "logs-manager-1")
}

func (w *world) wantExcluded(nodes ...string) {
	w.T.Helper()
	for _, node := range nodes {
		if writes := w.script.Record().Writes; !slices.Contains(writes, "POST /_cluster/voting_config_exclusions?node_names="+node) {
			w.T.Errorf("%s was not excluded from voting:\n%s", node, strings.Join(writes, "\n"))
		}
	}
}

func TestFault33TheChangeIsReverted(t *testing.T) {
	t.Parallel()
	w := form(t, "dataNodes: {replicas: 2}, clusterManagerNodes: {replicas: 3}")
	w.dieWhen(func(r scripted.Record) bool { return len(r.Excluded) > 0 }, func() { w.edit("clusterManagerNodes: {replicas: 1}") })
	w.edit("clusterManagerNodes: {replicas: 3}")
	w.revive()
	w.wantIntact(5, "2.19.1")
	w.wantGone()
}

func TestAPodThatNeverStartedCanBeScaledAway(t *testing.T) {
	t.Parallel()
	w := form(t, "")
	w.plan(func(pod *corev1.Pod) bool { return pod.Name > "logs-data-2" }, cluster.PodPlan{State: cluster.PodPending})
	w.edit("dataNodes: {replicas: 5}")
	w.Await("the new pods", func(context.Context) error {
		if n := len(w.members()); n < 5 {
			return fmt.Errorf("there are %d in all", n)
		}
		return nil
	})
	w.awaitHeldUp("Ready", "Pools[data].Nodes")
	w.edit("dataNodes: {replicas: 3}")
	w.awaitReady()
	w.wantGone("data-4", "data-3")
	w.wantExcluded("logs-data-4", "logs-data-3") // either might have joined at the last moment
}

func TestAScaleUpThatHalfFailedIsReverted(t *testing.T) {
	t.Parallel()
	w := form(t, "")
	w.plan(func(pod *corev1.Pod) bool { return pod.Name == "logs-data-3" }, cluster.PodPlan{State: cluster.PodPending})
	w.edit("dataNodes: {replicas: 5}")
	w.awaitHeldUp("Ready", "Ready: 4/5")
	w.edit("dataNodes: {replicas: 3}")
	w.awaitReady()
	w.wantGone("data-4", "data-3")
	if incidents := w.script.Record().Incidents; len(incidents) > 0 {
		t.Errorf("incidents: %q", incidents)
	}
}

func TestAPlanChangesNothingInOpenSearch(t *testing.T) {
	t.Parallel()
	w := form(t, "dataNodes: {replicas: 4}")
	w.Stop()
	w.send(http.MethodGet, "/_cluster/health", "")
	before := w.script.Record().Writes

	next := w.search.DeepCopy()
	next.Spec.Version, *next.Spec.DataNodes.Replicas = "3.5.0", 3
	next.Spec.ClusterSettings = settings{"action.auto_create_index": "false"}
	result, err := w.workflow().Plan(t.Context(), w.Client, next)
	harness.Must(t, err)
	harness.Must(t, result.Err())
	if len(result.Of("Pools[data].Nodes").Changes) != 1 || len(result.Of("ClusterSettings").Changes) != 1 {
		t.Errorf("the plan lacks a change: %+v", result.Outcomes)
	}
	if after := w.script.Record().Writes; len(after) > len(before) {
		t.Errorf("the plan sent %q", after[len(before):])
	}
	w.wantGone()
}
