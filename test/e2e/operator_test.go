//go:build e2e

package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/test/harness"
)

// The operator's slowest poll, that of the cluster settings, takes 30 times its flag.
const (
	poll        = time.Second
	longestPoll = 30 * poll
)

// operator is the operator's program. What it sends to the API server and to OpenSearch passes
// through proxies, so that it can be killed just after a chosen write has landed.
type operator struct {
	api       *proxy.Proxy
	namespace string // of its ServiceAccount
	dir       string
	env       []string

	mu      sync.Mutex
	cmd     *exec.Cmd               // nil while it is down
	ended   chan struct{}           // closed when cmd has
	fatal   func(write string) bool // chooses the writes after which it is killed
	kills   []string                // those writes
	crashes []error                 // the ends that we did not cause
	reads   int                     // of OpenSearch
	writes  []string                // to OpenSearch
}

func newOperator(t *testing.T, c *cluster.Cluster) *operator {
	o := &operator{dir: t.TempDir()}
	if output, err := exec.Command("go", "build", "-buildvcs=false", "-o", o.path("operator"), example+"/cmd").CombinedOutput(); err != nil {
		t.Fatalf("build the operator: %v\n%s", err, output)
	}

	account := installRBAC(t, c)
	user := rest.CopyConfig(c.Config)
	user.Impersonate.UserName = "system:serviceaccount:" + account.Namespace + ":" + account.Name
	var err error
	o.api, err = proxy.Start(user)
	harness.Must(t, err)
	t.Cleanup(o.api.Close)
	// The check of the RBAC means something only if the proxy has no more rights than the account.
	nodes := kubernetes.NewForConfigOrDie(o.api.Config()).CoreV1().Nodes()
	if _, err := nodes.List(t.Context(), metav1.ListOptions{}); len(forbidden(o.api.Reset())) != 1 {
		t.Fatalf("the operator must be forbidden to list Nodes, and gets the error %v", err)
	}
	harness.Must(t, o.api.WriteKubeconfig(o.path("kubeconfig")))
	o.api.Intercept(func(r proxy.Request, forward func() int) error {
		if r.IsWrite() && succeeded(forward()) {
			o.wrote(strings.TrimSuffix(r.Verb+" "+r.Resource+"/"+r.Subresource, "/"))
		}
		return nil
	})

	web := httptest.NewServer(o.watchOpenSearch(viaNode(t, c)))
	t.Cleanup(web.Close)
	o.namespace, o.env = account.Namespace, []string{"KUBECONFIG=" + o.path("kubeconfig"), "HTTP_PROXY=" + web.URL}
	t.Cleanup(o.kill)
	return o
}

func forbidden(requests proxy.Requests) proxy.Requests {
	return requests.Where(func(r proxy.Request) bool { return r.ServerCode == http.StatusForbidden })
}

// installRBAC creates what the example ships, and returns the ServiceAccount among it.
func installRBAC(t *testing.T, c *cluster.Cluster) (account client.ObjectKey) {
	files, err := filepath.Glob(example + "/config/rbac/*.yaml")
	harness.Must(t, err)
	for _, file := range files {
		for _, object := range readObjects(t, file) {
			if object.GetKind() == "ServiceAccount" {
				account = client.ObjectKeyFromObject(object)
			}
			harness.Must(t, c.Client.Create(t.Context(), object))
		}
	}
	if account.Name == "" {
		t.Fatalf("there is no ServiceAccount in %v", files)
	}
	return account
}

func readObjects(t *testing.T, file string) (objects []*unstructured.Unstructured) {
	content, err := os.ReadFile(file)
	harness.Must(t, err)
	for decoder := yaml.NewYAMLToJSONDecoder(bytes.NewReader(content)); ; {
		object := &unstructured.Unstructured{}
		err := decoder.Decode(&object.Object)
		if errors.Is(err, io.EOF) {
			return objects
		}
		harness.Must(t, err)
		if object.GetKind() != "" {
			objects = append(objects, object)
		}
	}
}

