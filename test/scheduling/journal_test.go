package scheduling

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/espalier/espalier/test/cluster"
)

// journal records passes, by the names of their primaries.
type journal struct {
	t *testing.T

	mu      sync.Mutex
	taken   []string // see [recordingManager]
	order   []string
	running []string
	peak    int
}

func (j *journal) begin(name string) (end func()) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if slices.Contains(j.running, name) {
		j.t.Errorf("%s has two passes at once", name)
	}
	j.order, j.running = append(j.order, name), append(j.running, name)
	j.peak = max(j.peak, len(j.running))
	return func() {
		j.mu.Lock()
		defer j.mu.Unlock()
		j.running = slices.DeleteFunc(j.running, func(other string) bool { return other == name })
	}
}

func (j *journal) take(name string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.taken = append(j.taken, name)
}

func (j *journal) passes() []string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.order)
}

func (j *journal) count(name string) int {
	return len(slices.DeleteFunc(j.passes(), func(other string) bool { return other != name }))
}

// takePeak returns the most passes that ran at once since its last call.
func (j *journal) takePeak() int {
	j.mu.Lock()
	defer j.mu.Unlock()
	peak := j.peak
	j.peak = len(j.running)
	return peak
}

func (j *journal) awaitPasses(n int) []string {
	j.t.Helper()
	cluster.Eventually(j.t, "passes", func(context.Context) error {
		if got := len(j.passes()); got < n {
			return fmt.Errorf("%d of %d have begun", got, n)
		}
		return nil
	})
	return j.passes()
}

// awaitAll waits until each of the primaries has had a pass.
func (j *journal) awaitAll(names ...string) []string {
	j.t.Helper()
	cluster.Eventually(j.t, "a pass for each", func(context.Context) error {
		served := sets.New(j.passes()...)
		if i := slices.IndexFunc(names, func(name string) bool { return !served.Has(name) }); i >= 0 {
			return fmt.Errorf("%s has had none, and %d others have", names[i], len(served))
		}
		return nil
	})
	return j.passes()
}

func (j *journal) awaitRunning(what string, atLeast int) {
	j.t.Helper()
	cluster.Eventually(j.t, what, func(context.Context) error {
		if peak := j.takePeak(); peak < atLeast {
			return fmt.Errorf("%d passes run", peak)
		}
		return nil
	})
}

// assertFirst checks that all get a pass, and that the changed ones are among the first 20 to be taken.
func (j *journal) assertFirst(when string, changed, all []string) {
	j.t.Helper()
	j.awaitAll(all...)
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, name := range changed {
		if i := slices.Index(j.taken, name); i < 0 || i >= 20 {
			j.t.Errorf("%s: changed %s had pass %d of %d", when, name, i+1, len(j.taken))
		}
	}
}
