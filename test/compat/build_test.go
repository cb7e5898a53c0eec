//go:build compat

package compat

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// tree is the folder of one version's source.
type tree string

// trees returns the release and the working tree.
func trees(t *testing.T) (released, current tree) {
	t.Helper()
	if testing.Short() {
		t.Skip("needs the released commit")
	}
	root, err := filepath.Abs("../..")
	must(t, err)
	return tree(strings.TrimSpace(output(t, exec.Command(filepath.Join(root, "hack", "release"))))), tree(root)
}

// build compiles a package of the tree, or files from anywhere against the tree. Its one flag is
// for the linker, so the dependencies come from the cache of a plain go build.
func (dir tree) build(t *testing.T, sources ...string) string {
	t.Helper()
	program := filepath.Join(t.TempDir(), "program")
	command := exec.Command("go", append([]string{"build", "-buildvcs=false", "-ldflags=-s", "-o", program}, sources...)...)
	command.Dir, command.Env = string(dir), append(os.Environ(), "GOWORK=off")
	output(t, command)
	return program
}

// glob returns the paths in the tree that match, relative to it. There must be some.
func (dir tree) glob(t *testing.T, pattern string) []string {
	t.Helper()
	paths, err := fs.Glob(os.DirFS(string(dir)), pattern)
	if len(paths) == 0 {
		t.Fatalf("%s has no %s: %v", dir, pattern, err)
	}
	return paths
}

func (dir tree) path(name string) string { return filepath.Join(string(dir), name) }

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

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
