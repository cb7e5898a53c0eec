package engine

import (
	"context"
	"fmt"
	"sync"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/report"
)

// peek is a look at a node out of its turn: at its value, its surplus or its objects' readiness.
type peek struct {
	node    int
	purpose purpose
}

type purpose uint8

const (
	forValue purpose = iota
	forSurplus
	forReadiness
)

// look bounds a peek. That keeps to its node's cap, and to the deadline of the function that asks, if one does.
type look struct {
	until   time.Time
	timeout time.Duration // that function's, for messages
	turn    *callLimiter  // set once it has one
}

// peek takes each look at most once in a pass.
func (p *Pass) peek(at peek, bounds look) *job {
	p.mu.Lock()
	if p.peeks[at] == nil {
		if p.peeks == nil {
			p.peeks = map[peek]func() *job{}
		}
		j := new(job).init(p, at.node, peeking, p.memory.memos[at.node])
		method := [...]Method{forValue: j.node.Inspect, forSurplus: j.node.FindSurplus, forReadiness: j.node.Judge}[at.purpose]
		j.look = &bounds
		p.peeks[at] = sync.OnceValue(func() *job {
			if j.execute(method); j.look.turn != nil {
				j.endTurn(j.look.turn)
			}
			p.mu.Lock()
			defer p.mu.Unlock()
			p.peeked = append(p.peeked, j)
			return j
		})
	}
	once := p.peeks[at]
	p.mu.Unlock()
	return once()
}

// mayPeek comes before each call of a peek. One that calls no function needs no turn.
func (j *job) mayPeek() error {
	if until := j.look.until; !until.IsZero() && !time.Now().Before(until) {
		return context.DeadlineExceeded
	}
	if limiter := j.pass.limiter(j.node); limiter != nil && j.look.turn == nil {
		if j.inLine = !limiter.take(j.pass.key()); j.inLine {
			j.starved = true
			return &report.Wait{Reason: limiter.reason()}
		}
		j.look.turn = limiter
	}
	return nil
}

// peekInTime gives a peek the time that the function being called has left. That
// is not abandoned meanwhile, since the peek's own calls are.
func (r *Run) peekInTime(node int) *job {
	var bounds look
	unlock := r.Lock()
	if d := r.deadline; d != nil && time.Now().Before(d.at) {
		d.paused = true
		defer func() {
			r.mu.Lock()
			defer r.mu.Unlock()
			if d.paused = false; d.at.Before(time.Now()) {
				d.at = time.Now() // its grace begins now
			}
		}()
	}
	if r.deadline != nil {
		bounds = look{until: r.deadline.at, timeout: r.timeout()}
	}
	unlock()
	return r.pass.peek(peek{node: node}, bounds)
}

// readByPeeking looks at a dependent that this pass has not converged.
func (r *Run) readByPeeking(node int) (value any, found bool) {
	from, s := r.peekInTime(node), &r.pass.steps[node]
	switchedOff, missing := s.switchedOff, from.run.missing
	objects, isList := from.memo.value.([]client.Object)
	unlock := r.Lock()
	r.unsettled = true
	r.missing = r.missing || missing && !from.Written && !switchedOff
	r.sawEmpty = r.sawEmpty || (isList && len(objects) == 0 || missing && from.Written) && !switchedOff
	unlock()
	switch {
	case from.Written:
		return from.memo.value, from.memo.provided
	case switchedOff && from.node.ReadOnly:
		// Its functions may rely on a part of the spec that is gone.
	case from.starved && r.mode == hooking && s.memo != nil && s.memo.provided:
		return s.memo.value, true
	case from.starved:
		unlock := r.Lock()
		r.starved = true
		unlock()
		r.Interrupt(&report.Wait{Reason: "waiting to read " + from.Name + ": " + from.Reason, Watched: r.pass.Wake != nil})
	case r.mode == hooking:
	case r.pass.preparing && (switchedOff || missing && from.run.broken != nil):
		// What it is made from does not exist, as for a new primary.
	case from.State == report.Failed:
		r.Interrupt(fmt.Errorf("reading %s: %s", from.Name, from.Reason))
	case from.State == report.Waiting && !missing:
		r.Interrupt(&report.Wait{Reason: "waiting to read " + from.Name + ": " + from.Reason})
	}
	return nil, false
}

// SeemsToExist reports whether the node's Inspect finds anything, or may once it has a turn.
func (p *Pass) SeemsToExist(node int) bool {
	j := p.peek(peek{node: node}, look{})
	return j.Written || j.starved
}
