//go:build postgres

package test

import (
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/test/harness"
)

// The program has exactly the rules that it prints. It watches every namespace, so it has a cluster to itself.
func TestProgramAsItsServiceAccount(t *testing.T) {
	t.Parallel()
	needServer(t)
	program, kubeconfig := filepath.Join(t.TempDir(), "operator"), filepath.Join(t.TempDir(), "kubeconfig")
	if output, err := exec.Command("go", "build", "-buildvcs=false", "-o", program, "../cmd").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	w := worldIn(t, cluster.New(t, cluster.Options{Scheme: scheme, CRDPaths: shared.Options.CRDPaths, APIServerFlags: []string{
		"--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
	}}))
	if output, err := exec.Command(program, "rbac", "--check", "-f", "../config/rbac").CombinedOutput(); err != nil {
		t.Errorf("the shipped role lacks rules (%v): %s", err, output)
	}
	printed, err := exec.Command(program, "rbac").Output()
	harness.Must(t, err)
	role := &rbacv1.ClusterRole{}
	harness.Must(t, yaml.Unmarshal(printed, role))
	role.Name = "database-operator"
	account := load(t, "rbac/service_account.yaml", &corev1.ServiceAccount{})
	w.Create(account, role, load(t, "rbac/role_binding.yaml", &rbacv1.ClusterRoleBinding{}))
	user := rest.CopyConfig(w.Cluster.Config)
	user.Impersonate.UserName = "system:serviceaccount:" + account.Namespace + ":" + account.Name
	p := w.startProxy(user)
	harness.Must(t, p.WriteKubeconfig(kubeconfig))

	var logs strings.Builder
	operator := exec.Command(program, "--kubeconfig", kubeconfig, "--zap-log-level=debug")
	operator.Stderr = &logs
	harness.Must(t, operator.Start())
	t.Cleanup(func() {
		_ = operator.Process.Signal(syscall.SIGTERM) // if it has ended, Wait says how
		if err := operator.Wait(); err != nil || t.Failed() {
			t.Errorf("the operator ended with %v, and logged:\n%s", err, &logs)
		}
		w.checkLeaks(logs.String())
	})

	w.Create(w.admin, w.db)
	w.expect("0", uriOf(w.awaitReady()), "SELECT count(placed_at) FROM orders")
	w.deleteAll()
	w.expectInServer(0, 0)
	if len(p.Requests().Events().Where(func(r proxy.Request) bool { return r.ServerCode == 201 })) == 0 {
		t.Error("no Event was accepted")
	}
}
