package controller

import (
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/examples/opensearch/api/v1alpha1"
	"github.com/espalier/espalier/examples/opensearch/internal/admin"
)

// scaling takes nodes away, one at a time. Drain lowers the replicas itself: a pool that has left the
// spec has no Desired, and a node that has given up its vote must not wait for its pool's turn.
type scaling struct {
	group
	Drain polled[struct{}] `dependsOn:"Pods,StatefulSets" after:"Credentials,Certificate"`
}

func (g *graph) declareScaling() {
	g.Scaling.Drain.Act = func(s *dependent.Scope, search *v1alpha1.OpenSearch) (struct{}, error) {
		return struct{}{}, g.drain(s, search)
	}
	g.Scaling.Drain.Look = func(s *dependent.Scope, search *v1alpha1.OpenSearch) (struct{}, error) {
		if leaving := surplus(g.ownSets(s, search), search); len(leaving) > 0 {
			return struct{}{}, dependent.Wait("%s has to be drained", leaving[0])
		}
		return struct{}{}, nil
	}
	g.Scaling.Drain.Rules = []rbacv1.PolicyRule{listPods}
}

// replicas is for a pool's StatefulSet, which it never shrinks.
func (g *graph) replicas(s *dependent.Scope, search *v1alpha1.OpenSearch, p pool) int32 {
	replicas := p.replicas()
	if current, exists := g.Pools.Nodes.Current(s); exists {
		return max(replicas, *current.Spec.Replicas)
	}
	// One that is made anew takes up the pods of the last, and those may not have been drained.
	for _, pod := range g.Pods.Get(s) {
		ordinal, err := strconv.ParseInt(strings.TrimPrefix(pod.Name, p.component().name(search)+"-"), 10, 32)
		if err == nil && pod.DeletionTimestamp == nil {
			replicas = max(replicas, int32(ordinal)+1)
		}
	}
	return replicas
}

func wantedReplicas(search *v1alpha1.OpenSearch, set *appsv1.StatefulSet) int32 {
	if p, listed := poolFor(search, set); listed {
		return p.replicas()
	}
	return 0
}

// surplus returns the pods that the StatefulSets have beyond the spec, in the order in which they go.
func surplus(sets []*appsv1.StatefulSet, search *v1alpha1.OpenSearch) (names []string) {
	for _, set := range sets {
		for i := *set.Spec.Replicas - 1; i >= wantedReplicas(search, set); i-- {
			names = append(names, podName(set.Name, i))
		}
	}
	return names
}

// drain works out from the spec which exclusions should be in force. So they are
// cleared alike after a scale-down, a revert and a crash.
func (g *graph) drain(s *dependent.Scope, search *v1alpha1.OpenSearch) error {
	sets, pods := g.ownSets(s, search), g.Pods.Get(s)
	leaving := surplus(sets, search)
	if len(leaving) > 0 {
		if err := g.makeRoom(s, search, sets); err != nil {
			return err
		}
	}
	api, state, err := g.state(s, search)
	if err != nil {
		return err
	}
	going := slices.Concat(leaving, lingering(sets, pods, state))
	slices.Sort(going)

	if drained := strings.Join(slices.Compact(going), ","); state.Settings[admin.Drained] != drained {
		return g.waitAfter(s, api.Set(s.Context(), map[string]string{admin.Drained: drained}), "the drained nodes have changed")
	}
	if slices.ContainsFunc(state.Excluded, func(node string) bool { return !slices.Contains(going, node) }) {
		return g.waitAfter(s, api.ClearExcludedVoters(s.Context()), "the voting exclusions have been cleared")
	}
	for _, set := range sets {
		if fewer := *set.Spec.Replicas - 1; fewer >= wantedReplicas(search, set) {
			if err := g.release(s, search, api, state, set); err != nil {
				return err
			}
			return g.waitAfter(s, g.scale(s, set, fewer), "%s is going", podName(set.Name, fewer))
		}
	}
	if len(going) > 0 {
		return g.wait(s, "%s is going", going[0])
	}
	return nil
}

// makeRoom sees that nodes are added before any goes, since they may have to take its shards or
// its vote. They cannot wait for their pool's turn, which a pool that is being removed holds up.
func (g *graph) makeRoom(s *dependent.Scope, search *v1alpha1.OpenSearch, sets []*appsv1.StatefulSet) error {
	for _, p := range poolsOf(search) {
		switch i := slices.IndexFunc(sets, func(set *appsv1.StatefulSet) bool { return p.component().has(set) }); {
		case i < 0:
			return g.wait(s, "the pool %s comes first", p.Name)
		case *sets[i].Spec.Replicas < p.replicas():
			return g.waitAfter(s, g.scale(s, sets[i], p.replicas()), "the pool %s comes first", p.Name)
		}
	}
	return nil
}

// scale sets the replicas, if the StatefulSet is still as it was judged.
func (g *graph) scale(s *dependent.Scope, set *appsv1.StatefulSet, replicas int32) error {
	scaled := set.DeepCopy()
	scaled.Spec.Replicas = &replicas
	err := s.Client().Patch(s.Context(), scaled, client.MergeFromWithOptions(set, client.MergeFromWithOptimisticLock{}))
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return g.wait(s, "the pods have just changed")
	}
	return err
}

// lingering returns the drained pods that have been let go, and have not gone yet.
func lingering(sets []*appsv1.StatefulSet, pods []*corev1.Pod, state *admin.State) (names []string) {
	drained, wanted := strings.Split(state.Settings[admin.Drained], ","), out(sets, nil, nil)
	for _, pod := range pods {
		if slices.Contains(drained, pod.Name) && (pod.DeletionTimestamp != nil || !slices.Contains(wanted, pod.Name)) {
			names = append(names, pod.Name)
		}
	}
	return names
}

// release returns nil once the cluster can do without the last node of the StatefulSet.
func (g *graph) release(s *dependent.Scope, search *v1alpha1.OpenSearch, api *admin.Client, state *admin.State, set *appsv1.StatefulSet) error {
	node := podName(set.Name, *set.Spec.Replicas-1)
	if n := state.Shards[node]; n > 0 {
		return g.wait(s, "%s still has shards: %d", node, n)
	}
	if err := g.settled(s, state); err != nil {
		return err
	}
	// One that is not in the cluster, such as a pod that could never start, takes nothing more out.
	// It still gives up its vote, since it may join at the last moment.
	sets := g.ownSets(s, search)
	others := slices.DeleteFunc(out(sets, g.Pods.Get(s), state), func(name string) bool {
		// Nor does it wait for such a pod, if that is to go after it.
		return name == node || slices.Contains(surplus(sets, search), name) && !slices.Contains(state.Nodes, name)
	})
	if len(others) > 0 && slices.Contains(state.Nodes, node) {
		return g.wait(s, "%s stays while %s is out", node, others[0])
	}
	if err := g.confirm(s, search); err != nil {
		return err
	}
	if votes(set.Spec.Template.Spec) && !slices.Contains(state.Excluded, node) {
		return g.waitAfter(s, api.ExcludeVoter(s.Context(), node), "%s is giving up its vote", node)
	}
	if slices.Contains(state.Voters, node) {
		return g.wait(s, "%s is giving up its vote", node)
	}
	return nil
}
