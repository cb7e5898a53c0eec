package schedule

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type options = Options[*appsv1.Deployment]

// stubManager offers what ControllerOptions asks of a manager.
type stubManager struct {
	manager.Manager
	cache  stubCache
	config config.Controller
}

func (m *stubManager) GetScheme() *runtime.Scheme              { return scheme.Scheme }
func (m *stubManager) GetCache() cache.Cache                   { return &m.cache }
func (m *stubManager) GetControllerOptions() config.Controller { return m.config }

// stubCache holds an unchanged Deployment of every name that is not marked otherwise.
type stubCache struct {
	cache.Cache
	changed, gone sync.Map
}

func (c *stubCache) Get(_ context.Context, key client.ObjectKey, out client.Object, _ ...client.GetOption) error {
	if _, gone := c.gone.Load(key.Name); gone {
		return apierrors.NewNotFound(appsv1.Resource("deployments"), key.Name)
	}
	out.SetName(key.Name)
	if _, changed := c.changed.Load(key.Name); changed {
		out.SetGeneration(1)
	}
	return nil
}

// rig runs controller-runtime's real controller in a synctest bubble, and records its passes.
type rig struct {
	t       *testing.T
	cache   *stubCache
	queue   *queue
	cpuFull atomic.Bool
	elect   func()
	stop    func()

	mu      sync.Mutex
	passes  []pass
	running map[string]bool
	peak    int
}

type pass struct {
	name string
	at   time.Duration // since the rig was made
}

type body func(ctx context.Context, name string) (reconcile.Result, error)

func sleeps(d time.Duration) body {
	return func(context.Context, string) (reconcile.Result, error) {
		time.Sleep(d)
		return reconcile.Result{}, nil
	}
}

// standby returns a rig that is warmed up and not yet elected.
func standby(t *testing.T, o options, do body) *rig {
	mgr, began := &stubManager{}, time.Now()
	r := &rig{t: t, cache: &mgr.cache, running: map[string]bool{}}
	opts, err := ControllerOptions(mgr, &appsv1.Deployment{}, reconcile.Func(func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
		r.mu.Lock()
		if r.running[req.Name] {
			t.Errorf("%s has two passes at once", req.Name)
		}
		r.running[req.Name] = true
		r.peak = max(r.peak, len(r.running))
		r.passes = append(r.passes, pass{req.Name, time.Since(began)})
		r.mu.Unlock()
		defer func() {
			r.mu.Lock()
			defer r.mu.Unlock()
			delete(r.running, req.Name)
		}()
		return do(ctx, req.Name)
	}), o)
	if err != nil {
		t.Fatal(err)
	}
	r.queue = opts.Reconciler.(*scheduled[*appsv1.Deployment]).queue
	r.queue.limiter.cpuIsFull = r.cpuFull.Load
	opts.SkipNameValidation = new(true)
	c, err := controller.NewUnmanaged("test", opts)
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	if err := c.(interface{ Warmup(context.Context) error }).Warmup(ctx); err != nil {
		t.Fatal(err)
	}
	var started sync.WaitGroup
	r.elect = func() {
		started.Go(func() {
			if err := c.Start(ctx); err != nil {
				t.Error(err)
			}
		})
		synctest.Wait()
	}
	r.stop = func() { cancel(); started.Wait() }
	t.Cleanup(r.stop)
	return r
}

func leader(t *testing.T, o options, do body) *rig {
	r := standby(t, o, do)
	r.elect()
	return r
}

func request(name string) reconcile.Request {
	return reconcile.Request{NamespacedName: client.ObjectKey{Name: name}}
}

func numbered(prefix string, n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = fmt.Sprintf("%s%04d", prefix, i)
	}
	return names
}

func (r *rig) add(priority int, names ...string) { r.addAfter(0, priority, names...) }

func (r *rig) addAfter(after time.Duration, priority int, names ...string) {
	var keys []reconcile.Request
	for _, name := range names {
		keys = append(keys, request(name))
	}
	r.queue.AddWithOpts(priorityqueue.AddOpts{After: after, Priority: &priority}, keys...)
	synctest.Wait()
}

func advance(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (r *rig) history() []pass {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.passes)
}

func (r *rig) order() (names []string) {
	for _, p := range r.history() {
		names = append(names, p.name)
	}
	return names
}

// gaps returns the times between one primary's passes.
func (r *rig) gaps(name string) (gaps []time.Duration) {
	own := slices.DeleteFunc(r.history(), func(p pass) bool { return p.name != name })
	for i := 1; i < len(own); i++ {
		gaps = append(gaps, own[i].at-own[i-1].at)
	}
	return gaps
}

// peakOver lets time pass, and returns the most passes that ran at once meanwhile.
func (r *rig) peakOver(d time.Duration) int {
	r.mu.Lock()
	r.peak = len(r.running)
	r.mu.Unlock()
	advance(d)
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.peak
}

// remembered counts what the queue still stores per key.
func (r *rig) remembered(names ...string) int {
	q := r.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	n := len(q.running) + q.limiter.running + q.limiter.edits + len(q.unranked) + len(q.delayed) + len(q.order.items) + q.order.Len()
	for _, name := range names {
		n += q.NumRequeues(request(name))
	}
	return n
}
