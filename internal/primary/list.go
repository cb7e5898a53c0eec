package primary

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/kinds"
)

const pageSize = 500

// List visits all primaries, as the API server has them. An operator with no ClusterRole lists these namespaces.
func (k *Kind) List(ctx context.Context, namespaces []string, visit func(client.Object)) error {
	err := k.listIn(ctx, "", visit)
	if apierrors.IsForbidden(err) {
		for _, namespace := range namespaces {
			if err = k.listIn(ctx, namespace, visit); err != nil {
				break
			}
		}
	}
	return err
}

func (k *Kind) listIn(ctx context.Context, namespace string, visit func(client.Object)) (err error) {
	for next := ""; ; {
		if next, err = k.list(ctx, k.Cluster.Live(), visit, client.InNamespace(namespace), client.Limit(pageSize), client.Continue(next)); next == "" {
			return err
		}
	}
}

// Cached visits the primaries in a cache. They must not be changed.
func (k *Kind) Cached(ctx context.Context, cache client.Reader, visit func(client.Object)) error {
	_, err := k.list(ctx, cache, visit, client.UnsafeDisableDeepCopy)
	return err
}

func (k *Kind) list(ctx context.Context, from client.Reader, visit func(client.Object), options ...client.ListOption) (next string, err error) {
	list, err := kinds.NewList(k.Prototype, k.GVK, k.Cluster.Client().Scheme())
	if err != nil {
		return "", err
	}
	if err := from.List(ctx, list, options...); err != nil {
		return "", fmt.Errorf("listing the primaries: %w", err)
	}
	return list.GetContinue(), meta.EachListItem(list, func(item runtime.Object) error {
		visit(item.(client.Object))
		return nil
	})
}
