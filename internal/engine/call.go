package engine

import (
	"cmp"
	"context"
	"fmt"
	"runtime/debug"
	"sync"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/espalier/espalier/internal/report"
	"github.com/espalier/espalier/internal/tracing"
)

// grace is how long a function may take to notice that its time is up.
const grace = time.Second

// guard is the state of a run's calls.
type guard struct {
	mu        sync.Mutex    // guards the rest, and the run's memo while a call is under way
	deadline  *deadline     // of the current call, or of one that was abandoned
	broken    error         // fails the current call, whatever it returns
	abandoned bool          // a call of this run has been given up
	stuck     chan struct{} // open while that call, or one of an earlier run, is still running
	span      *tracing.Span // nil unless the pass is traced
}

// deadline ends a call. Its context is made on demand, since most functions ask for none.
type deadline struct {
	at     time.Time
	ctx    context.Context
	cancel context.CancelFunc

	// These are for a call inside which others are made.
	paused   bool
	passedOn error // what broke one of those, and has been returned to this one
}

// interruption is what Get panics with to end a function that cannot go on.
type interruption struct{}

// Call runs one function of the author's, and is the only place where any is run. It gives it a
// deadline, turns a panic into an error, and keeps the values of Secrets out of that error.
//
// A function that ignores its deadline is abandoned, and its node is not called
// again for this primary until it has returned.
func Call[T any](r *Run, name string, fn func() (T, error)) (T, error) {
	var zero T
	outer, now := r.pause(), time.Now()
	if outer != nil {
		defer r.resume(outer, now)
	}
	c := &call[T]{run: r, name: name, fn: fn, deadline: deadline{at: now.Add(r.node.Timeout)}}
	if l := r.look; l != nil && !l.until.IsZero() && l.until.Before(c.at) {
		c.at = l.until
	}
	until := c.at.Add(grace)
	if err := r.begin(&c.deadline); err != nil {
		return zero, err
	}
	caller := r.pass.callers.take()
	if caller.calls <- c; !r.await(caller, &c.deadline, now, until) {
		return zero, r.stuckError()
	}

	r.checkAudited(name)
	r.mu.Lock()
	r.deadline = nil
	err := c.err
	if r.broken != nil && r.broken != c.passedOn { //nolint:errorlint // the very same value
		err = r.broken
	}
	r.mu.Unlock()
	if c.cancel != nil {
		c.cancel()
	}
	if err == nil {
		return c.value, nil
	}
	if !time.Now().Before(c.at) && r.pass.ctx.Err() == nil && report.AsWait(err) == nil {
		err = fmt.Errorf("%s timed out after %s: %w", name, r.timeout(), err)
	}
	return zero, report.Hidden(err, r.pass.world.Hide)
}

// Do is [Call] for a function that returns only an error.
func Do(r *Run, name string, fn func() error) error {
	_, err := Call(r, name, func() (struct{}, error) { return struct{}{}, fn() })
	return err
}

func (r *Run) begin(d *deadline) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	select {
	case <-r.stuck:
		r.stuck = nil
	default:
	}
	if r.stuck != nil || r.abandoned {
		return r.stuckError()
	}
	if err := r.pass.ctx.Err(); err != nil {
		return err
	}
	if r.look != nil {
		if err := r.mayPeek(); err != nil {
			return err
		}
	}
	r.deadline, r.broken = d, nil
	return nil
}

// await reports whether a call has returned in time. If not, it is abandoned.
func (r *Run) await(c *caller, d *deadline, now, until time.Time) bool {
	for {
		switch c.wait(now, until) {
		case returned:
			r.pass.callers.giveBack(c)
			return true
		case exited:
			c.dismiss()
			return true
		}
		r.mu.Lock()
		if now, until = time.Now(), d.at.Add(grace); d.paused {
			until = now.Add(grace)
		}
		late := !until.After(now)
		if late {
			r.abandoned, r.stuck = true, c.abandon()
		}
		r.mu.Unlock()
		if late {
			return false
		}
	}
}

// call is one function under way.
type call[T any] struct {
	deadline
	run   *Run
	name  string
	fn    func() (T, error)
	value T
	err   error
}

func (c *call[T]) execute() {
	var finished bool
	defer func() {
		switch cause := recover(); {
		case finished:
		case cause == nil || cause == (interruption{}):
			c.err = fmt.Errorf("%s ended its goroutine without returning", c.name)
		default:
			c.err = c.run.logPanic("A function panicked", fmt.Errorf("%s panicked: %v", c.name, cause))
		}
	}()
	c.value, c.err = c.fn()
	finished = true
}

// recovering keeps a bug in a kind from ending the process.
func (r *Run) recovering(method Method) (err error) {
	defer func() {
		if cause := recover(); cause == (interruption{}) {
			err = cmp.Or(r.broken, r.stuckError())
		} else if cause != nil {
			err = r.logPanic("A dependent panicked", fmt.Errorf("panic: %v", cause))
		}
	}()
	return method(r)
}

func (r *Run) logPanic(message string, err error) error {
	err = report.Hidden(err, r.pass.world.Hide)
	log.FromContext(r.pass.ctx).Error(err, message, "dependent", r.Name, "stack", string(debug.Stack()))
	return err
}

func (r *Run) stuckError() error {
	return fmt.Errorf("a function timed out after %s and has not returned", r.timeout())
}

func (r *Run) timeout() time.Duration {
	if r.look != nil && r.look.timeout > 0 {
		return min(r.node.Timeout, r.look.timeout)
	}
	return r.node.Timeout
}

// Unbounded runs our own code for a function of the author's. That one's deadline stands
// still meanwhile, since a set of any size may be written in there.
func (r *Run) Unbounded(fn func() error) error {
	r.Lock()()
	if outer := r.pause(); outer != nil {
		defer r.resume(outer, time.Now())
	}
	return fn()
}

func (r *Run) pause() *deadline {
	r.mu.Lock()
	defer r.mu.Unlock()
	outer := r.deadline
	if outer == nil || r.abandoned {
		return nil
	}
	r.deadline, outer.paused = nil, true
	return outer
}

func (r *Run) resume(outer *deadline, since time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	outer.at, outer.paused, outer.ctx, outer.passedOn = outer.at.Add(time.Since(since)), false, nil, r.broken
	if !r.abandoned {
		r.deadline = outer
	}
}

// Context returns the context of the function being called, or else the run's.
func (r *Run) Context() context.Context {
	r.mu.Lock()
	defer r.mu.Unlock()
	d := r.deadline
	if d == nil {
		return r.base()
	}
	if d.ctx == nil {
		if d.ctx, d.cancel = context.WithDeadline(r.base(), d.at); r.pass.audit != nil {
			d.ctx = context.WithValue(d.ctx, callerKey{}, r.Name)
		}
	}
	return d.ctx
}

// Lock takes the run's lock for the author's function. It ends a function that
// has been abandoned, whose pass has moved on.
func (r *Run) Lock() (unlock func()) {
	r.lock()
	return r.mu.Unlock // it costs no allocation as long as Lock is small enough to be inlined
}

func (r *Run) lock() {
	r.mu.Lock()
	if r.abandoned {
		r.mu.Unlock()
		panic(interruption{})
	}
}

// Abandoned reports whether a call of the run has been given up.
func (r *Run) Abandoned() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.abandoned
}

// Interrupt ends the function being called, and fails the call with err even if
// the function recovers.
func (r *Run) Interrupt(err error) {
	defer r.Lock()()
	r.broken = cmp.Or(r.broken, err)
	panic(interruption{})
}
