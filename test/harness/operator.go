package harness

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
)

// Each operator has a logger of its own; this keeps controller-runtime from asking for one.
func init() { log.SetLogger(logr.Discard()) }

// sharedScheme is slow to make, so all operators have this one. A test that adds a kind must bring its own.
var sharedScheme = sync.OnceValue(workload.NewScheme)

// Config says how an operator is made, at its start and at each restart.
type Config struct {
	// Namespaces limits the cache, so that tests can share a cluster. Empty means all.
	Namespaces []string
	// Options, if set, may change the manager's options.
	Options func(manager.Options) manager.Options
	// Setup adds the controllers.
	Setup func(manager.Manager) error
	// Proxy, if set, is used in place of an administrator's.
	Proxy *proxy.Proxy
	// PassBegins, if set, is called with the primary's name before each pass does anything.
	PassBegins func(name string)
}

// Operator is a manager that runs until its test ends.
type Operator struct {
	Proxy *proxy.Proxy

	t       testing.TB
	cluster *cluster.Cluster
	config  Config
	stop    func()

	passes passCount

	mu   sync.Mutex
	logs []string
}

// Run starts an operator with one workflow, for the primaries of one namespace.
func Run[P client.Object](t testing.TB, c *cluster.Cluster, namespace string, w *workflow.Workflow[P], options ...workflow.SetupOption) *Operator {
	t.Helper()
	return Start(t, c, Config{
		Namespaces: []string{namespace},
		Setup:      func(mgr manager.Manager) error { return w.SetupWithManager(mgr, options...) },
	})
}

// Start starts an operator. If the test fails, the operator's last logs are printed.
func Start(t testing.TB, c *cluster.Cluster, config Config) *Operator {
	t.Helper()
	o := &Operator{Proxy: config.Proxy, t: t, cluster: c, config: config}
	o.passes.begins = config.PassBegins
	if o.Proxy == nil {
		o.Proxy = c.Proxy(t)
	}
	t.Cleanup(func() {
		o.Stop()
		if logs := o.Logs(); t.Failed() {
			t.Logf("the operator's last logs:\n%s", strings.Join(logs[max(0, len(logs)-60):], "\n"))
		}
	})
	o.Start()
	return o
}

// Start starts a stopped operator with a new manager, which remembers nothing.
func (o *Operator) Start() {
	o.t.Helper()
	logger := funcr.New(o.record, funcr.Options{Verbosity: 1, LogTimestamp: true, TimestampFormat: "15:04:05.000"})
	logger = logger.WithSink(passSink{LogSink: logger.GetSink(), count: &o.passes})
	options := manager.Options{
		Scheme: sharedScheme(), Logger: logger, Metrics: metricsserver.Options{BindAddress: "0"},
		Controller: config.Controller{SkipNameValidation: new(true), Logger: logger},
	}
	for _, namespace := range o.config.Namespaces {
		if options.Cache.DefaultNamespaces == nil {
			options.Cache.DefaultNamespaces = map[string]cache.Config{}
		}
		options.Cache.DefaultNamespaces[namespace] = cache.Config{}
	}
	if o.config.Options != nil {
		options = o.config.Options(options)
	}
	access := o.Proxy.Config()
	mgr, err := manager.New(access, options)
	if err == nil {
		err = o.config.Setup(mgr)
	}
	if err != nil {
		o.t.Fatalf("setting up the operator: %v", err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	stopped := make(chan error)
	go func() { stopped <- mgr.Start(ctx) }()
	o.stop = sync.OnceFunc(func() {
		cancel()
		if err := <-stopped; err != nil {
			o.t.Errorf("the operator ended with: %v", err)
		}
		o.Proxy.Revoke(access)
	})
}

// Stop stops the manager and waits for it. Requests that have not yet reached the proxy are lost.
func (o *Operator) Stop() {
	if o.stop != nil {
		o.stop()
	}
}

// Restart stops the operator, resets the proxy's record, and returns when a new
// manager has ended its first pass.
func (o *Operator) Restart() {
	o.t.Helper()
	o.Stop()
	o.Proxy.Reset()
	o.AwaitPass(o.Start)
}

func (o *Operator) record(_, line string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.logs = append(o.logs, line)
}

// Logs returns every line that the operator has logged.
func (o *Operator) Logs() []string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Clone(o.logs)
}

// Errors returns the lines that were logged as errors.
func (o *Operator) Errors() []string {
	return slices.DeleteFunc(o.Logs(), func(line string) bool { return !strings.Contains(line, `"error"=`) })
}

// Passes counts the passes that have begun and ended, over all restarts.
func (o *Operator) Passes() (begun, ended int) {
	o.passes.mu.Lock()
	defer o.passes.mu.Unlock()
	return o.passes.begun, o.passes.ended
}

// AwaitPass calls cause, and waits for a pass that began after that call did.
func (o *Operator) AwaitPass(cause func()) {
	o.t.Helper()
	before, _ := o.Passes()
	cause()
	cluster.Eventually(o.t, "a pass ends", func(context.Context) error {
		if _, ended := o.Passes(); ended <= before {
			return fmt.Errorf("%d passes have ended, as before", ended)
		}
		return nil
	})
}

// Settle waits until the operator has run no pass and sent nothing for half a second. On a busy
// machine an event can be on its way for longer, so the silence must also outlast a few requests of our own.
func (o *Operator) Settle() {
	o.t.Helper()
	var last [3]int
	var since time.Time
	var probed bool
	cluster.Eventually(o.t, "the operator falls silent", func(ctx context.Context) error {
		begun, ended := o.Passes()
		switch now := [3]int{begun, ended, len(o.Proxy.Requests())}; {
		case now != last || begun != ended || since.IsZero():
			last, since, probed = now, time.Now(), false
		case !probed:
			probed = true
			for range 2 { // only their time matters, and the server may be down on purpose
				_ = o.cluster.Client.Get(ctx, client.ObjectKey{Name: metav1.NamespaceDefault}, &corev1.Namespace{})
			}
		case time.Since(since) >= 500*time.Millisecond:
			return nil
		}
		return fmt.Errorf("it is still busy, after %d passes", begun)
	})
}

// AssertSilent settles, and fails the test if the operator has sent a request or an
// Event since the proxy was last reset.
func (o *Operator) AssertSilent(when string) {
	o.t.Helper()
	o.Settle()
	if sent := append(o.Proxy.Requests().Counted(), o.Proxy.Requests().Events()...); len(sent) > 0 {
		o.t.Errorf("%s, the operator sent %v; want nothing", when, sent)
	}
}

// AssertRestartIsSilent lets the operator finish its work, and fails the test if a new one then sends anything.
func (o *Operator) AssertRestartIsSilent() {
	o.t.Helper()
	o.Settle()
	o.Restart()
	o.AssertSilent("after a restart")
}
