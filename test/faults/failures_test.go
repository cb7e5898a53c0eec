package faults_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/test/workload"
)

func TestFault07FailedRequestsConverge(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]error{
		"429":        apierrors.NewTooManyRequests("slow down", 0),
		"500":        apierrors.NewInternalError(errors.New("etcd has no leader")),
		"504":        apierrors.NewTimeoutError("the request took too long", 0),
		"disconnect": proxy.ErrDisconnect,
	} {
		for _, moment := range []string{"before", "after"} {
			t.Run(name+" "+moment+" the server takes it", func(t *testing.T) {
				f := newFixture(t)
				var mu sync.Mutex
				tries := map[string]int{}
				// Every second request of each sort for each object fails, the first included.
				f.Proxy.Intercept(func(r proxy.Request, forward func() int) error {
					// client-go takes a second to repeat a read that was broken off.
					if r.Class != proxy.Counted || !r.IsWrite() && errors.Is(fault, proxy.ErrDisconnect) {
						return nil
					}
					mu.Lock()
					sort := r.Verb + r.Resource + r.Subresource + r.Name
					tries[sort]++
					fails := tries[sort]%2 == 1
					mu.Unlock()
					if !fails {
						return nil
					}
					if moment == "after" {
						forward()
					}
					return fault
				})
				f.start(f.shop())
				f.liveWholeLife()
				if failed := f.Proxy.Requests().Writes().Where(func(r proxy.Request) bool { return r.Code == 0 || r.Code >= 429 }); len(failed) < 10 {
					t.Errorf("only these writes failed:\n%v", failed)
				}
			})
		}
	}
}

func TestFault07RetryAfterIsHonoured(t *testing.T) {
	t.Parallel()
	// client-go itself waits and tries again, ten times. What follows is up to the operator.
	const refusals = 11
	for name, refused := range map[string]func(proxy.Request) bool{
		"a dependent": func(r proxy.Request) bool { return r.Verb == "apply" && r.Name == "a-blue" },
		"status":      isStatusWrite,
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			var tries atomic.Int32
			f.Proxy.Intercept(func(r proxy.Request, _ func() int) error {
				if refused(r) && tries.Add(1) <= refusals {
					return apierrors.NewTooManyRequests("slow down", 1)
				}
				return nil
			})
			f.start(f.shop())
			f.Create(f.app)
			f.awaitWhole()
			sent := f.Proxy.Requests().Where(refused)
			for i := range refusals {
				if gap := sent[i+1].Time.Sub(sent[i].Time); gap < time.Second {
					t.Errorf("try %d came %v after an answer with Retry-After: 1", i+2, gap)
				}
			}
		})
	}
}

// killAfter kills the operator right after each write for which fatal is true, before it
// hears the answer. Writes are numbered from 1, those outside Kubernetes included.
func (f *fixture) killAfter(fatal func(write int) bool) (counts func() (writes, kills int)) {
	var oneAtATime sync.Mutex
	var writes, kills int
	count := func() {
		if writes++; fatal(writes) {
			kills++
			f.kill()
		}
	}
	f.afterOutsideWrite = func(string) {
		oneAtATime.Lock()
		defer oneAtATime.Unlock()
		count()
	}
	f.Proxy.Intercept(func(r proxy.Request, forward func() int) error {
		if r.IsWrite() {
			oneAtATime.Lock()
			defer oneAtATime.Unlock()
			if forward() != 0 {
				count()
			}
		}
		return nil
	})
	return func() (int, int) {
		oneAtATime.Lock()
		defer oneAtATime.Unlock()
		return writes, kills
	}
}

// changes counts the writes that were taken, in Kubernetes and outside, status aside.
func (f *fixture) changes() int {
	taken := f.Proxy.Requests().Writes().Where(func(r proxy.Request) bool { return r.Subresource == "" && r.Code < http.StatusMultipleChoices })
	return len(taken) + len(f.outsideWrites(""))
}

