package v1alpha1

import (
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/espalier/espalier/workflow"
)

// OpenSearch is an OpenSearch cluster, with its dashboards.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:path=opensearches
// +kubebuilder:validation:XValidation:rule="self.metadata.name.size() <= 40",message="metadata.name may have at most 40 characters, since the names of pods and Services are made from it"
// +kubebuilder:validation:XValidation:rule="self.metadata.name.matches('^[a-z][^.]*$')",message="metadata.name must start with a letter and have no dots, since the names of Services are made from it"
// +kubebuilder:validation:XValidation:rule="!has(self.spec.nodePools) || self.spec.nodePools.all(p, self.metadata.name.size() + p.name.size() <= 51)",message="metadata.name and the name of a pool may have at most 51 characters together, since the names of pods are made from them",fieldPath=".spec.nodePools"
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Health",type=string,JSONPath=`.status.health`
// +kubebuilder:printcolumn:name="Version",type=string,JSONPath=`.status.version`,description="The lowest version of any node"
// +kubebuilder:printcolumn:name="Progress",type=string,JSONPath=`.status.progress`,description="Nodes of all pools that are ready and up to date, of those wanted"
// +kubebuilder:printcolumn:name="Data",type=integer,JSONPath=`.status.readyDataNodes`,description="Data nodes that are ready",priority=1
// +kubebuilder:printcolumn:name="Coordinating",type=integer,JSONPath=`.status.readyCoordinatingNodes`,description="Coordinating nodes that are ready",priority=1
// +kubebuilder:printcolumn:name="Dashboards",type=boolean,JSONPath=`.spec.dashboards.enabled`,priority=1
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Message",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`,priority=1
type OpenSearch struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec OpenSearchSpec `json:"spec"`
	// +optional
	// +kubebuilder:default={"observedGeneration":-1}
	Status OpenSearchStatus `json:"status,omitzero"`
}

// OpenSearchSpec is the cluster that the user wants.
//
// +kubebuilder:validation:XValidation:rule="has(self.clusterManagerNodes) == has(oldSelf.clusterManagerNodes)",message="cannot be added or removed",fieldPath=".clusterManagerNodes"
// +kubebuilder:validation:XValidation:rule="has(self.security) == has(oldSelf.security)",message="cannot be added or removed, since nodes with and without TLS cannot talk",fieldPath=".security"
// +kubebuilder:validation:XValidation:rule="self.dataNodes.replicas > 0 || has(self.nodePools) && self.nodePools.exists(p, 'data' in p.roles)",message="may be 0 only if a pool has the role data",fieldPath=".dataNodes.replicas"
// +kubebuilder:validation:XValidation:rule="self.dataNodes.replicas > 0 || has(self.clusterManagerNodes) || has(self.nodePools) && self.nodePools.exists(p, 'cluster_manager' in p.roles)",message="may be 0 only with clusterManagerNodes, or if a pool has the role cluster_manager",fieldPath=".dataNodes.replicas"
type OpenSearchSpec struct {
	// Version is the tag of the official images: a full version of OpenSearch 2 or later, such as 2.19.1.
	// A change upgrades the nodes one at a time.
	// +kubebuilder:validation:Pattern=`^[2-9]\.[0-9]{1,3}\.[0-9]{1,3}$`
	Version string `json:"version"`

	// +optional
	// +kubebuilder:default={}
	DataNodes DataNodes `json:"dataNodes,omitzero"`

	// +optional
	ClusterManagerNodes *ClusterManagerNodes `json:"clusterManagerNodes,omitempty"`

	// NodePools are further nodes, beside dataNodes and clusterManagerNodes, which are the pools "data" and
	// "manager". A change reaches one pool at a time. A pool that leaves the list is drained first.
	// +optional
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=16
	NodePools []NodePool `json:"nodePools,omitempty"`

	// +optional
	// +kubebuilder:default={}
	CoordinatingNodes CoordinatingNodes `json:"coordinatingNodes,omitzero"`

	// +optional
	// +kubebuilder:default={}
	Dashboards Dashboards `json:"dashboards,omitzero"`

	// Settings go into opensearch.yml on every node, and a change rolls the nodes.
	// Names are flat, as in "indices.query.bool.max_clause_count".
	// +optional
	// +kubebuilder:validation:MaxProperties=128
	// +kubebuilder:validation:XValidation:rule="self.all(k, k.size() <= 200 && k.matches('^[\\\\w-]+([.][\\\\w-]+)*$'))",messageExpression="'%s is not the name of a setting: use letters, digits, _ and -, joined by dots, up to 200 characters'.format([self.filter(k, !(k.size() <= 200 && k.matches('^[\\\\w-]+([.][\\\\w-]+)*$')))[0]])",message="the name of a setting has only letters, digits, _ and -, joined by dots"
	// +kubebuilder:validation:XValidation:rule="!self.exists(k, k.matches('^(cluster[.](name|initial_.*|routing[.]allocation[.](enable|exclude[.]pod)|blocks[.]read_only.*)|node[.](name|roles|attr[.]pod)|network[.](bind_|publish_)?host|(http|transport)[.]port|discovery[.](type|seed_hosts)|path[.](home|data)|plugins[.]security[.].*)$'))",message="the operator decides cluster.name, cluster.initial_*, cluster.routing.allocation.enable, cluster.routing.allocation.exclude.pod, cluster.blocks.read_only*, node.name, node.roles, node.attr.pod, network.host, network.bind_host, network.publish_host, http.port, transport.port, discovery.type, discovery.seed_hosts, path.home, path.data and plugins.security.*"
	Settings map[string]SettingValue `json:"settings,omitempty"`

	// ClusterSettings are dynamic settings, by flat name. They are set through the API, with no
	// restart, and set back if someone changes them. An empty value is the default.
	// +optional
	// +kubebuilder:validation:MaxProperties=128
	// +kubebuilder:validation:XValidation:rule="self.all(k, k.size() <= 200 && k.matches('^[\\\\w-]+([.][\\\\w-]+)*$'))",message="the name of a setting has only letters, digits, _ and -, joined by dots, up to 200 characters"
	// +kubebuilder:validation:XValidation:rule="!self.exists(k, k.matches('^cluster[.](routing[.]allocation[.](enable|exclude[.]pod)|blocks[.]read_only.*|metadata[.]espalier[.].*)$'))",message="the operator decides cluster.routing.allocation.enable, cluster.routing.allocation.exclude.pod, cluster.blocks.read_only* and cluster.metadata.espalier.*"
	ClusterSettings map[string]SettingValue `json:"clusterSettings,omitempty"`

	// +optional
	Security *Security `json:"security,omitempty"`

	// DeleteVolumes deletes a node's volume claim when the node is scaled away, and all of them
	// with this resource. By default they are kept.
	// +optional
	DeleteVolumes bool `json:"deleteVolumes,omitempty"`
}

