//go:build e2e

package e2e

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/examples/opensearch/api/v1alpha1"
	"github.com/espalier/espalier/examples/opensearch/scripted"
	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/test/harness"
)

const newVersion = "3.5.0"

var firstVersion = flag.String("first-version", "2.19.1", "the version that the cluster is formed with")

// One cluster goes through every step, since each node takes many seconds to start. Any step
// after the first can be left out with -run or -skip.
func TestTheLifeOfACluster(t *testing.T) {
	w := newWorld(t)
	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"form three nodes", w.form},
		{"answer as the scripted server does", w.checkContract},
		{"scale to four", func(t *testing.T) { w.scale(t, 4) }},
		{"scale back to three", func(t *testing.T) { w.scale(t, 3) }},
		{"die with allocation limited, and find the change reverted", w.dieWithAllocationLimited},
		{"add a pool", w.addPool},
		{"upgrade", w.upgrade},
		{"remove the pool", w.removePool},
		{"repair a setting", w.repairSetting},
		{"stay silent", w.staySilent},
		{"switch dashboards off as the elected leader", w.lead},
		{"lose every pod", func(t *testing.T) { w.loseEveryPod(t) }},
		{"lose every pod and the first node's volume", func(t *testing.T) { w.loseEveryPod(t, "data-"+pods[0]) }},
		{"still answer as the scripted server does", w.checkContract},
	} {
		if !t.Run(step.name, step.run) {
			break
		}
	}
	if refused := forbidden(w.operator.api.Requests()); len(refused) > 0 {
		t.Errorf("the shipped RBAC does not allow:\n%s", refused)
	}
	acknowledged, refused := w.user.counts()
	t.Logf("in all, %d documents acknowledged and %d refused; the operator sent %d requests to the API server",
		acknowledged, refused, len(w.operator.api.Requests()))
}

// operate makes a change and sees it through, killing the operator after the first write of each
// kind. It returns those writes.
func (w *world) operate(t *testing.T, nodes int, change func()) (kills []string) {
	t.Helper()
	acknowledged, refused := w.user.counts()
	red := w.timesRed()
	w.user.takeHealth()
	w.operator.killAfter(firstOfEachKind())
	change()
	w.converge(t, nodes)
	kills = w.operator.killAfter(nil)
	w.converge(t, nodes) // its very last write may have been fatal

	nowAcknowledged, nowRefused := w.user.counts()
	if len(kills) == 0 {
		t.Error("the operator was never killed")
	}
	w.expectIntact(t)
	health := w.user.takeHealth()
	if red = w.timesRed() - red; red > 0 || health["red"] > 0 || health["green"] == 0 {
		t.Errorf("health must never be red: the client saw %v, and the nodes' logs and the status said so %d times", health, red)
	}
	if nowAcknowledged == acknowledged {
		t.Error("no document was acknowledged meanwhile")
	}
	t.Logf("%d documents acknowledged and %d refused; health %v; killed %d times, after:\n%s",
		nowAcknowledged-acknowledged, nowRefused-refused, health, len(kills), strings.Join(kills, "\n"))
	return kills
}

// expectIntact checks that the cluster takes writes, has lost none, and is left under no restriction.
func (w *world) expectIntact(t *testing.T) {
	t.Helper()
	if left := w.restrictions(t); len(left) > 0 {
		t.Errorf("the cluster is ready, yet left with %q", left)
	}
	before, _ := w.user.counts()
	var lost []string
	await(t, "the documents to be read back", func(ctx context.Context) (err error) {
		if now, _ := w.user.counts(); now < before+10 {
			return errors.New("waiting for new documents")
		}
		lost, err = w.user.lost(ctx)
		return err
	})
	if len(lost) > 0 {
		t.Errorf("%d acknowledged documents are lost: %.200s", len(lost), fmt.Sprint(lost))
	}
}

