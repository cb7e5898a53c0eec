package cluster

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// tetherScript runs a server that cannot outlive us. envtest starts servers in process groups of
// their own and lets a caller choose only the program and its output. So the program is this script,
// and its standard output is really the reading end of a pipe. The kernel closes the other end when
// we die, and the watcher then kills the server. The watcher shares the server's process group,
// which keeps that process ID from being reused in the meantime. A line on the pipe also kills
// the server, but says that we are alive and will start it again.
const tetherScript = `#!/bin/sh
program=%s
[ "$1" = --help ] && exec "$program" --help
echo $$ >"$0.pid"
exec 3<&1 1>&2
(trap '' TERM HUP; read -r again <&3; kill -KILL $$; [ -n "$again" ] || %s) >/dev/null 2>&1 &
exec "$program" "$@" 3<&-
`

// server is one program of the control plane.
type server struct {
	script   string    // runs the program; its standard output must be lifeline
	lifeline *os.File  // the watcher's end of the pipe
	held     *os.File  // our end: closing it kills the program
	log      *os.File  // for its standard error
	cmd      *exec.Cmd // set if we started it, rather than envtest
}

func newServer(dir, binaries, name string) (*server, error) {
	s := &server{script: filepath.Join(dir, name)}
	afterwards := ":"
	if name == "etcd" { // every cluster has it, from first to last
		afterwards = "rm -rf " + shellQuote(dir)
	}
	script := fmt.Sprintf(tetherScript, shellQuote(filepath.Join(binaries, name)), afterwards)

	// A child forked while the script is open for writing would make it "text file busy".
	syscall.ForkLock.RLock()
	err := os.WriteFile(s.script, []byte(script), 0o700)
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, err
	}
	return s, s.tether()
}

// tether prepares for one run of the program.
func (s *server) tether() (err error) {
	if s.log, err = os.OpenFile(s.script+".log", os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600); err != nil {
		return err
	}
	s.lifeline, s.held, err = os.Pipe()
	return err
}

func (s *server) start(args ...string) error {
	s.cmd = exec.Command(s.script, args...)
	s.cmd.Stdout, s.cmd.Stderr = s.lifeline, s.log
	s.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return s.cmd.Start()
}

// kill ends the program at once: its data is disposable, and a graceful stop waits for open watches.
func (s *server) kill() {
	_, _, _ = s.held.Close(), s.lifeline.Close(), s.log.Close()
	if s.cmd != nil {
		_ = s.cmd.Wait()
	}
}

// killForRestart is like kill, but leaves the cluster's files.
func (s *server) killForRestart() {
	_, _ = s.held.WriteString("again\n") // it fails only if the program was killed before
	s.kill()
}

// whileFrozen calls do while the program stands still, so that its files are those of one instant.
func (s *server) whileFrozen(do func() error) error {
	text, err := os.ReadFile(s.script + ".pid")
	if err != nil {
		return err
	}
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil {
		return err
	}
	if err := syscall.Kill(pid, syscall.SIGSTOP); err != nil {
		return err
	}
	// The signal has yet to reach every thread.
	for err = syscall.EINTR; errors.Is(err, syscall.EINTR); {
		_, err = syscall.Wait4(pid, nil, syscall.WUNTRACED, nil)
	}
	if err == nil {
		err = do()
	}
	return errors.Join(err, syscall.Kill(pid, syscall.SIGCONT))
}

// lastWords reports the end of the program's log, which is where it says why it did not start.
func (s *server) lastWords() error {
	log, err := os.ReadFile(s.log.Name())
	if err != nil || len(log) == 0 {
		return err
	}
	lines := strings.Split(strings.TrimSpace(string(log)), "\n")
	return fmt.Errorf("%s last logged:\n\t%s", filepath.Base(s.script), strings.Join(lines[max(0, len(lines)-3):], "\n\t"))
}

func shellQuote(s string) string {
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}
