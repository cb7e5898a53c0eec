package cli_test

import (
	"os"
	"os/exec"
	"strings"
	"testing"
)

// binary runs this test binary as an operator whose main calls Mount.
func binary(t *testing.T, args ...string) output {
	var stdout, stderr strings.Builder
	command := exec.CommandContext(t.Context(), os.Args[0], args...)
	command.Env, command.Stdout, command.Stderr = append(os.Environ(), asOperator+"=1"), &stdout, &stderr
	if err := command.Run(); command.ProcessState == nil {
		t.Fatal(err)
	}
	return output{t, stdout.String(), stderr.String(), command.ProcessState.ExitCode()}
}

func TestMountLeavesTheOperatorItsFlags(t *testing.T) {
	t.Parallel()
	const running = "the operator says"
	binary(t).want(0, running+" hello")
	binary(t, "-greeting", "graph").want(0, running+" graph")
	binary(t, "-h").want(0, "-greeting", "explain, plan").without(running)
	binary(t, "--greeting=hi", "graph").want(0, "└── Seed").without(running)
	binary(t, "plna").want(2, `unknown command "plna"`, "plan").without(running)
	binary(t, "plan", "--bogus").want(2, "unknown flag: --bogus; see ")
	binary(t, "explain", "app", "web").want(2, "explain takes one name, as NAME or KIND/NAME")
}

func TestMountTakesTheKubeconfigOnEitherSide(t *testing.T) {
	s := newSite(t, still)
	s.create("web", nil)
	binary(t, "--kubeconfig", s.kubeconfig, "plan", "-n", s.Namespace).want(1, "to create").without("\x1b")
	if o := binary(t, "plan", "--kubeconfig", s.kubeconfig, "-n", s.Namespace).want(1); o.stderr != "" {
		t.Errorf("want nothing on standard error; got %s", o)
	}
}
