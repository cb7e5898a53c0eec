package pass

import (
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Memory is what one pass over a primary leaves for the next. Losing it costs time,
// and the means to put back a state that is wiped meanwhile. Only one pass at a time may use it.
type Memory struct {
	uid     types.UID
	memos   []*memo  // by node; replaced only between passes
	answers []answer // by Graph.firstAnswer
	asked   uint64   // the inputs that answers hold for

	protections  map[int]*memo // by node
	hadFinalizer bool          // an earlier pass has seen it on the primary
	checked      string        // the version of the primary whose marks were last found whole

	version     string // the resourceVersion that fingerprint was computed for
	fingerprint uint64

	stale    []atomic.Uint32 // by node; set from any goroutine
	askAgain atomic.Bool     // When and Hold are stale

	known
}

// Why a memo is stale, in rising strength.
const (
	staleByTime  = 1 << iota // does not lift a terminal error
	staleByEvent             // an input that the memo cannot see has changed
)

// memo is a node's last run.
type memo struct {
	verdict
	inputs  uint64 // hash of all that the run depended on; 0 if it cannot be reused
	outside uint64 // hash of the inputs apart from the node's own objects
	primary uint64 // the primary's fingerprint
	reads   []int32

	value   any
	version uint64 // changes with what descendants read

	keys    []client.ObjectKey // the names of the objects that it wants, in order
	private any                // the kind's own
	left    string             // what it has left behind

	attempts    int32
	mode        mode
	named       bool // this run computed keys
	providesOwn bool // descendants read the objects under keys, and not value
	leftovers   bool // there is something to prune
	finalized   bool // it relies on the primary's finalizer
	polled      bool // it has asked to run again at due
	unwatched   bool // it has read what only an informer would report a change of

	retry, due     instant       // the end of the backoff; that or an earlier RecheckAfter
	since, reapply instant       // the start of the waiting; the next slow re-apply
	stuck          chan struct{} // open while an abandoned call is still running
	prune          *memo
}

// instant is a time in a third of a time.Time's bytes. Zero means never.
type instant int64

func instantOf(t time.Time) instant { return instant(t.UnixNano()) }

func (i instant) add(d time.Duration) instant { return i + instant(min(d, 100*365*24*time.Hour)) }

func (i instant) reached(now instant) bool { return i != 0 && i <= now }

func earlier(a, b instant) instant {
	if a == 0 || b != 0 && b < a {
		return b
	}
	return a
}

// NewMemory returns an empty memory for the primary with that UID.
func (e *Engine) NewMemory(uid types.UID) *Memory {
	n := len(e.nodes)
	return &Memory{uid: uid, memos: make([]*memo, n), stale: make([]atomic.Uint32, n), answers: make([]answer, e.firstAnswer[n])}
}

// UID returns the UID of the primary that the memory is for.
func (m *Memory) UID() types.UID { return m.uid }

// Invalidate makes the next pass run the named dependent afresh.
func (e *Engine) Invalidate(m *Memory, dependent string) {
	if i, known := e.byName[dependent]; known {
		m.stale[i].Or(staleByEvent)
		m.askAgain.Store(true)
	}
}

// InvalidateAll makes the next pass run everything afresh. Terminal errors
// stand unless something has changed.
func (m *Memory) InvalidateAll(changed bool) {
	why := uint32(staleByTime)
	if changed {
		why = staleByEvent
	}
	for i := range m.stale {
		m.stale[i].Or(why)
	}
	m.askAgain.Store(true)
}
