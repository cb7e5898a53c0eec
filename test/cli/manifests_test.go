package cli_test

import (
	"strings"
	"testing"
	"testing/fstest"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/yaml"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/workflow"
)

// NAME stands for the primary's name, GROUP for its value of that name, and MODE for another.
const vendorYAML = `
apiVersion: v1
kind: Secret
metadata: {name: NAME}
stringData: {password: chosen-MODE}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: NAME, labels: {mode: MODE}}
rules:
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [NAME-leader], verbs: [update]}
- {apiGroups: [""], resources: [pods], resourceNames: [fixed], verbs: [delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: NAME}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: NAME}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: NAME-view}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:auth-delegator"}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: geese.GROUP}
spec:
  group: GROUP
  scope: Cluster
  names: {kind: Goose, plural: geese}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
---
apiVersion: GROUP/v1
kind: Goose
metadata: {name: NAME}
`

func newVendor(t testing.TB) *workflow.Workflow[*app] {
	b := workflow.New[*app]("vendor")
	b.Add("Vendor", &dependent.Manifests[*app]{Desired: func(_ *scope, a *app) ([]client.Object, error) {
		text := strings.NewReplacer("NAME", a.Name, "GROUP", a.Spec.Values["group"], "MODE", a.Spec.Values["mode"]).Replace(vendorYAML)
		objects, err := dependent.LoadManifests(fstest.MapFS{"vendor.yaml": {Data: []byte(text)}})
		if a.Spec.Values["mode"] == "small" {
			objects = objects[1:]
		}
		return objects, err
	}})
	w, err := b.Build()
	harness.Must(t, err)
	return w
}

func vendorManifest(name, group, mode string) string {
	return manifest(name, "{values: {group: "+group+", mode: '"+mode+"'}}")
}

func TestManifestsWithoutACluster(t *testing.T) {
	t.Parallel()
	w, sample := newVendor(t), vendorManifest("web", "birds.example.com", "big")
	run(t, w, "", "graph").want(0, "Vendor (Manifests)")
	run(t, w, sample, "render", "-f", "-").want(0, "kind: CustomResourceDefinition", "kind: Goose\nmetadata:\n  name: web\n", "name: web-view\n  namespace: default").
		without(secretSpellings...).without("left out", "kind: Goose\nmetadata:\n  name: web\n  namespace")

	run(t, w, "", "rbac").want(2, "only a primary can tell the kinds of Vendor; give a sample")
	run(t, w, vendorManifest("web", "birds.example.com", "}{"), "rbac", "-f", "-").want(2, "for the sample web, Vendor failed: vendor.yaml")
	small := run(t, w, vendorManifest("web", "birds.example.com", "small"), "rbac", "-f", "-").want(0, "- geese\n", "- fixed\n").without("web-leader", "secrets", "no CRD").stdout
	run(t, w, small+"---\n"+sample, "rbac", "--check", "-f", "-").want(1, "missing: ", " on secrets\n")
	roles := run(t, w, sample, "rbac", "-f", "-", "-n", "shop").want(0).stdout
	if _, clusterWide, _ := strings.Cut(roles, "\n---\n"); !strings.Contains(clusterWide, "- geese\n") {
		t.Errorf("the ClusterRole lacks the kind that has no namespace:\n%s", roles)
	}
}

func TestRulesOfItsOwnDoNotStandInForASample(t *testing.T) {
	t.Parallel()
	token := &dependent.Ref[*app, *corev1.Secret]{Name: func(*scope, *app) (string, error) { return "token", nil }}
	b := workflow.New[*app]("vendor")
	b.Add("Token", token)
	b.Add("Vendor", &dependent.Manifests[*app]{
		Options: dependent.Options{Rules: []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"pods"}, Verbs: []string{"list"}}}},
		Desired: func(s *scope, _ *app) ([]client.Object, error) {
			return []client.Object{&corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: token.Get(s).Name}}}, nil
		},
	}).DependsOn(token)
	w, err := b.Build()
	harness.Must(t, err)
	sample := manifest("web", "{}")
	run(t, w, "", "rbac").want(2, "give a sample")
	run(t, w, sample, "rbac", "-f", "-").want(0, "Vendor cannot be rendered", "- pods\n").without("- services\n")
	run(t, w, sample+"\n---\n{apiVersion: v1, kind: Secret, metadata: {name: token}}", "rbac", "-f", "-").want(0, "- services\n").without("cannot be rendered")
}

func TestManifestsOfALivePrimary(t *testing.T) {
	s := newSite(t, busy)
	s.w = newVendor(t)
	group := s.Namespace + ".example.com"
	plan := func(mode string) output { return s.run(vendorManifest("shop", group, mode), "plan", "-f", "-") }
	plan("big").want(1, "+ Vendor: create Secret", "+kind: Secret", "+ Vendor: create CustomResourceDefinition", "each Goose waits for CustomResourceDefinition")

	var role rbacv1.ClusterRole
	s.Must(yaml.Unmarshal([]byte(run(t, s.w, vendorManifest("web", group, "big"), "rbac", "-f", "-").want(0).stdout), &role))
	operator := harness.Start(t, s.Cluster, harness.Config{
		Namespaces: []string{s.Namespace}, Proxy: harness.StartProxy(t, s.Cluster.User(t, role.Rules...)),
		Setup: func(mgr manager.Manager) error { return s.w.SetupWithManager(mgr) },
	})
	a := s.create("shop", map[string]string{"group": group, "mode": "big"})
	s.AwaitReady(a)
	s.run("", "plan", "shop").want(0, "Plan: no changes.")
	s.run("", "explain", "shop").want(0)
	plan("small").want(1, "~ Vendor: update Role", "+    mode: small", "- Vendor: delete Secret", "Plan: 1 to update, 1 to delete.")

	operator.Stop()
	s.Delete(&rbacv1.Role{ObjectMeta: s.Meta("shop")})
	s.run("", "explain", "shop").want(0, "Vendor is Waiting", "the operator has yet to create Role")
	operator.Start()
	s.Delete(a)
	s.AwaitGone(a, &rbacv1.RoleBinding{ObjectMeta: s.Meta("shop-view")})
}