func TestFault08KillAfterAnyWriteLeaksNothing(t *testing.T) {
	t.Parallel()
	var total, changes int
	t.Run("no kill", func(t *testing.T) {
		f := fixtureOn(t, shared.Get(t))
		counts := f.killAfter(func(int) bool { return false })
		f.start(f.shop())
		f.liveWholeLife()
		total, _ = counts()
		changes = f.changes()
	})
	for fatal := 1; fatal <= total; fatal++ {
		t.Run(fmt.Sprintf("write %d", fatal), func(t *testing.T) {
			f := newFixture(t)
			counts := f.killAfter(func(write int) bool { return write == fatal })
			f.start(f.shop())
			f.liveWholeLife()
			// How often status is written, or a write is refused, depends on timing. Only that may end a life before its kill.
			if _, kills := counts(); kills != 1 && f.changes() != changes {
				t.Errorf("it was killed %d times, and made %d changes of %d", kills, f.changes(), changes)
			}
		})
	}
}

// No operator here gets further than one write to Kubernetes, and a Job is among them.
func TestFault08KillAfterEveryWriteLeaksNothing(t *testing.T) {
	f := newFixture(t)
	f.app.Spec.Values["backup"] = "on"
	counts := f.killAfter(func(int) bool { return true })
	f.afterOutsideWrite = nil // a task could never be recorded as complete
	f.start(f.shop())
	f.liveWholeLife()
	if _, kills := counts(); kills < 20 {
		t.Errorf("it was killed only %d times", kills)
	}
	if jobs := f.Proxy.Requests().For("jobs").Where(isCreation); len(jobs) != 2 {
		t.Errorf("want a Job for each of two keys, got:\n%v", jobs)
	}
}

func TestFault09OperatorOutlivesAPIServerRestart(t *testing.T) {
	t.Parallel()
	f := fixtureOn(t, fragile.Take(t))
	f.converge(f.shop())
	assertUntouched := f.guard(f.secret("a-password"), f.role(), f.configMap("a-blue"))
	f.Proxy.Reset()

	f.Must(f.Cluster.RestartAPIServer(t.Context()))
	f.Delete(f.configMap("a-extra"))
	f.awaitWhole()
	assertUntouched("after the restart")
	f.assertNone("writes that nothing called for", func(r proxy.Request) bool { return r.IsWrite() && r.Name != "a-extra" })

	// Again, in the middle of a pass.
	restarted := f.once(func(r proxy.Request) bool { return r.Verb == "apply" }, func(func() int) {
		f.check(f.Cluster.RestartAPIServer(t.Context()))
	})
	f.editSpec(secondSpec)
	f.await("an apply", restarted)
	f.awaitWhole()
	f.Delete(f.app)
	f.awaitNothingLeft()
}

func TestFault19ExternalCreatedJustBeforeDeathIsFound(t *testing.T) {
	t.Parallel()
	setBucket := func(value string) func(*fixture) {
		return func(f *fixture) { f.editSpec(func(spec *workload.AppSpec) { spec.Values["bucket"] = value }) }
	}
	for name, test := range map[string]struct {
		meanwhile func(*fixture)
		done      func(*fixture, context.Context) error
		want      []string
	}{
		"nothing changes":        {func(*fixture) {}, (*fixture).isReady, []string{"create a/east"}},
		"its ID changes":         {setBucket("west"), (*fixture).isReady, []string{"create a/east", "create a/west", "delete a/east"}},
		"it is switched off":     {setBucket(""), (*fixture).isReady, []string{"create a/east", "delete a/east"}},
		"the primary is deleted": {func(f *fixture) { f.Delete(f.app) }, (*fixture).isGone, []string{"create a/east", "delete a/east"}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			var first sync.Once
			f.afterOutsideWrite = func(what string) {
				if strings.HasPrefix(what, "create") {
					first.Do(f.kill)
				}
			}
			f.start(f.shop())
			f.Create(f.app)
			cluster.Eventually(t, "the operator dies", func(context.Context) error {
				if !f.dead.Load() {
					return errors.New("it has created no bucket")
				}
				return nil
			})
			test.meanwhile(f)
			f.await("its successor is done", func(ctx context.Context) error { return test.done(f, ctx) })
			got := slices.DeleteFunc(f.outsideWrites(""), func(what string) bool { return strings.HasPrefix(what, "migrate") })
			if diff := cmp.Diff(test.want, got); diff != "" {
				t.Errorf("changes to buckets (-want +got):\n%s", diff)
			}
		})
	}
}
