package content

import (
	"reflect"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A plan is what is known about encoding one Go type. It is immutable once published.
// BenchmarkAgainstTheConverter shows what plans save over apimachinery's converter.
type plan struct {
	custom func(v reflect.Value, depth int) (any, error) // set if the type encodes itself
	elem   *plan                                         // of a pointer, slice, array or map
	fields []structField                                 // of a struct, embedded ones flattened
	byName map[string]int                                // places in fields
}

type structField struct {
	name                string
	hash                uint64 // of the name
	index               []int
	plan                *plan
	omitEmpty, omitZero bool
}

var plans sync.Map // reflect.Type to *plan

func planFor(t reflect.Type) *plan {
	if p, ok := plans.Load(t); ok {
		return p.(*plan)
	}
	p := buildPlan(t, map[reflect.Type]*plan{})
	plans.Store(t, p)
	return p
}

func buildPlan(t reflect.Type, seen map[reflect.Type]*plan) *plan {
	if p, ok := seen[t]; ok {
		return p
	}
	p := &plan{custom: customEncoder(t)}
	seen[t] = p
	if p.custom != nil {
		return p
	}
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		p.elem = buildPlan(t.Elem(), seen)
	case reflect.Struct:
		p.byName = map[string]int{}
		for _, f := range Fields(t) {
			p.addField(f, seen)
		}
	}
	return p
}

func (p *plan) addField(f Field, seen map[reflect.Type]*plan) {
	if f.Owner == reflect.TypeFor[metav1.ObjectMeta]() && f.Name == "ManagedFields" {
		return
	}
	field := structField{
		name: f.JSONName, hash: HashText(f.JSONName), index: f.Index, plan: buildPlan(f.Type, seen),
		omitEmpty: slices.Contains(f.Options, "omitempty"), omitZero: slices.Contains(f.Options, "omitzero"),
	}
	if slices.Contains(f.Options, "string") {
		field.plan = &plan{custom: encodeQuoted}
	}
	p.byName[field.name] = len(p.fields)
	p.fields = append(p.fields, field)
}

// in returns the field of a struct, unless JSON leaves it out.
func (f *structField) in(parent reflect.Value) (v reflect.Value, present bool) {
	if len(f.index) == 1 {
		v = parent.Field(f.index[0])
	} else if v, _ = parent.FieldByIndexErr(f.index); !v.IsValid() {
		return v, false // it is behind a nil embedded pointer
	}
	switch kind := v.Kind(); {
	case f.omitEmpty && (kind == reflect.Map || kind == reflect.Slice):
		return v, v.Len() > 0
	case !f.omitEmpty && !f.omitZero:
		return v, true
	case kind == reflect.Pointer: // most fields are, and IsZero is slower
		return v, !v.IsNil()
	}
	return v, !v.IsZero()
}
