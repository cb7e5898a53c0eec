// Package content reads Go values as the JSON content that they stand for: whole, a part
// at a time, or as a hash.
//
// Content is made of map[string]any, []any, string, int64, float64 and bool. It is what
// encoding/json would give, less the nulls that stand for nil pointers, maps and slices, the zero
// structs that omitempty fails to omit, and a typed object's managedFields.
package content

import (
	"encoding"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
	kjson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// maxDepth is far beyond any real object, and stops a value that contains itself.
const maxDepth = 200

var errTooDeep = fmt.Errorf("content is nested more than %d levels deep", maxDepth)

// ServerSetMetadata lists the fields of metadata that only the API server writes.
var ServerSetMetadata = []string{
	"uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp",
	"deletionGracePeriodSeconds", "managedFields", "selfLink",
}

// Object returns an object's content, less a typed one's status. That of an unstructured
// object is shared with it.
func Object(obj client.Object) (map[string]any, error) {
	v := reflect.Indirect(reflect.ValueOf(obj))
	if !v.IsValid() {
		return nil, errors.New("the object is nil")
	}
	if u, ok := obj.(runtime.Unstructured); ok {
		return u.UnstructuredContent(), nil
	}
	p := planFor(v.Type())
	if p.fields != nil {
		return p.encodeStruct(v, 0, "status")
	}
	encoded, err := p.encode(v, 0)
	content, _ := encoded.(map[string]any)
	if err == nil && content == nil {
		err = fmt.Errorf("%T is not written as a JSON object", obj)
	}
	delete(content, "status")
	return content, err
}

// Value copies any Go value into content.
func Value(value any) (any, error) { return encode(value, 0) }

func encode(value any, depth int) (any, error) {
	if depth > maxDepth {
		return nil, errTooDeep
	}
	switch v := value.(type) {
	case nil, string, bool, int64:
		return value, nil
	case map[string]any:
		if v == nil {
			return nil, nil
		}
		out := make(map[string]any, len(v))
		for name, item := range v {
			encoded, err := encode(item, depth+1)
			if err != nil {
				return nil, inField(name, err)
			}
			if encoded != nil || item == nil {
				out[name] = encoded
			}
		}
		return out, nil
	}
	v := reflect.ValueOf(value)
	return planFor(v.Type()).encode(v, depth)
}

func customEncoder(t reflect.Type) func(reflect.Value, int) (any, error) {
	switch t {
	case reflect.TypeFor[resource.Quantity]():
		return func(v reflect.Value, _ int) (any, error) {
			q, _ := reflect.TypeAssert[resource.Quantity](v) // a copy, since String caches its result
			return q.String(), nil
		}
	case reflect.TypeFor[intstr.IntOrString]():
		return func(v reflect.Value, _ int) (any, error) {
			s, _ := reflect.TypeAssert[intstr.IntOrString](v)
			if s.Type == intstr.String {
				return s.StrVal, nil
			}
			return int64(s.IntVal), nil
		}
	case reflect.TypeFor[json.Number]():
		return encodeThroughJSON
	}
	if p := reflect.PointerTo(t); p.Implements(reflect.TypeFor[json.Marshaler]()) ||
		p.Implements(reflect.TypeFor[encoding.TextMarshaler]()) {
		return encodeThroughJSON
	}
	return nil
}

func encodeThroughJSON(v reflect.Value, depth int) (any, error) {
	addressable := reflect.New(v.Type())
	addressable.Elem().Set(v)
	data, err := json.Marshal(addressable.Interface())
	if err != nil {
		return nil, err
	}
	var decoded any
	if err := kjson.Unmarshal(data, &decoded); err != nil {
		return nil, err
	}
	return encode(decoded, depth+1)
}

// encodeQuoted serves the ",string" option.
func encodeQuoted(v reflect.Value, _ int) (any, error) {
	if v.Kind() == reflect.Pointer && v.IsNil() {
		return nil, nil
	}
	data, err := json.Marshal(v.Interface())
	return string(data), err
}

func (p *plan) encode(v reflect.Value, depth int) (any, error) {
	if depth > maxDepth {
		return nil, errTooDeep
	}
	if p.custom != nil {
		return p.custom(v, depth)
	}
	switch kind := v.Kind(); {
	case kind == reflect.String:
		return v.String(), nil
	case kind == reflect.Struct:
		return p.encodeStruct(v, depth, "")
	case kind == reflect.Bool:
		return v.Bool(), nil
	case v.CanInt():
		return v.Int(), nil
	case v.CanUint():
		if v.Uint() > math.MaxInt64 {
			return nil, errors.New("the number does not fit in 64 signed bits")
		}
		return int64(v.Uint()), nil
	case v.CanFloat():
		return encodeFloat(v.Float(), v.Type().Bits())
	case kind == reflect.Interface:
		return encode(v.Interface(), depth+1)
	case kind == reflect.Array:
		return p.encodeList(v, depth)
	case p.elem == nil:
		return nil, fmt.Errorf("a %s cannot be written as JSON", v.Type())
	case v.IsNil():
		return nil, nil
	case kind == reflect.Pointer:
		return p.elem.encode(v.Elem(), depth+1)
	case kind == reflect.Map:
		return p.encodeMap(v, depth)
	case isBytes(v.Type()):
		return base64.StdEncoding.EncodeToString(v.Bytes()), nil
	}
	return p.encodeList(v, depth)
}

func isBytes(t reflect.Type) bool {
	return t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Uint8
}

// encodeFloat makes whole numbers integers, because YAML and JSON decoders disagree on which they are.
func encodeFloat(f float64, bits int) (any, error) {
	if math.IsNaN(f) || math.IsInf(f, 0) {
		return nil, fmt.Errorf("%v cannot be written as JSON", f)
	}
	if bits == 32 {
		f, _ = strconv.ParseFloat(strconv.FormatFloat(f, 'g', -1, 32), 64)
	}
	if f == math.Trunc(f) && math.Abs(f) < 1<<63 {
		return int64(f), nil
	}
	return f, nil
}

func (p *plan) encodeList(v reflect.Value, depth int) (any, error) {
	out := make([]any, v.Len())
	for i := range out {
		var err error
		if out[i], err = p.elem.encode(v.Index(i), depth+1); err != nil {
			return nil, inField("["+strconv.Itoa(i)+"]", err)
		}
	}
	return out, nil
}

// These are the types of most maps, which are quicker to read without reflection.
var stringMapType, resourceListType = reflect.TypeFor[map[string]string](), reflect.TypeFor[corev1.ResourceList]()

func (p *plan) encodeMap(v reflect.Value, depth int) (any, error) {
	out := make(map[string]any, v.Len())
	if v.Type() == stringMapType {
		for name, text := range v.Interface().(map[string]string) {
			out[name] = text
		}
		return out, nil
	} else if v.Type() == resourceListType {
		for name, quantity := range v.Interface().(corev1.ResourceList) {
			out[string(name)] = quantity.String()
		}
		return out, nil
	}
	key, item := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
	for iter := v.MapRange(); iter.Next(); {
		key.SetIterKey(iter)
		item.SetIterValue(iter)
		var name string
		if key.Kind() == reflect.String {
			name = key.String()
		} else {
			name = fmt.Sprint(key)
		}
		encoded, err := p.elem.encode(item, depth+1)
		switch {
		case err != nil:
			return nil, inField(name, err)
		case encoded != nil, p.elem.custom != nil && item.Kind() == reflect.Struct, item.Kind() == reflect.Interface && item.IsNil():
			out[name] = encoded
		case p.elem.custom == nil && isBytes(item.Type()):
			out[name] = "" // a Secret's key with an empty value is still a key
		}
	}
	return out, nil
}

func (p *plan) encodeStruct(v reflect.Value, depth int, skip string) (map[string]any, error) {
	out := map[string]any{}
	for i := range p.fields {
		f := &p.fields[i]
		field, present := f.in(v)
		if !present || f.name == skip {
			continue
		}
		encoded, err := f.plan.encode(field, depth+1)
		if err != nil {
			return nil, inField(f.name, err)
		}
		if m, ok := encoded.(map[string]any); ok && len(m) == 0 && f.omitEmpty && field.Kind() == reflect.Struct {
			continue
		}
		if encoded != nil {
			out[f.name] = encoded
		}
	}
	return out, nil
}

// inField prefixes an encoding error with the field that it came from.
func inField(name string, err error) error {
	if errors.Is(err, errTooDeep) {
		return err
	}
	inner, ok := errors.AsType[*fieldError](err)
	switch {
	case !ok:
		return &fieldError{name, err}
	case strings.HasPrefix(inner.path, "["):
		return &fieldError{name + inner.path, inner.err}
	}
	return &fieldError{name + "." + inner.path, inner.err}
}

type fieldError struct {
	path string
	err  error
}

func (e *fieldError) Error() string { return e.path + ": " + e.err.Error() }
func (e *fieldError) Unwrap() error { return e.err }
