package objects

import (
	"sync"

	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Memory is what one pass over a primary's objects leaves for the next.
type Memory struct {
	mu         sync.Mutex              // an abandoned function may use it while a later pass does
	inventory  *Inventory              // whose parts the other fields are indexed by
	parts      []*partMemory           // nil for one that has had no work, as retired ones seldom have
	secrets    map[int][]client.Object // those that each part last saw, of the ones it only watches
	stops      map[roundKey]int        // how far past its first stop each round got
	inShard    uint64                  // hash of the last state of the primary that named this shard, which need not be parsed again
	undeclared *undeclared             // nil until a node has gone beyond the declared kinds
}

// partMemory is a part's last work. Its slices are replaced, and never changed.
type partMemory struct {
	keys      []client.ObjectKey // the names that it wants, in order
	items     []item             // by keys, or nil
	namedFor  uint64             // the fingerprint of the primary that Desired gave the keys for; 0 if they may be outdated
	reapplyAt int64              // the Unix time in nanoseconds of the next slow re-apply, or 0
}

func (p *Pass) remembered(part int) partMemory {
	p.mu.Lock()
	defer p.mu.Unlock()
	return ptr.Deref(p.memory.parts[part], partMemory{})
}

// publish shows the work's memory to the other parts, and to the next pass.
func (w *work) publish() {
	if !w.Peek {
		w.pass.mu.Lock()
		defer w.pass.mu.Unlock()
		if kept := &w.pass.memory.parts[w.Part]; *kept == nil {
			*kept = new(w.memory)
		} else {
			**kept = w.memory
		}
	}
}

// undeclared is what is remembered of the kinds that were not declared. The memory's lock guards it.
type undeclared struct {
	asked map[string]asked  // by dependent
	reads map[string]*reads // by dependent

	state    uint64 // hash of the primary's state when the inventory was made
	deleting bool   // whether the primary was being deleted then
	changed  bool   // a node has asked for other kinds since
	newKinds bool   // a node of this pass is waiting for them
}

// withUndeclared calls use under the memory's lock.
func (p *Pass) withUndeclared(use func(*undeclared)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.memory.undeclared == nil {
		p.memory.undeclared = &undeclared{changed: true}
	}
	use(p.memory.undeclared)
}

// put sets an entry of a map that may be nil, and returns the map.
func put[K comparable, V any](m map[K]V, key K, value V) map[K]V {
	if m == nil {
		m = map[K]V{}
	}
	m[key] = value
	return m
}
