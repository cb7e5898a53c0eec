//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/examples/opensearch/api/v1alpha1"
	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/cluster/opensearch"
	"github.com/espalier/espalier/test/cluster/process"
	"github.com/espalier/espalier/test/harness"
)

const (
	example         = "../../examples/opensearch"
	namespace, name = "search", "logs"
	poolPod         = name + "-hot-0"
	// patience bounds one operation, on two busy cores.
	patience = 10 * time.Minute
)

var (
	key     = client.ObjectKey{Namespace: namespace, Name: name}
	pods    = []string{name + "-data-0", name + "-data-1", name + "-data-2", name + "-data-3"}
	allPods = append(slices.Clone(pods), poolPod)

	errOtherNodes = errors.New("the nodes are not those wanted")
)

// world is the cluster, its operator and its user.
type world struct {
	*cluster.Cluster
	operator *operator
	user     *user
	version  string       // in the spec
	hasPool  bool         // likewise
	shownRed atomic.Int32 // how many versions of the resource have had the health red
}

func newWorld(t *testing.T) *world {
	scheme := runtime.NewScheme()
	harness.Must(t, errors.Join(clientgoscheme.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)))
	c := cluster.New(t, cluster.Options{
		Scheme: scheme, CRDPaths: []string{example + "/config/crd"}, Controllers: true,
		Images: map[string]process.Image{opensearch.Repository: opensearch.Image{Dir: "../../bin"}},
		// As strict clusters do, demand the rights that an owner reference needs.
		APIServerFlags: []string{"--enable-admission-plugins=OwnerReferencesPermissionEnforcement"},
	})
	w := &world{Cluster: c, operator: newOperator(t, c), user: &user{
		transport: viaNode(t, c), url: "http://" + name + "-http." + namespace + ".svc:9200", health: map[string]int{},
	}}
	var working sync.WaitGroup
	working.Go(func() { w.user.work(t.Context()) })
	changes := watchResources(t, c)
	working.Go(func() {
		var health string
		for change := range changes.ResultChan() {
			if search, is := change.Object.(*v1alpha1.OpenSearch); is {
				if health = search.Status.Health; health == "red" {
					w.shownRed.Add(1)
				}
			}
		}
		if t.Context().Err() == nil || health == "" {
			t.Error("the watch on the resource ended early, or saw no status")
		}
	})
	t.Cleanup(working.Wait)
	t.Cleanup(func() { w.saveLogs(t) })
	return w
}

// watchResources misses no version, even if the server ends a watch.
func watchResources(t *testing.T, c *cluster.Cluster) watch.Interface {
	var list v1alpha1.OpenSearchList
	harness.Must(t, c.Client.List(t.Context(), &list))
	changes, err := watchtools.NewRetryWatcherWithContext(t.Context(), list.ResourceVersion, &cache.ListWatch{
		WatchFuncWithContext: func(ctx context.Context, from metav1.ListOptions) (watch.Interface, error) {
			return c.Client.Watch(ctx, &list, &client.ListOptions{Raw: &from})
		},
	})
	harness.Must(t, err)
	return changes
}

// saveLogs leaves the logs where `go test -artifacts` keeps them.
func (w *world) saveLogs(t *testing.T) {
	_, writes := w.operator.calls()
	logs := map[string]string{
		"operator":          w.operator.logs(),
		"api-requests":      w.operator.api.Requests().Counted().String(),
		"opensearch-writes": strings.Join(writes, "\n"),
	}
	for _, pod := range allPods {
		logs[pod] = w.Node.Processes.Logs(namespace, pod)
	}
	for file, log := range logs {
		harness.Must(t, os.WriteFile(filepath.Join(t.ArtifactDir(), file+".log"), []byte(log), 0o600))
	}
}

func (w *world) patchSpec(t *testing.T, spec string) {
	t.Helper()
	search := &v1alpha1.OpenSearch{}
	search.Namespace, search.Name = namespace, name
	harness.Must(t, w.Client.Patch(t.Context(), search, client.RawPatch(types.MergePatchType, []byte(`{"spec": `+spec+`}`)), client.FieldValidation("Strict")))
}

