package pass

import (
	"cmp"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/espalier/espalier/internal/eventsource"
)

// mode is what a step is to do.
type mode uint8

const (
	idle       mode = iota
	converging      // make it so, and judge it
	holding         // only judge it
	removing
	failing // its When or Hold has failed
	pruning
	protecting
	peeking // only read it, for another node
	hooking
)

// Step is one node in one pass. Until it has ended, only its own goroutine and
// the author's function that it is calling use it.
type Step struct {
	Outcome
	pass  *Pass
	node  *Node
	index int
	mode  mode

	decided, off, held bool
	switchedOff        bool  // off by a When, and not just by the primary's deletion
	undecided, unheld  error // what When and Hold failed with
	dormant            bool  // blocked only by kinds that are not served
	inLine             bool  // waiting for a turn

	own     []client.Object // the node's objects, by namespace and name
	one     [1]client.Object
	ownHash uint64
	sawAt   int64 // the moment at which it last saw something new
	rivals  []int // the dependents that may want an object that this one removes

	// memo is the last run's until this step runs, and then this run's.
	memo     *memo
	*scratch // nil until something is called
	prune    *Step
}

// scratch is what a step needs only if it runs.
type scratch struct {
	before    *memo // never nil
	handle    Handle
	stuck     chan struct{}
	byEvent   bool // it runs for an input that its memo cannot see
	unsettled bool // its outcome hangs on other nodes, so it cannot be reused
	contests  []contest
	stored    *string // the node's state on the primary as this step last knew it
	audited   []func() string
	view      client.Object
	writer    any // the built-in kind that a method of the author's has called

	mu        sync.Mutex // guards the rest, and the step's memo while a call is under way
	deadline  *deadline  // of the current call, or of one that was abandoned
	broken    error      // fails the current call, whatever it returns
	abandoned bool
	missing   bool // something that it read does not exist
	sawEmpty  bool // a set that it read has nothing in it
	current   []client.Object
	sawOwn    bool // the current call has read current
}

func (s *Step) init(p *Pass, index int, last *memo) {
	s.pass, s.node, s.index, s.memo = p, &p.nodes[index], index, last
}

// look takes the step's view of the node's objects.
func (s *Step) look() {
	if store := s.pass.storeOf[s.index]; store >= 0 && s.node.Owns {
		s.own = s.pass.stores[store].Owned(s.one[:0], s.Slot())
		if hash := HashVersions(0, s.own...); hash != s.ownHash {
			s.ownHash = hash
			s.Saw()
		}
	}
}

// outside hashes what the node depends on, apart from its own objects.
func (s *Step) outside(reads []int32) uint64 {
	p := s.pass
	flags := uint64(s.mode)
	if s.held {
		flags |= 1 << 8
	}
	if _, err := s.Store(); err != nil {
		flags |= 1 << 9
	}
	hash := mix(p.fingerprint, flags)
	for _, read := range reads {
		hash = mix(hash, p.steps[read].visibleVersion())
	}
	if s.mode == protecting && s.Held() {
		hash++
	}
	if (s.mode == removing || s.mode == pruning || s.mode == protecting) && (s.node.Retain != nil || s.node.Container || s.Stray()) {
		hash = mix(hash, HashText(p.stateText(p.first.object))) // Retain may read a task's progress
	}
	if s.mode == failing {
		hash = mix(hash, HashText(errors.Join(s.undecided, s.unheld).Error()))
	}
	return hash
}

func (s *Step) inputs(outside uint64) uint64 {
	return mix(outside, s.ownHash+HashText(s.pass.latest.Load().entry(s.pass, s.node.Name)))
}

// sameInputs reports whether nothing that the last run saw has changed.
func (s *Step) sameInputs() bool {
	m := s.memo
	// The nodes that a run in another mode read may still be running.
	return m != nil && m.inputs != 0 && m.mode == s.mode && m.inputs == s.inputs(s.outside(m.reads))
}

