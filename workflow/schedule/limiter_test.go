package schedule

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

func TestBlockedPassesRaiseTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := leader(t, options{}, sleeps(time.Second))
		for _, batch := range []string{"a", "b"} {
			before := len(r.order())
			r.add(Woken, numbered(batch, 100)...)
			if n := len(r.order()) - before; n != defaultFloor {
				t.Errorf("%d passes began at once, want the floor", n)
			}
			advance(2 * time.Second)
			if n := len(r.order()) - before; n != 100 {
				t.Errorf("%d of 100 passes have begun", n)
			}
			advance(time.Minute)
		}
	})
}

func TestShortWaitsRaiseTheLimitToItsCeiling(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := leader(t, options{MaxConcurrency: 32}, sleeps(20*ms))
		r.add(Woken, numbered("p", 3000)...)
		if peak := r.peakOver(3 * time.Second); peak != 29 {
			t.Errorf("%d passes at once, want all 32 workers but the 3 for edits", peak)
		}
		if left := r.queue.Len(); left > 0 { // The floor alone would need 15 s.
			t.Errorf("%d passes still wait", left)
		}
	})
}

func TestEditsMayTakeEveryWorker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := leader(t, options{}, sleeps(time.Minute))
		r.add(Changed, numbered("p", 200)...)
		if peak := r.peakOver(5 * time.Second); peak != defaultCeiling {
			t.Errorf("%d passes at once, want the ceiling", peak)
		}
	})
}

func TestAFullCPUKeepsTheLimitAtItsFloor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := leader(t, options{}, sleeps(300*ms))
		r.cpuFull.Store(true)
		r.add(Woken, numbered("p", 4000)...)
		if peak := r.peakOver(2 * time.Second); peak != defaultFloor {
			t.Errorf("%d passes at once, want the floor", peak)
		}
		r.cpuFull.Store(false)
		if peak := r.peakOver(3 * time.Second); peak != defaultCeiling-reservedOf(defaultCeiling) {
			t.Errorf("%d passes at once with a free CPU, want every shared worker", peak)
		}
		r.cpuFull.Store(true)
		advance(2 * time.Second)
		if peak := r.peakOver(time.Second); peak != defaultFloor {
			t.Errorf("%d passes at once with a full CPU again, want the floor", peak)
		}
	})
}

func TestBurstsOfCPUDoNotKeepTheLimitDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int64
		r := leader(t, options{}, func(context.Context, string) (reconcile.Result, error) {
			time.Sleep(500*ms + time.Duration(calls.Add(1)%10)*100*ms) // They end at all times.
			return reconcile.Result{RequeueAfter: ms}, nil
		})
		r.add(Woken, numbered("p", 200)...)
		for range 30 {
			r.cpuFull.Store(true)
			advance(tick)
			r.cpuFull.Store(false)
			advance(9 * tick)
		}
		if peak := r.peakOver(0); peak < defaultCeiling/2 {
			t.Errorf("%d passes at once, want %d or more", peak, defaultCeiling/2)
		}
	})
}

func TestTheLimitSettlesNearWhatAServerCanTake(t *testing.T) {
	for _, capacity := range []int{2, 16} {
		synctest.Test(t, func(t *testing.T) {
			server := make(chan struct{}, capacity)
			r := leader(t, options{}, func(context.Context, string) (reconcile.Result, error) {
				server <- struct{}{}
				time.Sleep(20 * ms)
				<-server
				return reconcile.Result{}, nil
			})
			r.add(Woken, numbered("p", 5000)...)
			if peak, most := r.peakOver(5*time.Second), 2*max(capacity, defaultFloor); peak < capacity || peak > most {
				t.Errorf("%d passes at once, want %d to %d", peak, capacity, most)
			}
			if done, possible := len(r.order()), capacity*250; done < possible*3/4 {
				t.Errorf("%d passes of a possible %d", done, possible)
			}
		})
	}
}

func TestCPUIsFull(t *testing.T) {
	var stop atomic.Bool
	var busy sync.WaitGroup
	for range 2*runtime.GOMAXPROCS(0) + 2 {
		busy.Go(func() {
			for !stop.Load() {
				runtime.Gosched()
			}
		})
	}
	becomes := func(want bool) {
		for deadline := time.Now().Add(time.Minute); cpuIsFull() != want; time.Sleep(ms) {
			if time.Now().After(deadline) {
				t.Errorf("cpuIsFull never became %t", want)
				return
			}
		}
	}
	becomes(true)
	stop.Store(true)
	busy.Wait()
	becomes(false)
}

// Passes of one length end in waves. The last wave of a wide round must not make the narrow one look as fast.
func TestTrialsAtTheCeilingCostLittle(t *testing.T) {
	const shared, waves = 119, 150
	for _, length := range []time.Duration{130 * ms, 200 * ms, 300 * ms, 700 * ms} {
		synctest.Test(t, func(t *testing.T) {
			r := leader(t, options{}, func(context.Context, string) (reconcile.Result, error) {
				time.Sleep(length)
				return reconcile.Result{RequeueAfter: ms}, nil
			})
			r.add(Woken, numbered("p", 400)...)
			advance(10 * length)
			before := len(r.order())
			advance(waves * length)
			if done, possible := len(r.order())-before, shared*waves; done < possible*4/5 {
				t.Errorf("%d passes of %s, of a possible %d", done, length, possible)
			}
		})
	}
}
