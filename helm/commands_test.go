package helm_test

import (
	"encoding/base64"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/yaml"

	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/workflow/cli"
)

const manifest = "apiVersion: test.espalier.dev/v1\nkind: App\nmetadata: {name: web}\nspec: {values: {colour: blue, image: '2'}}\n"

var withHooks = []string{
	settings, login, server, jobYAML("migrate", hookOn("pre-install,pre-upgrade,pre-delete", 0, ""), ""), jobYAML("test", hookOn("test", 0, ""), ""),
}

// command runs one with the manifest as its input. It checks the exit code, and that each part is in the output.
func command(t *testing.T, c *chart, args string, code int, parts ...string) string {
	t.Helper()
	var out, notes strings.Builder
	root := &cobra.Command{Use: "operator"}
	root.AddCommand(cli.Commands(build(t, c), scheme, nil)...)
	root.SetArgs(strings.Fields(args))
	root.SetIn(strings.NewReader(manifest))
	root.SetOut(&out)
	root.SetErr(&notes)
	got := cli.ExitCode(root.ExecuteContext(t.Context()))
	for _, part := range parts {
		if got != code || !strings.Contains(out.String(), part) {
			t.Errorf("%s: want exit code %d and %q; got %d and:\n%s%s", args, code, part, got, &out, &notes)
		}
	}
	return out.String()
}

func TestCommandsThatNeedNoCluster(t *testing.T) {
	c := newChart(files(withHooks...))
	command(t, c, "graph", 0, "Chart")
	if out := command(t, c, "render -f -", 0, "colour: blue", "name: web-migrate", "password: '[hidden]'"); strings.Contains(out, "web-test") || strings.Contains(out, "espalier") {
		t.Errorf("render shows a test hook, or marks of ours:\n%s", out)
	}
}

func TestCommandsChangeNothingAndShowNoSecret(t *testing.T) {
	// The copy of a generated value is in no Secret of the chart's.
	s := newSite(t, append(withHooks, configMapYAML("leak", "", "url: '{{ .Values.colour }}:{{ randAlphaNum 20 }}'"))...)
	user, kubeconfig := s.Cluster.Proxy(t), filepath.Join(t.TempDir(), "kubeconfig")
	s.Must(user.WriteKubeconfig(kubeconfig))
	run := func(args string, code int, parts ...string) string {
		t.Helper()
		return command(t, s.chart, args+" -n "+s.Namespace+" --kubeconfig "+kubeconfig, code, parts...)
	}
	run("plan -f -", 1, "pre-install hook Job", "web-server", "colour: blue")
	s.wantRemaining()

	s.install()
	password, token := s.password(), harness.Read(s.Fixture, s.configMap("web-leak")).Data["url"][1:]
	out := run("plan web", 0, "") + run("explain web", 0, "is ready") + run("graph web", 0, "Ready") +
		run("plan -f -", 1, "pre-upgrade hook Job", "colour: red", "colour: blue", "shop:2", "blue:[hidden")
	for _, secret := range []string{password, base64.StdEncoding.EncodeToString([]byte(password)), token} {
		if strings.Contains(out, secret) {
			t.Errorf("the commands show %q:\n%s", secret, out)
		}
	}

	s.planPods("web-migrate", cluster.PodFailing)
	s.set("image", "2")
	s.AwaitUnready(s.app, "has failed")
	run("explain web", 0, "web-migrate has failed: BackoffLimitExceeded")
	equal(t, "writes", nil, user.Requests().Writes())
}

func TestTheRulesOfRBACAreEnough(t *testing.T) {
	s := newSite(t, append(withHooks, database)...)
	var role rbacv1.ClusterRole
	out := command(t, s.chart, "rbac -f -", 0, "jobs")
	s.Must(yaml.Unmarshal([]byte(out), &role))
	s.Proxy = harness.StartProxy(t, s.Cluster.User(t, role.Rules...))
	s.install()
	s.set("image", "2")
	s.AwaitReady(s.app)
	s.uninstall()
	s.wantRemaining("data-web-db-0", recordName)
	for _, r := range s.Proxy.Requests() {
		if r.Code == 403 {
			t.Errorf("refused: %v", r)
		}
	}
}
