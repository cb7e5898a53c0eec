package controller

import (
	"cmp"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/examples/opensearch/api/v1alpha1"
	"github.com/espalier/espalier/workflow"
)

// status fills in all but the conditions and observedGeneration, which are the workflow's.
func (g *graph) status(s *dependent.Scope, search *v1alpha1.OpenSearch, result workflow.Result) error {
	status := v1alpha1.OpenSearchStatus{Conditions: search.Status.Conditions, Dependents: result.List(), Version: search.Status.Version}
	health := g.Health.Get(s)
	if status.Health = cmp.Or(health.color, "unknown"); len(health.versions) > 0 {
		status.Version = slices.MinFunc(health.allVersions(), compareVersions)
	}

	var done, wanted int32
	pods, _ := g.Pods.Lookup(s)
	for _, p := range poolsOf(search) {
		wanted += p.replicas()
		set, exists := g.Pools.Nodes.Lookup(g.Pools.At(s, p.Name))
		if !exists {
			continue
		}
		if p.has(v1alpha1.RoleData) {
			status.ReadyDataNodes += set.Status.ReadyReplicas
		}
		inLine := result.Of("Pools["+p.Name+"].Settings").Pending || result.Of("Pools["+p.Name+"].Nodes").Pending
		todo := outdated([]*appsv1.StatefulSet{set}, pods)
		for _, pod := range podsOf(set, pods) {
			if !inLine && health.hasJoined(pod) && !slices.Contains(todo, pod) {
				done++
			}
		}
	}
	status.Progress = fmt.Sprintf("%d/%d", done, wanted)

	if nodes, exists := g.CoordinatingNodes.Lookup(s); exists {
		status.ReadyCoordinatingNodes = nodes.Status.ReadyReplicas
	}
	if _, exists := g.Service.Lookup(s); exists {
		status.URL = searchURL(search)
	}
	if _, exists := g.Dashboards.Service.Lookup(s); exists {
		status.DashboardsURL = dashboardsComponent.url(search, "http", dashboardsPort)
	}
	search.Status = status
	return nil
}