// mayRecall reports whether the last run's outcome stands.
func (s *Step) mayRecall() bool {
	p, m := s.pass, s.memo
	stale := p.memory.stale[s.index].Load()
	switch {
	case !s.sameInputs() || stale&staleByEvent != 0 || m.finalized && !p.hasFinalizer():
		return false
	case m.unwatched && !p.Hub.Watches():
		return false
	case m.Terminal:
		return true
	case stale != 0 || s.node.Volatile && s.mode != removing || m.polled && !p.Hub.Watches():
		return false
	}
	reapply := s.mode == converging && m.written && m.reapply.reached(p.began)
	return !m.due.reached(p.began) && !reapply
}

// runInTurn runs the step unless too many primaries are running its node.
func (s *Step) runInTurn(act func(*Step) error) {
	t := s.pass.turns[s.index]
	if t == nil || s.nothingToRemove() {
		s.run(act)
		return
	}
	if s.inLine = !t.take(s.pass.owner.Primary.Key()); s.inLine {
		if s.sameInputs() {
			s.verdict = s.memo.verdict // a poll that comes late is no news
			return
		}
		s.State, s.Reason = Waiting, fmt.Sprintf("waiting for a turn: it runs for %d at a time", t.limit)
		if s.mode == removing || s.mode == pruning {
			s.State = Removing
		}
		return
	}
	s.run(act)
	if stuck := s.memo.stuck; stuck != nil && stuck != s.before.stuck {
		go func() { <-stuck; t.giveBack() }()
	} else {
		t.giveBack()
	}
}

// nothingToRemove reports whether a removal is known to call no function of the author's.
func (s *Step) nothingToRemove() bool {
	if s.mode != removing || s.node.Self == nil || s.node.Custom {
		return false
	}
	if s.prepare(); s.node.ReadOnly {
		return true
	}
	exists, err := s.node.Exists(s)
	return !exists && err == nil
}

// run calls act with a fresh memo, and ends the step.
func (s *Step) run(act func(*Step) error) {
	p := s.pass
	s.prepare()
	s.byEvent = s.mode != pruning && s.mode != protecting && s.mode != peeking && p.memory.stale[s.index].Swap(0) != 0
	s.Ran = true
	last := s.before
	fresh := &memo{
		mode: s.mode, primary: p.fingerprint,
		keys: last.keys, private: last.private, reapply: last.reapply, stuck: s.stuck, prune: last.prune,
	}
	p.mu.Lock()
	s.memo = fresh
	p.mu.Unlock()

	began := time.Now()
	err := s.guard(act)
	s.Took = time.Since(began)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.judge(err)
	fresh.stuck = s.stuck
	if s.mode != peeking {
		s.schedule(err)
	}
	s.verdict = fresh.verdict
}

// guard keeps a bug in a kind from ending the process.
func (s *Step) guard(act func(*Step) error) (err error) {
	defer func() {
		if r := recover(); r == (interruption{}) {
			err = cmp.Or(s.broken, s.stuckError())
		} else if r != nil {
			err = s.Redact(fmt.Errorf("panic: %v", r))
			log.FromContext(s.pass.ctx).Error(err, "A dependent panicked", "dependent", s.node.Name, "stack", string(debug.Stack()))
		}
	}()
	return act(s)
}

// judge turns what the node returned into its verdict.
func (s *Step) judge(err error) {
	m := s.memo
	going := s.mode == removing || s.mode == pruning
	wait := AsWait(err)
	switch {
	case err == nil && going:
		m.State = Absent
	case err == nil:
		m.State, m.Ready, m.written = Ready, true, true
	case wait == nil:
		m.State, m.Terminal = Failed, IsTerminal(err)
		m.Err = Reworded(err, reasonOf(err))
	case wait.Absent:
		m.State = Absent
	case going:
		m.State = Removing
	default:
		m.State = Waiting
	}
	if err != nil {
		m.Reason = reasonOf(err)
	}
	if s.held && !s.node.ReadOnly && m.State != Failed && m.State != Absent && s.mode != failing {
		if m.State = Held; m.Reason == "" {
			m.Reason = "held"
		} else {
			m.Reason = "held; " + m.Reason
		}
	}
}

