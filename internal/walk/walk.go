// Package walk visits the nodes of an acyclic graph, each exactly once and as
// soon as the nodes that it waits for have ended. It knows nothing of what a
// node is.
package walk

import (
	"runtime"
	"slices"
	"sync"
)

// Order says which nodes wait for which. Once built, any number of walks may
// share it.
type Order struct {
	next  [][]int // next[i] lists the nodes that wait for i
	waits []int   // waits[i] counts the nodes that i waits for

	// MostAtOnce, if set, bounds the nodes that are being run.
	MostAtOnce int
}

// NewOrder returns an order of the nodes 0 to n-1 in which none waits.
func NewOrder(n int) *Order {
	return &Order{next: make([][]int, n), waits: make([]int, n)}
}

// Add makes then wait for first. The caller keeps the order free of cycles.
func (o *Order) Add(first, then int) {
	o.next[first] = append(o.next[first], then)
	o.waits[then]++
}

// Extend adds a node, through which many can wait for many with few edges. It returns the node.
func (o *Order) Extend() int {
	o.next, o.waits = append(o.next, nil), append(o.waits, 0)
	return len(o.next) - 1
}

// Behind marks every node that waits for start, directly or not.
func (o *Order) Behind(start int) []bool {
	behind := make([]bool, len(o.next))
	for stack := []int{start}; len(stack) > 0; {
		i := stack[len(stack)-1]
		stack = stack[:len(stack)-1]
		for _, then := range o.next[i] {
			if !behind[then] {
				behind[then] = true
				stack = append(stack, then)
			}
		}
	}
	return behind
}

// Visitor does a walk's work. All that it did for a node happens before it is
// asked about any node that waits for that one.
type Visitor interface {
	// Try ends the node if that is possible without blocking, and reports
	// whether it did. No two calls overlap.
	Try(node int) bool
	// Run ends a node that Try did not, beside any others.
	Run(node int)
}

// Walk visits every node and returns when all have ended.
func (o *Order) Walk(v Visitor) {
	n := len(o.waits)
	w := &walk{Order: o, visitor: v}
	scratch := slices.Grow(w.room[:0], 2*n)
	w.waits, w.ready = scratch[:n], scratch[n:n]
	for i, count := range o.waits {
		if w.waits[i] = count; count == 0 {
			w.ready = append(w.ready, i)
		}
	}
	if first := w.advance(none); first != none {
		w.start(first)
	}
	w.running.Wait()
}

const none = -1

type walk struct {
	*Order
	visitor Visitor
	running sync.WaitGroup

	mu    sync.Mutex // guards the rest, and Try
	waits []int      // by node, those that it is still waiting for
	ready []int      // the nodes that wait for none, and have not been tried
	runs  int        // the nodes that are being run
	room  [64]int    // for both, in a graph of the usual size
}

// advance starts all that the end of a node allows. It leaves one to the caller, and returns it.
func (w *walk) advance(ended int) (next int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if next = none; ended != none {
		w.release(ended)
		w.runs--
	}
	for ; len(w.ready) > 0 && (w.MostAtOnce == 0 || w.runs < w.MostAtOnce); w.ready = w.ready[1:] {
		switch i := w.ready[0]; {
		case w.visitor.Try(i):
			w.release(i)
		case next == none:
			next, w.runs = i, w.runs+1
		default:
			w.runs++
			w.start(i)
		}
	}
	return next
}

func (w *walk) release(ended int) {
	for _, then := range w.next[ended] {
		if w.waits[then]--; w.waits[then] == 0 {
			w.ready = append(w.ready, then)
		}
	}
}

func (w *walk) start(i int) {
	w.running.Add(1)
	go func() {
		defer w.running.Done()
		for GrowStack(); i != none; i = w.advance(i) {
			w.visitor.Run(i)
		}
	}()
}

// GrowStack makes a new goroutine's stack as large as a step needs, while there is nothing in
// it to copy. Left to double on demand, stacks take a fifth of the CPU of a pass.
//
//go:noinline
func GrowStack() {
	var room [10 << 10]byte
	runtime.KeepAlive(&room)
}
