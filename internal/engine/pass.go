package engine

import (
	"context"
	"iter"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/utils/clock"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/content"
	"github.com/espalier/espalier/internal/report"
	"github.com/espalier/espalier/internal/tracing"
)

// Engine is what the passes of all primaries share.
type Engine struct {
	Workflow string
	Clock    clock.PassiveClock
	Backoff  func(attempt int) time.Duration
	// Wake asks for a pass. It is nil if nothing is watched; every pass then makes every poll.
	Wake func(primary client.ObjectKey)

	limiters sync.Map  // from a node's name to its *callLimiter
	spare    sync.Pool // of *[]step, all zero
}

// World is all that a pass knows of what lies outside its graph.
type World interface {
	// Look takes a new view of what a node has made.
	Look(node int)
	// Sight sums up that view, with the changes that the node has made since.
	Sight(node int) Sight
	// StoresSurplus reports whether its state names more than one thing, which shows without a run.
	StoresSurplus(node int) bool
	// Rivals lists the dependents that could want something that the node has made. The list must not be changed.
	Rivals(node int) []int
	// Stopped says why the pass must change nothing more, if it must not.
	Stopped() error
	// InputsLost reports whether an input that is missing now can never come back.
	InputsLost() (bool, error)
	// WasOverdue tells a first pass whether an earlier process had timed the node out.
	WasOverdue(node int) bool
	// Hide takes the values of Secrets out of a text.
	Hide(text string) string
}

// Sight sums up what a node has made and stored.
type Sight struct {
	Hash  uint64
	Count int
	// Stored is true if it has state.
	Stored bool
	// Unavailable is true if some of it cannot be seen now.
	Unavailable bool
}

// Input is the primary that a pass is for.
type Input struct {
	// Primary is as the author's functions see it, and Fingerprint a hash of that.
	Primary     client.Object
	Fingerprint uint64
	// State is a hash of what else When, Hold and Retain can read of it.
	State uint64
	// Paused holds every node.
	Paused bool
	// Unordered runs every node that is switched on, as if nothing were blocked or held.
	Unordered bool
	// Turn names an item that may change whatever the others do, as in "Pools[hot]".
	Turn string
	Slot Slot
	// Trace may be nil.
	Trace *tracing.Pass
}

// Pass is one run of a graph for one primary. After Begin, Expand and Decide come either Converge
// and Prune, which may be repeated, or RemoveAll; then Commit, perhaps RunHook, and End.
type Pass struct {
	*Engine
	*Graph
	ctx     context.Context
	memory  *Memory
	input   Input
	world   World
	audit   *Audit
	steps   []step
	callers callers

	began       instant
	wake        instant // when something is due
	routineWake instant // when only a routine check is
	deleting    bool
	preparing   bool
	turnsOver   bool // no item has a turn in this walk, and none will get one by waiting
	restless    bool // a member has asked for a second turn
	left        []report.Warning
	surplus     *search // while it prunes
	unprepared  *job    // the one that has failed in Prepare, if any

	lists      []list         // by Each
	turns      map[*item]bool // the items that may change in this walk
	inTheWay   map[int]string // by declared member: why its copies that have left cannot go yet
	wantedSlot atomic.Bool
	hadRun     atomic.Bool
	room       *[]step // the first steps

	mu       sync.Mutex // guards the rest
	peeks    map[peek]func() *job
	peeked   []*job // all of the pass
	warnings []report.Warning
	bound    []client.Object // the copies of the primary that stand for items
}

// step is one node in one pass.
type step struct {
	job // its turn in the walk
	switches
	lasting
	behind    *step  // the ancestor whose change must come before any of this one's
	line      *step  // the same, for a member above whose change only waits for its turn
	joint     *joint // set for a Join
	skipped   bool   // it was blocked, although it is reported as held
	dormant   bool   // blocked only by kinds that are not served
	wantsTurn bool   // for a peek
	rivals    []int  // the dependents that may want what this one removes
	prune     *job
}

