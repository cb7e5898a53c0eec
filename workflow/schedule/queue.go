package schedule

import (
	"context"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// queue is a controller's work queue, with the guarantees in the package comment.
// A worker waits for the limiter and the bucket before it takes a key, so what it
// takes is the most urgent key at the moment its pass starts.
//
// It stands on client-go's queue, which lets us choose the order, rather than on
// controller-runtime's, in which a key keeps the highest priority it was ever
// given, even by a request that is not yet due.
type queue struct {
	// lookup ranks a primary from the cache. It is never called under mu.
	lookup  func(context.Context, reconcile.Request) (priority int, exists bool)
	bucket  *rate.Limiter // nil means no limit
	retries workqueue.TypedRateLimiter[reconcile.Request]
	ctx     context.Context // ends at shutdown
	cancel  context.CancelFunc
	ranked  sync.Once
	limit   prometheus.Gauge

	mu   sync.Mutex
	wake sync.Cond // signalled when a pass may be able to start
	// keys merges repeated keys, keeps back those in a pass, and feeds the
	// workqueue metrics. It calls order, so it is used under mu.
	keys      workqueue.TypedDelayingInterface[reconcile.Request]
	order     order
	limiter   passLimiter
	running   map[reconcile.Request]level     // from which each pass came
	unranked  map[reconcile.Request]time.Time // when last added; nil from the first pass on
	delayed   map[delayKey]*delay
	token     *rate.Reservation // for the next pass
	ticking   bool              // ticker is armed
	lastStart time.Time
	pastEdits bool // a pass has begun while no Changed key waited

	ticker, sweeper, refill *time.Timer
}

var _ priorityqueue.PriorityQueue[reconcile.Request] = (*queue)(nil)

// headStart is how long the first routine pass waits for the Changed ones before
// it to end. A worker that is descheduled with its key in hand would otherwise be
// overtaken by hundreds of quick passes.
const headStart = 4 * tick

type delayKey struct {
	key   reconcile.Request
	level level
}

type delay struct {
	due   time.Time
	timer *time.Timer
}

// start readies a queue whose lookup, bucket and limiter are set.
func (q *queue) start(name string, retries workqueue.TypedRateLimiter[reconcile.Request]) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.wake.L = &q.mu
	q.retries = retries
	q.ctx, q.cancel = context.WithCancel(context.Background())
	q.order.items = map[reconcile.Request]*item{}
	q.order.waits, q.limit = waitsOf(name), concurrencyLimit.WithLabelValues(name)
	q.running = map[reconcile.Request]level{}
	q.unranked = map[reconcile.Request]time.Time{}
	q.delayed = map[delayKey]*delay{}
	q.keys = workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[reconcile.Request]{
		Name:  name,
		Queue: workqueue.NewTypedWithConfig(workqueue.TypedQueueConfig[reconcile.Request]{Name: name, Queue: &q.order}),
	})
	q.sweeper = time.AfterFunc(sweepPeriod, q.sweepUnranked)
}

func (q *queue) AddWithOpts(o priorityqueue.AddOpts, keys ...reconcile.Request) {
	l := levelOf(ptr.Deref(o.Priority, Woken))
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.ShuttingDown() {
		return
	}
	for _, key := range keys {
		after := o.After
		if o.RateLimited {
			if backoff := q.retries.When(key); after == 0 || backoff < after {
				after = backoff
			}
		}
		if after > 0 {
			q.addLater(key, l, after)
		} else {
			q.addNow(key, l, q.keys.Add)
		}
	}
}

func (q *queue) addNow(key reconcile.Request, l level, add func(reconcile.Request)) {
	if q.unranked != nil {
		q.unranked[key] = time.Now()
		return
	}
	q.order.want(key, l)
	add(key)
	q.notify()
}

// addLater keeps the earliest request for each key and level.
func (q *queue) addLater(key reconcile.Request, l level, after time.Duration) {
	id, d := delayKey{key, l}, &delay{due: time.Now().Add(after)}
	if other := q.delayed[id]; other != nil && !d.due.Before(other.due) {
		return
	}
	q.cancelDelay(id)
	q.delayed[id] = d
	d.timer = time.AfterFunc(after, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		if q.delayed[id] == d {
			delete(q.delayed, id)
			// AddAfter adds at once too, and counts in workqueue_retries_total.
			q.addNow(key, l, func(key reconcile.Request) { q.keys.AddAfter(key, 0) })
		}
	})
}

func (q *queue) cancelDelay(id delayKey) {
	if d := q.delayed[id]; d != nil {
		d.timer.Stop()
		delete(q.delayed, id)
	}
}

