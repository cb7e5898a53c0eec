//go:build compat

package compat

import (
	"os/exec"
	"regexp"
	"slices"
	"testing"
)

func TestExamplesKeepTheirFlags(t *testing.T) {
	t.Parallel()
	released, current := trees(t)
	commands := []string{"graph", "explain", "plan", "render", "rbac"} // those of workflow/cli
	for example, commands := range map[string][]string{
		"./examples/database/cmd": commands, "./examples/opensearch/cmd": commands, "./examples/demo": nil,
	} {
		was, now := released.build(t, example), current.build(t, example)
		compareFlags(t, example, was, now, "--help")
		for _, command := range commands {
			compareFlags(t, example+" "+command, was, now, command, "--help")
		}
	}
}

func compareFlags(t *testing.T, name, released, current string, args ...string) {
	t.Helper()
	now := flags(t, current, args)
	for _, flag := range flags(t, released, args) {
		if !slices.Contains(now, flag) {
			t.Errorf("%s has lost the flag %s", name, flag)
		}
	}
}

// flagLine matches the help of package flag, "  -poll", and that of cobra, "  -o, --output".
var flagLine = regexp.MustCompile(`(?m)^ {2,6}(-[\w-]+)(?:, (--[\w-]+))?`)

func flags(t *testing.T, program string, args []string) (found []string) {
	t.Helper()
	help, err := exec.Command(program, args...).CombinedOutput()
	for _, match := range flagLine.FindAllStringSubmatch(string(help), -1) {
		found = append(found, match[1:]...)
	}
	if err != nil || len(found) == 0 {
		t.Fatalf("%q ended with %v, and listed %d flags:\n%s", args, err, len(found), help)
	}
	return slices.DeleteFunc(found, func(flag string) bool { return flag == "" })
}
