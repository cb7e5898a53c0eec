// Package api holds the FeedReader kind.
//
// +kubebuilder:object:generate=true
// +groupName=feeds.espalier.dev
// +versionName=v1alpha1
package api

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// FeedReader is one installation of Miniflux. Its name is that of a release, and of a Service.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Ready,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:validation:XValidation:rule="self.metadata.name.matches('^[a-z][a-z0-9-]{0,39}$')",message="the name must begin with a letter, and have at most 40 letters, digits and dashes"
type FeedReader struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec FeedReaderSpec `json:"spec"`
	// +kubebuilder:default={"observedGeneration":-1}
	// +optional
	Status FeedReaderStatus `json:"status,omitzero"`
}

// FeedReaderSpec is what the chart's values are made from.
type FeedReaderSpec struct {
	// Database names a Secret whose key uri leads to a PostgreSQL database.
	// +kubebuilder:validation:MinLength=1
	Database string `json:"database"`
	// Replicas is the number of servers.
	// +kubebuilder:default=1
	// +optional
	Replicas int32 `json:"replicas"`
	// Settings are variables of Miniflux, such as POLLING_FREQUENCY.
	Settings map[string]string `json:"settings,omitempty"`
	// ExtraObjects are templates of ConfigMaps, such as a dashboard.
	ExtraObjects []string `json:"extraObjects,omitempty"`
}

// FeedReaderStatus is written by Espalier.
type FeedReaderStatus struct {
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// FeedReaderList is a list of FeedReaders.
//
// +kubebuilder:object:root=true
type FeedReaderList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []FeedReader `json:"items"`
}

// AddToScheme adds FeedReader to a scheme.
func AddToScheme(scheme *runtime.Scheme) error {
	version := schema.GroupVersion{Group: "feeds.espalier.dev", Version: "v1alpha1"}
	scheme.AddKnownTypes(version, &FeedReader{}, &FeedReaderList{})
	metav1.AddToGroupVersion(scheme, version)
	return nil
}
