package schedule

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

const ms = time.Millisecond

var oneAtATime = options{MaxConcurrency: 1}

func TestOrder(t *testing.T) {
	for _, tc := range []struct {
		name string
		add  func(*rig)
		want string
	}{
		{"by priority, then by arrival", func(r *rig) {
			r.add(Routine, "r2", "r1")
			r.add(Woken, "w2", "w1")
			r.add(Changed, "c2", "c1")
		}, "c2 c1 w2 w1 r2 r1"},
		{"other numbers count by their sign", func(r *rig) {
			r.add(-1, "r")
			r.add(Woken, "w")
			r.add(1, "c1")
			r.add(1000, "c2")
		}, "c1 c2 w r"},
		{"a priority rises and never falls", func(r *rig) {
			r.add(Routine, "a", "b")
			r.add(Woken, "w")
			r.add(Changed, "b")
			r.add(Routine, "b", "w")
		}, "b w a"},
		{"a primary in a pass comes again, once", func(r *rig) {
			r.add(Woken, "w")
			r.add(Routine, "first")
			r.add(Changed, "first")
		}, "first w"},
		{"a distant request does not lift a routine one", func(r *rig) {
			r.addAfter(10*time.Hour, Changed, "a")
			r.add(Routine, "a")
			r.add(Woken, "w")
		}, "w a"},
		{"a distant request does not hold back an edit", func(r *rig) {
			r.addAfter(10*time.Hour, Routine, "a")
			r.add(Woken, "w")
			r.add(Changed, "a")
		}, "a w"},
		{"a request lifts its primary once it is due", func(r *rig) {
			r.add(Routine, "a", "b")
			r.addAfter(time.Hour, Woken, "b")
			r.addAfter(5*ms, Woken, "b")
			r.addAfter(time.Minute, Woken, "b")
		}, "b a"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := leader(t, oneAtATime, sleeps(10*ms))
				r.add(Woken, "first")
				tc.add(r)
				advance(time.Second)
				if got := strings.Join(r.order()[1:], " "); got != tc.want {
					t.Errorf("order is %q, want %q", got, tc.want)
				}
				if n := r.remembered(); n != 0 {
					t.Errorf("%d entries are left", n)
				}
			})
		})
	}
}

func TestChangedPrimariesComeFirstAfterElection(t *testing.T) {
	for name, priority := range map[string]int{"restart": Routine, "standby that saw all change": Changed} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r, names := standby(t, options{}, sleeps(ms)), numbered("p", 2000)
				r.add(priority, names...)
				advance(time.Hour)
				for _, name := range names[1990:] {
					r.cache.changed.Store(name, true)
				}
				if n := len(r.order()); n != 0 {
					t.Fatalf("%d passes before the election", n)
				}
				r.elect()
				advance(time.Minute)
				order := r.order()
				for _, name := range names[1990:] {
					if i := slices.Index(order, name); i >= 20 {
						t.Errorf("changed %s had pass %d", name, i+1)
					}
				}
				if !slices.Equal(slices.Sorted(slices.Values(order)), names) {
					t.Errorf("%d passes, want one for each of %d", len(order), len(names))
				}
			})
		})
	}
}

func TestTheFirstChangedPassesGetAHeadStart(t *testing.T) {
	for _, takes := range []time.Duration{10 * ms, time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			r := standby(t, options{}, sleeps(takes))
			r.cache.changed.Store("c", true)
			r.add(Routine, "c", "r")
			r.elect()
			advance(time.Hour)
			r.add(Changed, "c")
			r.add(Routine, "r")
			want := []pass{{"c", 0}, {"r", min(takes, headStart)}, {"c", time.Hour}, {"r", time.Hour}}
			if got := r.history(); !slices.Equal(got, want) {
				t.Errorf("passes are %v, want %v", got, want)
			}
		})
	}
}

func TestAnAgedPassDoesNotEndTheHeadStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := standby(t, options{MinConcurrency: 2, MaxConcurrency: 2}, sleeps(300*ms))
		changed := numbered("c", 14)
		for _, name := range changed {
			r.cache.changed.Store(name, true)
		}
		r.add(Routine, append(changed, "r-aged", "r-next")...)
		r.elect()
		advance(time.Minute)
		began := map[string]time.Duration{}
		for _, p := range r.history() {
			began[p.name] = p.at
		}
		if last := began[changed[13]]; began["r-aged"] >= last || began["r-next"] != last+headStart {
			t.Errorf("passes are %v; want r-aged before the last edit, and r-next %v after it", r.history(), headStart)
		}
	})
}

