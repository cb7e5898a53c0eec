package schedule

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/time/rate"
	appsv1 "k8s.io/api/apps/v1"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

func TestBackoffDelay(t *testing.T) {
	for _, tc := range []struct {
		backoff Backoff
		attempt int
		want    time.Duration
	}{
		{Backoff{}, -1, time.Second},
		{Backoff{}, 4, 16 * time.Second},
		{Backoff{}, 5, 30 * time.Second},
		{Backoff{}, math.MaxInt, 30 * time.Second},
		{Backoff{First: -1, Max: -1}, 1, 2 * time.Second},
		{Backoff{First: time.Minute}, 3, time.Minute},
		{Backoff{Max: ms}, 0, ms},
		{Backoff{First: 3, Max: 7}, 1, 6},
		{Backoff{Max: math.MaxInt64}, 34, math.MaxInt64},
	} {
		if got := tc.backoff.Delay(tc.attempt); got != tc.want {
			t.Errorf("%+v.Delay(%d) = %v, want %v", tc.backoff, tc.attempt, got, tc.want)
		}
	}
}

func TestJitter(t *testing.T) {
	for _, d := range []time.Duration{-time.Second, 0, 9} {
		if got := Jitter(d); got != d {
			t.Errorf("Jitter(%v) = %v", d, got)
		}
	}
	seen := map[time.Duration]bool{}
	for range 5000 {
		seen[Jitter(100)] = true
		if got := Jitter(math.MaxInt64); got < math.MaxInt64/10*9 {
			t.Fatalf("Jitter overflowed to %v", got)
		}
	}
	if len(seen) != 21 || !seen[90] || !seen[110] {
		t.Errorf("Jitter(100) gave %v, want all of 90 to 110", seen)
	}
}

func TestErrorsBackOffAndSuccessResets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int32
		r := leader(t, options{}, func(context.Context, string) (reconcile.Result, error) {
			switch calls.Add(1) {
			case 8:
				return reconcile.Result{RequeueAfter: 100 * time.Second}, nil
			case 11:
				return reconcile.Result{}, nil
			}
			return reconcile.Result{}, errors.New("failed")
		})
		r.add(Changed, "a")
		advance(time.Hour)
		var want []time.Duration
		for _, seconds := range []int{1, 2, 4, 8, 16, 30, 30, 100, 1, 2} {
			want = append(want, time.Duration(seconds)*time.Second)
		}
		if diff := cmp.Diff(want, r.gaps("a")); diff != "" {
			t.Error(diff)
		}
	})
}

func TestInterval(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		intervals := map[string]time.Duration{"fast": time.Minute, "slow": 5 * time.Minute, "sooner": time.Hour, "later": time.Minute}
		requeues := map[string]time.Duration{"sooner": time.Minute, "later": time.Hour}
		r := leader(t, options{Interval: func(d *appsv1.Deployment) time.Duration { return intervals[d.Name] }},
			func(_ context.Context, name string) (reconcile.Result, error) {
				return reconcile.Result{RequeueAfter: requeues[name]}, nil
			})
		r.add(Changed, "fast", "slow", "sooner", "later", "none")
		advance(time.Hour)
		for _, name := range []string{"fast", "slow", "later"} {
			gaps, d := r.gaps(name), intervals[name]
			if len(gaps) < 10 || slices.Min(gaps) < d*9/10 || slices.Max(gaps) > d*11/10 || slices.Min(gaps) == slices.Max(gaps) {
				t.Errorf("%s ran at %v, want varied gaps within 10%% of %v", name, gaps, d)
			}
		}
		if gaps := r.gaps("sooner"); !slices.Equal(gaps, slices.Repeat([]time.Duration{time.Minute}, 60)) {
			t.Errorf("sooner ran at %v, want its own RequeueAfter", gaps)
		}
		if gaps := r.gaps("none"); len(gaps) != 0 {
			t.Errorf("none ran again, at %v", gaps)
		}
		r.queue.mu.Lock()
		defer r.queue.mu.Unlock()
		if r.queue.delayed[delayKey{request("fast"), routineLevel}] == nil {
			t.Error("the interval's pass is not routine")
		}
	})
}

func TestControllersShareABucket(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := options{Bucket: rate.NewLimiter(10, 5)}
		big, small := leader(t, o, sleeps(ms)), leader(t, o, sleeps(ms))
		big.add(Routine, numbered("p", 1000)...)
		advance(50 * ms)
		if n := len(big.order()); n != 5 {
			t.Errorf("%d passes at first, want the burst of 5", n)
		}
		small.add(Routine, numbered("p", 60)...)
		advance(10 * time.Second)
		if a, b := len(big.order()), len(small.order()); a != 55 || b != 50 {
			t.Errorf("%d and %d passes after 10 s, want 50 more for each", a, b)
		}
		big.add(Changed, "edit")
		advance(200 * ms)
		if next := big.order()[55]; next != "edit" {
			t.Errorf("the next token went to %s, not to the edit", next)
		}
	})
}
