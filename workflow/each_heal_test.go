package workflow_test

import (
	"errors"
	"fmt"
	"sync/atomic"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/faults/bucket"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
	"github.com/espalier/espalier/workflow/workflowtest"
)

// In these graphs and histories, items could wait for each other for ever.

// declared returns a kit that has had no pass. declare adds the members.
func declared(t *testing.T, list string, declare func(*pools, *workflow.Builder[*testApp], *workflow.GroupBuilder[*testApp])) poolKit {
	t.Helper()
	p, b := &pools{}, workflow.New[*testApp]("test")
	p.declare(1)
	declare(p, b, b.Each("Pools", &p.poolEach))
	return kitWith(t, list)(b.Build())
}

func TestEdgesMayLeaveAnEachAndComeBack(t *testing.T) {
	k := declared(t, "a=1 b=1", func(p *pools, b *workflow.Builder[*testApp], each *workflow.GroupBuilder[*testApp]) {
		seeds := &configMapObject{Desired: func(s *dependent.Scope, _ *testApp) (*corev1.ConfigMap, error) {
			return textMap("seeds", fmt.Sprint(p.Keys(s))), nil
		}}
		each.Add("Config", &p.Config)
		b.Add("Seeds", seeds).DependsOn(&p.Config)
		each.Add("Nodes", &p.Nodes).DependsOn(&p.Config, seeds)
	})
	k.Converge()
	k.list("a=bad b=bad").writes("update a-config, update a")
	k.list("a=2 b=2").writes("update a-config, update a, update b-config, update b")
}

func TestBrokenItemLeavesWhileOthersAreInLine(t *testing.T) {
	k := converged(t, 1, "a=1 b=1", func(p *pools, b *workflow.Builder[*testApp], each *workflow.GroupBuilder[*testApp]) {
		b.Add("Routes", &dependent.Set[*testApp, *corev1.ConfigMap]{Desired: func(s *dependent.Scope, _ *testApp) (routes []*corev1.ConfigMap, _ error) {
			for _, key := range p.Keys(s) {
				routes = append(routes, textMap(key+"-route", ""))
			}
			return routes, nil
		}}).DependsOn(each.All())
	})
	k.list("a=1 b=bad").writes("update b-config, update b")
	k.list("a=2").writes("delete b-route, delete b, delete b-config, update a-config, update a")
}

func TestItemsThatFailOnWhatIsToBeReplacedAreMendedInTurn(t *testing.T) {
	k := declared(t, "a=typo b=typo", func(p *pools, _ *workflow.Builder[*testApp], each *workflow.GroupBuilder[*testApp]) {
		desired := p.Nodes.Desired
		p.Nodes.Desired = func(s *dependent.Scope, app *testApp) (*corev1.ConfigMap, error) {
			if p.Config.Get(s).Data["text"] == "typo" {
				return nil, errors.New("invalid")
			}
			return desired(s, app)
		}
		each.Add("Config", &p.Config)
		each.Add("Nodes", &p.Nodes).DependsOn(&p.Config)
	})
	k.Pass().WantState(workflow.Failed, "Pools[a].Nodes", "Pools[b].Nodes")
	k.list("a=bad b=bad").writes("update a-config, create a")
	k.list("a=1 b=1").writes("update a-config, update a, update b-config, create b")
}

func bucketFor(buckets *bucket.Service, id, class func(*dependent.Scope) string) *dependent.External[*testApp, string] {
	e := buckets.External()
	e.When, e.ID = nil, func(s *dependent.Scope, _ *testApp) (string, error) { return id(s), nil }
	e.Desired = func(s *dependent.Scope, _ *testApp) (string, error) { return class(s), nil }
	e.Ready = func(s *dependent.Scope, app *testApp, class string) error {
		return unlessBad(s, app, textMap("", class))
	}
	return &e
}

func (p *pools) name(s *dependent.Scope) string  { return p.Item(s).name }
func (p *pools) image(s *dependent.Scope) string { return p.Item(s).image }

func TestUnreadyExternalsAreMendedInTurn(t *testing.T) {
	k := declared(t, "a=bad b=bad", func(p *pools, _ *workflow.Builder[*testApp], each *workflow.GroupBuilder[*testApp]) {
		each.Add("Bucket", bucketFor(&bucket.Service{}, p.name, p.image))
	})
	k.writes("create Pools[a].Bucket a, create Pools[b].Bucket b")
	k.restart().list("a=bad2 b=bad2").writes("update Pools[a].Bucket a")
	k.list("a=1 b=1").writes("update Pools[a].Bucket a, update Pools[b].Bucket b")
}

