package scheduling

import (
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/workflow/schedule"
)

// Writes are what takes the time, so each widget is written once, and serves every step.
func TestThousandsOfPrimaries(t *testing.T) {
	t.Parallel()
	w, names := newOrderedWorld(t), numbered(3000)
	members := map[string][]string{"a": names[:1000], "b": names[1000:2000], "c": names[2000:]}
	all, changed := names[:2000], names[1990:2000] // Last in the list.

	o, err := schedule.WithStandby(w.managerOptions())
	harness.Must(t, err)
	blind := o // This leader only holds the Lease.
	blind.Cache.DefaultLabelSelector = labels.Set{"no": "such"}.AsSelector()
	leader := w.start(blind, options{}, idle)
	<-leader.mgr.Elected()
	standby := w.start(o, options{}, idle)
	w.create(nil, names[0])
	standby.awaitCached(1, names[0])
	w.create(nil, names[1:500]...) // A creation is queued as Changed, just as an edit is.
	w.create(in("a"), names[500:1000]...)
	w.create(in("b"), members["b"]...)
	w.patch(`{"spec":{"size":2}}`, changed...)
	standby.awaitQueued()
	leader.Stop()
	standby.assertFirst("standby", changed, all)
	standby.Stop()

	restarted := w.start(w.managerOptions(), options{}, idle)
	restarted.assertFirst("restart", changed, all)
	restarted.Stop()
	if n := len(restarted.passes()); n != len(all) {
		t.Errorf("the restart took %d passes, want %d", n, len(all))
	}

	harness.Must(t, w.Client.Delete(t.Context(), w.widget(marker)))
	w.create(in("c"), members["c"]...)
	shards := map[string]*replica{}
	for name := range members {
		shards[name] = w.startShard(w.managerOptions(), schedule.Shard{Name: name, Unlabelled: name == "a"})
	}
	for name, shard := range shards {
		shard.awaitAll(members[name]...)
		shard.awaitCached(anyGeneration, members[name]...)
		shard.Stop()
		if diff := cmp.Diff(members[name], slices.Sorted(slices.Values(shard.passes()))); diff != "" {
			t.Errorf("shard %s did not serve each of its own once, and no other: %s", name, diff)
		}
	}
}
