package workflowtest_test

import (
	"slices"
	"testing"

	"k8s.io/client-go/discovery"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
	"github.com/espalier/espalier/workflow/workflowtest"
)

func TestAKitOnAnAPIServerTellsItsVersion(t *testing.T) {
	c := cluster.New(t, harness.AppCluster())
	asker := discovery.NewDiscoveryClientForConfigOrDie(c.Config)
	want, err := asker.ServerVersion()
	harness.Must(t, err)

	var got dependent.Server
	b := workflow.New[*workload.App]("asks")
	b.Add("Server", &dependent.Value[*workload.App, string]{Compute: func(s *dependent.Scope, _ *workload.App) (_ string, err error) {
		got, err = s.Server()
		return got.Version, err
	}})
	w, err := b.Build()
	harness.Must(t, err)
	workflowtest.On(t, w, withDiscovery{c.Client, asker}, workload.NewApp("", "web")).Converge()
	if got.Version != want.GitVersion || !slices.Contains(got.APIs, "apps/v1/Deployment") {
		t.Errorf("the version is %q, with %d APIs; want %q, with Deployments", got.Version, len(got.APIs), want.GitVersion)
	}
}
