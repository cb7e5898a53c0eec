package cli_test

import (
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/workflow"
	"github.com/espalier/espalier/workflow/schedule"
)

func TestAShardUnderExactlyThePrintedRules(t *testing.T) {
	s := newSite(t, still)
	b := workflow.New[*app]("shop") // nothing in it writes to the primary
	b.Add("Config", &object[*corev1.ConfigMap]{Desired: func(_ *scope, a *app) (*corev1.ConfigMap, error) {
		return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: a.Name}}, nil
	}})
	w, err := b.Build()
	s.Must(err)
	var rules []rbacv1.PolicyRule
	for _, role := range roles(run(t, w, "", "rbac", "--leader-election", "--shards")) {
		rules = append(rules, role.Rules...)
	}
	operator := harness.Start(t, s.Cluster, harness.Config{
		Namespaces: []string{s.Namespace}, Proxy: harness.StartProxy(t, s.Cluster.User(t, rules...)),
		Setup: func(mgr manager.Manager) error { return w.SetupWithManager(mgr) },
		Options: func(o manager.Options) manager.Options {
			o.LeaderElectionID, o.LeaderElectionNamespace = "shop", s.Namespace
			o.RetryPeriod, o.RenewDeadline, o.LeaseDuration = new(time.Second), new(time.Minute), new(2*time.Minute)
			o, err := workflow.Shard(o, schedule.Shard{Name: "blue", Unlabelled: true}, w)
			s.Must(err)
			return o
		},
	})
	s.AwaitReady(s.create("web", nil))
	for _, r := range operator.Proxy.Requests() {
		if r.Code == http.StatusForbidden {
			t.Errorf("refused: %v", r)
		}
	}
}
