package pass

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"iter"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/encode"
	"github.com/espalier/espalier/internal/eventsource"
	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/stamp"
)

// Input is the primary that a pass is for.
type Input struct {
	Primary client.Object
	// Cached is true if Primary comes untouched from the cache, so that its
	// resourceVersion stands for its content.
	Cached  bool
	Preview Preview
	// WasOverdue tells a first pass whether status already calls a dependent overdue.
	WasOverdue func(primary client.Object, dependent string) bool
	// Reported says whether status shows an earlier pass, and a ready one for this generation.
	Reported func(primary client.Object) (handled, ready bool)
}

// Pass is one run of a graph for one primary.
type Pass struct {
	*Engine
	ctx         context.Context
	memory      *Memory
	input       Input
	owner       stamp.Owner
	audit       *Audit
	primary     client.Object // the view
	version     string        // of the primary that the view was made from
	fingerprint uint64
	began       instant
	terminating bool
	paused      bool
	steps       []Step
	storeErrs   []error // by store; nil if all are fine
	unsure      error   // why it is not known whether a deleted primary's dependents are orphaned
	wake        instant // when something is due
	routineWake instant // when only the slow re-apply is
	released    bool
	left        []Warning

	viewLacksState bool
	walked         bool // every node has had its turn

	writing sync.Mutex                    // one request for the primary at a time
	latest  atomic.Pointer[primaryRecord] // the primary with our own writes
	first   primaryRecord

	moments, actedAt atomic.Int64 // see confirm.go
	confirmedAt      int64        // guarded by writing, as is
	confirmErr       error
	gone, outdated   atomic.Bool // by a response

	mu       sync.Mutex // guards the rest, and the keys of every step's memo
	claims   map[claim]int
	peeks    map[peek]func() *Step
	secrets  []client.Object
	warnings []Warning
}

// Run runs a pass. It fails only if ctx ends or the primary cannot be handled
// at all; the failures of dependents are in their outcomes.
func (e *Engine) Run(ctx context.Context, m *Memory, in Input) (*Pass, error) {
	p := &Pass{Engine: e, ctx: ctx, memory: m, input: in, audit: auditFrom(ctx), steps: make([]Step, len(e.nodes))}
	if err := p.catchUp(); err != nil {
		return nil, err
	}
	if err := p.begin(); err != nil {
		return nil, err
	}
	p.showState()
	defer p.hideState()
	var err error
	if p.terminating {
		err = p.cleanUp()
	} else {
		err = p.converge()
	}
	for i := range p.steps {
		p.steps[i].commit()
	}
	if ctx.Err() != nil {
		return p, ctx.Err()
	}
	return p, err
}

func (p *Pass) converge() (err error) {
	m := p.memory
	p.syncStores()
	unchecked := m.checked == "" || m.checked != p.first.object.GetResourceVersion()
	if unchecked {
		err = p.restoreMarks()
	}
	p.decide()
	if unchecked {
		p.protectEarly()
	}
	p.plan().Walk(visitor{p})
	p.settleContests()
	p.prune()
	p.protectRest()
	if m.checked == "" && err == nil {
		err = p.finalizeForIdle()
	}
	if err == nil && !p.mayLackObjects() {
		m.checked = p.first.object.GetResourceVersion()
	}
	m.hadFinalizer = m.hadFinalizer || p.hasFinalizer()
	p.reconsider()
	return err
}

// catchUp reads the primary live if what is remembered of it may have been undone.
func (p *Pass) catchUp() error {
	given := p.input.Primary
	latest, doubted := p.memory.newest(given)
	if !doubted && (latest == given || p.Hub.Watches()) {
		return nil
	}
	live, err := p.read(latest)
	if err == nil {
		p.remember(live)
	} else if !p.gone.Load() {
		return err
	}
	return nil
}

func (p *Pass) begin() error {
	m, given := p.memory, p.input.Primary
	stored, _ := m.newest(given)
	latest := p.recordOf(stored)
	p.first.object, p.first.stored = latest, stored
	p.latest.Store(&p.first)
	if p.input.Cached || latest.GetDeletionTimestamp() != nil || latest.GetGeneration() > given.GetGeneration() {
		given = latest
	}
	p.primary, p.version = p.view(given), given.GetResourceVersion()
	p.viewLacksState = dropState(p.primary) || p.stateText(latest) != ""

	if !p.input.Cached || m.version != given.GetResourceVersion() {
		var err error
		if m.fingerprint, err = encode.Hash(p.primary); err != nil {
			return fmt.Errorf("encoding the primary: %w", err)
		}
		if m.version = ""; p.input.Cached {
			m.version = given.GetResourceVersion()
		}
	}
	p.fingerprint = m.fingerprint
	p.began = p.now()
	p.terminating = latest.GetDeletionTimestamp() != nil && p.input.Preview != Render
	p.paused = kinds.Annotation(p.primary, stamp.PausedAnnotation) == "true"
	p.owner = stamp.Owner{Managers: p.Managers, Version: p.gvk.Version, Primary: stamp.Primary{
		Group: p.gvk.Group, Kind: p.gvk.Kind, Namespace: given.GetNamespace(), Name: given.GetName(), UID: given.GetUID(),
	}}
	for i := range p.steps {
		p.steps[i].init(p, i, m.memos[i])
	}
	return nil
}

