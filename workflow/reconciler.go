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
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/internal/cluster"
	"github.com/espalier/espalier/internal/pass"
	"github.com/espalier/espalier/internal/primary"
	"github.com/espalier/espalier/internal/report"
	"github.com/espalier/espalier/internal/tracing"
	"github.com/espalier/espalier/workflow/schedule"
)

// Reconciler runs a workflow's passes against one cluster, and remembers what makes
// the next ones cheap. Passes for different primaries may run at the same time.
type Reconciler[P client.Object] struct {
	w         *Workflow[P]
	schedule  schedule.Options[P]
	primaries client.Reader
	meter     *meter
	source    *wakeSource[P] // nil without a manager
	tracker
}

var errNameless = errors.New("a pass needs a primary with a name")

// ForClient returns a reconciler that needs no manager. Nothing is watched, so each
// pass reads through c, and no Events are sent. c may be a fake client. It should
// not read from a cache; with a manager, use [Workflow.ForManager].
func (w *Workflow[P]) ForClient(c client.Client, options ...SetupOption) (*Reconciler[P], error) {
	return w.through(cluster.Through(w.tracer(options).Client(c), cluster.Direct), options)
}

func (w *Workflow[P]) through(c cluster.Cluster, options []SetupOption) (*Reconciler[P], error) {
	r := &Reconciler[P]{w: w, primaries: c.Live()}
	s, err := r.init(c, nil, nil, options)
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
	r := &Reconciler[P]{w: w, primaries: mgr.GetCache()}
	r.source = &wakeSource[P]{r: r, cache: mgr.GetCache(), logger: mgr.GetLogger().WithValues("controller", w.name)}
	var err error
	if r.source.cluster, err = cluster.NewWatcher(w.tracer(options).Cluster(mgr), r.source.wakeSlot); err != nil {
		return nil, w.named(err)
	}
	s, err := r.init(r.source.cluster, r.source.wake, mgr.GetEventRecorder(w.name), options)
	if err != nil {
		return nil, w.named(err)
	}
	for _, watch := range s.watches {
		r.source.own = append(r.source.own, watch(mgr.GetCache()))
	}
	return r, nil
}

func (w *Workflow[P]) tracer(options []SetupOption) *tracing.Tracer {
	return tracing.New(setupOf(options).traces, w.name)
}

func (r *Reconciler[P]) init(c cluster.Cluster, wake func(client.ObjectKey), recorder events.EventRecorder, options []SetupOption) (s setup, err error) {
	if s = setupOf(options); s.schedule == nil {
		s.schedule = r.schedule
	}
	var fits bool
	if r.schedule, fits = s.schedule.(schedule.Options[P]); !fits {
		return s, fmt.Errorf("its Schedule is not for a primary of type %s", reflect.TypeFor[P]())
	}
	if s.reapply = cmp.Or(s.reapply, 10*time.Hour); s.reapply < 0 {
		return s, errors.New("its ReapplyEvery is negative")
	}
	if s.writes = cmp.Or(s.writes, 16); s.writes < 0 {
		return s, errors.New("its MaxConcurrentWrites is negative")
	}
	if s.clock == nil {
		s.clock = clock.RealClock{}
	}
	primaries := primary.Settings{
		Managers: r.w.managers(), Prototype: r.w.primary, Cluster: c, Wake: wake,
		Finalizer: ptr.Deref(r.w.finalizer, ""), PreviousFinalizers: r.w.previousFinalizers,
	}
	if c.Mode() != cluster.Offline { // a rendering starts afresh
		primaries.StateField = ptr.Deref(r.w.stateField, "")
	}
	r.runner, err = pass.NewRunner(&r.w.graph, pass.Settings{
		Primary: primaries, Announcer: report.Announcer{Conditions: r.w.conditions, Recorder: recorder},
		MaxWrites: s.writes, Clock: s.clock, Backoff: r.schedule.Backoff.Delay, Reapply: func() time.Duration { return schedule.Jitter(s.reapply) },
	})
	if err != nil {
		return s, err
	}
	if kind := r.runner.Primaries; !kind.HasStatus && (r.w.hook != nil || r.w.stateField != nil) {
		what := map[bool]string{true: "a Status hook", false: "StateInStatus"}[r.w.hook != nil]
		return s, fmt.Errorf("it has %s, but status is written only on custom kinds that have one, and not on %s", what, kind.GVK.Kind)
	}
	if s.rollout != nil {
		if err := r.initRollout(s.rollout); err != nil {
			return s, err
		}
	}
	r.meter, r.runner.Tracer = newMeter(r.w.name), tracing.New(s.traces, r.w.name)
	r.dropped = func(t *tracked) { r.meter.drop(&t.gauged) }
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
	p, next, err := r.run(ctx, primary, r.source != nil)
	if p != nil {
		p.Engine.Recycle()
	}
	if err != nil && ctx.Err() != nil && errors.Is(context.Cause(ctx), context.Canceled) {
		return reconcile.Result{}, nil //nolint:nilerr // a shutdown is no failure
	}
	return next, err
}

