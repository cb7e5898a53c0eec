package workflow

import (
	"context"
	"errors"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/espalier/espalier/internal/cluster"
	"github.com/espalier/espalier/workflow/schedule"
)

type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]

// Source returns everything that should start a pass: the primaries, their
// dependents, channels and the author's own watches. Pass it to one controller's
// WatchesRawSource, in place of For and Owns.
func (r *Reconciler[P]) Source() source.Source {
	if r.source == nil {
		return source.Func(func(context.Context, queue) error {
			return r.w.named(errors.New("a reconciler from ForClient watches nothing; use ForManager"))
		})
	}
	return r.source
}

// wakeSource feeds a controller's queue.
type wakeSource[P client.Object] struct {
	r       *Reconciler[P]
	cache   cache.Cache
	cluster *cluster.Watcher
	logger  logr.Logger
	own     []source.Source // the author's

	// Start sets these before anything can wake a primary.
	queue     queue
	primaries source.SyncingSource
}

func (s *wakeSource[P]) String() string { return "workflow " + s.r.w.name }

// Start implements source.Source.
func (s *wakeSource[P]) Start(ctx context.Context, q queue) error {
	if s.queue != nil {
		return s.r.w.named(errors.New("its Source can serve one controller only"))
	}
	s.queue = q
	s.cluster.Start(logr.NewContext(ctx, s.logger))
	context.AfterFunc(ctx, s.r.dropAll)
	for name, keys := range s.r.w.wakes {
		go s.relay(ctx, name, keys)
	}
	s.primaries = source.Kind(eachForItself{s.cache}, s.r.w.primary.DeepCopyObject().(client.Object), schedule.PrimaryHandler(), predicate.Predicate(predicate.Funcs{
		CreateFunc: func(e event.CreateEvent) bool {
			s.r.seenInRollout(e.Object, true)
			return s.concerns(e.Object)
		},
		UpdateFunc: s.updated,
		DeleteFunc: func(e event.DeleteEvent) bool {
			s.r.forget(client.ObjectKeyFromObject(e.Object), e.Object)
			return true
		},
	}))
	errs := []error{s.primaries.Start(ctx, q)}
	for _, own := range s.own {
		errs = append(errs, own.Start(ctx, freshQueue{q, &s.r.tracker}))
	}
	return errors.Join(errs...)
}

// eachForItself keeps a source from waiting for the informers of other kinds, after its own has synced.
type eachForItself struct{ cache.Cache }

func (eachForItself) WaitForCacheSync(context.Context) bool { return true }

// WaitForSync implements source.SyncingSource.
func (s *wakeSource[P]) WaitForSync(ctx context.Context) error {
	// The informer's own complaints go to another logger, and the manager's timeout names no cause.
	slow := time.AfterFunc(2*time.Second, func() {
		if err := s.cluster.Check(ctx, s.r.runner.Primaries.GVK); err != nil && ctx.Err() == nil {
			s.logger.Error(err, "The primaries have not been listed yet")
		}
	})
	errs := []error{s.primaries.WaitForSync(ctx)}
	slow.Stop()
	s.cluster.WaitForSync(logr.NewContext(ctx, s.logger))
	for _, own := range s.own {
		if syncing, is := own.(source.SyncingSource); is {
			errs = append(errs, syncing.WaitForSync(ctx))
		}
	}
	return errors.Join(errs...)
}

func (s *wakeSource[P]) concerns(primary client.Object) bool {
	return s.r.w.Selects(primary.(P)) || s.r.runner.Primaries.HasFinalizer(primary)
}

// updated drops the event of a status write, unless someone else has changed our part of it.
func (s *wakeSource[P]) updated(e event.UpdateEvent) bool {
	old, primary := e.ObjectOld, e.ObjectNew
	key := client.ObjectKeyFromObject(primary)
	s.r.seenInRollout(primary, false)
	t := s.r.lookup(key)
	if t == nil && s.r.w.Selects(primary.(P)) && s.r.runner.Primaries.LostState(old, primary) {
		t = s.r.track(key, primary.GetUID()) // before its first pass, or on a standby
	}
	restored := t != nil && s.r.runner.Primaries.Seen(&t.memory.Primary, old, primary)
	if !s.concerns(old) && !s.concerns(primary) {
		return false
	}
	resync := old.GetResourceVersion() == primary.GetResourceVersion()
	primaries, conditions := s.r.runner.Primaries, s.r.w.conditions
	if resync || restored || !primaries.OnlyStatusDiffers(old, primary) {
		return true
	}
	before, after := primaries.Status(old), primaries.Status(primary)
	if conditions.Ready(after) == nil && conditions.Ready(before) != nil {
		return true // that is never our write
	}
	if t != nil && (!conditions.Same(before, after) || s.r.w.hook != nil && primaries.StatusTaken(old, primary)) {
		primaries.StatusChanged(&t.memory.Primary, primary)
	}
	return false
}

func (s *wakeSource[P]) wake(primary client.ObjectKey) {
	s.queue.Add(reconcile.Request{NamespacedName: primary})
}

func (s *wakeSource[P]) wakeSlot(slot cluster.Slot, followed bool) {
	t := s.r.lookup(slot.Primary)
	if t == nil {
		return // it is another replica's, or its own event will bring its first pass
	}
	if followed {
		t.memory.Engine.Invalidate(slot.Dependent)
	}
	s.wake(slot.Primary)
}

func (s *wakeSource[P]) relay(ctx context.Context, dependent string, primaries <-chan client.ObjectKey) {
	for {
		select {
		case <-ctx.Done():
			return
		case primary, open := <-primaries:
			if !open {
				return
			}
			s.wakeSlot(cluster.Slot{Primary: primary, Dependent: dependent}, true)
		}
	}
}

// freshQueue drops a primary's memos before it queues it, since the author's own
// watches stand for inputs that no memo can see.
type freshQueue struct {
	queue
	tracker *tracker
}

func (q freshQueue) Add(req reconcile.Request) {
	if t := q.tracker.lookup(req.NamespacedName); t != nil {
		t.memory.Engine.InvalidateAll(true)
	}
	q.queue.Add(req)
}

func (q freshQueue) AddAfter(req reconcile.Request, d time.Duration) {
	time.AfterFunc(d, func() { q.Add(req) })
}

func (q freshQueue) AddRateLimited(req reconcile.Request) { q.Add(req) }
