package objects

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/cluster"
	"github.com/espalier/espalier/internal/report"
)

const (
	// maxUnanswered is how many requests of a round may go unanswered: in a row, or slowly.
	maxUnanswered = 3
	// slowRequest is the shortest timeout that a webhook can have.
	slowRequest = time.Second
)

// errNotTried stands for an object that a round has passed over. It is never shown.
var errNotTried = errors.New("it has not been tried")

// roundKey names a round of a part from pass to pass.
type roundKey struct {
	part int
	name string
}

// round goes through a part's objects, and stops when the API server or a webhook seems to be down.
//
// The trouble may be with the first objects alone. So if the last pass stopped too, a round tries
// on from where that one gave up. It names only the first failures, which keeps the status still.
type round struct {
	w    *work
	name string

	first         []error // the first failures
	inARow, slows int     // the unanswered requests since the last change, and the slow ones
	changes       int     // how many the work had made at the last failure
	stops         int     // 0 while it runs, 1 while it tries on from an earlier pass's stop, and 2 once it has given up
	past, skip    int     // the objects since the first stop, and how many of those to pass over
}

// try does one object's work, unless the round has stopped.
func (r *round) try(key client.ObjectKey, do func() error) error {
	w := r.w
	if r.stops > 0 {
		if r.past++; r.stops > 1 || r.past <= r.skip {
			if w.stopped == nil {
				slices.SortFunc(r.first, compareErrors)
				w.stopped = fmt.Errorf("%d requests have failed, so the rest wait for the next try: %w", maxUnanswered, report.Summarize(r.first))
			}
			return errNotTried
		}
	}
	began, stops := time.Now(), r.stops
	err := w.about(key, do())
	if !unanswered(err) || r.stops != stops { // it was under way already when the round stopped
		return err
	}
	if r.changes != len(w.result.Changes) {
		r.changes, r.inARow = len(w.result.Changes), 0
	}
	if r.inARow++; time.Since(began) >= slowRequest {
		r.slows++
	}
	if len(r.first) < maxUnanswered {
		r.first = append(r.first, err)
	}
	if max(r.inARow, r.slows) == maxUnanswered {
		r.stop()
	}
	if w.workers != nil {
		w.workers.window = maxUnanswered - max(r.inARow, r.slows)
	}
	return err
}

func (r *round) stop() {
	m, key := r.w.pass.memory, roundKey{r.w.Part, r.name}
	m.mu.Lock()
	defer m.mu.Unlock()
	skip, stoppedBefore := m.stops[key]
	if r.inARow, r.slows, r.stops, r.skip = 0, 0, r.stops+1, skip; !stoppedBefore {
		r.stops++
	}
	m.stops = put(m.stops, key, r.past)
}

// end forgets an earlier stop if there has been none now.
func (r *round) end() {
	if m := r.w.pass.memory; r.stops == 0 {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.stops, roundKey{r.w.Part, r.name})
	}
}

// unanswered reports whether an error says nothing of the object, so that the next would fare no better.
func unanswered(err error) bool {
	if err == nil || report.IsTerminal(err) || report.AsWait(err) != nil {
		return false
	}
	if status, is := errors.AsType[*apierrors.StatusError](err); is {
		return status.Status().Code >= http.StatusInternalServerError || status.Status().Code == http.StatusTooManyRequests
	}
	_, lost := errors.AsType[*url.Error](err)
	return lost || errors.Is(err, context.DeadlineExceeded)
}

// forAll is one round over items, which are in the order of their keys. It returns the error of each,
// or else the one that has ended the round: the kind has gone, or the primary has changed.
func forAll[T any](w *work, name string, items []T, keyOf func(*T) client.ObjectKey, do func(*work, *T) error) (errs []error, ended error) {
	errs = make([]error, len(items))
	if len(items) > 1 && !w.serial && w.pass.MaxWrites > 1 {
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

func keyAt(obj *client.Object) client.ObjectKey { return client.ObjectKeyFromObject(*obj) }

func compareErrors(a, b error) int { return cmp.Compare(a.Error(), b.Error()) }
