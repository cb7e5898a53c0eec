package scale

import (
	"fmt"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/test/workload"
)

// stage is a namespace in which operators are tried.
type stage struct {
	testing.TB
	cluster   *cluster.Cluster
	namespace string
}

// newCluster starts a bare API server. Each part has its own, so none weighs on the next.
func newCluster(tb testing.TB) *cluster.Cluster {
	return cluster.New(tb, cluster.Options{CRDs: []*apiextensionsv1.CustomResourceDefinition{workload.AppCRD()}, Scheme: workload.NewScheme()})
}

func newStage(tb testing.TB, c *cluster.Cluster) *stage { return &stage{tb, c, c.Namespace(tb)} }

// await waits until nothing is missing, for as long as the number keeps changing.
func (s *stage) await(what string, missing func() int) {
	s.Helper()
	last, since := 0, time.Now()
	for n := missing(); n > 0; n = missing() {
		if n != last {
			last, since = n, time.Now()
		} else if time.Since(since) > 2*time.Minute {
			s.Fatalf("waiting for %s: %d still missing", what, n)
		}
		// Looking takes CPU from what is measured, so look seldom while much is left.
		time.Sleep(time.Duration(min(20+n, 500)) * time.Millisecond)
	}
}

func numbered(prefix string, n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = fmt.Sprintf("%s%04d", prefix, i)
	}
	return names
}

func (s *stage) app(name string) *app { return workload.NewApp(s.namespace, name) }

func (s *stage) each(names []string, do func(*app) error) {
	s.Helper()
	var group errgroup.Group
	group.SetLimit(8)
	for _, name := range names {
		group.Go(func() error { return do(s.app(name)) })
	}
	harness.Must(s, group.Wait())
}

func (s *stage) create(names []string, changes ...func(*app)) {
	s.Helper()
	s.each(names, func(a *app) error {
		for _, change := range changes {
			change(a)
		}
		return s.cluster.Client.Create(s.Context(), a)
	})
}

func (s *stage) patch(obj client.Object, format string, args ...any) error {
	return s.cluster.Client.Patch(s.Context(), obj, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, format, args...)))
}

func (s *stage) setVersion(a *app, version string) error {
	return s.patch(a, `{"spec":{"version":%q}}`, version)
}

func (s *stage) edit(names []string, version string) {
	s.Helper()
	s.each(names, func(a *app) error { return s.setVersion(a, version) })
}

// converged creates Apps, and returns the running operator that has made them Ready.
func (s *stage) converged(c contender, names []string) *process {
	s.Helper()
	if c == plainDefault {
		c = plainTuned // It writes the same, and sooner.
	}
	s.create(names)
	p := s.start(spec{Contender: c})
	p.awaitReady(names)
	return p
}

func (s *stage) lease(name string) *coordinationv1.Lease {
	s.Helper()
	lease := &coordinationv1.Lease{}
	harness.Must(s, s.cluster.Client.Get(s.Context(), client.ObjectKey{Namespace: s.namespace, Name: name}, lease))
	return lease
}

// assertConverged asks the API server whether every App is Ready, with a current
// ConfigMap. It returns the ConfigMaps' UIDs.
func (s *stage) assertConverged(count int) map[string]types.UID {
	s.Helper()
	var apps workload.AppList
	var configs corev1.ConfigMapList
	harness.Must(s, s.cluster.Client.List(s.Context(), &apps, client.InNamespace(s.namespace)))
	harness.Must(s, s.cluster.Client.List(s.Context(), &configs, client.InNamespace(s.namespace)))
	versions, uids := map[string]string{}, map[string]types.UID{}
	for _, c := range configs.Items {
		versions[c.Name], uids[c.Name] = c.Data["version"], c.UID
	}
	if len(apps.Items) != count {
		s.Fatalf("there are %d Apps, want %d", len(apps.Items), count)
	}
	for _, a := range apps.Items {
		if !isReady(&a) || versions[a.Name] != a.Spec.Version {
			s.Fatalf("%s wants version %q, and has %q with status %+v", a.Name, a.Spec.Version, versions[a.Name], a.Status)
		}
	}
	return uids
}
