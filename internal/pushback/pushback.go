// Package pushback tells whoever has sent a request that the API server is overloaded.
package pushback

import (
	"context"
	"net/http"
	"net/url"
	"time"

	clientmetrics "k8s.io/client-go/tools/metrics"
	_ "sigs.k8s.io/controller-runtime/pkg/metrics" // Its init must come before ours.
)

// A busy server queues requests long before it refuses any, and a Lease's renewal
// that waits behind them is given up after half its RenewDeadline.
const (
	// busyRequest is the time from which a request explains why no pass ends.
	busyRequest = 250 * time.Millisecond
	// SlowRequest is the time from which a request counts as pushed back.
	SlowRequest = 2 * time.Second
)

// client-go retries a 429 unseen by its caller, and the transport of a built
// manager cannot be wrapped without a race. But every client reports each request
// to these hooks, with its context. client-go's Register sets them once
// only, and controller-runtime's init has called it, so chaining here is final.
func init() {
	clientmetrics.RequestResult = attempts{clientmetrics.RequestResult}
	clientmetrics.RequestLatency = durations{clientmetrics.RequestLatency}
}

// Listener hears of the requests that are sent with a context. Its methods may be called concurrently.
type Listener interface {
	PushedBack()
	// ServerIsBusy is for a request that was slow, but not as slow as that.
	ServerIsBusy(took time.Duration)
}

type key struct{}

type listeners struct {
	Listener
	outer *listeners
}

func listenersOf(ctx context.Context) *listeners {
	first, _ := ctx.Value(key{}).(*listeners)
	return first
}

// Listen adds a listener to those of a context.
func Listen(ctx context.Context, l Listener) context.Context {
	return context.WithValue(ctx, key{}, &listeners{l, listenersOf(ctx)})
}

// attempts hears of every attempt. It leaves out a POST, since the hook is not
// told the path, and a disruption budget answers an eviction with a 429 however
// idle the server. A POST that is retried twice is slow, and counts as that.
type attempts struct{ next clientmetrics.ResultMetric }

func (a attempts) Increment(ctx context.Context, code, method, host string) {
	if code == "429" && method != http.MethodPost {
		for l := listenersOf(ctx); l != nil; l = l.outer {
			l.PushedBack()
		}
	}
	a.next.Increment(ctx, code, method, host)
}

// durations hears of every request once its last attempt has ended.
type durations struct{ next clientmetrics.LatencyMetric }

func (d durations) Observe(ctx context.Context, method string, u url.URL, took time.Duration) {
	for l := listenersOf(ctx); l != nil && took >= busyRequest; l = l.outer {
		if took >= SlowRequest {
			l.PushedBack()
		} else {
			l.ServerIsBusy(took)
		}
	}
	d.next.Observe(ctx, method, u, took)
}
