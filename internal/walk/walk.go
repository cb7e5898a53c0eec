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
	scratch := slices.Grow(w.room[:0], 3*n)
	w.waits, w.ready, w.queued = scratch[:n], scratch[n:n], scratch[2*n:2*n]
	for i, count := range o.waits {
		if w.waits[i] = count; count == 0 {
			w.ready = append(w.ready, i)
		}
	}
	w.mu.Lock()
	w.tryReady()
	w.callForHelp()
	w.mu.Unlock()
	w.running.Wait()
}

const none = -1

type walk struct {
	*Order
	visitor Visitor
	running sync.WaitGroup

	mu     sync.Mutex // guards the rest, and Try
	waits  []int      // by node, those that it is still waiting for
	ready  []int      // the nodes that wait for none, and have not been tried
	queued []int      // those that Try has not ended, and that no goroutine has taken yet
	runs   int        // the nodes that are queued or being run
	coming bool       // a goroutine has been started, and has yet to look at the queue
	room   [64]int    // for the three lists, in a graph of the usual size
}

// advance notes the end of a node, or the arrival of a goroutine. It returns a node to run, if there is one.
func (w *walk) advance(ended int) (node int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if ended == none {
		w.coming = false
	} else {
		w.runs--
		w.release(ended)
		w.tryReady()
	}
	if len(w.queued) == 0 {
		return none
	}
	node, w.queued = w.queued[0], w.queued[1:]
	w.callForHelp()
	return node
}

func (w *walk) tryReady() {
	for ; len(w.ready) > 0 && (w.MostAtOnce == 0 || w.runs < w.MostAtOnce); w.ready = w.ready[1:] {
		if i := w.ready[0]; w.visitor.Try(i) {
			w.release(i)
		} else {
			w.queued, w.runs = append(w.queued, i), w.runs+1
		}
	}
}

func (w *walk) release(ended int) {
	for _, then := range w.next[ended] {
		if w.waits[then]--; w.waits[then] == 0 {
			w.ready = append(w.ready, then)
		}
	}
}

// callForHelp sees to it that a queued node waits for no other. One goroutine is on its way at a time, and calls
// the next. So nodes that block get one each, and nodes that end quickly share a few.
func (w *walk) callForHelp() {
	if len(w.queued) == 0 || w.coming {
		return
	}
	w.coming = true
	w.running.Add(1)
	go func() {
		defer w.running.Done()
		GrowStack()
		for i := w.advance(none); i != none; i = w.advance(i) {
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
