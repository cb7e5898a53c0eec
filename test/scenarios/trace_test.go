package scenarios_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
	corev1 "k8s.io/api/core/v1"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/workflow"
	"github.com/espalier/espalier/workflow/schedule"
)

// traces has the spans of a scene's operator.
type traces struct {
	*tracetest.SpanRecorder
	s *scene
}

func (s *scene) trace() traces {
	recorder := tracetest.NewSpanRecorder()
	s.setup = append(s.setup, workflow.Tracing(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder))))
	return traces{recorder, s}
}

// take returns the spans since it was last called, by paths like "pass > converge A > apply ConfigMap".
// Each must have ended, within the time of its parent.
func (r traces) take() map[string][]sdktrace.ReadOnlySpan {
	s := r.s
	s.T.Helper()
	if s.managed {
		s.Settle()
	}
	spans, byID, byPath := r.Ended(), map[trace.SpanID]sdktrace.ReadOnlySpan{}, map[string][]sdktrace.ReadOnlySpan{}
	equal(s, "the spans that have ended", len(spans), len(r.Started()))
	r.Reset()
	for _, span := range spans {
		byID[span.SpanContext().SpanID()] = span
	}
	for _, span := range spans {
		path := span.Name()
		for child := span; child.Parent().IsValid(); {
			parent := byID[child.Parent().SpanID()]
			if parent == nil || child.StartTime().Before(parent.StartTime()) || child.EndTime().After(parent.EndTime()) {
				s.T.Fatalf("%q is not within its parent", path)
			}
			child, path = parent, parent.Name()+" > "+path
		}
		path = strings.Replace(path, "pass "+s.Namespace, "pass", 1)
		byPath[path] = append(byPath[path], span)
	}
	return byPath
}

// want takes the spans, and checks that there is one for each of these paths, among others.
func (r traces) want(paths ...string) map[string][]sdktrace.ReadOnlySpan {
	r.s.T.Helper()
	got := r.take()
	for _, path := range paths {
		if got[path] == nil {
			r.s.T.Fatalf("no span is %q, among %q", path, pathsOf(got))
		}
	}
	return got
}

func pathsOf(spans map[string][]sdktrace.ReadOnlySpan) (paths []string) {
	for path, same := range spans {
		paths = append(paths, slices.Repeat([]string{path}, len(same))...)
	}
	slices.Sort(paths)
	return paths
}

func attributesOf(span sdktrace.ReadOnlySpan) map[string]string {
	values := map[string]string{}
	for _, a := range span.Attributes() {
		values[strings.TrimPrefix(string(a.Key), "espalier.")] = a.Value.Emit()
	}
	return values
}

