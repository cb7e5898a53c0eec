package workflow_test

import (
	"context"
	"fmt"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/espalier/espalier/dependent"
	v1 "github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
	"github.com/espalier/espalier/workflow/workflowtest"
)

func ExampleTracing() {
	recorder := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder))

	b := workflow.New[*v1.App]("shop")
	b.Add("Licence", &dependent.Value[*v1.App, string]{Compute: func(s *dependent.Scope, app *v1.App) (string, error) {
		ctx, span := provider.Tracer("shop-operator").Start(s.Context(), "fetch the licence")
		defer span.End()
		return fetchLicence(ctx, app)
	}})
	ctx, c, app := context.Background(), workflowtest.NewFakeClient(v1.NewScheme()), v1.NewApp("shop", "web")
	orExit(app, c.Create(ctx, app))
	orExit(orExit(orExit(b.Build()).ForClient(c, workflow.Tracing(provider))).Run(ctx, app))

	names := map[trace.SpanID]string{}
	for _, span := range recorder.Started() {
		names[span.SpanContext().SpanID()] = names[span.Parent().SpanID()] + "/" + span.Name()
		fmt.Println(names[span.SpanContext().SpanID()])
	}
	// Output:
	// /pass shop
	// /pass shop/converge Licence
	// /pass shop/converge Licence/fetch the licence
	// /pass shop/update App/status
}

func fetchLicence(context.Context, *v1.App) (string, error) { return "trial", nil }

func ExampleTracing_manager() {
	var exporter sdktrace.SpanExporter // such as one from otlptracegrpc.New
	mgr := orExit(ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{Scheme: v1.NewScheme()}))
	w := orExit(workflow.FromStruct[*v1.App]("shop", newShop()))

	provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter))
	err := w.SetupWithManager(mgr, workflow.Tracing(provider))
	orExit(w, err)
	orExit(w, mgr.Start(ctrl.SetupSignalHandler()))
	orExit(w, provider.Shutdown(context.Background())) // sends the last spans
}
