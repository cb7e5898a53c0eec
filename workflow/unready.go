package workflow

import (
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
)

// A count of unready primaries cannot tell one that is stuck from a busy fleet in which
// others are always on their way. The age of the oldest can.
var unready = &unreadyPrimaries{
	since: map[string]map[*gauged]time.Time{},
	desc: prometheus.NewDesc("espalier_longest_unready_seconds",
		"The longest time for which a primary has now been unready, unless it is paused.", []string{"workflow"}, nil),
}

func init() { metrics.Registry.MustRegister(unready) }

// unreadyPrimaries works the age out for each scrape, since a primary that is stuck may get no further pass.
type unreadyPrimaries struct {
	desc  *prometheus.Desc
	mu    sync.Mutex
	since map[string]map[*gauged]time.Time // by workflow
}

// set says whether a primary is unready. The caller has its lock.
func (u *unreadyPrimaries) set(workflow string, g *gauged, is bool) {
	if g.unready == is {
		return
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if g.unready = is; is {
		u.since[workflow][g] = time.Now()
	} else {
		delete(u.since[workflow], g)
	}
}

func (u *unreadyPrimaries) add(workflow string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.since[workflow] == nil {
		u.since[workflow] = map[*gauged]time.Time{}
	}
}

func (u *unreadyPrimaries) Describe(to chan<- *prometheus.Desc) { to <- u.desc }

func (u *unreadyPrimaries) Collect(to chan<- prometheus.Metric) {
	u.mu.Lock()
	defer u.mu.Unlock()
	now := time.Now()
	for workflow, primaries := range u.since {
		var longest time.Duration
		for _, since := range primaries {
			longest = max(longest, now.Sub(since))
		}
		to <- prometheus.MustNewConstMetric(u.desc, prometheus.GaugeValue, longest.Seconds(), workflow)
	}
}