// GetWithPriority waits until a pass may start. The controller uses the priority
// only for the pass's requeue, so it is always Woken: a primary that keeps
// failing must not stay ahead of edits, nor a retry wait behind routine passes.
func (q *queue) GetWithPriority() (key reconcile.Request, priority int, shutdown bool) {
	q.ranked.Do(q.queueUnranked)
	q.mu.Lock()
	defer q.mu.Unlock()
	for !q.ShuttingDown() {
		if !q.admits() || !q.takeToken() {
			q.wake.Wait()
			continue
		}
		q.order.onlyTop = !q.limiter.admitsAny()
		q.pastEdits = q.pastEdits || q.order.top() != changedLevel
		key, _ = q.keys.Get()
		from := q.order.popped
		q.running[key] = from
		q.limiter.passBegan(from)
		q.lastStart = time.Now()
		for l := range levelCount {
			q.cancelDelay(delayKey{key, l})
		}
		q.notify()
		return key, Woken, false
	}
	return key, Woken, true
}

func (q *queue) admits() bool {
	top := q.order.top()
	if top == routineLevel && !q.pastEdits && len(q.running) > 0 && time.Since(q.lastStart) < headStart {
		return false
	}
	return q.order.Len() > 0 && (q.limiter.admitsAny() || top == changedLevel && q.limiter.admitsEdit())
}

// takeToken reserves one token at a time, so controllers that share a bucket
// take turns, whatever the size of their backlogs.
func (q *queue) takeToken() bool {
	if q.bucket == nil {
		return true
	}
	if q.token == nil {
		q.token = q.bucket.Reserve()
		if wait := q.token.Delay(); wait > 0 {
			q.refill = time.AfterFunc(wait, func() {
				q.mu.Lock()
				defer q.mu.Unlock()
				q.notify()
			})
		}
	}
	if q.token.Delay() > 0 {
		return false
	}
	q.token = nil
	return true
}

// notify follows every change of state. It wakes one worker, who calls it in turn.
func (q *queue) notify() {
	q.limit.Set(float64(q.limiter.limit))
	if q.admits() {
		q.wake.Signal()
	}
	if q.order.Len() > 0 && !q.ticking && !q.ShuttingDown() {
		q.ticking = true
		q.limiter.backlogBegan()
		q.ticker = time.AfterFunc(tick, q.adjustLimit)
	}
}

func (q *queue) adjustLimit() {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.order.Len() == 0 || q.ShuttingDown() {
		q.ticking = false
		return
	}
	if waitsForToken := q.token != nil && q.admits(); !waitsForToken {
		q.limiter.adjust()
	}
	q.ticker.Reset(tick)
	q.notify()
}

func (q *queue) PushedBack() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.limiter.pushedBack()
}

func (q *queue) ServerIsBusy(took time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.limiter.serverIsBusy(took)
}

func (q *queue) Done(key reconcile.Request) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.keys.Done(key)
	q.limiter.passEnded(q.running[key], q.order.Len() > 0)
	delete(q.running, key)
	again := q.order.items[key] != nil
	for l := range levelCount {
		again = again || q.delayed[delayKey{key, l}] != nil
	}
	if !again {
		// After a terminal error the controller neither retries nor forgets.
		q.retries.Forget(key)
	}
	q.notify()
}

// ShutDown starts no further pass, even if keys wait: they are the next leader's.
func (q *queue) ShutDown() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.cancel()
	q.keys.ShutDown()
	for id := range q.delayed {
		q.cancelDelay(id)
	}
	for _, timer := range []*time.Timer{q.ticker, q.sweeper, q.refill} {
		if timer != nil {
			timer.Stop()
		}
	}
	q.wake.Broadcast()
}

// ShutDownWithDrain does not drain, like controller-runtime's own queue. The
// controller itself waits for its passes.
func (q *queue) ShutDownWithDrain() { q.ShutDown() }

func (q *queue) ShuttingDown() bool { return q.ctx.Err() != nil }

func (q *queue) Len() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.unranked) + q.order.Len()
}

func (q *queue) Get() (key reconcile.Request, shutdown bool) {
	key, _, shutdown = q.GetWithPriority()
	return key, shutdown
}

func (q *queue) Add(key reconcile.Request) { q.AddWithOpts(priorityqueue.AddOpts{}, key) }

func (q *queue) AddAfter(key reconcile.Request, after time.Duration) {
	q.AddWithOpts(priorityqueue.AddOpts{After: after}, key)
}

func (q *queue) AddRateLimited(key reconcile.Request) {
	q.AddWithOpts(priorityqueue.AddOpts{RateLimited: true}, key)
}

func (q *queue) Forget(key reconcile.Request) { q.retries.Forget(key) }

func (q *queue) NumRequeues(key reconcile.Request) int { return q.retries.NumRequeues(key) }
