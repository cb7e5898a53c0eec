package schedule

import (
	"context"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

var priorities = []int{Routine, Woken, Changed}

// Whatever happens, each request is followed by a pass, no pass comes unasked,
// no primary has two at once (the rig checks), the ceiling holds, and nothing stays behind.
func TestQueueInvariants(t *testing.T) {
	for seed := range uint64(60) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				random := rand.New(rand.NewPCG(seed, 0))
				o := options{MinConcurrency: 1 + random.IntN(3)}
				o.MaxConcurrency = o.MinConcurrency + random.IntN(8)
				if seed%3 == 0 {
					o.Bucket = rate.NewLimiter(20, 1+random.IntN(3))
				}
				r, began := standby(t, o, func(ctx context.Context, name string) (reconcile.Result, error) {
					return sleeps(time.Duration(crc32.ChecksumIEEE([]byte(name))%300)*ms)(ctx, name)
				}), time.Now()

				names, asked, lastAsked := numbered("p", 20), map[string]int{}, map[string]int{}
				election := random.IntN(50)
				for step := range 200 {
					if step == election {
						r.elect()
					}
					switch name := names[random.IntN(len(names))]; random.IntN(8) {
					case 0:
						r.queue.PushedBack()
					case 1:
						r.cpuFull.Store(random.IntN(2) == 0)
					case 2, 3:
						advance(time.Duration(random.IntN(400)) * ms)
					default:
						asked[name]++
						lastAsked[name] = len(r.order())
						r.addAfter(time.Duration(random.IntN(2)*random.IntN(2000))*ms, priorities[random.IntN(3)], name)
					}
				}
				advance(time.Minute)

				order := r.order()
				for name, from := range lastAsked {
					if !slices.Contains(order[from:], name) {
						t.Errorf("the last request for %s was lost", name)
					}
				}
				for _, name := range order {
					if asked[name]--; asked[name] < 0 {
						t.Errorf("%s had more passes than requests", name)
					}
				}
				if r.peak > o.MaxConcurrency {
					t.Errorf("%d passes at once, over the ceiling of %d", r.peak, o.MaxConcurrency)
				}
				if n := r.remembered(names...); n != 0 || r.queue.ticking {
					t.Errorf("after %v, %d entries are left and ticking is %t", time.Since(began), n, r.queue.ticking)
				}
			})
		})
	}
}

// Each level is first in, first out. A higher level is overtaken only by one that
// has aged, and one that has aged is passed over at most five times in a row.
func TestOrderInvariants(t *testing.T) {
	type waiter struct {
		key   reconcile.Request
		since time.Time
	}
	for seed := range uint64(60) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			o := &order{items: map[reconcile.Request]*item{}, waits: waitsOf("property")}
			var model [levelCount][]waiter
			var passedOver [levelCount]int
			for step := range 1000 {
				time.Sleep(time.Duration(random.IntN(50)) * ms)
				if random.IntN(5) < 3 || o.Len() == 0 {
					key, l := request(fmt.Sprint(step)), level(min(random.IntN(5), 2))
					o.want(key, l)
					o.Push(key)
					model[l] = append(model[l], waiter{key, time.Now()})
					continue
				}
				got, found := o.Pop(), false
				for l, waiting := range model {
					aged := len(waiting) > 0 && time.Since(waiting[0].since) >= starvedAfter
					switch {
					case len(waiting) > 0 && waiting[0].key == got:
						found, model[l], passedOver[l] = true, waiting[1:], 0
						if !aged && len(slices.Concat(model[l+1:]...)) > 0 {
							t.Fatalf("seed %d: level %d overtook before it had aged", seed, l)
						}
					case aged:
						if passedOver[l]++; passedOver[l] > 5 {
							t.Fatalf("seed %d: level %d was passed over %d times", seed, l, passedOver[l])
						}
					}
				}
				if !found {
					t.Fatalf("seed %d: %v was not first in any level", seed, got)
				}
			}
		})
	}
}
