//go:build compat

package compat

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/test/harness"
)

// quiet is longer than the first retry of a dependent that waits or fails.
const quiet = 1500 * time.Millisecond

// operator is one run of one build of ./operator, behind a proxy of its own.
type operator struct {
	t       *testing.T
	name    string
	proxy   *proxy.Proxy
	stdout  string // a file, with a line for each status computed and each act outside Kubernetes
	checked int    // the number of acts that expectActs has seen
	stop    func()
}

func startOperator(t *testing.T, c *cluster.Cluster, name, program, outside string) *operator {
	t.Helper()
	dir := t.TempDir()
	o := &operator{t: t, name: name, proxy: c.Proxy(t), stdout: filepath.Join(dir, "stdout")}
	kubeconfig := filepath.Join(dir, "kubeconfig")
	harness.Must(t, o.proxy.WriteKubeconfig(kubeconfig))
	stdout, err := os.Create(o.stdout)
	harness.Must(t, err)
	defer stdout.Close()

	var logs strings.Builder
	command := exec.Command(program, "-kubeconfig", kubeconfig, "-outside", outside)
	command.Stdout, command.Stderr = stdout, &logs
	_, err = command.StdinPipe() // the operator ends with it, should this process be killed
	harness.Must(t, err)
	harness.Must(t, command.Start())
	o.stop = sync.OnceFunc(func() {
		_ = command.Process.Signal(syscall.SIGTERM) // if it has ended, Wait says how
		if err := command.Wait(); err != nil {
			t.Errorf("%s ended with: %v", name, err)
		}
		o.proxy.Cut()
		if lines := strings.Split(logs.String(), "\n"); t.Failed() {
			t.Logf("the last logs of %s:\n%s", name, strings.Join(lines[max(0, len(lines)-30):], "\n"))
		}
	})
	t.Cleanup(o.stop)
	return o
}

// printed returns the rest of each line of output that begins with the word.
func (o *operator) printed(word string) (found []string) {
	o.t.Helper()
	text, err := os.ReadFile(o.stdout)
	harness.Must(o.t, err)
	for line := range strings.Lines(string(text)) {
		if rest, ok := strings.CutPrefix(line, word+" "); ok {
			found = append(found, strings.TrimSpace(rest))
		}
	}
	return found
}

// awaitPass waits until the operator has come to the end of a pass for the primary.
func (o *operator) awaitPass(primary string) {
	o.t.Helper()
	cluster.Eventually(o.t, o.name+" to run a pass", func(context.Context) error {
		if !slices.Contains(o.printed("seen"), primary) {
			return fmt.Errorf("it has run none for %s", primary)
		}
		return nil
	})
}

// awaitSilence waits until the operator has sent no request and no Event for a while.
func (o *operator) awaitSilence() {
	o.t.Helper()
	count, since := 0, time.Now()
	cluster.Eventually(o.t, o.name+" to fall silent", func(context.Context) error {
		requests := o.proxy.Requests()
		sent := append(requests.Counted(), requests.Events()...)
		if len(sent) != count {
			count, since = len(sent), time.Now()
		}
		if time.Since(since) < quiet {
			return fmt.Errorf("its last requests were:\n%v", sent[max(0, count-10):])
		}
		return nil
	})
}

// expectActs checks what the operator has done outside Kubernetes since the last call, in any order.
func (o *operator) expectActs(want ...string) {
	o.t.Helper()
	got := o.printed("act")[o.checked:]
	o.checked += len(got)
	if diff := cmp.Diff(want, got, cmpopts.SortSlices(strings.Compare), cmpopts.EquateEmpty()); diff != "" {
		o.t.Errorf("the acts of %s (-want +got):\n%s", o.name, diff)
	}
}
