//go:build opensearch

package test

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"testing"

	"github.com/opensearch-project/opensearch-go/v4"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/examples/opensearch/api/v1alpha1"
	"github.com/espalier/espalier/examples/opensearch/internal/admin"
	"github.com/espalier/espalier/examples/opensearch/scripted"
	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/harness"
)

type settings = map[string]v1alpha1.SettingValue

func TestTheScriptKeepsTheContract(t *testing.T) {
	t.Parallel()
	w := form(t, "")
	w.Stop()
	scripted.Check(t, w.transport, w.url())
	w.wantIntact(3, "2.19.1")
}

func TestFault34EveryPodIsDeleted(t *testing.T) {
	t.Parallel()
	for name, wipe := range map[string]bool{"with their volumes kept": false, "with the first volume lost": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := form(t, "")
			for _, condition := range []string{"BootstrapReady", "UpgradeReady", "ScalingReady"} {
				if !meta.IsStatusConditionTrue(w.search.Status.Conditions, condition) {
					t.Errorf("%s is not true", condition)
				}
			}
			cluster.Eventually(t, "green", w.isGreen)
			w.Stop()
			w.plan(isMember, cluster.PodPlan{State: cluster.PodPending})
			claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: w.Namespace, Name: "data-logs-data-0"}}
			if wipe {
				harness.Must(t, w.Client.Delete(t.Context(), claim)) // it goes once its pod has
			}
			harness.Must(t, w.Client.DeleteAllOf(t.Context(), &corev1.Pod{}, client.InNamespace(w.Namespace), client.GracePeriodSeconds(0)))
			w.Proxy.Reset()
			w.Start()
			w.awaitHeldUp("Ready", "no node is ready")
			w.heal()
			w.awaitReady()
			cluster.Eventually(t, "green", w.isGreen)
			if n := w.script.Record().Bootstraps; n != 1 {
				t.Errorf("it bootstrapped %d times", n)
			}
			if writes := w.Proxy.Requests().Writes().For("configmaps", "statefulsets", "pods"); len(writes) > 0 {
				t.Errorf("it wrote:\n%s", writes)
			}
		})
	}
}

// isGreen wants each of the eight copies of the index to be started.
func (w *world) isGreen(ctx context.Context) error {
	api, err := admin.New(opensearch.Config{Addresses: []string{w.url()}, Transport: w.transport})
	if err != nil {
		return err
	}
	state, err := api.State(ctx)
	if err != nil {
		return err
	}
	var copies int
	for _, n := range state.Shards {
		copies += n
	}
	if state.Status != "green" || copies != 8 {
		return fmt.Errorf("it is %s with %d copies", state.Status, copies)
	}
	return nil
}

func TestClusterSettingsAreKept(t *testing.T) {
	t.Parallel()
	w := form(t, "dataNodes: {replicas: 1}, clusterSettings: {a.one: x, a.two: z}")
	await := func(want map[string]string) {
		t.Helper()
		cluster.Eventually(t, fmt.Sprint(want), func(context.Context) error {
			got := w.script.Record().Settings
			if len(want) > 1 {
				maps.DeleteFunc(got, func(name, _ string) bool { return strings.HasPrefix(name, "cluster.metadata.espalier.") })
			}
			if !maps.Equal(got, want) {
				return fmt.Errorf("they are %v", got)
			}
			return nil
		})
	}
	w.send(http.MethodPut, "/_cluster/settings", `{"persistent": {"a.one": "drift", "a.two": null, "theirs": "kept"}}`)
	await(map[string]string{"a.one": "x", "a.two": "z", "theirs": "kept"})
	w.edit("clusterSettings: {a.one: null}")
	await(map[string]string{"a.two": "z", "theirs": "kept"})
	w.script.Play(scripted.Script{Starting: true}) // which must not pass for their having gone
	w.edit("clusterSettings: null")
	w.awaitCondition("Ready", metav1.ConditionFalse, "ClusterSettings")
	w.script.Play(scripted.Script{})
	await(map[string]string{"theirs": "kept"})
	w.wantGone()
}

func TestDeletion(t *testing.T) {
	t.Parallel()
	for deleteVolumes, want := range map[bool]int{false: 1, true: 0} {
		t.Run(fmt.Sprint("deleteVolumes ", deleteVolumes), func(t *testing.T) {
			t.Parallel()
			w := form(t, fmt.Sprint("dataNodes: {replicas: 1}, clusterSettings: {a.one: x}, deleteVolumes: ", deleteVolumes))
			w.script.Play(scripted.Script{Refuse: "/"}) // a cluster that is down holds nothing up
			pod := &w.members()[0]
			harness.Must(t, w.Client.Delete(t.Context(), w.search))
			w.AwaitGone(w.search, pod)
			cluster.Eventually(t, fmt.Sprint(want, " claims"), func(ctx context.Context) error {
				var claims corev1.PersistentVolumeClaimList
				if err := w.Client.List(ctx, &claims, client.InNamespace(w.Namespace)); err != nil {
					return err
				}
				if len(claims.Items) != want || want > 0 && (claims.Items[0].DeletionTimestamp != nil || len(claims.Items[0].OwnerReferences) > 0) {
					return fmt.Errorf("there are %+v", claims.Items)
				}
				return nil
			})
		})
	}
}
