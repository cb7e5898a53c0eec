// Package workflowtest tests workflows one pass at a time, with no manager.
//
// A [Kit] runs passes for one primary on a fake client or a real API server. A
// [Table] lists cases and, for each pass, the writes and states that it expects.
//
// Every pass is also checked for what would keep an operator busy or corrupt its
// cache. The test fails if a Desired gives different results for the same inputs, if
// a function changes the primary or a value that it was given, or if a second pass,
// with nothing remembered, writes anything. So functions are called more often here
// than in an operator. [Kit.Waive] lifts one check for one dependent.
//
// A write is named as "create ConfigMap shop-config", with the verb create, update
// or delete. The name has its namespace in front if that is not the primary's. For
// an External it is "create <dependent> <ID>", and for a Task "run <dependent> <key>"
// or "undo <dependent> <key>". Writes to the primary itself are left out.
package workflowtest

import (
	"errors"
	"io/fs"
	"slices"
	"testing"
	"time"

	"github.com/go-logr/logr/testr"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/espalier/espalier/internal/engine"
	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/manifest"
	"github.com/espalier/espalier/workflow"
)

// Kit runs a workflow for one primary. Its methods fail the test on any error.
type Kit[P client.Object] struct {
	// Client reaches the objects as someone other than the operator would.
	Client client.Client

	t          testing.TB
	workflow   *workflow.Workflow[P]
	reconciler *workflow.Reconciler[P]
	options    []workflow.SetupOption
	recorder   *recorder
	clock      *clocktesting.FakePassiveClock
	primary    P
	waived     map[Check]map[string]bool
	shown      shown
}

// Pass is what one pass did and found.
type Pass struct {
	workflow.Result
	// Writes lists the writes that succeeded, those to Kubernetes first and in order.
	Writes []string

	t testing.TB
}

// New returns a kit on a [NewFakeClient] that holds copies of the primary and of the
// given objects. An empty namespace means "default" for the primary, and the
// primary's for the others, where their kinds have one.
func New[P client.Object](t testing.TB, w *workflow.Workflow[P], scheme *runtime.Scheme, primary P, given ...client.Object) *Kit[P] {
	t.Helper()
	return On(t, w, NewFakeClient(scheme, primary), primary, given...)
}

// NewWithCRDs is [New] with the defaults and scopes of the CustomResourceDefinitions in the YAML and
// JSON files of crds, at any depth. Every object of their kinds is defaulted at each write. A
// primary of a custom kind must have its CRD there.
func NewWithCRDs[P client.Object](t testing.TB, w *workflow.Workflow[P], scheme *runtime.Scheme, crds fs.FS, primary P, given ...client.Object) *Kit[P] {
	t.Helper()
	known, err := manifest.ReadCRDs(crds, nil)
	if err != nil {
		t.Fatal(err)
	}
	if kind, err := kinds.Resolve(primary, scheme); err == nil && !kinds.Native(kind.GroupKind()) && known[kind.GroupKind()] == nil {
		t.Fatalf("none of the %d CRDs defines %s", len(known), kind.GroupKind())
	}
	return On(t, w, newFakeClient(scheme, known, primary), primary, given...)
}

// On is [New] for any client that does not read from a cache, such as envtest's.
// A dependent's Scope.Server has an answer only if the client has a Discovery method; see the example.
func On[P client.Object](t testing.TB, w *workflow.Workflow[P], c client.Client, primary P, given ...client.Object) *Kit[P] {
	t.Helper()
	k := &Kit[P]{Client: c, t: t, workflow: w, clock: clocktesting.NewFakePassiveClock(time.Now())}
	k.waived = map[Check]map[string]bool{StableDesired: {}, ReadOnlyInputs: {}, QuietSecondPass: {}}
	k.primary = k.create(primary, "default").(P)
	for _, obj := range given {
		k.create(obj, k.primary.GetNamespace())
	}
	kind, err := c.GroupVersionKindFor(primary)
	k.must(err)
	k.recorder = &recorder{Client: c, primary: objectID{kind, client.ObjectKeyFromObject(k.primary)}, anyKinds: map[string]bool{}, written: map[objectID]string{}}
	for _, v := range w.Graph() {
		k.recorder.anyKinds[v.Name] = v.AnyKinds
	}
	k.recorder.take()
	k.Restart()
	return k
}

func (k *Kit[P]) must(err error) {
	k.t.Helper()
	if err != nil {
		k.t.Fatal(err)
	}
}

func (k *Kit[P]) create(given client.Object, namespace string) client.Object {
	k.t.Helper()
	obj := given.DeepCopyObject().(client.Object)
	if namespaced, err := k.Client.IsObjectNamespaced(obj); obj.GetNamespace() == "" && (namespaced || err != nil) {
		obj.SetNamespace(namespace)
	}
	k.must(k.Client.Create(k.t.Context(), obj))
	// A create ignores the status.
	if status := versioned(given)["status"]; !cmp.Equal(status, versioned(obj)["status"]) && !isEmpty(status) {
		kind, err := k.Client.GroupVersionKindFor(obj)
		k.must(err)
		k.setStatus(objectID{kind, client.ObjectKeyFromObject(obj)}, func(map[string]any) any { return status })
	}
	return obj
}

