package scheduling

import (
	"context"
	"errors"
	"sync"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/workflow/schedule"
)

func (w world) lease() coordinationv1.LeaseSpec {
	w.T.Helper()
	var lease coordinationv1.Lease
	w.Must(w.Client.Get(w.T.Context(), client.ObjectKey{Namespace: w.Namespace, Name: "widgets"}, &lease))
	return lease.Spec
}

// lingering is a pass that outlasts its cancellation, until finish is called.
type lingering struct {
	cancelled, finished chan struct{}
	finish              func()
}

func newLingering() *lingering {
	l := &lingering{cancelled: make(chan struct{}), finished: make(chan struct{})}
	l.finish = sync.OnceFunc(func() { close(l.finished) })
	return l
}

func (l *lingering) run(ctx context.Context) {
	<-ctx.Done()
	close(l.cancelled)
	<-l.finished
}

// assertHandOver stops a leader of two primaries during its first pass.
func (w world) assertHandOver(pass *lingering, stopLeader func(), leader, standby *journal) {
	w.T.Helper()
	holder := *w.lease().HolderIdentity
	go stopLeader()
	<-pass.cancelled
	for range 3 { // Long enough for the standby to have tried again.
		before := w.lease().RenewTime
		w.Await("a renewal", func(context.Context) error {
			if w.lease().RenewTime.Equal(before) {
				return errors.New("none yet")
			}
			return nil
		})
	}
	if now := *w.lease().HolderIdentity; now != holder || len(standby.passes()) > 0 {
		w.T.Fatalf("during the leader's last pass, the Lease went to %q and the standby ran %v", now, standby.passes())
	}

	pass.finish()
	stopLeader()
	if *w.lease().HolderIdentity == holder {
		w.T.Error("the leader left its Lease to expire")
	}
	standby.awaitPasses(2)
	if got := leader.passes(); len(got) != 1 {
		w.T.Errorf("the leader began passes during its shutdown: %v", got)
	}
}

func TestTheLeaseIsReleasedOnlyAfterThePassesHaveEnded(t *testing.T) {
	t.Parallel()
	w, pass := newWorld(t), newLingering()
	defer pass.finish()
	w.create(nil, "a", "b")
	o, err := schedule.WithStandby(w.managerOptions())
	harness.Must(t, err)
	leader := w.start(o, options{MaxConcurrency: 1}, func(ctx context.Context, _ ctrl.Manager, name string) error {
		if name == "a" {
			pass.run(ctx)
		}
		return nil
	})
	leader.awaitPasses(1)
	standby := w.start(o, options{}, idle)
	standby.awaitCached(1, "a", "b")
	w.assertHandOver(pass, leader.Stop, leader.journal, standby.journal)
}

func TestAWorkflowHandsOverOnlyAfterItsPassesHaveEnded(t *testing.T) {
	t.Parallel()
	w, pass := newWorld(t), newLingering()
	defer pass.finish()
	w.createApps("a", "b")
	leader := w.run(plan{elect: true, schedule: appOptions{MaxConcurrency: 1}, probe: func(ctx context.Context, a *app) {
		if a.Name == "a" {
			pass.run(ctx)
		}
	}})
	leader.awaitPasses(1)
	standby := w.run(plan{elect: true})
	standby.awaitCached(2, func(*app) bool { return true })
	w.assertHandOver(pass, leader.Stop, leader.journal, standby.journal)
	w.awaitReady("a", "b")
}
