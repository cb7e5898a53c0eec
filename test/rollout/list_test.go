package rollout_test

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/workflow"
)

var itemsFlag = flag.Int("items", 30, "how many items the long list has")

func (s site) workflow(declare func(*builder), options ...workflow.Option) *workflow.Workflow[*app] {
	s.T.Helper()
	b := workflow.New[*app](s.Namespace, options...)
	declare(b)
	w, err := b.Build()
	s.Must(err)
	return w
}

func (s site) run(declare func(*builder)) {
	s.T.Helper()
	w := s.workflow(declare)
	s.StartOperator(harness.Config{Setup: func(mgr manager.Manager) error { return w.SetupWithManager(mgr) }})
}

// addMaps gives each pool the ConfigMaps "<pool>-config" and "<pool>", of which the second depends on the first.
func addMaps(b *builder, each *poolEach) {
	config := &configMap{Desired: func(s *scope, _ *app) (*corev1.ConfigMap, error) {
		return textMap(each.Item(s).name+"-config", each.Item(s).image), nil
	}}
	members := b.Each("Pools", each)
	members.Add("Config", config)
	members.Add("Nodes", &configMap{Desired: func(s *scope, _ *app) (*corev1.ConfigMap, error) {
		return textMap(each.Item(s).name, config.Get(s).Data["text"]), nil
	}}).DependsOn(config)
}

func TestEditOfOneItemWritesOnlyItsObjects(t *testing.T) {
	s, each := newSite(t), eachPool(1)
	s.run(func(b *builder) { addMaps(b, &each) })
	pools := make([]string, *itemsFlag)
	for i := range pools {
		pools[i] = fmt.Sprintf("p%d=1", i)
	}
	edit := func() proxy.Requests {
		t.Helper()
		s.set("db", "pools", strings.Join(pools, " "))
		s.AwaitReady(s.app("db"))
		return s.sent()
	}

	s.createPools("db", strings.Join(pools, " "))
	s.AwaitReady(s.app("db"))
	sent := s.sent()
	s.want("the requests for objects", 2*len(pools), len(sent.For("configmaps")))
	s.want("the requests for the App", "update apps/status/db", brief(sent.For("apps")))

	pools[7] = "p7=2"
	s.want("an edit", "apply configmaps/p7-config, apply configmaps/p7, update apps/status/db", brief(edit()))
	slices.Reverse(pools)
	s.want("a new order", "update apps/status/db", brief(edit()))
	pools = append(pools[:len(pools)-1], "new=1")
	s.want("an exchange", "apply configmaps/new-config, apply configmaps/new, delete configmaps/p0, delete configmaps/p0-config, update apps/status/db",
		brief(edit().Writes()))

	s.AwaitPass(func() { s.Must(s.Patch(s.app("db"), `{"metadata":{"labels":{"team":"a"}}}`)) })
	s.AssertSilent("in a quiet pass")
	s.AssertRestartIsSilent()

	s.Must(s.Patch(s.configMap("p9"), `{"data":{"text":"drifted"}}`))
	s.awaitText("p9", "1")
	s.want("a repair", "apply configmaps/p9", brief(s.sent()))
}