func (p *Pass) now() instant { return instantOf(p.Clock.Now()) }

func (p *Pass) syncStores() {
	for i, store := range p.stores {
		p.failStore(i, store.Sync(p.ctx, p.owner.Primary))
	}
}

func (p *Pass) failStore(i int, err error) {
	if err == nil {
		return
	}
	if p.storeErrs == nil {
		p.storeErrs = make([]error, len(p.stores))
	}
	p.storeErrs[i] = err
}

// mayLackObjects reports whether a kind that is served could not be read.
func (p *Pass) mayLackObjects() bool { return slices.ContainsFunc(p.storeErrs, hidesObjects) }

func hidesObjects(err error) bool { return err != nil && !errors.Is(err, eventsource.ErrNotServed) }

// Outcomes yields every dependent in the order of declaration, then whatever
// else has something to report.
func (p *Pass) Outcomes() iter.Seq2[*Node, *Outcome] {
	return func(yield func(*Node, *Outcome) bool) {
		for i := range p.steps {
			s := &p.steps[i]
			noteworthy := s.State != 0 && s.State != Absent && s.State != Ready || len(s.Changes) > 0
			if (s.node.Role == Dependent || s.node.Role != Group && noteworthy) && !yield(s.node, &s.Outcome) {
				return
			}
		}
	}
}

// Digest hashes what the conditions are computed from. ran is true if a dependent ran, which
// may have changed its value; news is true if there is a change, an error or a warning to tell of.
func (p *Pass) Digest() (digest uint64, ran, news bool) {
	for i := range p.steps {
		s := &p.steps[i]
		digest = maphash.Comparable(seed, struct {
			before, objects     uint64
			state               State
			ready, overdue, off bool
			reason              string
		}{digest, s.ownHash, s.State, s.Ready, s.Overdue, s.off, s.Reason})
		ran = ran || s.Ran
		news = news || len(s.Changes) > 0 || s.Ran && s.Err != nil
	}
	for _, left := range p.left {
		digest = HashTexts(digest, left.Message)
	}
	return mix(digest, p.fingerprint), ran, news || len(p.warnings) > 0
}

// Terminating reports whether the pass cleaned up after a deleted primary.
func (p *Pass) Terminating() bool { return p.terminating }

// Released reports whether the workflow is done with a deleted primary.
func (p *Pass) Released() bool { return p.released }

// Paused reports whether the primary has the annotation that holds everything.
func (p *Pass) Paused() bool { return p.paused }

// Generation returns the generation of the primary that the pass acted on.
func (p *Pass) Generation() int64 { return p.primary.GetGeneration() }

// Warnings returns what the pass warned of.
func (p *Pass) Warnings() []Warning { return p.warnings }

// NextWake returns the time until the next pass is due, or 0 if none is.
// routine is true if that pass expects to find nothing wrong.
func (p *Pass) NextWake() (after time.Duration, routine bool) {
	next := earlier(p.wake, p.routineWake)
	if next == 0 {
		return 0, false
	}
	return max(time.Duration(next-p.now()), time.Nanosecond), next != p.wake
}

// RunHook calls the status hook, which may read any dependent, and reports
// whether it succeeded. The hook's node is the graph's last.
func (p *Pass) RunHook(hook func(*Step) error) bool {
	s := &p.steps[len(p.steps)-1]
	s.mode, s.held = hooking, false
	p.showState()
	defer p.hideState()
	s.run(func(s *Step) error { return Do(s, "the function", func() error { return hook(s) }) })
	s.commit()
	return s.State == Ready
}

// SkipHook reports whether the hook need not run again for the same outcomes.
func (p *Pass) SkipHook() bool {
	s := &p.steps[len(p.steps)-1]
	if s.memo == nil {
		return true
	}
	if s.memo.State != Ready || s.memo.due.reached(p.began) || p.memory.stale[s.index].Load() != 0 {
		return false
	}
	p.wake = earlier(p.wake, s.memo.due)
	return true
}

// Off reports whether a node is switched off.
func (p *Pass) Off(node int) bool { return p.steps[node].off }

// OnlyInLine reports whether a dependent is waiting for its first turn, and the pass
// has neither changed anything nor failed.
func (p *Pass) OnlyInLine() (inLine bool) {
	for i := range p.steps {
		s := &p.steps[i]
		if len(s.Changes) > 0 || s.State == Failed {
			return false
		}
		inLine = inLine || s.inLine && s.memo == nil
	}
	return inLine && len(p.warnings) == 0
}