func TestNewKeyDestroysNoExternal(t *testing.T) {
	k := declared(t, "a=data", func(p *pools, _ *workflow.Builder[*testApp], each *workflow.GroupBuilder[*testApp]) {
		each.Add("Bucket", bucketFor(&bucket.Service{}, p.image, p.image))
	})
	k.Converge()
	wantIn(t, k.list("b=data").writes("").Message(), "it exists and is not ours", "Pools[a].Bucket: kept until it is known whether Pools[b].Bucket wants it")
	k.list("b=other").writes("create Pools[b].Bucket other, delete Pools[a].Bucket data")
}

func TestFirstTasksOfNewItemsRunTogether(t *testing.T) {
	k := declared(t, "a=stuck b=stuck", func(p *pools, _ *workflow.Builder[*testApp], each *workflow.GroupBuilder[*testApp]) {
		each.Add("Join", runsLog(p, new([]string)))
	})
	k.writes("").WantState(workflow.Waiting, "Pools[a].Join", "Pools[b].Join")
	k.list("a=1 b=1").writes("run Pools[a].Join 1, run Pools[b].Join 1")
	k.list("a=stuck b=stuck").writes("").WantState(workflow.Held, "Pools[b].Join")
}

func TestJobsOfItemsRunOneAtATime(t *testing.T) {
	p, b := &pools{}, workflow.New[*testApp]("test")
	p.declare(1)
	b.Each("Pools", &p.poolEach).Add("Migrate", &dependent.Task[*testApp]{
		Key: func(s *dependent.Scope, _ *testApp) (string, error) { return p.image(s), nil },
		// So c has no Job, and says nothing of which it wants while it is in line.
		AlreadyDone: func(s *dependent.Scope, _ *testApp) (string, error) {
			return map[string]string{"c": "1"}[p.name(s)], nil
		},
		Job: func(s *dependent.Scope, _ *testApp, _ string) (*batchv1.Job, error) {
			return &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: p.name(s)}}, nil
		},
	})
	w, err := b.Build()
	app := workload.NewApp("", "app")
	app.Spec.Values = map[string]string{"pools": "a=1 b=1 c=1"}
	k := poolKit{t: t}
	k.must(err)
	k.Kit = workflowtest.New(t, w, workload.NewScheme(), app)
	k.Converge()
	running := func() (keys string) {
		var jobs batchv1.JobList
		k.Pass()
		k.must(k.Client.List(t.Context(), &jobs))
		for _, job := range jobs.Items {
			if job.Status.Conditions == nil {
				keys += job.Name[:1]
			}
		}
		return keys
	}
	k.list("a=2 b=2 c=2")
	wantEqual(t, "the running Jobs", running(), "a")
	k.list("b=2 c=2").restart()
	wantEqual(t, "the running Jobs after a has left", running(), "b")
	k.MarkReady()
	wantEqual(t, "the running Jobs after b's has ended", running(), "c")
	k.Converge()
}

func TestVolatileCheckSeesEachTurnAndAnAnnotationOverridesIt(t *testing.T) {
	var red atomic.Bool
	k := converged(t, 1, "a=1 b=1", func(p *pools, _ *workflow.Builder[*testApp], each *workflow.GroupBuilder[*testApp]) {
		p.Nodes.Ready = func(s *dependent.Scope, _ *testApp, c *corev1.ConfigMap) error {
			if c.Name == "a" {
				red.Store(c.Data["text"] == "red")
			}
			return nil
		}
		health := checking(func(*dependent.Scope, *testApp) error {
			if red.Load() {
				return dependent.Wait("health is red")
			}
			return nil
		})
		health.Volatile = true
		each.Add("Health", health).DependsOn(&p.Nodes)
	})
	k.Waive("Pools.Health", workflowtest.QuietSecondPass)
	k.list("a=red b=red").writes("update a-config, update a")
	k.writes("")
	k.list("a=1 b=1").writes("")
	k.Edit(func(app *testApp) { app.Annotations = map[string]string{"espalier.dev/turn": "Pools[a]"} })
	k.writes("update a-config, update a")
}
