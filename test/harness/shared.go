package harness

import (
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/workload"
)

// Shared is a cluster for many tests of a package, started when the first asks for it.
// Unlike a [cluster.Shared], a package may have several.
type Shared struct {
	// Options are for reading.
	Options cluster.Options

	lazy    cluster.Shared
	started atomic.Pointer[cluster.Cluster]
	inUse   sync.Mutex // held for as long as a test has the cluster to itself
}

// Share describes a cluster. Pass the result to [Main].
func Share(options cluster.Options) *Shared {
	return &Shared{Options: options, lazy: cluster.Shared{Options: options}}
}

// AppCluster returns the options of a cluster that has controllers, and serves App and the other kinds.
func AppCluster(others ...*apiextensionsv1.CustomResourceDefinition) cluster.Options {
	return cluster.Options{CRDs: append(others, workload.AppCRD()), Scheme: workload.NewScheme(), Controllers: true}
}

// Get returns the cluster. It skips the test under -short.
func (s *Shared) Get(t testing.TB) *cluster.Cluster {
	t.Helper()
	c := s.lazy.Get(t)
	s.started.Store(c)
	return c
}

// Take is Get for tests that disrupt the cluster, and so must use it one at a time.
func (s *Shared) Take(t testing.TB) *cluster.Cluster {
	t.Helper()
	s.inUse.Lock()
	t.Cleanup(s.inUse.Unlock)
	return s.Get(t)
}

// Main runs the tests, stops the clusters that they started, and returns the exit code for TestMain.
func Main(m *testing.M, clusters ...*Shared) int {
	code := m.Run()
	for _, s := range clusters {
		if c := s.started.Load(); c != nil {
			if err := c.Stop(); err != nil {
				fmt.Fprintln(os.Stderr, err)
				code = 1
			}
		}
	}
	return code
}
