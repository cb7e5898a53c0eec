package objects

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/cluster"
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

func keyAt(obj *client.Object) client.ObjectKey { return client.ObjectKeyFromObject(*obj) }

func compareErrors(a, b error) int { return cmp.Compare(a.Error(), b.Error()) }

// forAll is one round over items, which are in the order of their keys. It returns the error of each,
// or else the one that has ended the round: the kind has gone, or the primary has changed.
func forAll[T any](w *work, name string, items []T, keyOf func(*T) client.ObjectKey, do func(*work, *T) error) (errs []error, ended error) {
	errs = make([]error, len(items))
	if len(items) > 1 && !w.inTurn && w.pass.MaxWrites > 1 {
		r := &round{w: w, name: name}
		defer r.end()
		w.sideBySide(len(items), func(i int) {
			if errs[i] = r.try(keyOf(&items[i]), func() error { return do(w, &items[i]) }); w.ends(errs[i]) {
				w.workers.next = len(items)
			}
		})
	} else {
		r := round{w: w, name: name}
		defer r.end()
		for i := 0; i < len(items) && (i == 0 || !w.ends(errs[i-1])); i++ {
			errs[i] = r.try(keyOf(&items[i]), func() error { return do(w, &items[i]) })
		}
	}
	switch i := slices.IndexFunc(errs, w.ends); {
	case i < 0:
		return errs, nil
	case errors.Is(errs[i], cluster.ErrUnavailable):
		return nil, unavailable(errors.Unwrap(errs[i]), w.Optional, w.result)
	}
	return nil, w.primary.Stopped()
}

func (w *work) ends(err error) bool {
	return err != nil && (errors.Is(err, cluster.ErrUnavailable) || w.primary.Stopped() != nil)
}

// sideBySide calls do for each number below n, and puts what that has reported in order.
func (w *work) sideBySide(n int, do func(i int)) {
	ws := &workers{do: do, end: n, running: 1, window: patience}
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
