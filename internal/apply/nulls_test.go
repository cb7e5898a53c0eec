package apply_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/espalier/espalier/internal/apply"
	"github.com/espalier/espalier/internal/content"
)

type release struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Values  *apiextensionsv1.JSON           `json:"values"`
		Options map[string]apiextensionsv1.JSON `json:"options"`
		Free    map[string]any                  `json:"free"`
		Unset   *string                         `json:"unset"`
	} `json:"spec"`
}

func (r *release) DeepCopyObject() runtime.Object { return r }

func TestATypedObjectKeepsTheNullsInItsFreeFormContent(t *testing.T) {
	obj := &release{}
	obj.Spec.Values = &apiextensionsv1.JSON{Raw: []byte(`{}`)}
	obj.Spec.Options, obj.Spec.Free = map[string]apiextensionsv1.JSON{"b": {Raw: []byte("null")}}, map[string]any{"c": nil}
	before, err := content.Hash(obj)
	if err != nil {
		t.Fatal(err)
	}
	obj.Spec.Values.Raw = []byte(`{"a":null}`)
	if after, _ := content.Hash(obj); after == before {
		t.Error("a new null leaves the hash as it was, so no pass would send it")
	}

	got, err := apply.Normalize(obj, schema.GroupVersionKind{Group: "example.com", Version: "v1", Kind: "Release"})
	if err != nil {
		t.Fatal(err)
	}
	want := map[string]any{"values": map[string]any{"a": nil}, "options": map[string]any{"b": nil}, "free": map[string]any{"c": nil}}
	if diff := cmp.Diff(want, got.Object["spec"]); diff != "" {
		t.Error(diff)
	}
}
