package matching

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"net/http"
	"strconv"
	"sync/atomic"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	netv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/workflow"
)

type options struct {
	typed, recreate bool
	initialOnly     []string
}

var leanFlag = flag.Bool("lean", false, "give the operators a lean cache")

// An operator is a workflow with one dependent, for one primary, under a real manager.
type operator struct {
	options
	*harness.Fixture
	owner    *Owner
	desired  *unstructured.Unstructured
	resource schema.GroupResource

	nudges int
	judged atomic.Pointer[sighting] // by the latest pass that got as far as readiness
}

type sighting struct{ nudge, desired, version string }

func newOperator(t *testing.T, desired *unstructured.Unstructured, o options) *operator {
	c := shared.Get(t)
	mapping, err := c.Client.RESTMapper().RESTMapping(desired.GroupVersionKind().GroupKind())
	harness.Must(t, err)
	op := &operator{options: o, Fixture: harness.New(t, c), desired: desired, resource: mapping.Resource.GroupResource()}
	op.owner = &Owner{ObjectMeta: op.Meta("owner")}
	if mapping.Scope.Name() == meta.RESTScopeNameRoot {
		desired.SetName(op.owner.Namespace)
	} else {
		desired.SetNamespace(op.owner.Namespace)
	}
	op.owner.Spec.Desired = op.desiredJSON()
	op.Create(op.owner)
	return op
}

var typedDependents = map[string]func(*operator) dependent.Dependent[*Owner]{
	"ClusterRole":         declare[rbacv1.ClusterRole],
	"ConfigMap":           declare[corev1.ConfigMap],
	"Deployment":          declare[appsv1.Deployment],
	"Job":                 declare[batchv1.Job],
	"NetworkPolicy":       declare[netv1.NetworkPolicy],
	"PodDisruptionBudget": declare[policyv1.PodDisruptionBudget],
	"RoleBinding":         declare[rbacv1.RoleBinding],
	"Secret":              declare[corev1.Secret],
	"Service":             declare[corev1.Service],
	"ServiceAccount":      declare[corev1.ServiceAccount],
	"StatefulSet":         declare[appsv1.StatefulSet],
	"Widget":              declare[Widget],
}

func declare[V any, T interface {
	*V
	client.Object
}](op *operator) dependent.Dependent[*Owner] {
	object := &dependent.Object[*Owner, T]{
		Desired: func(_ *dependent.Scope, owner *Owner) (T, error) {
			obj := T(new(V))
			return obj, json.Unmarshal([]byte(owner.Spec.Desired), obj)
		},
		Ready: func(_ *dependent.Scope, owner *Owner, live T) error {
			op.judged.Store(&sighting{owner.Annotations["nudge"], owner.Spec.Desired, live.GetResourceVersion()})
			return nil
		},
		InitialOnly: func(*Owner) []string { return op.initialOnly },
		Recreate:    op.recreate,
	}
	if !op.typed {
		object.Kind = op.desired.GroupVersionKind()
	}
	return object
}

// start runs a new manager with empty memory.
func (op *operator) start() {
	declared := declare[unstructured.Unstructured]
	if op.typed {
		declared = typedDependents[op.desired.GetKind()]
	}
	b := workflow.New[*Owner]("us", workflow.PreviousManagers("legacy"))
	b.Add("Subject", declared(op))
	w, err := b.Build()
	op.Must(err)
	op.StartOperator(harness.Config{
		Options: func(o manager.Options) manager.Options {
			o.Scheme = scheme
			o.MapperProvider = func(*rest.Config, *http.Client) (meta.RESTMapper, error) { return op.Client.RESTMapper(), nil }
			if *leanFlag {
				return workflow.Lean(o, w)
			}
			return o
		},
		Setup: func(mgr manager.Manager) error { return w.SetupWithManager(mgr) },
	})
}

func (op *operator) desiredJSON() string {
	data, err := op.desired.MarshalJSON()
	op.Must(err)
	return string(data)
}

func (op *operator) patchOwner(patch map[string]any) {
	data, err := json.Marshal(patch)
	op.Must(err)
	op.Must(op.Patch(op.owner, string(data)))
}

// desire changes the desired object by a JSON patch.
func (op *operator) desire(patch string) {
	op.desired = patched(op.T, op.desired, patch)
	op.patchOwner(map[string]any{"spec": map[string]any{"desired": op.desiredJSON()}})
}

func (op *operator) owned(obj *unstructured.Unstructured) *unstructured.Unstructured {
	obj.SetOwnerReferences([]metav1.OwnerReference{*metav1.NewControllerRef(op.owner, group.WithKind("Owner"))})
	return obj
}

// live returns the object, or nil if there is none.
func (op *operator) live() *unstructured.Unstructured {
	obj := empty(op.desired)
	err := op.Client.Get(op.T.Context(), client.ObjectKeyFromObject(op.desired), obj)
	if apierrors.IsNotFound(err) {
		return nil
	}
	op.Must(err)
	return obj
}

// settle waits for a pass to accept the object as it is now, unprompted, and for the status to
// say so. Then it forces one more pass, whose start proves that the first has ended.
func (op *operator) settle() {
	op.T.Helper()
	op.awaitPass()
	op.nudges++
	op.patchOwner(map[string]any{"metadata": map[string]any{"annotations": map[string]any{"nudge": strconv.Itoa(op.nudges)}}})
	op.awaitPass()
}

func (op *operator) awaitPass() {
	op.T.Helper()
	op.Await("a pass over the latest object", func(ctx context.Context) error {
		live, judged, ready := op.live(), op.judged.Load(), op.ready(ctx)
		if live != nil && judged != nil && ready.Status == metav1.ConditionTrue &&
			*judged == (sighting{op.owner.Annotations["nudge"], op.desiredJSON(), live.GetResourceVersion()}) {
			return nil
		}
		return fmt.Errorf("Ready is %+v, after:\n%s", ready, op.Proxy.Requests().Counted())
	})
}

func (op *operator) ready(ctx context.Context) metav1.Condition {
	owner := &Owner{}
	op.Must(op.Client.Get(ctx, client.ObjectKeyFromObject(op.owner), owner))
	if ready := meta.FindStatusCondition(owner.Status.Conditions, "Ready"); ready != nil && ready.ObservedGeneration == owner.Generation {
		return *ready
	}
	return metav1.Condition{}
}

// failsWith waits for the status to report text, and returns the whole message.
func (op *operator) failsWith(text string) string {
	op.T.Helper()
	return op.AwaitUnready(&Owner{ObjectMeta: op.Meta(op.owner.Name)}, text).Message
}

// wroteAtMost checks the writes to the object since the last count, and starts a new count.
func (op *operator) wroteAtMost(n int) {
	op.T.Helper()
	if writes := op.Proxy.Reset().For(op.resource.Resource).Writes(); len(writes) > n {
		op.T.Errorf("want at most %d writes, got:\n%s", n, writes)
	}
}

// staysSilent checks that further passes send no request, before and after a restart.
func (op *operator) staysSilent() {
	op.T.Helper()
	op.Proxy.Reset()
	op.settle()
	op.restart()
	if requests := op.Proxy.Reset().Counted(); len(requests) > 0 {
		op.T.Errorf("want silence, got:\n%s", requests)
	}
}

func (op *operator) restart() {
	op.T.Helper()
	op.Stop()
	op.judged.Store(nil)
	op.start()
	op.settle()
}
