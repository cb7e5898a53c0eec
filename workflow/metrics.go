package workflow

import (
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/espalier/espalier/internal/engine"
	"github.com/espalier/espalier/internal/pass"
	"github.com/espalier/espalier/internal/report"
)

// No metric has a label for the primary, so their number follows the graph alone.
var (
	registry = promauto.With(metrics.Registry)

	passesTotal = registry.NewCounterVec(prometheus.CounterOpts{
		Name: "espalier_passes_total", Help: "Passes, by whether all dependents were settled, one had failed, or neither.",
	}, []string{"workflow", "result"})
	memoHits = registry.NewCounterVec(prometheus.CounterOpts{
		Name: "espalier_memo_hits_total", Help: "Runs of a dependent (input) and comparisons of an object (match) that a memo saved.",
	}, []string{"workflow", "memo"})
	dependentDuration = registry.NewHistogramVec(prometheus.HistogramOpts{
		Name: "espalier_dependent_duration_seconds", Help: "Time that a dependent took in a pass, unless a memo saved it.",
		Buckets: prometheus.ExponentialBuckets(0.001, 4, 9),
	}, []string{"workflow", "dependent"})
	dependentStates = registry.NewGaugeVec(prometheus.GaugeOpts{
		Name: "espalier_dependents", Help: "Primaries whose last pass left a dependent in a state.",
	}, []string{"workflow", "dependent", "state"})
	dependentChanges = registry.NewCounterVec(prometheus.CounterOpts{
		Name: "espalier_dependent_writes_total", Help: "Changes that a dependent made.",
	}, []string{"workflow", "dependent", "action"})
	driftRepaired = registry.NewCounterVec(prometheus.CounterOpts{
		Name: "espalier_drift_repaired_total", Help: "Changes that undid someone else's.",
	}, []string{"workflow", "dependent"})
	// A reconciler that returned a dependent's error would lose its RequeueAfter, so
	// controller-runtime's own count of errors never sees them.
	dependentErrors = registry.NewCounterVec(prometheus.CounterOpts{
		Name: "espalier_dependent_errors_total", Help: "Runs of a dependent that ended in Failed.",
	}, []string{"workflow", "dependent"})
)

// meter records the metrics of one workflow. What every pass needs is looked up once.
type meter struct {
	workflow               string
	ready, waiting, failed prometheus.Counter
	inputHits, matchHits   prometheus.Counter
}

func newMeter(workflow string) *meter {
	return &meter{
		workflow: workflow, ready: passesTotal.WithLabelValues(workflow, "ready"),
		waiting: passesTotal.WithLabelValues(workflow, "waiting"), failed: passesTotal.WithLabelValues(workflow, "failed"),
		inputHits: memoHits.WithLabelValues(workflow, "input"), matchHits: memoHits.WithLabelValues(workflow, "match"),
	}
}

// gauged is one primary's share of espalier_dependents.
type gauged struct {
	mu      sync.Mutex
	states  []report.State // by dependent
	dropped bool
}

func (m *meter) observe(p *pass.Pass, g *gauged, nodes []pass.Node) {
	g.mu.Lock()
	defer g.mu.Unlock()
	result, i := m.ready, 0
	var inputHits, matchHits int
	for node, o := range p.Engine.Outcomes() {
		switch {
		case o.State == report.Failed:
			result = m.failed
		case !o.Settled() && result == m.ready:
			result = m.waiting
		}
		if matchHits += o.MatchHits; o.Ran {
			m.observeRun(o.Name, o)
		} else if o.State != report.Blocked && !p.Released {
			inputHits++
		}
		if nodes[node].Role == engine.Dependent && !g.dropped {
			if i == len(g.states) {
				g.states = append(g.states, 0)
			}
			m.move(o.Name, g.states[i], o.State)
			g.states[i] = o.State
			i++
		}
	}
	result.Inc()
	m.inputHits.Add(float64(inputHits))
	m.matchHits.Add(float64(matchHits))
}

func (m *meter) observeRun(dependent string, o *report.Outcome) {
	dependentDuration.WithLabelValues(m.workflow, dependent).Observe(o.Took.Seconds())
	if o.State == report.Failed {
		dependentErrors.WithLabelValues(m.workflow, dependent).Inc()
	}
	for _, c := range o.Changes {
		dependentChanges.WithLabelValues(m.workflow, dependent, c.Action).Inc()
		if c.Drift != "" {
			driftRepaired.WithLabelValues(m.workflow, dependent).Inc()
		}
	}
}

func (m *meter) move(dependent string, from, to report.State) {
	if from != to && from != 0 {
		dependentStates.WithLabelValues(m.workflow, dependent, from.String()).Dec()
	}
	if from != to && to != 0 {
		dependentStates.WithLabelValues(m.workflow, dependent, to.String()).Inc()
	}
}

// drop takes a primary that is no longer served out of the gauge.
func (m *meter) drop(g *gauged, nodes []pass.Node) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for i := 0; len(g.states) > 0; i++ {
		if nodes[i].Role == engine.Dependent {
			m.move(nodes[i].Name, g.states[0], 0)
			g.states = g.states[1:]
		}
	}
	g.dropped = true
}
