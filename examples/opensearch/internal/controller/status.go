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

	sets, _ := g.ManagerNodes.Lookup(s)
	if nodes, exists := g.DataNodes.Lookup(s); exists {
		status.ReadyDataNodes = nodes.Status.ReadyReplicas
		sets = append([]*appsv1.StatefulSet{nodes}, sets...)
	}
	pods, _ := g.Pods.Lookup(s)
	done, todo := 0, outdated(sets, pods)
	for _, pod := range pods {
		if health.hasJoined(pod) && !slices.Contains(todo, pod) {
			done++
		}
	}
	status.Progress = fmt.Sprintf("%d/%d", done, dataComponent.replicas(search)+managerComponent.replicas(search))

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
