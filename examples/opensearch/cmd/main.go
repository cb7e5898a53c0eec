// The OpenSearch operator runs a cluster for each OpenSearch resource.
package main

import (
	"errors"
	"flag"
	"os"

	"go.uber.org/zap/zapcore"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"

	"github.com/espalier/espalier/examples/opensearch/api/v1alpha1"
	"github.com/espalier/espalier/examples/opensearch/config"
	"github.com/espalier/espalier/examples/opensearch/internal/controller"
	"github.com/espalier/espalier/workflow"
	"github.com/espalier/espalier/workflow/cli"
)

func main() {
	var f flags
	f.bind(flag.CommandLine)
	logs := zap.Options{TimeEncoder: zapcore.ISO8601TimeEncoder, StacktraceLevel: zapcore.PanicLevel}
	logs.BindFlags(flag.CommandLine)
	utilruntime.Must(flag.Set("zap-encoder", "console")) // unless the command line asks for json
	flag.Usage = cli.Usage
	flag.Parse()
	ctrl.SetLogger(zap.New(zap.UseFlagOptions(&logs)))
	klog.SetLogger(ctrl.Log) // client-go's lines take the same form

	if err := run(&f); err != nil {
		ctrl.Log.Error(err, "The operator has stopped")
		os.Exit(1)
	}
}

func run(f *flags) error {
	setup, err := f.setupOptions()
	if err != nil {
		return err
	}
	w, err := controller.NewWorkflow(f.operator)
	if err != nil {
		return err
	}
	scheme := runtime.NewScheme()
	if err := errors.Join(clientgoscheme.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)); err != nil {
		return err
	}
	cli.Mount(w, scheme, config.CRDs) // exits if the command line names a command

	ctx := ctrl.SetupSignalHandler()
	options, err := f.managerOptions(scheme)
	if err != nil {
		return err
	}
	server, err := ctrl.GetConfig()
	if err != nil {
		return err
	}
	// Narrow keeps other people's ConfigMaps, Services and workloads out of the cache.
	mgr, err := ctrl.NewManager(server, workflow.Narrow(options, w))
	if err != nil {
		return err
	}
	err = errors.Join(
		w.SetupWithManager(mgr, setup...),
		mgr.AddHealthzCheck("ping", healthz.Ping),
		mgr.AddReadyzCheck("ping", healthz.Ping),
	)
	if err != nil {
		return err
	}
	return mgr.Start(ctx)
}