func (o *operator) watchOpenSearch(next http.RoundTripper) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // cut short if the operator has been killed
		r.Body = io.NopCloser(bytes.NewReader(body))
		forwarder := &httputil.ReverseProxy{
			Rewrite:      func(*httputil.ProxyRequest) {},
			Transport:    next,
			ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) },
			ModifyResponse: func(response *http.Response) error {
				o.called(r, string(bytes.TrimSpace(body)), response.StatusCode)
				return nil
			},
		}
		forwarder.ServeHTTP(w, r)
	})
}

func (o *operator) called(r *http.Request, body string, code int) {
	write := strings.TrimSpace(r.Method + " " + r.URL.Path + " " + body)
	reads := r.Method == http.MethodGet || r.Method == http.MethodHead
	o.mu.Lock()
	if reads {
		o.reads++
	} else {
		o.writes = append(o.writes, write)
	}
	o.mu.Unlock()
	if !reads && succeeded(code) {
		o.wrote(write)
	}
}

func succeeded(code int) bool { return code/100 == 2 }

// wrote is called when a write has landed, before the operator hears so.
func (o *operator) wrote(write string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.cmd != nil && o.fatal != nil && o.fatal(write) {
		o.kills = append(o.kills, write)
		o.killLocked()
	}
}

// killAfter chooses the fatal writes from now on, and returns those that were fatal until now.
func (o *operator) killAfter(fatal func(write string) bool) (kills []string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	kills, o.kills, o.fatal = o.kills, nil, fatal
	return kills
}

// firstOfEachKind leaves the later steps of an operation to one process, as in a run without faults.
func firstOfEachKind() func(write string) bool {
	seen := map[string]bool{}
	return func(write string) bool {
		kind := timestamp.ReplaceAllString(write, "")
		first := !seen[kind]
		seen[kind] = true
		return first
	}
}

var timestamp = regexp.MustCompile(`\d{4}-[\d-]+T[\d:]+Z`)

// start starts the operator if it is down. It fails the test if the operator has ever ended by itself.
func (o *operator) start(t *testing.T, flags ...string) {
	t.Helper()
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.crashes) > 0 {
		t.Fatalf("the operator ended by itself: %v", o.crashes)
	}
	if o.cmd != nil {
		return
	}
	log, err := os.OpenFile(o.path("log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	harness.Must(t, err)
	defer log.Close()
	cmd := exec.Command(o.path("operator"), append(flags, "--poll="+poll.String(), "--health-probe-bind-address=0", "--metrics-bind-address=0", "--zap-log-level=debug")...)
	cmd.Env, cmd.Stderr, cmd.SysProcAttr = o.env, log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	harness.Must(t, cmd.Start())
	ended := make(chan struct{})
	o.cmd, o.ended = cmd, ended
	go func() {
		_ = cmd.Wait() // ProcessState says how
		close(ended)
		o.mu.Lock()
		defer o.mu.Unlock()
		if o.cmd == cmd {
			o.cmd, o.crashes = nil, append(o.crashes, fmt.Errorf("%v", cmd.ProcessState))
		}
	}()
}

func (o *operator) kill() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.killLocked()
}

func (o *operator) killLocked() {
	if o.cmd != nil {
		_ = o.cmd.Process.Kill() // it may have just ended
		<-o.ended
		o.cmd = nil
	}
}

func (o *operator) isUp() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.cmd != nil
}

// calls returns what the operator has asked of OpenSearch so far.
func (o *operator) calls() (reads int, writes []string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.reads, slices.Clone(o.writes)
}

func (o *operator) logs() string {
	log, _ := os.ReadFile(o.path("log")) // there is none before the first start
	return string(log)
}

func (o *operator) path(name string) string { return filepath.Join(o.dir, name) }
