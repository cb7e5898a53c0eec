// Package tracing makes the OpenTelemetry spans of a pass, of its dependents and of their requests.
//
// Nobody knows at its start whether a pass will do anything. So a [Span] only notes the time, and is
// started, with that time, once it is needed: when something looks for it in a context, as each request
// does, or when a dependent has changed something or failed. Any other pass never calls the tracer.
package tracing

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"

	"github.com/espalier/espalier/internal/report"
)

// Tracer traces the passes of one workflow. A nil one traces nothing.
type Tracer struct {
	tracer   trace.Tracer
	workflow string
}

// New returns nil if there is no provider.
func New(provider trace.TracerProvider, workflow string) *Tracer {
	if provider == nil {
		return nil
	}
	return &Tracer{provider.Tracer("github.com/espalier/espalier"), workflow}
}

// Pass is the trace of one pass. The zero value traces nothing.
type Pass struct {
	root    Span
	tracer  *Tracer
	primary client.Object

	mu       sync.Mutex // guards the rest, and what changes in each Span
	unneeded []ending   // the runs that have ended while root was not started
}

// Span is the context of a pass, or of one run of a dependent.
type Span struct {
	context.Context
	pass  *Pass
	run   Run
	began time.Time

	started context.Context // has the tracer's span; nil until that is needed
	over    bool
}

// Run says what a dependent is run for.
type Run struct {
	// Verb and Declared name the span. Declared lacks the key of an item, which Name has.
	Verb, Declared, Name string
	// Minor is true if the run is worth a span only for what it does itself.
	Minor bool
}

// ending is how a run has ended.
type ending struct {
	span    *Span
	at      time.Time
	state   report.State
	reason  string
	changes int
	failed  bool
}

// Begin returns the context for the pass. It allocates nothing.
func (p *Pass) Begin(ctx context.Context, t *Tracer, primary client.Object) context.Context {
	if t == nil {
		return ctx
	}
	p.tracer, p.primary, p.root = t, primary, Span{Context: ctx, pass: p, began: time.Now()}
	return &p.root
}

// On reports whether the pass has a tracer.
func (p *Pass) On() bool { return p != nil && p.tracer != nil }

// cancelled reports whether the pass has been cut short, as at a shutdown. What fails then is no failure.
func (p *Pass) cancelled() bool { return errors.Is(p.root.Err(), context.Canceled) }

// Run begins the span of a dependent, in a pass that is [Pass.On].
func (p *Pass) Run(run Run) *Span {
	return &Span{Context: &p.root, pass: p, run: run, began: time.Now()}
}

type spanKey struct{}

// onlyASpan recognises the key under which OpenTelemetry keeps a span, which is private.
var onlyASpan = trace.ContextWithSpan(context.Background(), noop.Span{})

// Value starts the span for whoever looks for one.
func (s *Span) Value(key any) any {
	if key == (spanKey{}) {
		return s
	}
	if onlyASpan.Value(key) != nil {
		if started := s.need(); started != nil {
			return started.Value(key)
		}
	}
	return s.Context.Value(key)
}

// need returns nil for a span that has ended without being needed.
func (s *Span) need() context.Context {
	s.pass.mu.Lock()
	defer s.pass.mu.Unlock()
	if !s.over {
		s.start()
	}
	return s.started
}

func (s *Span) isOver() bool {
	s.pass.mu.Lock()
	defer s.pass.mu.Unlock()
	return s.over
}

func (s *Span) start() {
	switch p := s.pass; {
	case s.started != nil:
	case s == &p.root:
		p.start()
	default:
		p.root.start()
		name := s.run.Declared
		if s.run.Verb != "" {
			name = s.run.Verb + " " + name
		}
		s.started, _ = p.tracer.tracer.Start(p.root.started, name,
			trace.WithTimestamp(s.began), trace.WithAttributes(attribute.String("espalier.dependent", s.run.Name)))
	}
}

func (p *Pass) start() {
	attributes := []attribute.KeyValue{
		attribute.String("espalier.workflow", p.tracer.workflow),
		attribute.String("espalier.primary.namespace", p.primary.GetNamespace()),
		attribute.String("espalier.primary.name", p.primary.GetName()),
		attribute.Int64("espalier.primary.generation", p.primary.GetGeneration()),
	}
	if id := controller.ReconcileIDFromContext(p.root.Context); id != "" {
		attributes = append(attributes, attribute.String("espalier.reconcile_id", string(id)))
	}
	p.root.started, _ = p.tracer.tracer.Start(p.root.Context, "pass "+p.tracer.workflow,
		trace.WithTimestamp(p.root.began), trace.WithAttributes(attributes...))
	for _, e := range p.unneeded {
		e.send()
	}
	p.unneeded = nil
}

// End ends a dependent's span. The outcome's reason is the one for status, and so has no value of a Secret.
func (s *Span) End(o *report.Outcome) {
	p := s.pass
	e := ending{s, time.Now(), o.State, o.Reason, len(o.Changes), o.State == report.Failed && !p.cancelled()}
	p.mu.Lock()
	defer p.mu.Unlock()
	switch s.over = true; {
	case s.started != nil || e.changes > 0 || e.failed:
		e.send()
	case s.run.Minor:
	case p.root.started != nil:
		e.send()
	default:
		p.unneeded = append(p.unneeded, e)
	}
}

func (e ending) send() {
	e.span.start()
	span := trace.SpanFromContext(e.span.started)
	span.SetAttributes(attribute.String("espalier.state", e.state.String()), attribute.Int("espalier.changes", e.changes))
	if e.failed {
		span.SetStatus(codes.Error, e.reason)
	} else if e.reason != "" {
		span.SetAttributes(attribute.String("espalier.reason", e.reason))
	}
	span.End(trace.WithTimestamp(e.at))
}

// End ends the pass. result is empty if it was cut short. The text of err must have no value of a Secret.
func (p *Pass) End(result report.Result, err error) {
	if !p.On() {
		return
	}
	if p.cancelled() {
		err = nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.root.over = true; p.root.started == nil && err == nil {
		return
	}
	p.root.start()
	span := trace.SpanFromContext(p.root.started)
	if result != "" {
		span.SetAttributes(attribute.String("espalier.result", string(result)))
	}
	if err != nil {
		span.SetStatus(codes.Error, err.Error())
	} else if result == report.SomeFailed {
		span.SetStatus(codes.Error, "a dependent has failed")
	}
	span.End()
}