func (w *world) form(t *testing.T) {
	w.version = *firstVersion
	w.operate(t, 3, func() {
		search := readObjects(t, "testdata/opensearch.yaml")[0]
		harness.Must(t, unstructured.SetNestedField(search.Object, w.version, "spec", "version"))
		harness.Must(t, w.Client.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}))
		w.Node.Plan(namespace, func(pod *corev1.Pod) (plan cluster.PodPlan) {
			if pod.Name == pods[2] {
				plan.State = cluster.PodPending
			}
			return plan
		})
		defer w.Node.Plan(namespace, nil)
		harness.Must(t, w.Client.Create(t.Context(), search, client.FieldValidation("Strict")))
		w.awaitUnrecoveredState(t)
	})
}

// A new manager answers red, with no shards, until it has recovered its state. The manifest makes
// that last until the third node joins, and the operator must believe neither answer.
func (w *world) awaitUnrecoveredState(t *testing.T) {
	await(t, "the operator to see a cluster that is starting", func(ctx context.Context) error {
		w.operator.start(t)
		err := w.ready(ctx)
		for _, request := range []string{"reading the health", "listing the shards"} {
			if !strings.Contains(fmt.Sprint(err), request+": the cluster has not recovered its state") {
				return fmt.Errorf("not yet: %w", err)
			}
		}
		return nil
	})
}

// The operator would undo the check's changes, so it is down meanwhile.
func (w *world) checkContract(t *testing.T) {
	w.operator.kill()
	scripted.Check(t, w.user.transport, w.user.url)
	w.operator.start(t)
	w.expectIntact(t)
}

func (w *world) repairSetting(t *testing.T) {
	const setting, wanted = "indices.recovery.max_bytes_per_sec", "80mb" // as in the manifest
	inForce := func(ctx context.Context) error {
		var settings struct{ Persistent map[string]any }
		err := w.user.get(ctx, "/_cluster/settings?flat_settings=true", &settings)
		if err == nil && settings.Persistent[setting] != wanted {
			return fmt.Errorf("%s is %v", setting, settings.Persistent[setting])
		}
		return err
	}
	harness.Must(t, inForce(t.Context()))
	harness.Must(t, w.user.call(t.Context(), http.MethodPut, "/_cluster/settings", `{"persistent": {"`+setting+`": "1mb"}}`, nil))
	await(t, "the setting to be repaired", inForce)
}

func (w *world) scale(t *testing.T, nodes int) {
	before := w.podUIDs(t)
	w.operate(t, nodes, func() { w.patchSpec(t, fmt.Sprintf(`{"dataNodes": {"replicas": %d}}`, nodes)) })
	if after := w.podUIDs(t); !slices.Equal(before, after) {
		t.Errorf("scaling replaced pods that stay: their UIDs went from %v to %v", before, after)
	}
	w.awaitShards(t, pods[nodes-1])
}

// Without shards on a new node, taking it away would prove nothing.
func (w *world) awaitShards(t *testing.T, node string) {
	await(t, node+" to hold shards", func(ctx context.Context) error {
		var shards []struct{ Node string }
		err := w.user.get(ctx, "/_cat/shards/documents?format=json&h=node", &shards)
		if err == nil && !slices.Contains(shards, struct{ Node string }{node}) {
			return fmt.Errorf("the shards are on %v", shards)
		}
		return err
	})
}

// addPool adds one that votes, so that its removal has a vote to take as well as shards.
func (w *world) addPool(t *testing.T) {
	before := w.podUIDs(t)
	w.hasPool = true
	w.operate(t, 3, func() {
		w.patchSpec(t, `{"nodePools": [{"name": "hot", "roles": ["data", "cluster_manager"], "replicas": 1, "settings": {"node.attr.tier": "hot"}}]}`)
	})
	if after := w.podUIDs(t); !slices.Equal(before, after) {
		t.Errorf("adding a pool replaced other pods: their UIDs went from %v to %v", before, after)
	}
	type attribute struct{ Node, Attr, Value string }
	var attributes []attribute
	harness.Must(t, w.user.get(t.Context(), "/_cat/nodeattrs?format=json&h=node,attr,value", &attributes))
	attributes = slices.DeleteFunc(attributes, func(a attribute) bool { return a.Attr != "tier" })
	if !slices.Equal(attributes, []attribute{{poolPod, "tier", "hot"}}) {
		t.Errorf("the pool's setting is in force as %v", attributes)
	}
	w.awaitShards(t, poolPod)
}

