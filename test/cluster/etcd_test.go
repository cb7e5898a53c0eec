package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/test/cluster"
)

func TestRestoreTakesObjectsBackAndExpiresWatches(t *testing.T) {
	t.Parallel()
	c, ctx := cluster.New(t, cluster.Options{Controllers: true}), t.Context()
	namespace := c.Namespace(t)
	edited, deleted := configMap(namespace, "edited"), configMap(namespace, "deleted")
	must(t, errors.Join(c.Client.Create(ctx, edited), c.Client.Create(ctx, deleted)))
	want := fmt.Sprintf("deleted@%s edited@%s ", deleted.ResourceVersion, edited.ResourceVersion)
	snapshot, err := c.SnapshotEtcd(ctx)
	must(t, err)

	for range 2 { // a snapshot is not used up
		must(t, errors.Join(c.Client.Delete(ctx, deleted), c.Client.Create(ctx, configMap(namespace, "later"))))
		latest := edited.DeepCopy()
		for i := range 200 { // more than a restart writes by itself
			latest.Data = map[string]string{"count": strconv.Itoa(i)}
			must(t, c.Client.Update(ctx, latest))
		}
		began := time.Now()
		must(t, c.RestoreEtcd(ctx, snapshot))
		t.Log("restored in", time.Since(began))

		var list corev1.ConfigMapList
		must(t, c.Client.List(ctx, &list, client.InNamespace(namespace)))
		var got string
		for _, item := range list.Items {
			got += item.Name + "@" + item.ResourceVersion + " "
		}
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
		resumed, err := c.Client.Watch(ctx, &list, &client.ListOptions{Raw: &metav1.ListOptions{
			ResourceVersion: latest.ResourceVersion, TimeoutSeconds: new(int64(30)),
		}})
		must(t, err)
		if event := <-resumed.ResultChan(); event.Type != watch.Error || !apierrors.IsResourceExpired(apierrors.FromObject(event.Object)) {
			t.Errorf("a resumed watch got %v, want 410", event)
		}
		resumed.Stop()
	}

	d := &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "later"},
		Spec:       appsv1.DeploymentSpec{Selector: selector, Template: podTemplate("")},
	}
	must(t, c.Client.Create(ctx, d))
	cluster.Eventually(t, "the controllers and the node to carry on", func(ctx context.Context) error {
		if err := c.Client.Get(ctx, client.ObjectKeyFromObject(d), d); err != nil || d.Status.ReadyReplicas == 1 {
			return err
		}
		return errors.New("no pod is ready")
	})

	if c.RestoreEtcd(ctx, nil) == nil || shared.Get(t).RestoreEtcd(ctx, snapshot) == nil {
		t.Error("a cluster was restored without a snapshot of its own")
	}
	must(t, c.Stop())
	if _, err := c.SnapshotEtcd(ctx); err == nil || c.RestoreEtcd(ctx, snapshot) == nil {
		t.Error("a stopped cluster was snapshotted or restored")
	}
}
