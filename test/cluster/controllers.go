package cluster

import (
	"context"
	"errors"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/espalier/espalier/test/cluster/process"
)

// controllers leaves out those that need a real node, network or storage.
var controllers = []string{
	"garbagecollector", "namespace", "serviceaccount", "resourcequota", "clusterrole-aggregation",
	"deployment", "replicaset", "statefulset", "daemonset", "disruption",
	"job", "cronjob", "ttl-after-finished", "pvc-protection", "pv-protection",
}

func (c *Cluster) startControllers(ctx context.Context, binaries string, images map[string]process.Image) (err error) {
	if c.controllers, err = newServer(c.dir, binaries, "kube-controller-manager"); err != nil {
		return err
	}
	if c.Node, err = startNode(ctx, c.clientset, c.dir, images); err != nil {
		return err
	}
	return c.runControllerManager(ctx)
}

func (c *Cluster) runControllerManager(ctx context.Context) error {
	err := c.controllers.start(
		"--kubeconfig="+c.Kubeconfig,
		"--controllers="+strings.Join(controllers, ","),
		"--leader-elect=false",
		"--secure-port=0",
		"--kube-api-qps=2000",
		"--kube-api-burst=4000",
	)
	if err != nil {
		return err
	}
	if err := c.awaitGarbageCollector(ctx); err != nil {
		return errors.Join(err, c.controllers.lastWords())
	}
	return nil
}

// awaitGarbageCollector waits until an orphan is collected. The garbage collector must first have
// listed every kind, which makes it the last controller to start work.
func (c *Cluster) awaitGarbageCollector(ctx context.Context) error {
	configMaps := c.clientset.CoreV1().ConfigMaps(metav1.NamespaceDefault)
	orphan, err := configMaps.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
		GenerateName:    "orphan-",
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "ConfigMap", Name: "gone", UID: uuid.NewUUID()}},
	}}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	return await(ctx, "the garbage collector", func(ctx context.Context) error {
		if _, err := configMaps.Get(ctx, orphan.Name, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
			return errors.Join(errors.New("an orphan has not been collected"), err)
		}
		return nil
	})
}
