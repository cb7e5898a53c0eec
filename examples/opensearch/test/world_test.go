package test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/apimachinery/pkg/watch"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/espalier/espalier/examples/opensearch/api/v1alpha1"
	"github.com/espalier/espalier/examples/opensearch/internal/controller"
	"github.com/espalier/espalier/examples/opensearch/scripted"
	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/workflow"
	"github.com/espalier/espalier/workflow/schedule"
)

const poll = 150 * time.Millisecond

var (
	scheme = runtime.NewScheme()
	shared = harness.Share(cluster.Options{
		CRDPaths: []string{"../config/crd"}, Controllers: true, Scheme: scheme,
		APIServerFlags: []string{"--enable-admission-plugins=OwnerReferencesPermissionEnforcement"},
	})
)

func TestMain(m *testing.M) {
	utilruntime.Must(errors.Join(clientgoscheme.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)))
	os.Exit(harness.Main(m, shared))
}

// world is one resource named logs, its operator, and its scripted cluster.
type world struct {
	*harness.Fixture
	search    *v1alpha1.OpenSearch // as last read
	script    *scripted.Cluster
	transport *http.Transport
	patience  time.Duration // of the next operator to start
	// after, if set, is called when OpenSearch has handled a request and not yet answered.
	after atomic.Pointer[func()]

	mu      sync.Mutex
	gone    []string // the members that were taken out, in order
	mostOut int      // the most that were out at once
}

// form creates a cluster with the fields of spec, waits for it, and gives it an index
// with a replica. The operator has the shipped ClusterRole and nothing else.
func form(t *testing.T, spec string) *world {
	t.Helper()
	w := start(t, spec)
	w.awaitReady()
	w.send(http.MethodPut, "/documents", `{"settings": {"number_of_shards": 4, "number_of_replicas": 1}}`)
	w.watchMembers()
	return w
}

func start(t *testing.T, spec string, setup ...workflow.SetupOption) *world {
	t.Helper()
	c := shared.Get(t)
	w := &world{Fixture: harness.New(t, c)}
	w.search = &v1alpha1.OpenSearch{ObjectMeta: w.Meta("logs")}
	w.script = scripted.New(c.Client).Cluster(client.ObjectKeyFromObject(w.search))
	server := httptest.NewServer(http.HandlerFunc(func(answer http.ResponseWriter, r *http.Request) {
		w.script.ServeHTTP(answer, r)
		if after := w.after.Load(); after != nil {
			(*after)()
		}
	}))
	t.Cleanup(server.Close)
	dial := func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, server.Listener.Addr().String())
	}
	w.transport = &http.Transport{DialContext: dial, DialTLSContext: dial} // the controller's own tests cover TLS

	w.Proxy = harness.StartProxy(t, c.User(t, shippedRoles(t)[0].Rules...))
	options := func(o manager.Options) manager.Options {
		o.Scheme = scheme
		return workflow.Narrow(o, w.workflow())
	}
	w.StartOperator(harness.Config{Options: options, Setup: func(mgr manager.Manager) error {
		backoff := schedule.Backoff{First: poll, Max: time.Second}
		return w.workflow().SetupWithManager(mgr, append(setup, workflow.Schedule(schedule.Options[*v1alpha1.OpenSearch]{Backoff: backoff}))...)
	}})

	u := &unstructured.Unstructured{}
	harness.Must(t, yaml.Unmarshal([]byte(`spec: {version: 2.19.1, coordinatingNodes: {replicas: 0}, dashboards: {enabled: false}}`), &u.Object))
	var fields map[string]any
	harness.Must(t, yaml.Unmarshal([]byte("# flow style\n{"+spec+"}"), &fields))
	for name, value := range fields {
		harness.Must(t, unstructured.SetNestedField(u.Object, value, "spec", name))
	}
	u.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind("OpenSearch"))
	u.SetNamespace(w.Namespace)
	u.SetName(w.search.Name)
	w.Create(u)
	return w
}

func (w *world) workflow() *workflow.Workflow[*v1alpha1.OpenSearch] {
	graph, err := controller.NewWorkflow(controller.Options{Transport: w.transport, Poll: poll, Patience: w.patience})
	w.Must(err)
	return graph
}

func (w *world) url() string { return "http://logs-http." + w.Namespace + ".svc:9200" }

// send is a request of the cluster's user.
func (w *world) send(method, path, body string) {
	w.T.Helper()
	request, err := http.NewRequestWithContext(w.T.Context(), method, w.url()+path, strings.NewReader(body))
	w.Must(err)
	response, err := w.transport.RoundTrip(request)
	w.Must(err)
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		w.T.Fatalf("%s %s: %s", method, path, response.Status)
	}
}

// edit merges fields into the spec.
func (w *world) edit(fields string) {
	w.T.Helper()
	patch, err := yaml.ToJSON([]byte("spec: {" + fields + "}"))
	w.Must(err)
	w.Must(w.Patch(w.search.DeepCopy(), string(patch)))
}

func (w *world) awaitCondition(name string, status metav1.ConditionStatus, message string) {
	w.T.Helper()
	search := &v1alpha1.OpenSearch{ObjectMeta: w.Meta(w.search.Name)}
	w.AwaitCondition(search, name, status, message)
	w.search = search
}

func (w *world) awaitReady() {
	w.T.Helper()
	w.awaitCondition("Ready", metav1.ConditionTrue, "")
}

