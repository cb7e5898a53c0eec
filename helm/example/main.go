// Command example is an operator around a Helm chart. For each FeedReader it waits for a database, and then
// installs Miniflux.
package main

import (
	"context"
	"embed"
	"errors"
	"log"
	"log/slog"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	ctrl "sigs.k8s.io/controller-runtime"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/espalier/espalier/helm/example/api"
	"github.com/espalier/espalier/workflow/cli"
)

//go:embed config/crd
var crds embed.FS

func main() {
	ctrl.SetLogger(logr.FromSlogHandler(slog.Default().Handler()))
	if err := run(ctrl.SetupSignalHandler()); err != nil {
		log.Fatal(err)
	}
}

func newScheme() (*runtime.Scheme, error) {
	scheme := runtime.NewScheme()
	return scheme, errors.Join(clientgoscheme.AddToScheme(scheme), api.AddToScheme(scheme))
}

func run(ctx context.Context) error {
	scheme, err := newScheme()
	if err != nil {
		return err
	}
	w, err := newWorkflow()
	if err != nil {
		return err
	}
	cli.Mount(w, scheme, crds) // the commands graph, explain, plan, render and rbac

	mgr, err := ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{Scheme: scheme, Metrics: metrics.Options{BindAddress: "0"}})
	if err != nil {
		return err
	}
	if err := w.SetupWithManager(mgr); err != nil {
		return err
	}
	return mgr.Start(ctx)
}
