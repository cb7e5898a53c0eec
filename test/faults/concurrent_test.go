package faults_test

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
)

// overlaps holds each write of a ConfigMap for a moment, and notes how many were under way when it came.
type overlaps struct {
	mu      sync.Mutex
	running int
	seen    []int

	after, least int
	reached      chan struct{} // nil unless writes wait for each other
}

// gather makes the writes that follow the first few wait until so many are under way, however slowly they come.
func (o *overlaps) gather(after, least int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.after, o.least, o.reached = after, least, make(chan struct{})
}

func (o *overlaps) intercept(r proxy.Request, forward func() int) error {
	if !isConfigMapWrite(r) {
		return nil
	}
	o.mu.Lock()
	o.running++
	o.seen = append(o.seen, o.running)
	if o.reached != nil && o.running >= o.least {
		close(o.reached)
		o.reached = nil
	}
	reached, waits := o.reached, o.reached != nil && len(o.seen) > o.after
	o.mu.Unlock()
	if waits {
		select {
		case <-reached:
		case <-time.After(time.Minute):
			return errors.New("too few writes have come side by side")
		}
	}
	time.Sleep(100 * time.Millisecond) // for too many to begin in, if they may
	forward()
	o.mu.Lock()
	defer o.mu.Unlock()
	o.running--
	return nil
}

func (o *overlaps) take() []int {
	o.mu.Lock()
	defer o.mu.Unlock()
	seen := o.seen
	o.seen = nil
	return seen
}

// passOver returns what runs one pass, for an App with so many replicas.
func (f *fixture) passOver(graph any, options ...workflow.SetupOption) func(replicas int32) workflow.Result {
	w, err := workflow.FromStruct[*App](f.name, graph)
	f.Must(err)
	c, err := client.New(f.Proxy.Config(), client.Options{Scheme: workload.NewScheme()})
	f.Must(err)
	r, err := w.ForClient(c, options...)
	f.Must(err)
	f.Create(f.app)
	return func(replicas int32) workflow.Result {
		f.editSpec(func(spec *workload.AppSpec) { spec.Replicas = replicas })
		result, err := r.Run(f.T.Context(), f.app)
		if f.Must(err); !result.Ready {
			f.T.Fatal(result.Message())
		}
		return result
	}
}

func TestSetsWriteSideBySide(t *testing.T) {
	type sets struct {
		A, B dependent.Set[*App, *corev1.ConfigMap]
	}
	for _, c := range []struct{ option, least, most, size int }{{0, 8, 16, 60}, {4, 3, 4, 12}} {
		t.Run(fmt.Sprint("at most ", c.most), func(t *testing.T) {
			f, o := newFixture(t), &overlaps{}
			f.Proxy.Intercept(o.intercept)
			pass := f.passOver(&sets{numbered("a"), numbered("b")}, workflow.MaxConcurrentWrites(c.option))
			for _, replicas := range []int{c.size, 0} {
				o.gather(10, c.least) // a set begins with few at a time, and widens with each answer
				changes := pass(int32(replicas)).Of("A").Changes
				if len(changes) != c.size || !slices.IsSortedFunc(changes, func(a, b workflow.Change) int { return cmp.Compare(a.Key.Name, b.Key.Name) }) {
					t.Errorf("the changes are %v", changes)
				}
				if seen := o.take(); len(seen) != 2*c.size || slices.Max(seen) < c.least || slices.Max(seen) > c.most {
					t.Errorf("%d writes, with up to %d at a time", len(seen), slices.Max(seen))
				}
			}
		})
	}

	t.Run("but remove in turn what BeforeRemove sees", func(t *testing.T) {
		f, o := newFixture(t), &overlaps{}
		f.Proxy.Intercept(o.intercept)
		g := struct {
			A dependent.Set[*App, *corev1.ConfigMap]
		}{numbered("a")}
		g.A.BeforeRemove = func(*dependent.Scope, *App, *corev1.ConfigMap) error { return nil }
		pass := f.passOver(&g)
		o.gather(0, 2)
		pass(6)
		created := o.take()
		if pass(0); slices.Max(created) == 1 || slices.Max(o.take()) != 1 {
			t.Error("it created in turn, or removed side by side")
		}
	})

	t.Run("and fewer under pushback", func(t *testing.T) {
		f, o := newFixture(t), &overlaps{}
		var arrived atomic.Int32
		f.Proxy.Intercept(func(r proxy.Request, _ func() int) error {
			if !isConfigMapWrite(r) {
				return nil
			} else if n := arrived.Add(1); n > 40 && n <= 44 {
				return apierrors.NewTooManyRequests("busy", 1)
			}
			return nil
		})
		f.Proxy.Intercept(o.intercept)
		f.passOver(&struct {
			A dependent.Set[*App, *corev1.ConfigMap]
		}{numbered("a")})(70)
		// Up to 16 were under way when the limit fell.
		if after := o.take()[58:]; slices.Max(after) > 8 {
			t.Errorf("after pushback, these were under way: %v", after)
		}
	})
}
