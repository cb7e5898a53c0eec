package cli_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/component-helpers/auth/rbac/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/yaml"

	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/workflow"
)

func roles(o output) (printed []rbacv1.ClusterRole) {
	o.t.Helper()
	for _, text := range strings.Split(o.want(0).stdout, "---\n")[1:] {
		var role rbacv1.ClusterRole
		harness.Must(o.t, yaml.UnmarshalStrict([]byte(text), &role))
		printed = append(printed, role)
	}
	return printed
}

func grant(verb, group, resource string) string {
	return verb + " " + schema.GroupResource{Group: group, Resource: resource}.String()
}

// unsent has the reason for each printed verb that a shop's life need not send.
var unsent = map[string]string{
	"update applications/finalizers.test.espalier.dev": "admission checks it; TestOwnerReferencesNeedTheFinalizersRule",
	"get applications.test.espalier.dev":               "the primary is read again after a conflict",
	"list applications.test.espalier.dev":              "an informer lists where the server cannot stream",
	"list pods":                                        "likewise",
	"patch events.events.k8s.io":                       "a repeated Event is patched",
	"patch events":                                     "likewise",
	"get namespaces":                                   "a removal that lacks its inputs asks whether the namespace is terminating",
}

func TestAWholeLifeUnderExactlyThePrintedRules(t *testing.T) {
	for name, flags := range map[string][]string{"ClusterRole": nil, "Role": {"-n"}} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, busy)
			if flags != nil {
				flags = append(flags, s.Namespace)
			}
			printed := roles(run(t, s.w, "", append([]string{"rbac", "--leader-election"}, flags...)...))
			operator := s.operatorWith(printed)
			s.liveAWholeLife()

			sent := map[string]bool{}
			for _, r := range operator.Proxy.Requests() {
				if r.Code == http.StatusForbidden && (flags == nil || r.Verb != "list" || r.Namespace != "") { // a Role's list tries all namespaces first
					t.Errorf("refused: %v", r)
				}
				resource := strings.TrimSuffix(r.Resource+"/"+r.Subresource, "/")
				sent[grant(strings.Replace(r.Verb, "apply", "patch", 1), r.Group, resource)] = true
				if r.Verb == "apply" && r.Code == http.StatusCreated {
					sent[grant("create", r.Group, resource)] = true
				}
			}
			for _, role := range printed {
				for _, rule := range role.Rules {
					for _, one := range validation.BreakdownRule(rule) {
						if g := grant(one.Verbs[0], one.APIGroups[0], one.Resources[0]); !sent[g] && unsent[g] == "" {
							t.Errorf("%q is printed, and was not needed", g)
						}
					}
				}
			}
		})
	}
}

// operatorWith starts a leader-elected operator as a user that is bound to just these roles.
func (s *site) operatorWith(printed []rbacv1.ClusterRole) *harness.Operator {
	var everywhere []rbacv1.PolicyRule
	for _, role := range printed {
		if role.Kind == "ClusterRole" {
			everywhere = append(everywhere, role.Rules...)
		}
	}
	user := s.Cluster.User(s.T, everywhere...)
	for _, role := range printed {
		if role.Kind == "Role" {
			harness.Create(s.T, s.Cluster, &rbacv1.Role{ObjectMeta: s.Meta(role.Name), Rules: role.Rules})
			harness.Create(s.T, s.Cluster, &rbacv1.RoleBinding{
				ObjectMeta: s.Meta(role.Name), RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: role.Name},
				Subjects: []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: user.UserAgent}},
			})
		}
	}
	// The binding for the Lease comes last, so the others are in force when it is.
	asUser, err := client.New(user, client.Options{Scheme: scheme})
	s.Must(err)
	s.Await("the roles are in force", func(ctx context.Context) error {
		return client.IgnoreNotFound(asUser.Get(ctx, client.ObjectKey{Namespace: s.Namespace, Name: "none"}, &coordinationv1.Lease{}))
	})
	return harness.Start(s.T, s.Cluster, harness.Config{
		Namespaces: s.watched(), Setup: s.setup, Proxy: harness.StartProxy(s.T, user),
		Options: func(o manager.Options) manager.Options {
			o.LeaderElection, o.LeaderElectionID, o.LeaderElectionNamespace = true, "shop", s.Namespace
			o.RetryPeriod, o.RenewDeadline, o.LeaseDuration = new(time.Second), new(time.Minute), new(2*time.Minute)
			return o
		},
	})
}

func (s *site) liveAWholeLife() {
	t, c := s.T, s.Cluster
	a := s.create("web", map[string]string{"pages": "a b", "claim": "keep", "readers": "yes", "seed": "1"})
	retired := &corev1.ServiceAccount{ObjectMeta: s.Meta("left-by-an-earlier-release")}
	b := workflow.New[*app]("shop")
	b.Add("Account", &object[*corev1.ServiceAccount]{Desired: func(*scope, *app) (*corev1.ServiceAccount, error) { return retired, nil }})
	s.planThenPass(b, a)
	harness.Edit(t, c, a, func() { a.Spec.Version = "1.1" })
	harness.AwaitReady(t, c, a)
	harness.AwaitGone(t, c, retired)

	server := &appsv1.Deployment{ObjectMeta: s.Meta("web-server")}
	harness.Edit(t, c, server, func() { server.Spec.Template.Spec.Containers[0].Image = "drifted" })
	cluster.Eventually(t, "the drift is repaired", func(ctx context.Context) error {
		if err := c.Client.Get(ctx, client.ObjectKeyFromObject(server), server); err != nil || server.Spec.Template.Spec.Containers[0].Image == "drifted" {
			return errors.Join(err, errors.New("it stands"))
		}
		return nil
	})
	for _, change := range []func(){
		func() {
			a.Spec.Values = map[string]string{"pages": "b c", "claim": "drop", "readers": "yes", "seed": "2", "selector": "x"}
		},
		func() { a.Spec.DashboardsOff, a.Spec.Values["seed"] = true, "" },
	} {
		harness.Edit(t, c, a, change)
		harness.AwaitReady(t, c, a)
	}
	harness.Must(t, c.Client.Delete(t.Context(), a))
	harness.AwaitGone(t, c, a, server, &corev1.PersistentVolumeClaim{ObjectMeta: s.Meta("web-data")},
		&rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: "web-" + s.Namespace}})
}

