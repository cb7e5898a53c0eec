package controller

import (
	"cmp"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/examples/opensearch/api/v1alpha1"
	"github.com/espalier/espalier/workflow"
)

// pools hands a change to one pool at a time. Upgrade.Restart then replaces
// that pool's pods, and the next pool has its turn once they have all joined.
type pools struct {
	workflow.Each[*v1alpha1.OpenSearch, pool]
	Settings object[*corev1.ConfigMap]
	Nodes    object[*appsv1.StatefulSet] `uses:"Scaling.Drain" after:"Settings"`
	Drained  drained                     `uses:"Nodes"`
}

func (g *graph) declarePools() {
	p := &g.Pools
	p.Items = func(search *v1alpha1.OpenSearch) ([]pool, error) { return poolsOf(search), nil }
	p.Key = func(p pool) string { return p.Name }
	p.AtOnce = 1
	p.Settings.Desired = g.poolConfig
	p.Settings.When = func(search *v1alpha1.OpenSearch) (bool, error) {
		return !component(p.KeyOf(search)).isBuiltIn(), nil
	}
	// Only so can the claim template grow. The pods and their claims stay.
	p.Nodes = object[*appsv1.StatefulSet]{Desired: g.statefulSet, Ready: g.poolReady, Recreate: true}
	p.Drained.nodes = &p.Nodes
}

// pool is an entry of spec.nodePools, or dataNodes or clusterManagerNodes in that form.
type pool v1alpha1.NodePool

func (p pool) component() component        { return component(p.Name) }
func (p pool) replicas() int32             { return ptr.Deref(p.Replicas, 3) }
func (p pool) has(role v1alpha1.Role) bool { return slices.Contains(p.Roles, role) }

// poolsOf returns the pools in the order in which they change. Those that vote
// come last, since a node may be unable to join a manager that is newer than itself.
func poolsOf(search *v1alpha1.OpenSearch) []pool {
	data := search.Spec.DataNodes
	all := []pool{{
		Name: string(dataComponent), Roles: []v1alpha1.Role{v1alpha1.RoleClusterManager, v1alpha1.RoleData, v1alpha1.RoleIngest},
		Replicas: data.Replicas, Resources: v1alpha1.PoolResources(data.Resources), Storage: v1alpha1.PoolStorage(data.Storage),
	}}
	if managers := search.Spec.ClusterManagerNodes; managers != nil {
		all[0].Roles = []v1alpha1.Role{v1alpha1.RoleData, v1alpha1.RoleIngest}
		all = append(all, pool{
			Name: string(managerComponent), Roles: []v1alpha1.Role{v1alpha1.RoleClusterManager},
			Replicas: managers.Replicas, Resources: v1alpha1.PoolResources(managers.Resources), Storage: v1alpha1.PoolStorage(managers.Storage),
		})
	}
	for _, listed := range search.Spec.NodePools {
		all = append(all, pool(listed))
	}
	isDedicated := func(p pool) bool { return p.has(v1alpha1.RoleClusterManager) && !p.has(v1alpha1.RoleData) }
	slices.SortStableFunc(all, func(a, b pool) int {
		return cmp.Or(trueLast(a.has(v1alpha1.RoleClusterManager), b.has(v1alpha1.RoleClusterManager)), trueLast(isDedicated(a), isDedicated(b)))
	})
	return all
}

func trueLast(a, b bool) int {
	rank := map[bool]int{true: 1}
	return rank[a] - rank[b]
}

// poolFor returns the pool that a StatefulSet is for, unless that has left the spec.
func poolFor(search *v1alpha1.OpenSearch, set *appsv1.StatefulSet) (_ pool, listed bool) {
	for _, p := range poolsOf(search) {
		if p.component().has(set) {
			return p, true
		}
	}
	return pool{}, false
}

// poolReady judges a StatefulSet by its own template, and never by the spec. An unready
// pool may always be changed, so one that only waits for its turn must count as ready.
func (g *graph) poolReady(s *dependent.Scope, _ *v1alpha1.OpenSearch, set *appsv1.StatefulSet) error {
	if err := cmp.Or(dependent.DefaultReady(s, set), awaitObserved(set)); err != nil {
		return err
	}
	all, health := g.Pods.Get(s), g.Health.Get(s)
	sets, pods := []*appsv1.StatefulSet{set}, podsOf(set, all)
	if todo := outdated(sets, pods); len(todo) > 0 {
		return dependent.Wait("pods that have yet to restart: %d", len(todo))
	}
	for _, name := range out(sets, pods, nil) {
		i := slices.IndexFunc(pods, func(pod *corev1.Pod) bool { return pod.Name == name })
		// A cluster that does not answer must not free every pool. Its newest pod is the likeliest cause.
		if i < 0 || !isReady(pods[i]) || !health.hasJoined(pods[i]) && (health.color != "" || pods[i] == newest(all)) {
			return dependent.Wait("%s is out", name)
		}
	}
	return nil
}

func awaitObserved(set *appsv1.StatefulSet) error {
	if set.Status.ObservedGeneration < set.Generation {
		return dependent.Wait("Kubernetes has not yet seen the change to %s", set.Name)
	}
	return nil
}

func podsOf(set *appsv1.StatefulSet, pods []*corev1.Pod) []*corev1.Pod {
	return slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool { return !componentOf(set).has(pod) })
}

func newest(pods []*corev1.Pod) *corev1.Pod {
	return slices.MaxFunc(pods, func(a, b *corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
}
