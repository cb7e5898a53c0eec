package manifest

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/espalier/espalier/internal/content"
)

// Aliases may add maxAliasedBytes to a file, with each value counted as bytesPerValue
// beside its text. That also ends an alias to itself.
const maxAliasedBytes, bytesPerValue = 4 << 20, 64

// decoder turns YAML into JSON-like values. A Go type, where there is one, says what a
// scalar means: where text is wanted, 1.10 and no stay as they were typed.
// Kubernetes' own decoder changes both and names no line: see TestKubernetesDecoderWouldNotDo.
// That of the YAML parser does not read as kubectl does: see TestTheParsersDecoderWouldNotDo.
type decoder struct {
	secret   bool // messages must not quote the document
	lenient  bool // it takes unknown fields, and no value for an empty one, as kubectl does
	unquoted []string

	path         []string
	aliases      int // that are being followed
	aliasedBytes int
}

var (
	quantity    = reflect.TypeFor[resource.Quantity]()
	unmarshaler = reflect.TypeFor[json.Unmarshaler]()
)

func (d *decoder) value(n *yaml.Node, t reflect.Type) (any, error) {
	if n.Alias != nil {
		d.aliases++
		defer func() { d.aliases-- }()
		n = n.Alias
	}
	if d.aliases > 0 {
		if d.aliasedBytes += bytesPerValue + len(n.Value); d.aliasedBytes > maxAliasedBytes {
			return nil, fmt.Errorf("line %d: aliases add more than %d MiB", n.Line, maxAliasedBytes>>20)
		}
	}
	switch t = readAs(t); {
	case n.ShortTag() == "!!null":
		return nil, nil
	case n.Kind == yaml.ScalarNode:
		return d.scalar(n, t)
	case n.Kind == yaml.MappingNode && (t == nil || t.Kind() == reflect.Map || t.Kind() == reflect.Struct && t != quantity):
		return d.fields(n, t)
	case n.Kind == yaml.SequenceNode && (t == nil || t.Kind() == reflect.Slice):
		return d.items(n, t)
	}
	return nil, d.mismatch(n, t)
}

// readAs returns the type that tells how to read a value of type t, or nil if none does.
func readAs(t reflect.Type) reflect.Type {
	switch {
	case t == nil || t == quantity:
		return t
	case t.Kind() == reflect.Pointer:
		return readAs(t.Elem())
	case t.Kind() == reflect.Interface || reflect.PointerTo(t).Implements(unmarshaler):
		return nil
	case t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Uint8:
		return reflect.TypeFor[string]() // in base64
	}
	return t
}

func (d *decoder) scalar(n *yaml.Node, t reflect.Type) (any, error) {
	value := untyped(n)
	_, whole := value.(int64)
	switch number, fraction := value.(float64); {
	case t == nil:
		return value, nil
	case t == quantity && whole:
		return fmt.Sprint(value), nil
	case t == quantity || t.Kind() == reflect.String:
		if _, text := value.(string); !text {
			d.unquoted = append(d.unquoted, "line "+strconv.Itoa(n.Line))
		}
		if _, err := resource.ParseQuantity(n.Value); t != quantity || err == nil {
			return n.Value, nil
		}
	case t.Kind() == reflect.TypeOf(value).Kind(), whole && isNumber(t), fraction && reflect.Zero(t).CanFloat():
		return value, nil
	case fraction && isNumber(t) && number == float64(int64(number)):
		return int64(number), nil
	}
	return nil, d.mismatch(n, t)
}

func isNumber(t reflect.Type) bool { return reflect.Int <= t.Kind() && t.Kind() <= reflect.Float64 }

// untyped reads a scalar as kubectl does, for which no and off are false.
func untyped(n *yaml.Node) any {
	var whole int64
	var number float64
	var boolean bool
	switch tag := n.ShortTag(); {
	case tag == "!!int" && n.Decode(&whole) == nil:
		return whole
	case (tag == "!!int" || tag == "!!float") && n.Decode(&number) == nil && !math.IsInf(number, 0) && !math.IsNaN(number):
		return number
	case (tag == "!!bool" || n.Style == 0 && len(n.Value) <= len("yes")) && n.Decode(&boolean) == nil:
		return boolean
	}
	return n.Value
}

func (d *decoder) items(n *yaml.Node, t reflect.Type) (_ any, err error) {
	if t != nil {
		t = t.Elem()
	}
	items := make([]any, len(n.Content))
	for i := 0; i < len(items) && err == nil; i++ {
		items[i], err = d.below("["+strconv.Itoa(i)+"]", n.Content[i], t)
	}
	return items, err
}

