package schedule

import (
	"context"
	"strings"
	"testing"
	"time"

	"golang.org/x/time/rate"
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

var idle = reconcile.Func(func(context.Context, reconcile.Request) (reconcile.Result, error) {
	return reconcile.Result{}, nil
})

func TestConcurrencyDefaults(t *testing.T) {
	for _, tc := range []struct {
		options        options
		manager        config.Controller
		floor, ceiling int
	}{
		{options{}, config.Controller{}, 4, 128},
		{options{MaxConcurrency: 2}, config.Controller{MaxConcurrentReconciles: 9}, 2, 2},
		{options{MinConcurrency: 200}, config.Controller{}, 200, 200},
		{options{}, config.Controller{MaxConcurrentReconciles: 1}, 1, 1},
		{options{}, config.Controller{MaxConcurrentReconciles: 1, GroupKindConcurrency: map[string]int{"Deployment.apps": 9}}, 4, 9},
	} {
		got, err := ControllerOptions(&stubManager{config: tc.manager}, &appsv1.Deployment{}, idle, tc.options)
		if err != nil {
			t.Fatal(err)
		}
		g := got.Reconciler.(*scheduled[*appsv1.Deployment]).queue.limiter
		if g.floor != tc.floor || g.ceiling != tc.ceiling || got.MaxConcurrentReconciles != tc.ceiling {
			t.Errorf("%+v: %d to %d with %d workers, want %d to %d", tc.options, g.floor, g.ceiling, got.MaxConcurrentReconciles, tc.floor, tc.ceiling)
		}
	}
}

func TestBadOptions(t *testing.T) {
	schedule := func(r reconcile.Reconciler, o options) error {
		_, err := ControllerOptions(&stubManager{}, &appsv1.Deployment{}, r, o)
		return err
	}
	shard := func(o manager.Options, s Shard, primaries ...client.Object) error {
		_, err := WithShard(o, s, primaries...)
		return err
	}
	app, kind := manager.Options{LeaderElectionID: "app"}, &appsv1.Deployment{}
	for _, tc := range []struct {
		err  error
		want string
	}{
		{schedule(nil, options{}), "reconciler is nil"},
		{schedule(idle, options{MaxConcurrency: -1}), "MaxConcurrency is -1"},
		{schedule(idle, options{MaxConcurrency: 1 << 30}), "from 1 to 10000"},
		{schedule(idle, options{MinConcurrency: -1}), "MinConcurrency is -1"},
		{schedule(idle, options{MinConcurrency: 3, MaxConcurrency: 2}), "MinConcurrency is 3"},
		{schedule(idle, options{Bucket: rate.NewLimiter(5, 0)}), "burst 0"},
		{schedule(idle, options{Bucket: rate.NewLimiter(0, 5)}), "rate 0"},
		{shard(app, Shard{}, kind), "serve nothing"},
		{shard(app, Shard{Name: "Blue"}, kind), `shard "Blue": a name must be`},
		{shard(app, Shard{Name: "a,b"}, kind), "a name must be"},
		{shard(app, Shard{Name: "a "}, kind), "a name must be"},
		{shard(app, Shard{Name: strings.Repeat("a", 64)}, kind), "at most 63"},
		{shard(app, Shard{Name: "a"}), "no primary kind"},
		{shard(manager.Options{}, Shard{Name: "a"}, kind), "LeaderElectionID is empty"},
		{shard(manager.Options{LeaderElectionID: strings.Repeat("a", 250)}, Shard{Name: "a"}, kind), "its Lease cannot be named"},
		{shard(manager.Options{LeaderElectionResourceLockInterface: &resourcelock.LeaseLock{}}, Shard{Name: "a"}, kind), "a Lease of its own"},
		{shard(manager.Options{LeaderElectionID: "app", GracefulShutdownTimeout: new(time.Minute)}, Shard{Name: "a"}, kind), "GracefulShutdownTimeout is 1m0s"},
	} {
		if tc.err == nil || !strings.Contains(tc.err.Error(), tc.want) {
			t.Errorf("error is %v, want one with %q", tc.err, tc.want)
		}
	}
}

func TestWithStandbyKeepsTheAuthorsTimings(t *testing.T) {
	got, err := WithStandby(manager.Options{LeaderElectionID: "app", LeaseDuration: new(time.Minute)})
	if err != nil || *got.LeaseDuration != time.Minute || got.RenewDeadline != nil || got.RetryPeriod != nil {
		t.Errorf("got %v, %v, %v and error %v", got.LeaseDuration, got.RenewDeadline, got.RetryPeriod, err)
	}
	if *got.GracefulShutdownTimeout >= 0 {
		t.Errorf("the Lease would be released after %v, whatever still runs", *got.GracefulShutdownTimeout)
	}
}
