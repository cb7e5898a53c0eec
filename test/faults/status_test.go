package faults_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
)

// overwriteStatus changes the App's status as someone else.
func (f *fixture) overwriteStatus(key client.ObjectKey, change func(*workload.AppStatus)) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		var app App
		if err := f.Client.Get(f.T.Context(), key, &app); err != nil {
			return err
		}
		change(&app.Status)
		return f.Client.Status().Update(f.T.Context(), &app)
	})
}

func sayReady(status *workload.AppStatus) {
	meta.SetStatusCondition(&status.Conditions, metav1.Condition{Type: "Ready", Status: "True", Reason: "Converged", ObservedGeneration: 1})
}

func TestFault60OverwrittenStatusIsCorrected(t *testing.T) {
	t.Parallel()
	start := func(f *fixture) {
		f.run(f.build(dependents{"Token": new(refTo("token"))})) // it waits, and nothing polls it
		f.Create(f.app)
	}
	isTrue := func(f *fixture) func(context.Context) error {
		return func(context.Context) error {
			if s := read(f, &App{ObjectMeta: f.Meta("a")}).Status; s.ObservedGeneration != 1 || len(s.Conditions) != 1 ||
				s.Conditions[0].Status != "False" || !strings.Contains(s.Conditions[0].Message, "Token: ") {
				return fmt.Errorf("the status is %+v", s)
			}
			return nil
		}
	}
	for name, change := range map[string]func(*workload.AppStatus){
		"Ready":              sayReady,
		"its message":        func(s *workload.AppStatus) { s.Conditions[0].Message = "saved" },
		"observedGeneration": func(s *workload.AppStatus) { s.ObservedGeneration = 7 },
		"Stalled": func(s *workload.AppStatus) {
			meta.SetStatusCondition(&s.Conditions, metav1.Condition{Type: "Stalled", Status: "True", Reason: "TerminalError"})
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			start(f)
			f.awaitUnready("Token: ")
			f.Settle()
			f.Must(f.overwriteStatus(client.ObjectKeyFromObject(f.app), change))
			f.await("the status is true again", isTrue(f))
			f.assertStaysSilent()
		})
	}

	for name, saved := range map[string]map[string]string{"the hook's field is changed": {"phase": "saved"}, "the hook's field is removed": nil} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.install(f.build(dependents{}, workflow.Status(func(_ *dependent.Scope, a *App, _ workflow.Result) error {
				a.Status.Values = map[string]string{"phase": "running"}
				return nil
			})))
			f.Settle()
			f.Must(f.overwriteStatus(client.ObjectKeyFromObject(f.app), func(s *workload.AppStatus) { s.Values = saved }))
			f.await("the field is true again", func(context.Context) error {
				if values := read(f, &App{ObjectMeta: f.Meta("a")}).Status.Values; values["phase"] != "running" {
					return fmt.Errorf("it is %v", values)
				}
				return nil
			})
			f.assertStaysSilent()
		})
	}

	t.Run("before our own write is answered", func(t *testing.T) {
		f := newFixture(t)
		key := client.ObjectKeyFromObject(f.app)
		overwritten := f.once(isStatusWrite, func(forward func() int) {
			forward()
			f.check(f.overwriteStatus(key, sayReady))
		})
		start(f)
		f.await("the status is overwritten", overwritten)
		f.await("the status is true again", isTrue(f))
	})

	t.Run("a writer that insists is answered ever more slowly", func(t *testing.T) {
		f := newFixture(t)
		start(f)
		f.awaitUnready("Token: ")
		f.Settle()
		f.Proxy.Reset()
		for end := time.Now().Add(2 * time.Second); time.Now().Before(end); time.Sleep(10 * time.Millisecond) {
			f.Must(f.overwriteStatus(client.ObjectKeyFromObject(f.app), sayReady))
		}
		if writes := f.Proxy.Requests().Where(isStatusWrite); len(writes) > 10 {
			t.Errorf("the operator wrote the status %d times", len(writes))
		}
		f.await("the status is true again", isTrue(f))
	})

	t.Run("another's condition starts no pass", func(t *testing.T) {
		f := newFixture(t)
		start(f)
		f.awaitUnready("Token: ")
		f.Settle()
		before, _ := f.Passes()
		f.Must(f.overwriteStatus(client.ObjectKeyFromObject(f.app), func(s *workload.AppStatus) {
			meta.SetStatusCondition(&s.Conditions, metav1.Condition{Type: "Audited", Status: "True", Reason: "Audited"})
		}))
		f.Settle()
		if after, _ := f.Passes(); after != before {
			t.Errorf("it started %d passes", after-before)
		}
	})
}

