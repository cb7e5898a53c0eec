package cli_test

import (
	"testing"

	"k8s.io/client-go/discovery"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/workflow"
)

func TestCommandsTellTheServersVersion(t *testing.T) {
	s := newSite(t, still)
	version, err := discovery.NewDiscoveryClientForConfigOrDie(s.Cluster.Config).ServerVersion()
	s.Must(err)
	b := workflow.New[*app]("asks")
	b.Add("Version", &dependent.Value[*app, string]{Compute: func(s *scope, _ *app) (string, error) {
		server, err := s.Server()
		return "", dependent.Join(err, dependent.Wait("the server is %s.", server.Version))
	}})
	s.w, err = b.Build()
	s.Must(err)
	s.create("web", nil)
	for _, command := range []string{"plan", "explain", "graph"} {
		s.run("", command, "web").want(0, "the server is "+version.GitVersion+".")
	}
}
