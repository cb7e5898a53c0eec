package engine

import (
	"context"

	"github.com/espalier/espalier/internal/tracing"
)

// verbs begin the names of spans. The status hook's name says enough.
var verbs = [...]string{
	converging: "converge", holding: "inspect", removing: "remove", failing: "decide",
	pruning: "prune", peeking: "read", aside: "prepare", hooking: "",
}

// beginSpan is for a pass that is traced.
func (r *Run) beginSpan() {
	span := r.pass.input.Trace.Run(tracing.Run{
		Verb: verbs[r.mode], Declared: r.pass.nodes[r.node.declared].Name, Name: r.Name, Minor: r.mode == peeking || r.mode == aside,
	})
	r.mu.Lock()
	defer r.mu.Unlock()
	r.span = span
}

// base returns the pass's context, with the run's span. The caller has the lock.
func (r *Run) base() context.Context {
	if r.span != nil {
		return r.span
	}
	return r.pass.ctx
}

// BaseContext is [Run.Context] without the deadline of any call, for our own requests.
func (r *Run) BaseContext() context.Context {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.base()
}