func TestTraces(t *testing.T) {
	t.Parallel()
	underManager(t, "a pass has its dependents, and those their requests", "A>B; C", func(s *scene) {
		r := s.trace()
		s.converge("")
		r.take()
		s.Proxy.Reset()
		s.give("B.name=x")
		s.AwaitReady(s.app)
		got := r.take()
		equal(s, "the spans", pathsOf(got), []string{
			"pass", "pass > Status hook", "pass > converge A", "pass > converge B", "pass > converge B > apply ConfigMap", "pass > converge C",
			"pass > get App", "pass > prune B", "pass > prune B > delete ConfigMap", "pass > prune B > get ConfigMap",
			"pass > update App/status",
		})
		equal(s, "the requests", len(s.Proxy.Requests().Counted()), 5)

		pass := attributesOf(got["pass"][0])
		equal(s, "the log has the pass's ID", strings.Contains(strings.Join(s.Logs(), ""), `"reconcileID"="`+pass["reconcile_id"]+`"`), true)
		delete(pass, "reconcile_id")
		equal(s, "the pass", pass, map[string]string{
			"workflow": s.Namespace, "primary.namespace": s.Namespace, "primary.name": "app", "primary.generation": "2", "result": "ready",
		})
		equal(s, "B", attributesOf(got["pass > converge B"][0]), map[string]string{"dependent": "B", "state": "Ready", "changes": "1"})
		equal(s, "its request", attributesOf(got["pass > converge B > apply ConfigMap"][0]),
			map[string]string{"object.namespace": s.Namespace, "object.name": "x"})

		s.edit("c", func(c *corev1.ConfigMap) { c.Data["rev"] = "drift" })
		s.Await("the repair", func(context.Context) error {
			if s.live("c").Data["rev"] != "" {
				return fmt.Errorf("c has %v", s.live("c").Data)
			}
			return nil
		})
		equal(s, "the spans of a repair", pathsOf(r.take()), []string{"pass", "pass > Status hook", "pass > converge C", "pass > converge C > apply ConfigMap"})
	})

	underManager(t, "an interval, a poll and a restart that find nothing new have none", "A>B; C", func(s *scene) {
		r := s.trace()
		s.nodes["C"] = &dependent.Value[*App, int]{Compute: func(scope *Scope, _ *App) (int, error) {
			scope.Logger().Info("This asks for the context, but not for its span")
			return 0, dependent.Wait("not yet")
		}}
		s.start()
		s.give("")
		s.AwaitUnready(s.app, "not yet")
		s.Stop()
		equal(s, "the reason", attributesOf(r.want("pass > converge C")["pass > converge C"][0])["reason"], "not yet")

		s.setup = append(s.setup, workflow.Schedule(schedule.Options[*App]{Interval: func(*App) time.Duration { return 10 * time.Millisecond }}))
		before := s.called("B.Desired")
		s.start()
		s.Await("five passes", func(context.Context) error {
			if calls := s.called("B.Desired") - before; calls < 5 {
				return fmt.Errorf("%d have called Desired", calls)
			}
			return nil
		})
		s.Stop()
		equal(s, "the spans", pathsOf(r.take()), nil)
	})

	for _, function := range []string{"Compute", "Status"} {
		underManager(t, "a shutdown in "+function+" is no failure, and no work", "A", func(s *scene) {
			r := s.trace()
			var hangs atomic.Bool
			enter := func(scope *Scope, name string) error {
				if s.count(name); name == function && hangs.Load() {
					<-scope.Context().Done()
				}
				return scope.Context().Err()
			}
			s.nodes["A"] = &dependent.Value[*App, int]{Compute: func(scope *Scope, _ *App) (int, error) { return 1, enter(scope, "Compute") }}
			w := s.build(s.Namespace, workflow.Status(func(scope *Scope, _ *App, _ workflow.Result) error { return enter(scope, "Status") }))
			s.StartOperator(harness.Config{Setup: func(mgr manager.Manager) error { return w.SetupWithManager(mgr, s.setup...) }})
			s.give("")
			s.AwaitReady(s.app)
			r.take()
			s.Stop()

			hangs.Store(true)
			before := s.called(function)
			s.Start()
			s.Await("the call", func(context.Context) error {
				if s.called(function) == before {
					return errors.New("it has not begun")
				}
				return nil
			})
			s.Stop()
			equal(s, "the spans", pathsOf(r.take()), nil)
			equal(s, "the errors in the log", s.Errors(), []string{})
		})
	}

	bothWays(t, "a function has the span of its dependent", "A", func(s *scene) {
		r := s.trace()
		once := func(*Scope, *App) (string, error) { return "once", nil }
		s.nodes["A"] = &dependent.Task[*App]{Key: once, Run: func(scope *Scope, app *App, _ string) error {
			ctx, span := trace.SpanFromContext(scope.Context()).TracerProvider().Tracer("author").Start(scope.Context(), "own")
			defer span.End()
			if err := scope.Client().Get(ctx, client.ObjectKey{Namespace: app.Namespace, Name: "x"}, &corev1.ConfigMap{}); client.IgnoreNotFound(err) != nil {
				return err
			}
			return scope.Client().Apply(scope.Context(), corev1apply.ConfigMap("x", app.Namespace), client.FieldOwner("author"))
		}}
		s.converge("")
		const read, write = "pass > converge A > own > get ConfigMap", "pass > converge A > apply ConfigMap"
		got := r.want(read, write)
		equal(s, "the code of a miss", attributesOf(got[read][0])["http.response.status_code"], "404")
		equal(s, "the status of a miss", got[read][0].Status().Code, codes.Unset)
		equal(s, "what is applied", attributesOf(got[write][0])["object.name"], "x")
	})

	byPasses(t, "the caller's span is the parent, and a Ref has its read", "A", func(s *scene) {
		recorder := tracetest.NewSpanRecorder()
		provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder))
		s.setup, s.nodes["A"] = append(s.setup, workflow.Tracing(provider)), refTo("a")
		s.start()
		s.give("")
		ctx, span := provider.Tracer("author").Start(s.T.Context(), "caller")
		_, err := s.reconciler.Run(ctx, s.app)
		s.Must(err)
		span.End()
		traces{recorder, s}.want("caller > pass > converge A > get ConfigMap")
	})

	bothWays(t, "a failure is an error, and shows no Secret", "Theirs>B", func(s *scene) {
		const password = "their s3cret"
		r := s.trace()
		ref := &dependent.Ref[*App, *corev1.Secret]{Name: func(*Scope, *App) (string, error) { return "theirs", nil }}
		s.nodes["Theirs"] = ref
		s.object("B").Desired = func(scope *Scope, app *App) (*corev1.ConfigMap, error) {
			switch value := string(ref.Get(scope).Data["password"]); app.Spec.Values["B"] {
			case "errs":
				return nil, fmt.Errorf("denied: %s", value)
			case "waits":
				return nil, dependent.Wait("trying %s", value)
			case "panics":
				panic(value)
			default: // the API server quotes the key that it refuses
				return configMap("", "b", value, ""), nil
			}
		}
		s.Create(secret(s.Namespace, "theirs", password))
		s.start()
		for _, way := range []string{"errs", "waits", "panics", "invalid"} {
			if s.give("B=" + way); !s.managed {
				s.pass()
			}
			s.AwaitUnready(s.app, "[hidden]")
		}
		s.stop()
		got := r.want("pass > converge B > apply ConfigMap")
		equal(s, "the request's status", got["pass > converge B > apply ConfigMap"][0].Status(), sdktrace.Status{Code: codes.Error, Description: "Invalid"})
		var shown string
		for _, spans := range got {
			for _, span := range spans {
				shown += fmt.Sprintln(span.Name(), attributesOf(span), span.Status(), span.Events())
			}
		}
		for _, part := range []string{"{Error denied: [hidden]}", "reason:trying [hidden]", "panicked: [hidden]}", "{Error a dependent has failed}"} {
			if !strings.Contains(shown, part) {
				s.T.Errorf("no span shows %q:\n%s", part, shown)
			}
		}
		equal(s, "the password is shown", strings.Contains(shown, "s3cret"), false)
	})
}
