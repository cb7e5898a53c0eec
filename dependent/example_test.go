package dependent_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/eventsource"
	v1 "github.com/espalier/espalier/test/workload"
)

// show runs one pass of a single dependent for a new App, and prints its outcome.
func show(d dependent.Dependent[*v1.App]) { play(d).pass() }

func ExampleObject() {
	server := dependent.Object[*v1.App, *appsv1.Deployment]{
		Desired: func(_ *dependent.Scope, app *v1.App) (*appsv1.Deployment, error) {
			return v1.Dashboards(app), nil
		},
		When:        func(app *v1.App) (bool, error) { return !app.Spec.DashboardsOff, nil },
		InitialOnly: func(*v1.App) []string { return []string{"spec.replicas"} },
	}
	show(&server)
	// Output: Waiting [Created Deployment shop/web-dashboards] Deployment shop/web-dashboards: Replicas: 0/1
}

func ExampleObject_Current() {
	var login dependent.Object[*v1.App, *corev1.Secret]
	login.Desired = func(s *dependent.Scope, app *v1.App) (*corev1.Secret, error) {
		password := []byte(rand.Text())
		if current, exists := login.Current(s); exists {
			password = current.Data["password"]
		}
		return &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Name: app.Name + "-login"},
			Data:       map[string][]byte{"user": []byte(app.Name), "password": password},
		}, nil
	}
	show(&login)
	// Output: Ready [Created Secret shop/web-login]
}

func ExampleDefaultReady() {
	service := dependent.Object[*v1.App, *corev1.Service]{
		Desired: func(_ *dependent.Scope, app *v1.App) (*corev1.Service, error) { return v1.Service(app), nil },
		Ready: func(s *dependent.Scope, _ *v1.App, live *corev1.Service) error {
			if len(live.Status.LoadBalancer.Ingress) == 0 {
				return dependent.Wait("it has no public address yet")
			}
			return dependent.DefaultReady(s, live)
		},
	}
	show(&service)
	// Output: Waiting [Created Service shop/web-http] Service shop/web-http: it has no public address yet
}

func ExampleSet() {
	shards := dependent.Set[*v1.App, *corev1.ConfigMap]{
		Desired: func(_ *dependent.Scope, app *v1.App) (all []*corev1.ConfigMap, _ error) {
			for i := range app.Spec.Replicas + 1 {
				name := fmt.Sprint(app.Name, "-shard-", i)
				all = append(all, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}})
			}
			return all, nil
		},
	}
	show(&shards)
	// Output: Ready [Created ConfigMap shop/web-shard-0 Created ConfigMap shop/web-shard-1]
}

func ExampleRef() {
	certificate := dependent.Ref[*v1.App, *corev1.Secret]{
		Name: func(_ *dependent.Scope, app *v1.App) (string, error) { return app.Name + "-tls", nil },
	}
	show(&certificate)
	// Output: Waiting [] Secret shop/web-tls does not exist
}

func ExampleRefs() {
	ourPods := &eventsource.Source{Name: "pods", Labels: labels.SelectorFromSet(labels.Set{"role": "data"})}
	pods := dependent.Refs[*v1.App, *corev1.Pod]{
		Source: ourPods,
		Selector: func(_ *dependent.Scope, app *v1.App) (labels.Selector, error) {
			return labels.SelectorFromSet(labels.Set{"app": app.Name}), nil
		},
		Ready: func(_ *dependent.Scope, app *v1.App, pods []*corev1.Pod) error {
			if len(pods) < int(app.Spec.Replicas) {
				return dependent.Wait("%d of %d pods exist", len(pods), app.Spec.Replicas)
			}
			return nil
		},
	}
	show(&pods)
	// Output: Waiting [] 0 of 1 pods exist
}

func ExampleValue() {
	image := dependent.Value[*v1.App, string]{
		Compute: func(_ *dependent.Scope, app *v1.App) (string, error) { return "server:" + app.Spec.Version, nil },
	}
	show(&image)
	// Output: Ready []
}

