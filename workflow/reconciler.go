package workflow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/espalier/espalier/internal/eventsource"
	"github.com/espalier/espalier/internal/pass"
	"github.com/espalier/espalier/workflow/schedule"
)

// Reconciler runs a workflow's passes against one cluster, and remembers what makes
// the next ones cheap. Passes for different primaries may run at the same time.
type Reconciler[P client.Object] struct {
	w          *Workflow[P]
	engine     *pass.Engine
	schedule   schedule.Options[P]
	primaries  client.Reader
	hasStatus  bool
	meter      *meter
	wasOverdue func(client.Object, string) bool
	reported   func(client.Object) (handled, ready bool)
	recorder   events.EventRecorder // nil without a manager
	source     *wakeSource[P]       // nil without a manager
	roster
}

var errNameless = errors.New("a pass needs a primary with a name")

// ForClient returns a reconciler that needs no manager. Nothing is watched, so each
// pass reads through c, and no Events are sent. c may be a fake client. It should
// not read from a cache; with a manager, use [Workflow.ForManager].
func (w *Workflow[P]) ForClient(c client.Client, options ...SetupOption) (*Reconciler[P], error) {
	r := &Reconciler[P]{w: w, primaries: c}
	s, err := r.init(eventsource.Direct(c), func(client.ObjectKey) {}, options)
	if len(s.watches) > 0 {
		err = errors.Join(err, errors.New("a watch needs a manager"))
	}
	if err != nil {
		return nil, w.named(err)
	}
	return r, nil
}

// ForManager returns a reconciler on the manager's cache, for a controller of the
// author's own. That controller must watch [Reconciler.Source].
func (w *Workflow[P]) ForManager(mgr manager.Manager, options ...SetupOption) (*Reconciler[P], error) {
	r := &Reconciler[P]{w: w, primaries: mgr.GetCache(), recorder: mgr.GetEventRecorder(w.name)}
	r.source = &wakeSource[P]{r: r, cache: mgr.GetCache(), logger: mgr.GetLogger().WithValues("controller", w.name)}
	hub, err := eventsource.Watching(mgr, r.source.wakeSlot)
	if err != nil {
		return nil, w.named(err)
	}
	s, err := r.init(hub, r.source.wake, options)
	if err != nil {
		return nil, w.named(err)
	}
	for _, watch := range s.watches {
		r.source.own = append(r.source.own, watch(mgr.GetCache()))
	}
	return r, nil
}

func (r *Reconciler[P]) init(hub *eventsource.Hub, wake func(client.ObjectKey), options []SetupOption) (s setup, err error) {
	s.schedule = r.schedule
	for _, option := range options {
		if option != nil {
			option(&s)
		}
	}
	var fits bool
	if r.schedule, fits = s.schedule.(schedule.Options[P]); !fits {
		return s, fmt.Errorf("its Schedule is not for a primary of type %s", reflect.TypeFor[P]())
	}
	if s.reapply = cmp.Or(s.reapply, 10*time.Hour); s.reapply < 0 {
		return s, errors.New("its ReapplyEvery is negative")
	}
	if s.clock == nil {
		s.clock = clock.RealClock{}
	}
	r.engine, err = pass.NewEngine(r.w.graph, pass.Settings{
		Managers: r.w.managers(), Primary: r.w.primary, OrderedDeletion: r.w.orderedDeletion, Hub: hub, Wake: wake,
		RetiredKinds: r.w.retired, RetiredNames: r.w.retiredNames, StateCopy: r.w.stateCopy(),
		Clock: s.clock, Backoff: r.schedule.Backoff.Delay, Reapply: func() time.Duration { return schedule.Jitter(s.reapply) },
	})
	if err != nil {
		return s, err
	}
	r.hasStatus = r.w.writesStatus(r.engine.PrimaryKind())
	if !r.hasStatus && r.w.hook != nil {
		return s, fmt.Errorf("it has a Status hook, but status is written only on custom kinds that have one, and not on %s", r.engine.PrimaryKind().Kind)
	}
	if !r.hasStatus && r.w.stateField != nil {
		return s, fmt.Errorf("it has StateInStatus, but status is written only on custom kinds that have one, and not on %s", r.engine.PrimaryKind().Kind)
	}
	r.wasOverdue, r.reported, r.meter = r.w.wasOverdue, r.w.reported, newMeter(r.w.name)
	r.roster.engine, r.dropped = r.engine, func(t *tracked) { r.meter.drop(&t.gauged, r.w.nodes) }
	return s, nil
}

// Reconcile reads the primary and runs a pass. The failures of dependents are logged
// and retried through the result, and are not returned.
func (r *Reconciler[P]) Reconcile(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	primary := r.w.NewPrimary()
	if err := r.primaries.Get(ctx, req.NamespacedName, primary, client.UnsafeDisableDeepCopy); apierrors.IsNotFound(err) {
		r.forget(req.NamespacedName, nil)
		return reconcile.Result{}, nil
	} else if err != nil {
		return reconcile.Result{}, err
	}
	if r.source != nil && primary.GetDeletionTimestamp() != nil && r.alreadyReleased(ctx, req.NamespacedName, primary) {
		return reconcile.Result{}, nil
	}
	_, next, err := r.run(ctx, primary, r.source != nil)
	if err != nil && ctx.Err() != nil && errors.Is(context.Cause(ctx), context.Canceled) {
		return reconcile.Result{}, nil //nolint:nilerr // a shutdown is no failure
	}
	return next, err
}

