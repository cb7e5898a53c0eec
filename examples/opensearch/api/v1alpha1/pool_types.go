package v1alpha1

import "k8s.io/apimachinery/pkg/api/resource"

// NodePool is a StatefulSet of nodes that are alike.
type NodePool struct {
	// Name ends the names of the pool's objects. A pool with a new name is another pool.
	// +kubebuilder:validation:MaxLength=30
	// +kubebuilder:validation:Pattern=`^[a-z]([-a-z0-9]*[a-z0-9])?$`
	// +kubebuilder:validation:XValidation:rule="!(self in ['bootstrap', 'config', 'coordinating', 'dashboards', 'data', 'discovery', 'http', 'manager', 'nodes'])",message="bootstrap, config, coordinating, dashboards, data, discovery, http, manager and nodes name other parts of the cluster"
	Name string `json:"name"`

	// Roles are the nodes' node.roles.
	// +listType=set
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=8
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="cannot change; add a pool with the new roles, and remove this one"
	Roles []Role `json:"roles"`

	// +optional
	// +kubebuilder:default=3
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=200
	Replicas *int32 `json:"replicas,omitempty"`

	// +optional
	// +kubebuilder:default={}
	Resources PoolResources `json:"resources,omitzero"`

	// +optional
	// +kubebuilder:default={}
	Storage PoolStorage `json:"storage,omitzero"`

	// Settings go into opensearch.yml on this pool's nodes, over those of spec.settings. A change rolls only these nodes.
	// +optional
	// +kubebuilder:validation:MaxProperties=32
	// +kubebuilder:validation:XValidation:rule="self.all(k, k.size() <= 200 && k.matches('^[\\\\w-]+([.][\\\\w-]+)*$'))",messageExpression="'%s is not the name of a setting: use letters, digits, _ and -, joined by dots, up to 200 characters'.format([self.filter(k, !(k.size() <= 200 && k.matches('^[\\\\w-]+([.][\\\\w-]+)*$')))[0]])",message="the name of a setting has only letters, digits, _ and -, joined by dots"
	// +kubebuilder:validation:XValidation:rule="!self.exists(k, k.matches('^(cluster[.](name|initial_.*|routing[.]allocation[.](enable|exclude[.]pod)|blocks[.]read_only.*)|node[.](name|roles|attr[.]pod)|network[.](bind_|publish_)?host|(http|transport)[.]port|discovery[.](type|seed_hosts)|path[.](home|data)|plugins[.]security[.].*)$'))",message="the operator decides cluster.name, cluster.initial_*, cluster.routing.allocation.enable, cluster.routing.allocation.exclude.pod, cluster.blocks.read_only*, node.name, node.roles, node.attr.pod, network.host, network.bind_host, network.publish_host, http.port, transport.port, discovery.type, discovery.seed_hosts, path.home, path.data and plugins.security.*"
	Settings map[string]SettingValue `json:"settings,omitempty"`
}

// Role is a job of a node, as OpenSearch names it.
//
// +kubebuilder:validation:Enum=cluster_manager;data;ingest;remote_cluster_client
type Role string

// The roles that a pool can have.
const (
	RoleClusterManager      Role = "cluster_manager"
	RoleData                Role = "data"
	RoleIngest              Role = "ingest"
	RoleRemoteClusterClient Role = "remote_cluster_client"
)

// The types below are Resources and Storage with sizes that must be text. Kubernetes 1.30 ignores the
// length of what may also be a number, and would refuse the rules for a list of pools as too costly.

// PoolResources are those of one node of a pool.
type PoolResources struct {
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
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=20
	// +kubebuilder:validation:Pattern=`^[0-9]+(\.[0-9]+)?([kMGT]|[KMGT]i)?$`
	// +kubebuilder:validation:XValidation:rule="!quantity(self).isLessThan(quantity('512Mi')) && !quantity(self).isGreaterThan(quantity('1Ti'))",message="must be from 512Mi to 1Ti"
	Memory resource.Quantity `json:"memory,omitzero"`
}

// PoolStorage is the volume of one node of a pool.
//
// +kubebuilder:validation:XValidation:rule="has(self.className) ? has(oldSelf.className) && self.className == oldSelf.className : !has(oldSelf.className)",message="cannot change",fieldPath=".className"
type PoolStorage struct {
	// Size is a quantity, such as 50Gi. It can grow, if the StorageClass allows volume expansion.
	// +optional
	// +kubebuilder:default="10Gi"
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=20
	// +kubebuilder:validation:Pattern=`^[0-9]+(\.[0-9]+)?([kMGTP]|[KMGTP]i)?$`
	// +kubebuilder:validation:XValidation:rule="!quantity(self).isLessThan(quantity('100Mi')) && !quantity(self).isGreaterThan(quantity('1Pi'))",message="must be from 100Mi to 1Pi"
	// +kubebuilder:validation:XValidation:rule="!quantity(self).isLessThan(quantity(oldSelf))",message="cannot shrink"
	Size resource.Quantity `json:"size,omitzero"`

	// ClassName names the StorageClass. Leave it out for the default one.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	ClassName *string `json:"className,omitempty"`
}
