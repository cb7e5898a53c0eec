package engine

import (
	"errors"
	"math"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/espalier/espalier/internal/content"
	"github.com/espalier/espalier/internal/report"
)

// mode is what a job is for.
type mode uint8

const (
	idle       mode = iota
	converging      // make it so, and judge it
	holding         // only judge it
	removing
	failing // its When or Hold has failed
	pruning
	peeking // only read it, for another node
	aside   // something that does not wait for the node's turn
	hooking
)

// job is one thing that a pass does for a node. Its memo may answer for it, or else it has a [Run].
type job struct {
	report.Outcome
	pass    *Pass
	node    *Node
	index   int
	mode    mode
	inLine  bool   // waiting for a turn
	starved bool   // it could not read a node, for want of a turn
	look    *look  // set for a peek
	seen    uint64 // the hash of the node's Sight, when the job last took it

	memo *memo // the last run's until this job runs, and then this run's
	run  *Run  // nil until something is called
}

func (j *job) init(p *Pass, index int, mode mode, last *memo) *job {
	j.pass, j.node, j.Name, j.index, j.mode, j.memo = p, &p.nodes[index], p.nodes[index].Name, index, mode, last
	return j
}

func (j *job) removes() bool { return j.mode == removing || j.mode == pruning }

// hashInputs hashes what the node depends on, without and with what it has made.
func (j *job) hashInputs(reads []int32) (outside, all uint64) {
	p, s := j.pass, &j.pass.steps[j.index]
	sight, flags := p.world.Sight(j.index), uint64(j.mode)
	if s.held {
		flags |= 1 << 8
	}
	if sight.Unavailable {
		flags |= 1 << 9
	}
	outside = content.Mix(p.input.Fingerprint, flags)
	for _, read := range reads {
		outside = content.Mix(outside, p.steps[read].visibleVersion())
	}
	if (j.removes() || j.mode == aside) && (j.node.Retain != nil || j.node.RetainsSome || j.node.Container || j.node.Role == Retired) {
		outside = content.Mix(outside, p.input.State) // Retain may read a task's progress
	}
	if j.mode == failing {
		outside = content.HashTexts(outside, errors.Join(s.undecided, s.unheld).Error())
	}
	j.seen = sight.Hash
	return outside, content.Mix(outside, sight.Hash)
}

// sameInputs reports whether nothing that the last run saw has changed.
func (j *job) sameInputs() bool {
	// The nodes that a run in another mode read may still be running.
	if m := j.memo; m != nil && m.inputs != 0 && m.mode == j.mode {
		_, inputs := j.hashInputs(m.reads)
		return m.inputs == inputs
	}
	return false
}

// isDue reports whether the last run has asked for another by now.
func (j *job) isDue() bool {
	return j.memo.due.reached(j.pass.began) || j.memo.polled && j.pass.Wake == nil
}

// mayRecall reports whether the outcome of the node's last turn stands.
func (s *step) mayRecall() bool {
	p, m := s.pass, s.memo
	switch stale := p.memory.stale[s.index]; {
	case !s.sameInputs() || stale&staleByEvent != 0 || !s.stillWaits():
		return false
	case s.said:
		return true
	case m.unwatched && p.Wake == nil:
		return false
	case m.Terminal:
		return true
	case stale != 0 || s.node.Volatile && s.mode != removing:
		return false
	}
	return !s.isDue() && !m.routine.reached(p.began)
}

// executeInTurn runs the job unless too many primaries are running its node.
func (j *job) executeInTurn(method Method) {
	limiter := j.pass.limiter(j.node)
	if limiter == nil || j.nothingToRemove() {
		j.execute(method)
		return
	}
	if j.inLine = !limiter.take(j.pass.key()); j.inLine {
		if j.sameInputs() {
			j.Verdict = j.memo.Verdict // a poll that comes late is no news
			return
		}
		j.State, j.Reason = report.Waiting, limiter.reason()
		if j.removes() {
			j.State = report.Removing
		}
		return
	}
	j.execute(method)
	j.endTurn(limiter)
}

// endTurn gives the turn back once nothing that the job has called is running.
func (j *job) endTurn(limiter *callLimiter) {
	if stuck := j.memo.extras().stuck; stuck != nil && stuck != j.run.last.extras().stuck {
		go func() { <-stuck; limiter.giveBack() }()
	} else {
		limiter.giveBack()
	}
}

// execute calls a method with a fresh memo, and ends the job.
func (j *job) execute(method Method) {
	r := j.prepare()
	if stale := &j.pass.memory.stale[j.index]; j == &j.pass.steps[j.index].job {
		r.byEvent, *stale = r.byEvent || *stale != 0, 0
	}
	j.Ran = true
	j.memo = &memo{mode: j.mode, primary: j.pass.input.Fingerprint}
	if prune := r.last.extras().prune; prune != nil {
		j.memo.editExtras().prune = prune
	}

	if j.pass.input.Trace.On() {
		r.beginSpan()
		defer r.span.End(&j.Outcome)
	}
	began := time.Now()
	err := r.recovering(method)
	j.Took = time.Since(began)
	r.mu.Lock()
	defer r.mu.Unlock()
	j.judge(err)
	if j.memo.setStuck(r.stuck); j.mode != peeking {
		j.schedule(err)
		r.noteMet()
	}
	if j.Verdict = j.memo.Verdict; r.void {
		j.memo = new(*r.last)
		j.memo.inputs, j.memo.leftovers = 0, false
		j.memo.setStuck(r.stuck)
		if r.byEvent {
			j.pass.memory.stale[j.index] |= staleByEvent
		}
	}
}

