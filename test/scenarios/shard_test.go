package scenarios_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/workflow"
	"github.com/espalier/espalier/workflow/schedule"
)

// shard is an operator that caches only its own objects.
type shard struct {
	*harness.Operator
	cached client.Reader
}

// newSplit has a password that is made up once, beside the Manifests.
func newSplit(t *testing.T) *bundle {
	b := newBundle(t)
	login := &dependent.Object[*App, *corev1.Secret]{}
	login.Desired = func(s *Scope, _ *App) (*corev1.Secret, error) {
		data := map[string][]byte{"password": fmt.Append(nil, time.Now().UnixNano())}
		if live, exists := login.Current(s); exists {
			data = live.Data
		}
		return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "secret"}, Data: data}, nil
	}
	b.declare = func(w *workflow.Builder[*App]) {
		w.Add("Bundle", b.manifests)
		w.Add("Login", login)
	}
	return b
}

func (b *bundle) startShard(name string) *shard {
	s, w := &shard{}, b.build()
	s.Operator = harness.Start(b.T, b.Cluster, harness.Config{
		Namespaces: []string{b.Namespace},
		Options: func(o manager.Options) manager.Options {
			o.LeaderElectionID, o.LeaderElectionNamespace = "split", b.Namespace
			o.LeaseDuration, o.RenewDeadline, o.RetryPeriod = new(5*time.Minute), new(4*time.Minute), new(time.Second)
			o, err := workflow.Shard(workflow.Lean(o, w), schedule.Shard{Name: name}, w)
			b.Must(err)
			return o
		},
		Setup: func(mgr manager.Manager) error { s.cached = mgr.GetCache(); return w.SetupWithManager(mgr) },
	})
	return s
}

func (b *bundle) moveTo(name, documents string) {
	b.T.Helper()
	b.Edit(b.app, func() {
		b.app.Labels, b.app.Spec.Values["has"] = map[string]string{schedule.ShardLabel: name}, documents
	})
}

// writesOf is writes for a shard, sorted.
func (b *bundle) writesOf(s *shard) []string {
	b.Operator, b.Proxy = s.Operator, s.Proxy
	return slices.Sorted(slices.Values(b.writes()))
}

func (b *bundle) awaitCached(s *shard, want int) {
	b.T.Helper()
	b.Await("the shard's cache", func(ctx context.Context) error {
		var secrets corev1.SecretList
		if err := s.cached.List(ctx, &secrets); err != nil || len(secrets.Items) != want {
			return errors.Join(err, fmt.Errorf("it has %d Secrets, and not %d", len(secrets.Items), want))
		}
		return nil
	})
}

func TestShardsSplitTheirCaches(t *testing.T) {
	const kinds = `,"Bundle/kinds":{"kinds":["rbac.authorization.k8s.io/v1/ClusterRole","v1/ConfigMap"]}`

	t.Run("a move only labels, and prunes what it should", func(t *testing.T) {
		b := newSplit(t)
		blue, green := b.startShard("blue"), b.startShard("green")
		b.app.Labels = map[string]string{schedule.ShardLabel: "blue"}
		b.give("config other role")
		b.AwaitReady(b.app)
		b.equal("blue's writes", b.writesOf(blue), "apply NS-role", "apply config", "apply other", "apply secret")
		b.awaitCached(blue, 1)
		b.awaitCached(green, 0)
		defer b.keeps("config", "role", "secret")()
		password := b.live("secret").Object["data"]

		b.moveTo("green", "config role")
		b.awaitState(`"/shard":{"name":"green"}` + kinds)
		b.AwaitGone(b.object("other"))
		b.equal("green's writes", b.writesOf(green), "delete other", "patch NS-role", "patch config", "patch other", "patch secret")
		b.equal("blue's writes", b.writesOf(blue))
		b.awaitCached(blue, 0)
		b.awaitCached(green, 1)
		b.equal("the password", []string{fmt.Sprint(b.live("secret").Object["data"])}, fmt.Sprint(password))
		green.Restart()
		if green.Settle(); len(green.Proxy.Requests().Counted()) > 0 { // it sends an Event about its Lease
			t.Errorf("after a restart it sent:\n%v", green.Proxy.Requests().Counted())
		}

		plan, err := b.build().Plan(t.Context(), b.Client, harness.Read(b.Fixture, b.app))
		if b.Must(err); len(plan.Of("Bundle").Changes)+len(plan.Of("Login").Changes) > 0 {
			t.Errorf("a plan has changes: %+v", plan.Outcomes)
		}

		release := green.Proxy.HoldWatches("secrets") // or it takes the Secret back before we have looked
		b.Must(b.Patch(b.object("secret"), `{"metadata":{"labels":{"espalier.dev/owner-shard":"blue"}}}`))
		b.awaitCached(blue, 1)
		release()
		b.awaitCached(blue, 0)
		b.moveTo("green", "config' role")
		b.AwaitReady(b.app)
		b.equal("green's writes", b.writesOf(green), "apply config", "patch secret")
	})

	t.Run("a move that is taken back halfway", func(t *testing.T) {
		b := newSplit(t)
		blue, green := b.startShard("blue"), b.startShard("green")
		green.Proxy.Intercept(func(r proxy.Request, _ func() int) error {
			if r.IsWrite() && r.Name == "secret" {
				return apierrors.NewBadRequest("refused")
			}
			return nil
		})
		b.app.Labels = map[string]string{schedule.ShardLabel: "blue"}
		b.give("config other role")
		b.AwaitReady(b.app)
		b.moveTo("green", "config other role")
		b.AwaitUnready(b.app, "refused")
		blue.Stop()
		b.moveTo("blue", "config role")
		blue.Start()
		b.AwaitGone(b.object("other"))
		b.awaitState(`"/shard":{"name":"blue"}` + kinds)
	})

	t.Run("turned on, and off again", func(t *testing.T) {
		b := newSplit(t)
		b.app.Labels = map[string]string{schedule.ShardLabel: "blue"}
		b.install("config role")
		defer b.keeps("config", "role", "secret")()
		b.Stop()
		blue := b.startShard("blue")
		b.awaitState(`"/shard":{"name":"blue"}` + kinds)
		b.equal("the writes", b.writesOf(blue), "patch NS-role", "patch config", "patch secret")
		b.change("config other role")
		b.start()
		b.awaitState(kinds[1:])
		b.AwaitReady(b.app)
		b.AssertRestartIsSilent()
	})
}
