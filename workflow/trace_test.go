package workflow_test

import (
	"testing"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/espalier/espalier/workflow"
)

func TestTracingCostsAnUnchangedPassNoAllocation(t *testing.T) {
	recorder := tracetest.NewSpanRecorder()
	without, with := unchangedAllocations(t, nil), unchangedAllocations(t, nil, workflow.Tracing(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder))))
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
