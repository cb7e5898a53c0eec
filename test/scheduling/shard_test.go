package scheduling

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/workflow/schedule"
)

func in(shard string) map[string]string { return map[string]string{schedule.ShardLabel: shard} }

func (w world) startShard(o ctrl.Options, shard schedule.Shard) *replica {
	w.T.Helper()
	o, err := schedule.WithShard(o, shard, w.widget(""))
	w.Must(err)
	return w.start(o, options{MaxConcurrency: 1}, idle)
}

func (w world) relabel(name, shard string) {
	w.T.Helper()
	w.patch(fmt.Sprintf(`{"metadata":{"labels":{%q:%q}}}`, schedule.ShardLabel, shard), name)
}

func TestShardsDivideThePrimaries(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.create(in("blue"), "blue")
	w.create(in("green"), "green", "other")
	w.create(nil, "plain")
	blue := w.startShard(w.managerOptions(), schedule.Shard{Name: "blue", Unlabelled: true})
	green := w.startShard(w.managerOptions(), schedule.Shard{Name: "green"})
	var wantBlue, wantGreen []string
	expect := func(step string, moreBlue, moreGreen []string) {
		t.Helper()
		wantBlue, wantGreen = append(wantBlue, moreBlue...), append(wantGreen, moreGreen...)
		got := [][]string{blue.awaitPasses(len(wantBlue)), green.awaitPasses(len(wantGreen))}
		if diff := cmp.Diff([][]string{wantBlue, wantGreen}, got); diff != "" {
			t.Fatalf("passes after %s: %s", step, diff)
		}
	}
	expect("the start", []string{"blue", "plain"}, []string{"green", "other"})
	blue.awaitCached(1, "blue", "plain")
	green.awaitCached(1, "green", "other")

	// A stray pass for these would show in the next step.
	w.patch(`{"metadata":{"labels":{"a":"b"}}}`, "other")
	expect("an edit", nil, []string{"other"})
	harness.Must(t, w.Client.Delete(t.Context(), w.widget("other")))
	expect("a deletion", nil, []string{"other"})

	w.relabel("plain", "green")
	expect("a move to green", []string{"plain"}, []string{"plain"})
	w.patch(`{"metadata":{"labels":{"a":"b"}}}`, "plain")
	expect("an edit after the move", nil, []string{"plain"})
	w.relabel("green", "blue")
	expect("a move to blue", []string{"green"}, []string{"green"})
	blue.awaitCached(1, "blue", "green")
	green.awaitCached(1, "plain")

	blue.Proxy.LoseEvents(func() {
		w.relabel("blue", "green")
		w.create(nil, "new")
	}, "widgets")
	blue.awaitCached(1, "green", "new")
	harness.Must(t, w.Client.Delete(t.Context(), w.widget("new")))
	blue.awaitCached(1, "green")

	standby := w.startShard(w.managerOptions(), schedule.Shard{Name: "green"})
	standby.awaitCached(1, "blue", "plain")
	green.Stop()
	if got := standby.awaitPasses(2); !slices.Equal(got, []string{"blue", "plain"}) {
		t.Errorf("green's standby ran %v", got)
	}
}

func TestAShardKeepsTheAuthorsCacheSettings(t *testing.T) {
	t.Parallel()
	gold, silver := labels.Set{"tier": "gold"}.AsSelector(), labels.Set{"tier": "silver"}.AsSelector()
	byKind := func(w world, settings cache.ByObject) map[client.Object]cache.ByObject {
		return map[client.Object]cache.ByObject{w.widget(""): settings}
	}
	for name, set := range map[string]func(world, *cache.Options){
		"default selector": func(_ world, o *cache.Options) { o.DefaultLabelSelector = gold },
		"namespace's selector": func(w world, o *cache.Options) {
			o.DefaultLabelSelector, o.DefaultNamespaces[w.Namespace] = silver, cache.Config{LabelSelector: gold}
		},
		"kind's selector in all namespaces": func(w world, o *cache.Options) {
			here := fields.OneTermEqualSelector("metadata.namespace", w.Namespace)
			o.DefaultNamespaces, o.ByObject = nil, byKind(w, cache.ByObject{Label: gold, Field: here})
		},
		"kind's selector in one namespace": func(w world, o *cache.Options) {
			o.ByObject = byKind(w, cache.ByObject{Label: silver, Namespaces: map[string]cache.Config{w.Namespace: {LabelSelector: gold}}})
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			w.create(labels.Merge(in("blue"), labels.Set{"tier": "gold"}), "blue-gold")
			w.create(labels.Merge(in("blue"), labels.Set{"tier": "silver"}), "blue-silver")
			w.create(labels.Merge(in("green"), labels.Set{"tier": "gold"}), "green-gold")
			w.create(labels.Set{"tier": "gold"}, "plain-gold")
			w.create(nil, "plain")
			other := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: w.Namespace, Name: "other", Labels: labels.Set{"tier": "gold"}}}
			harness.Must(t, w.Client.Create(t.Context(), other))

			o := w.managerOptions() // One value for all, to show that none changes its maps.
			set(w, &o.Cache)
			w.startShard(o, schedule.Shard{Unlabelled: true}).awaitCached(1, "plain-gold")
			w.startShard(o, schedule.Shard{Name: "green", Unlabelled: true}).awaitCached(1, "green-gold", "plain-gold")
			blue := w.startShard(o, schedule.Shard{Name: "blue"})
			blue.awaitCached(1, "blue-gold")
			cluster.Eventually(t, "another kind, which is not split", func(ctx context.Context) error {
				return blue.mgr.GetCache().Get(ctx, client.ObjectKeyFromObject(other), other)
			})
		})
	}
}

func TestARefSeesAPrimaryOfAnotherShard(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	follower, followed := w.app("follower"), w.app("followed")
	follower.Labels, followed.Labels = in("blue"), in("green")
	harness.Create(t, w.Cluster, follower)
	harness.Create(t, w.Cluster, followed)
	w.run(plan{elect: true, shard: "blue", declare: func(b *graph) {
		b.Add("Peer", &dependent.Ref[*app, *app]{
			Name:  func(*dependent.Scope, *app) (string, error) { return followed.Name, nil },
			Ready: func(_ *dependent.Scope, _, peer *app) error { return dependent.Wait("it is at %s", peer.Spec.Version) },
		})
	}})
	w.AwaitUnready(follower, "it is at 2.19.1")
	w.edit("3.5.0", followed.Name)
	w.AwaitUnready(follower, "it is at 3.5.0")
}
