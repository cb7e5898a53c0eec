package rollout_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/workflow"
)

type (
	pool     struct{ name, image string }
	poolEach = workflow.Each[*app, pool]
)

// eachPool lists the App's value "pools", such as "a=1 b=1".
func eachPool(atOnce int) poolEach {
	return poolEach{
		AtOnce: atOnce, Key: func(p pool) string { return p.name },
		Items: func(a *app) (pools []pool, _ error) {
			for text := range strings.FieldsSeq(a.Spec.Values["pools"]) {
				name, image, _ := strings.Cut(text, "=")
				pools = append(pools, pool{name, image})
			}
			return pools, nil
		},
	}
}

func podsOf(p pool) corev1.PodTemplateSpec {
	return corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"pool": p.name}},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: p.image}}},
	}
}

// database is the App "db", whose pools are Deployments that change one at a time. The image "bad" crashes.
type database struct {
	site

	mu   sync.Mutex
	full map[string]bool // the pools whose drain does not end
}

func newDatabase(t *testing.T, pools string) *database {
	d := &database{site: newSite(t), full: map[string]bool{}}
	d.Cluster.Node.Plan(d.Namespace, func(pod *corev1.Pod) cluster.PodPlan {
		if pod.Spec.Containers[0].Image == "bad" {
			return cluster.PodPlan{State: cluster.PodFailing}
		}
		return cluster.PodPlan{}
	})
	var g struct {
		Pools struct {
			poolEach
			Config configMap
			Nodes  object[*appsv1.Deployment] `dependsOn:"Config"`
		}
	}
	p := &g.Pools
	p.poolEach = eachPool(1)
	p.Config.Desired = func(s *scope, _ *app) (*corev1.ConfigMap, error) {
		return textMap(p.Item(s).name, p.Item(s).image), nil
	}
	p.Nodes.Desired = func(s *scope, _ *app) (*appsv1.Deployment, error) {
		pods := podsOf(pool{p.Item(s).name, p.Config.Get(s).Data["text"]})
		return &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: p.Item(s).name}, Spec: appsv1.DeploymentSpec{
			Selector: &metav1.LabelSelector{MatchLabels: pods.Labels}, Template: pods,
		}}, nil
	}
	p.Nodes.BeforeRemove = func(s *scope, a *app, _ *appsv1.Deployment) error {
		d.mu.Lock()
		defer d.mu.Unlock()
		if key := p.KeyOf(a); d.full[key] {
			return dependent.Wait("%s is draining, with the settings %s", key, p.Config.Get(s).Data["text"])
		}
		return nil
	}
	w, err := workflow.FromStruct[*app](d.Namespace, &g)
	d.Must(err)
	d.StartOperator(harness.Config{Setup: func(mgr manager.Manager) error { return w.SetupWithManager(mgr) }})
	d.createPools("db", pools)
	d.AwaitReady(d.app("db"))
	d.sent()
	return d
}

func (s site) createPools(name, pools string) {
	a := s.app(name)
	a.Spec.Values = map[string]string{"pools": pools}
	s.Create(a)
}

func (d *database) setFull(pools ...string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	clear(d.full)
	for _, name := range pools {
		d.full[name] = true
	}
}

// shows checks the image of each pool that exists, and the Ready condition.
func (d *database) shows(images string, ready metav1.ConditionStatus, parts ...string) func(context.Context) error {
	return func(ctx context.Context) error {
		if _, err := harness.CheckCondition(ctx, d.Client, d.app("db"), "Ready", ready, parts...); err != nil {
			return err
		}
		var list appsv1.DeploymentList
		if err := d.Client.List(ctx, &list, client.InNamespace(d.Namespace)); err != nil {
			return err
		}
		var got []string
		for _, one := range list.Items {
			got = append(got, one.Name+"="+one.Spec.Template.Spec.Containers[0].Image)
		}
		return differ(images, strings.Join(got, " "))
	}
}

// wrote checks the writes of the pools' objects since the last call, in their order.
func (d *database) wrote(want string) {
	d.T.Helper()
	d.want("the writes", want, brief(d.sent().Writes().For("configmaps", "deployments")))
}

// checkTurns fails the test if a pool is written while another is rolling out its pods.
func (d *database) checkTurns() {
	d.Proxy.Intercept(func(r proxy.Request, _ func() int) error {
		var list appsv1.DeploymentList
		if !r.IsWrite() || r.Resource == "apps" {
			return nil
		} else if err := d.Client.List(context.Background(), &list, client.InNamespace(d.Namespace)); err != nil {
			return err
		}
		for _, one := range list.Items {
			if at := one.Status; one.Name != r.Name && (at.ObservedGeneration != one.Generation || at.Replicas != 1 || at.UpdatedReplicas != 1 || at.AvailableReplicas != 1) {
				d.T.Errorf("%v was sent while %s is at %+v", r, one.Name, at)
			}
		}
		return nil
	})
}

