package pass

import (
	"context"
	"fmt"
	"runtime/debug"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/espalier/espalier/internal/walk"
)

// grace is how long a function may take to notice that its time is up.
const grace = time.Second

// interruption is what Get panics with to end a function that cannot go on.
type interruption struct{}

// Call runs one function of the author's. It gives it a deadline, turns a panic
// into an error, and keeps Secret values out of that error.
//
// A function that ignores its deadline is abandoned, and its node is not called
// again for this primary until it has returned.
func Call[T any](s *Step, name string, fn func() (T, error)) (T, error) {
	var zero T
	s.prepare()
	if s.stuck != nil {
		select {
		case <-s.stuck:
			s.stuck = nil
		default:
			return zero, s.stuckError()
		}
	}
	if s.abandoned {
		return zero, s.stuckError()
	}
	if err := s.pass.ctx.Err(); err != nil {
		return zero, err
	}

	c := &call[T]{step: s, name: name, fn: fn, deadline: deadline{at: time.Now().Add(s.node.Timeout)}, returned: make(chan struct{})}
	s.mu.Lock()
	s.deadline, s.broken, s.sawOwn = &c.deadline, nil, false
	s.mu.Unlock()
	go c.run()

	patience := time.NewTimer(s.node.Timeout + grace)
	defer patience.Stop()
	for returned := false; !returned; {
		select {
		case <-c.returned:
			returned = true
		case <-patience.C:
			left := s.abandonIfLate(&c.deadline, c.returned)
			if left <= 0 {
				return zero, s.stuckError()
			}
			patience.Reset(left)
		}
	}

	s.checkAudited(name)
	s.mu.Lock()
	s.deadline = nil
	err := c.err
	if s.broken != nil && s.broken != c.passedOn { //nolint:errorlint // the very same value
		err = s.broken
	}
	s.mu.Unlock()
	if c.cancel != nil {
		c.cancel()
	}
	if err == nil {
		return c.value, nil
	}
	if !time.Now().Before(c.at) && s.pass.ctx.Err() == nil && AsWait(err) == nil {
		err = fmt.Errorf("%s timed out after %s: %w", name, s.node.Timeout, err)
	}
	return zero, s.Redact(err)
}

// abandonIfLate returns the time that a call has left, and gives it up if that is none.
func (s *Step) abandonIfLate(d *deadline, returned chan struct{}) (left time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if d.paused {
		return grace
	}
	if left = time.Until(d.at.Add(grace)); left <= 0 {
		s.abandoned, s.stuck = true, returned
	}
	return left
}

// call is one function under way.
type call[T any] struct {
	deadline
	step     *Step
	name     string
	fn       func() (T, error)
	returned chan struct{} // closed once value and err are set
	value    T
	err      error
}

// deadline ends a call. Its context is made on demand, since most functions ask for none.
type deadline struct {
	at     time.Time
	ctx    context.Context
	cancel context.CancelFunc

	// These are for a method of the author's that calls a built-in kind's.
	paused   bool
	passedOn error // what broke a call in there, and has been returned to the method
}

func (c *call[T]) run() {
	walk.GrowStack()
	defer close(c.returned)
	var finished bool
	defer func() {
		switch r := recover(); {
		case finished:
		case r == nil || r == (interruption{}):
			c.err = fmt.Errorf("%s ended its goroutine without returning", c.name)
		default:
			s := c.step
			c.err = fmt.Errorf("%s panicked: %v", c.name, r)
			log.FromContext(s.pass.ctx).Error(s.Redact(c.err), "A function panicked", "dependent", s.node.Name, "stack", string(debug.Stack()))
		}
	}()
	c.value, c.err = c.fn()
	finished = true
}

// Do is [Call] for a function that returns only an error.
func Do(s *Step, name string, fn func() error) error {
	_, err := Call(s, name, func() (struct{}, error) { return struct{}{}, fn() })
	return err
}

func (s *Step) stuckError() error {
	return fmt.Errorf("a function timed out after %s and has not returned", s.node.Timeout)
}

func (s *Step) prepare() {
	if s.scratch != nil {
		return
	}
	s.scratch = &scratch{handle: Handle{s}, before: s.memo, view: s.pass.primary}
	if s.before == nil {
		s.before = &memo{}
	}
	s.stuck = s.before.stuck
	if s.pass.audit != nil {
		s.view = share(s, "the primary", s.view)
	}
}

// Context returns the context of the function being called, or else the pass's.
func (s *Step) Context() context.Context {
	s.mu.Lock()
	defer s.mu.Unlock()
	d := s.deadline
	if d == nil {
		return s.pass.ctx
	}
	if d.ctx == nil {
		d.ctx, d.cancel = context.WithDeadline(s.pass.ctx, d.at)
	}
	return d.ctx
}

// lock takes the step's lock for the author's function. It ends a function that
// has been abandoned, whose step belongs to the pass again.
func (s *Step) lock() (unlock func()) {
	s.mu.Lock()
	if s.abandoned {
		s.mu.Unlock()
		panic(interruption{})
	}
	return s.mu.Unlock
}

// Interrupt ends the function being called, and fails the call with err even if
// the function recovers.
func (s *Step) Interrupt(err error) {
	defer s.lock()()
	if s.broken == nil {
		s.broken = err
	}
	panic(interruption{})
}
