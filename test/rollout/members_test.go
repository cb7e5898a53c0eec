package rollout_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/test/harness"
)

func (s site) setPools(pools string) {
	s.T.Helper()
	s.set("db", "pools", pools)
	s.AwaitReady(s.app("db"))
}

func TestPatchOfAnItem(t *testing.T) {
	s, each := newSite(t), eachPool(1)
	theirs := s.configMap("theirs")
	theirs.Data = map[string]string{"own": "theirs"}
	s.Create(theirs)
	s.run(func(b *builder) {
		b.Each("Pools", &each).Add("Route", &dependent.Patch[*app, *corev1.ConfigMap]{Desired: func(s *scope, _ *app) ([]runtime.ApplyConfiguration, error) {
			return []runtime.ApplyConfiguration{corev1ac.ConfigMap("theirs", "").WithData(map[string]string{each.Item(s).name: each.Item(s).image})}, nil
		}})
	})
	has := func(want string) {
		t.Helper()
		s.want("the target", want, fmt.Sprint(harness.Read(s.Fixture, s.configMap("theirs")).Data))
	}
	s.createPools("db", "a=1 b=1 c=1")
	s.AwaitReady(s.app("db"))
	has("map[a:1 b:1 c:1 own:theirs]")
	s.sent()
	s.setPools("a=1 b=2 c=1")
	has("map[a:1 b:2 c:1 own:theirs]")
	s.want("the writes of the target", "apply configmaps/theirs", brief(s.sent().Writes().For("configmaps")))
	s.AssertRestartIsSilent()

	s.Stop()
	s.set("db", "pools", "b=2 c=1")
	s.Start()
	s.AwaitReady(s.app("db"))
	has("map[b:2 c:1 own:theirs]")
	s.Delete(s.app("db"))
	s.AwaitGone(s.app("db"))
	has("map[own:theirs]")
}

func TestRefOfAnItem(t *testing.T) {
	s, each := newSite(t), eachPool(1)
	s.run(func(b *builder) {
		key := &dependent.Ref[*app, *corev1.Secret]{Name: func(s *scope, _ *app) (string, error) { return each.Item(s).name, nil }}
		members := b.Each("Pools", &each)
		members.Add("Key", key)
		members.Add("Config", &configMap{Desired: func(s *scope, _ *app) (*corev1.ConfigMap, error) {
			return textMap(each.Item(s).name, string(key.Get(s).Data["text"])), nil
		}}).DependsOn(key)
	})
	secret := func(name string) *corev1.Secret {
		return &corev1.Secret{ObjectMeta: s.Meta(name), StringData: map[string]string{"text": "key-of-" + name}}
	}
	s.Create(secret("b"))
	s.createPools("db", "a b")
	s.AwaitUnready(s.app("db"), "Pools[a].Key")
	s.awaitText("b", "key-of-b")
	s.Create(secret("a"))
	s.AwaitReady(s.app("db"))

	// b moves up, and must still hear of its own Secret, and no longer of a's.
	s.setPools("b")
	s.sent()
	s.Must(s.Patch(secret("b"), `{"stringData":{"text":"rotated"}}`))
	s.awaitText("b", "rotated")
	s.want("the requests", "apply configmaps/b", brief(s.sent()))
	before, _ := s.Passes()
	s.Must(s.Patch(secret("a"), `{"stringData":{"text":"rotated"}}`))
	s.AssertSilent("after a change of what no item refers to")
	after, _ := s.Passes()
	s.want("the passes", before, after)
}

