package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/espalier/espalier/test/cluster"
)

func ExampleStart() {
	c, err := cluster.Start(context.Background(), cluster.Options{CRDPaths: []string{"config/crd"}, Controllers: true})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("export KUBECONFIG=" + c.Kubeconfig)

	// Pods take a second to start, and those of one image never do.
	c.Node.Plan("default", func(pod *corev1.Pod) cluster.PodPlan {
		if pod.Spec.Containers[0].Image == "app:broken" {
			return cluster.PodPlan{State: cluster.PodFailing}
		}
		return cluster.PodPlan{StartDelay: time.Second}
	})

	if err := c.Stop(); err != nil {
		log.Fatal(err)
	}
}

func ExampleCluster_RestoreEtcd() {
	ctx := context.Background()
	c, err := cluster.Start(ctx, cluster.Options{})
	if err != nil {
		log.Fatal(err)
	}
	snapshot, err := c.SnapshotEtcd(ctx)
	if err != nil {
		log.Fatal(err)
	}

	// Whatever is written here is lost in the restore, as after a disaster.

	if err := errors.Join(c.RestoreEtcd(ctx, snapshot), c.Stop()); err != nil {
		log.Fatal(err)
	}
}
