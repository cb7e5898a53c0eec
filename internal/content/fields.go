package content

import (
	"cmp"
	"reflect"
	"slices"
	"strings"
)

// Field is a field of a struct, as JSON knows it.
type Field struct {
	reflect.StructField              // its Index leads through embedded structs
	Owner               reflect.Type // the struct that declares it
	JSONName            string
	Options             []string // such as omitempty
}

// Fields lists the JSON fields of a struct type, those of embedded structs included.
func Fields(t reflect.Type) []Field { return appendFields(nil, t, nil) }

func appendFields(fields []Field, t reflect.Type, prefix []int) []Field {
	for f := range t.Fields() {
		tag := f.Tag.Get("json")
		parts := strings.Split(tag, ",")
		field := Field{f, t, cmp.Or(parts[0], f.Name), parts[1:]}
		field.Index = slices.Concat(prefix, f.Index)
		base := f.Type
		if base.Kind() == reflect.Pointer {
			base = base.Elem()
		}
		switch i := slices.IndexFunc(fields, func(other Field) bool { return other.JSONName == field.JSONName }); {
		case f.Anonymous && parts[0] == "" && base.Kind() == reflect.Struct:
			if base != t {
				fields = appendFields(fields, base, field.Index)
			}
		case tag == "-" || !f.IsExported():
		case i < 0:
			fields = append(fields, field)
		case len(field.Index) < len(fields[i].Index): // of two with one name, the less deeply embedded wins
			fields[i] = field
		}
	}
	return fields
}
