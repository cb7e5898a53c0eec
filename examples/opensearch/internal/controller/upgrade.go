package controller

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/examples/opensearch/api/v1alpha1"
	"github.com/espalier/espalier/examples/opensearch/internal/admin"
)

// limitedSetting says since when allocation has been limited. A pod that was never made has no clock of its own.
const limitedSetting = "cluster.metadata.espalier.limited"

var unlimited = settings{admin.Allocation: "", limitedSetting: ""}

// upgrade brings the members to their StatefulSets' templates, whether a version, a
// setting or a certificate has changed. Every template lies behind Version.
type upgrade struct {
	group
	Joined  task          `name:"Joined" uses:"Health"`
	Version value[string] `after:"Joined"`
	Restart task          `name:"Restart" uses:"Pools.Nodes"`
}

func (g *graph) declareUpgrade() {
	u := &g.Upgrade
	// Joined has nothing to do. Its key is the record.
	u.Joined.Key, u.Joined.Immediate = g.highestJoined, true
	u.Joined.Run = func(*dependent.Scope, *v1alpha1.OpenSearch, string) error { return nil }
	u.Version.Compute = func(s *dependent.Scope, search *v1alpha1.OpenSearch) (string, error) {
		return search.Spec.Version, g.checkVersion(search, u.Joined.Get(s))
	}
	u.Restart = task{Key: g.restartKey, Run: g.restart, When: g.versionAllowed, Undo: g.abandonRestart}
	u.Restart.Timeout = 3 * time.Minute // for the flush
	u.Restart.Rules = []rbacv1.PolicyRule{listPods, {APIGroups: []string{""}, Resources: []string{"pods"}, Verbs: []string{"delete"}}}
}

func (g *graph) versionAllowed(search *v1alpha1.OpenSearch) (bool, error) {
	joined, err := g.Upgrade.Joined.Progress(search)
	return g.checkVersion(search, joined) == nil, err
}

// listedSets returns the StatefulSets of the spec's pools, by name.
func (g *graph) listedSets(s *dependent.Scope) (sets []*appsv1.StatefulSet) {
	for _, key := range slices.Sorted(slices.Values(g.Pools.Keys(s))) {
		if set, exists := g.Pools.Nodes.Lookup(g.Pools.At(s, key)); exists {
			sets = append(sets, set)
		}
	}
	return sets
}

// memberSets adds those of the pools that are being drained, whose nodes still serve.
func (g *graph) memberSets(s *dependent.Scope, search *v1alpha1.OpenSearch) []*appsv1.StatefulSet {
	return append(g.listedSets(s), departed(search, g.ownSets(s, search))...)
}

// restartKey is new whenever there are pods to replace, and stays the same while that lasts.
// It starts with the lowest version of any template, which is all that a completed restart vouches for.
func (g *graph) restartKey(s *dependent.Scope, search *v1alpha1.OpenSearch) (string, error) {
	var revisions []string
	sets, versions := g.listedSets(s), []string{g.Upgrade.Version.Get(s)}
	for _, set := range sets {
		if err := awaitObserved(set); err != nil {
			return "", err
		}
		revisions = append(revisions, set.Status.UpdateRevision)
	}
	for _, set := range g.memberSets(s, search) {
		versions = append(versions, set.Spec.Template.Labels[versionLabel])
	}
	key := slices.MinFunc(versions, compareVersions) + "/" + dependent.Hash(revisions...)
	last, err := g.Upgrade.Restart.Progress(search)
	switch {
	case err != nil || !strings.HasPrefix(last.Started, key):
		return key, err
	case !last.Running && len(outdated(sets, g.Pods.Get(s))) > 0:
		// A template was reverted before its restart began, and pods were made from it meanwhile.
		return key + "/" + dependent.Hash(last.Started), nil
	}
	return last.Started, nil
}

// restart takes the next step. It remembers nothing, so any successor can take the one after.
func (g *graph) restart(s *dependent.Scope, search *v1alpha1.OpenSearch, _ string) error {
	pods := g.Pods.Get(s)
	api, state, unreachable := g.state(s, search)
	todo, away := outdated(g.listedSets(s), pods), out(g.memberSets(s, search), pods, state)

	// A broken pod goes first and without ceremony: it is out already, and health may wait for it.
	// One that only fails its probe may still serve the last copy of a shard.
	for _, pod := range todo {
		hasLeft := len(pods) == 1 || state != nil && !slices.Contains(state.Nodes, pod.Name)
		if slices.Contains(away, pod.Name) && (hasLeft && len(away) == 1 || !isRunning(pod) || g.isStuck(pod, state)) {
			return g.replace(s, pod)
		}
	}
	if unreachable != nil {
		return unreachable
	}
	limited, _ := time.Parse(time.RFC3339, state.Settings[limitedSetting]) // someone else's limit counts as old
	if state.Settings[admin.Allocation] == admin.Primaries && (len(away) == 0 || time.Since(limited) > g.options.Patience) {
		if err := g.confirm(s, search); err != nil {
			return err
		}
		return g.waitAfter(s, api.Set(s.Context(), unlimited), "shards are recovering or moving")
	}
	if len(away) > 0 {
		return g.wait(s, "%s is out", away[0])
	}
	if len(todo) == 0 && !state.Moving() {
		return g.finishRestart(s, search, api, state)
	}
	if err := g.settled(s, state); err != nil {
		return err
	}
	return g.restartNode(s, search, api, next(todo, state))
}

