package scripted

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Cluster is one modelled cluster. Its methods are safe for concurrent use.
type Cluster struct {
	kube client.Reader
	key  client.ObjectKey

	mu       sync.Mutex
	script   Script
	nodes    map[string]*node // those that run, by ID
	used     map[string]bool  // the IDs of volumes that are not empty
	manager  *node            // nil without a majority of voters
	voters   []string         // IDs
	excluded []string         // names
	settings map[string]map[string]string
	indices  map[string][]shard

	bootstraps int
	writes     []string
	incidents  []string
}

// node is a pod that is ready. Its ID lasts as long as its volume.
type node struct {
	id, name, version string
	pod               types.UID
	data, votes       bool
}

// Script is how a cluster misbehaves. The zero value is not at all.
type Script struct {
	// Refuse fails each request whose method and path, as in "POST /_flush", contain it.
	Refuse string
	// StallRelocations keeps shards that have begun to move from arriving.
	StallRelocations bool
	// DisksFull leaves no place for a replica, or for a shard that should move.
	DisksFull bool
	// Slow names a pod whose node stays in the cluster while the pod is unready.
	Slow string
	// Starting answers as a manager does until it has recovered the state: red, with no shards or settings.
	Starting bool
	// Outside names a pod, or the version of some, whose node does not join although the pod is ready.
	Outside string
	// Removed names a cluster setting that a manager of version 3 does not know, and so archives.
	Removed string
}

// Record is what has happened to a cluster, and what is in force in it now.
type Record struct {
	// Bootstraps counts the times that a node founded a cluster.
	Bootstraps int
	// Writes are the requests that changed something, as method, URI and body.
	Writes []string
	// Incidents are the losses of a shard's last copy, or of the voters' majority.
	Incidents []string
	// Settings are the persistent ones, and Excluded the voting exclusions.
	Settings map[string]string
	Excluded []string
}

// Play replaces the script.
func (c *Cluster) Play(script Script) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.script = script
}

// Record returns the record as of the last request.
func (c *Cluster) Record() Record {
	c.mu.Lock()
	defer c.mu.Unlock()
	return Record{c.bootstraps, slices.Clone(c.writes), slices.Clone(c.incidents), maps.Clone(c.settings["persistent"]), slices.Clone(c.excluded)}
}

func (c *Cluster) sorted() []*node {
	return slices.SortedFunc(maps.Values(c.nodes), func(a, b *node) int { return cmp.Compare(a.name, b.name) })
}

// follow brings the model up to date with the pods. A pod that was replaced since
// the last request leaves first, and then joins.
func (c *Cluster) follow(ctx context.Context) error {
	var pods corev1.PodList
	if err := c.kube.List(ctx, &pods, client.InNamespace(c.key.Namespace), client.MatchingLabels{"app.kubernetes.io/instance": c.key.Name}); err != nil {
		return err
	}
	up := slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool {
		if pod.Name == c.script.Outside || strings.HasSuffix(pod.Spec.Containers[0].Image, ":"+c.script.Outside) {
			return true
		}
		return pod.DeletionTimestamp != nil || pod.Spec.Containers[0].Name != "opensearch" || pod.Name != c.script.Slow &&
			!slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue })
	})
	for _, n := range c.sorted() {
		if i := slices.IndexFunc(up, func(pod corev1.Pod) bool { return pod.UID == n.pod }); i >= 0 {
			up = slices.Delete(up, i, i+1)
			continue
		}
		delete(c.nodes, n.id)
		c.unassign(n)
	}
	if c.manager != nil && !c.hasMajority() {
		c.incidents = append(c.incidents, "the voters lost their majority")
	}
	for i := range up {
		if err := c.join(ctx, &up[i]); err != nil {
			return err
		}
	}
	if c.elect(); c.manager != nil {
		c.allocate()
	}
	return nil
}

// join starts a node with the roles, the volume and the bootstrap setting that its pod gives it.
func (c *Cluster) join(ctx context.Context, pod *corev1.Pod) error {
	get := func(name string, obj client.Object) error {
		return client.IgnoreNotFound(c.kube.Get(ctx, client.ObjectKey{Namespace: pod.Namespace, Name: name}, obj))
	}
	var config, seed corev1.ConfigMap
	var claim corev1.PersistentVolumeClaim
	container, founder := pod.Spec.Containers[0], ""
	if err := cmp.Or(get(configMapOf(pod), &config), get("data-"+pod.Name, &claim)); err != nil {
		return err
	}
	for _, v := range container.Env {
		if v.Name == "cluster.initial_cluster_manager_nodes" {
			if err := get(v.ValueFrom.ConfigMapKeyRef.Name, &seed); err != nil {
				return err
			}
			founder = seed.Data[v.ValueFrom.ConfigMapKeyRef.Key]
		}
	}
	roles, _, _ := strings.Cut(config.Data[container.VolumeMounts[0].SubPath], "\n")
	_, version, _ := strings.Cut(container.Image, ":")
	n := &node{
		id: cmp.Or(string(claim.UID), "id-"+pod.Name), name: pod.Name, version: version, pod: pod.UID,
		data: strings.Contains(roles, "data"), votes: strings.Contains(roles, "cluster_manager"),
	}
	// The worst case: it founds a cluster before it has found any other node.
	if founder == n.name && !c.used[n.id] {
		c.bootstraps++
		c.voters = []string{n.id}
		clear(c.indices)
	}
	if n.votes && !c.used[n.id] {
		c.manager = nil // so that who is elected does not depend on the order in which new pods start
	}
	c.nodes[n.id], c.used[n.id] = n, true
	return nil
}

func configMapOf(pod *corev1.Pod) string {
	for _, volume := range pod.Spec.Volumes {
		if volume.ConfigMap != nil {
			return volume.ConfigMap.Name
		}
	}
	return ""
}

func (c *Cluster) hasMajority() bool {
	present := slices.DeleteFunc(slices.Clone(c.voters), func(id string) bool { return c.nodes[id] == nil })
	return 2*len(present) > len(c.voters)
}

// elect keeps the voters to an odd number, and to three or more unless some are excluded.
func (c *Cluster) elect() {
	if !c.hasMajority() {
		c.manager = nil
		return
	}
	eligible := slices.DeleteFunc(c.sorted(), func(n *node) bool { return !n.votes || slices.Contains(c.excluded, n.name) })
	if len(eligible) == 0 {
		return
	}
	if !slices.Contains(eligible, c.manager) {
		c.manager = eligible[len(eligible)-1] // where a restart and a scale-down would begin
	}
	voters := []string{c.manager.id}
	for _, n := range eligible {
		if n != c.manager {
			voters = append(voters, n.id)
		}
	}
	size := (len(voters)-1)/2*2 + 1
	for _, id := range c.voters {
		if c.nodes[id] == nil {
			voters = append(voters, id)
		}
	}
	if len(voters) >= 3 && len(c.voters) >= 3 {
		size = max(size, 3)
	}
	c.voters = voters[:size]
}
