package main

import (
	"fmt"
	"go/ast"
	"go/format"
	"go/parser"
	"go/token"
	"go/types"
	"maps"
	"path"
	"reflect"
	"slices"
	"strings"
)

// structure is a struct type of the API package. Any change to its file outdates it.
type structure struct {
	path, text string
	fields     *ast.FieldList
	// preamble is where the comments before it begin. controller-gen reads markers there.
	preamble, start token.Pos
}

func parse(name, text string) (*ast.File, error) {
	return parser.ParseFile(token.NewFileSet(), name, text, parser.ParseComments|parser.SkipObjectResolution)
}

// offset is that of a position in a file from parse.
func offset(pos token.Pos) int { return int(pos) - 1 }

// structure finds a type in any file of the API package, since users move them.
func (s *scaffold) structure(name string) (structure, error) {
	dir := path.Dir(s.project.typesFile(s.resource))
	for _, file := range slices.Sorted(maps.Keys(s.files)) {
		if path.Dir(file) != dir || path.Ext(file) != ".go" || strings.HasSuffix(file, "_test.go") {
			continue
		}
		parsed, err := parse(file, s.files[file])
		if err != nil {
			return structure{}, err
		}
		previous := parsed.Name.End()
		for _, decl := range parsed.Decls {
			if decl, is := decl.(*ast.GenDecl); is && decl.Tok == token.TYPE && len(decl.Specs) == 1 {
				spec := decl.Specs[0].(*ast.TypeSpec)
				if body, is := spec.Type.(*ast.StructType); is && spec.Name.Name == name {
					return structure{file, s.files[file], body.Fields, previous, decl.Pos()}, nil
				}
			}
			previous = decl.End()
		}
	}
	return structure{}, fmt.Errorf("%s declares no struct %s", dir, name)
}

// part finds the type of the kind's "spec" or "status".
func (s *scaffold) part(name string) (structure, error) {
	kind, err := s.structure(s.resource.Kind)
	if err != nil {
		return structure{}, err
	}
	field := kind.field(name)
	if field == nil {
		return structure{}, fmt.Errorf("%s: %s has no %s", kind.path, s.resource.Kind, name)
	}
	return s.structure(types.ExprString(field.Type))
}

// field returns the field with that name in JSON, or nil.
func (t structure) field(name string) *ast.Field {
	for _, field := range t.fields.List {
		if jsonTag(field)[0] == name {
			return field
		}
	}
	return nil
}

func jsonTag(field *ast.Field) []string {
	var tag string
	if field.Tag != nil {
		tag = reflect.StructTag(strings.Trim(field.Tag.Value, "`")).Get("json")
	}
	return strings.Split(tag, ",")
}

// replace puts text between two positions of t's file.
func (s *scaffold) replace(t structure, from, to token.Pos, text string) error {
	return s.writeGo(t.path, t.text[:offset(from)]+text+t.text[offset(to):])
}

func (s *scaffold) writeGo(name, text string) error {
	formatted, err := format.Source([]byte(text))
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	s.files[name] = string(formatted)
	return nil
}
