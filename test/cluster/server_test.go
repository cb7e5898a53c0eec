package cluster_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/espalier/espalier/test/cluster"
)

// parentRole, in the environment, makes the test binary the parent of a cluster.
const parentRole = "CLUSTER_TEST_PARENT"

// witnessFD is a pipe that every descendant of the parent inherits. It closes when the last has gone.
const witnessFD = 5

// actAsParent plays its role, prints the outcome in one line, and waits to be killed.
func actAsParent(role string) {
	ctx, opts := context.Background(), cluster.Options{Controllers: true}
	if role == "fail" {
		opts.APIServerFlags = []string{"--no-such-flag=1"}
	}
	c, err := cluster.Start(ctx, opts)
	switch {
	case err != nil:
	case role == "stop":
		err = c.Stop()
	default: // each server is started a second time
		var snapshot *cluster.EtcdSnapshot
		if snapshot, err = c.SnapshotEtcd(ctx); err == nil {
			err = c.RestoreEtcd(ctx, snapshot)
		}
	}
	os.NewFile(witnessFD, "witness").Close()
	fmt.Printf("%q\n", fmt.Sprint(err))
	_, _ = io.Copy(io.Discard, os.Stdin)
	if c != nil {
		_ = c.Stop()
	}
}

func TestNothingIsLeftBehind(t *testing.T) {
	if testing.Short() {
		t.Skip("needs an API server")
	}
	t.Parallel()
	for role, wantOutcome := range map[string]string{"stop": "<nil>", "fail": "unknown flag: --no-such-flag", "be killed": "<nil>"} {
		t.Run(role, func(t *testing.T) {
			t.Parallel()
			temp := filepath.Join(t.TempDir(), "it's spaced")
			must(t, os.Mkdir(temp, 0o700))
			witness, inherited, err := os.Pipe()
			must(t, err)
			defer witness.Close()
			goneWithin := func(d time.Duration) bool {
				must(t, witness.SetReadDeadline(time.Now().Add(d)))
				_, err := witness.Read(make([]byte, 1))
				return errors.Is(err, io.EOF)
			}

			parent := exec.CommandContext(t.Context(), os.Args[0])
			parent.Env = append(os.Environ(), parentRole+"="+role, "TMPDIR="+temp,
				"USE_EXISTING_CLUSTER=true", "KUBECONFIG="+filepath.Join(temp, "absent")) // both to be ignored
			parent.ExtraFiles = []*os.File{witnessFD - 3: inherited}
			parent.Stderr = os.Stderr
			_, err = parent.StdinPipe()
			must(t, err)
			stdout, err := parent.StdoutPipe()
			must(t, err)
			must(t, parent.Start())
			t.Cleanup(func() { _ = parent.Wait() })
			must(t, inherited.Close())
			if outcome, err := bufio.NewReader(stdout).ReadString('\n'); !strings.Contains(outcome, wantOutcome) {
				t.Fatalf("the parent reported %s (%v), want %q", outcome, err, wantOutcome)
			}

			if role == "be killed" {
				if goneWithin(100 * time.Millisecond) {
					t.Fatal("the servers do not hold the witness, so it proves nothing")
				}
				must(t, parent.Process.Kill())
			}
			if !goneWithin(time.Minute) {
				t.Error("a process is left")
			}
			if files, err := os.ReadDir(temp); len(files) > 0 || err != nil {
				t.Errorf("files are left: %v (%v)", files, err)
			}
		})
	}
}
