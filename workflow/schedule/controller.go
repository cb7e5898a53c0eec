package schedule

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/espalier/espalier/internal/pushback"
)

const (
	defaultFloor   = 4
	defaultCeiling = 128
	// maxCeiling bounds the goroutines that the controller starts up front.
	maxCeiling = 10_000
)

// Options says how the primaries of type P are scheduled. The zero value is
// usable. The functions are given the cache's own object and must not change it.
type Options[P client.Object] struct {
	// MinConcurrency is how many passes may always run at once. Zero means 4,
	// or MaxConcurrency if that is lower.
	MinConcurrency int
	// MaxConcurrency is how many passes may ever run at once, at most 10,000.
	// Zero means the manager's GroupKindConcurrency or MaxConcurrentReconciles
	// if it has one, otherwise 128, and in any case no less than MinConcurrency.
	MaxConcurrency int
	// Rank gives the priority of each primary that was queued before the
	// controller's first pass. Nil means [Rank].
	Rank func(P) int
	// Backoff spaces the retries of a pass that returns an error. It starts
	// again after a pass that returns none.
	Backoff Backoff
	// Interval gives the time from a successful pass to a [Routine] one, to which
	// [Jitter] is applied. An earlier RequeueAfter wins. Nil, or a result of zero
	// or less, means that only events and requeues start a pass.
	Interval func(P) time.Duration
	// Bucket limits the rate at which passes start: each takes one token.
	// Controllers that share a bucket take turns. Its rate and burst may be
	// changed, but must stay positive. Nil means no limit.
	Bucket *rate.Limiter
}

// Complete builds a scheduled controller for the primary, in place of b's For,
// WithOptions and Complete. The predicates filter the primary's events. For
// other controller options, use [ControllerOptions] and [PrimaryHandler].
func Complete[P client.Object](mgr manager.Manager, b *builder.Builder, primary P, r reconcile.Reconciler, o Options[P], predicates ...predicate.Predicate) error {
	options, err := ControllerOptions(mgr, primary, r, o)
	if err != nil {
		return err
	}
	r, options.Reconciler = options.Reconciler, nil // The builder wants it as an argument.
	// For names the controller and enables Owns, but its handler cannot be replaced.
	never := predicate.NewPredicateFuncs(func(client.Object) bool { return false })
	return b.For(primary, builder.WithPredicates(never)).
		Watches(primary, PrimaryHandler(), builder.WithPredicates(predicates...)).
		WithOptions(options).
		Complete(r)
}

// ControllerOptions returns the options for one call of [controller.New]. The
// controller's requests must name objects of the primary's kind in the manager's
// cache. Reconciler, NewQueue and MaxConcurrentReconciles must stay as they are
// set; the rest may change. The queue that the controller's sources are given is
// a priorityqueue.PriorityQueue.
func ControllerOptions[P client.Object](mgr manager.Manager, primary P, r reconcile.Reconciler, o Options[P]) (controller.Options, error) {
	gvk, err := apiutil.GVKForObject(primary, mgr.GetScheme())
	if err != nil {
		return controller.Options{}, fmt.Errorf("schedule: %w", err)
	}
	shared := mgr.GetControllerOptions()
	if o.MaxConcurrency == 0 {
		configured := cmp.Or(shared.GroupKindConcurrency[gvk.GroupKind().String()], shared.MaxConcurrentReconciles)
		o.MaxConcurrency = max(cmp.Or(max(configured, 0), defaultCeiling), o.MinConcurrency)
	}
	if o.MinConcurrency == 0 {
		o.MinConcurrency = min(defaultFloor, o.MaxConcurrency)
	}
	if o.Rank == nil {
		o.Rank = func(p P) int { return Rank(p) }
	}
	if err := o.validate(r); err != nil {
		return controller.Options{}, fmt.Errorf("schedule %s: %w", gvk.Kind, err)
	}

	s := &scheduled[P]{Options: o, next: r, cache: mgr.GetCache(), empty: primary.DeepCopyObject().(P)}
	s.queue = &queue{
		lookup:  s.rank,
		bucket:  o.Bucket,
		limiter: passLimiter{floor: o.MinConcurrency, ceiling: o.MaxConcurrency, limit: o.MinConcurrency, cpuIsFull: cpuIsFull},
	}
	return controller.Options{
		Reconciler:              s,
		MaxConcurrentReconciles: o.MaxConcurrency,
		EnableWarmup:            new(ptr.Deref(shared.EnableWarmup, true)),
		RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](o.Backoff.Delay(0), o.Backoff.Delay(math.MaxInt)),
		NewQueue: func(name string, retries workqueue.TypedRateLimiter[reconcile.Request]) workqueue.TypedRateLimitingInterface[reconcile.Request] {
			s.queue.start(name, retries)
			return s.queue
		},
	}, nil
}

func (o Options[P]) validate(r reconcile.Reconciler) error {
	switch {
	case r == nil:
		return errors.New("the reconciler is nil")
	case o.MaxConcurrency < 0 || o.MaxConcurrency > maxCeiling:
		return fmt.Errorf("MaxConcurrency is %d; it must be from 1 to %d", o.MaxConcurrency, maxCeiling)
	case o.MinConcurrency < 0 || o.MinConcurrency > o.MaxConcurrency:
		return fmt.Errorf("MinConcurrency is %d; it must be from 1 to MaxConcurrency, which is %d", o.MinConcurrency, o.MaxConcurrency)
	case o.Bucket != nil && o.Bucket.Limit() != rate.Inf && (o.Bucket.Limit() <= 0 || o.Bucket.Burst() < 1):
		return fmt.Errorf("a Bucket of rate %v and burst %d would stop all passes; both must be positive", o.Bucket.Limit(), o.Bucket.Burst())
	}
	return nil
}

// scheduled is the reconciler that stands in front of the author's.
type scheduled[P client.Object] struct {
	Options[P]
	next  reconcile.Reconciler
	queue *queue
	cache client.Reader
	empty P
}

func (s *scheduled[P]) Reconcile(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	result, err := s.next.Reconcile(pushback.Listen(ctx, s.queue), req)
	retryNow := result.Requeue && result.RequeueAfter <= 0 //nolint:staticcheck // Deprecated, but still honoured.
	if err != nil || retryNow || s.Interval == nil {
		return result, err
	}
	primary, err := s.get(ctx, req)
	if err != nil {
		return result, client.IgnoreNotFound(err)
	}
	if interval := Jitter(s.Interval(primary)); interval > 0 && result.RequeueAfter <= 0 {
		return reconcile.Result{RequeueAfter: interval, Priority: new(Routine)}, nil
	} else if interval > 0 && interval < result.RequeueAfter {
		s.queue.AddWithOpts(priorityqueue.AddOpts{After: interval, Priority: new(Routine)}, req)
	}
	return result, nil
}

func (s *scheduled[P]) rank(ctx context.Context, req reconcile.Request) (priority int, exists bool) {
	primary, err := s.get(ctx, req)
	if err != nil {
		return Routine, !apierrors.IsNotFound(err)
	}
	return s.Rank(primary), true
}

func (s *scheduled[P]) get(ctx context.Context, req reconcile.Request) (P, error) {
	primary := s.empty.DeepCopyObject().(P)
	return primary, s.cache.Get(ctx, req.NamespacedName, primary, client.UnsafeDisableDeepCopy)
}
