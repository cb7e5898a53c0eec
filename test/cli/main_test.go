package cli_test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
	"github.com/espalier/espalier/workflow/cli"
)

const (
	asOperator = "ESPALIER_TEST_AS_OPERATOR"
	adminToken = "admin-token-5f1c"
)

var (
	scheme = workload.NewScheme()
	crds   = os.DirFS("testdata/crds")

	// Nothing changes on the still cluster between a plan and a pass.
	still = harness.Share(cluster.Options{CRDPaths: []string{"testdata/crds"}, Scheme: scheme})
	// The busy one has controllers, and is strict about owner references.
	busy = harness.Share(cluster.Options{
		CRDPaths: still.Options.CRDPaths, Scheme: scheme, Controllers: true,
		APIServerFlags: []string{"--enable-admission-plugins=OwnerReferencesPermissionEnforcement"},
	})
)

func TestMain(m *testing.M) {
	if os.Getenv(asOperator) != "" {
		greeting := flag.String("greeting", "hello", "What to say.")
		w, _ := newShop()
		cli.Mount(w, scheme, crds)
		fmt.Println("the operator says", *greeting)
		return
	}
	// A command that is given no kubeconfig must not find the developer's.
	os.Setenv("KUBECONFIG", os.DevNull)
	os.Unsetenv("KUBERNETES_SERVICE_HOST")
	os.Exit(harness.Main(m, still, busy))
}

// output is what a command printed, and its exit code.
type output struct {
	t              testing.TB
	stdout, stderr string
	code           int
}

func (o output) String() string {
	return fmt.Sprintf("exit code %d\n--- stdout\n%s--- stderr\n%s", o.code, o.stdout, o.stderr)
}

func run[P client.Object](t testing.TB, w *workflow.Workflow[P], stdin string, args ...string) output {
	var stdout, stderr strings.Builder
	root := &cobra.Command{Use: "operator"}
	root.AddCommand(cli.Commands(w, scheme, crds)...)
	root.SetArgs(args)
	root.SetIn(strings.NewReader(stdin))
	root.SetOut(&stdout)
	root.SetErr(&stderr)
	code := cli.ExitCode(root.ExecuteContext(t.Context()))
	o := output{t, stdout.String(), stderr.String(), code}
	if testing.Verbose() {
		t.Logf("%v: %.6000s", args, o)
	}
	return o
}

// want checks the exit code, and that each part is in the output.
func (o output) want(code int, parts ...string) output {
	o.t.Helper()
	if o.code != code {
		o.t.Errorf("want exit code %d; got %s", code, o)
	}
	for _, part := range parts {
		if !strings.Contains(o.stdout+o.stderr, part) {
			o.t.Errorf("want %q; got %s", part, o)
		}
	}
	return o
}

func (o output) without(parts ...string) output {
	o.t.Helper()
	for _, part := range parts {
		if strings.Contains(o.stdout+o.stderr, part) {
			o.t.Errorf("want no %q; got %s", part, o)
		}
	}
	return o
}

func file(t testing.TB, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	harness.Must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// site is a shop in a namespace of its own, and a user at a terminal. The proxy is that user's.
type site struct {
	*harness.Fixture
	w          *workflow.Workflow[*app]
	world      *world
	kubeconfig string
}

func newSite(t *testing.T, shared *harness.Shared) *site {
	t.Parallel()
	s := &site{Fixture: harness.New(t, shared.Get(t)), kubeconfig: filepath.Join(t.TempDir(), "kubeconfig")}
	s.w, s.world = newShop()
	s.Must(s.Proxy.WriteKubeconfig(s.kubeconfig))
	s.Create(&corev1.Secret{ObjectMeta: s.Meta("admin"), StringData: map[string]string{"token": adminToken}})
	return s
}

func (s *site) actAs(user *rest.Config) {
	s.Proxy, s.kubeconfig = harness.StartProxy(s.T, user), filepath.Join(s.T.TempDir(), "kubeconfig")
	s.Must(s.Proxy.WriteKubeconfig(s.kubeconfig))
}

func (s *site) create(name string, values map[string]string) *app {
	return harness.Create(s.T, s.Cluster, &app{ObjectMeta: s.Meta(name), Spec: workload.AppSpec{Replicas: 1, Values: values}})
}

// run runs a command in the site's namespace. Whatever it is, it must write nothing and show no Secret.
func (s *site) run(stdin string, args ...string) output {
	s.T.Helper()
	s.Proxy.Reset()
	o := run(s.T, s.w, stdin, append(args, "--kubeconfig", s.kubeconfig, "-n", s.Namespace)...)
	if sent := s.Proxy.Requests(); len(sent.Writes()) > 0 {
		s.T.Errorf("%v wrote:\n%v", args, sent.Writes())
	}
	return o.without(secretSpellings...)
}

// secretSpellings has the start of each Secret value of a shop, plain and in base64.
var secretSpellings = []string{"admin-token", "YWRtaW4tdG9r", "made-", "bWFkZS", "chosen-", "Y2hvc2Vu", "q7z", "cTd6"}