func TestOwnRank(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ranks := map[string]int{"a": Routine, "b": Woken, "c": Changed}
		r := standby(t, options{MaxConcurrency: 1, Rank: func(d *appsv1.Deployment) int { return ranks[d.Name] }}, sleeps(ms))
		r.cache.gone.Store("gone", true)
		r.add(Changed, "gone", "a", "b", "c")
		r.elect()
		advance(time.Second)
		if diff := cmp.Diff([]string{"c", "b", "a", "gone"}, r.order()); diff != "" {
			t.Error(diff)
		}
	})
}

func TestNothingStarvesUnderSteadyEdits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := leader(t, oneAtATime, sleeps(10*ms))
		r.add(Changed, numbered("c", 1000)...)
		r.add(Woken, numbered("w", 100)...)
		r.add(Routine, numbered("r", 100)...)
		advance(7 * time.Second)
		turns := map[byte]int{}
		for _, p := range r.history() {
			turns[p.name[0]]++
			if p.name[0] != 'c' && p.at < starvedAfter {
				t.Errorf("%s overtook an edit after only %v", p.name, p.at)
			}
		}
		if diff := cmp.Diff(map[byte]int{'c': 501, 'w': 100, 'r': 100}, turns); diff != "" {
			t.Error(diff)
		}
	})
}

func TestAnEditStartsAtOnceDuringAnOldBacklog(t *testing.T) {
	for _, cpuFull := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			r := leader(t, options{}, sleeps(time.Second))
			r.cpuFull.Store(cpuFull)
			r.add(Routine, numbered("r", 2000)...)
			for _, edit := range numbered("c", 8) {
				advance(1333 * ms)
				r.add(Changed, edit)
				if !slices.Contains(r.order(), edit) {
					t.Errorf("with a full CPU %t, %s had to wait", cpuFull, edit)
				}
			}
			if r.queue.Len() == 0 {
				t.Error("the backlog ended too early to show anything")
			}
		})
	}
}

func TestAnEditNeverWaitsForSlowPasses(t *testing.T) {
	for name, tc := range map[string]struct {
		backlog               int
		fullBefore, fullAfter bool
		running               int
	}{
		"retries at the ceiling":              {Woken, false, false, 119},
		"once the limit is below what runs":   {Routine, false, true, 119},
		"when the backlog's turn is long due": {Routine, true, true, defaultFloor},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := leader(t, options{}, func(ctx context.Context, name string) (reconcile.Result, error) {
					if name[0] == 's' {
						<-ctx.Done()
					}
					return reconcile.Result{}, nil
				})
				r.cpuFull.Store(tc.fullBefore)
				r.add(tc.backlog, numbered("slow", 2000)...)
				advance(5 * time.Second)
				r.cpuFull.Store(tc.fullAfter)
				advance(5 * time.Second)
				for _, edit := range numbered("edit", 20) {
					if r.add(Changed, edit); !slices.Contains(r.order(), edit) {
						t.Fatalf("%s had to wait", edit)
					}
				}
				if n := r.peakOver(0); n != tc.running {
					t.Errorf("%d slow passes run, want %d", n, tc.running)
				}
			})
		})
	}
}

func TestTheReservedWorkersStarveNothing(t *testing.T) {
	for _, o := range []options{{}, {MaxConcurrency: 4}, {MaxConcurrency: 8}} {
		for _, hot := range []int{1, 5, 200} {
			synctest.Test(t, func(t *testing.T) {
				r := leader(t, o, func(_ context.Context, name string) (reconcile.Result, error) {
					if time.Sleep(100 * ms); name[0] == 'h' {
						return reconcile.Result{RequeueAfter: 1, Priority: new(Changed)}, nil
					}
					return reconcile.Result{}, nil
				})
				r.add(Changed, numbered("hot", hot)...)
				r.add(Routine, numbered("routine", 20)...)
				advance(5 * time.Second)
				if n := len(slices.DeleteFunc(r.order(), func(name string) bool { return name[0] == 'h' })); n != 20 {
					t.Errorf("with a ceiling of %d and %d primaries always edited, %d of 20 routine passes ran", o.MaxConcurrency, hot, n)
				}
			})
		}
	}
}

