package engine

import (
	"cmp"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/report"
)

// Run is one call of a node's [Method]: what it may ask of the pass, and what it tells.
// Only the method, and the author's function that it is calling, use it.
type Run struct {
	*job
	guard
	last    *memo // the last run's; never nil
	before  *memo // the same, less the runs whose change was held back
	primary client.Object
	audited []func() string

	byEvent   bool // it runs for an input that its memo cannot see
	unsettled bool // its outcome hangs on other nodes, so it cannot be reused
	void      bool // it has done nothing, and the walk will be repeated for it
	missing   bool // something that it read does not exist
	sawEmpty  bool // something that it read has nothing in it

	pending      report.Pending // the gate that has refused it a change
	waitsForSlot bool
	changes      bool // one has been admitted
	wants        uint64
	admitted     bool
}

func (j *job) prepare() *Run {
	if j.run == nil {
		r := &Run{job: j, last: j.memo}
		j.pass.hadRun.Store(true)
		if r.last == nil {
			r.last = &memo{}
		}
		if r.before = r.last; r.last.Pending != 0 {
			r.before, r.byEvent = cmp.Or(r.last.extras().earlier, &memo{}), r.last.byEvent
		}
		j.run, r.stuck = r, r.last.extras().stuck
		r.primary = r.primaryFor(j.node)
	}
	return j.run
}

// World returns what was given to Begin.
func (r *Run) World() World { return r.pass.world }

// Node returns the index of the run's node.
func (r *Run) Node() int { return r.index }

// Primary returns the primary as the author's functions see it.
func (r *Run) Primary() client.Object { return r.primary }

// Peeking reports whether only the node's value is wanted, and not its readiness.
func (r *Run) Peeking() bool { return r.mode == peeking }

// Extra reports whether the run comes beside the node's turn, and so does not take the place of the last.
func (r *Run) Extra() bool { return r.mode != converging && r.mode != holding && r.mode != removing }

// Past is what is known of a node's last run in this process.
type Past struct {
	Ran bool
	// Removed is true if it found the node gone, for this very primary.
	Removed bool
	// Settled is true if it held nothing up.
	Settled bool
	// Retries counts the retries that its error has had.
	Retries int
}

// Past describes the last run.
func (r *Run) Past() Past {
	last := r.before
	return Past{
		Ran: last.mode != idle, Retries: int(last.attempts), Settled: last.Ready || last.State == report.Absent,
		Removed: last.mode == removing && last.State == report.Absent && last.primary == r.pass.input.Fingerprint,
	}
}

// SameCause compares the inputs with those of the last run, apart from what the node has made. known
// covers those that a memo can see, and all the others too. It is valid once the run has read all that it will.
func (r *Run) SameCause() (known, all bool) {
	outside, _ := r.hashInputs(r.memo.reads)
	known = r.before.outside == outside
	return known, known && r.seesAll()
}

// Unchanged is the second answer of SameCause, for a run that has yet to read its inputs.
func (r *Run) Unchanged() bool { return r.seesAll() && r.SameKnownInputs() }

// SameKnownInputs is the first answer of SameCause, for such a run.
func (r *Run) SameKnownInputs() bool {
	if r.before.mode != r.mode {
		return false
	}
	outside, _ := r.hashInputs(r.before.reads)
	return r.before.outside == outside
}

// Drifted reports whether the node was ready with the inputs that it has now, so
// that whatever it must change was changed by someone else.
func (r *Run) Drifted() bool {
	known, _ := r.SameCause()
	return r.before.Ready && known && (r.wants == 0 || r.Repairs())
}

// Watched marks a Wait as one that an event will end, unless the node is volatile.
func (r *Run) Watched(err error) error {
	if wait := report.AsWait(err); wait == nil || wait.Pending {
		return err
	}
	return &report.Wait{Reason: err.Error(), Watched: !r.node.Volatile}
}

// Unknowable returns the Wait of a run whose outcome only a real pass can find.
func (r *Run) Unknowable(reason string) error {
	r.Unknown = true
	return &report.Wait{Reason: reason, Watched: true}
}

// RecheckAfter runs the node again after d, whatever its inputs do.
func (r *Run) RecheckAfter(d time.Duration) {
	if d <= 0 {
		d = r.pass.Backoff(0)
	}
	defer r.Lock()()
	r.memo.due, r.memo.polled = earlier(r.memo.due, r.pass.now().add(d)), true
}

// RecheckRoutinely runs the node again at a time, in a pass that expects to find nothing wrong.
func (r *Run) RecheckRoutinely(at time.Time) { r.memo.routine = earlier(r.memo.routine, instantOf(at)) }

// Leftovers says whether the node's Prune has work, to be done when that is safe.
func (r *Run) Leftovers(some bool) { r.memo.listed, r.memo.leftovers = true, r.memo.leftovers || some }

// NoLeftovers takes that back.
func (r *Run) NoLeftovers() { r.memo.leftovers = false }

// Explain gives the reason for an outcome that is no error.
func (r *Run) Explain(reason string) { r.memo.Reason = reason }

// LeaveBehind says that something stays which the author may expect to go.
func (r *Run) LeaveBehind(what string) { r.memo.editExtras().left = &what }

// Unwatched says that, without informers, the outcome cannot be reused.
func (r *Run) Unwatched() { r.memo.unwatched = true }

// Unsettled says that the outcome hangs on other nodes, and so cannot be reused.
func (r *Run) Unsettled() { r.unsettled = true }

// Void says that the run has done nothing, and that the walk will be repeated for it. The next run is then compared with the last one before.
func (r *Run) Void() { r.void = true }

// Missing notes that something which the run needs does not exist.
func (r *Run) Missing() {
	defer r.Lock()()
	r.missing = true
}
