package scenarios_test

import (
	"context"
	"fmt"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/test/cluster"
)

func fixed[T client.Object](obj T) *Object[T] {
	return &Object[T]{Desired: func(*Scope, *App) (T, error) { return obj, nil }}
}

func TestDefaultReadiness(t *testing.T) {
	t.Parallel()
	podsAre := func(s *scene, state cluster.PodState) {
		s.Cluster.Node.Plan(s.Namespace, func(*corev1.Pod) cluster.PodPlan { return cluster.PodPlan{State: state} })
	}
	// started waits until the controller has reported on the object a, which is when kstatus would call it current.
	started := func(s *scene, obj client.Object, reported func() bool) {
		s.Await("its controller reports", func(ctx context.Context) error {
			if err := s.Client.Get(ctx, client.ObjectKey{Namespace: s.Namespace, Name: "a"}, obj); err != nil || reported() {
				return err
			}
			return fmt.Errorf("it is %+v", obj)
		})
	}

	underManager(t, "a running Job is not ready", "A", func(s *scene) {
		s.nodes["A"] = fixed(job("a"))
		podsAre(s, cluster.PodUnready)
		s.start()
		s.give("")
		live := &batchv1.Job{}
		started(s, live, func() bool { return live.Status.Active == 1 })
		s.then(outcome{Applied: "a", States: "A=Waiting", Message: "A: Job a: it has not completed"})
		podsAre(s, cluster.PodHealthy)
		s.then(outcome{})
	})

	underManager(t, "a Job that has failed fails", "A", func(s *scene) {
		s.nodes["A"] = fixed(job("a"))
		podsAre(s, cluster.PodFailing)
		s.start()
		s.give("")
		equal(s, "the reason", s.AwaitUnready(s.app, "it has failed", "backoff limit").Reason, "Failed")
	})

	underManager(t, "an OnDelete StatefulSet short of ready pods is not ready", "A", func(s *scene) {
		selector := map[string]string{"app": "a"}
		s.nodes["A"] = fixed(&appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Name: "a"}, Spec: appsv1.StatefulSetSpec{
			Selector:       &metav1.LabelSelector{MatchLabels: selector},
			UpdateStrategy: appsv1.StatefulSetUpdateStrategy{Type: appsv1.OnDeleteStatefulSetStrategyType},
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: selector},
				Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "serve:1"}}},
			},
		}})
		podsAre(s, cluster.PodUnready)
		s.start()
		s.give("")
		live := &appsv1.StatefulSet{}
		started(s, live, func() bool { return live.Status.Replicas == 1 })
		s.then(outcome{Applied: "a", States: "A=Waiting", Message: "A: StatefulSet a: Ready: 0/1"})
		podsAre(s, cluster.PodHealthy)
		s.then(outcome{})
	})

	bothWays(t, "a Pending claim is ready", "A", func(s *scene) {
		claim := fixed(&corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: "a"}, Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}},
		}})
		s.nodes["A"], claim.Retain = claim, retainOf("A")
		s.start()
		s.give("")
		s.then(outcome{Applied: "a"})
		equal(s, "its phase", read(s, "a", &corev1.PersistentVolumeClaim{}).Status.Phase, corev1.ClaimPending)
	})

	bothWays(t, "a custom kind follows its Ready condition and that one's generation", "A", func(s *scene) {
		s.nodes["A"] = customObject(widgetKind, "a")
		report := func(status string, generation int) {
			s.report(widgetKind, "a", fmt.Sprintf(`{"conditions": [{"type": "Ready", "status": %q, "message": "warming up", "observedGeneration": %d}]}`, status, generation))
		}
		s.start()
		s.give("rev=1")
		s.then(outcome{Applied: "a", States: "A=Waiting", Message: "A: Widget a: its controller has not reported a status yet (if it never does, set Ready)"})
		report("False", 1)
		s.then(outcome{States: "A=Waiting", Message: "A: Widget a: warming up"})
		report("True", 1)
		s.then(outcome{})
		s.give("rev=2")
		s.then(outcome{Applied: "a", States: "A=Waiting", Message: "A: Widget a: its controller has not seen generation 2 yet"})
	})
}