// await retries check until it succeeds, and logs each new reason why it does not.
func await(t *testing.T, what string, check func(context.Context) error) {
	t.Helper()
	var last string
	for start := time.Now(); time.Since(start) < patience; time.Sleep(500 * time.Millisecond) {
		err := check(t.Context())
		if err == nil {
			return
		}
		if err.Error() != last {
			last = err.Error()
			t.Logf("%4.0f s: %.300s", time.Since(start).Seconds(), last)
		}
	}
	t.Fatalf("waited %v for %s: %s", patience, what, last)
}

// converge restarts the operator whenever it is killed, until it says that the cluster is ready,
// and OpenSearch that it is green with so many data nodes, and the pool's if it has one, of the wanted
// version. Ready must not come before those nodes.
func (w *world) converge(t *testing.T, nodes int) {
	t.Helper()
	await(t, fmt.Sprintf("%d nodes of %s", nodes, w.version), func(ctx context.Context) error {
		w.operator.start(t)
		if err := w.ready(ctx); err != nil {
			return err
		}
		err := w.serves(ctx, nodes)
		if errors.Is(err, errOtherNodes) {
			t.Fatalf("the resource is Ready, yet %v", err)
		}
		return err
	})
}

func (w *world) ready(ctx context.Context) error {
	search := &v1alpha1.OpenSearch{}
	if err := w.Client.Get(ctx, key, search); err != nil {
		return err
	}
	ready := meta.FindStatusCondition(search.Status.Conditions, "Ready")
	switch {
	case ready == nil || ready.ObservedGeneration != search.Generation:
		return errors.New("the status is out of date")
	case ready.Status != "True":
		return errors.New(ready.Message)
	}
	return nil
}

func (w *world) serves(ctx context.Context, nodes int) error {
	type node struct{ Name, Version string }
	var got, want []node
	for _, pod := range pods[:nodes] {
		want = append(want, node{pod, w.version})
	}
	if w.hasPool {
		want = append(want, node{poolPod, w.version})
	}
	if err := w.user.get(ctx, "/_cat/nodes?format=json&h=name,version&s=name", &got); err != nil {
		return err
	}
	if !slices.Equal(got, want) {
		return fmt.Errorf("%w: %v", errOtherNodes, got)
	}
	return w.user.get(ctx, "/_cluster/health/documents?wait_for_status=green&wait_for_no_relocating_shards=true&timeout=2s", nil)
}

// restrictions returns what an operation has put in force in OpenSearch for its own duration.
func (w *world) restrictions(t *testing.T) (found []string) {
	t.Helper()
	var settings map[string]map[string]any
	var state struct {
		Metadata struct {
			Coordination struct {
				Exclusions []any `json:"voting_config_exclusions"`
			} `json:"cluster_coordination"`
		}
	}
	await(t, "the cluster's settings", func(ctx context.Context) error {
		return errors.Join(
			w.user.get(ctx, "/_cluster/settings?flat_settings=true", &settings),
			w.user.get(ctx, "/_cluster/state/metadata?filter_path=metadata.cluster_coordination", &state))
	})
	for _, scope := range settings {
		for setting, value := range scope {
			if strings.HasPrefix(setting, "cluster.routing.allocation.") || strings.HasPrefix(setting, "archived.") || setting == "cluster.metadata.espalier.limited" {
				found = append(found, fmt.Sprint(setting, "=", value))
			}
		}
	}
	for _, exclusion := range state.Metadata.Coordination.Exclusions {
		found = append(found, fmt.Sprint("no vote for ", exclusion))
	}
	return found
}

// identity returns the cluster's UUID, on which its three nodes must agree.
func (w *world) identity(t *testing.T) string {
	t.Helper()
	var uuids []string
	for _, pod := range pods[:3] {
		node := &user{transport: w.user.transport, url: "http://" + pod + "." + name + "-discovery." + namespace + ".svc:9200"}
		var root struct {
			UUID string `json:"cluster_uuid"`
		}
		harness.Must(t, node.get(t.Context(), "/", &root))
		uuids = append(uuids, root.UUID)
	}
	if len(slices.Compact(slices.Clone(uuids))) != 1 || len(uuids[0]) < len("_na_")+1 {
		t.Fatalf("the nodes' cluster UUIDs are %q", uuids)
	}
	return uuids[0]
}

// timesRed counts the turns to red that cluster managers have logged, which polling could miss,
// and the times that the status has said red.
func (w *world) timesRed() int {
	times := int(w.shownRed.Load())
	for _, pod := range allPods {
		times += strings.Count(w.Node.Processes.Logs(namespace, pod), "] to [RED]")
	}
	return times
}