// awaitHeldUp waits for a condition to be false for a cause, and then for enough passes to have gone wrong in.
func (w *world) awaitHeldUp(condition, cause string) {
	w.T.Helper()
	w.awaitCondition(condition, metav1.ConditionFalse, cause)
	for range 3 {
		w.AwaitPass(func() {})
	}
}

// plan sets the fate of the pods that match, and makes the others healthy.
func (w *world) plan(match func(*corev1.Pod) bool, fate cluster.PodPlan) {
	w.Cluster.Node.Plan(w.Namespace, func(pod *corev1.Pod) cluster.PodPlan {
		if match(pod) {
			return fate
		}
		return cluster.PodPlan{}
	})
}

func (w *world) heal() { w.Cluster.Node.Plan(w.Namespace, nil) }

func runs(version string) func(*corev1.Pod) bool {
	return func(pod *corev1.Pod) bool { return strings.HasSuffix(pod.Spec.Containers[0].Image, ":"+version) }
}

func isMember(pod *corev1.Pod) bool { return pod.Labels[appsv1.StatefulSetPodNameLabel] != "" }

func isReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue })
}

func (w *world) members() []corev1.Pod {
	var pods corev1.PodList
	w.Must(w.Client.List(w.T.Context(), &pods, client.InNamespace(w.Namespace), client.HasLabels{appsv1.StatefulSetPodNameLabel}))
	return pods.Items
}

// watchMembers follows every change of a member's pod. One is out from its deletion until its
// successor is ready, or until it has gone if the StatefulSet had let it go.
func (w *world) watchMembers() {
	var pods corev1.PodList
	w.Must(w.Client.List(w.T.Context(), &pods, client.InNamespace(w.Namespace)))
	from := &client.ListOptions{Namespace: w.Namespace, Raw: &metav1.ListOptions{ResourceVersion: pods.ResourceVersion}}
	events, err := w.Client.Watch(w.T.Context(), &pods, from)
	w.Must(err)
	var running sync.WaitGroup
	w.T.Cleanup(running.Wait)
	running.Go(func() {
		out, deleted := map[string]bool{}, map[types.UID]bool{}
		for event := range events.ResultChan() {
			pod, is := event.Object.(*corev1.Pod)
			if !is || !isMember(pod) {
				continue
			}
			w.mu.Lock()
			switch {
			case pod.DeletionTimestamp != nil || event.Type == watch.Deleted:
				if !deleted[pod.UID] {
					w.gone = append(w.gone, strings.TrimPrefix(pod.Name, "logs-"))
				}
				out[pod.Name], deleted[pod.UID] = true, true
			case isReady(pod):
				delete(out, pod.Name)
			}
			w.mostOut = max(w.mostOut, len(out))
			if event.Type == watch.Deleted && w.isLetGo(pod) {
				delete(out, pod.Name)
			}
			w.mu.Unlock()
		}
	})
}

func (w *world) isLetGo(pod *corev1.Pod) bool {
	set := &appsv1.StatefulSet{}
	err := w.Client.Get(w.T.Context(), client.ObjectKey{Namespace: pod.Namespace, Name: strings.TrimSuffix(pod.GenerateName, "-")}, set)
	ordinal, _ := strconv.Atoi(pod.Labels[appsv1.PodIndexLabel])
	return apierrors.IsNotFound(err) || err == nil && ordinal >= int(*set.Spec.Replicas)
}

// wantGone checks which members have been taken out so far, and in what order.
func (w *world) wantGone(want ...string) {
	w.T.Helper()
	var got []string
	w.Await(fmt.Sprintf("%q to be taken out", want), func(context.Context) error {
		w.mu.Lock()
		defer w.mu.Unlock()
		if got = slices.Clone(w.gone); len(got) < len(want) {
			return fmt.Errorf("so far %q", got)
		}
		return nil
	})
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		w.T.Fatalf("members taken out (-want +got):\n%s", diff)
	}
}

// wantIntact waits for Ready, and checks the members, that nothing was risked, and that no restriction is left.
func (w *world) wantIntact(members int, version string) {
	w.T.Helper()
	w.awaitReady()
	pods := w.members()
	if len(pods) != members || slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return !runs(version)(&pod) }) {
		w.T.Errorf("it is Ready with %d members, or not all at %s; want %d", len(pods), version, members)
	}
	if status := w.search.Status; status.Version != version || status.Progress != fmt.Sprintf("%d/%[1]d", members) {
		w.T.Errorf("the status has version %s and progress %s", status.Version, status.Progress)
	}
	record := w.script.Record()
	if wanted := w.search.Spec.ClusterSettings; len(wanted) > 0 {
		for name, value := range wanted {
			if record.Settings[name] != string(value) {
				w.T.Errorf("%s is %q; want %q", name, record.Settings[name], value)
			}
			delete(record.Settings, name)
		}
		delete(record.Settings, "cluster.metadata.espalier.mark")
		delete(record.Settings, "cluster.metadata.espalier.settings")
	}
	if record.Bootstraps != 1 || len(record.Incidents)+len(record.Excluded)+len(record.Settings) > 0 {
		w.T.Errorf("want one bootstrap, no incident and no restriction; got %+v", record)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.mostOut > 1 {
		w.T.Errorf("%d members were out at once; the order was %q", w.mostOut, w.gone)
	}
}
