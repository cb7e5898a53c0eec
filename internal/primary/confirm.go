package primary

import (
	"fmt"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/report"
)

var (
	// ErrGone says that the primary was deleted while its pass ran.
	ErrGone = report.WaitForEvent("the primary is being deleted")
	// ErrOutdated says that the primary is no longer what its pass ran for.
	ErrOutdated error = &report.Wait{Reason: "the primary has changed"}
)

// confirmings keeps the rule that a cache may start a write, but never a loss. What can lose
// something is preceded by a live read of the primary, which must begin after all that the
// act is based on. A counter orders those moments, so that one read can serve many acts.
type confirmings struct {
	moments, actedAt atomic.Int64
	confirmedAt      int64 // guarded by requesting, as is
	confirmErr       error
	gone, outdated   atomic.Bool // by a response
}

// Moment is a point in a pass.
type Moment int64

// Now returns a moment that is after all earlier ones.
func (s *Session) Now() Moment { return Moment(s.moments.Add(1)) }

// TimePassed makes the next Confirm read anew, whatever it is for.
func (s *Session) TimePassed() { s.actedAt.Store(s.moments.Add(1)) }

// Stopped says why the pass must write no more, if it must not. It sends no request.
func (s *Session) Stopped() error {
	switch {
	case !s.Cluster.Mode().Writes():
		return nil
	case s.gone.Load() || s.memory.gone.Load() || s.Deleting && s.Orphaned():
		return ErrGone
	case !s.Deleting && s.memory.newestOr(s.Latest()).GetDeletionTimestamp() != nil:
		return ErrGone
	case s.outdated.Load():
		return ErrOutdated
	}
	return nil
}

// Outdated reports whether the pass has read a primary that it did not run for, so that
// the next pass must follow at once.
func (s *Session) Outdated() bool { return s.outdated.Load() && !s.gone.Load() }

// Confirm checks with the API server that the primary is still what the pass ran for,
// unless it has done so since that moment.
func (s *Session) Confirm(since Moment) error {
	s.requesting.Lock()
	defer s.requesting.Unlock()
	if err := s.Stopped(); err != nil || !s.Cluster.Mode().Writes() {
		return err
	}
	if latest := s.Latest(); s.confirmedAt <= max(int64(since), s.actedAt.Load()) || s.confirmErr == nil && s.memory.newestOr(latest) != latest {
		s.confirmedAt = s.moments.Add(1)
		if s.confirmErr = s.refresh(); s.confirmErr == nil && s.beganBehind() {
			s.confirmErr = ErrOutdated
		}
	}
	if s.confirmErr != nil {
		return s.confirmErr
	}
	return s.Stopped()
}

// ConfirmHandover is Confirm for an act that relies on our marks on the primary. Only another
// replica can have changed those unseen, so it sends no request once this one has had a response.
func (s *Session) ConfirmHandover() error {
	s.requesting.Lock() // a response that is being noted may yet stop the pass
	answered := s.memory.answered.Load()
	s.requesting.Unlock()
	if answered {
		return s.Stopped()
	}
	return s.Confirm(s.Now())
}

// Answered reports whether the API server has shown this process the primary, so that no earlier leader's write is unknown.
func (s *Session) Answered() bool { return s.memory.answered.Load() }

// beganBehind reports whether the caller's copy of the primary was out of date from the start.
func (s *Session) beganBehind() bool {
	if s.viewed == s.first.object.GetResourceVersion() {
		return false // it may differ all the same, by defaults that the caller has filled in
	}
	first, err := s.fingerprintOf(s.first.object)
	return err != nil || first != s.Fingerprint
}

// refresh reads the primary from the API server. If that differs from what the pass
// knew, in more than its status, the pass is outdated. So it is if etcd has been restored.
func (s *Session) refresh() error {
	before := s.Latest()
	live, err := s.read(before)
	if err != nil {
		return err
	}
	s.note(live)
	after := s.Latest()
	if was, is := before.GetResourceVersion(), after.GetResourceVersion(); was != is && (kinds.Newer(was, is) || !s.same(before, after)) {
		s.outdated.Store(true)
	}
	return nil
}

// read returns the primary as it is now. That outranks all that was known, whatever its version.
func (s *Session) read(before client.Object) (client.Object, error) {
	before = s.memory.newestOr(before)
	live := s.Prototype.DeepCopyObject().(client.Object)
	err := s.Cluster.Live().Get(s.ctx, client.ObjectKeyFromObject(before), live)
	if apierrors.IsNotFound(err) || err == nil && live.GetUID() != before.GetUID() {
		s.gone.Store(true)
		return nil, ErrGone
	} else if err != nil {
		return nil, fmt.Errorf("reading the primary: %w", err)
	}
	if kinds.Newer(before.GetResourceVersion(), live.GetResourceVersion()) {
		s.memory.rewind(s.given)
	}
	return live, nil
}

// same reports whether a pass for one version of the primary is right for another.
func (s *Session) same(a, b client.Object) bool {
	printA, errA := s.fingerprintOf(a)
	printB, errB := s.fingerprintOf(b)
	return errA == nil && errB == nil && printA == printB && s.stateText(a) == s.stateText(b) &&
		(!s.Deleting || s.HasFinalizer(a) == s.HasFinalizer(b))
}
