package cli_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/test/harness"
)

// actAsViewer makes the user one who can read all but Secrets, and write nothing.
func (s *site) actAsViewer() {
	s.actAs(s.Cluster.User(s.T, rbacv1.PolicyRule{
		APIGroups: []string{"*"}, Verbs: []string{"get", "list"},
		Resources: strings.Fields("applications configmaps services serviceaccounts pods events deployments jobs persistentvolumeclaims"),
	}))
}

// explain waits for the explanation to have the first part, and checks it for the others.
func (s *site) explain(parts ...string) (o output) {
	s.T.Helper()
	s.Await("explain says "+parts[0], func(context.Context) error {
		if o = s.run("", "explain", "web"); !strings.Contains(o.stdout, parts[0]) {
			return errors.New(o.String())
		}
		return nil
	})
	if sent := s.Proxy.Requests().Where(func(r proxy.Request) bool { return r.DryRun }); len(sent) > 0 {
		s.T.Errorf("explain must only read; it sent %v", sent)
	}
	return o.want(0, parts...)
}

func TestExplainFollowsTheChainIntoThePods(t *testing.T) {
	s := newSite(t, busy)
	s.Cluster.Node.Plan(s.Namespace, func(*corev1.Pod) cluster.PodPlan { return cluster.PodPlan{State: cluster.PodFailing} })
	harness.Run(t, s.Cluster, s.Namespace, s.w)
	a := s.create("web", nil)
	s.AwaitUnready(a, "Web.Server")
	cause := []string{
		"container main: CrashLoopBackOff", "App " + s.Namespace + "/web is not ready.", "Web.Server is Waiting",
		"Pod web-server-", "Notice waits for Schema, which waits for Web.Server",
	}
	s.explain(cause...).without("he operator", "Schema is")
	s.run("", "graph", "web").want(0, "Config (ConfigMap; dependsOn Password, Admin)  Ready", "Schema (Task; dependsOn Web)  Blocked: blocked by Web.Server")
	s.run("", "explain", "web", "-o", "yaml").want(0, "ready: false", "name: Web.Server")

	// The Secrets that this user cannot read are not the cause.
	s.actAsViewer()
	s.explain(append(cause, "Password could not be checked from here")...).without("Password has Failed", "Admin has Failed", "Config is", "Web.Address waits")
	s.run("", "plan", "web").want(2, "forbidden")

	s.Cluster.Node.Plan(s.Namespace, nil)
	s.AwaitReady(a)
	s.explain("/web is ready.")
}

func TestExplainTakesTheOperatorsWordForWhatItDoesNotRun(t *testing.T) {
	s := newSite(t, busy)
	operator := harness.Run(t, s.Cluster, s.Namespace, s.w)
	a := s.create("web", map[string]string{"pages": "a", "schema": "table 3; of 7: locked", "gate": "still in use"})
	s.AwaitUnready(a, "of 7: locked")
	s.Edit(a, func() { a.Spec.Values["pages"] = "" })
	s.AwaitUnready(a, "of 7: locked", "still in use")
	operator.Stop()
	effects := s.world.effects.Load()
	s.explain("Schema is Waiting, says the operator: table 3; of 7: locked\n  Notice waits for Schema\n", "/web-a: still in use\n").without("undone")
	if s.world.effects.Load() != effects {
		t.Error("explain ran a Task or a gate")
	}

	operator.Start()
	harness.Must(t, s.Client.Delete(t.Context(), a))
	s.explain("It is being deleted", "espalier.dev/shop")
	s.explain("Pages is Removing, says the operator", "still in use")
}

func TestExplainShowsARefusedWrite(t *testing.T) {
	s := newSite(t, busy)
	s.Cluster.Mutate(t, s.Namespace, schema.GroupResource{Resource: "services"}, func(*unstructured.Unstructured) error { return errors.New("no Services here") })
	harness.Run(t, s.Cluster, s.Namespace, s.w)
	s.AwaitUnready(s.create("web", nil), "no Services here")
	s.explain("Web.Address has Failed, says the operator", "no Services here", "work undone: create Service")
}

func TestExplainSaysWhenTheOperatorIsBehind(t *testing.T) {
	s := newSite(t, busy)
	a := s.create("web", nil)
	s.explain("It has no Ready condition", "is not ready", "the operator has yet to create Secret")

	s.converged(a)
	s.explain("is ready.").without("The operator", "condition")
	harness.Must(t, s.Client.Delete(t.Context(), &corev1.Service{ObjectMeta: s.Meta("web-http")}))
	s.explain("work undone: create Service "+s.Namespace+"/web-http.", "is not ready", "condition is still True")

	s.Edit(a, func() { a.Spec.Version = "2.0" })
	s.explain("has not seen generation 2; its last report is for 1", "update Deployment")

	harness.Must(t, s.Client.Delete(t.Context(), &corev1.Secret{ObjectMeta: s.Meta("admin")}))
	s.explain("Admin is Waiting: Secret "+s.Namespace+"/admin does not exist", "which waits for Config, which waits for Admin")
}
