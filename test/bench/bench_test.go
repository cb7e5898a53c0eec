package main

import (
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/espalier/espalier/test/workload"
)

func TestVerdictsFollowTheSamples(t *testing.T) {
	for _, tc := range []struct {
		measure measure
		samples map[contender]samples
		want    string
	}{
		{"unchanged/cpu", map[contender]samples{espalier: {3e-6, 2e-6, 90e-6}, careful: {1e-4}}, "| met: 0.03× careful | 3 µs (2–90, n=3) | 100 µs (n=1) 33.3× |"},
		{"unchanged/cpu", map[contender]samples{espalier: {3e-6}, careful: {1e-4}, stripped: {6e-5}}, "| met: 0.03× careful; **missed**: 0.05× stripped |"},
		{"unchanged/cpu", map[contender]samples{espalier: {11e-6}, flux: {1}}, "| not measured |"},
		{"unchanged/requests", map[contender]samples{espalier: {0, 0, 0.5}}, "| **missed** |"},
		{"create/time", map[contender]samples{espalier: {30}, careful: {10}, apply: {40}}, "| met: 0.75× apply |"},
		{"create/heap", map[contender]samples{espalier: {90}, lean: {20}, careful: {40}}, "| met: 0.5× careful |"},
		{"shards/share", map[contender]samples{espalier: {0.3, 0.3, 0.5}}, "| **missed** |"},
		{"memos/heap", map[contender]samples{espalier: {500, 530}}, "| **missed** | 515 B (500–530, n=2) |"},
	} {
		r := newResults(1)
		r.Samples[tc.measure] = tc.samples
		if table := r.markdown(); !strings.Contains(table, tc.want) {
			t.Errorf("want %q in:\n%s", tc.want, table)
		}
	}
}

func TestKeptSamplesGiveWayToNewOnes(t *testing.T) {
	dir, first, second := t.TempDir(), newResults(1), newResults(1)
	first.add(espalier, figures{"create/time": 1, "slow/ratio": 1})
	if err := first.save(dir); err != nil {
		t.Fatal(err)
	}
	if err := second.load(dir); err != nil {
		t.Fatal(err)
	}
	second.add(espalier, figures{"slow/ratio": 3})
	if kept, replaced := second.Samples["create/time"][espalier].median(), second.Samples["slow/ratio"][espalier].median(); kept != 1 || replaced != 3 {
		t.Errorf("the medians are %v and %v, want 1 and 3", kept, replaced)
	}
	if newResults(10).load(dir) == nil {
		t.Error("samples of another size were kept")
	}
}

// A careful peer that did less would be cheaper than any real one.
func TestCarefulRepairsEveryObjectAndKeepsWhatOthersAdd(t *testing.T) {
	changed := workload.NewApp("n", "a")
	changed.Spec.Version, changed.Spec.Replicas, changed.Spec.Settings = "3", 2, nil
	for i, desired := range sevenObjects(changed) {
		live := sevenObjects(workload.NewApp("n", "a"))[i]
		live.SetResourceVersion("1")
		live.GetLabels()["team"] = "other"
		switch live := live.(type) {
		case *corev1.Service:
			live.Spec.Ports[0].Port++
		case *appsv1.Deployment:
			live.Spec.Template.Spec.Containers[0].ReadinessProbe = nil
		}
		if holds(live, desired) {
			t.Errorf("%s: the drift went unseen", live.GetName())
		}
		if setOwnFields(live, desired); !holds(live, desired) || live.GetLabels()["team"] == "" {
			t.Errorf("%s: got %v", live.GetName(), live)
		}
	}
}
