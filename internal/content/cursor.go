package content

import (
	"reflect"

	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Cursor is a place in a live object. It gives what [Object] would have there, but converts
// only what is asked for: most of a live object is defaults that no comparison looks at.
// BenchmarkOneField shows what that saves.
type Cursor struct {
	plan  *plan // set at a typed value that does not encode itself, which is v
	v     reflect.Value
	other any // the content of any other place
}

// CursorOn returns the root of an object.
func CursorOn(obj client.Object) (Cursor, error) {
	v := reflect.Indirect(reflect.ValueOf(obj))
	if _, untyped := obj.(runtime.Unstructured); v.IsValid() && !untyped && planFor(v.Type()).fields != nil {
		return Cursor{plan: planFor(v.Type()), v: v}, nil
	}
	content, err := Object(obj)
	return Cursor{other: content}, err
}

// CursorIn returns the root of some content.
func CursorIn(content any) Cursor { return Cursor{other: content} }

func (p *plan) cursor(v reflect.Value) Cursor {
	switch kind := v.Kind(); {
	case p.custom != nil || kind == reflect.Interface:
		return Cursor{other: Cursor{plan: p, v: v}.Content()}
	case p.elem != nil && kind != reflect.Array && v.IsNil():
		return Cursor{}
	case kind == reflect.Pointer:
		return p.elem.cursor(v.Elem())
	}
	return Cursor{plan: p, v: v}
}

// Exists reports whether there is anything at the place.
func (c Cursor) Exists() bool { return c.plan != nil || c.other != nil }

// Content converts all that is at the place.
func (c Cursor) Content() any {
	if c.plan == nil {
		return c.other
	}
	content, _ := c.plan.encode(c.v, 0) // a live object has been JSON before
	return content
}

// Opened readies a map for many calls of Field.
func (c Cursor) Opened() Cursor {
	if c.plan != nil && c.plan.fields == nil && c.v.Type() != stringMapType {
		return Cursor{other: c.Content()}
	}
	return c
}

// Field moves to a struct's field or a map's entry.
func (c Cursor) Field(name string) Cursor {
	if c = c.Opened(); c.plan == nil {
		fields, _ := c.other.(map[string]any)
		return Cursor{other: fields[name]}
	}
	if c.plan.fields == nil {
		if text, found := c.v.Interface().(map[string]string)[name]; found {
			return Cursor{other: text}
		}
		return Cursor{}
	}
	if i, declared := c.plan.byName[name]; declared {
		if v, present := c.plan.fields[i].in(c.v); present {
			return c.plan.fields[i].plan.cursor(v)
		}
	}
	return Cursor{}
}

// Len counts the items of a list. It is 0 anywhere else.
func (c Cursor) Len() int {
	if c.plan == nil {
		items, _ := c.other.([]any)
		return len(items)
	}
	if kind := c.v.Kind(); kind == reflect.Array || kind == reflect.Slice && !isBytes(c.v.Type()) {
		return c.v.Len()
	}
	return 0
}

// Item moves to one of those.
func (c Cursor) Item(i int) Cursor {
	if c.plan == nil {
		return Cursor{other: c.other.([]any)[i]}
	}
	return c.plan.elem.cursor(c.v.Index(i))
}