// Security switches on TLS and passwords. Without it, whoever reaches the Services can read and write.
type Security struct {
	// CredentialsSecret names a Secret with internal_users.yml, from which a new cluster takes its
	// users, and with the username and password of an administrator among them.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$`
	CredentialsSecret string `json:"credentialsSecret"`

	// CertificateSecret names a Secret with ca.crt, tls.crt and a PKCS #8 tls.key. The certificate is
	// for servers and clients, has a subject, and is valid for NAME-http.NAMESPACE.svc.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$`
	CertificateSecret string `json:"certificateSecret"`
}

// ClusterManagerNodes hold no indices. Without them, the data nodes elect the manager among themselves.
type ClusterManagerNodes struct {
	// +optional
	// +kubebuilder:default=3
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=9
	Replicas *int32 `json:"replicas,omitempty"`

	// +optional
	// +kubebuilder:default={}
	Resources Resources `json:"resources,omitzero"`

	// +optional
	// +kubebuilder:default={}
	Storage Storage `json:"storage,omitzero"`
}

// SettingValue is the text of a setting. Write a list with commas between its items.
//
// +kubebuilder:validation:MaxLength=1024
// +kubebuilder:validation:XValidation:rule="!self.contains('${')",message="must not contain ${, which OpenSearch would replace with an environment variable"
type SettingValue string

// DataNodes hold the indices.
type DataNodes struct {
	// Replicas may be 0 if nodePools has nodes in their place.
	// +optional
	// +kubebuilder:default=3
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=200
	Replicas *int32 `json:"replicas,omitempty"`

	// +optional
	// +kubebuilder:default={}
	Resources Resources `json:"resources,omitzero"`

	// +optional
	// +kubebuilder:default={}
	Storage Storage `json:"storage,omitzero"`
}

// CoordinatingNodes take clients' requests and hold no data. With none, the data nodes take them.
type CoordinatingNodes struct {
	// +optional
	// +kubebuilder:default=1
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=200
	Replicas *int32 `json:"replicas,omitempty"`

	// +optional
	// +kubebuilder:default={}
	Resources Resources `json:"resources,omitzero"`
}

