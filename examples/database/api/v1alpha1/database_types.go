package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Database is a PostgreSQL database, the role that owns it, and a Secret to connect with.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Secret",type=string,JSONPath=`.status.connectionSecretName`
// +kubebuilder:printcolumn:name="Retention",type=string,JSONPath=`.spec.retentionPolicy`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type Database struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec DatabaseSpec `json:"spec"`
	// +optional
	// +kubebuilder:default={"observedGeneration":-1}
	Status DatabaseStatus `json:"status,omitzero"`
}

// DatabaseSpec is what a Database should be.
type DatabaseSpec struct {
	// AdminSecretName names a Secret in the same namespace, with the keys host, username and
	// password, and optionally port, dbname and sslmode. The user needs CREATEROLE and CREATEDB.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	AdminSecretName string `json:"adminSecretName"`

	// DatabaseName is the database's name in PostgreSQL.
	DatabaseName Identifier `json:"databaseName"`

	// RoleName is the name of the role that owns the database.
	RoleName Identifier `json:"roleName"`

	// ConnectionLimit caps the connections to the database, those of migrations included.
	// +kubebuilder:validation:Minimum=1
	// +optional
	ConnectionLimit *int32 `json:"connectionLimit,omitempty"`

	// Migrations run in order as the role, each once and in a transaction of its own.
	// +kubebuilder:validation:MaxItems=1000
	// +listType=map
	// +listMapKey=name
	// +optional
	Migrations []Migration `json:"migrations,omitempty"`

	// RetentionPolicy says what becomes of the database, the role and their Secrets when this
	// resource is deleted.
	// +kubebuilder:default=Retain
	// +optional
	RetentionPolicy RetentionPolicy `json:"retentionPolicy,omitempty"`
}

// Identifier is a name in PostgreSQL, taken as it is written: case, spaces and quotes count.
//
// +kubebuilder:validation:MinLength=1
// +kubebuilder:validation:MaxLength=63
// +kubebuilder:validation:XValidation:rule="size(bytes(self)) <= 63",message="may not be more than 63 bytes"
// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="cannot change"
type Identifier string

// Migration is one change of the schema.
type Migration struct {
	// Name identifies the migration in the database's record of those that have run.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	Name string `json:"name"`

	// SQL is one or more statements, without BEGIN or COMMIT. It cannot change once it has run.
	// +kubebuilder:validation:MinLength=1
	SQL string `json:"sql"`
}

// RetentionPolicy is Retain or Delete.
//
// +kubebuilder:validation:Enum=Retain;Delete
type RetentionPolicy string

const (
	// Retain keeps everything, for a new Database of the same name to take up.
	Retain RetentionPolicy = "Retain"
	// Delete drops the database and the role, and deletes the Secrets.
	Delete RetentionPolicy = "Delete"
)

// DatabaseStatus is what was last seen of a Database.
type DatabaseStatus struct {
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	// ConnectionSecretName names the Secret to connect with, once it exists.
	// +optional
	ConnectionSecretName string `json:"connectionSecretName,omitempty"`
}

// DatabaseList is a list of Databases.
//
// +kubebuilder:object:root=true
type DatabaseList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []Database `json:"items"`
}