func (w *world) removePool(t *testing.T) {
	if !w.hasPool {
		t.Skip("none was added")
	}
	w.awaitShards(t, poolPod)
	before := w.podUIDs(t)
	w.hasPool = false
	kills := w.operate(t, 3, func() { w.patchSpec(t, `{"nodePools": null}`) })
	if after := w.podUIDs(t); !slices.Equal(before, after) {
		t.Errorf("removing a pool replaced other pods: their UIDs went from %v to %v", before, after)
	}
	rest := kills
	for _, write := range []string{`exclude.pod":"` + poolPod, "POST /_cluster/voting_config_exclusions", "patch statefulsets", "delete statefulsets", "delete configmaps"} {
		i := slices.IndexFunc(rest, func(kill string) bool { return strings.Contains(kill, write) })
		if i < 0 {
			t.Fatalf("the operator was not killed after %q in its turn, but after %q", write, kills)
		}
		rest = rest[i+1:]
	}
}

func limitsAllocation(write string) bool { return strings.Contains(write, `"primaries"`) }

// upgrade has two settings that the new version does not know: the user's own, and one in the spec.
func (w *world) upgrade(t *testing.T) {
	const theirs, ours = "compatibility.override_main_response_version", "cluster.service.slow_master_task_logging_threshold"
	harness.Must(t, w.user.call(t.Context(), http.MethodPut, "/_cluster/settings", `{"persistent": {"`+theirs+`": false}}`, nil))
	w.version = newVersion
	kills := w.operate(t, 3, func() {
		w.patchSpec(t, `{"version": "`+w.version+`", "settings": null, "clusterSettings": {"`+ours+`": "11s"}}`)
		await(t, "the upgrade to end, and the status to name the setting", func(ctx context.Context) error {
			w.operator.start(t)
			if err := w.ready(ctx); !strings.Contains(fmt.Sprint(err), ours+"], not recognized") || strings.Contains(err.Error(), "Upgrade.") {
				return fmt.Errorf("not yet: %w", err)
			}
			return nil
		})
		w.patchSpec(t, `{"clusterSettings": {"`+ours+`": null}}`)
	})
	if !slices.ContainsFunc(kills, limitsAllocation) {
		t.Error("the operator was not killed with allocation limited")
	}
}

// The successor has no restart left to do, and must still undo what the first step of one did.
func (w *world) dieWithAllocationLimited(t *testing.T) {
	const setting = "indices.query.bool.max_clause_count"
	w.operate(t, 3, func() {
		w.operator.killAfter(limitsAllocation)
		w.patchSpec(t, `{"settings": {"`+setting+`": "2048"}}`)
		await(t, "the operator to limit allocation", func(context.Context) error {
			if w.operator.isUp() {
				return errors.New("it has not limited allocation")
			}
			return nil
		})
		if found := w.restrictions(t); !slices.Contains(found, "cluster.routing.allocation.enable=primaries") {
			t.Fatalf("the operator died with only %q in force", found)
		}
		w.operator.killAfter(firstOfEachKind())
		w.patchSpec(t, `{"settings": {"`+setting+`": null}}`)
	})
}

