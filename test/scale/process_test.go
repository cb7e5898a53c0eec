package scale

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"slices"
	"sync"
	"time"

	"github.com/espalier/espalier/test/harness"
)

// lifetime ends an operator that hangs, and with it every wait for that operator.
// go test's own timeout does not apply to benchmarks.
const lifetime = 6 * time.Minute

// process is an operator's process, from outside.
type process struct {
	stage   *stage
	began   time.Time
	cmd     *exec.Cmd
	stdin   io.WriteCloser
	stderr  bytes.Buffer
	answers chan message // closed when the process has ended
	ending  sync.Once

	mu            sync.Mutex
	log           map[kind][]message
	working, peak int
}

func (s *stage) start(spec spec) *process {
	s.Helper()
	if spec.Namespace = s.namespace; spec.Kubeconfig == "" {
		spec.Kubeconfig = s.cluster.Kubeconfig
	}
	encoded, err := json.Marshal(spec)
	harness.Must(s, err)
	self, err := os.Executable()
	harness.Must(s, err)
	ctx, cancel := context.WithTimeout(context.Background(), lifetime)
	s.Cleanup(cancel)
	p := &process{stage: s, began: time.Now(), cmd: exec.CommandContext(ctx, self), answers: make(chan message, 1), log: map[kind][]message{}}
	p.cmd.Env, p.cmd.Stderr = append(os.Environ(), specVariable+"="+string(encoded)), &p.stderr
	p.stdin, err = p.cmd.StdinPipe()
	harness.Must(s, err)
	stdout, err := p.cmd.StdoutPipe()
	harness.Must(s, err)
	harness.Must(s, p.cmd.Start())
	go p.listen(stdout)
	s.Cleanup(p.stop)
	return p
}

func (p *process) listen(stdout io.Reader) {
	defer close(p.answers)
	for lines := json.NewDecoder(stdout); ; {
		var m message
		if lines.Decode(&m) != nil {
			return
		}
		if m.Kind == cacheReport || m.Kind == heapReport {
			p.answers <- m
			continue
		}
		p.mu.Lock()
		p.log[m.Kind] = append(p.log[m.Kind], m)
		p.working = len(p.log[passBegan]) - len(p.log[workEnded])
		p.peak = max(p.peak, p.working)
		p.mu.Unlock()
	}
}

// stop shuts the operator down in good order.
func (p *process) stop() {
	p.ending.Do(func() {
		p.stdin.Close()
		<-p.answers
		if err := p.cmd.Wait(); err != nil {
			p.stage.Errorf("an operator ended with %v:\n%s", err, &p.stderr)
		}
	})
}

// kill sends SIGKILL.
func (p *process) kill() {
	p.ending.Do(func() {
		harness.Must(p.stage, p.cmd.Process.Kill())
		<-p.answers
		_ = p.cmd.Wait() // It reports the signal.
		if bytes.Contains(p.stderr.Bytes(), []byte("DATA RACE")) {
			p.stage.Errorf("an operator said:\n%s", &p.stderr)
		}
	})
}

func (p *process) ask(k kind) message {
	p.stage.Helper()
	fmt.Fprintln(p.stdin, k)
	answer, alive := <-p.answers
	if !alive {
		p.stop()
		p.stage.Fatal("an operator has ended early")
	}
	return answer
}

// heap returns the bytes that are live after a collection.
func (p *process) heap() float64 { return float64(p.ask(heapReport).Heap) }

// awaitCached waits until the cache holds just these Apps, each as wanted.
func (p *process) awaitCached(names []string, wanted func(name string, a cachedApp) bool) {
	p.stage.Helper()
	p.stage.await("an operator's cache", func() (missing int) {
		cached := p.ask(cacheReport).Cached
		for _, name := range names {
			if a, has := cached[name]; !has || !wanted(name, a) {
				missing++
			}
			delete(cached, name)
		}
		return missing + len(cached)
	})
}

func (p *process) awaitReady(names []string) {
	p.stage.Helper()
	p.awaitCached(names, func(_ string, a cachedApp) bool { return a.Ready })
}

// awaitPasses waits until each of the Apps has had a pass, and returns when the last began.
func (p *process) awaitPasses(names []string) (last time.Time) {
	p.stage.Helper()
	p.stage.await("a pass for each", func() (missing int) {
		first := p.first(passBegan)
		for _, name := range names {
			if at, has := first[name]; !has {
				missing++
			} else if at.After(last) {
				last = at
			}
		}
		return missing
	})
	return last
}

// seen returns the messages of one kind so far, in order.
func (p *process) seen(k kind) []message {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clip(p.log[k])
}

// first returns the time of the first message of one kind for each App.
func (p *process) first(k kind) map[string]time.Time {
	first := map[string]time.Time{}
	for _, m := range slices.Backward(p.seen(k)) {
		first[m.Name] = m.At
	}
	return first
}

func (p *process) served() []string { return slices.Sorted(maps.Keys(p.first(passBegan))) }

// peakOver returns the most passes that were at work at once during the next d.
func (p *process) peakOver(d time.Duration) int {
	p.mu.Lock()
	p.peak = p.working
	p.mu.Unlock()
	time.Sleep(d)
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.peak
}
