package main

import (
	"fmt"
	"go/types"
	"slices"

	"golang.org/x/exp/apidiff"
)

// internalTypes reports where the API names a type of an internal package. apidiff compares such a
// type by its name alone, so it would miss a later break inside it. A type that is defined on an
// internal one, as in "type Scope pass.Handle", is compared in full and is allowed.
func internalTypes(api *apidiff.Module) (problems []string) {
	for _, p := range api.Packages {
		for _, name := range p.Scope().Names() {
			object := p.Scope().Lookup(name)
			if !object.Exported() {
				continue
			}
			for _, t := range visible(object) {
				// Printing a type visits the package of every name in it.
				types.TypeString(t, func(from *types.Package) string {
					if internal(from.Path()) {
						problems = append(problems, fmt.Sprintf("%s.%s: exposes a type of %s, whose changes cannot be checked; define the type in a public package",
							p.Name(), name, from.Path()))
					}
					return ""
				})
			}
		}
	}
	slices.Sort(problems)
	return slices.Compact(problems)
}

// visible returns the types that a user of the object meets.
func visible(object types.Object) []types.Type {
	t := types.Unalias(object.Type())
	if name, ok := object.(*types.TypeName); !ok || name.IsAlias() {
		return []types.Type{t}
	}
	found := exportedFields(t.Underlying())
	for method := range types.NewMethodSet(types.NewPointer(t)).Methods() {
		if method.Obj().Exported() {
			found = append(found, method.Type())
		}
	}
	return found
}

// exportedFields includes promoted fields. A type that is not a struct stands for itself.
func exportedFields(t types.Type) (found []types.Type) {
	structure, ok := t.(*types.Struct)
	if !ok {
		return []types.Type{t}
	}
	for field := range structure.Fields() {
		if field.Exported() {
			found = append(found, field.Type())
		} else if inner, ok := field.Type().Underlying().(*types.Struct); ok && field.Embedded() {
			found = append(found, exportedFields(inner)...)
		}
	}
	return found
}
