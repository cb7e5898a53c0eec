// Package controller declares what an OpenSearch resource owns. This file has the
// graph, and each concern has a file of its own.
package controller

import (
	"cmp"
	"net/http"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/examples/opensearch/api/v1alpha1"
	"github.com/espalier/espalier/workflow"
)

// operatorName is the field manager, and is stored on every object. It must not change.
const operatorName = "opensearch-operator"

type (
	object[T client.Object] = dependent.Object[*v1alpha1.OpenSearch, T]
	ref[T client.Object]    = dependent.Ref[*v1alpha1.OpenSearch, T]
	refs[T client.Object]   = dependent.Refs[*v1alpha1.OpenSearch, T]
	value[T any]            = dependent.Value[*v1alpha1.OpenSearch, T]
	task                    = dependent.Task[*v1alpha1.OpenSearch]
	group                   = workflow.Group[*v1alpha1.OpenSearch]
)

type graph struct {
	// What is there.
	Credentials  ref[*corev1.Secret]
	Certificate  ref[*corev1.Secret]
	Pods         refs[*corev1.Pod]
	StatefulSets refs[*appsv1.StatefulSet]
	Health       polled[health] `dependsOn:"Pods" after:"Credentials,Certificate"`

	// What should be.
	Config            object[*corev1.ConfigMap] `dependsOn:"Upgrade.Version" after:"Bootstrap.Seed"`
	Routes            value[routes]             `dependsOn:"StatefulSets"`
	Service           object[*corev1.Service]   `dependsOn:"Routes"`
	Discovery         object[*corev1.Service]   `dependsOn:"Routes"`
	DisruptionBudget  object[*policyv1.PodDisruptionBudget]
	CoordinatingNodes object[*appsv1.Deployment]                         `dependsOn:"Config"`
	ClusterSettings   dependent.External[*v1alpha1.OpenSearch, settings] `name:"ClusterSettings" dependsOn:"Bootstrap.Formed"`

	Pools      pools     `name:"Pools" dependsOn:"Config"`
	Bootstrap  bootstrap `name:"Bootstrap"`
	Upgrade    upgrade   `name:"Upgrade"`
	Scaling    scaling
	Volumes    volumes
	Dashboards dashboards `dependsOn:"CoordinatingNodes"`

	options Options
}

// Options say how the operator reaches OpenSearch. The zero value is for production.
type Options struct {
	// Transport carries the requests. Nil means http.DefaultTransport.
	Transport *http.Transport
	// Poll is the time between looks at a cluster during an operation. Zero means 2 s.
	// One at rest is looked at 15 times less often.
	Poll time.Duration
	// Patience is how long a node may be out before it is taken to be stuck. Zero means 5 minutes.
	Patience time.Duration
}

// NewWorkflow returns the whole of the operator's logic.
func NewWorkflow(options Options) (*workflow.Workflow[*v1alpha1.OpenSearch], error) {
	options.Transport = cmp.Or(options.Transport, http.DefaultTransport.(*http.Transport))
	options.Poll, options.Patience = cmp.Or(options.Poll, 2*time.Second), cmp.Or(options.Patience, 5*time.Minute)
	g := &graph{options: options}
	g.Config.Desired = g.config
	g.CoordinatingNodes.Desired = g.coordinatingNodes
	g.Health.Look = g.health
	g.declareSecurity()
	g.declareMembers()
	g.declareServices()
	g.declarePools()
	g.declareClusterSettings()
	g.declareBootstrap()
	g.declareUpgrade()
	g.declareScaling()
	g.declareVolumes()
	g.declareDashboards()
	return workflow.FromStruct[*v1alpha1.OpenSearch](operatorName, g, workflow.Status(g.status))
}
