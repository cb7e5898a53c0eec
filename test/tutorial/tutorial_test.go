//go:build tutorial

// Package tutorial_test follows docs/tutorial.md as it is written, in a module outside the
// checkout. It downloads modules, so it has a target of its own: make test-tutorial.
package tutorial_test

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/outside"
)

func TestTheTutorialWorksAsWritten(t *testing.T) {
	if _, err := exec.LookPath("kubectl"); err != nil {
		t.Fatal("the tutorial uses kubectl; run make test-tutorial")
	}
	repository := outside.Snapshot(t)
	for name, install := range map[string]func(*testing.T, string) []string{"from git": outside.FromGit, "from a module zip": outside.FromZip} {
		t.Run(name, func(t *testing.T) {
			c := cluster.New(t, cluster.Options{Controllers: true})
			environment := append(install(t, repository), "KUBECONFIG="+c.Kubeconfig, "KUBECACHEDIR="+t.TempDir(), "GOWORK=off")
			dir := t.TempDir()
			t.Cleanup(func() { outside.Evict(t, dir) })
			output := outside.Run(t, dir, environment, strings.Join(outside.Scripts(t, "tutorial.md"), ""))
			for _, want := range []string{
				"ok  \texample.com/website", "image: nginx:1.28", "websites/status",
				"website.example.com/hello condition met", "service/hello condition met",
				"+  index.html: <h1>Welcome</h1>", "Plan: 2 to update", "exit code 1\n",
			} {
				if !strings.Contains(output, want) {
					t.Errorf("%q is not in the output:\n%s", want, output)
				}
			}
		})
	}
}
