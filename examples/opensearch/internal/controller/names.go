package controller

import (
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/espalier/espalier/examples/opensearch/api/v1alpha1"
)

// component is a part of a cluster, or the name of a pool. It ends the names of that
// part's objects. The CRD keeps those short enough, and pools from the names below.
type component string

const (
	configComponent       component = "config"
	httpComponent         component = "http"
	discoveryComponent    component = "discovery"
	bootstrapComponent    component = "bootstrap"
	nodesComponent        component = "nodes"
	managerComponent      component = "manager"
	dataComponent         component = "data"
	coordinatingComponent component = "coordinating"
	dashboardsComponent   component = "dashboards"
)

const (
	httpPort       = 9200
	transportPort  = 9300
	dashboardsPort = 5601
)

const (
	instanceLabel  = "app.kubernetes.io/instance"
	componentLabel = "app.kubernetes.io/component"
	managedByLabel = "app.kubernetes.io/managed-by"
	versionLabel   = "app.kubernetes.io/version"
)

func componentOf(obj metav1.Object) component { return component(obj.GetLabels()[componentLabel]) }

func (c component) has(obj metav1.Object) bool { return componentOf(obj) == c }

// isBuiltIn is true of the pools that stand for dataNodes and clusterManagerNodes.
func (c component) isBuiltIn() bool { return c == dataComponent || c == managerComponent }

func (c component) name(search *v1alpha1.OpenSearch) string {
	return search.Name + "-" + string(c)
}

// labels are also selectors, which cannot change, so they leave out the version.
func (c component) labels(search *v1alpha1.OpenSearch) map[string]string {
	return map[string]string{
		"app.kubernetes.io/name": "opensearch",
		instanceLabel:            search.Name,
		componentLabel:           string(c),
		managedByLabel:           operatorName,
	}
}

func (c component) meta(search *v1alpha1.OpenSearch) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: c.name(search), Labels: c.labels(search)}
}

// url is the address of the component's Service.
func (c component) url(search *v1alpha1.OpenSearch, scheme string, port int) string {
	return fmt.Sprintf("%s://%s.%s.svc:%d", scheme, c.name(search), search.Namespace, port)
}

func searchURL(search *v1alpha1.OpenSearch) string {
	if search.Spec.Security != nil {
		return httpComponent.url(search, "https", httpPort)
	}
	return httpComponent.url(search, "http", httpPort)
}
