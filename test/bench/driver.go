package main

import (
	"context"
	"fmt"
	"maps"
	"runtime"
	"sync/atomic"
	"time"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/espalier/espalier/workflow"
	"github.com/espalier/espalier/workflow/schedule"
)

// driver calls a contender's Reconcile for each primary in turn. The contender's watches run as
// usual, but its queue leads nowhere, so that no other pass is mixed in.
type driver struct {
	*operator
	reconciler reconcile.Reconciler
	primaries  []reconcile.Request
	// Only Espalier has an interval, and something to forget.
	clock  skippingClock
	forget func()
}

// skippingClock is the real one, but for the time that it has skipped.
type skippingClock struct{ skipped atomic.Int64 }

func (c *skippingClock) Now() time.Time                  { return time.Now().Add(time.Duration(c.skipped.Load())) }
func (c *skippingClock) Since(t time.Time) time.Duration { return c.Now().Sub(t) }

const interval = time.Minute

func (c *skippingClock) skipInterval() { c.skipped.Add(int64(2 * interval)) }

// passes measures each kind of pass, in a process that has run none yet.
func (o *operator) passes(ctx context.Context) (figures, error) {
	d := &driver{operator: o}
	for i := range o.Primaries {
		d.primaries = append(d.primaries, reconcile.Request{})
		d.primaries[i].Namespace, d.primaries[i].Name = o.Namespace, appName(i)
	}
	var queued atomic.Int64
	synced := make(chan struct{})
	if err := d.setUp(func(context.Context, reconcile.Request) (reconcile.Result, error) {
		if queued.Add(1) == int64(o.Primaries) {
			close(synced)
		}
		return reconcile.Result{}, nil
	}); err != nil {
		return nil, err
	}
	before := o.read()
	o.start(ctx)
	<-synced
	o.awaitSilence() // It also lets the informers' handlers finish.
	f := o.read().minus(before).each("sync", o.Primaries)

	first := passKind{name: "restart", once: true, beforeRound: func() {}, callsDesired: true}
	if o.Profiles != "" { // One round is too short for a profile.
		first.once, first.beforeRound = false, d.forget
	}
	for _, kind := range []passKind{
		first,
		{name: "unchanged", beforeRound: func() {}},
		{name: "interval", beforeRound: d.clock.skipInterval, callsDesired: true},
	} {
		if err := o.profileCPU(kind.name, func() error {
			measured, err := d.repeat(ctx, kind)
			maps.Copy(f, measured)
			return err
		}); err != nil {
			return nil, err
		}
	}
	f["whole/cpu"] = f["sync/cpu"] + f["restart/cpu"]
	if !o.Contender.isEspalier() {
		return f, nil
	}
	remembering := liveHeap()
	d.forget()
	f["memos/heap"] = (remembering - liveHeap()) / float64(o.Primaries*o.Shape.dependents(o.Size))
	runtime.KeepAlive(d)
	return f, nil
}

func (d *driver) setUp(idle reconcile.Func) error {
	if !d.Contender.isEspalier() {
		p := newPeer(d.Contender, d.mgr.GetClient())
		d.reconciler = p
		return p.control(d.mgr, 1, idle)
	}
	r, err := d.workflow.ForManager(d.mgr, workflow.Clock(&d.clock),
		workflow.Schedule(schedule.Options[*app]{Interval: func(*app) time.Duration { return interval }}),
		workflow.ReapplyEvery(100_000*time.Hour)) // The skipped time must not bring it on.
	if err != nil {
		return err
	}
	d.reconciler, d.forget = r, func() {
		for _, primary := range d.primaries {
			r.Forget(primary.NamespacedName)
		}
	}
	return ctrl.NewControllerManagedBy(d.mgr).Named(manager).WatchesRawSource(r.Source()).Complete(idle)
}

type passKind struct {
	name         measure
	beforeRound  func()
	once         bool // a second round would be of another kind
	callsDesired bool
}

// repeat goes round the primaries until the window has ended. Only a contender that sends
// requests, and so takes milliseconds for a pass, stops in the middle of a round.
func (d *driver) repeat(ctx context.Context, kind passKind) (figures, error) {
	runtime.GC()
	d.desired.Store(0)
	passes, sent := 0, d.requests.Load()
	before, end := d.read(), time.Now().Add(d.Window)
	for passes == 0 || !kind.once && time.Now().Before(end) {
		kind.beforeRound()
		for _, primary := range d.primaries {
			if _, err := d.reconciler.Reconcile(ctx, primary); err != nil {
				return nil, err
			}
			if passes++; d.requests.Load() > sent && time.Now().After(end) {
				break
			}
		}
	}
	f := d.read().minus(before).each(kind.name, passes)
	if calls, want := int(d.desired.Load()), passes*d.Shape.dependents(d.Size); d.Contender.isEspalier() && kind.callsDesired && calls < want {
		return nil, fmt.Errorf("%d %s passes called Desired %d times, and not %d", passes, kind.name, calls, want)
	}
	if f[kind.name+"/requests"] == 0 {
		f[kind.name+"/server"] = 0 // What it spent, it spends when idle.
	}
	f[kind.name+"/requests"] += f[kind.name+"/events"]
	return f, nil
}
