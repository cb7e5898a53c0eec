package migration_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/harness"
	v1 "github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
)

const (
	earlierFinalizer = "example.com/cleanup"
	defaultFinalizer = "espalier.dev/app"
	othersFinalizer  = "example.org/backup"
)

// cleanup is what an earlier operator did behind its finalizer.
type cleanup struct {
	*move
	retain func(*v1.App) bool
}

func (c *cleanup) Declare(*dependent.Site) (dependent.Declaration[*v1.App], error) {
	return dependent.Declaration[*v1.App]{Finalize: true, Retain: c.retain}, nil
}
func (c *cleanup) Converge(*dependent.Scope, *v1.App) error { return nil }
func (c *cleanup) Inspect(*dependent.Scope, *v1.App) error  { return nil }
func (c *cleanup) Remove(*dependent.Scope, *v1.App) error   { c.note("cleanup"); return nil }

func (m *move) awaitFinalizers(want ...string) {
	m.T.Helper()
	m.Await("the finalizers", func(ctx context.Context) error {
		app := &v1.App{}
		if err := m.Client.Get(ctx, client.ObjectKeyFromObject(m.app), app); err != nil || !slices.Equal(app.Finalizers, want) {
			return fmt.Errorf("they are %q, and not %q: %w", app.Finalizers, want, err)
		}
		return nil
	})
}

func TestANamedFinalizerIsOnEveryPrimary(t *testing.T) {
	m := newMove(t)
	m.start(m.build(func(b *graph) { b.Add("Config", versioned("config")) }, workflow.Finalizer(earlierFinalizer)))
	m.Create(m.app)
	m.AwaitReady(m.app)
	m.awaitFinalizers(earlierFinalizer)
	m.edit(func(app *v1.App) { app.Finalizers = nil })
	m.awaitFinalizers(earlierFinalizer)
	m.AssertRestartIsSilent()
	m.Delete(m.app)
	m.AwaitGone(m.app)
}

func TestEarlierFinalizers(t *testing.T) {
	const older = "cleanup.example.com"
	named, previous := workflow.Finalizer(earlierFinalizer), workflow.PreviousFinalizers(older)
	for name, c := range map[string]struct {
		options   []workflow.Option
		had, want []string
	}{
		"kept":               {[]workflow.Option{named}, []string{earlierFinalizer}, []string{earlierFinalizer}},
		"ours is given up":   {[]workflow.Option{named}, []string{earlierFinalizer, defaultFinalizer}, []string{earlierFinalizer}},
		"renamed":            {[]workflow.Option{named, previous}, []string{older, defaultFinalizer}, []string{earlierFinalizer}},
		"replaced by ours":   {[]workflow.Option{previous}, []string{older}, []string{defaultFinalizer}},
		"named and previous": {[]workflow.Option{workflow.Finalizer(older), previous}, []string{older}, []string{older}},
	} {
		for _, deleted := range []bool{false, true} {
			t.Run(fmt.Sprint(name, " deleted=", deleted), func(t *testing.T) {
				m := newMove(t)
				m.app.Finalizers = append([]string{othersFinalizer}, c.had...)
				if m.Create(m.app); deleted {
					m.Delete(m.app)
				}
				m.start(m.build(func(b *graph) { b.Add("Cleanup", &cleanup{move: m}) }, c.options...))
				if !deleted {
					m.AwaitReady(m.app)
					m.awaitFinalizers(append([]string{othersFinalizer}, c.want...)...)
					m.wantSteps()
					m.Delete(m.app)
				}
				m.awaitFinalizers(othersFinalizer)
				m.wantSteps("cleanup")
			})
		}
	}
}

func TestADeletionThatBeganBeforeTheTakeoverWarnsOfWhatItSkips(t *testing.T) {
	m := newMove(t)
	config := versioned("config")
	config.BeforeRemove = func(*dependent.Scope, *v1.App, *corev1.ConfigMap) error { return nil }
	m.app.Finalizers = []string{earlierFinalizer}
	m.Create(m.app)
	m.reportAsEarlier("1")
	m.Delete(m.app)
	m.start(m.build(func(b *graph) { b.Add("Config", config) }, workflow.Finalizer(earlierFinalizer)))
	m.AwaitGone(m.app)
	m.AwaitEvent(m.app, "LeftBehind", "Config may be left behind")
}

func TestASharedFinalizerOutsideTheSelector(t *testing.T) {
	m := newMove(t)
	theirs := v1.NewApp(m.Namespace, "theirs")
	theirs.Finalizers, m.app.Labels = []string{earlierFinalizer}, map[string]string{"operator": "new"}
	m.Create(m.app, theirs)
	w := m.build(func(b *graph) { b.Add("Cleanup", &cleanup{move: m}) },
		workflow.Finalizer(earlierFinalizer), workflow.Selector(labels.SelectorFromSet(m.app.Labels)))
	m.start(w)
	m.AwaitReady(m.app)
	m.edit(func(app *v1.App) { app.Labels = nil })
	m.Delete(theirs)
	m.Delete(m.app)
	m.AwaitGone(m.app)
	m.Settle()
	m.wantSteps("cleanup")
	if got := harness.Read(m.Fixture, theirs).Finalizers; len(got) != 1 {
		t.Errorf("the other operator's primary has the finalizers %q", got)
	}
	plan, err := w.Plan(t.Context(), m.Client, theirs)
	if o := plan.Of("Cleanup"); err != nil || !o.Settled || len(o.Changes) > 0 {
		t.Errorf("the plan for it has %+v, %v", o, err)
	}
}

func TestBadOptionsForATakeover(t *testing.T) {
	hold := workflow.Hold(func(*v1.App) (bool, error) { return false, nil })
	for want, options := range map[string][]workflow.Option{
		`its finalizer "" is malformed`:                     {workflow.Finalizer("")},
		`its finalizer "a b" is malformed`:                  {workflow.PreviousFinalizers("a b")},
		`its finalizer "orphan" is the garbage collector's`: {workflow.PreviousFinalizers("orphan")},
		"it has 2 Hold options":                             {hold, hold},
		"its Hold is not for a primary of type":             {workflow.Hold(func(*corev1.Pod) (bool, error) { return false, nil })},
	} {
		if _, err := workflow.New[*v1.App]("app", options...).Build(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Build gave %v; want %s", err, want)
		}
	}
}
