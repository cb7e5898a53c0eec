package rollout_test

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
	"github.com/espalier/espalier/workflow/schedule"
)

// fleet is some Apps under a Rollout. Each has a server: a ConfigMap of the same name, whose text is the operator's
// build, the text of a shared Secret and the App's value "own". The fields hold for the next operator that starts.
type fleet struct {
	site
	*servers
	names []string

	build   string
	rollout workflow.RolloutOptions[*app]
	options []workflow.Option
	more    func(b *builder, build string, server *configMap) // adds to the graph, or changes it
	manage  func(manager.Options, *workflow.Workflow[*app]) manager.Options
}

func newFleet(t *testing.T, atOnce int, names ...string) *fleet {
	f := &fleet{site: newSite(t), names: names, build: "1", rollout: workflow.RolloutOptions[*app]{AtOnce: atOnce}}
	f.servers = f.runServers()
	f.Create(&corev1.Secret{ObjectMeta: f.Meta("shared")})
	return f
}

func (f *fleet) current() *workflow.Workflow[*app] {
	build := f.build
	return f.workflow(func(b *builder) {
		secret := &dependent.Ref[*app, *corev1.Secret]{Name: func(*scope, *app) (string, error) { return "shared", nil }}
		server := &configMap{
			Desired: func(s *scope, a *app) (*corev1.ConfigMap, error) {
				return textMap(a.Name, build+string(secret.Get(s).Data["text"])+a.Spec.Values["own"]), nil
			},
			Ready: func(_ *scope, _ *app, c *corev1.ConfigMap) error {
				if !isUp(c) {
					return dependent.Wait("it has not started")
				}
				return nil
			},
		}
		b.Add("Shared", secret)
		if b.Add("Server", server).DependsOn(secret); f.more != nil {
			f.more(b, build, server)
		}
	}, f.options...)
}

func (f *fleet) config() harness.Config {
	var w *workflow.Workflow[*app]
	manage := f.manage
	return harness.Config{
		Options: func(o manager.Options) manager.Options {
			if w = f.current(); manage != nil {
				return manage(o, w)
			}
			return o
		},
		Setup: func(mgr manager.Manager) error { return w.SetupWithManager(mgr, workflow.Rollout(f.rollout)) },
	}
}

// elected makes the operators replicas. No Lease expires, however slow the machine.
func (f *fleet) elected(o manager.Options, _ *workflow.Workflow[*app]) manager.Options {
	o.LeaderElectionID, o.LeaderElectionNamespace = "fleet", f.Namespace
	o.LeaseDuration, o.RenewDeadline, o.RetryPeriod = new(5*time.Minute), new(4*time.Minute), new(time.Second)
	o, err := schedule.WithStandby(o)
	f.Must(err)
	return o
}

// start makes the Apps Ready. change, if given, changes each before it is created.
func (f *fleet) start(change ...func(*app)) *fleet {
	f.T.Helper()
	for _, name := range f.names {
		a := f.app(name)
		for _, change := range change {
			change(a)
		}
		f.Create(a)
	}
	f.StartOperator(f.config())
	f.await("1 Ready", nil)
	f.rests()
	return f
}

// rests waits for silence, and forgets what has been seen so far.
func (f *fleet) rests() {
	f.T.Helper()
	f.sent()
	f.peaks()
}

func (f *fleet) upgrade(build string) {
	f.Stop()
	f.build = build
	f.Start()
}

// stuck returns a fleet with one slot, which the App "a" has taken for a bad build.
func (f *fleet) stuck() *fleet {
	f.T.Helper()
	f.upgrade("bad")
	f.await(inLine, standings{"a": stuck})
	f.sent()
	return f
}

// standings has for each App its server's text, whether it is Ready, and the reason of its RolloutPending.
type standings map[string]string

const (
	inLine = "1 Ready WaitingForSlot"
	stuck  = "bad Unready HasSlot"
	gone   = "gone"
)

func (f *fleet) await(rest string, except standings) {
	f.T.Helper()
	f.Await(fmt.Sprintf("all are %q, except for %v", rest, except), f.stands(rest, except))
}

// stays is await for a line that then stands still.
func (f *fleet) stays(rest string, except standings) {
	f.T.Helper()
	f.await(rest, except)
	time.Sleep(time.Second) // for a line to gather in
	f.Settle()
	f.Must(f.stands(rest, except)(f.T.Context()))
}

func (f *fleet) stands(rest string, except standings) func(context.Context) error {
	want := standings{}
	for _, name := range f.names {
		want[name] = cmp.Or(except[name], rest)
	}
	maps.DeleteFunc(want, func(_, standing string) bool { return standing == gone })
	return func(ctx context.Context) error {
		var apps workload.AppList
		var servers corev1.ConfigMapList
		if err := cmp.Or(f.Client.List(ctx, &servers, client.InNamespace(f.Namespace)), f.Client.List(ctx, &apps, client.InNamespace(f.Namespace))); err != nil {
			return err
		}
		got, texts := standings{}, map[string]string{}
		for _, server := range servers.Items {
			texts[server.Name] = server.Data["text"]
		}
		for _, a := range apps.Items {
			got[a.Name] = texts[a.Name] + " " + standingOf(&a)
		}
		if maps.Equal(want, got) {
			return nil
		}
		time.Sleep(time.Duration(len(want)) * 5 * time.Millisecond) // leave the server to the operator
		return differ(want, got)
	}
}

func standingOf(a *app) string {
	words := []string{"Unready"}
	if a.Status.ObservedGeneration != a.Generation {
		return "unseen"
	} else if meta.IsStatusConditionTrue(a.Status.Conditions, "Ready") {
		words[0] = "Ready"
	}
	if c := meta.FindStatusCondition(a.Status.Conditions, "RolloutPending"); c != nil {
		words = append(words, c.Reason)
	}
	return strings.Join(words, " ")
}

func (f *fleet) annotate(name, key, value string) {
	f.T.Helper()
	f.Must(f.Patch(f.app(name), fmt.Sprintf(`{"metadata":{"annotations":{%q:%q}}}`, key, value)))
}

func (f *fleet) rotate(text string) {
	f.T.Helper()
	f.Must(f.Patch(&corev1.Secret{ObjectMeta: f.Meta("shared")}, fmt.Sprintf(`{"stringData":{"text":%q}}`, text)))
}

func (f *fleet) add(name string) {
	f.names = append(f.names, name)
	f.Create(f.app(name))
}
