package workflow_test

import (
	"math"
	"testing"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/harness"
	v1 "github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
	"github.com/espalier/espalier/workflow/workflowtest"
)

func TestTracingCostsAnUnchangedPassNoAllocation(t *testing.T) {
	allocations := func(options ...workflow.SetupOption) float64 {
		b := workflow.New[*v1.App]("quiet") // with no kinds, since ForClient would list them in each pass
		b.Add("One", &dependent.Value[*v1.App, int]{Compute: func(*dependent.Scope, *v1.App) (int, error) { return 1, nil }})
		c, app := workflowtest.NewFakeClient(v1.NewScheme()), v1.NewApp("shop", "web")
		harness.Must(t, c.Create(t.Context(), app))
		r := orExit(orExit(b.Build()).ForClient(c, options...))
		pass := func() { orExit(r.Run(t.Context(), app)) }
		pass()
		harness.Must(t, c.Get(t.Context(), client.ObjectKeyFromObject(app), app))
		fewest := math.Inf(1) // since the race detector empties pools at random
		for range 50 {
			fewest = min(fewest, testing.AllocsPerRun(1, pass))
		}
		return fewest
	}
	recorder := tracetest.NewSpanRecorder()
	without, with := allocations(), allocations(workflow.Tracing(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder))))
	if t.Logf("%v allocations", without); with != without {
		t.Errorf("with Tracing there are %v", with)
	}
	if spans := recorder.Started(); len(spans) != 3 {
		t.Errorf("there are %d spans; want only the first pass, its dependent and its status", len(spans))
	}
}

func TestTheSpanOfAnItemHasItsKeyOnlyInAnAttribute(t *testing.T) {
	p, b := &pools{}, workflow.New[*testApp]("test")
	p.declare(0)
	p.addTo(b)
	recorder := tracetest.NewSpanRecorder()
	r := rigFor(t, workflow.Tracing(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder))))(b.Build())
	r.give("pools=hot=1").pass()
	names := map[string]string{}
	for _, span := range recorder.Ended() {
		if first := span.Attributes()[0]; first.Key == "espalier.dependent" {
			names[first.Value.AsString()] = span.Name()
		}
	}
	wantEqual(t, "the spans", names, map[string]string{
		"Pools": "converge Pools", "Pools[hot].Config": "converge Pools.Config", "Pools[hot].Nodes": "converge Pools.Nodes",
	})
}
