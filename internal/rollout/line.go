// Package rollout hands out the slots of one operator's rollout. It knows of a primary
// only its key and its place, and neither reads nor writes one.
package rollout

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/kinds"
)

const (
	// One cause wakes many primaries in no order. So the first slot is given only
	// when none has joined the line for this long, or the line is mostGathering old.
	gathering     = time.Second
	mostGathering = 10 * gathering
)

// Place orders the line: a higher rank first, then those that are ready, then by name.
type Place struct {
	Key   client.ObjectKey
	Rank  int
	Ready bool
}

func compare(a, b Place) int {
	unready := func(p Place) int {
		if p.Ready {
			return 0
		}
		return 1
	}
	return cmp.Or(cmp.Compare(b.Rank, a.Rank), unready(a)-unready(b), kinds.CompareKeys(a.Key, b.Key))
}

// Line gives a slot only while fewer than AtOnce primaries have one, and only to the first in line.
//
// What is stored on the primaries is the truth. A primary counts from the moment that a slot is
// given to it or seen on it, until a pass of its own has found that it has none, or it has gone.
type Line struct {
	AtOnce int
	// Holders reads from the API server which primaries have a slot, with the version of each.
	Holders func(ctx context.Context, asker client.ObjectKey) (map[client.ObjectKey]string, error)
	// Wake asks for a pass. It is nil if nothing is watched; Holders is then read for each slot.
	Wake func(client.ObjectKey)

	counting sync.Mutex // is held while Holders is read, and guards counted
	counted  bool

	mu      sync.Mutex
	holders map[client.ObjectKey]string // the version that has shown the slot; empty until one has
	line    []Place                     // in order: those that wait, and those that have had no pass yet
	entries map[client.ObjectKey]*entry // of those
	waiting int
	began   time.Time   // when the first of those that wait has joined
	timer   *time.Timer // runs while the line is gathering
}

type entry struct {
	Place
	waits bool
}

// Seen notes a version of a primary that a watch has delivered. isNew says that it has had no pass.
func (l *Line) Seen(at Place, version string, holds, isNew bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	seenIn, counts := l.holders[at.Key]
	switch e := l.entries[at.Key]; {
	case holds && !kinds.Newer(seenIn, version):
		l.hold(at.Key, version)
	case !counts && (isNew || e != nil):
		l.put(at, e != nil && e.waits)
	}
}

// Ask gives a slot, or else a place in the line, to a primary on which none is stored.
func (l *Line) Ask(ctx context.Context, at Place) (given bool, _ error) {
	if !l.join(at) && l.Wake != nil {
		return false, nil
	}
	l.counting.Lock()
	defer l.counting.Unlock()
	if !l.counted {
		// A cache may not show the last slot that an earlier leader gave.
		l.forgetUnwatched()
		holders, err := l.Holders(ctx, at.Key)
		if err != nil {
			return false, err
		}
		l.counted = l.Wake != nil
		l.recount(holders)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if given = l.isNext(at.Key); given {
		l.hold(at.Key, "")
	}
	return given, nil
}

// MustCount reports whether a slot seems to be free, but Holders has yet to confirm that.
func (l *Line) MustCount() bool {
	l.counting.Lock()
	defer l.counting.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	return !l.counted && l.Wake != nil && len(l.holders) < l.AtOnce
}

func (l *Line) join(at Place) (next bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, counts := l.holders[at.Key]; counts {
		return false // until its pass has shown that it has none
	}
	if e := l.entries[at.Key]; (e == nil || !e.waits) && l.Wake != nil {
		l.gather()
	}
	l.put(at, true)
	return l.isNext(at.Key)
}

func (l *Line) gather() {
	switch {
	case l.waiting == 0:
		if l.timer != nil {
			l.timer.Stop()
		}
		var timer *time.Timer
		timer = time.AfterFunc(gathering, func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			if l.timer == timer {
				l.timer = nil
				l.callNext()
			}
		})
		l.began, l.timer = time.Now(), timer
	case l.timer != nil && time.Since(l.began) < mostGathering:
		l.timer.Reset(gathering)
	}
}

// forgetUnwatched drops the slots that Holders is about to show, if no event would say that they have gone.
func (l *Line) forgetUnwatched() {
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.holders, func(_ client.ObjectKey, version string) bool { return l.Wake == nil && version != "" })
}

func (l *Line) recount(holders map[client.ObjectKey]string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for key, version := range holders {
		if l.hold(key, version); l.Wake != nil {
			l.Wake(key) // it may have given the slot up meanwhile
		}
	}
}

// Doubts reports whether the primary counts as having a slot that this version of it cannot know of.
// It must then be read live before [Line.Passed] is told that it has none.
func (l *Line) Doubts(key client.ObjectKey, version string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	seenIn, counts := l.holders[key]
	return counts && (seenIn == "" || kinds.Newer(seenIn, version))
}

// Passed notes whether a pass has left a slot on the primary, and whether that still waits for one.
func (l *Line) Passed(at Place, version string, holds, waits bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch _, counts := l.holders[at.Key]; {
	case holds:
		l.hold(at.Key, version)
	case !waits:
		l.leave(at.Key)
	case counts:
		delete(l.holders, at.Key)
		l.put(at, true)
		l.callNext()
	}
}

// Forget frees the slot and the place of a primary that has gone, or is no longer served.
func (l *Line) Forget(key client.ObjectKey) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.leave(key)
}

func (l *Line) leave(key client.ObjectKey) {
	if _, holds := l.holders[key]; holds || l.entries[key] != nil {
		delete(l.holders, key)
		l.remove(key)
		l.callNext()
	}
}

func (l *Line) hold(key client.ObjectKey, version string) {
	if l.holders == nil {
		l.holders = map[client.ObjectKey]string{}
	}
	l.holders[key] = version
	l.remove(key)
}

func (l *Line) put(at Place, waits bool) {
	old := l.entries[at.Key]
	if old != nil && *old == (entry{at, waits}) {
		return
	}
	if l.remove(at.Key); l.entries == nil {
		l.entries = map[client.ObjectKey]*entry{}
	}
	i, _ := slices.BinarySearchFunc(l.line, at, compare)
	l.line, l.entries[at.Key] = slices.Insert(l.line, i, at), &entry{at, waits}
	if waits {
		l.waiting++
	}
	if old != nil && old.Place != at {
		l.callNext()
	}
}

func (l *Line) remove(key client.ObjectKey) {
	e := l.entries[key]
	if e == nil {
		return
	}
	i, _ := slices.BinarySearchFunc(l.line, e.Place, compare)
	l.line = slices.Delete(l.line, i, i+1)
	if delete(l.entries, key); e.waits {
		l.waiting--
	}
}

// next returns those for which a slot is free.
func (l *Line) next() []Place {
	if l.timer != nil {
		return nil
	}
	return l.line[:min(len(l.line), max(0, l.AtOnce-len(l.holders)))]
}

func (l *Line) isNext(key client.ObjectKey) bool {
	return slices.ContainsFunc(l.next(), func(at Place) bool { return at.Key == key })
}

func (l *Line) callNext() {
	for _, at := range l.next() {
		if l.Wake != nil && l.entries[at.Key].waits {
			l.Wake(at.Key)
		}
	}
}
