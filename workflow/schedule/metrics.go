package schedule

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
)

var (
	queueWait = promauto.With(metrics.Registry).NewHistogramVec(prometheus.HistogramOpts{
		Name: "espalier_queue_wait_seconds", Help: "Time that a primary waited, at its last priority, for its pass to start.",
		Buckets: prometheus.ExponentialBuckets(0.001, 4, 10),
	}, []string{"controller", "priority"})
	concurrencyLimit = promauto.With(metrics.Registry).NewGaugeVec(prometheus.GaugeOpts{
		Name: "espalier_concurrency_limit", Help: "Passes that may run at once.",
	}, []string{"controller"})
)

func waitsOf(controller string) (waits [levelCount]prometheus.Observer) {
	for l, priority := range [levelCount]string{routineLevel: "routine", wokenLevel: "woken", changedLevel: "changed"} {
		waits[l] = queueWait.WithLabelValues(controller, priority)
	}
	return waits
}
