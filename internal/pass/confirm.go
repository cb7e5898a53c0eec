package pass

import (
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/kinds"
)

// A cache may start a write, but never a loss. So what can lose something is preceded
// by a live read of the primary, which must begin after all that the act is based on.
// A counter orders those moments, so that one read can serve many acts.

var (
	// ErrPrimaryGone says that the primary was deleted while its pass ran.
	ErrPrimaryGone error = &Wait{Reason: "the primary is being deleted", Watched: true}

	errOutdated error = &Wait{Reason: "the primary has changed"}
)

// Stopped says why the pass must write no more, if it must not.
func (p *Pass) Stopped() error {
	switch {
	case p.input.Preview != Real:
		return nil
	case p.gone.Load() || p.memory.gone.Load() || p.terminating && p.memory.orphaned.Load():
		return ErrPrimaryGone
	case !p.terminating && p.deletionBegun():
		return ErrPrimaryGone
	case p.outdated.Load():
		return errOutdated
	}
	return nil
}

func (p *Pass) deletionBegun() bool {
	latest := p.Latest()
	if newer := p.memory.newerThan(latest); newer != nil {
		latest = newer
	}
	return latest.GetDeletionTimestamp() != nil
}

// Outdated reports whether the pass has read a primary that it did not run for, so that
// the next pass must follow at once.
func (p *Pass) Outdated() bool { return p.outdated.Load() && !p.gone.Load() }

// Stopped is [Pass.Stopped]. It comes before every write.
func (s *Step) Stopped() error { return s.pass.Stopped() }

// Saw notes that the step has just seen something that it may act on.
func (s *Step) Saw() { s.sawAt = s.pass.moments.Add(1) }

// Act is [Do] for a function that changes the world, and may take its time over that.
func Act(s *Step, name string, fn func() error) error {
	if err := s.Stopped(); err != nil {
		return err
	}
	defer s.pass.timePassed()
	return Do(s, name, fn)
}

// timePassed makes every step confirm the primary anew.
func (p *Pass) timePassed() { p.actedAt.Store(p.moments.Add(1)) }

// Confirm checks with the API server that the primary is still what the pass ran for.
func (s *Step) Confirm() error {
	p := s.pass
	if p.input.Preview != Real {
		return nil
	}
	p.writing.Lock()
	defer p.writing.Unlock()
	if err := p.Stopped(); err != nil {
		return err
	}
	if p.confirmedAt <= max(s.sawAt, p.actedAt.Load()) || p.confirmErr == nil && p.memory.newerThan(p.Latest()) != nil {
		p.confirmedAt = p.moments.Add(1)
		if p.confirmErr = p.Refresh(); p.confirmErr == nil && p.beganBehind() {
			p.confirmErr = errOutdated
		}
	}
	if p.confirmErr != nil {
		return p.confirmErr
	}
	return p.Stopped()
}

// ConfirmHandover is Confirm for an act that relies on our marks on the primary. Only another
// replica can have changed those unseen, so it sends no request once this one has had a response.
func (s *Step) ConfirmHandover() error {
	p := s.pass
	p.writing.Lock() // a response that is being noted may yet stop the pass
	answered := p.memory.answered.Load()
	p.writing.Unlock()
	if answered {
		return p.Stopped()
	}
	return s.Confirm()
}

// beganBehind reports whether the caller's copy of the primary was out of date from the start.
func (p *Pass) beganBehind() bool {
	if p.version == p.first.object.GetResourceVersion() {
		return false // it may differ all the same, by defaults that the caller has filled in
	}
	first, err := p.fingerprintOf(p.first.object)
	return err != nil || first != p.fingerprint
}

// ConfirmRemoval is Confirm for a method of the author's, which is called even if there is nothing
// to remove. It sends no request if all signs say so, which keeps creation cheap and a restart silent.
func (s *Step) ConfirmRemoval() error {
	p, last := s.pass, s.before
	nothing := last.mode == removing && last.State == Absent && last.primary == p.fingerprint
	if last.mode == idle && !p.terminating {
		handled, ready := p.reported()
		nothing = ready || !handled
	}
	if nothing && len(s.own) == 0 {
		return nil
	}
	return s.Confirm()
}

// Refresh reads the primary from the API server. If that differs from what the pass
// knew, in more than its status, the pass is outdated.
func (p *Pass) Refresh() error {
	before := p.Latest()
	live, err := p.read(before)
	if err != nil {
		return err
	}
	p.Wrote(live)
	if after := p.Latest(); after.GetResourceVersion() != before.GetResourceVersion() && !p.same(before, after) {
		p.outdated.Store(true)
	}
	return nil
}

// read returns the primary as it is now. That outranks all that was known, whatever its version.
func (p *Pass) read(before client.Object) (client.Object, error) {
	if newer := p.memory.newerThan(before); newer != nil {
		before = newer
	}
	live := p.Primary.DeepCopyObject().(client.Object)
	err := p.Hub.Live().Get(p.ctx, client.ObjectKeyFromObject(before), live)
	if apierrors.IsNotFound(err) || err == nil && live.GetUID() != before.GetUID() {
		p.gone.Store(true)
		return nil, ErrPrimaryGone
	} else if err != nil {
		return nil, fmt.Errorf("reading the primary: %w", err)
	}
	if kinds.Newer(before.GetResourceVersion(), live.GetResourceVersion()) {
		p.memory.rewind(p.input.Primary.GetResourceVersion())
	}
	return live, nil
}

// same reports whether a pass for one version of the primary is right for another.
func (p *Pass) same(a, b client.Object) bool {
	printA, errA := p.fingerprintOf(a)
	printB, errB := p.fingerprintOf(b)
	return errA == nil && errB == nil && printA == printB && p.stateText(a) == p.stateText(b) &&
		(!p.terminating || p.HasFinalizer(a) == p.HasFinalizer(b))
}
