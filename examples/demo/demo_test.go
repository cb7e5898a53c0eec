package main

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"
)

// makeDemo runs `make demo` for a file, and sends a signal to its process group once it
// has printed signalAt. It fails the test if a process or a temporary file is left.
func makeDemo(t *testing.T, file, signalAt string, signal syscall.Signal) (string, error) {
	t.Helper()
	if testing.Short() {
		t.Skip("the demo starts a cluster")
	}
	// Every descendant inherits this pipe, so it closes when the last of them has ended.
	ended, inherited, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer ended.Close()
	temp := t.TempDir()
	cmd := exec.Command("make", "demo", "FILE="+file)
	cmd.Env = append(os.Environ(), "TMPDIR="+temp, "KUBECONFIG="+os.DevNull, "MAKEFLAGS=--no-print-directory")
	cmd.ExtraFiles = []*os.File{6: inherited} // above the descriptors that scripts use
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	lines, err := cmd.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	cmd.Stderr = cmd.Stdout
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	inherited.Close()

	var out strings.Builder
	for scanner := bufio.NewScanner(lines); scanner.Scan(); {
		out.WriteString(scanner.Text() + "\n")
		if signalAt != "" && strings.Contains(scanner.Text(), signalAt) {
			if err := syscall.Kill(-cmd.Process.Pid, signal); err != nil {
				t.Error(err)
			}
		}
	}
	t.Log("\n" + out.String())
	if err := ended.SetReadDeadline(time.Now().Add(time.Minute)); err != nil {
		t.Fatal(err)
	}
	if _, err := io.ReadAll(ended); err != nil {
		t.Errorf("a process is left: %v", err)
	}
	if left, err := os.ReadDir(temp); err != nil || len(left) > 0 {
		t.Errorf("temporary files are left: %v, %v", left, err)
	}
	return out.String(), cmd.Wait()
}

const sample = "examples/opensearch/config/samples/opensearch.yaml"

// The subtests take turns, since they build the same two programs.
func TestMakeDemo(t *testing.T) {
	t.Parallel()
	t.Run("to its end", func(t *testing.T) {
		file := write(t, `it's a "$(file)" #1.yaml`, edited("name: logs", "name: other\n  namespace: shop"))
		out, err := makeDemo(t, file, "", 0)
		if err != nil {
			t.Fatal(err)
		}
		story := strings.Join([]string{
			"Creating OpenSearch shop/other", "-> apply statefulsets other-data", `Pools\[data\].Nodes +Ready`, "writes to dependents: 8,",
			"Restored", "writes to dependents: 1,", `logged: \d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}\S+\tINFO\t`,
			"enabled to true", "writes to dependents: 2,", "enabled to false", "-> delete deployments other-dashboards",
			"version to 2.999.999", "-> apply statefulsets other-hot", `Pools\[warm\].Nodes +Held`, "Pools changed: 1 of 3. Nodes down: other-hot-0",
			"back to 2.19.1", "-> delete pods other-hot-0", "restart sends", "Requests: 0 ", "Volume claims kept: 5", "All six steps passed",
		}, ".*")
		if !regexp.MustCompile("(?s)" + story).MatchString(out) {
			t.Errorf("the output does not match %s", story)
		}
	})
	t.Run("a bad manifest starts nothing", func(t *testing.T) {
		if out, err := makeDemo(t, "missing.yaml", "", 0); err == nil || !strings.HasPrefix(out, "demo: missing.yaml: no such file or directory\nmake") {
			t.Errorf("it ended with %v; want a failure, and only the cause before make's own line", err)
		}
	})
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
		t.Run(signal.String(), func(t *testing.T) {
			const when = "-> apply statefulsets"
			if out, err := makeDemo(t, sample, when, signal); err == nil || !strings.Contains(out, when) || strings.Contains(out, "passed") {
				t.Errorf("it ended with %v; want it cut short", err)
			}
		})
	}
}