func TestOwnerReferencesNeedTheFinalizersRule(t *testing.T) {
	s := newSite(t, busy)
	printed := roles(run(t, s.w, "", "rbac", "--leader-election"))
	for i, rule := range printed[0].Rules {
		printed[0].Rules[i].Resources = slices.DeleteFunc(rule.Resources, func(resource string) bool { return resource == "applications/finalizers" })
	}
	s.operatorWith(printed)
	s.AwaitUnready(s.create("web", nil), "blockOwnerDeletion")
}

func TestPluralsAndScopesWithoutAClusterAreTheServers(t *testing.T) {
	s := newSite(t, still)
	lists, err := discovery.NewDiscoveryClientForConfigOrDie(s.Cluster.Config).ServerPreferredResources()
	harness.Must(t, err)
	b := workflow.New[*app]("every-kind")
	for _, list := range lists {
		for _, resource := range list.APIResources {
			if slices.Contains(resource.Verbs, "watch") {
				b.Add(list.GroupVersion+resource.Name, &object[*unstructured.Unstructured]{
					Kind:    schema.FromAPIVersionAndKind(list.GroupVersion, resource.Kind),
					Retain:  func(*app) bool { return false },
					Desired: func(*scope, *app) (*unstructured.Unstructured, error) { return nil, errors.ErrUnsupported },
				})
			}
		}
	}
	s.w, err = b.Build()
	harness.Must(t, err)
	served := s.run("", "rbac", "--discover").want(0, "- ingressclasses\n", "- endpoints\n")
	if diff := cmp.Diff(served.String(), s.run("", "rbac").String()); diff != "" {
		t.Errorf("(-with the server +without)\n%s", diff)
	}
}

func TestRBACSaysWhenItGuesses(t *testing.T) {
	t.Parallel()
	b := workflow.New[*app]("any")
	b.Add("It", &object[*unstructured.Unstructured]{
		Kind:    schema.GroupVersionKind{Group: "example.com", Version: "v1", Kind: "Mouse"},
		Desired: func(*scope, *app) (*unstructured.Unstructured, error) { return nil, errors.ErrUnsupported },
	})
	w, err := b.Build()
	harness.Must(t, err)
	run(t, w, "", "rbac").want(0, "There is no CRD for Mouse.example.com", "- mouses", "- applications\n")
	run(t, w, `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: mice.example.com},
  spec: {group: example.com, scope: Cluster, names: {kind: Mouse, plural: mice}, versions: [{name: v1}]}}`,
		"rbac", "-f", "-", "-n", "x").want(0, "kind: Role", "kind: ClusterRole", "- mice").without("no CRD")
}

func TestCheckOfAShippedRole(t *testing.T) {
	t.Parallel()
	w, _ := newShop()
	least := run(t, w, "", "rbac").stdout
	role := func(kind, rules string) string {
		return fmt.Sprintf("---\n{apiVersion: rbac.authorization.k8s.io/v1, kind: %s, metadata: {name: extra}, rules: [%s]}\n", kind, rules)
	}
	const everything = `{apiGroups: ["*"], resources: ["*"], verbs: ["*"]}`
	many := "[" + strings.Repeat("x, ", 100) + "x]"
	check := func(text string, flags ...string) output {
		return run(t, w, text, append([]string{"rbac", "--check", "-f", "-"}, flags...)...)
	}

	check(least).want(0, "No rule is missing.").without("surplus")
	check(run(t, w, "", "rbac", "-n", "x", "--leader-election", "-o", "json").stdout, "-n", "x", "--leader-election").want(0).without("surplus")
	check(least, "--leader-election").want(1, "missing: create, get, update on leases.coordination.k8s.io").without("Error")
	check(strings.Replace(least, "  - pods\n", "  - nodes\n", 1)).want(1, "missing: list, watch on pods\n", "surplus: list, watch on nodes\n")
	check(strings.Replace(least, "applications/status", `"*/status"`, 1)).want(0, "surplus: update on */status")
	check(role("ClusterRole", everything)).want(0, "surplus: * on *.*")
	check(role("ClusterRole", everything), "-o", "json").want(0, `"missing": []`)
	check(role("ClusterRole", `{apiGroups: ["*"], resources: ["*"], resourceNames: [one], verbs: ["*"]}`)).want(1, "missing:")
	check(role("Role", everything)).want(1, "missing:", "pass -n")
	check(role("Role", everything), "-n", "x").want(1, "on clusterroles.rbac").without("missing: list, watch on pods")
	check(least+role("ClusterRole", everything), "--name", "shop").want(0).without("surplus")
	check(role("ClusterRole", "{verb: [get]}")).want(2, `standard input: ClusterRole extra: line 2: unknown field "rules[0].verb"`)
	check(role("ClusterRole", "{apiGroups: "+many+", resources: "+many+", verbs: "+many+"}")).want(2, "more than 100000 combinations")
	check(manifest("web", "{}")).want(2, "standard input: there is no Role or ClusterRole, only App web")
}
