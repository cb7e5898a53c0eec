package main

import (
	"errors"
	"flag"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/runtime"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/espalier/espalier/examples/opensearch/api/v1alpha1"
	"github.com/espalier/espalier/examples/opensearch/internal/controller"
	"github.com/espalier/espalier/workflow"
	"github.com/espalier/espalier/workflow/schedule"
)

type flags struct {
	operator controller.Options
	manager  ctrl.Options
	schedule schedule.Options[*v1alpha1.OpenSearch]
	shard    schedule.Shard
	interval time.Duration
	rate     float64
	burst    int
	slots    int
}

func (f *flags) bind(set *flag.FlagSet) {
	set.StringVar(&f.manager.HealthProbeBindAddress, "health-probe-bind-address", ":8081", "The address of /healthz and /readyz, or 0 for none.")
	set.StringVar(&f.manager.Metrics.BindAddress, "metrics-bind-address", "0", "The address of /metrics, or 0 for none.")
	set.DurationVar(&f.operator.Poll, "poll", 2*time.Second, "The time between looks at OpenSearch during an operation. At rest it is 15 times as long.")

	set.IntVar(&f.schedule.MinConcurrency, "min-concurrency", 0, "How many passes may always run at once. 0 means 4, or the ceiling if that is lower.")
	set.IntVar(&f.schedule.MaxConcurrency, "max-concurrency", 0, "How many passes may ever run at once. 0 means 128, or the floor if that is higher.")
	set.DurationVar(&f.schedule.Backoff.First, "backoff-first", time.Second, "The delay before the first retry. It doubles with each.")
	set.DurationVar(&f.schedule.Backoff.Max, "backoff-max", 30*time.Second, "The longest delay before a retry.")
	set.DurationVar(&f.interval, "interval", 0, "The time, give or take 10%, between routine passes that call every function afresh. 0 means none.")
	set.Float64Var(&f.rate, "bucket-rate", 0, "How many passes may start in a second. 0 means no limit.")
	set.IntVar(&f.burst, "bucket-size", 100, "How many passes may start in a burst, with -bucket-rate.")
	set.IntVar(&f.slots, "rollout-at-once", 0, "How many clusters may change at once for any reason but an edit of their own, such as a new build. 0 means no limit.")

	set.BoolVar(&f.manager.LeaderElection, "leader-elect", false, "Work only while holding the Lease. Other replicas stand by with full caches.")
	set.StringVar(&f.manager.LeaderElectionNamespace, "leader-election-namespace", "", "The namespace of the Lease. Empty means the pod's own.")
	set.StringVar(&f.shard.Name, "shard", "", "Serve the resources whose label "+schedule.ShardLabel+" has this value. Implies -leader-elect.")
	set.BoolVar(&f.shard.Unlabelled, "unlabelled", false, "Serve the resources without that label. Set it on one shard only. Implies -leader-elect.")
}

func (f *flags) scheduling() (schedule.Options[*v1alpha1.OpenSearch], error) {
	options := f.schedule
	switch {
	case f.operator.Poll <= 0 || options.Backoff.First <= 0 || f.burst <= 0:
		return options, errors.New("-poll, -backoff-first and -bucket-size must be positive")
	case options.Backoff.Max < options.Backoff.First:
		return options, errors.New("-backoff-max must not be less than -backoff-first")
	case f.interval < 0 || f.rate < 0:
		return options, errors.New("-interval and -bucket-rate must not be negative")
	}
	options.Interval = func(*v1alpha1.OpenSearch) time.Duration { return f.interval }
	if f.rate > 0 {
		options.Bucket = rate.NewLimiter(rate.Limit(f.rate), f.burst)
	}
	return options, nil
}

func (f *flags) setupOptions() ([]workflow.SetupOption, error) {
	scheduling, err := f.scheduling()
	options := []workflow.SetupOption{workflow.Schedule(scheduling)}
	switch {
	case f.slots < 0:
		return nil, errors.New("-rollout-at-once must not be negative")
	case f.slots > 0:
		options = append(options, workflow.Rollout(workflow.RolloutOptions[*v1alpha1.OpenSearch]{AtOnce: f.slots}))
	}
	return options, err
}

func (f *flags) managerOptions(scheme *runtime.Scheme) (ctrl.Options, error) {
	options := f.manager
	options.Scheme, options.LeaderElectionID = scheme, "opensearch.examples.espalier.dev"
	switch {
	case f.shard != schedule.Shard{}:
		return schedule.WithShard(options, f.shard, &v1alpha1.OpenSearch{})
	case options.LeaderElection:
		return schedule.WithStandby(options)
	}
	return options, nil
}
