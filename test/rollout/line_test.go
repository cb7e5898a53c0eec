package rollout_test

import (
	"context"
	"errors"
	"net/http"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/workflow"
)

func TestRotatedSecretReachesCanariesFirstAndTheUnreadyLast(t *testing.T) {
	f := newFleet(t, 1, "a", "b", "c", "d")
	f.rollout.Rank = func(a *app) int { return len(a.Labels["canary"]) }
	f.more = func(b *builder, _ string, _ *configMap) {
		b.Add("Check", &dependent.Value[*app, bool]{Compute: func(_ *scope, a *app) (bool, error) {
			if a.Labels["broken"] != "" {
				return false, reconcile.TerminalError(errors.New("it is broken"))
			}
			return true, nil
		}})
	}
	f.start(func(a *app) { a.Labels = map[string]string{"canary": map[string]string{"d": "yy", "c": "y"}[a.Name]} })
	f.Must(f.Patch(f.app("a"), `{"metadata":{"labels":{"broken":"yes"}}}`))
	f.await("1 Ready", standings{"a": "1 Unready"})

	f.rotate("x")
	f.await("1x Ready", standings{"a": "1x Unready RolloutStalled"})
	peak, changed := f.peaks()
	f.want("the order", []string{"d", "c", "b", "a"}, changed)
	f.want("the peaks", peaks{Down: 1, Slots: 1}, peak)
}

func TestAnnotationsLetOneThroughOrPassItOver(t *testing.T) {
	f := newFleet(t, 1, "a", "b", "c").start().stuck()
	f.annotate("c", "espalier.dev/rollout", "allow")
	f.await(inLine, standings{"a": stuck, "c": "bad Unready"})
	f.want("the writes", "apply configmaps/c, update apps/status/c", brief(f.sent().Writes()))

	f.annotate("b", "espalier.dev/rollout", "hold")
	f.await("1 Ready OnHold", standings{"a": stuck, "c": "bad Unready"})
	f.upgrade("2")
	f.stays("2 Ready", standings{"b": "1 Ready OnHold"})
	f.Must(f.Patch(f.app("b"), `{"metadata":{"annotations":{"espalier.dev/rollout":null}}}`))
	f.await("2 Ready", nil)
}

func TestDriftIsRepairedInLineUnlessAChangeIsPending(t *testing.T) {
	t.Parallel()
	for name, manage := range map[string]func(manager.Options, *workflow.Workflow[*app]) manager.Options{
		"whole":    nil,
		"narrowed": func(o manager.Options, w *workflow.Workflow[*app]) manager.Options { return workflow.Narrow(o, w) },
		"stripped": func(o manager.Options, _ *workflow.Workflow[*app]) manager.Options {
			o.Cache.DefaultTransform = cache.TransformStripManagedFields()
			return o
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t, 1, "a", "b")
			f.manage, f.more = manage, func(b *builder, build string, _ *configMap) {
				each := eachPool(1)
				each.Items = func(*app) ([]pool, error) { return []pool{{"same", "1"}, {"new", build}}, nil }
				b.Each("Pools", &each).Add("Config", &configMap{Desired: func(s *scope, a *app) (*corev1.ConfigMap, error) {
					return textMap(a.Name+"-"+each.Item(s).name, each.Item(s).image), nil
				}})
			}
			f.start().stuck()
			for _, name := range []string{"b-new", "b-same"} {
				f.Must(f.Patch(f.configMap(name), `{"data":{"text":"drifted"}}`))
			}
			f.awaitText("b-same", "1")
			f.want("the writes", "apply configmaps/b-same", brief(f.sent().Writes()))
			f.Restart()
			if name != "stripped" { // that has to apply each object once, as without a Rollout
				f.AssertSilent("after a restart")
			}
			f.want("the requests for what waits", "", brief(f.sent().Where(func(r proxy.Request) bool { return r.Name == "b" || r.Name == "b-new" })))

			f.Delete(f.configMap("b-new"))
			f.awaitText("b-new", "bad")
			f.await(inLine, standings{"a": stuck})
			f.upgrade("2")
			f.await("2 Ready", nil)
			f.awaitText("b-new", "2")
		})
	}
}

func TestRolloutUnderANamespacedRole(t *testing.T) {
	f := newFleet(t, 1, "a", "b")
	rules, err := f.current().RulesFor(t.Context(), f.Client.Scheme(), f.Client.RESTMapper(), nil, nil, workflow.Rollout(f.rollout))
	f.Must(err)
	user := f.Cluster.User(t)
	f.Create(&rbacv1.Role{ObjectMeta: f.Meta("operator"), Rules: rules}, &rbacv1.RoleBinding{
		ObjectMeta: f.Meta("operator"), RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: "operator"},
		Subjects: []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: user.UserAgent}},
	})
	asUser, err := client.New(user, client.Options{Scheme: f.Client.Scheme()})
	f.Must(err)
	f.Await("the Role is in force", func(ctx context.Context) error {
		return client.IgnoreNotFound(asUser.Get(ctx, client.ObjectKey{Namespace: f.Namespace, Name: "none"}, &app{}))
	})
	f.Proxy = harness.StartProxy(t, user)
	f.start().stuck()

	explanation, err := f.current().Explain(t.Context(), asUser, harness.Read(f.Fixture, f.app("b")))
	f.Must(err)
	f.want("the last note", "The slots are with "+f.Namespace+"/a.", explanation.Notes[len(explanation.Notes)-1])

	f.upgrade("2")
	f.await("2 Ready", nil)
	f.want("the refused requests", "list apps", brief(f.sent().Where(func(r proxy.Request) bool { return r.Code == http.StatusForbidden })))
	peak, _ := f.peaks()
	f.want("the peaks", peaks{Down: 1, Slots: 1}, peak)
}
