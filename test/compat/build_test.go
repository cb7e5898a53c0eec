//go:build compat

package compat

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/espalier/espalier/test/harness"
)

// tree is one version's source.
type tree struct {
	dir string
	// goCommand runs go with the modules and flags of a build that CI makes anyway, to share its cache.
	goCommand []string
}

// trees returns the release and the working tree.
func trees(t *testing.T) (released, current tree) {
	t.Helper()
	if testing.Short() {
		t.Skip("needs the released commit")
	}
	root, err := filepath.Abs("../..")
	harness.Must(t, err)
	release := strings.TrimSpace(output(t, exec.Command(filepath.Join(root, "hack", "release"))))
	return tree{release, []string{filepath.Join(root, "hack", "newest"), "go"}}, tree{root, []string{"go"}}
}

// build compiles a package of the tree, or files from anywhere against the tree. Its one flag is
// for the linker, so the dependencies come from the cache.
func (tr tree) build(t *testing.T, sources ...string) string {
	t.Helper()
	program := filepath.Join(t.TempDir(), "program")
	line := slices.Concat(tr.goCommand, []string{"build", "-buildvcs=false", "-ldflags=-s", "-o", program}, sources)
	command := exec.Command(line[0], line[1:]...)
	command.Dir, command.Env = tr.dir, append(os.Environ(), "GOWORK=off")
	output(t, command)
	return program
}

// glob returns the paths in the tree that match, relative to it. There must be some.
func (tr tree) glob(t *testing.T, pattern string) []string {
	t.Helper()
	paths, err := fs.Glob(os.DirFS(tr.dir), pattern)
	if len(paths) == 0 {
		t.Fatalf("%s has no %s: %v", tr.dir, pattern, err)
	}
	return paths
}

func (tr tree) path(name string) string { return filepath.Join(tr.dir, name) }

func output(t *testing.T, command *exec.Cmd) string {
	t.Helper()
	var stderr strings.Builder
	command.Stderr = &stderr
	stdout, err := command.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s", command, err, &stderr)
	}
	return string(stdout)
}
