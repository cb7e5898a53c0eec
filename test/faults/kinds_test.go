package faults_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
)

// overriding embeds an Object, and calls a hook before its Converge and its Remove.
type overriding struct {
	workload.Object[*corev1.ConfigMap]
	hook func(s *dependent.Scope, method string) error
}

func (o *overriding) Converge(s *dependent.Scope, a *App) error {
	if err := o.hook(s, "Converge"); err != nil {
		return err
	}
	return o.Object.Converge(s, a)
}

func (o *overriding) Remove(s *dependent.Scope, a *App) error {
	if err := o.hook(s, "Remove"); err != nil {
		return err
	}
	return o.Object.Remove(s, a)
}

// overriding declares a ConfigMap whose overrides count as changes outside Kubernetes.
func (f *fixture) overriding() *overriding {
	o := &overriding{versioned("extra"), func(_ *dependent.Scope, method string) error { return f.writeOutside(method, func() {}) }}
	o.When = whenSet("extra")
	return o
}

func TestFault57OverriddenRemoveRespectsRetain(t *testing.T) {
	t.Parallel()
	for name, remove := range map[string]func(*fixture){
		"switched off": func(f *fixture) {
			f.setValue("extra", "")
			f.awaitReady()
		},
		"primary deleted": func(f *fixture) {
			f.Delete(f.app)
			f.await("the App is gone", f.isGone)
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			extra := f.overriding()
			extra.Retain = always
			f.install(f.build(dependents{"Extra": extra}, workflow.OrderedDeletion()))
			assertKept := f.keep(f.configMap("a-extra"))
			remove(f)
			f.assertOutside("Remove")
			assertKept("afterwards")
		})
	}
}

func TestFault57PlanRunsNoOverride(t *testing.T) {
	f := newFixture(t)
	f.install(f.build(dependents{"Extra": f.overriding()}))
	f.Stop()
	planned := f.overriding()
	planned.hook = func(_ *dependent.Scope, method string) error {
		t.Errorf("a plan ran the override of %s", method)
		return nil
	}
	w := f.build(dependents{"Extra": planned})
	for _, extra := range []string{"on", ""} {
		app := read(f, f.app).DeepCopy()
		app.Spec.Version, app.Spec.Values["extra"] = "2", extra
		_, err := w.Plan(t.Context(), f.Client, app)
		f.Must(err)
	}
}

func TestFault57OverrideFailsOnlyItsDependent(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		misbehave func(*dependent.Scope) error
		want      string
	}{
		"panics": {func(*dependent.Scope) error { panic("out of order") }, "out of order"},
		"hangs": {func(s *dependent.Scope) error {
			if _, limited := s.Context().Deadline(); !limited {
				return errors.New("it could hang for ever")
			}
			<-s.Context().Done()
			return errors.New("it was cut short")
		}, "Extra: "},
	} {
		for method, extra := range map[string]string{"Converge": "on", "Remove": ""} {
			t.Run(method+" "+name, func(t *testing.T) {
				f := newFixture(t)
				f.install(f.build(dependents{"Extra": f.overriding(), "Config": new(versioned("config"))}))
				f.Stop()
				f.editSpec(func(spec *workload.AppSpec) { spec.Version, spec.Values["extra"] = "2", extra })
				faulty := f.overriding()
				faulty.Timeout = 200 * time.Millisecond
				faulty.hook = func(s *dependent.Scope, _ string) error { return test.misbehave(s) }
				f.run(f.build(dependents{"Extra": faulty, "Config": new(versioned("config"))}))

				ready := f.awaitUnready("Extra: ", test.want)
				if ready.Reason != "Failed" || strings.Contains(ready.Message, "for ever") || strings.Contains(ready.Message, "Config: ") {
					t.Errorf("Ready is %s: %s", ready.Reason, ready.Message)
				}
				f.awaitVersion("a-config", "2")
			})
		}
	}
}

// pair is a kind of one's own that is made of two Objects.
type pair struct {
	first, second workload.Object[*corev1.ConfigMap]
	declaresBoth  bool
}

func (p *pair) Declare(site *dependent.Site) (dependent.Declaration[*App], error) {
	if p.declaresBoth {
		if _, err := p.second.Declare(site); err != nil {
			return dependent.Declaration[*App]{}, err
		}
	}
	return p.first.Declare(site)
}

