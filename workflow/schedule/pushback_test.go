package schedule

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// late is a status that stands for a 200 after three seconds.
const late = -1

// slowServer answers every request after 200 ms.
type slowServer struct {
	status     atomic.Int32
	retryAfter string
	seats      chan struct{} // nil means any number at once
}

func (s *slowServer) RoundTrip(req *http.Request) (*http.Response, error) {
	if s.seats != nil {
		select {
		case s.seats <- struct{}{}:
			defer func() { <-s.seats }()
		case <-req.Context().Done():
			return nil, req.Context().Err()
		}
	}
	time.Sleep(200 * ms)
	status := int(s.status.Load())
	if status == late {
		time.Sleep(2800 * ms)
		status = http.StatusOK
	}
	return &http.Response{StatusCode: status, Header: http.Header{"Retry-After": {s.retryAfter}}, Body: http.NoBody, Request: req}, nil
}

// send makes one request with client-go's own client, which retries it twice.
func (s *slowServer) send(ctx context.Context, t *testing.T, method string) {
	config := &rest.Config{Host: "server.invalid", QPS: -1, ContentConfig: rest.ContentConfig{NegotiatedSerializer: scheme.Codecs}}
	c, err := rest.UnversionedRESTClientForConfigAndClient(config, &http.Client{Transport: s})
	if err != nil {
		t.Error(err)
		return
	}
	c.Verb(method).MaxRetries(2).Do(ctx)
}

func TestPushBack(t *testing.T) {
	const ceiling, wide = 16, 14 // Two workers are for edits.
	for _, tc := range []struct {
		name, method string
		status       int32
		retryAfter   string
		detached     bool
		want         int
	}{
		{"429 narrows to the floor", "PATCH", 429, "1", false, defaultFloor},
		{"with a long Retry-After too", "PATCH", 429, "8", false, defaultFloor},
		{"and with none", "GET", 429, "", false, defaultFloor},
		{"so does a create that is refused again", "POST", 429, "1", false, defaultFloor},
		{"and a slow answer", "PATCH", late, "", false, defaultFloor},
		{"a refused eviction does not", "POST", 429, "", false, wide},
		{"nor a 500", "PATCH", 500, "", false, wide},
		{"nor a request from outside a pass", "PATCH", 429, "1", true, wide},
	} {
		t.Run(tc.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server := &slowServer{retryAfter: tc.retryAfter}
				server.status.Store(200)
				r := leader(t, options{MaxConcurrency: ceiling}, func(ctx context.Context, _ string) (reconcile.Result, error) {
					if tc.detached {
						ctx = context.Background()
					}
					server.send(ctx, t, tc.method)
					return reconcile.Result{RequeueAfter: ms}, nil
				})
				r.add(Woken, numbered("p", 40)...)
				if peak := r.peakOver(time.Second); peak != wide {
					t.Fatalf("%d passes at once to begin with, want %d", peak, wide)
				}
				server.status.Store(tc.status)
				advance(25 * time.Second)
				if peak := r.peakOver(20 * time.Second); peak != tc.want {
					t.Errorf("%d passes at once, want %d", peak, tc.want)
				}
				server.status.Store(200)
				for before, i := tc.want, 0; i < 60; i++ {
					peak := r.peakOver(tick)
					if peak > before+1 {
						t.Fatalf("%d passes at once, a tick after %d; want single steps", peak, before)
					}
					before = max(before, peak)
				}
				advance(20 * time.Second)
				if peak := r.peakOver(3 * time.Second); peak != wide { // longer than a trial of fewer
					t.Errorf("%d passes at once afterwards, want %d", peak, wide)
				}
			})
		})
	}
}

// A server this slow ends no pass in most ticks, so its passes look blocked.
func TestAQueueingServerStaysQuickEnoughForALease(t *testing.T) {
	for _, tc := range []struct{ requests, priority int }{{1, Changed}, {3, Changed}, {8, Changed}, {1, Woken}, {3, Woken}, {8, Woken}} {
		synctest.Test(t, func(t *testing.T) {
			server := &slowServer{seats: make(chan struct{}, 4)}
			server.status.Store(200)
			r := leader(t, options{}, func(ctx context.Context, _ string) (reconcile.Result, error) {
				for range tc.requests {
					server.send(ctx, t, "PATCH")
				}
				return reconcile.Result{RequeueAfter: ms}, nil
			})
			r.add(tc.priority, numbered("p", 500)...)
			// With WithStandby's timings a renewal gets two attempts, a second apart.
			attempt := func(timeout time.Duration) bool {
				advance(time.Second)
				ctx, cancel := context.WithTimeout(t.Context(), timeout)
				defer cancel()
				server.send(ctx, t, "PUT")
				return ctx.Err() == nil
			}
			for i := range 60 {
				if !attempt(3500*ms) && !attempt(2500*ms) {
					t.Fatalf("renewal %d failed, with %d passes of %d requests at once", i+1, r.peakOver(0), tc.requests)
				}
			}
		})
	}
}
