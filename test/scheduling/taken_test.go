package scheduling

import (
	"reflect"
	"sync"

	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

type (
	rateLimiter = workqueue.TypedRateLimiter[reconcile.Request]
	workQueue   = workqueue.TypedRateLimitingInterface[reconcile.Request]
)

// recordingManager tells a journal in which order its controller's workers take their keys. That
// is what the queue decides. The order in which they reach Reconcile is the machine's: a worker can
// be descheduled on the way for longer than any head start.
type recordingManager struct {
	ctrl.Manager
	journal *journal
}

// Add wraps a controller's queue. The field is exported, but its type is internal.
func (m *recordingManager) Add(runnable manager.Runnable) error {
	if _, is := runnable.(controller.Controller); is {
		field := reflect.ValueOf(runnable).Elem().FieldByName("NewQueue").Addr().Interface().(*func(string, rateLimiter) workQueue)
		newQueue := *field
		*field = func(name string, retries rateLimiter) workQueue {
			return &recordingQueue{PriorityQueue: newQueue(name, retries).(priorityqueue.PriorityQueue[reconcile.Request]), journal: m.journal}
		}
	}
	return m.Manager.Add(runnable)
}

type recordingQueue struct {
	priorityqueue.PriorityQueue[reconcile.Request]
	journal *journal
	taking  sync.Mutex // makes taking a key and recording it one step
}

func (q *recordingQueue) GetWithPriority() (key reconcile.Request, priority int, shutdown bool) {
	q.taking.Lock()
	defer q.taking.Unlock()
	if key, priority, shutdown = q.PriorityQueue.GetWithPriority(); !shutdown {
		q.journal.take(key.Name)
	}
	return key, priority, shutdown
}

// recording returns the manager on which to build a controller that writes to the journal.
func (w world) recording(mgr ctrl.Manager, j *journal) ctrl.Manager {
	if !w.recordsTaken {
		return mgr
	}
	return &recordingManager{mgr, j}
}
