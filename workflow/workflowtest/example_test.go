package workflowtest_test

import (
	"errors"
	"os"
	"testing"
	"time"

	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
	"github.com/espalier/espalier/workflow/workflowtest"
)

// An example has no *testing.T, so these show a test's body.

func ExampleNew() {
	_ = func(t *testing.T, w *workflow.Workflow[*workload.App]) {
		k := workflowtest.New(t, w, workload.NewScheme(), workload.NewApp("", "web"))
		k.Pass().WantState(workflow.Blocked, "Dashboards")

		k.MarkReady("CoordinatingNodes")
		k.Pass().WantWrites("create Deployment web-dashboards", "create Service web-dashboards")
	}
}

func ExampleTable() {
	_ = func(t *testing.T, w *workflow.Workflow[*workload.App]) {
		table := workflowtest.Table[*workload.App]{Workflow: w, Cases: []workflowtest.Case[*workload.App]{{
			Name:      "a failed delete is retried",
			Primary:   workload.NewApp("", "web"),
			Converged: true,
			Steps: []workflowtest.Step[*workload.App]{{
				Edit:   func(app *workload.App) { app.Spec.DashboardsOff = true },
				Fail:   map[string]error{"delete Service web-dashboards": errors.New("refused")},
				Writes: []string{"delete Deployment web-dashboards"},
				States: map[string]workflow.State{"DashboardsService": workflow.Failed},
			}, {
				Writes: []string{"delete Service web-dashboards"},
			}},
		}}}
		table.Run(t, workload.NewScheme())
	}
}

func ExampleOn() {
	_ = func(t *testing.T, w *workflow.Workflow[*workload.App], envtest client.Client) {
		k := workflowtest.On(t, w, envtest, workload.NewApp("", "web"))
		k.Converge().WantState(workflow.Ready, "Dashboards")
	}
}

type withDiscovery struct {
	client.Client
	discovery discovery.DiscoveryInterface
}

func (c withDiscovery) Discovery() discovery.DiscoveryInterface { return c.discovery }

// A workflow that calls Scope.Server, as one with a Helm chart does, needs a client that has discovery.
func ExampleOn_discovery() {
	_ = func(t *testing.T, w *workflow.Workflow[*workload.App], envtest client.Client, config *rest.Config) {
		c := withDiscovery{envtest, discovery.NewDiscoveryClientForConfigOrDie(config)}
		workflowtest.On(t, w, c, workload.NewApp("", "web")).Converge()
	}
}

func ExampleTable_RunOn() {
	_ = func(t *testing.T, table workflowtest.Table[*workload.App], envtest client.Client) {
		table.Run(t, envtest.Scheme())
		table.RunOn(t, envtest)
	}
}

func ExampleKit_Restart() {
	_ = func(k *workflowtest.Kit[*workload.App]) {
		k.Restart(workflow.ReapplyEvery(time.Hour))
		k.Pass().WantWrites()
	}
}

func ExampleNewWithCRDs() {
	_ = func(t *testing.T, w *workflow.Workflow[*workload.App]) {
		k := workflowtest.NewWithCRDs(t, w, workload.NewScheme(), os.DirFS("../config/crd"), workload.NewApp("", "web"))
		k.Converge()
	}
}

func ExampleKit_Waive() {
	_ = func(k *workflowtest.Kit[*workload.App]) {
		k.Waive("Config", workflowtest.StableDesired)
		k.Waive("Config", workflowtest.QuietSecondPass)
		k.Converge()
	}
}