const (
	yes = metav1.ConditionTrue
	no  = metav1.ConditionFalse
)

func TestBadImageReachesOnePoolAndARevertHealsIt(t *testing.T) {
	d := newDatabase(t, "a=1 b=1 c=1")
	d.checkTurns()
	list := func(pools string) func() { return func() { d.set("db", "pools", pools) } }

	kills := d.awaitThroughKills("the bad image", list("b=bad a=bad c=bad"), d.shows("a=1 b=bad c=1", no, "Pools[b].Nodes"))
	d.wrote("apply configmaps/b, apply deployments/b")
	list("a=bad b=bad c=bad")()
	d.Await("a new order", d.shows("a=1 b=bad c=1", no, "Pools[b].Nodes"))
	d.wrote("")
	d.AssertRestartIsSilent()

	kills += d.awaitThroughKills("the revert", list("a=1 b=1 c=1"), d.shows("a=1 b=1 c=1", yes))
	d.wrote("apply configmaps/b, apply deployments/b")

	kills += d.awaitThroughKills("a good image", list("c=2 a=2 b=2"), d.shows("a=2 b=2 c=2", yes))
	d.wrote("apply configmaps/c, apply deployments/c, apply configmaps/a, apply deployments/a, apply configmaps/b, apply deployments/b")
	if t.Logf("%d kills", kills); kills < 10 {
		t.Error("want a kill for each of the 10 writes of objects")
	}
}

func TestPoolThatLeavesIsDrainedAndGoesLeavesFirst(t *testing.T) {
	d := newDatabase(t, "a=1 b=2 c=3 d=4")
	d.setFull("a", "b", "c", "d")
	d.set("db", "pools", "b=2 c=3 d=4")
	d.Await("the drain", d.shows("a=1 b=2 c=3 d=4", no, "a is draining, with the settings 1"))
	d.wrote("")
	d.setFull("b", "c", "d")
	d.Await("the removal", d.shows("b=2 c=3 d=4", yes))
	d.wrote("delete deployments/a, delete configmaps/a")

	// These leave while no operator runs. The second waits for the first, although it is drained.
	d.Stop()
	d.set("db", "pools", "d=4")
	d.setFull("b", "d")
	d.Start()
	d.Await("the drain", d.shows("b=2 c=3 d=4", no, "b is draining, with the settings 2"))
	d.wrote("")
	d.awaitThroughKills("the removals", func() { d.setFull("d") }, d.shows("d=4", yes))
	d.wrote("delete deployments/b, delete configmaps/b, delete deployments/c, delete configmaps/c")

	db := d.app("db")
	d.Delete(db)
	d.AwaitUnready(db, "d is draining, with the settings 4")
	d.wrote("")
	d.setFull()
	d.AwaitGone(db, d.configMap("d"))
	d.wrote("delete deployments/d, delete configmaps/d")
}

// A StatefulSet's pod is replaced only after its old one has gone, so the pool is down in between.
func TestStatefulSetsChangeOneAtATime(t *testing.T) {
	s, each := newSite(t), eachPool(1)
	s.run(func(b *builder) {
		b.Each("Pools", &each).Add("Nodes", &object[*appsv1.StatefulSet]{Desired: func(s *scope, _ *app) (*appsv1.StatefulSet, error) {
			pods := podsOf(each.Item(s))
			return &appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Name: each.Item(s).name}, Spec: appsv1.StatefulSetSpec{
				Selector: &metav1.LabelSelector{MatchLabels: pods.Labels}, Template: pods,
			}}, nil
		}})
	})
	s.createPools("db", "a=1 b=1 c=1")
	s.AwaitReady(s.app("db"))

	var mu sync.Mutex
	var seen []string
	s.Proxy.Intercept(func(r proxy.Request, _ func() int) error {
		var pods corev1.PodList
		if !r.IsWrite() || r.Resource != "statefulsets" {
			return nil
		} else if err := s.Client.List(context.Background(), &pods, client.InNamespace(s.Namespace)); err != nil {
			return err
		}
		var running []string
		for _, pod := range pods.Items {
			if pod.DeletionTimestamp == nil && pod.Status.Phase == corev1.PodRunning {
				running = append(running, pod.Spec.Containers[0].Image)
			}
		}
		mu.Lock()
		defer mu.Unlock()
		seen = append(seen, fmt.Sprint(r.Name, running))
		return nil
	})
	s.set("db", "pools", "a=2 b=2 c=2")
	s.AwaitReady(s.app("db"))
	mu.Lock()
	defer mu.Unlock()
	s.want("the images that ran at each write", []string{"a[1 1 1]", "b[2 1 1]", "c[2 2 1]"}, slices.Compact(seen))
}