func TestJobOfAnItem(t *testing.T) {
	s, each := newSite(t), eachPool(1)
	s.run(func(b *builder) {
		b.Each("Pools", &each).Add("Migrate", &dependent.Task[*app]{
			Key: func(s *scope, _ *app) (string, error) { return each.Item(s).image, nil },
			Job: func(s *scope, _ *app, _ string) (*batchv1.Job, error) {
				pods := podsOf(each.Item(s))
				pods.Spec.RestartPolicy = corev1.RestartPolicyNever
				return &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: each.Item(s).name}, Spec: batchv1.JobSpec{Template: pods}}, nil
			},
		})
	})
	jobs := func(want ...string) {
		t.Helper()
		s.Await(fmt.Sprint("the Jobs ", want), func(ctx context.Context) error {
			var list batchv1.JobList
			var got []string
			err := s.Client.List(ctx, &list, client.InNamespace(s.Namespace))
			for _, job := range list.Items {
				got = append(got, job.Spec.Template.Labels["pool"]+"="+job.Spec.Template.Spec.Containers[0].Image)
			}
			return errors.Join(err, differ(want, got))
		})
	}
	s.createPools("db", "a=1 b=1")
	s.AwaitReady(s.app("db"))
	jobs("a=1", "b=1")

	s.Cluster.Node.Plan(s.Namespace, func(*corev1.Pod) cluster.PodPlan { return cluster.PodPlan{State: cluster.PodUnready} })
	s.set("db", "pools", "a=2 b=2")
	s.AwaitUnready(s.app("db"), "Pools[a].Migrate")
	s.Restart()
	s.want("the writes for b", "", brief(s.sent().Writes().Where(func(r proxy.Request) bool { return strings.HasPrefix(r.Name, "b-") })))
	s.want("b's task has started", false, strings.Contains(s.stateOf(harness.Read(s.Fixture, s.app("db"))), `"Pools[b].Migrate":{"started":"2"`))
	s.Cluster.Node.Plan(s.Namespace, nil)
	s.AwaitReady(s.app("db"))
	jobs("a=2", "b=2")

	s.setPools("b=2")
	jobs("b=2")
	if state := s.stateOf(harness.Read(s.Fixture, s.app("db"))); strings.Contains(state, "Pools[a]") || !strings.Contains(state, "Pools[b]") {
		t.Errorf("the state is %s; want only that of b", state)
	}
}

func TestItemsAreRecreatedOneAtATime(t *testing.T) {
	s, each := newSite(t), eachPool(1)
	s.run(func(b *builder) {
		b.Each("Pools", &each).Add("Config", &configMap{Recreate: true, Desired: func(s *scope, _ *app) (*corev1.ConfigMap, error) {
			c := textMap(each.Item(s).name, each.Item(s).image)
			c.Immutable = new(true)
			return c, nil
		}})
	})
	s.createPools("db", "a=1 b=1")
	s.AwaitReady(s.app("db"))
	s.Must(s.Patch(s.configMap("a"), `{"metadata":{"finalizers":["example.com/slow"]}}`))
	s.sent()
	forB := func(r proxy.Request) bool { return r.Name == "b" }

	s.set("db", "pools", "a=2 b=2")
	s.AwaitUnready(s.app("db"), "Pools[a].Config")
	s.want("the requests for b", "", brief(s.sent().Where(forB)))
	s.Restart()
	s.want("the requests for b after a restart", "", brief(s.sent().Where(forB)))
	s.Must(s.Patch(s.configMap("a"), `{"metadata":{"finalizers":null}}`))
	s.AwaitReady(s.app("db"))
	s.awaitText("a", "2")
	s.awaitText("b", "2")
}

func TestWakeRunsAMemberForEveryItem(t *testing.T) {
	s, each, wake := newSite(t), eachPool(0), make(chan client.ObjectKey)
	var outside atomic.Int32
	s.run(func(b *builder) {
		b.Each("Pools", &each).Add("Config", &configMap{
			Options: dependent.Options{Wake: wake},
			Desired: func(s *scope, _ *app) (*corev1.ConfigMap, error) {
				return textMap(each.Item(s).name, fmt.Sprint(outside.Load())), nil
			},
		})
	})
	s.createPools("db", "a b")
	s.AwaitReady(s.app("db"))
	s.sent()
	outside.Store(1)
	wake <- client.ObjectKeyFromObject(s.app("db"))
	s.awaitText("a", "1")
	s.awaitText("b", "1")
}

func TestMaxConcurrentCallsCoversAllItems(t *testing.T) {
	s, each := newSite(t), eachPool(0)
	var mu sync.Mutex
	running, calls, peak := map[string]bool{}, map[string]bool{}, 0
	s.run(func(b *builder) {
		b.Each("Pools", &each).Add("Check", &dependent.Value[*app, bool]{
			Options: dependent.Options{MaxConcurrentCalls: 2},
			Compute: func(s *scope, a *app) (bool, error) {
				name := a.Name + "/" + each.Item(s).name
				for _, runs := range []bool{true, false} {
					mu.Lock()
					note(running, name, runs, &peak)
					calls[name] = true
					mu.Unlock()
					if runs {
						time.Sleep(20 * time.Millisecond) // for others to begin in, if they may
					}
				}
				return true, nil
			},
		})
	})
	for _, name := range []string{"db", "other"} {
		s.createPools(name, "a b c d")
	}
	s.AwaitReady(s.app("db"))
	s.AwaitReady(s.app("other"))
	mu.Lock()
	defer mu.Unlock()
	s.want("the calls", "[db/a db/b db/c db/d other/a other/b other/c other/d]", fmt.Sprint(slices.Sorted(maps.Keys(calls))))
	if peak > 2 {
		t.Errorf("%d calls ran at once", peak)
	}
}
