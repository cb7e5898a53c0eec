package matching

import (
	"encoding/json"
	"os"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kjson "k8s.io/apimachinery/pkg/util/json"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/harness"
)

var (
	group  = schema.GroupVersion{Group: "matching.example.com", Version: "v1"}
	scheme = runtime.NewScheme()
	shared = harness.Share(cluster.Options{CRDPaths: []string{"testdata/crds"}, Scheme: scheme})
)

func TestMain(m *testing.M) {
	utilruntime.Must(clientgoscheme.AddToScheme(scheme))
	scheme.AddKnownTypes(group, &Owner{}, &Widget{})
	scheme.AddKnownTypeWithName(group.WithKind("OwnerList"), &list[Owner]{})
	scheme.AddKnownTypeWithName(group.WithKind("WidgetList"), &list[Widget]{})
	metav1.AddToGroupVersion(scheme, group)
	os.Exit(harness.Main(m, shared))
}

// Owner is the primary. Its spec holds the desired object.
type Owner struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              struct {
		Desired string `json:"desired"`
	} `json:"spec"`
	Status struct {
		Conditions []metav1.Condition `json:"conditions,omitempty"`
	} `json:"status,omitzero"`
}

// Widget is a custom dependent.
type Widget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              struct {
		Size     *int                  `json:"size,omitempty"`
		Limit    *int                  `json:"limit,omitempty"`
		Class    string                `json:"class,omitempty"`
		Config   *runtime.RawExtension `json:"config,omitempty"`
		Settings map[string]string     `json:"settings,omitempty"`
		Selector map[string]string     `json:"selector,omitempty"`
		Args     []string              `json:"args,omitempty"`
		Tags     []string              `json:"tags,omitempty"`
		Groups   map[string][]string   `json:"groups,omitempty"`
		Routes   []struct {
			Host   string `json:"host"`
			Scheme string `json:"scheme,omitempty"`
			Weight *int   `json:"weight,omitempty"`
		} `json:"routes,omitempty"`
		Source map[string]string `json:"source,omitempty"`
		Sink   map[string]string `json:"sink,omitempty"`
	} `json:"spec"`
}

type list[T any] struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []T `json:"items"`
}

func (o *Owner) DeepCopyObject() runtime.Object   { return copyOf(o) }
func (w *Widget) DeepCopyObject() runtime.Object  { return copyOf(w) }
func (l *list[T]) DeepCopyObject() runtime.Object { return copyOf(l) }

func copyOf[T any](from *T) *T {
	to := new(T)
	recode(from, to)
	return to
}

func recode(from, to any) {
	data, err := json.Marshal(from)
	utilruntime.Must(err)
	utilruntime.Must(kjson.Unmarshal(data, to))
}

// typed returns obj as its Go type.
func typed(obj *unstructured.Unstructured) client.Object {
	out, err := scheme.New(obj.GroupVersionKind())
	utilruntime.Must(err)
	recode(obj, out)
	return out.(client.Object)
}

func empty(like *unstructured.Unstructured) *unstructured.Unstructured {
	obj := &unstructured.Unstructured{}
	obj.SetGroupVersionKind(like.GroupVersionKind())
	return obj
}

func readYAML(t testing.TB, path string, into any) {
	t.Helper()
	data, err := os.ReadFile(path)
	harness.Must(t, err)
	harness.Must(t, utilyaml.UnmarshalStrict(data, into))
}
