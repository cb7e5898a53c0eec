package content

import (
	"hash/maphash"
	"math/bits"
	"reflect"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Hash differs whenever the content of an object does, without the cost of making that
// content. It means nothing outside this process. BenchmarkHash shows what it saves.
func Hash(obj client.Object) (uint64, error) {
	var h hasher
	v := reflect.Indirect(reflect.ValueOf(obj))
	if _, untyped := obj.(runtime.Unstructured); v.IsValid() && !untyped && planFor(v.Type()).fields != nil {
		return h.fields(planFor(v.Type()), v, 0, "status"), h.err
	}
	content, err := Object(obj)
	if err != nil {
		return 0, err
	}
	return h.content(content, 0), h.err
}

// hasher keeps its first error, after which it goes no deeper.
type hasher struct{ err error }

// Salts keep values of different sorts apart: "" from null, and an empty list from an empty map.
var aScalar, aList, aMap, leftSalt, rightSalt = salt(), salt(), salt(), salt(), salt()

func salt() uint64 { return maphash.String(maphash.MakeSeed(), "salt") }

// join hashes a pair of hashes. Those of a map's entries are added up, so that any order will do.
func join(a, b uint64) uint64 {
	high, low := bits.Mul64(a^leftSalt, b^rightSalt)
	return high ^ low
}

func (h *hasher) stops(depth int) bool {
	if depth > maxDepth && h.err == nil {
		h.err = errTooDeep
	}
	return h.err != nil
}

func (h *hasher) content(value any, depth int) uint64 {
	switch v := value.(type) {
	case string:
		return HashText(v)
	case nil, bool, int64, float64:
		return join(aScalar, maphash.Comparable(processSeed, value))
	case map[string]any:
		if v == nil {
			return h.content(nil, depth)
		}
		sum := aMap
		for name, item := range v {
			if !h.stops(depth) {
				sum += join(HashText(name), h.content(item, depth+1))
			}
		}
		return sum
	}
	return h.value(planFor(reflect.TypeOf(value)), reflect.ValueOf(value), depth)
}

func (h *hasher) value(p *plan, v reflect.Value, depth int) uint64 {
	switch kind := v.Kind(); {
	case h.stops(depth):
		return 0
	case p.custom != nil:
	case kind == reflect.String:
		return HashText(v.String())
	case kind == reflect.Struct:
		return h.fields(p, v, depth, "")
	case v.CanInt():
		return join(aScalar, maphash.Comparable(processSeed, v.Int()))
	case kind == reflect.Interface:
		return h.content(v.Interface(), depth+1)
	case p.elem == nil || kind == reflect.Array || v.IsNil():
	case kind == reflect.Pointer:
		return h.value(p.elem, v.Elem(), depth+1)
	case kind == reflect.Slice && !isBytes(v.Type()):
		sum := aList
		for i := range v.Len() {
			sum = join(sum, h.value(p.elem, v.Index(i), depth+1))
		}
		return sum
	case v.Type() == stringMapType:
		sum := aMap
		for name, text := range v.Interface().(map[string]string) {
			sum += join(HashText(name), HashText(text))
		}
		return sum
	case v.Type() == resourceListType:
		sum := aMap
		for name, quantity := range v.Interface().(corev1.ResourceList) {
			sum += join(HashText(string(name)), HashText(quantity.String()))
		}
		return sum
	}
	content, err := p.encode(v, depth)
	if err != nil {
		h.err = err
	}
	return h.content(content, depth)
}

func (h *hasher) fields(p *plan, v reflect.Value, depth int, skip string) uint64 {
	sum := aMap
	for i := range p.fields {
		f := &p.fields[i]
		if field, present := f.in(v); present && f.name != skip {
			sum += join(f.hash, h.value(f.plan, field, depth+1))
		}
	}
	return sum
}
