package engine

import (
	"fmt"
	"slices"
	"sync"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

// callLimiter caps how many primaries run one dependent at once. The others do not
// block: their passes go on without it, and are woken in the order they asked.
type callLimiter struct {
	limit int
	wake  func(client.ObjectKey)

	mu      sync.Mutex
	taken   int
	line    []client.ObjectKey
	waiting map[client.ObjectKey]bool // those in line
}

// limiter returns the limiter of a node that has MaxConcurrentCalls, or nil. The copies of a member share one.
func (p *Pass) limiter(n *Node) *callLimiter {
	if n.MaxConcurrentCalls == 0 {
		return nil
	}
	e, n := p.Engine, &p.nodes[n.declared]
	l, exists := e.limiters.Load(n.Name)
	if !exists {
		l, _ = e.limiters.LoadOrStore(n.Name, &callLimiter{limit: n.MaxConcurrentCalls, wake: e.Wake, waiting: map[client.ObjectKey]bool{}})
	}
	return l.(*callLimiter)
}

// Forget gives up the places in line of a primary that has gone.
func (e *Engine) Forget(primary client.ObjectKey) {
	for _, l := range e.limiters.Range {
		l.(*callLimiter).keepPlace(primary, false)
	}
}

// take gives the primary a turn, or else a place in the line.
func (l *callLimiter) take(primary client.ObjectKey) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.waiting[primary] {
		l.waiting[primary], l.line = true, append(l.line, primary)
	}
	if !slices.Contains(l.next(), primary) {
		return false
	}
	l.remove(primary)
	l.taken++
	return true
}

func (l *callLimiter) reason() string {
	return fmt.Sprintf("waiting for a turn: it runs for %d at a time", l.limit)
}

func (l *callLimiter) giveBack() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.taken--
	l.callNext()
}

// keepPlace says whether the primary still needs a turn. It may have spent its place on a peek.
func (l *callLimiter) keepPlace(primary client.ObjectKey, needed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.waiting[primary] == needed:
		return
	case needed:
		l.waiting[primary], l.line = true, append(l.line, primary)
	default:
		l.remove(primary)
	}
	l.callNext()
}

func (l *callLimiter) callNext() {
	for _, primary := range l.next() {
		if l.wake != nil {
			l.wake(primary)
		}
	}
}

// next returns the primaries for which a turn is free.
func (l *callLimiter) next() []client.ObjectKey { return l.line[:min(len(l.line), l.limit-l.taken)] }

// remove closes the gap from the front, where it nearly always is.
func (l *callLimiter) remove(primary client.ObjectKey) {
	delete(l.waiting, primary)
	copy(l.line[1:], l.line[:slices.Index(l.line, primary)])
	l.line = l.line[1:]
}
