//go:build compat

package compat

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/espalier/espalier/examples/opensearch/scripted"
	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/harness"
)

const searchManifest = `
apiVersion: examples.espalier.dev/v1alpha1
kind: OpenSearch
metadata: {name: logs}
spec:
  version: 2.19.1
  dataNodes: {replicas: 2}
  clusterManagerNodes: {replicas: 1}
  settings: {node.attr.zone: a}
`

// searchWorld is one resource of the OpenSearch example, and whichever build serves it.
type searchWorld struct {
	*harness.Fixture
	search *unstructured.Unstructured
	proxy  string // the URL of the scripted OpenSearch
	stop   func()
}

func TestOpenSearchKeepsItsObjectsAndPods(t *testing.T) {
	t.Parallel()
	released, current := trees(t)
	was, now := released.build(t, "./examples/opensearch/cmd"), current.build(t, "./examples/opensearch/cmd")
	c := cluster.New(t, cluster.Options{Controllers: true, CRDPaths: []string{current.path("examples/opensearch/config/crd")}})
	server := httptest.NewServer(scripted.New(c.Client))
	t.Cleanup(server.Close)
	w := &searchWorld{Fixture: harness.New(t, c), search: &unstructured.Unstructured{}, proxy: server.URL, stop: func() {}}
	harness.Must(t, yaml.Unmarshal([]byte(searchManifest), &w.search.Object))
	w.search.SetNamespace(w.Namespace)
	w.Create(w.search)
	w.serve(was, "DataNodes")
	original := w.objects()
	if _, has := original["Pod logs-manager-0"]; !has {
		t.Fatalf("the release has made only %q", slices.Sorted(maps.Keys(original)))
	}
	wantOriginal := func(after string, added ...string) {
		t.Helper()
		got := w.objects()
		for _, name := range added {
			if _, has := got[name]; !has {
				t.Errorf("after %s there is no %s", after, name)
			}
			delete(got, name)
		}
		if diff := cmp.Diff(original, got); diff != "" {
			t.Fatalf("%s changed UIDs, pod templates or data (-before +after):\n%s", after, diff)
		}
	}

	w.serve(now, "Pools", "-rollout-at-once=1")
	wantOriginal("the upgrade")
	w.serve(was, "DataNodes")
	wantOriginal("the rollback")

	w.serve(now, "Pools")
	const claim = "PersistentVolumeClaim data-logs-hot-0"
	for _, tier := range []string{"a", "b"} {
		harness.Must(t, w.Patch(w.search, `{"spec": {"nodePools": [{"name": "hot", "roles": ["data"], "replicas": 1, "settings": {"node.attr.tier": "`+tier+`"}}]}}`))
		w.AwaitReady(w.search)
		wantOriginal("a pool with the tier "+tier, "StatefulSet logs-hot", "ConfigMap logs-hot", "Pod logs-hot-0", claim)
	}

	// As the README warns.
	w.serve(was, "DataNodes")
	w.Await("the release to delete the pool", func(context.Context) error {
		if got := w.objects(); len(got) > len(original)+1 {
			return fmt.Errorf("there are %q", slices.Sorted(maps.Keys(got)))
		}
		return nil
	})
	wantOriginal("a rollback with a pool", claim)
}

// serve replaces the operator, and waits until the new one, which alone has that dependent, is ready and has nothing left to do.
func (w *searchWorld) serve(program, dependent string, flags ...string) {
	w.T.Helper()
	w.stop()
	o := &operator{t: w.T, name: "the build with " + dependent, proxy: w.Cluster.Proxy(w.T)}
	kubeconfig := filepath.Join(w.T.TempDir(), "kubeconfig")
	w.Must(o.proxy.WriteKubeconfig(kubeconfig))
	command := exec.CommandContext(w.T.Context(), program, append(flags, "-kubeconfig="+kubeconfig, "-health-probe-bind-address=0", "-poll=200ms")...)
	command.Env = append(os.Environ(), "HTTP_PROXY="+w.proxy, "NO_PROXY=", "no_proxy=")
	w.Must(command.Start())
	w.stop = func() {
		_ = command.Process.Signal(syscall.SIGKILL) // it may have ended with the test
		_ = command.Wait()                          // which says just that
	}
	w.T.Cleanup(w.stop)

	w.Await(o.name+" to report", func(ctx context.Context) error {
		err := w.Client.Get(ctx, client.ObjectKeyFromObject(w.search), w.search)
		dependents, _, _ := unstructured.NestedSlice(w.search.Object, "status", "dependents")
		if text := fmt.Sprint(dependents); !strings.Contains(text, "name:"+dependent+" ") || strings.Contains(text, "state:Held") {
			return errors.Join(err, fmt.Errorf("the dependents are %s", text))
		}
		return err
	})
	w.AwaitReady(w.search)
	o.awaitSilence()
}

func (w *searchWorld) objects() map[string]kept {
	w.T.Helper()
	return snapshot(w.T, w.Cluster, client.MatchingLabels{"app.kubernetes.io/instance": "logs"})
}
