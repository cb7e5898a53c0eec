//go:build opensearch

package test

import (
	"context"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/examples/opensearch/scripted"
	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/harness"
)

func (w *world) claim(pod string) *corev1.PersistentVolumeClaim {
	return harness.Read(w.Fixture, &corev1.PersistentVolumeClaim{ObjectMeta: w.Meta("data-logs-" + pod)})
}

// expand does the work of a storage driver, once the claim asks for the size.
func (w *world) expand(pod, size string) {
	w.T.Helper()
	w.Await("the claim of "+pod+" to grow", func(ctx context.Context) error {
		claim := w.claim(pod)
		if got := claim.Spec.Resources.Requests.Storage().String(); got != size {
			return fmt.Errorf("it asks for %s", got)
		}
		claim.Status.Capacity = claim.Spec.Resources.Requests
		return w.Client.Status().Update(ctx, claim)
	})
}

func TestVolumesGrow(t *testing.T) {
	t.Parallel()
	class := harness.Create(t, shared.Get(t), &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{GenerateName: "disks-"}, Provisioner: "example.com/disks"})
	w := form(t, "deleteVolumes: true, dataNodes: {replicas: 2, storage: {className: "+class.Name+"}}")
	before := w.claim("data-0")
	w.edit("dataNodes: {storage: {size: 20Gi}}")
	w.awaitCondition("VolumesReady", metav1.ConditionFalse, fmt.Sprintf("data-logs-data-0 cannot grow to 20Gi, for which its StorageClass %q needs allowVolumeExpansion", class.Name))

	w.edit("dataNodes: {replicas: 3}")
	w.awaitProbe("logs-data-2", "2.19.1")
	if got := w.claim("data-2").Spec.Resources.Requests.Storage().String(); got != "20Gi" {
		t.Errorf("a new node's claim asks for %s", got)
	}

	w.Edit(class, func() { class.AllowVolumeExpansion = new(true) })
	w.expand("data-0", "20Gi")
	w.awaitCondition("Ready", metav1.ConditionFalse, "data-logs-data-1 has yet to grow from 10Gi to 20Gi")
	w.expand("data-1", "20Gi")
	w.wantIntact(3, "2.19.1")
	w.wantGone()
	if after := w.claim("data-0"); after.UID != before.UID || after.DeletionTimestamp != nil {
		t.Errorf("the claim was replaced, or is going: %+v", after.ObjectMeta)
	}
}

func TestAStatefulSetThatIsMadeAnewKeepsItsUndrainedNodes(t *testing.T) {
	t.Parallel()
	w := form(t, "")
	cluster.Eventually(t, "green", w.isGreen)
	w.script.Play(scripted.Script{StallRelocations: true})
	w.Stop() // as if between the deletion and the creation
	w.edit("dataNodes: {replicas: 2}")
	set := w.set("data")
	w.Delete(set, client.PropagationPolicy(metav1.DeletePropagationOrphan))
	w.AwaitGone(set)
	w.Start()
	w.awaitHeldUp("ScalingReady", "logs-data-2 still has shards")
	w.wantGone()
}
