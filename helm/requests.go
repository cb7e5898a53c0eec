package helm

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
)

// This file has the requests for what no part writes: hooks, crds/ and the release's Secret.

const fieldOwner = client.FieldOwner("espalier-helm")

// watch returns an object as the cache has it, or nil, and has the dependent run again when it changes.
func (r *release[P]) watch(id objectID) (*unstructured.Unstructured, error) {
	found, err := r.s.Read(id.gvk(), id.key())
	if err != nil || len(found) == 0 {
		return nil, err
	}
	return found[0], nil
}

// read returns an object as the API server has it, or nil.
func (r *release[P]) read(id objectID) (*unstructured.Unstructured, error) {
	return dependent.Call(r.s, "Get", func() (*unstructured.Unstructured, error) {
		live := &unstructured.Unstructured{}
		live.SetGroupVersionKind(id.gvk())
		err := r.s.Client().Get(r.s.Context(), id.key(), live)
		if apierrors.IsNotFound(err) || meta.IsNoMatchError(err) {
			return nil, nil
		} else if err != nil {
			return nil, fmt.Errorf("reading %s: %w", id, err)
		}
		return live, nil
	})
}

func (r *release[P]) list(list client.ObjectList, options ...client.ListOption) error {
	_, err := dependent.Call(r.s, "List", func() (any, error) { return nil, r.s.Client().List(r.s.Context(), list, options...) })
	return err
}

// act makes one write. A dry run goes on as if it had been made, so that a plan shows all that follows.
func (r *release[P]) act(action dependent.Action, subject string, write func(context.Context, client.Client) error) error {
	if r.s.DryRun() {
		err := r.s.Admit(action, nil)
		if err == nil {
			r.s.Record(action, subject)
		}
		return err
	}
	return r.s.Act(action, subject, func() error {
		err := write(r.s.Context(), r.s.Client())
		if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
			return dependent.Wait("%s has just changed", subject)
		} else if err != nil {
			return fmt.Errorf("%s: %w", subject, err)
		}
		return nil
	})
}

// delete deletes that very object.
func (r *release[P]) delete(live *unstructured.Unstructured, preconditions client.Preconditions) error {
	preconditions.UID = new(live.GetUID())
	return r.act(dependent.Delete, idOf(live).String(), func(ctx context.Context, c client.Client) error {
		return client.IgnoreNotFound(c.Delete(ctx, live.DeepCopy(), preconditions, client.PropagationPolicy(metav1.DeletePropagationBackground)))
	})
}

// update sends the difference between live and next, unless the object has changed. It leaves the answer in next.
func (r *release[P]) update(live, next *unstructured.Unstructured) error {
	return r.act(dependent.Update, idOf(live).String(), func(ctx context.Context, c client.Client) error {
		return c.Patch(ctx, next, client.MergeFromWithOptions(live, client.MergeFromWithOptimisticLock{}), fieldOwner)
	})
}
