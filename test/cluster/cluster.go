// Package cluster runs a real Kubernetes control plane on loopback, for tests, demos and benchmarks.
//
// etcd, kube-apiserver and kube-controller-manager are the real programs. Only the node is a
// stand-in: no container runs, though chosen images can run as local processes. The current
// kubeconfig is never read, and the servers die with the process that started them, however it ends.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/espalier/espalier/test/cluster/process"
)

// patience bounds every wait for a server. It is generous because a loaded machine is slow.
const patience = 2 * time.Minute

// Options says what a cluster starts with. The zero value is a bare API server.
type Options struct {
	// CRDs, and those in the files and folders of CRDPaths, are installed before the controllers
	// start. The garbage collector takes up to 30 s to notice one that is installed later.
	CRDs     []*apiextensionsv1.CustomResourceDefinition
	CRDPaths []string

	// Controllers also starts kube-controller-manager and the stand-in node. Without them nothing
	// is garbage collected, no workload becomes ready, and no namespace finishes terminating.
	Controllers bool

	// Images, by repository, are those whose pods the node runs as real processes. It needs Controllers.
	Images map[string]process.Image

	// APIServerFlags, each of the form "--name=value", replace the defaults of the same name.
	APIServerFlags []string

	// Scheme is the scheme of Cluster.Client. The default holds the built-in kinds.
	Scheme *runtime.Scheme
}

// Cluster is a running control plane. Its methods are safe for concurrent use.
type Cluster struct {
	// Config is an administrator's, with no client-side rate limit. Copy it before changing it.
	Config *rest.Config
	// Client is an administrator's, and reads live.
	Client client.WithWatch
	// Kubeconfig is the path of an administrator's kubeconfig. Stop removes it.
	Kubeconfig string
	// Node is the stand-in node, or nil without Options.Controllers.
	Node *Node

	dir       string // holds data, certificates and logs
	clientset kubernetes.Interface

	mu                           sync.Mutex // guards what follows
	env                          *envtest.Environment
	etcd, apiServer, controllers *server
	stopped                      bool
}

// Start starts a cluster and returns once it serves. The context bounds the start alone: the
// cluster runs until Stop, or until this process ends.
func Start(ctx context.Context, opts Options) (*Cluster, error) {
	if len(opts.Images) > 0 && !opts.Controllers {
		return nil, errors.New("start the local cluster: Images needs Controllers")
	}
	binaries, err := findBinaries()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "espalier-cluster-")
	if err != nil {
		return nil, err
	}
	c := &Cluster{dir: dir, Kubeconfig: filepath.Join(dir, "kubeconfig")}
	err = c.startAPIServer(ctx, binaries, opts)
	if err == nil && opts.Controllers {
		err = c.startControllers(ctx, binaries, opts.Images)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("start the local cluster: %w", err), c.Stop())
	}
	return c, nil
}

