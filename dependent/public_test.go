package dependent_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// The linter keeps these files from importing an internal package. This test keeps
// them from the unexported names of the files beside them, which it cannot see.
func TestBuiltInKindsUseOnlyThePublicAPI(t *testing.T) {
	kinds := []string{"value.go", "ref.go", "external.go", "task.go", "job.go"}
	names, err := filepath.Glob("*.go")
	if err != nil {
		t.Fatal(err)
	}
	positions := token.NewFileSet()
	var files []*ast.File
	for _, name := range slices.DeleteFunc(names, func(name string) bool { return strings.HasSuffix(name, "_test.go") }) {
		file, err := parser.ParseFile(positions, name, nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		files = append(files, file)
	}
	// Imports need not resolve, since only the package's own names matter.
	info := &types.Info{Uses: map[*ast.Ident]types.Object{}}
	config := types.Config{Error: func(error) {}}
	pkg, _ := config.Check("dependent", positions, files, info)

	ofAKind := func(pos token.Pos) bool { return slices.Contains(kinds, positions.Position(pos).Filename) }
	var public int
	for use, object := range info.Uses {
		switch {
		case object.Pkg() != pkg || !ofAKind(use.Pos()) || ofAKind(object.Pos()):
		case object.Exported():
			public++
		default:
			t.Errorf("%s uses %s, which an author's kind cannot", positions.Position(use.Pos()), object.Name())
		}
	}
	if public == 0 {
		t.Error("found no use of the package's API in the kinds")
	}
}
