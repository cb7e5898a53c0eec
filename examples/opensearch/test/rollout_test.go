//go:build opensearch

package test

import (
	"bytes"
	"slices"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/espalier/espalier/examples/opensearch/api/v1alpha1"
	"github.com/espalier/espalier/examples/opensearch/scripted"
	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/workflow"
)

func TestInARolloutOnlyAChangeFromOutsideTakesASlot(t *testing.T) {
	t.Parallel()
	w := start(t, "dataNodes: {replicas: 1}, nodePools: [{name: hot, roles: [data], replicas: 2}], "+secured,
		workflow.Rollout(workflow.RolloutOptions[*v1alpha1.OpenSearch]{AtOnce: 1}))
	var tookASlot atomic.Bool
	w.Proxy.Intercept(func(r proxy.Request, _ func() int) error {
		if r.Resource == "opensearches" && bytes.Contains(r.Body, []byte("/rollout")) { // its entry in the state
			tookASlot.Store(true)
		}
		return nil
	})
	w.secure()
	w.dieWhen(limited, func() {
		w.edit("version: 3.5.0, clusterSettings: {a.one: x}, nodePools: [{name: hot, roles: [data], replicas: 1}]")
	})
	w.revive()
	if w.awaitReady(); w.search.Status.Version != "3.5.0" || w.search.Status.Progress != "2/2" || len(w.members()) != 2 {
		t.Fatalf("the edit has ended with %+v", w.search.Status)
	}

	w.script.Play(scripted.Script{Refuse: "/"})
	w.awaitCondition("Ready", metav1.ConditionFalse, "as scripted")
	w.Stop()
	w.Start()
	w.awaitHeldUp("Ready", "as scripted")
	w.script.Play(scripted.Script{})
	w.awaitReady()
	if tookASlot.Load() {
		t.Error("it took a slot for its creation, its owner's edit, or an outage")
	}
	w.AssertRestartIsSilent()

	before := w.members()
	secret := &corev1.Secret{ObjectMeta: w.Meta("both")}
	w.plan(func(pod *corev1.Pod) bool { // so that it stays unready until we have looked
		return !slices.ContainsFunc(before, func(old corev1.Pod) bool { return old.UID == pod.UID })
	}, cluster.PodPlan{State: cluster.PodPending})
	w.Edit(secret, func() { secret.Data["ca.crt"] = append(secret.Data["ca.crt"], '\n') })
	w.awaitCondition("Ready", metav1.ConditionFalse, "")
	w.heal()
	w.awaitReady()
	for i, pod := range w.members() {
		if pod.UID == before[i].UID {
			t.Errorf("%s has not restarted for the new certificate", pod.Name)
		}
	}
	if !tookASlot.Load() {
		t.Error("it took no slot for the new certificate")
	}
}
