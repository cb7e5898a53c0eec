package primary

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/cluster"
	"github.com/espalier/espalier/internal/kinds"
)

// Memory is what the watch and the API server's responses have shown of one primary.
// A response stands in for a cache that lags, but only for a while: after a restore
// of etcd the watch never delivers it.
type Memory struct {
	UID types.UID

	hashed      string // the version that fingerprint was computed for; only passes use these two
	fingerprint uint64

	gone     atomic.Bool
	orphaned atomic.Bool // it is being deleted with --cascade=orphan
	released atomic.Bool // its deletion has been finished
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

	overwrites overwrites
}

// Seen notes an event of the primary's watch. It reports whether the version has gone backwards.
func (k *Kind) Seen(m *Memory, old, primary client.Object) (restored bool) {
	if primary.GetUID() != m.UID {
		if old.GetUID() == m.UID {
			m.Close()
		}
		return false
	}
	version := primary.GetResourceVersion()
	if restored = kinds.Newer(old.GetResourceVersion(), version); restored {
		m.rewind("")
	} else if old.GetUID() == m.UID {
		k.noteState(m, old)
	}
	k.noteState(m, primary)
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
func (m *Memory) Close() {
	m.gone.Store(true)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.trust()
}

func (m *Memory) trust() {
	if m.doubt != nil {
		m.doubt.Stop()
	}
	m.doubt, m.doubted = nil, false
}

// rewind forgets what a restore of etcd has undone.
func (m *Memory) rewind(lost string) {
	m.orphaned.Store(false)
	m.released.Store(false)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.latest, m.lost, m.state, m.stateVersion, m.overwrites.written = nil, lost, "", "", ""
}

// Released reports whether a deleted primary is known to need no more passes.
func (m *Memory) Released() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.released.Load() && !m.doubted
}

// newest returns the primary with our own writes, however far the cache lags. doubted
// is true if only a live read can tell whether that is right.
func (m *Memory) newest(given client.Object) (_ client.Object, doubted bool) {
	version := given.GetResourceVersion()
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.cached == "" || kinds.Newer(version, m.cached) {
		m.cached = version
	}
	if m.latest != nil && (kinds.Newer(m.latest.GetResourceVersion(), version) || m.lost != "" && m.lost == version) {
		return m.latest, m.doubted
	}
	return given, m.doubted
}

// newestOr returns a later version of the primary if one is known, or else this one.
func (m *Memory) newestOr(primary client.Object) client.Object {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.latest != nil && kinds.Newer(m.latest.GetResourceVersion(), primary.GetResourceVersion()) {
		return m.latest
	}
	return primary
}

// remember notes a response. wake is called if the watch is slow to confirm it, and
// is nil if there is no watch.
func (m *Memory) remember(primary client.Object, wake func()) {
	m.noteOrphaning(primary)
	m.answered.Store(true)
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.latest != nil && kinds.Newer(m.latest.GetResourceVersion(), primary.GetResourceVersion()) {
		return
	}
	m.latest = primary
	if m.trust(); wake == nil || m.cached == primary.GetResourceVersion() || m.gone.Load() {
		return
	}
	m.doubt = time.AfterFunc(cluster.DoubtAfter, func() {
		m.mu.Lock()
		m.doubted = m.doubt != nil
		m.mu.Unlock()
		wake()
	})
}

// noteOrphaning remembers a deletion with --cascade=orphan. The garbage
// collector soon removes the finalizer that shows it.
func (m *Memory) noteOrphaning(primary client.Object) {
	if primary.GetDeletionTimestamp() != nil && slices.Contains(primary.GetFinalizers(), metav1.FinalizerOrphanDependents) {
		m.orphaned.Store(true)
	}
}
