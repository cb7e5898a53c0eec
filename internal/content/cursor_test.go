package content

import (
	"reflect"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/randfill"
)

type oddKind struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Raw    runtime.RawExtension     `json:"raw"`
		Free   map[string]any           `json:"free"`
		Ports  map[string][]*int32      `json:"ports"`
		Pair   [2]corev1.EnvVar         `json:"pair"`
		Probes map[string]*corev1.Probe `json:"probes,omitempty"`
	} `json:"spec"`
}

func (o *oddKind) DeepCopyObject() runtime.Object { return o }

func TestACursorFindsWhatTheContentHas(t *testing.T) {
	for seed := range 100 {
		obj := randomObject(seed)
		content, err := Object(obj)
		root, rootErr := CursorOn(obj)
		if err != nil || rootErr != nil {
			t.Fatalf("seed %d: %v, %v", seed, err, rootErr)
		}
		for name, item := range content {
			checkCursor(t, name, item, root.Field(name))
		}
	}
}

func checkCursor(t *testing.T, path string, want any, c Cursor) {
	t.Helper()
	if got := c.Content(); !reflect.DeepEqual(got, want) && (want != "" || got != nil) || c.Exists() != (got != nil) {
		t.Fatalf("%s is %#v, want %#v", path, got, want)
	}
	for _, name := range []string{"name", "key", "unheard of"} {
		if got := c.Field(name); got.Exists() && asMap(want)[name] == nil {
			t.Fatalf("%s.%s is %#v, want nothing", path, name, got.Content())
		}
	}
	for name, item := range asMap(want) {
		checkCursor(t, path+"."+name, item, c.Field(name))
	}
	if c.Len() != len(asList(want)) {
		t.Fatalf("%s has %d items, want %d", path, c.Len(), len(asList(want)))
	}
	for i, item := range asList(want) {
		if got, want := c.Item(i).Field("name").Content(), asMap(item)["name"]; got != want {
			t.Fatalf("%s[%d] has the key %#v, want %#v", path, i, got, want)
		}
		checkCursor(t, path+"[]", item, c.Item(i))
	}
}

func randomObject(seed int) client.Object {
	obj := []client.Object{&appsv1.StatefulSet{}, &corev1.Service{}, &corev1.Secret{}, &oddKind{}}[seed%4]
	randfill.NewWithSeed(int64(seed)).NilChance(0.4).NumElements(0, 2).Funcs(
		func(*metav1.FieldsV1, randfill.Continue) {},
		func(q *resource.Quantity, c randfill.Continue) { q.Set(c.Int63n(2)) },
		func(r *runtime.RawExtension, _ randfill.Continue) { r.Raw = []byte(`{"a":[{"b":1}]}`) },
		func(m *map[string]any, _ randfill.Continue) { *m = map[string]any{"a": []string{"b"}} },
		func(s *string, c randfill.Continue) { *s = []string{"", "a"}[c.Intn(2)] },
	).Fill(obj)
	return obj
}

func asMap(value any) map[string]any {
	m, _ := value.(map[string]any)
	return m
}

func asList(value any) []any {
	l, _ := value.([]any)
	return l
}
