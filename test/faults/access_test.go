package faults_test

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
)

// rulesWithout returns what the operator of two needs, less some verbs on one resource.
func rulesWithout(resource string, verbs ...string) (rules []rbacv1.PolicyRule) {
	for _, name := range []string{"apps", "apps/status", "configmaps", "secrets", "events"} {
		allowed := slices.DeleteFunc([]string{"get", "list", "watch", "create", "update", "patch", "delete"}, func(verb string) bool {
			return name == resource && slices.Contains(verbs, verb)
		})
		rules = append(rules, rbacv1.PolicyRule{APIGroups: []string{"*"}, Resources: []string{name}, Verbs: allowed})
	}
	return rules
}

// two is a graph of two kinds.
type two struct {
	Config   workload.Object[*corev1.ConfigMap]
	Password workload.Object[*corev1.Secret]
}

func newTwo() *two {
	g := &two{versioned("config"), generatedPassword()}
	g.Password.When = whenSet("extra")
	return g
}

// actAs makes the operator a new user, with rules for the whole cluster.
func (f *fixture) actAs(rules ...rbacv1.PolicyRule) (user string) {
	f.T.Helper()
	config := f.Cluster.User(f.T, rules...)
	f.Proxy = harness.StartProxy(f.T, config)
	return config.UserAgent
}

// grant gives the user a Role in the App's namespace.
func (f *fixture) grant(user, role string, rules []rbacv1.PolicyRule) {
	f.T.Helper()
	meta := metav1.ObjectMeta{Namespace: f.Namespace, Name: role}
	f.Create(&rbacv1.Role{ObjectMeta: meta, Rules: rules})
	f.Create(&rbacv1.RoleBinding{
		ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: role},
		Subjects: []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: user}},
	})
}

// restrict gives the operator the rules, and returns a function that gives it the rest.
func (f *fixture) restrict(scope string, rules []rbacv1.PolicyRule) (mend func()) {
	f.T.Helper()
	if scope == "Role" {
		user := f.actAs()
		f.grant(user, "some", rules)
		return func() { f.grant(user, "all", rulesWithout("")) }
	}
	f.namespaces = nil
	role := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: f.actAs(rules...)}}
	return func() {
		read(f, role).Rules = rulesWithout("")
		f.Must(f.Client.Update(f.T.Context(), role))
	}
}

func TestFault20MissingPermissionIsNamed(t *testing.T) {
	t.Parallel()
	for _, scope := range []string{"ClusterRole", "Role"} {
		start := func(t *testing.T, resource string, verbs ...string) (_ *fixture, mend func()) {
			f := newFixture(t)
			mend = f.restrict(scope, rulesWithout(resource, verbs...))
			f.startForOwnApp(newTwo())
			return f, mend
		}
		for _, verb := range []string{"list", "watch", "patch", "create"} {
			t.Run(scope+" without "+verb, func(t *testing.T) {
				f, mend := start(t, "secrets", verb)
				if ready := f.awaitUnready("Password: ", "cannot "+verb, "secrets"); ready.Reason != "Failed" {
					t.Errorf("Ready is %+v; want it to have failed", ready)
				}
				f.awaitVersion("a-config", "1")
				mend()
				f.awaitReady()
			})
		}
		t.Run(scope+" without delete", func(t *testing.T) {
			f, mend := start(t, "secrets", "delete")
			f.awaitReady()
			f.editSpec(secondSpec)
			f.awaitUnready("Password: ", "cannot delete", "secrets")
			mend()
			f.awaitReady()
		})
		t.Run(scope+" without status", func(t *testing.T) {
			f, mend := start(t, "apps/status", "update", "patch")
			f.awaitLog(`"error"=`, "cannot update", "apps/status")
			mend()
			f.awaitReady()
		})
		t.Run(scope+" without the primary", func(t *testing.T) {
			f, mend := start(t, "apps", "list", "watch")
			f.awaitLog("cannot list", "apps")
			mend()
			f.awaitReady()
		})
	}

	t.Run("a Role for a kind that is cached in all namespaces", func(t *testing.T) {
		f := newFixture(t)
		f.namespaces = nil
		f.grant(f.actAs(rulesWithout("secrets", "list", "watch")...), "all", rulesWithout(""))
		f.startForOwnApp(newTwo())
		f.awaitUnready("Password: ", "cannot list", "secrets", "all namespaces")
		f.awaitVersion("a-config", "1")
	})
}

// startForOwnApp creates the App, and starts an operator that leaves other tests' alone
// although it may see them.
func (f *fixture) startForOwnApp(graph any) {
	f.T.Helper()
	f.app.Labels = map[string]string{"test": f.Namespace}
	f.Create(f.app)
	f.start(graph, workflow.Selector(labels.SelectorFromSet(f.app.Labels)))
}
