//go:build kubebuilder

package kubebuilder_test

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/component-helpers/auth/rbac/validation"
	"sigs.k8s.io/cli-utils/pkg/kstatus/status"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/harness"
)

// verify tests a project, compares its role with the workflows' rules, and runs it under that role.
// A workflow is named as "Site" or "group.Site". The namespace is that of a namespaced project.
func (p project) verify(namespace string, workflows ...string) {
	t := p.t
	p.want(p.run(`make manifests generate && echo "unformatted: [$(gofmt -l .)]"`), "unformatted: []")
	tests := p.run("go test -v ./...")
	for _, w := range workflows {
		p.want(tests, "--- PASS: Test"+w[strings.Index(w, ".")+1:]+"Graph ")
	}
	p.run("go build -o bin/manager ./cmd")

	c := cluster.New(t, cluster.Options{Controllers: true, CRDPaths: []string{filepath.Join(p.dir, "config/crd/bases")}})
	var role rbacv1.Role
	harness.Must(p.t, yaml.Unmarshal([]byte(p.read("config/rbac/role.yaml")), &role))
	if role.Namespace != namespace {
		t.Errorf("the role is in the namespace %q; want %q", role.Namespace, namespace)
	}
	needed := p.rules(c, workflows)
	if same, missing := validation.Covers(role.Rules, needed); !same {
		t.Errorf("the markers lack %v", missing)
	}
	if same, surplus := validation.Covers(needed, role.Rules); !same {
		t.Errorf("the markers grant %v, which no workflow needs", surplus)
	}

	if namespace != "" {
		harness.Must(p.t, c.Client.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}))
	}
	samples := p.createSamples(c, cmp.Or(namespace, "default"))
	if len(samples) != len(workflows) {
		t.Fatalf("there are %d samples for %d workflows", len(samples), len(workflows))
	}
	p.startManager(c, role)
	for _, sample := range samples {
		cluster.Eventually(t, sample.GetKind()+" to be ready", func(ctx context.Context) error {
			if err := c.Client.Get(ctx, client.ObjectKeyFromObject(sample), sample); err != nil {
				return err
			}
			if result, err := status.Compute(sample); err != nil || result.Status != status.CurrentStatus {
				return fmt.Errorf("its status is %v", sample.Object["status"])
			}
			return nil
		})
		resource := sample.GetKind() + "." + sample.GroupVersionKind().Version + "." + sample.GroupVersionKind().Group
		table := p.run(fmt.Sprintf("kubectl --kubeconfig %q --cache-dir bin/kubectl get -A %s", c.Kubeconfig, resource))
		p.want(strings.Join(strings.Fields(table), " "), "NAME READY REASON AGE", sample.GetName()+" True Converged")
	}
}

// createSamples also checks that no sample counts as ready before there is an operator.
func (p project) createSamples(c *cluster.Cluster, namespace string) (samples []*unstructured.Unstructured) {
	for _, file := range strings.Fields(p.run("ls config/samples/*_*.yaml")) {
		sample := &unstructured.Unstructured{}
		harness.Must(p.t, yaml.Unmarshal([]byte(p.read(file)), sample))
		sample.SetNamespace(namespace)
		harness.Must(p.t, c.Client.Create(p.t.Context(), sample, client.FieldValidation("Strict")))
		if result, err := status.Compute(sample); err != nil || result.Status != status.InProgressStatus {
			p.t.Errorf("kstatus says %v, %v of the new %s", result, err, file)
		}
		samples = append(samples, sample)
	}
	return samples
}

// rules has the project's own code say what Workflow.Rules gives.
func (p project) rules(c *cluster.Cluster, workflows []string) (rules []rbacv1.PolicyRule) {
	var imports, calls strings.Builder
	for i, dir := range strings.Fields(p.run("find api -name groupversion_info.go")) {
		fmt.Fprintf(&imports, "api%d \"example.com/shop/%s\"\n", i, path.Dir(dir))
		fmt.Fprintf(&calls, "must(0, api%d.AddToScheme(scheme.Scheme))\n", i)
	}
	for i, w := range workflows {
		dir, name := path.Split(strings.ReplaceAll(w, ".", "/"))
		fmt.Fprintf(&imports, "c%d %q\n", i, path.Join("example.com/shop/internal/controller", dir))
		fmt.Fprintf(&calls, "rules = append(rules, must(must(c%d.New%sWorkflow()).Rules(scheme.Scheme, mapper))...)\n", i, name)
	}
	harness.Must(p.t, os.WriteFile(filepath.Join(p.dir, "rules.go"), fmt.Appendf(nil, rulesProgram, &imports, &calls), 0o600))
	p.run(fmt.Sprintf("go run rules.go -kubeconfig %q > bin/rules.json && rm rules.go", c.Kubeconfig))
	harness.Must(p.t, json.Unmarshal([]byte(p.read("bin/rules.json")), &rules))
	return rules
}

const rulesProgram = `package main

import (
	"encoding/json"
	"flag"
	"os"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/config"
	%s
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func main() {
	flag.Parse()
	mapper := must(client.New(must(config.GetConfig()), client.Options{})).RESTMapper()
	var rules []rbacv1.PolicyRule
	%s
	must(0, json.NewEncoder(os.Stdout).Encode(rules))
}
`

// startManager runs the project as a user who has only its role, and fails if anything is forbidden.
func (p project) startManager(c *cluster.Cluster, role rbacv1.Role) {
	t := p.t
	everywhere := role.Rules
	if role.Namespace != "" {
		everywhere = nil
	}
	user := c.User(t, everywhere...)
	if role.Namespace != "" {
		harness.Must(p.t, c.Client.Create(t.Context(), &role))
		harness.Must(p.t, c.Client.Create(t.Context(), &rbacv1.RoleBinding{
			ObjectMeta: metav1.ObjectMeta{Namespace: role.Namespace, Name: role.Name},
			RoleRef:    rbacv1.RoleRef{Kind: "Role", Name: role.Name},
			Subjects:   []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: user.UserAgent}},
		}))
		asUser, err := client.New(user, client.Options{})
		harness.Must(p.t, err)
		cluster.Eventually(t, "the Role to be in force", func(ctx context.Context) error {
			return asUser.List(ctx, &corev1.ConfigMapList{}, client.InNamespace(role.Namespace))
		})
	}
	config, err := clientcmd.LoadFromFile(c.Kubeconfig)
	harness.Must(p.t, err)
	for _, credentials := range config.AuthInfos {
		credentials.ClientCertificateData, credentials.ClientKeyData = user.CertData, user.KeyData
	}
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	harness.Must(p.t, clientcmd.WriteToFile(*config, kubeconfig))
	p.want(p.run(fmt.Sprintf("kubectl --kubeconfig %q --cache-dir bin/kubectl auth whoami", kubeconfig)), user.UserAgent)

	var log strings.Builder
	manager := exec.CommandContext(t.Context(), filepath.Join(p.dir, "bin/manager"), "-kubeconfig", kubeconfig, "-health-probe-bind-address", "0")
	manager.Env, manager.Stderr = append(os.Environ(), "WATCH_NAMESPACE="+role.Namespace), &log
	harness.Must(p.t, manager.Start())
	t.Cleanup(func() {
		_ = manager.Wait() // the end of the test has killed it
		// Under a Role, a watch is tried in all namespaces before it falls back to one.
		refusals := strings.Count(log.String(), "forbidden")
		if role.Namespace != "" {
			refusals -= strings.Count(log.String(), "in all namespaces; grant it")
		}
		if t.Failed() || refusals > 0 {
			t.Errorf("the manager's log:\n%s", &log)
		}
	})
}
