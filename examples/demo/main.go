// Demo runs the OpenSearch operator on a local cluster of its own, and shows and checks
// what it does with one manifest. It is the program behind `make demo`, and runs in the
// root of the checkout.
//
//	demo [-print] MANIFEST
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net/http/httptest"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/espalier/espalier/examples/opensearch/scripted"
	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/cluster/proxy"
)

const (
	crdPath        = "examples/opensearch/config/crd/examples.espalier.dev_opensearches.yaml"
	operatorSource = "./examples/opensearch/cmd"
	operatorBinary = "bin/opensearch-operator"
)

func main() {
	printOnly := flag.Bool("print", false, "Print the resource that the demo would apply, and start nothing.")
	flag.Parse()
	if flag.NArg() != 1 {
		fmt.Fprintln(os.Stderr, "usage: demo [-print] MANIFEST")
		os.Exit(2)
	}
	log.SetLogger(logr.Discard())
	klog.SetLogger(logr.Discard())

	m, err := readManifest(context.Background(), flag.Arg(0))
	switch {
	case err != nil:
	case *printOnly:
		err = m.print(os.Stdout)
	default:
		err = runUntilInterrupted(m)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func runUntilInterrupted(m *manifest) error {
	ctx, interrupt := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer interrupt()
	parent := os.Getppid()
	go wait.Until(func() {
		if os.Getppid() != parent { // a make that is killed passes no signal on
			interrupt()
		}
	}, 100*time.Millisecond, ctx.Done())

	err := run(ctx, m)
	if err != nil && ctx.Err() != nil {
		return errors.New("interrupted")
	}
	return err
}

func run(ctx context.Context, m *manifest) (err error) {
	for _, note := range m.notes {
		fmt.Printf("%s: %s\n", m.path, note)
	}
	scratch, removeScratch, err := scratchFolder()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, removeScratch()) }()
	// Whatever we start keeps its temporary files there too.
	if err := os.Setenv("TMPDIR", scratch); err != nil {
		return err
	}

	c, err := startCluster(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.Stop()) }()
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: m.resource.GetNamespace()}}
	if err := c.Client.Create(ctx, namespace); client.IgnoreAlreadyExists(err) != nil {
		return err
	}

	requests, err := proxy.Start(c.Config)
	if err != nil {
		return err
	}
	defer requests.Close()
	search := httptest.NewServer(scripted.New(c.Client))
	defer search.Close()
	op := &operator{kubeconfig: filepath.Join(scratch, "kubeconfig"), searchProxy: search.URL}
	if err := requests.WriteKubeconfig(op.kubeconfig); err != nil {
		return err
	}
	if _, err := output(ctx, "go", "build", "-o", operatorBinary, operatorSource); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, op.stop()) }()
	return (&demo{manifest: m, client: c.Client, node: c.Node, proxy: requests, operator: op}).run(ctx)
}

func startCluster(ctx context.Context) (*cluster.Cluster, error) {
	assets, err := output(ctx, "hack/install", "control-plane")
	if err != nil {
		return nil, err
	}
	scheme, err := newScheme()
	if err := errors.Join(err, os.Setenv("KUBEBUILDER_ASSETS", strings.TrimSpace(assets))); err != nil {
		return nil, err
	}
	fmt.Println("Starting etcd, kube-apiserver and kube-controller-manager. The node is a stand-in that runs no container, and OpenSearch's answers are scripted.")
	return cluster.Start(ctx, cluster.Options{Controllers: true, CRDPaths: []string{crdPath}, Scheme: scheme})
}
