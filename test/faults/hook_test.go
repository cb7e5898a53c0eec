package faults_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/faults/bucket"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
)

// lookedUp has a bucket that runs for one App at a time. The hook and a removal both read it.
type lookedUp struct {
	Gate   dependent.Value[*App, bool]
	Bucket dependent.External[*App, string]   `name:"Bucket" dependsOn:"Gate"`
	Client workload.Object[*corev1.ConfigMap] `dependsOn:"Bucket"`

	during      atomic.Pointer[func(context.Context)] // each Observe
	calls, most atomic.Int32
}

func (f *fixture) lookedUp() (*lookedUp, workflow.Option) {
	g := &lookedUp{Bucket: f.buckets.External(), Client: versioned("client")}
	g.Gate.Compute = func(_ *dependent.Scope, a *App) (bool, error) {
		if a.Spec.Values["block"] != "" {
			return false, errors.New("closed")
		}
		return true, nil
	}
	g.Client.When = whenSet("extra")
	g.Client.BeforeRemove = func(s *dependent.Scope, _ *App, _ *corev1.ConfigMap) error { g.Bucket.Get(s); return nil }
	observe := g.Bucket.Observe
	g.Bucket.MaxConcurrentCalls, g.Bucket.Observe = 1, func(s *dependent.Scope, a *App, thing dependent.Thing) (*bucket.Bucket, error) {
		defer g.calls.Add(-1)
		if now := g.calls.Add(1); now > g.most.Load() {
			g.most.Store(now)
		}
		if during := g.during.Load(); during != nil {
			(*during)(s.Context())
		}
		return observe(s, a, thing)
	}
	return g, workflow.Status(func(s *dependent.Scope, a *App, _ workflow.Result) error {
		class, _ := g.Bucket.Lookup(s)
		a.Status.Values = map[string]string{"class": class, "generation": fmt.Sprint(a.Generation)}
		return nil
	})
}

func TestFault84LookupsKeepToTheCap(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		change  func(*workload.AppSpec)
		restart bool
		class   string
	}{
		"waiting for a turn":       {func(spec *workload.AppSpec) { spec.Version = "2" }, false, "2"},
		"blocked, after a restart": {func(spec *workload.AppSpec) { spec.Values["block"] = "yes" }, true, "1"},
		"read by a removal":        {func(spec *workload.AppSpec) { spec.Values["extra"] = "" }, false, "1"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			g, hook := f.lookedUp()
			f.start(g, hook)
			var apps []*App
			for i := range 4 {
				apps = append(apps, &App{ObjectMeta: f.Meta(fmt.Sprint("a", i)), Spec: firstSpec()})
				f.Create(apps[i])
				f.AwaitReady(apps[i])
			}
			if test.restart {
				f.Stop()
			}
			// Each call lasts until the test has given the others the time to overlap with it.
			release := make(chan struct{})
			g.during.Store(new(func(context.Context) { <-release }))
			for _, a := range apps {
				f.Edit(a, func() { test.change(&a.Spec) })
			}
			if test.restart {
				f.Start()
			}
			f.await("the others have done what they can", func(context.Context) error {
				if g.most.Load() > 1 {
					return nil
				}
				var told int
				for _, a := range apps {
					if harness.Read(f.Fixture, a).Status.ObservedGeneration == 2 {
						told++
					}
					if a.Status.Values["class"] != "1" {
						t.Errorf("while %s waits, its status has %v", a.Name, a.Status.Values)
					}
				}
				if told < len(apps)-1 {
					return fmt.Errorf("%d have a new status", told)
				}
				return nil
			})
			close(release)
			for _, a := range apps {
				f.await("the hook has read the bucket", func(context.Context) error {
					if got := harness.Read(f.Fixture, a).Status.Values; got["class"] != test.class || got["generation"] != "2" {
						return fmt.Errorf("%s has %v", a.Name, got)
					}
					return nil
				})
				if !test.restart {
					f.AwaitReady(a)
				}
			}
			if most := g.most.Load(); most != 1 {
				t.Errorf("Observe ran for %d Apps at once; the cap is 1", most)
			}
		})
	}
}

func TestFault84LookupEndsWithTheHooksDeadline(t *testing.T) {
	f := newFixture(t)
	g, hook := f.lookedUp()
	g.Bucket.Timeout = time.Hour
	f.converge(g, hook, workflow.Timeout(2*time.Second))
	ended := make(chan struct{}, 100)
	g.during.Store(new(func(ctx context.Context) { <-ctx.Done(); ended <- struct{}{} }))
	f.setValue("block", "yes")
	f.awaitUnready("closed")
	f.await("Observe ends with the hook that asked for it", func(context.Context) error {
		if len(ended) == 0 {
			return errors.New("it goes on")
		}
		return nil
	})
}

func TestFault84LookupThatHangsIsNotRepeated(t *testing.T) {
	f := newFixture(t)
	g, hook := f.lookedUp()
	g.Bucket.MaxConcurrentCalls, g.Bucket.Timeout = 2, time.Second
	f.converge(g, hook)
	release := make(chan struct{})
	g.during.Store(new(func(context.Context) { <-release }))
	for _, value := range []string{"once", "twice", "thrice"} {
		f.setValue("block", value)
		f.awaitUnready("closed")
	}
	if most := g.most.Load(); most != 1 {
		t.Errorf("%d calls of Observe hang; want 1", most)
	}
	close(release)
	f.setValue("block", "")
	f.awaitReady()
}
