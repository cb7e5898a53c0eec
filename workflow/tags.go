package workflow

import (
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/internal/engine"
)

// FromStruct builds a workflow from the fields of the struct that declaration points
// to. Each field that is a dependent, or a pointer to one, is added under the field's
// name. A nested struct of dependents is a [Group], or an [Each] if it embeds one. Other fields are ignored.
//
// The tags are dependsOn, uses and after, each a list of names with commas between,
// and name, which replaces the field's name. Inside a group, a name is looked for
// among its members first. See [Node] for the edges, and [New] for the workflow's name.
func FromStruct[P client.Object](name string, declaration any, options ...Option) (*Workflow[P], error) {
	b := New[P](name, options...)
	v := reflect.ValueOf(declaration)
	if v.Kind() != reflect.Pointer || v.IsNil() || v.Elem().Kind() != reflect.Struct {
		return nil, fmt.Errorf("workflow %q: FromStruct needs a pointer to a struct, and was given %T", name, declaration)
	}
	if _, is := groupOf[P](v.Elem()); is {
		b.problem("%T embeds a Group, which only a nested struct can", declaration)
	}
	if embedsEach(v.Elem().Type()) {
		b.problem("%T embeds an Each, which only a nested struct can", declaration)
	}
	r := &fieldReader[P]{Builder: b, added: map[uintptr]bool{}}
	r.read(v.Elem(), engine.NoGroup, "", nil)
	for _, hidden := range r.references {
		if !r.added[hidden.address] {
			b.problem("%s is unexported, so it cannot be added; export it", hidden.path)
		}
	}
	return b.Build()
}

// fieldReader fills a builder from a struct.
type fieldReader[P client.Object] struct {
	*Builder[P]
	added map[uintptr]bool
	// references are unexported pointers to dependents. They are how a group
	// reaches one that is added elsewhere.
	references []reference
}

type reference struct {
	path    string
	address uintptr
}

var edgeTags = []struct {
	key  string
	verb verb
}{{"dependsOn", dependsOn}, {"uses", uses}, {"after", after}}

var ourTags = []string{"dependsOn", "uses", "after", "name"}

// read adds the fields of v to the group parent. within lists the structs around it.
func (r *fieldReader[P]) read(v reflect.Value, parent int, prefix string, within []reflect.Type) {
	within = append(within, v.Type())
	for field, value := range v.Fields() {
		path, t := prefix+field.Name, field.Type
		if t.Kind() == reflect.Pointer {
			t = t.Elem()
		}
		switch kind := classify[P](field.Type); {
		case (t == reflect.TypeFor[Group[P]]() || isEach(t) && kind != mistyped) && field.Anonymous:
			if field.Tag != "" {
				r.problem("%s has tags, which belong on the field that holds the group's struct", path)
			}
		case isEach(t) && kind != mistyped && field.IsExported():
			r.problem("%s is an Each, which must be embedded in the struct that has its members", path)
		case isEach(t) && kind != mistyped && field.Type != t: // it is how a group reaches one that is added elsewhere
		case kind == plain:
			if slices.ContainsFunc(ourTags[:len(edgeTags)], func(key string) bool { _, has := field.Tag.Lookup(key); return has }) {
				r.problem("%s has an edge, but a %s is not a dependent", path, field.Type)
			}
		case kind == mistyped:
			r.problem("%s is a %s, which is not for a primary of type %s", path, field.Type, reflect.TypeFor[P]())
		case kind == several:
			r.problem("%s holds several dependents; use a Set, a nested struct or the builder", path)
		case !field.IsExported() && field.Type.Kind() == reflect.Pointer && !field.Anonymous && field.Tag == "":
			if kind == single {
				r.references = append(r.references, reference{path, value.Pointer()})
			}
		case !field.IsExported() && (!field.Anonymous || kind == single):
			r.problem("%s is unexported, so it cannot be added; export it", path)
		case field.Type.Kind() == reflect.Pointer && value.IsNil():
			r.problem("%s is nil", path)
		case kind == nested && slices.Contains(within, t):
			r.problem("%s points back to a struct around it; unexport it", path)
		default:
			r.readField(field, reflect.Indirect(value), kind, parent, path, within)
		}
	}
}

func (r *fieldReader[P]) readField(field reflect.StructField, v reflect.Value, kind fieldKind, parent int, path string, within []reflect.Type) {
	tags := r.parseTags(path, field.Tag)
	name, stated := tags["name"]
	if name = strings.TrimSpace(name); !stated {
		name = field.Name
	}

	var e *entry[P]
	if kind == single {
		if v.Kind() != reflect.Interface {
			v = v.Addr()
			r.added[v.Pointer()] = true
		}
		d, _ := v.Interface().(dependent.Dependent[P])
		e = r.add(parent, name, &entry[P]{dependent: d})
		e.implicit = e.implicit || !stated
	} else {
		g, isGroup := groupOf[P](v)
		isEach := embedsEach(v.Type())
		if field.Anonymous && !isGroup && !isEach && len(tags) == 0 {
			r.read(v, parent, strings.TrimSuffix(path, field.Name), within)
			return
		}
		var group *GroupBuilder[P]
		if each := eachOf[P](v); each != nil {
			group = r.addEach(parent, name, each)
		} else if group = r.addGroup(parent, name, g); isEach && !field.IsExported() {
			r.problem("%s is unexported, so it cannot be added; export it", path)
		}
		if isGroup && isEach {
			r.problem("%s embeds both a Group and an Each; an Each has all that a Group has", path)
		}
		e = group.node.entry
		e.implicit = e.implicit || !stated
		r.read(v, group.index, path+".", within)
	}
	if name != field.Name {
		e.field = field.Name
	}
	for _, tag := range edgeTags {
		list, has := tags[tag.key]
		for target := range strings.SplitSeq(list, ",") {
			if target = strings.TrimSpace(target); target != "" {
				e.edges = append(e.edges, edge[P]{verb: tag.verb, name: target})
			} else if has {
				r.problem("%s has an empty name in its %s tag", path, tag.key)
			}
		}
	}
}

