// Package workload is the fixed subject of request counts and benchmarks: a custom
// kind, App, and a workflow of seven dependents for it. Other suites declare graphs
// of their own for the same kind.
package workload

import (
	"maps"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
)

// GroupVersion is that of App.
var GroupVersion = schema.GroupVersion{Group: "test.espalier.dev", Version: "v1"}

// App is a primary.
type App struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              AppSpec   `json:"spec"`
	Status            AppStatus `json:"status,omitzero"`
}

// AppSpec is what the seven dependents are made from.
type AppSpec struct {
	Version       string            `json:"version,omitempty"`
	Replicas      int32             `json:"replicas,omitempty"`
	Settings      map[string]string `json:"settings,omitempty"`
	DashboardsOff bool              `json:"dashboardsOff,omitempty"`
	// Values is for other graphs to use as they like.
	Values map[string]string `json:"values,omitempty"`
}

// AppStatus is an App's status.
type AppStatus struct {
	ObservedGeneration int64              `json:"observedGeneration,omitempty"`
	Conditions         []metav1.Condition `json:"conditions,omitempty"`
	// Values is for status hooks to use as they like.
	Values map[string]string `json:"values,omitempty"`
	// State is for workflow.StateInStatus.
	State string `json:"state,omitempty"`
}

// AppList is a list of Apps.
type AppList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []App `json:"items"`
}

// DeepCopy returns a copy that shares nothing with a.
func (a *App) DeepCopy() *App {
	out := *a
	a.DeepCopyInto(&out.ObjectMeta)
	out.Spec.Settings, out.Spec.Values = maps.Clone(a.Spec.Settings), maps.Clone(a.Spec.Values)
	out.Status.Conditions, out.Status.Values = slices.Clone(a.Status.Conditions), maps.Clone(a.Status.Values)
	return &out
}

// DeepCopyObject implements runtime.Object.
func (a *App) DeepCopyObject() runtime.Object { return a.DeepCopy() }

// DeepCopyObject implements runtime.Object.
func (l *AppList) DeepCopyObject() runtime.Object {
	out := &AppList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy()}
	for i := range l.Items {
		out.Items = append(out.Items, *l.Items[i].DeepCopy())
	}
	return out
}

// NewScheme returns a scheme with the built-in kinds, CRDs and App.
func NewScheme() *runtime.Scheme {
	s := runtime.NewScheme()
	utilruntime.Must(clientgoscheme.AddToScheme(s))
	utilruntime.Must(apiextensionsv1.AddToScheme(s))
	s.AddKnownTypes(GroupVersion, &App{}, &AppList{})
	metav1.AddToGroupVersion(s, GroupVersion)
	return s
}

// AppCRD returns App's definition.
func AppCRD() *apiextensionsv1.CustomResourceDefinition { return CRD(GroupVersion.WithKind("App")) }

// CRD returns the definition of a namespaced kind that has a status subresource and
// accepts any content.
func CRD(gvk schema.GroupVersionKind) *apiextensionsv1.CustomResourceDefinition {
	plural := strings.ToLower(gvk.Kind) + "s"
	return &apiextensionsv1.CustomResourceDefinition{
		ObjectMeta: metav1.ObjectMeta{Name: plural + "." + gvk.Group},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: gvk.Group, Scope: apiextensionsv1.NamespaceScoped,
			Names: apiextensionsv1.CustomResourceDefinitionNames{Kind: gvk.Kind, Plural: plural},
			Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{
				Name: gvk.Version, Served: true, Storage: true,
				Subresources: &apiextensionsv1.CustomResourceSubresources{Status: &apiextensionsv1.CustomResourceSubresourceStatus{}},
				Schema: &apiextensionsv1.CustomResourceValidation{
					OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{Type: "object", XPreserveUnknownFields: new(true)},
				},
			}},
		},
	}
}
