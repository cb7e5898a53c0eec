package scale

import (
	"fmt"
	"slices"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/espalier/espalier/test/harness"
)

const (
	// routineWork gives a backlog its length: passes that wait for nothing clear 2,000 in a blink.
	routineWork = 5 * time.Millisecond
	editPeriod  = 40 * time.Millisecond
)

// fleet is the Apps of BenchmarkPriority, by their parts in it.
type fleet struct {
	all, changed, unchanged []string
	edited, routine         []string // during the backlog, and not
}

func newFleet(n int) fleet {
	f := fleet{all: numbered("app", n)}
	for i, name := range f.all {
		if (i+1)%(n/10) == 0 && len(f.changed) < 10 { // Spread evenly through the list.
			f.changed = append(f.changed, name)
			f.routine = append(f.routine, name)
			continue
		}
		if f.unchanged = append(f.unchanged, name); i%(n/20) == 1 {
			f.edited = append(f.edited, name)
		} else {
			f.routine = append(f.routine, name)
		}
	}
	return f
}

func BenchmarkPriority(b *testing.B) {
	c, f := newPart(b), newFleet(2000 / *shrink)
	var s *stage
	for _, contender := range []contender{espalier, plainTuned} {
		s = newStage(b, c)
		s.elect(contender, s.warmStandby(contender, f), f)
		s.restart(contender, f)
	}
	// With defaults a standby watches nothing, so the changes that the last one saw will do.
	s.holdLease()
	s.edit(f.changed, "unserved")
	s.elect(plainDefault, s.start(spec{Contender: plainDefault, Elect: true, Work: routineWork}), f)
	s.restart(plainDefault, f)
}

// holdLease stands in for a leader, so that Apps can change between its end and an election.
func (s *stage) holdLease() {
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: leaseName}}
	_, err := ctrl.CreateOrUpdate(s.Context(), s.cluster.Client, lease, func() error {
		lease.Spec = coordinationv1.LeaseSpec{HolderIdentity: new("leader"), LeaseDurationSeconds: new(int32(3600))}
		return nil
	})
	harness.Must(s, err)
}

// warmStandby returns a replica that has watched every App change, all but ten of
// them served by the leader.
func (s *stage) warmStandby(c contender, f fleet) *process {
	leader := s.converged(c, f.all)
	s.holdLease()
	p := s.start(spec{Contender: c, Elect: true, Work: routineWork})
	p.awaitReady(f.all)
	s.edit(f.unchanged, "served")
	leader.awaitCached(f.all, func(name string, a cachedApp) bool {
		return a.Ready && (a.Generation == 2 || slices.Contains(f.changed, name))
	})
	leader.stop()
	s.edit(f.changed, "unserved")
	p.awaitCached(f.all, func(_ string, a cachedApp) bool { return a.Generation == 2 })
	return p
}

// elect frees the Lease for a standby.
func (s *stage) elect(c contender, p *process, f fleet) {
	if n := len(p.seen(passBegan)); n > 0 {
		s.Errorf("%s: the standby ran %d passes", c, n)
	}
	harness.Must(s, s.patch(s.lease(leaseName), `{"spec":{"holderIdentity":""}}`))
	p.awaitPasses(f.changed)
	elected := s.lease(leaseName).Spec.AcquireTime.Time
	s.reportChanged(fmt.Sprintf("Standby that saw %d change", len(f.all)), c, p, f, elected)
	first := p.seen(passBegan)[0].At.Sub(elected)
	results.row("Standby: election to first pass").set(c, "%s", brief(first)).judge(c, "≤ 1 s", first <= time.Second)
	p.awaitReady(f.all)
	p.stop()
}

// restart starts an operator over ten changed Apps, and edits others until its backlog is gone.
func (s *stage) restart(c contender, f fleet) {
	s.edit(f.changed, "while down")
	p := s.start(spec{Contender: c, Work: routineWork})
	for len(p.seen(passBegan)) < 20 && time.Since(p.began) < time.Minute {
		time.Sleep(time.Millisecond)
	}

	var edits []message
	var writes []time.Duration
	ticks := time.NewTicker(editPeriod)
	defer ticks.Stop()
	waiting := func() int {
		first := p.first(passBegan)
		return len(slices.DeleteFunc(slices.Clone(f.routine), func(name string) bool { return !first[name].IsZero() }))
	}
	left, patience := len(f.routine), time.Minute
	if c == espalier {
		patience *= 4 // Its count is asserted, and must not hang on the machine's speed.
	}
	for ; left > 0 && time.Since(p.began) < patience; left = waiting() {
		a, sent := s.app(f.edited[len(edits)%len(f.edited)]), time.Now()
		harness.Must(s, s.setVersion(a, fmt.Sprint(c, len(edits))))
		writes = append(writes, time.Since(sent))
		edits = append(edits, message{Name: a.Name, Generation: a.Generation, At: sent})
		<-ticks.C
	}
	streamEnded := time.Now()
	last := p.awaitPasses(f.routine)
	s.await("the edits' passes", func() int { return len(edits) - len(delays(edits, p.seen(passBegan))) })
	p.awaitReady(f.all)
	p.stop()
	s.assertConverged(len(f.all))

	began := p.seen(passBegan)[0].At
	s.reportChanged(fmt.Sprintf("Restart over %d", len(f.all)), c, p, f, began)
	results.latencies("Edit in that backlog to its pass", c, delays(edits, p.seen(passBegan)), writes, 100*time.Millisecond)
	row := results.row(fmt.Sprintf("Routine passes run under %d edits/s", time.Second/editPeriod))
	if left == 0 {
		row.set(c, "all, in %s", brief(last.Sub(began)))
	} else {
		row.set(c, "all but %d, in %s", left, brief(streamEnded.Sub(began)))
	}
	row.require(s, c, "all", left == 0)
}

// delays returns the time from each edit to the first pass that saw it, if one has.
func delays(edits, passes []message) (delays []time.Duration) {
	for _, edit := range edits {
		if i := slices.IndexFunc(passes, func(m message) bool { return m.Name == edit.Name && m.Generation >= edit.Generation }); i >= 0 {
			delays = append(delays, passes[i].At.Sub(edit.At))
		}
	}
	return delays
}

func (s *stage) reportChanged(what string, c contender, p *process, f fleet, since time.Time) {
	passes, last := p.seen(passBegan), 0
	for _, name := range f.changed {
		last = max(last, slices.IndexFunc(passes, func(m message) bool { return m.Name == name }))
	}
	results.row(what+": last of 10 changed").
		set(c, "pass %d, at %s", last+1, brief(passes[last].At.Sub(since))).
		require(s, c, "pass ≤ 20", last < 20)
}
