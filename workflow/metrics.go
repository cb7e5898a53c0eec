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

// No metric has a label for the primary or for an item's key, so their number follows the graph alone.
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
		Name: "espalier_dependents", Help: "Primaries whose last pass left a dependent in a state. In an Each, each item counts.",
	}, []string{"workflow", "dependent", "state"})
	dependentChanges = registry.NewCounterVec(prometheus.CounterOpts{
		Name: "espalier_dependent_writes_total", Help: "Changes that a dependent made.",
	}, []string{"workflow", "dependent", "action"})
	driftRepaired = registry.NewCounterVec(prometheus.CounterOpts{
		Name: "espalier_drift_repaired_total", Help: "Changes that undid someone else's, and all the writes of a fight.",
	}, []string{"workflow", "dependent"})
	rolloutStates = registry.NewGaugeVec(prometheus.GaugeOpts{
		Name: "espalier_rollout_primaries", Help: "Primaries by the reason of their RolloutPending condition.",
	}, []string{"workflow", "reason"})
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
	unready.add(workflow)
	passes := func(result report.Result) prometheus.Counter {
		return passesTotal.WithLabelValues(workflow, string(result))
	}
	return &meter{
		workflow: workflow, ready: passes(report.AllSettled), waiting: passes(report.SomeWaiting), failed: passes(report.SomeFailed),
		inputHits: memoHits.WithLabelValues(workflow, "input"), matchHits: memoHits.WithLabelValues(workflow, "match"),
	}
}

// gauged is one primary's share of the gauges.
type gauged struct {
	mu       sync.Mutex
	graph    *engine.Graph
	states   []report.State // by its node
	standing report.Rollout
	unready  bool
	dropped  bool
}

// observe records a pass, and sums it up. err is the pass's own, about its primary.
func (m *meter) observe(p *pass.Pass, err error, g *gauged) report.Result {
	g.mu.Lock()
	defer g.mu.Unlock()
	result, passes, graph := report.AllSettled, m.ready, p.Engine.Graph
	var inputHits, matchHits int
	for node, o := range p.Engine.Outcomes() {
		switch {
		case o.State == report.Failed:
			result, passes = report.SomeFailed, m.failed
		case !o.Settled() && result == report.AllSettled:
			result, passes = report.SomeWaiting, m.waiting
		}
		if matchHits += o.MatchHits; o.Ran {
			m.observeRun(declaredName(graph, node), o)
		} else if o.State != report.Blocked && !p.Released {
			inputHits++
		}
	}
	passes.Inc()
	m.inputHits.Add(float64(inputHits))
	m.matchHits.Add(float64(matchHits))
	if g.dropped {
		return result
	}
	unready.set(m.workflow, g, err != nil || result != report.AllSettled && !p.Released && !p.Engine.Paused())
	if g.graph != graph {
		m.clear(g)
		g.graph, g.states = graph, make([]report.State, graph.Len())
	}
	for node := range g.states {
		if state := p.Engine.Outcome(node).State; graph.At(node).Role == engine.Dependent {
			if state == report.Absent && graph.LacksItem(node) {
				state = 0 // no pass may follow to take it out
			}
			m.move(declaredName(graph, node), g.states[node], state)
			g.states[node] = state
		}
	}
	m.stand(g, p.Standing())
	return result
}

func declaredName(graph *engine.Graph, node int) string { return graph.At(graph.Declared(node)).Name }

func (m *meter) stand(g *gauged, standing report.Rollout) {
	if g.standing != standing && g.standing != "" {
		rolloutStates.WithLabelValues(m.workflow, string(g.standing)).Dec()
	}
	if g.standing != standing && standing != "" {
		rolloutStates.WithLabelValues(m.workflow, string(standing)).Inc()
	}
	g.standing = standing
}

func (m *meter) observeRun(dependent string, o *report.Outcome) {
	dependentDuration.WithLabelValues(m.workflow, dependent).Observe(o.Took.Seconds())
	if o.State == report.Failed {
		dependentErrors.WithLabelValues(m.workflow, dependent).Inc()
	}
	for _, c := range o.Changes {
		dependentChanges.WithLabelValues(m.workflow, dependent, c.Action).Inc()
		if c.Drift != "" || c.Contested {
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

// drop takes a primary that is no longer served out of the gauges.
func (m *meter) drop(g *gauged) {
	g.mu.Lock()
	defer g.mu.Unlock()
	m.clear(g)
	m.stand(g, "")
	unready.set(m.workflow, g, false)
	g.dropped = true
}

func (m *meter) clear(g *gauged) {
	for node, state := range g.states {
		m.move(declaredName(g.graph, node), state, 0)
	}
	g.graph, g.states = nil, nil
}