// alreadyReleased keeps a cached copy that still shows our finalizer from being cleaned
// up twice. A primary is forgotten only after the cache has dropped it.
func (r *Reconciler[P]) alreadyReleased(ctx context.Context, key client.ObjectKey, primary P) bool {
	if t := r.lookup(key); t != nil {
		return t.memory.Primary.UID == primary.GetUID() && t.memory.Primary.Released()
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
	result := resultOf(p.Summary())
	result.RequeueAfter = next.RequeueAfter
	for _, e := range p.Sent {
		result.Events = append(result.Events, Event(e))
	}
	return result, err
}

// Forget frees what is remembered of a primary that is gone. Only a caller of
// [Reconciler.Run] without a manager needs to.
func (r *Reconciler[P]) Forget(primary client.ObjectKey) { r.forget(primary, nil) }

func (r *Reconciler[P]) run(ctx context.Context, primary P, cached bool) (_ *pass.Pass, _ reconcile.Result, failure error) {
	key := client.ObjectKeyFromObject(primary)
	if !r.w.Selects(primary) && !r.finishes(primary) {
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

	if pause := t.notBefore.Sub(r.runner.Engine.Clock.Now()); pause > 0 && cached {
		return nil, reconcile.Result{RequeueAfter: pause}, nil
	}
	debug := log.FromContext(ctx).V(1)
	debug.Info("Pass begins")
	defer debug.Info("Pass ends")
	tick := r.advanceTick(t, primary)
	p, err := r.runner.Run(ctx, &t.memory, primary, cached)
	var result report.Result
	if p != nil {
		defer p.Engine.End()
		defer func() { p.EndTrace(result, failure) }()
	}
	if p == nil || ctx.Err() != nil {
		return p, reconcile.Result{}, err
	}
	if err = errors.Join(err, p.Report(r.w.statusHook())); err != nil && ctx.Err() != nil {
		return p, reconcile.Result{}, err
	}
	result = r.meter.observe(p, err, &t.gauged)
	if p.Primary.Outdated() {
		return p, reconcile.Result{RequeueAfter: time.Nanosecond}, nil
	} else if err != nil {
		if seconds, asked := apierrors.SuggestsClientDelay(err); asked {
			t.notBefore = r.runner.Engine.Clock.Now().Add(time.Duration(seconds) * time.Second)
		}
		return p, reconcile.Result{}, err
	}

	after, routine := p.Engine.NextWake()
	if tick > 0 && !p.Primary.Deleting && (after == 0 || tick < after) {
		after, routine = tick, routine || after == 0 // a retry that is due later must not wait behind routine passes
	}
	if routine {
		return p, reconcile.Result{RequeueAfter: after, Priority: new(schedule.Routine)}, nil
	}
	return p, reconcile.Result{RequeueAfter: after}, nil
}

func (w *Workflow[P]) statusHook() pass.Hook {
	if w.hook == nil {
		return nil
	}
	return func(s *pass.Scope, filled client.Object, p *report.Pass) error {
		return w.hook((*dependent.Scope)(s.Handle()), filled.(P), resultOf(p))
	}
}

// advanceTick drops the memos if the interval has ended, and returns the time
// until it next does. Passes in between do not postpone it.
func (r *Reconciler[P]) advanceTick(t *tracked, primary P) time.Duration {
	if r.schedule.Interval == nil {
		return 0
	}
	now, interval := r.runner.Engine.Clock.Now(), r.schedule.Interval(primary)
	if interval <= 0 {
		t.tick = time.Time{}
		return 0
	}
	ended := !t.tick.IsZero() && !now.Before(t.tick)
	if ended {
		t.memory.Engine.InvalidateAll(false)
	}
	if shortened := t.tick.Sub(now) > interval+interval/10; ended || shortened || t.tick.IsZero() {
		t.tick = now.Add(schedule.Jitter(interval))
	}
	return t.tick.Sub(now)
}