// custom declares an object of a kind that has no Go type.
func custom(kind schema.GroupVersionKind, name string, spec map[string]any) *workload.Object[*unstructured.Unstructured] {
	return &workload.Object[*unstructured.Unstructured]{Kind: kind, Desired: func(*dependent.Scope, *App) (*unstructured.Unstructured, error) {
		return &unstructured.Unstructured{Object: map[string]any{"metadata": map[string]any{"name": name}, "spec": spec}}, nil
	}}
}

func (f *fixture) customObject(kind schema.GroupVersionKind, name string) *unstructured.Unstructured {
	obj := &unstructured.Unstructured{}
	obj.SetGroupVersionKind(kind)
	obj.SetNamespace(f.Namespace)
	obj.SetName(name)
	return obj
}

// awaitReason waits for the Ready condition to have a reason, and the parts in its message.
func (f *fixture) awaitReason(reason string, parts ...string) {
	f.T.Helper()
	f.await(fmt.Sprintf("Ready is %s with %q", reason, parts), func(context.Context) error {
		if ready := f.condition("Ready"); ready == nil || ready.Reason != reason || !containsAll(ready.Message, parts...) {
			return fmt.Errorf("it is %+v", ready)
		}
		return nil
	})
}

func TestFault75APIServiceMustBeAvailable(t *testing.T) {
	t.Parallel()
	f := fixtureOn(t, fragile.Take(t)) // while it is unavailable, no namespace can be deleted
	kind, group := schema.GroupVersionKind{Group: "apiregistration.k8s.io", Version: "v1", Kind: "APIService"}, f.Namespace+".example.com"
	service := f.customObject(kind, "v1."+group)
	t.Cleanup(func() { f.check(f.Client.Delete(context.Background(), service)) })
	spec := func() map[string]any {
		return map[string]any{"group": group, "version": "v1", "groupPriorityMinimum": int64(100), "versionPriority": int64(1)}
	}
	backed := spec()
	backed["service"] = map[string]any{"namespace": f.Namespace, "name": "missing"}
	f.run(f.build(dependents{"API": custom(kind, service.GetName(), backed)}))
	f.Create(f.app)
	f.awaitReason("Converging", "API: ", "service/missing")
	f.deploy(f.build(dependents{"API": custom(kind, service.GetName(), spec())})) // a local one is always available
	f.awaitReady()
}

func TestFault75CustomStatus(t *testing.T) {
	t.Parallel()
	start := func(f *fixture, kind schema.GroupVersionKind) {
		f.Create(workload.CRD(kind))
		f.run(f.build(dependents{"Thing": custom(kind, "thing", map[string]any{"size": "1"})}))
		f.Create(f.app)
	}
	t.Run("observedGeneration is text", func(t *testing.T) {
		f := newFixture(t)
		kind := f.widgetKind("text")
		start(f, kind)
		f.awaitUnready("has not reported")
		report := func(observed, ready string) {
			status := fmt.Appendf(nil, `{"status":{"observedGeneration":%q,"conditions":[{"type":"Ready","status":%q,"message":"warming up"}]}}`, observed, ready)
			f.Must(f.Client.Status().Patch(t.Context(), f.customObject(kind, "thing"), client.RawPatch(types.MergePatchType, status)))
		}
		report("7d4f9c", "False")
		f.awaitReason("Converging", "warming up")
		report("7d4f9c", "True")
		f.awaitReason("Converged")
		report("0", "True")
		f.awaitReason("Converging", "generation")
		report("1", "True")
		f.awaitReason("Converged")
		report("5648779", "False") // a hash that happens to have only digits
		f.awaitReason("Converging", "warming up")
	})
	t.Run("a ServiceMonitor", func(t *testing.T) {
		f := newFixture(t)
		start(f, schema.GroupVersionKind{Group: "monitoring.coreos.com", Version: "v1", Kind: "ServiceMonitor"})
		f.awaitReason("Converged")
	})
	t.Run("any other that nobody fills", func(t *testing.T) {
		f := newFixture(t)
		start(f, f.widgetKind("mute"))
		f.awaitReason("Converging", "has not reported a status", "set Ready")
	})
}