func ExampleExternal() {
	type bucket struct {
		quota int32
		tag   string
	}
	buckets := map[string]bucket{} // stands for a storage service

	storage := dependent.External[*v1.App, int32]{
		ID:      func(_ *dependent.Scope, app *v1.App) (string, error) { return app.Namespace + "-" + app.Name, nil },
		Desired: func(_ *dependent.Scope, app *v1.App) (int32, error) { return app.Spec.Replicas * 10, nil },
		Observe: func(_ *dependent.Scope, _ *v1.App, thing dependent.Thing) (*dependent.Observed[int32], error) {
			if b, exists := buckets[thing.ID]; exists {
				return &dependent.Observed[int32]{Value: b.quota, Mark: b.tag}, nil
			}
			return nil, nil
		},
		Create: func(_ *dependent.Scope, _ *v1.App, thing dependent.Thing, quota int32) error {
			buckets[thing.ID] = bucket{quota: quota, tag: thing.Mark}
			return nil
		},
		Delete: func(_ *dependent.Scope, _ *v1.App, thing dependent.Thing) error {
			delete(buckets, thing.ID)
			return nil
		},
		Retain: func(app *v1.App) bool { return app.Spec.Values["policy"] != "Delete" },
	}
	show(&storage)
	fmt.Println(buckets)
	// Output:
	// Ready [Created "shop-web"]
	// map[shop-web:{10 espalier/example/App.test.espalier.dev/shop/web/It}]
}

func ExampleTask() {
	migration := dependent.Task[*v1.App]{
		Key: func(_ *dependent.Scope, app *v1.App) (string, error) { return app.Spec.Version, nil },
		Run: func(_ *dependent.Scope, _ *v1.App, version string) error {
			fmt.Println("migrating to", version)
			return nil
		},
	}
	show(&migration)
	// Output:
	// migrating to 2.19.1
	// Ready [Ran "2.19.1"]
}

// probe is a kind of one's own: it waits until a check passes, and provides its answer.
type probe struct {
	check func(ctx context.Context, app *v1.App) (string, error)
}

func (p *probe) Declare(*dependent.Site) (dependent.Declaration[*v1.App], error) {
	return dependent.Declaration[*v1.App]{}, nil
}

func (p *probe) Converge(s *dependent.Scope, app *v1.App) error {
	answer, err := p.check(s.Context(), app)
	if err != nil {
		return dependent.Wait("no answer: %v", err)
	}
	dependent.Provide(s, answer)
	return nil
}

func (p *probe) Inspect(s *dependent.Scope, app *v1.App) error { return p.Converge(s, app) }
func (p *probe) Remove(*dependent.Scope, *v1.App) error        { return nil }
func (p *probe) Lookup(s *dependent.Scope) (string, bool)      { return dependent.Provided[string](s, p) }

func ExampleDependent() {
	show(&probe{check: func(context.Context, *v1.App) (string, error) { return "", context.DeadlineExceeded }})
	// Output: Waiting [] no answer: context deadline exceeded
}

func ExampleShortName() {
	fmt.Println(dependent.ShortName("web-data", dependent.MaxStatefulSetNameLength))
	fmt.Println(dependent.ShortName(strings.Repeat("long.", 50)+"data", 24))
	// Output:
	// web-data
	// long-long-long-393081e2
}

func ExampleWait() {
	show(&dependent.Value[*v1.App, int32]{Compute: func(_ *dependent.Scope, app *v1.App) (int32, error) {
		if app.Spec.Replicas < 3 {
			return 0, dependent.Wait("a quorum needs 3 replicas, and it has %d", app.Spec.Replicas)
		}
		return app.Spec.Replicas/2 + 1, nil
	}})
	// Output: Waiting [] a quorum needs 3 replicas, and it has 1
}

func ExampleHash() {
	fmt.Println(dependent.Hash("ab", "c") == dependent.Hash("a", "bc"), len(dependent.Hash("2.19.1")))
	// Output: false 16
}

func ExampleContentHash() {
	config := &corev1.ConfigMap{Data: map[string]string{"level": "debug"}}
	template := corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{
		Annotations: map[string]string{"example.com/config": dependent.ContentHash(config)},
	}}
	fmt.Println(template.Annotations)
	// Output: map[example.com/config:7bebc0f21152a4f5]
}
