package schedule

import (
	"maps"
	"slices"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/espalier/espalier/internal/kinds"
)

// sweepPeriod is how long a standby keeps the key of a primary that is gone, at
// least. It far exceeds a failover, so by then a leader has seen the deletion.
const sweepPeriod = 5 * time.Minute

// queueUnranked ranks and queues the keys that came before the first pass.
func (q *queue) queueUnranked() {
	q.mu.Lock()
	unranked := q.unranked
	q.unranked = nil
	q.sweeper.Stop()
	q.mu.Unlock()

	for _, key := range slices.SortedFunc(maps.Keys(unranked), compareKeys) {
		priority, _ := q.lookup(q.ctx, key)
		q.mu.Lock()
		q.order.want(key, levelOf(priority))
		q.keys.Add(key)
		q.mu.Unlock()
	}
}

func compareKeys(a, b reconcile.Request) int {
	return kinds.CompareKeys(a.NamespacedName, b.NamespacedName)
}

// sweepUnranked drops the keys of primaries that are long gone, which would pile up
// on a standby that is never elected.
func (q *queue) sweepUnranked() {
	q.mu.Lock()
	gone := maps.Clone(q.unranked)
	q.mu.Unlock()

	maps.DeleteFunc(gone, func(key reconcile.Request, added time.Time) bool {
		if time.Since(added) < sweepPeriod {
			return true
		}
		_, exists := q.lookup(q.ctx, key)
		return exists
	})

	q.mu.Lock()
	defer q.mu.Unlock()
	for key, added := range gone {
		if q.unranked[key].Equal(added) { // Not added again meanwhile.
			delete(q.unranked, key)
		}
	}
	if q.unranked != nil && !q.ShuttingDown() {
		q.sweeper.Reset(sweepPeriod)
	}
}
