package scheduling

import (
	"context"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/harness"
)

// capped declares a dependent of which two calls run at once, and a ConfigMap beside it.
func capped(calls *journal, body func(context.Context)) func(*graph) {
	return func(b *graph) {
		withConfig(b)
		b.Add("Capped", &check{
			Options: dependent.Options{MaxConcurrentCalls: 2},
			When:    func(a *app) (bool, error) { return a.Spec.Version != "without", nil },
			Compute: func(s *dependent.Scope, a *app) (bool, error) {
				defer calls.begin(a.Name)()
				body(s.Context())
				return true, nil
			},
		})
	}
}

func TestMaxConcurrentTakesTurnsAndHoldsUpNothingElse(t *testing.T) {
	t.Parallel()
	w, calls, endOne := newWorld(t), &journal{t: t}, make(chan struct{})
	// A pass that blocked while in line would take the last place.
	o := w.run(plan{
		schedule: appOptions{MinConcurrency: 3, MaxConcurrency: 3},
		declare:  capped(calls, func(ctx context.Context) { await(ctx, endOne) }),
	})
	w.createApps("a", "b")
	calls.awaitPasses(2)
	for _, name := range []string{"z-deleted", "y", "x-switched-off", "w", "v-deleted", "u"} {
		w.createApps(name)
		w.AwaitUnready(w.app(name), "Capped", "waiting for a turn")
		harness.Must(t, w.Client.Get(t.Context(), client.ObjectKey{Namespace: w.Namespace, Name: name}, &corev1.ConfigMap{}))
	}
	unconcerned := w.app("unconcerned")
	unconcerned.Spec.Version = "without"
	w.AwaitReady(harness.Create(t, w.Cluster, unconcerned))

	harness.Must(t, w.Client.Delete(t.Context(), w.app("z-deleted")))
	harness.Must(t, w.Client.Delete(t.Context(), w.app("v-deleted")))
	w.edit("without", "x-switched-off")
	w.awaitReady("x-switched-off") // Its event came after the deletions'.
	for begun := 3; begun <= 5; begun++ {
		endOne <- struct{}{}
		calls.awaitPasses(begun)
	}
	close(endOne)
	w.awaitReady("a", "b", "y", "w", "u")
	o.Settle()
	if got, want := calls.passes()[2:], []string{"y", "w", "u"}; !slices.Equal(got, want) {
		t.Errorf("the turns went to %v, want %v", got, want)
	}
	if peak := calls.takePeak(); peak != 2 {
		t.Errorf("%d calls ran at once, want 2", peak)
	}
}

func TestWaitingForATurnAfterARestartIsSilent(t *testing.T) {
	t.Parallel()
	w, names, calls, release := newWorld(t), numbered(6), &journal{t: t}, make(chan struct{})
	w.converge(plan{declare: capped(&journal{t: t}, func(context.Context) {})}, names...)
	o := w.run(plan{declare: capped(calls, func(ctx context.Context) { await(ctx, release) })})
	o.awaitAll(names...)
	close(release)
	calls.awaitAll(names...)
	o.AssertSilent("after a restart")
}
