package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/examples/opensearch/api/v1alpha1"
	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/cluster/proxy"
)

const twoPools = `[{"name": "hot", "roles": ["data"], "replicas": 1}, {"name": "warm", "roles": ["data"], "replicas": 1}]`

func (d *demo) mistype(ctx context.Context) error {
	if len(d.search.Spec.NodePools) == 0 {
		d.begin("The manifest has no spec.nodePools, so hot and warm are added first")
		if _, err := d.edit(ctx, `{"nodePools": `+twoPools+`}`, "Ready", d.converged); err != nil {
			return err
		}
	}
	good := d.search.Spec.Version
	bad := good[:len("2.")] + "999.999"
	runsBad := func(pod *corev1.Pod) bool { return strings.HasSuffix(pod.Spec.Containers[0].Image, ":"+bad) }
	d.node.Plan(d.search.Namespace, func(pod *corev1.Pod) (plan cluster.PodPlan) {
		if runsBad(pod) {
			plan.State = cluster.PodPending
		}
		return plan
	})

	d.begin("Setting spec.version to %s, of which there is no image", bad)
	d.stuck = true
	var broken []corev1.Pod
	sent, err := d.edit(ctx, `{"version": "`+bad+`"}`, "It goes no further", func(ctx context.Context) error {
		var pods corev1.PodList
		if err := d.client.List(ctx, &pods, client.InNamespace(d.search.Namespace), client.HasLabels{"statefulset.kubernetes.io/pod-name"}); err != nil {
			return err
		}
		if broken = slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool { return !runsBad(&pod) }); len(broken) != 1 {
			return fmt.Errorf("%d nodes have the bad version", len(broken))
		}
		if !meta.IsStatusConditionFalse(d.search.Status.Conditions, "PoolsReady") {
			return errors.New("the status does not say that a pool is unready")
		}
		return nil
	})
	if err != nil {
		return err
	}
	if err := d.wantOnly(sent, &broken[0]); err != nil {
		return err
	}
	fmt.Printf("  Pools changed: 1 of %d. Nodes down: %s.\n", len(d.pools()), broken[0].Name)

	d.begin("Setting spec.version back to %s", good)
	d.stuck = false
	if sent, err = d.edit(ctx, `{"version": "`+good+`"}`, "Ready", d.converged); err != nil {
		return err
	}
	return d.wantOnly(sent, &broken[0])
}

func (d *demo) edit(ctx context.Context, spec, outcome string, check func(context.Context) error) (proxy.Requests, error) {
	if err := d.client.Patch(ctx, &d.search, client.RawPatch(types.MergePatchType, []byte(`{"spec": `+spec+`}`))); err != nil {
		return nil, err
	}
	return d.finish(ctx, outcome, check)
}

// wantOnly checks that no pod but this one was deleted, and that no other pool with nodes was changed.
func (d *demo) wantOnly(sent proxy.Requests, pod *corev1.Pod) error {
	others := sent.Writes().For("statefulsets", "pods").Where(func(r proxy.Request) bool {
		pool, known := d.pools()[strings.TrimPrefix(r.Name, d.search.Name+"-")]
		return r.Name != pod.Name && r.Name+"-" != pod.GenerateName && (!known || *pool.Replicas > 0)
	})
	if len(others) > 0 {
		return fmt.Errorf("the change should have reached only %s and its pool, and the operator sent:\n%s", pod.Name, others)
	}
	return nil
}

// pools returns all of them by name, with those of dataNodes and clusterManagerNodes.
func (d *demo) pools() map[string]v1alpha1.NodePool {
	spec := d.search.Spec
	pools := map[string]v1alpha1.NodePool{"data": {Replicas: spec.DataNodes.Replicas, Roles: []v1alpha1.Role{v1alpha1.RoleData}}}
	if managers := spec.ClusterManagerNodes; managers != nil {
		pools["manager"] = v1alpha1.NodePool{Replicas: managers.Replicas}
	}
	for _, pool := range spec.NodePools {
		pools[pool.Name] = pool
	}
	return pools
}

// nodes counts those that the pools should have.
func (d *demo) nodes() (all, withData int32) {
	for _, pool := range d.pools() {
		if all += *pool.Replicas; slices.Contains(pool.Roles, v1alpha1.RoleData) {
			withData += *pool.Replicas
		}
	}
	return all, withData
}