// Begin makes p a pass over the graph.
func (e *Engine) Begin(ctx context.Context, p *Pass, g *Graph, m *Memory, world World, in Input) {
	p.Engine, p.Graph, p.ctx, p.memory, p.world, p.input = e, m.prepare(g), ctx, m, world, in
	p.audit, p.began = auditFrom(ctx), p.now()
	if p.room, _ = e.spare.Get().(*[]step); p.room == nil || cap(*p.room) < len(p.nodes) {
		p.room = new(make([]step, len(p.nodes)))
	}
	*p.room = (*p.room)[:len(p.nodes)]
	p.steps = p.initSteps(*p.room)
}

// Recycle says that the pass and its outcomes will not be used again. Steps are half of what a quiet pass
// allocates, so the next one gets them. Not so after any run, since an author's function may have kept its scope.
func (p *Pass) Recycle() {
	if !p.hadRun.Load() {
		clear(*p.room)
		p.spare.Put(p.room)
		p.steps, p.room = nil, nil
	}
}

func (p *Pass) newSteps() []step { return p.initSteps(make([]step, len(p.nodes))) }

func (p *Pass) initSteps(steps []step) []step {
	for i := range steps {
		steps[i].init(p, i, idle, p.memory.memos[i])
	}
	return steps
}

func (p *Pass) now() instant { return instantOf(p.Clock.Now()) }

// Commit keeps the memos for the next pass, and works out when that is due.
func (p *Pass) Commit() {
	for i := range p.steps {
		p.steps[i].commit()
	}
	if p.restless {
		p.WakeAfter(p.Backoff(0))
	}
}

func (s *step) commit() {
	p := s.pass
	s.end()
	if s.prune != nil {
		s.prune.end()
		s.mergePrune()
	}
	if s.State == report.Blocked && s.onlyHeld() {
		s.State, s.Reason, s.BlockedBy, s.skipped = report.Held, s.waitsFor(report.ForAncestor), nil, true
	}
	s.addEarlierWalks()
	s.keepStuck()
	p.memory.memos[s.index] = s.memo
}

// keepStuck remembers a When, a Hold or an Items that hangs.
func (s *step) keepStuck() {
	if r := s.run; r != nil && r.abandoned && (s.memo == nil || s.memo.extras().stuck != r.stuck) {
		s.memo = &memo{extra: &extras{stuck: r.stuck}}
	}
}

// End keeps what peeks have left running, and gives up the places in line that the pass has not asked for.
func (p *Pass) End() {
	for _, j := range p.peeked {
		if j.run.abandoned {
			kept := ptr.Deref(p.memory.memos[j.index], memo{})
			kept.setStuck(j.run.stuck)
			p.memory.memos[j.index] = &kept
		}
		p.steps[j.index].wantsTurn = p.steps[j.index].wantsTurn || j.inLine
	}
	for i := range slices.Backward(p.nodes) { // copies first, which share their member's place
		s := &p.steps[i]
		declared := &p.steps[s.node.declared]
		declared.wantsTurn = declared.wantsTurn || s.wantsTurn || s.inLine || s.prune != nil && s.prune.inLine
		if s.node.item != nil {
			continue
		}
		if limiter := p.limiter(s.node); limiter != nil {
			limiter.keepPlace(p.key(), s.wantsTurn)
		}
	}
	p.unbind()
	p.callers.end()
}

func (p *Pass) key() client.ObjectKey { return client.ObjectKeyFromObject(p.input.Primary) }

// Outcome returns how a node has ended, or one with no State.
func (p *Pass) Outcome(node int) *report.Outcome { return &p.steps[node].Outcome }

