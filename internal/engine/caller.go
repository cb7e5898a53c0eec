package engine

import (
	"sync"
	"time"

	"github.com/espalier/espalier/internal/walk"
)

// caller is a goroutine that runs the author's functions, one at a time, so that one which hangs can be left
// behind. It serves a whole pass: a goroutine and a timer for each call cost more than most functions do.
type caller struct {
	calls   chan interface{ execute() } // closed to end the goroutine
	signals chan signal
	alarm   *time.Timer
	alarmAt time.Time
}

type signal uint8

const (
	rang     signal = iota // the alarm, which may have been set for an earlier call
	returned               // the function
	exited                 // the function has ended the goroutine
)

func newCaller() *caller {
	c := &caller{calls: make(chan interface{ execute() }, 1), signals: make(chan signal, 1)}
	go c.serve()
	return c
}

func (c *caller) serve() {
	walk.GrowStack()
	for call := range c.calls {
		c.run(call)
	}
}

func (c *caller) run(call interface{ execute() }) {
	end := exited
	defer func() { c.signals <- end }()
	call.execute()
	end = returned
}

// wait returns the next signal, which comes by the given time at the latest.
func (c *caller) wait(now, until time.Time) signal {
	if c.alarm == nil {
		c.alarm, c.alarmAt = time.AfterFunc(until.Sub(now), c.ring), until
	} else if !c.alarmAt.After(now) || c.alarmAt.After(until) {
		c.alarmAt = until
		c.alarm.Reset(until.Sub(now))
	}
	return <-c.signals
}

func (c *caller) ring() {
	select {
	case c.signals <- rang:
	default: // the signal that is there ends a wait just as well
	}
}

// dismiss ends the goroutine, once the function that it may be running has returned.
func (c *caller) dismiss() {
	c.alarm.Stop()
	close(c.calls)
}

// abandon dismisses a caller whose function hangs. The channel is open until that has ended.
func (c *caller) abandon() chan struct{} {
	c.dismiss()
	stuck := make(chan struct{})
	go func() {
		defer close(stuck)
		for <-c.signals == rang { //nolint:revive // it only waits
		}
	}()
	return stuck
}

// callers holds those of a pass that are idle.
type callers struct {
	mu   sync.Mutex
	idle []*caller
	over bool // the pass has ended, although an abandoned function may still cause a call
}

func (all *callers) take() *caller {
	all.mu.Lock()
	defer all.mu.Unlock()
	if len(all.idle) == 0 {
		return newCaller()
	}
	c := all.idle[len(all.idle)-1]
	all.idle = all.idle[:len(all.idle)-1]
	return c
}

func (all *callers) giveBack(c *caller) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.over {
		c.dismiss()
	} else {
		all.idle = append(all.idle, c)
	}
}

func (all *callers) end() {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, c := range all.idle {
		c.dismiss()
	}
	all.idle, all.over = nil, true
}
