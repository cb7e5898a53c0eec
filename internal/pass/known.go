package pass

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/eventsource"
	"github.com/espalier/espalier/internal/kinds"
)

// known is what the watch and the API server's responses have shown of one primary.
// A response stands in for a cache that lags, but only for a while: after a restore
// of etcd the watch never delivers it.
type known struct {
	gone     atomic.Bool
	orphaned atomic.Bool // it is being deleted with --cascade=orphan
	released atomic.Bool // its deletion has been finished
	loaded   atomic.Bool // its objects have been listed live for that
	answered atomic.Bool // the API server has shown it to this process in a response

	mu      sync.Mutex
	latest  client.Object // the newest version; nil while there is only the cache's first
	cached  string        // the version that the cache is known to have
	lost    string        // a cached version that a live read has shown to be undone
	doubt   *time.Timer   // runs while latest is not the cached version
	doubted bool          // it has run out, so the next pass reads live

	state        string // the state to put back if it is wiped
	stateVersion string // the last version that had one
	damaged      string // a state that must not come back
}

// Seen notes an event of the primary's watch. It reports whether the version has gone backwards.
func (e *Engine) Seen(m *Memory, old, primary client.Object) (restored bool) {
	if primary.GetUID() != m.uid {
		if old.GetUID() == m.uid {
			m.Close()
		}
		return false
	}
	version := primary.GetResourceVersion()
	if restored = kinds.Newer(old.GetResourceVersion(), version); restored {
		m.rewind("")
	} else if old.GetUID() == m.uid {
		e.noteState(m, old)
	}
	e.noteState(m, primary)
	m.noteOrphaning(primary)

	m.mu.Lock()
	defer m.mu.Unlock()
	if m.cached = version; m.latest == nil || !kinds.Newer(m.latest.GetResourceVersion(), version) {
		m.latest, m.lost = primary, ""
		m.trust()
	}
	return restored
}

// Close says that the primary has gone. A pass that is still running stops writing.
func (k *known) Close() {
	k.gone.Store(true)
	k.mu.Lock()
	defer k.mu.Unlock()
	k.trust()
}

func (k *known) trust() {
	if k.doubt != nil {
		k.doubt.Stop()
	}
	k.doubt, k.doubted = nil, false
}

// rewind forgets what a restore of etcd has undone.
func (k *known) rewind(lost string) {
	k.orphaned.Store(false)
	k.released.Store(false)
	k.loaded.Store(false)
	k.mu.Lock()
	defer k.mu.Unlock()
	k.latest, k.lost, k.state, k.stateVersion = nil, lost, "", ""
}

// Released reports whether a deleted primary is known to need no more passes.
func (k *known) Released() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.released.Load() && !k.doubted
}

// newest returns the primary with our own writes, however far the cache lags. doubted
// is true if only a live read can tell whether that is right.
func (k *known) newest(given client.Object) (_ client.Object, doubted bool) {
	version := given.GetResourceVersion()
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.cached == "" || kinds.Newer(version, k.cached) {
		k.cached = version
	}
	if k.latest != nil && (kinds.Newer(k.latest.GetResourceVersion(), version) || k.lost != "" && k.lost == version) {
		return k.latest, k.doubted
	}
	return given, k.doubted
}

// newerThan returns a later version of the primary, if one is known.
func (k *known) newerThan(primary client.Object) client.Object {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.latest != nil && kinds.Newer(k.latest.GetResourceVersion(), primary.GetResourceVersion()) {
		return k.latest
	}
	return nil
}

// remember notes a response. wake is called if the watch is slow to confirm it, and
// is nil if there is no watch.
func (k *known) remember(primary client.Object, wake func()) {
	k.noteOrphaning(primary)
	k.answered.Store(true)
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.latest != nil && kinds.Newer(k.latest.GetResourceVersion(), primary.GetResourceVersion()) {
		return
	}
	k.latest = primary
	if k.trust(); wake == nil || k.cached == primary.GetResourceVersion() || k.gone.Load() {
		return
	}
	k.doubt = time.AfterFunc(eventsource.DoubtAfter, func() {
		k.mu.Lock()
		k.doubted = k.doubt != nil
		k.mu.Unlock()
		wake()
	})
}

// noteOrphaning remembers a deletion with --cascade=orphan. The garbage
// collector soon removes the finalizer that shows it.
func (k *known) noteOrphaning(primary client.Object) {
	if primary.GetDeletionTimestamp() != nil && slices.Contains(primary.GetFinalizers(), metav1.FinalizerOrphanDependents) {
		k.orphaned.Store(true)
	}
}