// Outcomes yields every dependent in the order of declaration, then whatever
// else has something to report.
func (p *Pass) Outcomes() iter.Seq2[int, *report.Outcome] {
	return func(yield func(int, *report.Outcome) bool) {
		for _, i := range p.order {
			s := &p.steps[i]
			if s.node.Role == Group || s.node.Role == Join {
				continue
			}
			// What is said of an item that has gone must not hang on whether this process has seen it go.
			always := s.node.Role == Dependent && (s.node.item == nil || p.isListed(s.node.item) || s.Reason != "")
			noteworthy := s.State != 0 && s.State != report.Absent && s.State != report.Ready || len(s.Changes) > 0
			if (always || noteworthy) && !yield(i, &s.Outcome) {
				return
			}
		}
	}
}

// Warn adds a warning to the pass.
func (p *Pass) Warn(w report.Warning) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.warnings = append(p.warnings, w)
}

// Warnings returns what the pass has warned of, and what it has left behind.
func (p *Pass) Warnings() (warnings, left []report.Warning) { return p.warnings, p.left }

// Digest hashes what the conditions are computed from. ran is true if a dependent ran, which
// may have changed its value; news is true if there is a change, an error or a warning to tell of.
func (p *Pass) Digest() (digest uint64, ran, news bool) {
	bit := func(set bool, at int) uint64 {
		if set {
			return 1 << at
		}
		return 0
	}
	for i := range p.steps {
		s := &p.steps[i]
		digest = content.Mix(digest+s.seen, uint64(s.State)|bit(s.Ready, 8)|bit(s.Overdue, 9)|bit(s.off, 10)|uint64(s.Pending)<<11)
		if s.Reason != "" {
			digest = content.HashTexts(digest, s.Reason)
		}
		ran = ran || s.Ran
		news = news || len(s.Changes) > 0 || s.Ran && s.State == report.Failed
	}
	for _, left := range p.left {
		digest = content.HashTexts(digest, left.Message)
	}
	return content.Mix(digest, p.input.Fingerprint), ran, news || len(p.warnings) > 0
}

// NextWake returns the time until the next pass is due, or 0 if none is.
// routine is true if that pass expects to find nothing wrong.
func (p *Pass) NextWake() (after time.Duration, routine bool) {
	next := earlier(p.wake, p.routineWake)
	if next == 0 {
		return 0, false
	}
	return max(time.Duration(next-p.now()), time.Nanosecond), next != p.wake
}

// WakeAfter asks for another pass.
func (p *Pass) WakeAfter(d time.Duration) { p.wake = earlier(p.wake, p.now().add(d)) }

// Again makes a node that has ended wait for another pass, which follows at once.
func (p *Pass) Again(node int, reason string) {
	s := &p.steps[node]
	s.Verdict, p.wake = report.Verdict{State: report.Waiting, Reason: reason}, p.began
	if s.memo != nil {
		s.memo.inputs = 0
	}
}

// OnlyInLine reports whether a dependent is waiting for its first turn, and the pass
// has neither changed anything nor failed.
func (p *Pass) OnlyInLine() (inLine bool) {
	for i := range p.steps {
		s := &p.steps[i]
		if len(s.Changes) > 0 || s.State == report.Failed {
			return false
		}
		inLine = inLine || s.inLine && s.memo == nil
	}
	return inLine && len(p.warnings) == 0
}

// RunHook runs the node of the status hook, which may read any dependent, and reports whether it succeeded.
func (p *Pass) RunHook(node int, hook Method) bool {
	s := &p.steps[node]
	s.mode = hooking
	s.execute(hook)
	if s.commit(); s.starved && s.State == report.Waiting {
		s.Verdict = report.Verdict{} // the status keeps what the hook wrote last, and that is no news
	}
	return s.State == report.Ready
}

// SkipHook reports whether the hook need not run again for the same outcomes.
func (p *Pass) SkipHook(node int) bool {
	m := p.steps[node].memo
	if m == nil {
		return true
	}
	if m.State != report.Ready || m.due.reached(p.began) || p.memory.stale[node] != 0 {
		return false
	}
	p.wake = earlier(p.wake, m.due)
	return true
}
