package workflowtest

import (
	"context"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// apply sends an apply through the fake client. That one passes the body through the kind's Go
// type, which drops zero values and adds empty fields, so the tracker is given it separately.
func (t *tracker) apply(ctx context.Context, c client.Client, obj client.Object, patch client.Patch, options *client.PatchOptions) error {
	data, err := patch.Data(obj)
	body := &unstructured.Unstructured{}
	if err != nil || body.UnmarshalJSON(data) != nil { // it may be YAML
		return c.Patch(ctx, obj, patch, options)
	}
	t.applying.Lock()
	defer t.applying.Unlock()
	t.body.Store(body)
	defer t.body.Store(nil)
	return c.Patch(ctx, obj, patch, options)
}

func (t *tracker) Apply(r resource, obj runtime.Object, namespace string, options ...metav1.PatchOptions) error {
	sent := obj
	if body := t.body.Load(); body != nil && body.GetName() == obj.(client.Object).GetName() {
		sent = body
	}
	return t.write(r, obj, namespace, func() error { return t.ObjectTracker.Apply(r, sent, namespace, options...) }, false)
}

// tryApply answers a dry run, which the fake client would not, by an apply to a copy in an empty one.
func (c withCallersScheme) tryApply(ctx context.Context, live, obj client.Object, patch client.Patch, options client.PatchOptions) error {
	options.DryRun = nil
	return errors.Join(c.store.Add(live), c.Patch(ctx, obj, patch, &options))
}