// judge turns what the method returned into its verdict.
func (j *job) judge(err error) {
	m, wait := j.memo, report.AsWait(err)
	switch {
	case err == nil && j.removes():
		m.State = report.Absent
	case err == nil:
		m.State, m.Ready, m.Written = report.Ready, true, true
	case wait == nil:
		m.State, m.Terminal = report.Failed, report.IsTerminal(err)
	case wait.Absent:
		m.State = report.Absent
	case j.removes():
		m.State = report.Removing
	default:
		m.State = report.Waiting
	}
	if err != nil {
		m.Reason = report.ReasonOf(err)
		m.Err = report.Reworded(err, m.Reason)
	}
	if r := j.run; r.pending != 0 {
		j.judgePending(err == nil || wait != nil && wait.Pending)
	}
	held := j.mode == holding || j.mode == removing && j.run.Held() && !j.node.ReadOnly
	if held && m.State != report.Failed && m.State != report.Absent {
		if m.State = report.Held; m.Reason == "" {
			m.Reason = "held"
		} else {
			m.Reason = "held; " + m.Reason
		}
	}
}

// judgePending is for a run that has been refused a change. works is true if nothing else is wrong.
func (j *job) judgePending(works bool) {
	m, r := j.memo, j.run
	if m.Pending, m.waitsForSlot, m.byEvent = r.pending, r.waitsForSlot, r.byEvent; r.before.mode != idle {
		m.editExtras().earlier = r.before
	}
	if works {
		m.State, m.Ready, m.Reason, m.Err = report.Held, true, j.waitsFor(r.pending), nil
	}
}

// schedule says how long the verdict stands.
func (j *job) schedule(err error) {
	p, m, last := j.pass, j.memo, j.run.before
	now := p.now()
	if m.outside, m.inputs = j.hashInputs(m.reads); j.run.unsettled || p.ctx.Err() != nil || err != nil && p.world.Stopped() != nil {
		m.inputs = 0
	}

	if m.Pending != 0 && j.run.last.State == m.State {
		last = j.run.last
	}
	if wait := report.AsWait(err); err != nil && !m.Terminal && (wait == nil || !wait.Watched) {
		// A run that something else caused does not lengthen the backoff.
		retry := last.extras().retry
		if progress := m.outside != last.outside || m.State != last.State; progress || retry == 0 || retry.reached(now) {
			if !progress && retry != 0 {
				m.attempts = min(last.attempts, math.MaxUint16-1) + 1
			}
			retry = now.add(p.Backoff(int(m.attempts)))
		} else {
			m.attempts = last.attempts
		}
		if seconds, asked := apierrors.SuggestsClientDelay(err); asked {
			retry = max(retry, now.add(time.Duration(seconds)*time.Second))
		}
		m.editExtras().retry, m.due, m.polled = retry, earlier(m.due, retry), true
	}
	if m.Terminal {
		m.due, m.routine = 0, 0
	}

	if j.node.WaitTimeout > 0 && (m.State == report.Waiting || m.State == report.Removing) {
		since := last.extras().since
		switch {
		case since != 0 && last.primary == m.primary && last.mode == m.mode:
		case last.mode == idle && p.world.WasOverdue(j.index):
			since = now.add(-j.node.WaitTimeout) // so that a restart does not change the status
		default:
			since = now
		}
		m.editExtras().since = since
	}
}

// end hands on to the pass what lasts of the job: when it is next due, and what it has left behind.
func (j *job) end() {
	p, m := j.pass, j.memo
	if j.inLine && p.Wake == nil {
		p.wake = earlier(p.wake, p.now().add(p.Backoff(0))) // nothing else can call it back
	}
	if m == nil || j.State == 0 {
		return
	}
	if left := m.extras().left; left != nil && m.mode == j.mode {
		p.left = append(p.left, report.Warning{Dependent: j.Name, Reason: report.LeftBehind, Message: *left})
	}
	if j.State == report.Blocked || j.inLine {
		return
	}
	p.wake, p.routineWake = earlier(p.wake, m.due), earlier(p.routineWake, m.routine)
	if since := m.extras().since; since != 0 {
		deadline := since.add(j.node.WaitTimeout)
		if j.Overdue = deadline.reached(p.now()); j.Overdue {
			j.Reason = report.OverdueReason(j.node.WaitTimeout, j.Reason)
		} else {
			p.wake = earlier(p.wake, deadline)
		}
	}
}