// Dashboards is OpenSearch Dashboards, at the version of the nodes.
type Dashboards struct {
	// Enabled set to false removes the dashboards and their Service.
	// +optional
	// +kubebuilder:default=true
	Enabled *bool `json:"enabled,omitempty"`

	// +optional
	// +kubebuilder:default=1
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=200
	Replicas *int32 `json:"replicas,omitempty"`

	// +optional
	// +kubebuilder:default={}
	Resources Resources `json:"resources,omitzero"`
}

// Resources are those of one pod.
type Resources struct {
	// CPU is the request, such as 2 or 500m. There is no limit.
	// +optional
	// +kubebuilder:default="500m"
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:Pattern=`^([0-9]{1,6}m?|[0-9]{0,6}\.[0-9]{1,3})$`
	// +kubebuilder:validation:XValidation:rule="type(self) == string || self >= 0",message="must not be negative"
	CPU resource.Quantity `json:"cpu,omitzero"`

	// Memory is both the request and the limit, such as 4Gi. A node's heap is half of it.
	// +optional
	// +kubebuilder:default="2Gi"
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:MaxLength=20
	// +kubebuilder:validation:Pattern=`^[0-9]+(\.[0-9]+)?([kMGT]|[KMGT]i)?$`
	// +kubebuilder:validation:XValidation:rule="!quantity(string(self)).isLessThan(quantity('512Mi')) && !quantity(string(self)).isGreaterThan(quantity('1Ti'))",message="must be from 512Mi to 1Ti"
	Memory resource.Quantity `json:"memory,omitzero"`
}

// Storage is the volume of one node.
//
// +kubebuilder:validation:XValidation:rule="has(self.className) ? has(oldSelf.className) && self.className == oldSelf.className : !has(oldSelf.className)",message="cannot change",fieldPath=".className"
type Storage struct {
	// Size is a quantity, such as 50Gi. It can grow, if the StorageClass allows volume expansion.
	// +optional
	// +kubebuilder:default="10Gi"
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:MaxLength=20
	// +kubebuilder:validation:Pattern=`^[0-9]+(\.[0-9]+)?([kMGTP]|[KMGTP]i)?$`
	// +kubebuilder:validation:XValidation:rule="!quantity(string(self)).isLessThan(quantity('100Mi')) && !quantity(string(self)).isGreaterThan(quantity('1Pi'))",message="must be from 100Mi to 1Pi"
	// +kubebuilder:validation:XValidation:rule="!quantity(string(self)).isLessThan(quantity(string(oldSelf)))",message="cannot shrink"
	Size resource.Quantity `json:"size,omitzero"`

	// ClassName names the StorageClass. Leave it out for the default one.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	ClassName *string `json:"className,omitempty"`
}

// OpenSearchStatus is the cluster as the operator last saw it.
type OpenSearchStatus struct {
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// Conditions has Ready, whose message names each dependent that holds the cluster up, and
	// PoolsReady, BootstrapReady, UpgradeReady, ScalingReady, VolumesReady and DashboardsReady.
	// +optional
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	// Dependents has the state of each part of the cluster.
	// +optional
	// +listType=map
	// +listMapKey=name
	Dependents []workflow.DependentStatus `json:"dependents,omitempty"`

	// Health is green, yellow or red, or unknown while the cluster does not answer.
	// +optional
	Health string `json:"health,omitempty"`

	// Version is the lowest of any node, when the cluster last answered.
	// +optional
	Version string `json:"version,omitempty"`

	// Progress, such as "2/3", counts the nodes of all pools that are ready and up to date, of those wanted.
	// +optional
	Progress string `json:"progress,omitempty"`

	// ReadyDataNodes counts those of every pool with the role data.
	// +optional
	ReadyDataNodes int32 `json:"readyDataNodes"`

	// +optional
	ReadyCoordinatingNodes int32 `json:"readyCoordinatingNodes"`

	// URL is where clients inside Kubernetes reach OpenSearch.
	// +optional
	URL string `json:"url,omitempty"`

	// DashboardsURL is where they reach the dashboards, if there are any.
	// +optional
	DashboardsURL string `json:"dashboardsURL,omitempty"`
}

// OpenSearchList is a list of OpenSearch clusters.
//
// +kubebuilder:object:root=true
type OpenSearchList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []OpenSearch `json:"items"`
}