func TestARetryIsWoken(t *testing.T) {
	for _, priority := range []int{Changed, Routine} {
		synctest.Test(t, func(t *testing.T) {
			var failed atomic.Bool
			r := leader(t, options{MaxConcurrency: 1, Backoff: Backoff{First: ms}}, func(context.Context, string) (reconcile.Result, error) {
				time.Sleep(10 * ms)
				if !failed.Swap(true) {
					return reconcile.Result{}, errors.New("failed")
				}
				return reconcile.Result{}, nil
			})
			r.add(priority, "a")
			r.add(Routine, "r1", "r2")
			advance(15 * ms)
			r.add(Changed, "c")
			advance(time.Second)
			if diff := cmp.Diff([]string{"a", "r1", "c", "a", "r2"}, r.order()); diff != "" {
				t.Errorf("first queued with %d: %s", priority, diff)
			}
		})
	}
}

func TestNothingIsKeptOfADeletedPrimary(t *testing.T) {
	for name, last := range map[string]error{"success": nil, "terminal error": reconcile.TerminalError(errors.New("gone"))} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var deleted atomic.Bool
				hourly := options{Interval: func(*appsv1.Deployment) time.Duration { return time.Hour }}
				r := leader(t, hourly, func(_ context.Context, name string) (reconcile.Result, error) {
					switch {
					case deleted.Load():
						return reconcile.Result{}, last
					case name == "failing":
						return reconcile.Result{}, errors.New("failed")
					}
					return reconcile.Result{}, nil
				})
				r.add(Changed, "failing", "well")
				advance(time.Minute)
				if r.remembered("failing") == 0 {
					t.Fatal("nothing was stored to begin with")
				}
				deleted.Store(true)
				r.cache.gone.Store("failing", true)
				r.cache.gone.Store("well", true)
				r.add(Changed, "failing", "well")
				if n := r.remembered("failing", "well"); n != 0 {
					t.Errorf("%d entries are left", n)
				}
			})
		})
	}
}

func TestAStandbyForgetsPrimariesThatAreLongGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := standby(t, oneAtATime, sleeps(ms))
		r.cache.gone.Store("long-gone", true)
		r.cache.gone.Store("just-gone", true)
		r.add(Changed, "long-gone", "live")
		advance(3*sweepPeriod - time.Second)
		r.add(Changed, "just-gone")
		advance(time.Minute)
		r.elect()
		advance(time.Second)
		if diff := cmp.Diff([]string{"just-gone", "live"}, r.order()); diff != "" {
			t.Error(diff)
		}
	})
}

func TestShutdownStartsNoPass(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := leader(t, oneAtATime, sleeps(time.Second))
		r.add(Changed, "a", "b")
		r.addAfter(ms, Changed, "c")
		r.stop()
		r.add(Changed, "d")
		advance(time.Hour)
		if diff := cmp.Diff([]string{"a"}, r.order()); diff != "" {
			t.Error(diff)
		}
	})
}

func TestWorkqueueMetricsAreKept(t *testing.T) {
	count := func(metric string) (sum float64) {
		families, err := metrics.Registry.Gather()
		if err != nil {
			t.Fatal(err)
		}
		for _, family := range families {
			if family.GetName() == metric {
				for _, m := range family.GetMetric() {
					sum += m.GetCounter().GetValue()
				}
			}
		}
		return sum
	}
	adds, retries := count("workqueue_adds_total"), count("workqueue_retries_total")
	synctest.Test(t, func(t *testing.T) {
		r := leader(t, options{}, sleeps(ms))
		r.add(Woken, "a", "b")
		r.addAfter(ms, Woken, "c")
		advance(time.Second)
	})
	if adds, retries = count("workqueue_adds_total")-adds, count("workqueue_retries_total")-retries; adds != 3 || retries != 1 {
		t.Errorf("counted %v adds and %v retries, want 3 and 1", adds, retries)
	}
}