// Primary returns the primary as it is stored now, or as it last was once it has gone.
func (k *Kit[P]) Primary() P {
	k.t.Helper()
	k.refresh()
	return k.primary.DeepCopyObject().(P)
}

func (k *Kit[P]) refresh() (exists bool) {
	k.t.Helper()
	err := k.Client.Get(k.t.Context(), k.recorder.primary.key, k.primary)
	k.must(client.IgnoreNotFound(err))
	return !apierrors.IsNotFound(err)
}

// Get reads the object of that name in the primary's namespace into obj.
func (k *Kit[P]) Get(name string, obj client.Object) {
	k.t.Helper()
	key := client.ObjectKey{Name: name}
	if namespaced, err := k.Client.IsObjectNamespaced(obj); namespaced || err != nil {
		key.Namespace = k.primary.GetNamespace()
	}
	k.must(k.Client.Get(k.t.Context(), key, obj))
}

// Edit changes the stored primary.
func (k *Kit[P]) Edit(change func(P)) {
	k.t.Helper()
	primary := k.Primary()
	change(primary)
	k.must(k.Client.Update(k.t.Context(), primary))
}

// Delete deletes the primary. Nothing collects the objects that refer to it as their owner.
func (k *Kit[P]) Delete() {
	k.t.Helper()
	k.must(k.Client.Delete(k.t.Context(), k.Primary()))
}

// Fail makes a write to Kubernetes fail with err throughout the next pass. That pass
// must attempt it.
func (k *Kit[P]) Fail(write string, err error) { k.recorder.failures[write] = err }

// Advance moves the workflow's clock on, for deadlines and the like. Polls and
// retries need none of it: each pass of a kit makes them.
func (k *Kit[P]) Advance(d time.Duration) { k.clock.SetTime(k.clock.Now().Add(d)) }

// Restart forgets all that the workflow remembers, as a new process would. Options, if
// any are given, replace those of earlier calls. The clock is always the kit's own.
func (k *Kit[P]) Restart(options ...workflow.SetupOption) {
	k.t.Helper()
	if len(options) > 0 {
		k.options = options
	}
	k.reconciler = k.newReconciler()
}

func (k *Kit[P]) newReconciler() *workflow.Reconciler[P] {
	k.t.Helper()
	r, err := k.workflow.ForClient(k.recorder, append(slices.Clone(k.options), workflow.Clock(k.clock))...)
	k.must(err)
	return r
}

// run runs one pass, and says what it sent.
func (k *Kit[P]) run(r *workflow.Reconciler[P], audit *engine.Audit) (Pass, sent) {
	k.t.Helper()
	p := Pass{t: k.t}
	if !k.refresh() {
		return p, sent{}
	}
	logger := testr.NewWithInterface(k.t, testr.Options{})
	ctx := log.IntoContext(k.t.Context(), logger.WithSink(quietLog{LogSink: logger.GetSink(), t: k.t, shown: &k.shown}))
	var err error
	p.Result, err = r.Run(engine.WithAudit(ctx, audit), k.Primary())
	injected := len(k.recorder.injected) > 0
	s, unused := k.recorder.take()
	if p.Writes = s.writes; len(unused) > 0 {
		k.t.Errorf("the pass never attempted %q, which was to fail", unused)
	}
	if !injected {
		k.must(err)
	}
	for _, o := range p.Outcomes {
		for _, c := range o.Changes {
			write := k.recorder.describe(c.Action.Verb(), objectID{c.Kind, c.Key})
			if c.Kind.Empty() {
				write = c.Action.Verb() + " " + o.Name + " " + c.Key.Name
				p.Writes = append(p.Writes, write)
			}
			s.by[write] = append(s.by[write], o.Name)
		}
	}
	return p, s
}

// Converge runs passes, marking everything ready in between, until the primary is
// gone, or ready with no slot of a rollout. It returns the last pass, with the writes and Events of all.
func (k *Kit[P]) Converge() Pass {
	k.t.Helper()
	var writes []string
	var events []workflow.Event
	for idle := 0; ; idle++ {
		p := k.Pass()
		if len(p.Writes) > 0 {
			idle = 0
		}
		if writes, events = append(writes, p.Writes...), append(events, p.Events...); p.Ready && !p.HasSlot || !k.refresh() {
			p.Writes, p.Events = writes, events
			return p
		}
		if idle == 50 || len(writes) > 100_000 || k.t.Failed() {
			k.must(errors.New("the primary does not become ready: " + p.Message()))
		}
		k.MarkReady()
	}
}

// WantWrites fails the test unless the pass made exactly these writes, in any order.
func (p Pass) WantWrites(writes ...string) Pass {
	p.t.Helper()
	if diff := cmp.Diff(slices.Sorted(slices.Values(writes)), slices.Sorted(slices.Values(p.Writes)), cmpopts.EquateEmpty()); diff != "" {
		p.t.Errorf("writes (-want +got):\n%sThe primary's status: %s", diff, p.Message())
	}
	return p
}

// WantState fails the test unless each of the dependents ended in that state.
func (p Pass) WantState(state workflow.State, dependents ...string) Pass {
	p.t.Helper()
	for _, name := range dependents {
		if o := p.Of(name); o.State == "" {
			p.t.Errorf("the pass has no dependent %q", name)
		} else if o.State != state {
			p.t.Errorf("%s is %s (%s); want %s", name, o.State, o.Reason, state)
		}
	}
	return p
}
