// Operator is what test/compat builds twice: against the release, and against the working tree.
// So it may use only the released API.
package main

import (
	"flag"
	"io"
	"log"
	"os"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
)

func main() {
	dir := flag.String("outside", "", "The folder that stands for the world outside Kubernetes.")
	flag.Parse()
	ctrl.SetLogger(zap.New(zap.ConsoleEncoder()))
	if *dir == "" || flag.Lookup("kubeconfig").Value.String() == "" {
		log.Fatal("-kubeconfig and -outside are required")
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // the test holds the other end
		log.Fatal("the test has gone")
	}()
	if err := run(outside(*dir)); err != nil {
		log.Fatal(err)
	}
}

func run(o outside) error {
	w, err := newWorkflow(o)
	if err != nil {
		return err
	}
	options := ctrl.Options{Scheme: workload.NewScheme(), Metrics: metrics.Options{BindAddress: "0"}}
	mgr, err := ctrl.NewManager(ctrl.GetConfigOrDie(), workflow.Narrow(options, w))
	if err != nil {
		return err
	}
	if err := w.SetupWithManager(mgr); err != nil {
		return err
	}
	return mgr.Start(ctrl.SetupSignalHandler())
}
