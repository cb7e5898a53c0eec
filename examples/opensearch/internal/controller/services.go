package controller

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/examples/opensearch/api/v1alpha1"
)

// routes are the components that the two Services select.
type routes struct {
	clients component
	voters  []component
}

func (g *graph) declareServices() {
	g.Routes.Compute = func(s *dependent.Scope, search *v1alpha1.OpenSearch) (routes, error) {
		sets := g.ownSets(s, search)
		return routes{clients: front(search, sets), voters: voters(search, sets)}, nil
	}
	g.Service.Desired = func(s *dependent.Scope, search *v1alpha1.OpenSearch) (*corev1.Service, error) {
		return service(search, httpComponent, g.Routes.Get(s).clients, "http", httpPort), nil
	}
	g.Discovery.Desired = g.discoveryService
}

// front picks those that take clients' requests: the coordinating nodes, or else a pool with data that has a ready node.
func front(search *v1alpha1.OpenSearch, sets []*appsv1.StatefulSet) component {
	if ptr.Deref(search.Spec.CoordinatingNodes.Replicas, 1) > 0 {
		return coordinatingComponent
	}
	candidates := []component{dataComponent}
	for _, listed := range search.Spec.NodePools {
		if p := pool(listed); p.has(v1alpha1.RoleData) {
			candidates = append(candidates, p.component())
		}
	}
	for _, set := range departed(search, sets) { // those that replace it may never start
		candidates = append(candidates, componentOf(set))
	}
	for _, c := range candidates {
		if slices.ContainsFunc(sets, func(set *appsv1.StatefulSet) bool { return c.has(set) && set.Status.ReadyReplicas > 0 }) {
			return c
		}
	}
	return dataComponent
}

// voters returns the pools that elect the cluster manager, with those that are still being drained.
func voters(search *v1alpha1.OpenSearch, sets []*appsv1.StatefulSet) (found []component) {
	for _, p := range poolsOf(search) {
		if p.has(v1alpha1.RoleClusterManager) {
			found = append(found, p.component())
		}
	}
	for _, set := range departed(search, sets) {
		if votes(set.Spec.Template.Spec) {
			found = append(found, componentOf(set))
		}
	}
	return found
}

// discoveryService resolves to every node that can vote, ready or not, since they must find
// each other before they can form a cluster.
func (g *graph) discoveryService(s *dependent.Scope, search *v1alpha1.OpenSearch) (*corev1.Service, error) {
	voters := g.Routes.Get(s).voters
	discovery := service(search, discoveryComponent, voters[0], "transport", transportPort)
	discovery.Spec.ClusterIP, discovery.Spec.PublishNotReadyAddresses = corev1.ClusterIPNone, true
	if len(voters) > 1 { // a label for voters would restart those that lack it, and discovery passes over other pods
		delete(discovery.Spec.Selector, componentLabel)
	}
	return discovery, nil
}

func service(search *v1alpha1.OpenSearch, c, pods component, portName string, port int32) *corev1.Service {
	return &corev1.Service{ObjectMeta: c.meta(search), Spec: corev1.ServiceSpec{
		Selector: pods.labels(search),
		Ports:    []corev1.ServicePort{{Name: portName, Port: port, TargetPort: intstr.FromString(portName)}},
	}}
}
