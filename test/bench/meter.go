package main

import (
	"net/http"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
)

// meter reads what this process and the servers have spent. It counts requests in the client's
// transport, since a proxy would take its CPU from those that are measured.
type meter struct {
	servers                  []int
	requests, events, active atomic.Int64
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

const namespaceField = "metadata.namespace"

// count wraps a transport. Discovery and access checks name no namespace, and an informer's
// requests carry the cache's field selector.
func (m *meter) count(next http.RoundTripper) http.RoundTripper {
	return roundTripper(func(r *http.Request) (*http.Response, error) {
		switch {
		case !strings.Contains(r.URL.Path, "/namespaces/"), strings.Contains(r.URL.Path, "/leases"),
			r.Method == http.MethodGet && strings.Contains(r.URL.RawQuery, "fieldSelector="+namespaceField):
			return next.RoundTrip(r)
		case strings.Contains(r.URL.Path, "/events"):
			m.events.Add(1)
		default:
			m.requests.Add(1)
		}
		m.active.Add(1)
		defer m.active.Add(-1)
		return next.RoundTrip(r)
	})
}

// delayBy wraps a transport so that each request takes so much longer.
func delayBy(delay time.Duration) func(http.RoundTripper) http.RoundTripper {
	return func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			time.Sleep(delay)
			return next.RoundTrip(r)
		})
	}
}

// awaitSilence returns once half a second has gone by without a request or an Event.
func (m *meter) awaitSilence() {
	for {
		sent, busy := m.requests.Load()+m.events.Load(), m.active.Load() > 0
		time.Sleep(500 * time.Millisecond)
		if !busy && sent == m.requests.Load()+m.events.Load() {
			return
		}
	}
}

// reading holds running totals, by the second half of a measure's name.
type reading map[measure]float64

func (m *meter) read() reading {
	var server float64
	for _, pid := range m.servers {
		process, err := procfs.NewProc(pid)
		utilruntime.Must(err)
		stat, err := process.Stat()
		utilruntime.Must(err)
		server += stat.CPUTime()
	}
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	var usage syscall.Rusage // of the whole process, the garbage collector included
	utilruntime.Must(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return reading{
		"cpu": time.Duration(usage.Utime.Nano() + usage.Stime.Nano()).Seconds(), "server": server,
		"allocations": float64(memory.Mallocs), "requests": float64(m.requests.Load()), "events": float64(m.events.Load()),
	}
}

func (r reading) minus(earlier reading) reading {
	for what := range r {
		r[what] -= earlier[what]
	}
	return r
}

// each returns the share of one among n, as the figures of that work.
func (r reading) each(work measure, n int) figures {
	f := figures{}
	for what, total := range r {
		f[work+"/"+what] = total / float64(n)
	}
	return f
}

func liveHeap() float64 {
	var memory runtime.MemStats
	runtime.GC()
	runtime.GC() // The first leaves what was in pools.
	runtime.ReadMemStats(&memory)
	return float64(memory.HeapAlloc)
}