// schedule says how long the verdict stands.
func (s *Step) schedule(err error) {
	p, m, last := s.pass, s.memo, s.before
	now := p.now()
	s.ownHash = HashVersions(0, s.own...)
	m.outside = s.outside(m.reads)
	if !s.unsettled && p.ctx.Err() == nil && (err == nil || p.Stopped() == nil) {
		m.inputs = s.inputs(m.outside)
	}
	if m.providesOwn {
		m.version = HashVersions(0, s.Wanted()...)
	}

	wait := AsWait(err)
	if err != nil && !m.Terminal && (wait == nil || !wait.Watched) {
		// A run that something else caused does not lengthen the backoff.
		retry := last.retry
		if progress := m.outside != last.outside || m.State != last.State; progress || retry == 0 || retry.reached(now) {
			if !progress && retry != 0 {
				m.attempts = last.attempts + 1
			}
			retry = now.add(p.Backoff(int(m.attempts)))
		} else {
			m.attempts = last.attempts
		}
		if seconds, asked := apierrors.SuggestsClientDelay(err); asked {
			retry = max(retry, now.add(time.Duration(seconds)*time.Second))
		}
		m.retry, m.due, m.polled = retry, earlier(m.due, retry), true
	}
	if m.Terminal {
		m.due = 0
	}
	switch {
	case m.State == Absent:
		m.reapply = 0
	case s.mode == converging && (m.reapply == 0 && m.providesOwn || m.reapply.reached(p.began) && (m.named || m.written)):
		m.reapply = now.add(p.Reapply())
	}

	if s.node.WaitTimeout > 0 && (m.State == Waiting || m.State == Removing) {
		switch {
		case last.since != 0 && last.primary == m.primary && last.mode == m.mode:
			m.since = last.since
		case last.mode == idle && p.input.WasOverdue != nil && p.input.WasOverdue(p.first.object, s.node.Name):
			m.since = now.add(-s.node.WaitTimeout) // so that a restart does not change the status
		default:
			m.since = now
		}
	}
}

// commit keeps the step's memo for the next pass, and asks for that pass in time.
func (s *Step) commit() {
	p := s.pass
	if t := p.turns[s.index]; t != nil && !s.inLine && (s.prune == nil || !s.prune.inLine) {
		t.leave(p.owner.Primary.Key())
	}
	s.askForWake()
	if s.mode == removing {
		s.noteLeftBehind()
	}
	if s.prune != nil {
		s.prune.askForWake()
		s.prune.noteLeftBehind()
		s.mergePrune()
	}
	if s.scratch != nil && s.abandoned && (s.memo == nil || s.memo.stuck != s.stuck) {
		s.memo = &memo{stuck: s.stuck} // its When or Hold hangs
	}
	p.memory.memos[s.index] = s.memo
}

func (s *Step) askForWake() {
	p, m := s.pass, s.memo
	if s.inLine && !p.Hub.Watches() {
		p.wake = earlier(p.wake, p.now().add(p.Backoff(0))) // nothing else can call it back
	}
	if m == nil || s.State == Blocked || s.inLine || s.State == 0 {
		return
	}
	p.wake = earlier(p.wake, m.due)
	if m.written && s.mode == converging && !m.Terminal {
		p.routineWake = earlier(p.routineWake, m.reapply)
	}
	if m.since != 0 {
		deadline := m.since.add(s.node.WaitTimeout)
		if s.Overdue = deadline.reached(p.now()); s.Overdue {
			s.Reason = fmt.Sprintf("%s %s: %s", OverduePhrase, s.node.WaitTimeout, s.Reason)
		} else {
			p.wake = earlier(p.wake, deadline)
		}
	}
}

// OverduePhrase starts the reason of a dependent that has waited too long.
const OverduePhrase = "timed out after"

// Slot names the node's place in a store. Strays have no dependent.
func (s *Step) Slot() eventsource.Slot {
	slot := eventsource.Slot{Primary: s.pass.owner.Primary.Key()}
	if s.node.Role == Dependent {
		slot.Dependent = s.node.Name
	}
	return slot
}

// Store returns the store of the node's kind, or why it cannot be used now.
func (s *Step) Store() (*eventsource.Store, error) {
	p := s.pass
	i := p.storeOf[s.index]
	if i < 0 {
		return nil, nil
	}
	if p.storeErrs != nil && p.storeErrs[i] != nil {
		return nil, p.storeErrs[i]
	}
	return p.stores[i], nil
}