func (p *pair) Converge(s *dependent.Scope, a *App) error {
	return errors.Join(p.first.Converge(s, a), p.second.Converge(s, a))
}

func (p *pair) Inspect(s *dependent.Scope, a *App) error {
	return errors.Join(p.first.Inspect(s, a), p.second.Inspect(s, a))
}

func (p *pair) Remove(s *dependent.Scope, a *App) error {
	return errors.Join(p.first.Remove(s, a), p.second.Remove(s, a))
}

func TestFault58BuildRefusesTwoObjectsInOneKind(t *testing.T) {
	t.Parallel()
	b := workflow.New[*App]("pair")
	b.Add("Pair", &pair{first: versioned("first"), second: versioned("second"), declaresBoth: true})
	if _, err := b.Build(); err == nil || !strings.Contains(err.Error(), "Pair") {
		t.Errorf("Build returned %v; want an error that names Pair", err)
	}
}

func TestFault58UndeclaredSecondObjectDeletesNothing(t *testing.T) {
	f := newFixture(t)
	f.run(f.build(dependents{"Pair": &pair{first: versioned("first"), second: versioned("second")}}))
	f.Create(f.app)
	f.await("the dependent fails", func(context.Context) error {
		if deletes := f.Proxy.Requests().Where(isDelete); len(deletes) > 0 {
			t.Fatalf("the operator sent %v", deletes[0])
		}
		if ready := f.condition("Ready"); ready == nil || ready.Reason != "Failed" || !strings.Contains(ready.Message, "Pair: ") {
			return fmt.Errorf("the condition is %+v", ready)
		}
		return nil
	})
	f.Settle()
	f.assertNone("a delete", isDelete)
}

// reading is a kind of one's own that is made of an Object and a Ref.
type reading struct {
	object workload.Object[*corev1.ConfigMap]
	input  dependent.Ref[*App, *corev1.ConfigMap]
}

func (r *reading) Declare(site *dependent.Site) (dependent.Declaration[*App], error) {
	declared, err := r.object.Declare(site)
	_, inputErr := r.input.Declare(site)
	return declared, errors.Join(err, inputErr)
}

func (r *reading) Converge(s *dependent.Scope, a *App) error {
	return errors.Join(r.input.Converge(s, a), r.object.Converge(s, a))
}

func (r *reading) Inspect(s *dependent.Scope, a *App) error { return r.object.Inspect(s, a) }

func (r *reading) Remove(s *dependent.Scope, a *App) error { return r.object.Remove(s, a) }

func TestFault58ObjectAndRefInOneKind(t *testing.T) {
	f := newFixture(t)
	kind := &reading{object: versioned("own")}
	kind.input.Name = func(*dependent.Scope, *App) (string, error) { return "input", nil }
	b := workflow.New[*App](f.name)
	b.Add("Reading", kind)
	b.Add("Other", new(versioned("other")))
	w, err := b.Build()
	f.Must(err)
	f.Create(f.configMap("input"))
	f.run(w)
	f.Create(f.app)
	f.await("the App is Ready", f.isReady)
	f.setVersion("2")
	f.await("the App is Ready", f.isReady)
	f.assertNone("a delete", isDelete)
}

func TestFault57AbandonedOverrideDeletesNothing(t *testing.T) {
	f := newFixture(t)
	slow, returned := f.barrier(), make(chan struct{})
	d := &draining{Object: versioned("config"), drain: slow.wait, done: func(error) { close(returned) }}
	d.When, d.Timeout = whenSet("extra"), 100*time.Millisecond
	r, err := f.build(dependents{"Config": d}).ForClient(f.Client)
	f.Must(err)
	f.Create(f.app)
	f.await("a pass that keeps to the short Timeout", func(ctx context.Context) error {
		_, err := r.Run(ctx, read(f, f.app))
		return errors.Join(err, f.isReady(ctx))
	})
	assertKept := f.keep(f.configMap("a-config"))
	f.setValue("extra", "")
	_, err = r.Run(t.Context(), f.app)
	f.Must(err)
	slow.open()
	select {
	case <-returned:
	case <-time.After(3 * time.Second): // it has been stopped on its way
	}
	assertKept("after its pass had ended")
}
