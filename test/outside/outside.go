// Package outside lets a suite follow a page of the manual in a module outside the checkout, which
// gets the checkout as a user gets a release. The suite's folder must be directly under test/.
package outside

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/mod/module"
	"golang.org/x/mod/zip"
)

const espalier = "github.com/espalier/espalier"

var block = regexp.MustCompile("(?ms)(?:^`([^`\n]+)`:\n\n)?^```(\\w+)\n(.*?)^```")

// Scripts turns each block of a page under docs/ into a shell script, which writes its file or runs its commands.
func Scripts(t *testing.T, name string) (scripts []string) {
	page, err := os.ReadFile(filepath.Join("../../docs", name))
	if err != nil {
		t.Fatal(err)
	}
	for _, match := range block.FindAllStringSubmatch(string(page), -1) {
		switch file, language, content := match[1], match[2], match[3]; {
		case file != "":
			scripts = append(scripts, fmt.Sprintf("cat > %s <<'END OF FILE'\n%sEND OF FILE\n", file, content))
		case language == "sh":
			scripts = append(scripts, content)
		default:
			t.Fatalf("this block is neither a file nor commands:\n%s", content)
		}
	}
	return scripts
}

// Run runs a script, and ends whatever that leaves running.
func Run(t *testing.T, dir string, environment []string, script string) string {
	t.Helper()
	log, err := os.Create(filepath.Join(t.TempDir(), "output"))
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	shell := exec.Command("sh", "-ec", script)
	shell.Dir, shell.Env, shell.Stdout, shell.Stderr = dir, append(os.Environ(), environment...), log, log
	shell.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err = shell.Start(); err == nil {
		err = shell.Wait()
		_ = syscall.Kill(-shell.Process.Pid, syscall.SIGKILL) // usually none is left
	}
	output, readErr := os.ReadFile(log.Name())
	if err != nil || readErr != nil {
		t.Fatalf("%v, %v; the output was:\n%s", err, readErr, output)
	}
	return string(output)
}

// Snapshot commits the checkout, as it is now, to a new repository.
func Snapshot(t *testing.T) string {
	checkout, err := filepath.Abs("../..")
	if err != nil {
		t.Fatal(err)
	}
	repository := t.TempDir()
	Run(t, repository, []string{"CHECKOUT=" + checkout}, `git init --quiet .
		git --work-tree "$CHECKOUT" add --all
		git -c user.name=test -c user.email=test@example.com -c commit.gpgSign=false commit --quiet --message snapshot
		git checkout --quiet .`)
	return repository
}

// FromGit returns the environment in which go gets the module from that repository.
func FromGit(_ *testing.T, repository string) []string {
	return []string{
		"GOPRIVATE=" + espalier, "GIT_ALLOW_PROTOCOL=file", "GIT_CONFIG_COUNT=1",
		"GIT_CONFIG_KEY_0=url.file://" + repository + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + espalier,
	}
}

// FromZip serves the module from a folder, in front of the usual proxy.
func FromZip(t *testing.T, repository string) []string {
	proxy := t.TempDir()
	Publish(t, proxy, espalier, fmt.Sprint("v0.0.0-test.", time.Now().Unix()), repository)
	return FromProxy(t, proxy)
}

// Publish puts the module in source into the folder of a proxy, as that version.
func Publish(t *testing.T, proxy, path, version, source string) {
	versions := filepath.Join(proxy, path, "@v")
	Run(t, source, []string{"VERSIONS=" + versions, "VERSION=" + version}, `mkdir -p "$VERSIONS"
		echo "$VERSION" > "$VERSIONS/list"
		echo "{\"Version\": \"$VERSION\"}" > "$VERSIONS/$VERSION.info"
		cp go.mod "$VERSIONS/$VERSION.mod"`)
	file, err := os.Create(filepath.Join(versions, version+".zip"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	if err := zip.CreateFromDir(file, module.Version{Path: path, Version: version}, source); err != nil {
		t.Fatal(err)
	}
}

// FromProxy returns the environment in which go asks that folder before the usual proxy.
func FromProxy(t *testing.T, proxy string) []string {
	usual := strings.TrimSpace(Run(t, proxy, nil, "go env GOPROXY"))
	return []string{"GONOSUMDB=" + espalier, "GOPROXY=file://" + proxy + "," + usual}
}

// Evict takes the test's versions of Espalier's modules out of the module cache.
func Evict(t *testing.T, dir string) {
	Run(t, dir, []string{"MODULE=" + espalier}, `cache=$(go env GOMODCACHE)
		awk -v m="$MODULE" '{ sub(/^require /, "") } $1 == m || $1 == m "/helm" { print $1, $2 }' go.mod |
		while read -r module version; do
			chmod -R u+w "$cache/$module@$version"
			rm -r "$cache/$module@$version" "$cache/cache/download/$module/@v/$version".*
		done`)
}
