package workflow

import (
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/pass"
)

// tracker holds what is remembered of each primary.
type tracker struct {
	runner  *pass.Runner
	dropped func(*tracked)
	// changing makes the stores forget a primary in step with the tracker. Lookups
	// do without it: they come from events, under a store's lock.
	changing sync.Mutex
	mu       sync.RWMutex
	byKey    map[client.ObjectKey]*tracked
}

// tracked is what is remembered of one primary. Only the pass that has set busy
// uses the fields below that.
type tracked struct {
	memory    pass.Memory
	gauged    gauged
	forgotten atomic.Bool
	busy      atomic.Bool

	tick      time.Time // when the interval next ends
	notBefore time.Time // the end of a Retry-After for the primary itself
}

// lookup returns nil for a primary that has had no pass.
func (r *tracker) lookup(key client.ObjectKey) *tracked {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.byKey[key]
}

// track returns what is remembered of a primary. Nothing of an earlier one of
// the same name is.
func (r *tracker) track(key client.ObjectKey, uid types.UID) *tracked {
	r.changing.Lock()
	defer r.changing.Unlock()
	t := r.lookup(key)
	if t != nil && t.memory.Primary.UID == uid {
		return t
	}
	if t != nil {
		t.memory.Primary.Close()
		r.dropped(t)
		r.runner.Forget(key)
	}
	t = &tracked{}
	t.memory.Primary.UID = uid
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byKey == nil {
		r.byKey = map[client.ObjectKey]*tracked{}
	}
	r.byKey[key] = t
	return t
}

// forget drops what is remembered under key. If only is not nil, a successor of
// the same name is spared.
func (r *tracker) forget(key client.ObjectKey, only client.Object) {
	r.changing.Lock()
	defer r.changing.Unlock()
	if t := r.lookup(key); t != nil {
		if only != nil && t.memory.Primary.UID != only.GetUID() {
			return
		}
		t.forgotten.Store(true)
		t.memory.Primary.Close()
		r.dropped(t)
		r.mu.Lock()
		delete(r.byKey, key)
		r.mu.Unlock()
	}
	r.runner.Forget(key)
}

// dropAll is for a controller that has stopped. Passes that are still running keep their memory.
func (r *tracker) dropAll() {
	r.mu.RLock()
	defer r.mu.RUnlock()
	for _, t := range r.byKey {
		r.dropped(t)
	}
}
