package main

import (
	"flag"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/espalier/espalier/examples/opensearch/api/v1alpha1"
	"github.com/espalier/espalier/workflow/schedule"
)

func parse(t *testing.T, line string) *flags {
	t.Helper()
	f, set := &flags{}, flag.NewFlagSet("operator", flag.ContinueOnError)
	f.bind(set)
	if err := set.Parse(strings.Fields(line)); err != nil {
		t.Fatal(err)
	}
	return f
}

func TestFlagsReachTheSchedule(t *testing.T) {
	o, err := parse(t, "-min-concurrency=2 -max-concurrency=9 -backoff-first=2s -backoff-max=1m -interval=1h -bucket-rate=5 -bucket-size=7").scheduling()
	if err != nil || o.MinConcurrency != 2 || o.MaxConcurrency != 9 || o.Backoff != (schedule.Backoff{First: 2 * time.Second, Max: time.Minute}) ||
		o.Interval(nil) != time.Hour || o.Bucket.Limit() != 5 || o.Bucket.Burst() != 7 {
		t.Errorf("got %+v, %v", o, err)
	}
	for _, line := range []string{"-poll=0", "-backoff-first=1m", "-interval=-1s", "-bucket-rate=-1", "-bucket-size=0"} {
		name, _, _ := strings.Cut(line, "=")
		if _, err := parse(t, line).scheduling(); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("%s gives %v, want an error that names it", line, err)
		}
	}
}

func TestTheRolloutIsOffByDefault(t *testing.T) {
	for line, want := range map[string]int{"": 1, "-rollout-at-once=0": 1, "-rollout-at-once=2": 2, "-rollout-at-once=-1": 0} {
		if options, err := parse(t, line).setupOptions(); len(options) != want || (err != nil) != (want == 0) {
			t.Errorf("%q gives %d options and the error %v; want %d", line, len(options), err, want)
		}
	}
}

func TestFlagsChooseTheLease(t *testing.T) {
	scheme := runtime.NewScheme()
	if err := v1alpha1.AddToScheme(scheme); err != nil {
		t.Fatal(err)
	}
	const lease = "opensearch.examples.espalier.dev"
	for line, want := range map[string]string{"": "", "-leader-elect": lease, "-unlabelled": lease, "-shard=a -unlabelled": lease + "-shard-a"} {
		o, err := parse(t, line).managerOptions(scheme)
		if err != nil || o.LeaderElection != (want != "") || o.LeaderElection && o.LeaderElectionID != want {
			t.Errorf("%q elects: %t, on %q, with error %v; want %q", line, o.LeaderElection, o.LeaderElectionID, err, want)
		}
	}
}
