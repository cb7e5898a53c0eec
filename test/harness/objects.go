package harness

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/workload"
)

// Create creates obj, or fails the test.
func Create[T client.Object](t testing.TB, c *cluster.Cluster, obj T) T {
	t.Helper()
	Must(t, c.Client.Create(t.Context(), obj))
	return obj
}

// Edit reads obj, calls change and writes it back as field manager "other", until
// that meets no conflict.
func Edit(t testing.TB, c *cluster.Cluster, obj client.Object, change func()) {
	t.Helper()
	patient := retry.DefaultRetry
	patient.Steps = 100
	err := retry.RetryOnConflict(patient, func() error {
		if err := c.Client.Get(t.Context(), client.ObjectKeyFromObject(obj), obj); err != nil {
			return err
		}
		change()
		return c.Client.Update(t.Context(), obj, other)
	})
	Must(t, err)
}

// AwaitReady waits until the App is Ready for its current generation, and leaves it in app.
func AwaitReady(t testing.TB, c *cluster.Cluster, app *workload.App) {
	t.Helper()
	awaitCondition(t, c, app, "Ready", metav1.ConditionTrue, nil)
}

// AwaitUnready waits until the App is not Ready for its current generation, with all
// the parts in its message. It returns that condition.
func AwaitUnready(t testing.TB, c *cluster.Cluster, app *workload.App, parts ...string) metav1.Condition {
	t.Helper()
	return awaitCondition(t, c, app, "Ready", metav1.ConditionFalse, parts)
}

func awaitCondition(t testing.TB, c *cluster.Cluster, obj client.Object, name string, status metav1.ConditionStatus, parts []string) (found metav1.Condition) {
	t.Helper()
	cluster.Eventually(t, fmt.Sprintf("%s is %s %q", name, status, parts), func(ctx context.Context) (err error) {
		found, err = CheckCondition(ctx, c.Client, obj, name, status, parts...)
		return err
	})
	return found
}

// CheckCondition reads obj, and returns its condition of that name. It is an error unless the
// condition is for the current generation, has the status, and has all the parts in its message.
func CheckCondition(ctx context.Context, c client.Reader, obj client.Object, name string, status metav1.ConditionStatus, parts ...string) (metav1.Condition, error) {
	if err := c.Get(ctx, client.ObjectKeyFromObject(obj), obj); err != nil {
		return metav1.Condition{}, err
	}
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(obj)
	if err != nil {
		return metav1.Condition{}, err
	}
	var reported struct {
		Conditions []metav1.Condition `json:"conditions"`
	}
	written, _ := content["status"].(map[string]any)
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(written, &reported); err != nil {
		return metav1.Condition{}, err
	}
	found := meta.FindStatusCondition(reported.Conditions, name)
	matches := found != nil && found.Status == status && found.ObservedGeneration == obj.GetGeneration()
	for _, part := range parts {
		matches = matches && strings.Contains(found.Message, part)
	}
	if !matches {
		return metav1.Condition{}, fmt.Errorf("at generation %d, %s is %+v", obj.GetGeneration(), name, found)
	}
	return *found, nil
}

// AwaitGone waits until the API server no longer has the objects.
func AwaitGone(t testing.TB, c *cluster.Cluster, objects ...client.Object) {
	t.Helper()
	for _, obj := range objects {
		cluster.Eventually(t, obj.GetName()+" is gone", func(ctx context.Context) error {
			if err := c.Client.Get(ctx, client.ObjectKeyFromObject(obj), obj); err != nil {
				return client.IgnoreNotFound(err)
			}
			return fmt.Errorf("it exists, with finalizers %v", obj.GetFinalizers())
		})
	}
}

// AwaitOrphaned waits until the garbage collector has done its part for obj, which was deleted as
// with --cascade=orphan. Another finalizer may still hold obj.
func AwaitOrphaned(t testing.TB, c *cluster.Cluster, obj client.Object) {
	t.Helper()
	cluster.Eventually(t, "the dependents of "+obj.GetName()+" are orphaned", func(ctx context.Context) error {
		live := obj.DeepCopyObject().(client.Object)
		if err := c.Client.Get(ctx, client.ObjectKeyFromObject(obj), live); err != nil {
			return client.IgnoreNotFound(err)
		}
		if slices.Contains(live.GetFinalizers(), metav1.FinalizerOrphanDependents) {
			return errors.New("the garbage collector is still at work")
		}
		return nil
	})
}