// alreadyReleased keeps a cached copy that still shows our finalizer from being cleaned
// up twice. A primary is forgotten only after the cache has dropped it.
func (r *Reconciler[P]) alreadyReleased(ctx context.Context, key client.ObjectKey, primary P) bool {
	if t := r.lookup(key); t != nil {
		return t.memory.UID() == primary.GetUID() && t.memory.Released()
	}
	return apierrors.IsNotFound(r.primaries.Get(ctx, key, r.w.NewPrimary(), client.UnsafeDisableDeepCopy))
}

// Run runs a pass for a primary that the caller has read, and writes its status. It
// does not change primary. The caller should come back after the result's RequeueAfter.
//
// It returns an error if ctx ends or the primary cannot be written to. The failures
// of dependents are in the result. A primary outside the [Selector] gives an empty one.
func (r *Reconciler[P]) Run(ctx context.Context, primary P) (Result, error) {
	if isNil(primary) || primary.GetName() == "" {
		return Result{}, r.w.named(errNameless)
	}
	p, next, err := r.run(ctx, primary, false)
	if p == nil {
		return Result{}, err
	}
	result := resultOf(p)
	result.RequeueAfter = next.RequeueAfter
	return result, err
}

// Forget frees what is remembered of a primary that is gone. Only a caller of
// [Reconciler.Run] without a manager needs to.
func (r *Reconciler[P]) Forget(primary client.ObjectKey) { r.forget(primary, nil) }

func (r *Reconciler[P]) run(ctx context.Context, primary P, cached bool) (*pass.Pass, reconcile.Result, error) {
	key := client.ObjectKeyFromObject(primary)
	if !r.w.Selects(primary) && primary.GetDeletionTimestamp() == nil {
		r.forget(key, nil)
		return nil, reconcile.Result{}, nil
	}
	t := r.track(key, primary.GetUID())
	if !t.busy.CompareAndSwap(false, true) {
		return nil, reconcile.Result{}, r.w.named(fmt.Errorf("a pass for %s is already running", key))
	}
	defer func() {
		if t.busy.Store(false); t.forgotten.Load() {
			r.forget(key, primary) // again, for what the pass has added since
		}
	}()

	if pause := t.notBefore.Sub(r.engine.Clock.Now()); pause > 0 && cached {
		return nil, reconcile.Result{RequeueAfter: pause}, nil
	}
	debug := log.FromContext(ctx).V(1)
	debug.Info("Pass begins")
	defer debug.Info("Pass ends")
	tick := r.advanceTick(t, primary)
	p, err := r.engine.Run(ctx, t.memory, pass.Input{Primary: primary, Cached: cached, WasOverdue: r.wasOverdue, Reported: r.reported})
	if p == nil || ctx.Err() != nil {
		t.version = ""
		return p, reconcile.Result{}, err
	}
	err = errors.Join(err, r.report(ctx, t, p, primary))
	r.meter.observe(p, &t.gauged)
	if errors.Is(err, errOutdated) || p.Outdated() {
		return p, reconcile.Result{RequeueAfter: time.Nanosecond}, nil
	} else if err != nil {
		if seconds, asked := apierrors.SuggestsClientDelay(err); asked {
			t.notBefore = r.engine.Clock.Now().Add(time.Duration(seconds) * time.Second)
		}
		return p, reconcile.Result{}, err
	}

	after, routine := p.NextWake()
	if tick > 0 && !p.Terminating() && (after == 0 || tick < after) {
		after, routine = tick, routine || after == 0 // a retry that is due later must not wait behind routine passes
	}
	if routine {
		return p, reconcile.Result{RequeueAfter: after, Priority: new(schedule.Routine)}, nil
	}
	return p, reconcile.Result{RequeueAfter: after}, nil
}

// advanceTick drops the memos if the interval has ended, and returns the time
// until it next does. Passes in between do not postpone it.
func (r *Reconciler[P]) advanceTick(t *tracked, primary P) time.Duration {
	if r.schedule.Interval == nil {
		return 0
	}
	now, interval := r.engine.Clock.Now(), r.schedule.Interval(primary)
	if interval <= 0 {
		t.tick = time.Time{}
		return 0
	}
	ended := !t.tick.IsZero() && !now.Before(t.tick)
	if ended {
		t.memory.InvalidateAll(false)
	}
	if shortened := t.tick.Sub(now) > interval+interval/10; ended || shortened || t.tick.IsZero() {
		t.tick = now.Add(schedule.Jitter(interval))
	}
	return t.tick.Sub(now)
}