// finishRestart drops what the new version has archived, or the cluster's users could change no setting.
func (g *graph) finishRestart(s *dependent.Scope, search *v1alpha1.OpenSearch, api *admin.Client, state *admin.State) error {
	archived := slices.DeleteFunc(slices.Sorted(maps.Keys(state.Settings)), func(name string) bool { return !strings.HasPrefix(name, admin.Archived) })
	if len(archived) == 0 {
		return g.confirm(s, search)
	}
	s.Logger().Info("Dropping the settings that this version does not know", "settings", archived)
	return g.waitAfter(s, api.Set(s.Context(), nil), "archived settings have been dropped")
}

func (g *graph) restartNode(s *dependent.Scope, search *v1alpha1.OpenSearch, api *admin.Client, pod *corev1.Pod) error {
	if err := g.spare(s, search, pod); err != nil {
		return err
	}
	if err := api.Set(s.Context(), settings{admin.Allocation: admin.Primaries, limitedSetting: time.Now().UTC().Format(time.RFC3339)}); err != nil {
		return err
	}
	if err := api.Flush(s.Context()); err != nil {
		s.Logger().Info("Going on without a flush, which only saves time", "cause", err.Error())
	}
	// A flush can take long, and an index that was made meanwhile has no replicas yet.
	if err := g.spare(s, search, pod); err != nil {
		return err
	}
	return g.replace(s, pod)
}

// spare returns nil if the cluster can, at this moment, do without the pod for a while.
func (g *graph) spare(s *dependent.Scope, search *v1alpha1.OpenSearch, pod *corev1.Pod) error {
	_, state, err := g.state(s, search)
	if err != nil {
		return err
	}
	switch away, shard := out(g.memberSets(s, search), g.Pods.Get(s), state), state.LastCopy[pod.Name]; {
	case len(away) > 0:
		return g.wait(s, "%s is out", away[0])
	case state.Status == "red":
		return g.wait(s, "health is red")
	case len(state.Excluded) > 0:
		return g.wait(s, "%s is excluded from voting", state.Excluded[0])
	case shard != "" && state.DataNodes > 1:
		return g.wait(s, "%s has the only copy of %s, whose replicas are unassigned", pod.Name, shard)
	}
	return g.confirm(s, search)
}

// replace deletes the pod, if it is still as it was judged. Its StatefulSet makes the new one.
func (g *graph) replace(s *dependent.Scope, pod *corev1.Pod) error {
	s.Logger().Info("Restarting a node", "pod", pod.Name)
	err := s.Client().Delete(s.Context(), pod, client.Preconditions{UID: &pod.UID, ResourceVersion: &pod.ResourceVersion})
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return g.wait(s, "the pods have just changed")
	}
	return g.waitAfter(s, err, "%s is out", pod.Name)
}

// abandonRestart restores allocation when a refused version stops a restart. Otherwise
// the run for the next key does, which may first have to mend the only node.
func (g *graph) abandonRestart(s *dependent.Scope, search *v1alpha1.OpenSearch, _ string) error {
	if allowed, err := g.versionAllowed(search); allowed || err != nil {
		return err
	}
	api, state, err := g.state(s, search)
	if err != nil || state.Settings[admin.Allocation] != admin.Primaries {
		return err
	}
	return api.Set(s.Context(), unlimited)
}

// outdated returns the StatefulSets' pods that were made from an earlier template.
func outdated(sets []*appsv1.StatefulSet, pods []*corev1.Pod) []*corev1.Pod {
	return slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool {
		return pod.DeletionTimestamp != nil || !slices.ContainsFunc(sets, func(set *appsv1.StatefulSet) bool {
			return metav1.IsControlledBy(pod, set) && pod.Labels[appsv1.StatefulSetRevisionLabel] != set.Status.UpdateRevision
		})
	})
}

// next picks those that vote after the others, older versions first, and the elected
// manager last, since a node may be unable to join a manager that is newer than itself.
func next(pods []*corev1.Pod, state *admin.State) *corev1.Pod {
	return slices.MinFunc(pods, func(a, b *corev1.Pod) int {
		return cmp.Or(
			trueLast(votes(a.Spec), votes(b.Spec)),
			compareVersions(versionOf(a), versionOf(b)),
			trueLast(a.Name == state.Manager, b.Name == state.Manager),
			cmp.Compare(b.Name, a.Name))
	})
}

func isRunning(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool {
		return c.Name == nodeContainer && c.State.Running != nil
	})
}

func (g *graph) isStuck(pod *corev1.Pod, state *admin.State) bool {
	ready, since := readiness(pod)
	outside := !isKnownToServe(pod) && state != nil && !slices.Contains(state.Nodes, pod.Name)
	return (!ready || outside) && time.Since(since) > g.options.Patience
}
