package schedule

import (
	"container/list"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// A level is one of the three priorities, as an index.
type level int

const (
	routineLevel level = iota
	wokenLevel
	changedLevel
	levelCount
)

func levelOf(priority int) level {
	switch {
	case priority > Woken:
		return changedLevel
	case priority < Woken:
		return routineLevel
	}
	return wokenLevel
}

// A level whose first key has waited for starvedAfter, and has since been passed over
// maxSkips times, gets the next turn. Ageing wins a share of the turns and not a
// higher priority, or an old backlog would stand in front of every edit.
const (
	starvedAfter = time.Second
	maxSkips     = 4
)

// order decides which waiting key is next. It is the storage of a client-go work
// queue, which calls Push once a key is wanted and not in a pass.
type order struct {
	items  map[reconcile.Request]*item // every key that is wanted
	levels [levelCount]list.List       // of *item, oldest first
	skips  [levelCount]int
	waits  [levelCount]prometheus.Observer

	// The work queue's Get passes nothing to Pop, and only a key back.
	onlyTop bool  // the next Pop is for a reserved worker
	popped  level // of the last Pop
}

type item struct {
	key   reconcile.Request
	level level
	since time.Time     // when it joined its level
	place *list.Element // nil until pushed
}

// want records the level for a key that is about to be added. A level only rises.
func (o *order) want(key reconcile.Request, l level) {
	switch t := o.items[key]; {
	case t == nil:
		o.items[key] = &item{key: key, level: l}
	case l > t.level && t.place == nil:
		t.level = l
	case l > t.level:
		o.levels[t.level].Remove(t.place)
		t.level = l
		o.Push(key)
	}
}

// Touch has nothing to do, since want has moved the key.
func (o *order) Touch(reconcile.Request) {}

func (o *order) Push(key reconcile.Request) {
	t := o.items[key]
	t.since, t.place = time.Now(), o.levels[t.level].PushBack(t)
}

func (o *order) Len() int {
	return o.levels[routineLevel].Len() + o.levels[wokenLevel].Len() + o.levels[changedLevel].Len()
}

// top returns the highest level in which a key waits.
func (o *order) top() level {
	l := changedLevel
	for l > routineLevel && o.levels[l].Len() == 0 {
		l--
	}
	return l
}

func (o *order) Pop() reconcile.Request {
	if o.popped = o.top(); !o.onlyTop {
		o.popped = o.turn()
	}
	waiting := &o.levels[o.popped]
	t := waiting.Remove(waiting.Front()).(*item)
	delete(o.items, t.key)
	o.waits[o.popped].Observe(time.Since(t.since).Seconds())
	return t.key
}

// turn gives a shared worker to a level, and counts those that it passes over.
func (o *order) turn() level {
	top := o.top()
	next := top
	for l := range top {
		if first := o.levels[l].Front(); first == nil || time.Since(first.Value.(*item).since) < starvedAfter {
			o.skips[l] = 0
			continue
		}
		o.skips[l]++
		if o.skips[l] > maxSkips && (next == top || o.skips[l] >= o.skips[next]) {
			next = l
		}
	}
	o.skips[next] = 0
	return next
}
