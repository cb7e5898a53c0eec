// Package harness is what the integration suites stand on. A [Fixture] is one test's namespace
// on a [Shared] cluster, and an [Operator] runs inside the test, behind a counting proxy.
package harness

import (
	"context"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/cluster/proxy"
)

// other is the field manager of what a test writes.
const other = client.FieldOwner("other")

// Fixture is one test's namespace, and the operator that serves it. Its reads and writes are an
// administrator's, and bypass the proxy. A method that returns no error fails the test instead.
type Fixture struct {
	// Operator is the last that StartOperator started.
	*Operator

	T         *testing.T
	Cluster   *cluster.Cluster
	Client    client.WithWatch
	Namespace string
	// Proxy stands between the code under test and the cluster.
	Proxy *proxy.Proxy
}

// New creates a namespace and starts a proxy.
func New(t *testing.T, c *cluster.Cluster) *Fixture {
	t.Helper()
	return &Fixture{T: t, Cluster: c, Client: c.Client, Namespace: c.Namespace(t), Proxy: c.Proxy(t)}
}

// StartOperator starts an operator that sees the fixture's namespace, besides any in config.
// Unless config has a proxy, it is behind the fixture's.
func (f *Fixture) StartOperator(config Config) {
	f.T.Helper()
	config.Namespaces = append([]string{f.Namespace}, config.Namespaces...)
	if config.Proxy == nil {
		config.Proxy = f.Proxy
	}
	f.Operator = Start(f.T, f.Cluster, config)
}

// StartProxy starts a proxy that acts as the user, and closes it when the test ends.
func StartProxy(t testing.TB, user *rest.Config) *proxy.Proxy {
	t.Helper()
	p, err := proxy.Start(user)
	Must(t, err)
	t.Cleanup(p.Close)
	return p
}

// Must fails the test if there is an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Must is [Must] for the fixture's test.
func (f *Fixture) Must(err error) {
	f.T.Helper()
	Must(f.T, err)
}

// Meta names an object in the namespace.
func (f *Fixture) Meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: f.Namespace, Name: name}
}

// Create creates the objects.
func (f *Fixture) Create(objects ...client.Object) {
	f.T.Helper()
	for _, obj := range objects {
		f.Must(f.Client.Create(f.T.Context(), obj, other))
	}
}

// Read fills obj in from the API server, and returns it.
func Read[T client.Object](f *Fixture, obj T) T {
	f.T.Helper()
	f.Must(f.Client.Get(f.T.Context(), client.ObjectKeyFromObject(obj), obj))
	return obj
}

// Edit is [Edit] for the fixture's test.
func (f *Fixture) Edit(obj client.Object, change func()) {
	f.T.Helper()
	Edit(f.T, f.Cluster, obj, change)
}

// Patch sends a merge patch. It returns the error, so that other goroutines than the test's can call it.
func (f *Fixture) Patch(obj client.Object, patch string) error {
	return f.Client.Patch(f.T.Context(), obj, client.RawPatch(types.MergePatchType, []byte(patch)), other)
}

// Delete deletes obj, and does not wait for it to go.
func (f *Fixture) Delete(obj client.Object, options ...client.DeleteOption) {
	f.T.Helper()
	f.Must(f.Client.Delete(f.T.Context(), obj, options...))
}

// Orphan deletes obj as --cascade=orphan does, and then calls [AwaitOrphaned].
func (f *Fixture) Orphan(obj client.Object) {
	f.T.Helper()
	f.Delete(obj, client.PropagationPolicy(metav1.DeletePropagationOrphan))
	AwaitOrphaned(f.T, f.Cluster, obj)
}

// Await retries check until it returns nil.
func (f *Fixture) Await(what string, check func(context.Context) error) {
	f.T.Helper()
	cluster.Eventually(f.T, what, check)
}

// AwaitCondition waits until [CheckCondition] passes, and returns the condition.
func (f *Fixture) AwaitCondition(obj client.Object, name string, status metav1.ConditionStatus, parts ...string) metav1.Condition {
	f.T.Helper()
	return awaitCondition(f.T, f.Cluster, obj, name, status, parts)
}

// AwaitReady waits until the primary is Ready for its current generation, and leaves it in obj.
func (f *Fixture) AwaitReady(obj client.Object) {
	f.T.Helper()
	f.AwaitCondition(obj, "Ready", metav1.ConditionTrue)
}

// AwaitUnready waits until the primary is not Ready, with all the parts in its message.
func (f *Fixture) AwaitUnready(obj client.Object, parts ...string) metav1.Condition {
	f.T.Helper()
	return f.AwaitCondition(obj, "Ready", metav1.ConditionFalse, parts...)
}

// AwaitGone is [AwaitGone] for the fixture's test.
func (f *Fixture) AwaitGone(objects ...client.Object) {
	f.T.Helper()
	AwaitGone(f.T, f.Cluster, objects...)
}