func (w *world) staySilent(t *testing.T) {
	sent := func() proxy.Requests {
		return w.operator.api.Requests().Where(func(r proxy.Request) bool { return r.Class == proxy.Counted || r.Class == proxy.Event })
	}
	// Silence starts once the status and the Events have told of the step before.
	before, since := len(sent()), time.Now()
	await(t, "the operator to come to rest", func(ctx context.Context) error {
		if now := len(sent()); now > before {
			before, since = now, time.Now()
		}
		search := &v1alpha1.OpenSearch{}
		if err := errors.Join(w.ready(ctx), w.Client.Get(ctx, key, search)); err != nil {
			return err
		}
		if search.Status.Health != "green" || time.Since(since) < 3*poll {
			return fmt.Errorf("health is %s, or it has just sent a request", search.Status.Health)
		}
		return nil
	})
	_, writesBefore := w.operator.calls()
	listen := func(when string) {
		reads, _ := w.operator.calls()
		await(t, "the operator to look at OpenSearch", func(context.Context) error {
			if now, _ := w.operator.calls(); now == reads {
				return errors.New("it has not looked at OpenSearch")
			}
			return nil
		})
		time.Sleep(longestPoll + 5*poll)
		if _, writes := w.operator.calls(); len(sent()) > before || len(writes) > len(writesBefore) || !w.operator.isUp() {
			t.Fatalf("%s, the operator (running: %t) wrote %q to OpenSearch, and sent:\n%s", when, w.operator.isUp(), writes[len(writesBefore):], sent()[before:])
		}
	}
	listen("at rest")
	w.operator.kill()
	w.operator.start(t)
	listen("after a restart")
}

// The other steps do without, since each successor would wait for the Lease to expire.
func (w *world) lead(t *testing.T) {
	w.operator.kill()
	w.operator.start(t, "--leader-elect", "--leader-election-namespace="+w.operator.namespace)
	before := w.podUIDs(t)
	w.patchSpec(t, `{"dashboards": {"enabled": false}}`)
	w.converge(t, 3)
	var leases coordinationv1.LeaseList
	var deployments appsv1.DeploymentList
	harness.Must(t, w.Client.List(t.Context(), &leases, client.InNamespace(w.operator.namespace)))
	harness.Must(t, w.Client.List(t.Context(), &deployments, client.InNamespace(namespace)))
	dashboards := slices.ContainsFunc(deployments.Items, func(d appsv1.Deployment) bool { return d.Name == name+"-dashboards" })
	if after := w.podUIDs(t); len(leases.Items) != 1 || dashboards || !slices.Equal(before, after) {
		t.Errorf("Leases: %d; dashboards left: %t; the nodes' UIDs went from %v to %v", len(leases.Items), dashboards, before, after)
	}
}

func (w *world) loseEveryPod(t *testing.T, claims ...string) {
	identity, before := w.identity(t), w.podUIDs(t)
	for _, claim := range claims { // each goes once its pod has
		harness.Must(t, w.Client.Delete(t.Context(), &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: claim}}))
	}
	harness.Must(t, w.Client.DeleteAllOf(t.Context(), &corev1.Pod{}, client.InNamespace(namespace), client.GracePeriodSeconds(0)))
	await(t, "the cluster to go down", func(ctx context.Context) error {
		if w.user.get(ctx, "/", nil) == nil || w.ready(ctx) == nil {
			return errors.New("it still answers, or is still Ready")
		}
		return nil
	})
	w.converge(t, 3)
	if after := w.podUIDs(t); slices.ContainsFunc(after, func(uid types.UID) bool { return slices.Contains(before, uid) }) {
		t.Errorf("a pod survived: their UIDs went from %v to %v", before, after)
	}
	if now := w.identity(t); now != identity {
		t.Errorf("the cluster bootstrapped again: its UUID went from %s to %s", identity, now)
	}
	w.expectIntact(t)
}

// podUIDs returns those of the three pods that always exist.
func (w *world) podUIDs(t *testing.T) (uids []types.UID) {
	for _, name := range pods[:3] {
		pod := &corev1.Pod{}
		harness.Must(t, w.Client.Get(t.Context(), client.ObjectKey{Namespace: namespace, Name: name}, pod))
		uids = append(uids, pod.UID)
	}
	return uids
}