func (c *Cluster) startAPIServer(ctx context.Context, binaries string, opts Options) (err error) {
	if err := ctx.Err(); err != nil {
		return err
	}
	if c.etcd, err = newServer(c.dir, binaries, "etcd"); err != nil {
		return err
	}
	if c.apiServer, err = newServer(c.dir, binaries, "kube-apiserver"); err != nil {
		return err
	}
	etcd := &envtest.Etcd{Path: c.etcd.script, Out: c.etcd.lifeline, Err: c.etcd.log, DataDir: filepath.Join(c.dir, "data")}
	etcd.Configure().Set("unsafe-no-fsync", "true")
	apiServer := &envtest.APIServer{Path: c.apiServer.script, Out: c.apiServer.lifeline, Err: c.apiServer.log, CertDir: c.dir}
	flags := append([]string{
		"--service-cluster-ip-range=10.96.0.0/16",
		// Otherwise the server looks for a routable address to publish, and fails without one.
		"--advertise-address=127.0.0.1",
		"--endpoint-reconciler-type=none",
	}, opts.APIServerFlags...)
	for _, flag := range flags {
		name, value, ok := strings.Cut(flag, "=")
		if !ok || !strings.HasPrefix(name, "--") {
			return fmt.Errorf("API server flag %q is not of the form --name=value", flag)
		}
		apiServer.Configure().Set(name[2:], value)
	}

	c.env = &envtest.Environment{
		UseExistingCluster:       new(false),
		ControlPlane:             envtest.ControlPlane{Etcd: etcd, APIServer: apiServer},
		ControlPlaneStartTimeout: patience,
		CRDDirectoryPaths:        opts.CRDPaths,
		ErrorIfCRDPathMissing:    true,
		CRDInstallOptions:        envtest.CRDInstallOptions{MaxTime: patience},
	}
	for _, crd := range opts.CRDs {
		c.env.CRDs = append(c.env.CRDs, crd.DeepCopy()) // envtest writes to them
	}
	config, err := c.env.Start()
	// envtest keeps this folder for webhooks that we do not use; a killed process would leave it.
	_ = c.env.WebhookInstallOptions.Cleanup()
	if err != nil {
		if config == nil {
			err = errors.Join(err, c.etcd.lastWords(), c.apiServer.lastWords())
		}
		return err
	}

	c.Config = rest.CopyConfig(config)
	c.Config.QPS = -1
	if c.clientset, err = kubernetes.NewForConfig(c.Config); err != nil {
		return err
	}
	if c.Client, err = client.NewWithWatch(c.Config, client.Options{Scheme: opts.Scheme}); err != nil {
		return err
	}
	if err := os.WriteFile(c.Kubeconfig, c.env.KubeConfig, 0o600); err != nil {
		return err
	}
	return c.awaitAPIServer(ctx)
}

func (c *Cluster) awaitAPIServer(ctx context.Context) error {
	return await(ctx, "the API server to be ready", func(ctx context.Context) error {
		return c.clientset.Discovery().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error()
	})
}

// RestartAPIServer kills the API server and starts it again with the same address, credentials and
// data. Every client of the cluster notices, so use it on a cluster that no other test shares.
func (c *Cluster) RestartAPIServer(ctx context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stopped {
		return errors.New("restart the API server: the cluster is stopped")
	}
	c.killAPIServer()
	return c.reviveAPIServer(ctx)
}

func (c *Cluster) killAPIServer() {
	c.apiServer.kill()
	_ = c.env.ControlPlane.APIServer.Stop() // only waits; it fails if the process has already gone
}

func (c *Cluster) reviveAPIServer(ctx context.Context) error {
	apiServer := c.env.ControlPlane.APIServer
	if err := c.apiServer.tether(); err != nil {
		return err
	}
	apiServer.Out, apiServer.Err = c.apiServer.lifeline, c.apiServer.log
	if err := apiServer.Start(); err != nil {
		return errors.Join(fmt.Errorf("restart the API server: %w", err), c.apiServer.lastWords())
	}
	return c.awaitAPIServer(ctx)
}

// Stop kills the servers, waits for them, and removes their files. A second call does nothing.
func (c *Cluster) Stop() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stopped {
		return nil
	}
	c.stopped = true
	if c.Node != nil {
		c.Node.stop()
	}
	for _, s := range []*server{c.controllers, c.apiServer, c.etcd} {
		if s != nil {
			s.kill()
		}
	}
	if c.env != nil {
		_ = c.env.ControlPlane.Stop() // only waits; it fails if a process has already gone
	}
	return os.RemoveAll(c.dir)
}

// await retries check until it succeeds, and reports its last error if it never does.
func await(ctx context.Context, what string, check func(context.Context) error) error {
	var last error
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	// Ever less often, or on a busy machine the checks would slow down what they wait for.
	pauses := wait.Backoff{Duration: 25 * time.Millisecond, Factor: 1.3, Steps: 9}
	err := pauses.DelayFunc().Until(ctx, true, true, func(ctx context.Context) (bool, error) {
		last = check(ctx)
		return last == nil, nil
	})
	if err != nil {
		return fmt.Errorf("wait for %s: %w", what, errors.Join(err, last))
	}
	return nil
}
