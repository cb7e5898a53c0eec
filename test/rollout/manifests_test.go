package rollout_test

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/workflow"
)

func account(name, text string) *corev1.ServiceAccount {
	return &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"text": text}}}
}

func (s site) objectWrites() string {
	s.T.Helper()
	return brief(s.sent().Writes().Where(func(r proxy.Request) bool { return r.Resource != "apps" }))
}

func TestManifestsWaitForASlot(t *testing.T) {
	f := newFleet(t, 1, "a", "b", "c")
	f.more = func(b *builder, build string, _ *configMap) {
		b.Add("Bundle", &dependent.Manifests[*app]{
			Desired: func(_ *scope, a *app) ([]client.Object, error) {
				objects := []client.Object{account(a.Name, build), textMap(a.Name+"-settings", build)}
				if build == "1" {
					objects = append(objects, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: a.Name}})
				}
				return objects, nil
			},
			Ready: func(_ *scope, _ *app, obj client.Object) error {
				if obj.GetLabels()["broken"] == obj.GetLabels()["text"] && obj.GetLabels()["text"] != "" {
					return dependent.Wait("it is broken")
				}
				return nil
			},
		})
	}
	f.start().stuck()
	for _, name := range []string{"b", "c"} {
		f.awaitText(name+"-settings", "1")
		harness.Read(f.Fixture, &corev1.Secret{ObjectMeta: f.Meta(name)})
	}

	// What is broken needs no slot, and half of a change would not mend it.
	f.Must(f.Patch(&corev1.ServiceAccount{ObjectMeta: f.Meta("c")}, `{"metadata":{"labels":{"broken":"1"}}}`))
	f.awaitText("c-settings", "bad")
	f.want("the writes", "apply serviceaccounts/c, apply configmaps/c-settings", f.objectWrites())

	f.upgrade("2")
	f.await("2 Ready", nil)
	f.AwaitGone(&corev1.Secret{ObjectMeta: f.Meta("b")}, &corev1.Secret{ObjectMeta: f.Meta("c")})
}

func TestManifestsForEachItem(t *testing.T) {
	s := newSite(t)
	var g struct {
		Tenants struct {
			workflow.Each[*app, string]
			Bundle dependent.Manifests[*app]
		}
	}
	each := &g.Tenants
	each.AtOnce = 1
	each.Items = func(a *app) ([]string, error) { return strings.Fields(a.Spec.Values["tenants"]), nil }
	each.Key = func(tenant string) string { return tenant[:1] }
	each.Bundle.Desired = func(sc *scope, _ *app) ([]client.Object, error) {
		name, text, _ := strings.Cut(each.Item(sc), "=")
		if name == "s" {
			return []client.Object{&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}}}, nil
		}
		return []client.Object{account(name, text), textMap(name, text)}, nil
	}
	each.Bundle.Ready = func(_ *scope, _ *app, obj client.Object) error {
		if obj.GetLabels()["text"] == "bad" {
			return dependent.Wait("it crashes")
		}
		return nil
	}
	w, err := workflow.FromStruct[*app](s.Namespace, &g)
	s.Must(err)
	a := s.app("web")
	a.Spec.Values = map[string]string{"tenants": "a=1 b=1 s=1"}
	s.Create(a)
	s.Operator = harness.Run(t, s.Cluster, s.Namespace, w)
	s.Proxy = s.Operator.Proxy
	s.AwaitReady(a)
	s.sent()

	s.set("web", "tenants", "a=bad b=bad s=1")
	s.AwaitUnready(a, "Tenants[a].Bundle: ServiceAccount", "it crashes")
	s.want("the writes", "apply serviceaccounts/a, apply configmaps/a", s.objectWrites())

	s.Stop()
	s.set("web", "tenants", "b=1")
	s.Start()
	s.AwaitReady(a)
	s.want("the writes", "delete configmaps/a, delete serviceaccounts/a, delete secrets/s", s.objectWrites())
	s.want("the state", `{"primary":"`+s.Namespace+`/web","dependents":{"Tenants[b].Bundle/kinds":{"kinds":["v1/ServiceAccount","v1/ConfigMap"]}}}`,
		s.stateOf(harness.Read(s.Fixture, a)))
	s.AssertRestartIsSilent()
}

func TestAnAdditionToManifestsIsNoWayPastTheLine(t *testing.T) {
	f := newFleet(t, 1, "a", "b")
	f.more = func(b *builder, build string, _ *configMap) {
		b.Add("Bundle", &dependent.Manifests[*app]{
			Desired: func(_ *scope, a *app) ([]client.Object, error) {
				objects := []client.Object{textMap(a.Name+"-settings", build)}
				if build != "1" {
					objects = append(objects, account(a.Name, build))
				}
				return objects, nil
			},
			Ready: func(_ *scope, _ *app, obj client.Object) error {
				if _, added := obj.(*corev1.ServiceAccount); added {
					return dependent.Wait("it is starting")
				}
				return nil
			},
		})
	}
	f.start().upgrade("bad")
	f.await("1 Unready WaitingForSlot", standings{"a": stuck})
	f.Settle()
	f.want("the waiting primary's settings", "1", harness.Read(f.Fixture, &corev1.ConfigMap{ObjectMeta: f.Meta("b-settings")}).Data["text"])
}