// groupOf returns the Group that a struct embeds.
func groupOf[P client.Object](v reflect.Value) (Group[P], bool) {
	for field, value := range v.Fields() {
		if value = reflect.Indirect(value); field.Anonymous && value.IsValid() && value.Type() == reflect.TypeFor[Group[P]]() {
			// Field by field: reflect withholds the whole if it is embedded through an unexported alias.
			var g Group[P]
			for field, setting := range value.Fields() {
				reflect.ValueOf(&g).Elem().FieldByIndex(field.Index).Set(setting)
			}
			return g, true
		}
	}
	return Group[P]{}, false
}

// isOurs reports whether a type is made from the generic type of that name in this package.
func isOurs(t reflect.Type, name string) bool {
	return t.PkgPath() == reflect.TypeFor[Vertex]().PkgPath() && strings.HasPrefix(t.Name(), name+"[")
}

func isEach(t reflect.Type) bool { return isOurs(t, "Each") }

func embedsEach(t reflect.Type) bool { return eachField(t) != nil }

func eachField(t reflect.Type) (index []int) {
	for field := range t.Fields() {
		if field.Anonymous && (isEach(field.Type) || field.Type.Kind() == reflect.Pointer && isEach(field.Type.Elem())) {
			return field.Index
		}
	}
	return nil
}

// eachOf returns the Each that a struct embeds, or nil.
func eachOf[P client.Object](v reflect.Value) AnyEach[P] {
	if !embedsEach(v.Type()) || !v.CanInterface() {
		return nil
	}
	if embedded := v.FieldByIndex(eachField(v.Type())); embedded.Kind() == reflect.Pointer && embedded.IsNil() {
		return (*Each[P, struct{}])(nil)
	}
	// By its promoted method: reflect withholds the field if it is embedded through an unexported alias.
	each, _ := v.Addr().Interface().(AnyEach[P])
	return each
}

var tagPair = regexp.MustCompile(`^\s*([^\s:"]+):("(?:[^"\\]|\\.)*")`)

// parseTags is strict where reflect is silent: a tag that it cannot read would
// otherwise drop an edge.
func (r *fieldReader[P]) parseTags(path string, tag reflect.StructTag) map[string]string {
	tags := map[string]string{}
	for rest := string(tag); strings.TrimSpace(rest) != ""; {
		match := tagPair.FindStringSubmatch(rest)
		if match == nil {
			r.problem("%s has the malformed tag %#q; write it as dependsOn:\"A,B\"", path, tag)
			break
		}
		rest = rest[len(match[0]):]
		key := match[1]
		value, err := strconv.Unquote(match[2])
		switch _, repeated := tags[key]; {
		case key == "json" || key == "yaml":
		case !slices.Contains(ourTags, key):
			r.problem("%s has the unknown tag %q%s", path, key, suggest(key, ourTags))
		case repeated:
			r.problem("%s has the tag %q twice; put the names in one, with commas between", path, key)
		case err != nil:
			r.problem("%s has the malformed tag %#q", path, tag)
		default:
			tags[key] = value
		}
	}
	return tags
}

type fieldKind int

const (
	plain    fieldKind = iota
	single             // a dependent
	nested             // a struct with dependents in it
	several            // a slice, array or map of dependents
	mistyped           // a dependent or group for another type of primary
)

func classify[P client.Object](t reflect.Type) fieldKind {
	pointer := t.Kind() == reflect.Pointer
	if pointer {
		t = t.Elem()
	}
	wanted := reflect.TypeFor[dependent.Dependent[P]]()
	switch t.Kind() {
	case reflect.Interface:
		if t.Implements(wanted) && !pointer {
			return single
		}
		return plain
	case reflect.Slice, reflect.Array, reflect.Map:
		if t.Elem().Implements(wanted) || reflect.PointerTo(t.Elem()).Implements(wanted) {
			return several
		}
	}
	if method, has := reflect.PointerTo(t).MethodByName("Declare"); has &&
		method.Type.NumIn() == 2 && method.Type.In(1) == reflect.TypeFor[*dependent.Site]() {
		if reflect.PointerTo(t).Implements(wanted) {
			return single
		}
		return mistyped
	}
	if t.Kind() != reflect.Struct {
		return plain
	}
	switch {
	case t == reflect.TypeFor[Group[P]]() || isEach(t) && reflect.PointerTo(t).Implements(reflect.TypeFor[AnyEach[P]]()):
		return nested
	case isOurs(t, "Group") || isEach(t):
		return mistyped
	}
	for field := range t.Fields() {
		// Pointers are followed one step only: they may lead anywhere, and in circles.
		inner := field.Type
		if inner.Kind() == reflect.Pointer && (!field.IsExported() || !inner.Implements(wanted)) {
			continue
		}
		if classify[P](inner) != plain {
			return nested
		}
	}
	return plain
}
