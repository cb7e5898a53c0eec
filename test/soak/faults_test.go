package soak_test

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/espalier/espalier/test/cluster/proxy"
)

// tally counts things by name.
type tally map[string]int

func (t tally) total() (n int) {
	for _, count := range t {
		n += count
	}
	return n
}

func (t tally) String() string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(t)) {
		parts = append(parts, fmt.Sprintf("%s: %d", name, t[name]))
	}
	return strings.Join(parts, ", ")
}

// faults decides what goes wrong between the operator and everything else.
type faults struct {
	requests atomic.Int64
	killed   atomic.Bool

	killing sync.Mutex             // is held to kill, and to change what follows
	proxy   *proxy.Proxy           // the leader's
	spared  map[string]func() bool // by App: there is no kill while one is true

	mu       sync.Mutex
	dice     *rand.Rand // nil while all is calm
	doomed   bool       // the next write is the operator's last
	outage   outage
	injected tally
	endLag   func() // nil unless a watch lags
}

// outage fails every write of one resource for one App. Faults that come singly are
// retried too soon to overlap with that App's next change.
type outage struct{ app, resource string }

func (o outage) hits(r proxy.Request) bool {
	return r.IsWrite() && r.Resource == o.resource && strings.HasPrefix(r.Name, o.app)
}

func (f *faults) setOutage(o outage) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.outage = o
}

var watched = []string{"apps", "configmaps", "secrets", "persistentvolumeclaims", "clusterroles"}

func (f *faults) begin(dice *rand.Rand) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.dice = dice
}

func (f *faults) calm() {
	f.ease()
	f.mu.Lock()
	defer f.mu.Unlock()
	f.dice, f.doomed = nil, false
}

// ease ends the faults that last.
func (f *faults) ease() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.outage = outage{}
	if f.endLag != nil {
		f.endLag()
		f.endLag = nil
	}
}

func (f *faults) tally() tally {
	f.mu.Lock()
	defer f.mu.Unlock()
	return maps.Clone(f.injected)
}

// intercept is the proxy's hook.
func (f *faults) intercept(r proxy.Request, forward func() int) error {
	if r.Class != proxy.Counted && r.Class != proxy.AccessCheck {
		return nil
	}
	f.requests.Add(1)
	after, err := f.draw(r)
	if errors.Is(err, errKilled) {
		f.killAfter(forward)
	} else if after {
		forward()
	}
	return err
}

// killAfter lets only a live operator's write kill: a dead one's would cut off its successor.
func (f *faults) killAfter(write func() int) {
	f.killing.Lock()
	defer f.killing.Unlock()
	if write() == 0 || f.cut() != nil {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.injected["kill"]++
}

// kill is for an act, and is not counted as a fault. It fails while the operator is spared.
func (f *faults) kill() (err error) {
	f.withoutKills(func() { err = f.cut() })
	return err
}

func (f *faults) cut() error {
	for app, spared := range f.spared {
		if spared() {
			return fmt.Errorf("only the operator has the state of %s", app)
		}
		delete(f.spared, app)
	}
	f.killed.Store(true)
	f.proxy.Cut()
	return nil
}

func (f *faults) withoutKills(do func()) {
	f.killing.Lock()
	defer f.killing.Unlock()
	do()
}

// moveTo is for a new leader.
func (f *faults) moveTo(p *proxy.Proxy) {
	f.ease()
	f.withoutKills(func() { f.proxy = p })
}

var errKilled = errors.New("killed")

// draw returns a request's fault, if it is to have one, and whether the server takes it first.
func (f *faults) draw(r proxy.Request) (after bool, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case f.dice == nil:
		return false, nil
	case f.doomed && r.IsWrite():
		f.doomed = false
		return true, errKilled
	case f.dice.IntN(100) >= 30 && !f.outage.hits(r):
		return false, nil
	}

	name := "error"
	err = apierrors.NewInternalError(errors.New("injected"))
	switch roll := f.dice.IntN(100); {
	case roll < 1:
		name, err = "429", apierrors.NewTooManyRequests("injected", 1)
	case roll < 25:
		name, err = "429", apierrors.NewTooManyRequests("injected", 0)
	case roll < 45:
		err = apierrors.NewTimeoutError("injected", 0)
	case roll < 65 && r.IsWrite(): // client-go would sleep for a second and repeat a read
		err = proxy.ErrDisconnect
	}
	after = r.IsWrite() && f.dice.IntN(2) == 0 && !f.outage.hits(r)
	switch {
	case !r.IsWrite():
		name += " on a read"
	case after:
		name += " after a write"
	default:
		name += " before a write"
	}
	f.injected[name]++
	return after, err
}

// outside lets one in ten calls to a service fail, before or after it takes effect.
// These are on top of the faults that are counted.
func (f *faults) outside(do func()) error {
	f.mu.Lock()
	fails := f.dice != nil && f.dice.IntN(10) == 0
	done := !fails || f.dice.IntN(2) == 0
	f.mu.Unlock()
	if f.killed.Load() {
		return errKilled
	}
	if done {
		do()
	}
	if fails {
		return errors.New("injected")
	}
	return nil
}

// disturb may harm a watch, or doom the operator. It always rolls the dice alike.
func (f *faults) disturb(dice *rand.Rand) {
	roll, resource, lag := dice.IntN(400), pick(dice, watched...), time.Duration(dice.IntN(2000))*time.Millisecond
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case roll < 40 && f.endLag != nil:
		f.endLag()
		f.endLag = nil
	case roll < 40:
		f.endLag = f.proxy.LagWatches(lag, resource)
		f.injected["delayed watch"]++
	case roll < 55:
		f.injected["dropped watch"] += min(1, f.proxy.DropWatches(resource))
	case roll < 65:
		f.injected["expired watch"] += min(1, f.proxy.ExpireWatches(resource))
	case roll < 75:
		f.doomed = true
	}
}

func pick[T any](dice *rand.Rand, from ...T) T { return from[dice.IntN(len(from))] }
