package engine

import (
	"sync"
	"time"

	"k8s.io/utils/ptr"

	"github.com/espalier/espalier/internal/report"
)

// Memory is what one pass over a primary leaves for the next. Losing it costs time and never
// correctness. Only one pass at a time may use it, but Invalidate may be called at any time.
type Memory struct {
	graph   *Graph        // that the slices go by
	memos   []*memo       // by node; replaced only at the end of a pass
	stale   []staleness   // by node
	asides  map[int]*memo // by node
	answers []answer      // by Graph.firstAnswer
	asked   uint64        // the inputs that answers hold for
	lists   []list        // by Each

	mu         sync.Mutex // guards the rest, which the next pass moves into stale
	staleNames map[string]bool
	staleAll   staleness
}

// staleness says why a memo does not stand, whatever its inputs are.
type staleness uint8

const (
	staleByTime  staleness = 1 << iota // does not lift a terminal error
	staleByEvent                       // an input that the memo cannot see has changed
)

// memo is a node's last run. There is one for each dependent of each primary, so it is kept small.
type memo struct {
	report.Verdict
	inputs  uint64 // hash of all that the run depended on; 0 if it cannot be reused
	outside uint64 // hash of the inputs apart from what the node has made
	met     uint64 // what Run.Repairs compares with; 0 if nothing is known
	primary uint64 // the primary's fingerprint
	reads   []int32

	value   any
	version uint64 // changes with what descendants read

	attempts     uint16
	mode         mode
	provided     bool // there is a value
	listed       bool // the run has said whether there are leftovers
	leftovers    bool // there is something to prune
	polled       bool // it has asked to run again at due
	unwatched    bool // it has read what only an informer would report a change of
	byEvent      bool // it is Pending, and ran for an input that it cannot see
	unmet        bool // it is Pending, and its descendants must not change before it has
	waitsForSlot bool

	due     instant // the end of the backoff, or an earlier RecheckAfter
	routine instant // the next routine check
	extra   *extras // nil for most; copies of a memo share it
}

// extras is the part of a memo that a dependent in good health does without.
type extras struct {
	left         *string       // what it has left behind, if anything
	retry, since instant       // the end of the backoff; the start of the waiting
	stuck        chan struct{} // open while an abandoned call is still running
	prune        *memo
	earlier      *memo // the last run that was not Pending, if this one is
}

func (m *memo) extras() extras { return ptr.Deref(m.extra, extras{}) }

// editExtras returns extras that the memo shares with no other.
func (m *memo) editExtras() *extras {
	m.extra = new(m.extras())
	return m.extra
}

func (m *memo) setStuck(stuck chan struct{}) {
	if m.extras().stuck != stuck {
		m.editExtras().stuck = stuck
	}
}

// prepare lines the memory up with a declared graph, and takes in what has been invalidated.
// It returns the graph of the last pass, if that was made from the same.
func (m *Memory) prepare(g *Graph) *Graph {
	if m.graph == nil || m.graph.declared != g {
		m.moveTo(g)
		m.lists = nil
	}
	g = m.graph
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.staleAll == 0 && m.staleNames == nil {
		return g
	}
	for i := range m.stale {
		if m.stale[i] |= m.staleAll; m.staleNames[g.nodes[i].Name] || m.staleNames[g.nodes[g.nodes[i].declared].Name] {
			m.stale[i] |= staleByEvent
		}
	}
	for i := 0; i < len(m.lists) && m.staleAll != 0; i++ {
		m.lists[i].fingerprint = 0
	}
	m.staleAll, m.staleNames = 0, nil
	clear(m.answers)
	return g
}

// moveTo keeps the memos of the nodes that another graph has too.
func (m *Memory) moveTo(g *Graph) {
	old, memos, stale := m.graph, make([]*memo, len(g.nodes)), make([]staleness, len(g.nodes))
	for i, last := range m.memos {
		j, kept := g.byName[old.nodes[i].Name]
		if old.declared == g.declared && old.nodes[i].item == nil {
			j, kept = i, true
		}
		if kept && last != nil {
			memos[j], stale[j] = last.movedTo(g, j, old), m.stale[i]
		}
	}
	m.graph, m.memos, m.stale, m.asides, m.answers = g, memos, stale, nil, make([]answer, g.firstAnswer[len(g.nodes)])
}

// movedTo returns the memo for a node of another graph. It stands only if all that it has read is still there.
func (m *memo) movedTo(g *Graph, node int, old *Graph) *memo {
	moved := *m
	moved.reads = nil
	if earlier := m.extras().earlier; earlier != nil {
		moved.editExtras().earlier = earlier.movedTo(g, node, old)
	}
	for _, read := range m.reads {
		if j, kept := g.byName[old.nodes[read].Name]; kept && g.Below(node, j) {
			moved.reads = append(moved.reads, int32(j)) //nolint:gosec // a graph has far fewer nodes
		} else {
			moved.inputs = 0
		}
	}
	return &moved
}

// Invalidate makes the next pass run the named dependent afresh. A member's declared name stands for all its copies.
func (m *Memory) Invalidate(dependent string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.staleNames == nil {
		m.staleNames = map[string]bool{}
	}
	m.staleNames[dependent] = true
}

// InvalidateAll makes the next pass run everything afresh. Terminal errors
// stand unless something has changed.
func (m *Memory) InvalidateAll(changed bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.staleAll |= staleByTime; changed {
		m.staleAll |= staleByEvent
	}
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
