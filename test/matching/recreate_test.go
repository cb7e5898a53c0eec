package matching

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/test/cluster/proxy"
)

// A recreation sends an apply, a read, two dry-run patches and a dry-run create before it
// deletes. Whichever of them a newcomer slips in before, the newcomer stays.
func TestNewcomerIsNotDeleted(t *testing.T) {
	t.Parallel()
	for request := range int32(6) {
		t.Run(fmt.Sprint("before request ", request+1), func(t *testing.T) {
			inBothForms(t, func(t *testing.T, o options) {
				o.recreate = true
				op := newOperator(t, base(t, "job"), o)
				op.start()
				op.settle()

				var requests atomic.Int32
				var created atomic.Pointer[unstructured.Unstructured]
				theirs := op.desired.DeepCopy()
				op.Proxy.Intercept(func(r proxy.Request, _ func() int) error {
					if r.Class != proxy.Counted || r.Resource != "jobs" || requests.Add(1) != request+1 {
						return nil
					}
					defer created.Store(theirs)
					return errors.Join(
						op.Client.Delete(t.Context(), theirs, client.PropagationPolicy(metav1.DeletePropagationBackground)),
						op.Client.Create(t.Context(), theirs))
				})
				op.desire(newImage)
				op.failsWith("exists")
				if diff := cmp.Diff(created.Load(), op.live()); diff != "" {
					t.Errorf("the newcomer was touched: %s", diff)
				}
			})
		})
	}
}

func TestOldObjectStaysIfItsReplacementWouldBeRefused(t *testing.T) {
	t.Parallel()
	for message, forbid := range map[string]func(*operator){
		"exceeded quota": exhaustQuota,
		"no new jobs":    denyCreation,
		"jobs are fixed": denyUpdatesAsInvalid,
	} {
		t.Run(message, func(t *testing.T) {
			inBothForms(t, func(t *testing.T, o options) {
				o.recreate = true
				op := newOperator(t, base(t, "job"), o)
				op.start()
				op.settle()
				forbid(op)
				before, change := op.live(), newImage
				if message == "jobs are fixed" {
					change = `[{"op":"add","path":"/spec/parallelism","value":2}]` // valid but for the policy
				}
				op.desire(change)
				op.failsWith(message)
				if diff := cmp.Diff(before, op.live()); diff != "" {
					t.Errorf("the object was touched: %s", diff)
				}
			})
		})
	}
}

func exhaustQuota(op *operator) {
	one := corev1.ResourceList{"count/jobs.batch": resource.MustParse("1")}
	quota := &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Namespace: op.owner.Namespace, Name: "jobs"}, Spec: corev1.ResourceQuotaSpec{Hard: one}}
	op.Must(op.Client.Create(op.T.Context(), quota))
	quota.Status = corev1.ResourceQuotaStatus{Hard: one, Used: one} // no controller runs to count
	op.Must(op.Client.Status().Update(op.T.Context(), quota))
	op.Await("the quota to hold", func(ctx context.Context) error {
		if err := op.Client.Create(ctx, op.desired.DeepCopy(), client.DryRunAll); !apierrors.IsForbidden(err) {
			return errors.Join(errors.New("not forbidden"), err)
		}
		return nil
	})
}

func denyCreation(op *operator) {
	op.Cluster.Mutate(op.T, op.owner.Namespace, op.resource, func(obj *unstructured.Unstructured) error {
		if obj.GetResourceVersion() == "" {
			return errors.New("no new jobs")
		}
		return nil
	})
}

// A policy answers Invalid, as an immutable field does, and here it would let a new object in.
func denyUpdatesAsInvalid(op *operator) {
	name := metav1.ObjectMeta{Name: op.owner.Namespace}
	op.Must(op.Client.Create(op.T.Context(), &admissionv1.ValidatingAdmissionPolicy{ObjectMeta: name, Spec: admissionv1.ValidatingAdmissionPolicySpec{
		MatchConstraints: &admissionv1.MatchResources{
			NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: op.owner.Namespace}},
			ResourceRules: []admissionv1.NamedRuleWithOperations{{RuleWithOperations: admissionv1.RuleWithOperations{
				Operations: []admissionv1.OperationType{admissionv1.Update},
				Rule:       admissionv1.Rule{APIGroups: []string{"batch"}, APIVersions: []string{"v1"}, Resources: []string{"jobs"}},
			}}},
		},
		Validations: []admissionv1.Validation{{Expression: "false", Message: "jobs are fixed"}},
	}}))
	op.Must(op.Client.Create(op.T.Context(), &admissionv1.ValidatingAdmissionPolicyBinding{ObjectMeta: name, Spec: admissionv1.ValidatingAdmissionPolicyBindingSpec{
		PolicyName: name.Name, ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny},
	}}))
	op.Await("the policy to hold", func(ctx context.Context) error {
		if err := op.Client.Update(ctx, op.live(), client.DryRunAll); !apierrors.IsInvalid(err) {
			return errors.Join(errors.New("not invalid"), err)
		}
		return nil
	})
}
