package objects

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/pushback"
	"github.com/espalier/espalier/internal/report"
)

// workers go through the objects of one round side by side. Only their requests overlap: a worker holds
// the lock except while it waits for the API server, so the rest of this package, and the author's functions, need none.
//
// A worker that is about to wait starts another, if the window allows. So objects that need no request start no goroutine.
type workers struct {
	mu   sync.Mutex
	done sync.WaitGroup
	do   func(i int)

	next, end int
	running   int
	// window begins at the failures that stop a round, so that an outage costs no more than those. It grows with each answer.
	window   int
	panicked any
}

// sideBySide calls do for each number below n, and puts what that has reported in order.
func (w *work) sideBySide(n int, do func(i int)) {
	ws := &workers{do: do, end: n, running: 1, window: maxUnanswered}
	changes, warnings, left := len(w.result.Changes), len(w.result.Warnings), len(w.left)
	w.workers = ws
	ws.work()
	ws.done.Wait()
	w.workers = nil
	slices.SortStableFunc(w.result.Changes[changes:], func(a, b report.Change) int { return kinds.CompareKeys(a.Key, b.Key) })
	slices.SortFunc(w.result.Warnings[warnings:], func(a, b report.Warning) int { return cmp.Compare(a.Message, b.Message) })
	slices.SortFunc(w.left[left:], compareErrors)
	if ws.panicked != nil {
		panic(ws.panicked) // on the goroutine that the engine guards
	}
}

func (ws *workers) work() {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	defer func() {
		if cause := recover(); cause != nil {
			ws.panicked, ws.next = cause, ws.end
		}
		ws.running--
	}()
	for ws.next < ws.end && ws.running <= ws.window {
		ws.next++
		ws.do(ws.next - 1)
	}
}

// request sends what concerns one object. Meanwhile other objects may be worked on.
func (w *work) request(send func(context.Context) error) (err error) {
	ws, limit := w.workers, &w.pass.limit
	if ws == nil && !w.part.copied {
		return send(w.Context)
	}
	if ws != nil {
		if ws.next < ws.end && ws.running < min(ws.window, w.pass.MaxWrites) {
			ws.running++
			ws.done.Go(ws.work)
		}
		ws.mu.Unlock()
		defer func() {
			if ws.mu.Lock(); !unanswered(err) {
				ws.window++
			}
		}()
	}
	limit.take(w.pass.MaxWrites)
	defer limit.giveBack()
	return send(pushback.Listen(w.Context, limit))
}
