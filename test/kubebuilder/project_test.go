//go:build kubebuilder

package kubebuilder_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/test/outside"
)

// user has folders of their own for plugins and programs, and gets the checkout as a module.
type user struct {
	environment []string
	versions    string // of Kubernetes' modules, as in this test's own build
	tools       string
}

func newUser(t *testing.T) *user {
	home := t.TempDir()
	u := &user{tools: filepath.Join(home, "bin")}
	u.versions = outside.Run(t, ".", nil, `go list -m -f '{{.Path}}@{{.Version}}' sigs.k8s.io/controller-runtime \
		k8s.io/api k8s.io/apimachinery k8s.io/client-go k8s.io/apiextensions-apiserver k8s.io/apiserver`)
	u.environment = append(outside.FromZip(t, outside.Snapshot(t)),
		"XDG_CONFIG_HOME="+home, "EXTERNAL_PLUGINS_PATH=", "LOCALBIN="+u.tools, "KUBECONFIG="+filepath.Join(home, "none"),
		"GOENV="+strings.TrimSpace(outside.Run(t, ".", nil, "go env GOENV")), "GOFLAGS="+os.Getenv("GOFLAGS")+" -modfile=")
	t.Cleanup(func() {
		outside.Run(t, home, u.environment, "go mod init example.com/evict && go get github.com/espalier/espalier")
		outside.Evict(t, home)
	})
	return u
}

// project is a folder in which the user works.
type project struct {
	*user
	t   *testing.T
	dir string
}

// in returns an empty folder. kubebuilder names the project after it.
func (u *user) in(t *testing.T) project {
	p := project{u, t, filepath.Join(t.TempDir(), "shop")}
	harness.Must(p.t, os.Mkdir(p.dir, 0o700))
	return p
}

// start makes a project. It then takes the patch releases that are in the build cache, to save minutes.
func (u *user) start(t *testing.T, script string) project {
	p := u.in(t)
	p.run(script)
	p.run("go get " + strings.Join(strings.Fields(u.versions), " "))
	return p
}

func (p project) run(script string) string {
	p.t.Helper()
	return outside.Run(p.t, p.dir, p.environment, script)
}

func (p project) read(files ...string) string {
	p.t.Helper()
	return p.run("cat " + strings.Join(files, " "))
}

func (p project) want(text string, parts ...string) {
	p.t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			p.t.Errorf("%q is not in:\n%s", part, text)
		}
	}
}
