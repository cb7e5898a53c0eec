package content

import (
	"reflect"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func hashOf(t *testing.T, obj client.Object) uint64 {
	t.Helper()
	hash, err := Hash(obj)
	if err != nil {
		t.Fatal(err)
	}
	return hash
}

func TestEveryChangeOfContentChangesTheHash(t *testing.T) {
	changes := 0
	for seed := range 12 {
		obj := randomObject(seed)
		before, _ := Object(obj)
		hash := hashOf(t, obj)
		untypedHash := hashOf(t, &unstructured.Unstructured{Object: before})
		if hashOf(t, randomObject(seed)) != hash {
			t.Fatalf("seed %d: the same object has another hash", seed)
		}
		zeroEachPlace(reflect.ValueOf(obj).Elem(), "", func(path string) {
			after, err := Object(obj) // raw JSON with a byte zeroed is none
			if err != nil || reflect.DeepEqual(before, after) {
				return
			}
			if changes++; hashOf(t, obj) == hash || hashOf(t, &unstructured.Unstructured{Object: after}) == untypedHash {
				t.Errorf("seed %d: the hash misses a change of %s", seed, path)
			}
		})
	}
	if changes < 300 {
		t.Errorf("only %d changes were tried", changes)
	}
}

// zeroEachPlace calls check with one place at a time set to zero.
func zeroEachPlace(v reflect.Value, path string, check func(path string)) {
	if !v.CanSet() || v.IsZero() {
		return
	}
	was := reflect.New(v.Type()).Elem()
	was.Set(v)
	v.SetZero()
	check(path)
	v.Set(was)
	switch v = reflect.Indirect(v); v.Kind() {
	case reflect.Struct:
		for field, value := range v.Fields() {
			zeroEachPlace(value, path+"."+field.Name, check)
		}
	case reflect.Slice, reflect.Array:
		for i := range v.Len() {
			zeroEachPlace(v.Index(i), path+"[]", check)
		}
	}
}

func TestNearMissesHaveOtherHashes(t *testing.T) {
	untyped := func(spec any) client.Object { return &unstructured.Unstructured{Object: map[string]any{"spec": spec}} }
	embedding := func(name string) client.Object {
		o, inner := &oddKind{}, &corev1.Pod{}
		inner.Name, o.Spec.Raw = name, runtime.RawExtension{Object: inner}
		return o
	}
	seen := map[uint64]int{}
	for i, obj := range []client.Object{
		&corev1.ConfigMap{Data: map[string]string{"a": "b", "c": "d"}}, &corev1.ConfigMap{Data: map[string]string{"a": "d", "c": "b"}},
		untyped(map[string]any{"a": "b", "c": "d"}), untyped(map[string]any{"a": "d", "c": "b"}),
		untyped([]any{"a", "b"}), untyped([]any{"b", "a"}), untyped([]any{[]any{"a"}, "b"}), untyped([]any{[]any{"a", "b"}}),
		untyped(""), untyped([]any{nil}), untyped([]any{""}), untyped(0), untyped(false), untyped("1"), untyped(1), untyped(true), untyped([]any{}), untyped(map[string]any{}), untyped(map[string]any(nil)),
		untyped(corev1.EnvVar{Name: "a"}), untyped(corev1.LocalObjectReference{Name: "b"}), untyped(corev1.Toleration{Key: "b"}),
		embedding("a"), embedding("b"),
	} {
		hash := hashOf(t, obj)
		if first, taken := seen[hash]; taken {
			t.Errorf("objects %d and %d have one hash", first, i)
		}
		seen[hash] = i
	}
}

func TestContentThatHoldsItselfHasNoHash(t *testing.T) {
	content := map[string]any{}
	content["a"], content["b"] = content, []any{content}
	if _, err := Hash(&unstructured.Unstructured{Object: content}); err == nil || !strings.Contains(err.Error(), "nested") {
		t.Errorf("got %v", err)
	}
}
