//go:build install

// Package install_test installs the module helm in a module outside the checkout, and follows the README of
// its example. It downloads and compiles modules, so it has a target of its own: make test-helm-install.
package install_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/outside"
)

const espalier = "github.com/espalier/espalier"

// The example is copied, as a user would begin, and so is built on the published modules alone.
const copyExample = `go mod init example.com/feeds
go get ` + espalier + `/helm
cp -R "$(go list -m -f '{{.Dir}}' ` + espalier + `/helm)/example/." .
chmod -R u+w .
rm main_test.go
for file in *.go; do
	sed 's|` + espalier + `/helm/example|example.com/feeds|' "$file" > "$file.new" && mv "$file.new" "$file"
done
go mod tidy
go list -m ` + espalier + `
`

func TestTheExampleRunsOutsideTheCheckout(t *testing.T) {
	repository := snapshotWithHistory(t)
	required := strings.TrimSpace(outside.Run(t, repository, nil, `awk '$1 == "`+espalier+`" { print $2 }' helm/go.mod`))
	for name, install := range map[string]func(*testing.T, string) []string{
		"from git": outside.FromGit,
		"from module zips": func(t *testing.T, repository string) []string {
			// The library is served as it was in the commit that helm/go.mod requires.
			library, proxy := t.TempDir(), t.TempDir()
			commit := required[strings.LastIndex(required, "-")+1:]
			outside.Run(t, repository, []string{"LIBRARY=" + library}, "git archive "+commit+` | tar -x -C "$LIBRARY"`)
			outside.Publish(t, proxy, espalier, required, library)
			outside.Publish(t, proxy, espalier+"/helm", fmt.Sprint("v0.0.0-test.", time.Now().Unix()), filepath.Join(repository, "helm"))
			return outside.FromProxy(t, proxy)
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := cluster.New(t, cluster.Options{Controllers: true})
			environment := append(install(t, repository), "KUBECONFIG="+c.Kubeconfig, "KUBECACHEDIR="+t.TempDir(), "GOWORK=off")
			dir := t.TempDir()
			t.Cleanup(func() { outside.Evict(t, dir) })
			output := outside.Run(t, dir, environment, copyExample+strings.Join(outside.Scripts(t, "../helm/example/README.md"), ""))
			for _, want := range []string{
				espalier + " " + required + "\n", "name: news-migrate", "feedreaders/status",
				"feedreader.feeds.espalier.dev/news condition met", "is ready", `"news" deleted`,
			} {
				if !strings.Contains(output, want) {
					t.Errorf("%q is not in the output:\n%s", want, output)
				}
			}
		})
	}
}

// snapshotWithHistory also has the commit that helm/go.mod requires, if the checkout's HEAD comes after it.
func snapshotWithHistory(t *testing.T) string {
	checkout, err := filepath.Abs("../..")
	if err != nil {
		t.Fatal(err)
	}
	repository := outside.Snapshot(t)
	outside.Run(t, repository, []string{"CHECKOUT=" + checkout}, `git fetch --quiet "$CHECKOUT" HEAD
		git reset --quiet --soft FETCH_HEAD
		git -c user.name=test -c user.email=test@example.com -c commit.gpgSign=false commit --quiet --allow-empty --message snapshot`)
	return repository
}

func TestUsersOfTheLibraryDownloadNothingOfHelm(t *testing.T) {
	dir, cache := t.TempDir(), t.TempDir()
	// The usual cache serves as the proxy, so that an empty one fills quickly.
	usual := strings.Fields(outside.Run(t, dir, nil, "go env GOMODCACHE GOPROXY"))
	environment := append(outside.FromGit(t, outside.Snapshot(t)),
		"GOWORK=off", "GOFLAGS=-modcacherw", "GOMODCACHE="+cache, "GOPROXY=file://"+usual[0]+"/cache/download,"+usual[1])
	graph := outside.Run(t, dir, environment, `go mod init example.com/plain
		go get `+espalier+`
		for package in dependent workflow workflow/cli workflow/workflowtest test/cluster; do
			echo "package plain; import _ \"`+espalier+`/$package\"" > "$(basename $package).go"
		done
		go mod tidy
		go mod download all
		go mod graph`)
	if !strings.Contains(graph, "sigs.k8s.io/controller-runtime") || strings.Contains(graph, "helm.sh/") || strings.Contains(graph, "Masterminds/sprig") {
		t.Errorf("the graph of modules is:\n%s", graph)
	}
	if _, err := os.Stat(filepath.Join(cache, "cache/download/sigs.k8s.io")); err != nil {
		t.Error(err)
	}
	for _, pattern := range []string{"cache/download/helm.sh", espalier + "@*/helm", espalier + "/helm@*"} {
		if found, _ := filepath.Glob(filepath.Join(cache, pattern)); found != nil {
			t.Errorf("downloaded: %v", found)
		}
	}
}