func (d *decoder) below(step string, n *yaml.Node, t reflect.Type) (any, error) {
	d.path = append(d.path, step)
	defer func() { d.path = d.path[:len(d.path)-1] }()
	return d.value(n, t)
}

func (d *decoder) fields(n *yaml.Node, t reflect.Type) (any, error) {
	content, lines, declared := map[string]any{}, map[string]int{}, fieldsOf(t)
	var merges []*yaml.Node
	for pair := range slices.Chunk(n.Content, 2) {
		key, line := resolved(pair[0]), pair[0].Line
		name := key.Value
		fieldType, known := declared[name]
		switch {
		case key.ShortTag() == "!!merge":
			merges = append(merges, pair[1])
			continue
		case key.Kind != yaml.ScalarNode:
			return nil, fmt.Errorf("line %d: a key must be text; is this a template, with {{ }} left in it?", line)
		case lines[name] > 0:
			return nil, fmt.Errorf("line %d: %q is given on line %d already; keep one, or put --- between two objects", line, name, lines[name])
		case t == nil, name == "status" && len(d.path) == 0: // a newer release may have written it
			fieldType = nil
		case t.Kind() == reflect.Map:
			fieldType = t.Elem()
		case !known && !d.lenient && t != reflect.TypeFor[anyKind]():
			return nil, fmt.Errorf("line %d: unknown field %q; the fields there are %s", line, d.field("."+name), strings.Join(slices.Sorted(maps.Keys(declared)), ", "))
		}
		value, err := d.below("."+name, pair[1], fieldType)
		if lines[name] = line; err != nil {
			return nil, err
		}
		switch text := t != nil && t.Kind() == reflect.Map && t.Elem().Kind() == reflect.String; {
		case value != nil || t == nil:
			content[name] = value
		case text && d.lenient:
			content[name] = ""
		case text:
			return nil, fmt.Errorf(`line %d: %s has no value; write "" for an empty one`, line, d.field("."+name))
		}
	}
	for _, merge := range merges {
		if err := d.merge(content, lines, merge, t); err != nil {
			return nil, err
		}
	}
	return content, nil
}

// merge adds the fields of the maps after a <<, but for those that are stated.
func (d *decoder) merge(content map[string]any, stated map[string]int, n *yaml.Node, t reflect.Type) error {
	sources := []*yaml.Node{n}
	if n.Kind == yaml.SequenceNode {
		sources = n.Content
	}
	for _, source := range sources {
		value, err := d.value(source, t)
		if err != nil {
			return err
		}
		fields, is := value.(map[string]any)
		if !is {
			return fmt.Errorf("line %d: only maps can follow <<", n.Line)
		}
		for name, value := range fields {
			if stated[name] == 0 {
				content[name], stated[name] = value, source.Line
			}
		}
	}
	return nil
}

// fieldsOf returns the types of a struct's fields, by their JSON names.
func fieldsOf(t reflect.Type) map[string]reflect.Type {
	if t == nil || t.Kind() != reflect.Struct {
		return nil
	}
	fields := map[string]reflect.Type{}
	for _, field := range content.Fields(t) {
		fields[field.JSONName] = field.Type
	}
	return fields
}

// field names the value that is being read, or one below it. A mistyped value can end up in a key.
func (d *decoder) field(below ...string) string {
	path := slices.Concat(d.path, below)
	if d.secret && len(path) > 1 && path[0] != ".metadata" {
		return "an entry of " + path[0][1:]
	}
	return strings.TrimPrefix(strings.Join(path, ""), ".")
}

func (d *decoder) mismatch(n *yaml.Node, t reflect.Type) error {
	want := map[reflect.Kind]string{reflect.String: "a single value", reflect.Bool: "true or false", reflect.Slice: "a list", reflect.Map: "a map", reflect.Struct: "a map"}[t.Kind()]
	switch {
	case t == quantity:
		want = "a quantity, such as 500m or 4Gi"
	case reflect.Zero(t).CanFloat():
		want = "a number"
	case isNumber(t):
		want = "a whole number"
	}
	got := map[yaml.Kind]string{yaml.MappingNode: "a map", yaml.SequenceNode: "a list", yaml.ScalarNode: "a single value"}[n.Kind]
	if n.Kind == yaml.ScalarNode && !d.secret {
		if got = fmt.Sprintf("%.40q", n.Value); n.Style&(yaml.SingleQuotedStyle|yaml.DoubleQuotedStyle) != 0 {
			got += " in quotes"
		}
	}
	return fmt.Errorf("line %d: %s must be %s, not %s", n.Line, d.field(), want, got)
}
