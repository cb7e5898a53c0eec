package controller

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/examples/opensearch/api/v1alpha1"
)

// seedSetting lets a node with an empty volume found a cluster.
const seedSetting = "cluster.initial_cluster_manager_nodes"

// bootstrap happens once. Pods read seedSetting from a ConfigMap that goes when the
// cluster has formed, so no pod restarts for that, and none that starts later has it.
type bootstrap struct {
	group
	Seed   object[*corev1.ConfigMap]
	Formed task `name:"Formed" uses:"Health"`
}

func (g *graph) declareBootstrap() {
	b := &g.Bootstrap
	b.Seed.Desired = g.seed
	b.Seed.Immediate, b.Formed.Immediate = true, true // a seed that stays could found a second cluster
	b.Seed.When = func(search *v1alpha1.OpenSearch) (bool, error) {
		formed, err := g.hasFormed(search)
		return !formed, err
	}
	b.Formed.Key = func(*dependent.Scope, *v1alpha1.OpenSearch) (string, error) { return "once", nil }
	b.Formed.Run = func(s *dependent.Scope, _ *v1alpha1.OpenSearch, _ string) error {
		if g.Health.Get(s).color == "" {
			return dependent.Wait("no cluster manager has been elected")
		}
		return nil
	}
}

func (g *graph) hasFormed(search *v1alpha1.OpenSearch) (bool, error) {
	progress, err := g.Bootstrap.Formed.Progress(search)
	return progress.Completed != "", err
}

// seed names one node, and keeps to it whatever pools are added: lists that differ could found two clusters.
func (g *graph) seed(s *dependent.Scope, search *v1alpha1.OpenSearch) (*corev1.ConfigMap, error) {
	var founder string
	current, exists := g.Bootstrap.Seed.Current(s)
	for _, p := range poolsOf(search) {
		first := podName(p.component().name(search), 0)
		if p.has(v1alpha1.RoleClusterManager) && p.replicas() > 0 && (founder == "" || exists && current.Data[seedSetting] == first) {
			founder = first
		}
	}
	return &corev1.ConfigMap{ObjectMeta: bootstrapComponent.meta(search), Data: map[string]string{seedSetting: founder}}, nil
}

func seedVariable(search *v1alpha1.OpenSearch) corev1.EnvVar {
	return corev1.EnvVar{Name: seedSetting, ValueFrom: &corev1.EnvVarSource{ConfigMapKeyRef: &corev1.ConfigMapKeySelector{
		LocalObjectReference: corev1.LocalObjectReference{Name: bootstrapComponent.name(search)},
		Key:                  seedSetting,
		Optional:             new(true),
	}}}
}

// votes tells a voter by its seed, which also works for a pool that has left the spec.
func votes(pod corev1.PodSpec) bool {
	return slices.ContainsFunc(pod.Containers, func(c corev1.Container) bool {
		return slices.ContainsFunc(c.Env, func(v corev1.EnvVar) bool { return v.Name == seedSetting })
	})
}
