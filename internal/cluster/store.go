package cluster

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/stamp"
)

// requestTimeout keeps a connection that hangs from holding a pass for ever.
const requestTimeout = 2 * time.Minute

// store is what a watched and a direct [Store] share.
type store struct {
	kind     Kind
	via      Cluster
	index    *ownedIndex
	resource atomic.Pointer[resource] // nil until the kind is known to be served
}

// resource is what discovery says of a kind.
type resource struct {
	name       string
	namespaced bool
	hasStatus  bool
}

func (s *store) GVK() schema.GroupVersionKind { return s.kind.GVK }
func (s *store) New() client.Object           { return s.kind.Prototype.DeepCopyObject().(client.Object) }
func (s *store) Namespaced() bool             { return s.resource.Load().namespaced }

func (s *store) Owned(into []client.Object, slot Slot) []client.Object {
	return s.index.owned(into, slot)
}

func (s *store) Dependents(into []string, primary client.ObjectKey, prefix string) []string {
	return s.index.dependents(into, primary, prefix)
}

func (s *store) Read(ctx context.Context, key client.ObjectKey) (client.Object, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	defer s.index.hold(key)()
	obj, err := s.get(ctx, s.via.Live(), key)
	if err == nil {
		s.index.learn(key, obj, Slot{})
	}
	return obj, err
}

func (s *store) Write(ctx context.Context, slot Slot, key client.ObjectKey, write func(context.Context) (client.Object, error)) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	defer s.index.hold(key)()
	obj, err := write(ctx)
	if obj != nil {
		s.index.learn(key, obj, slot)
	}
	if meta.IsNoMatchError(err) {
		return s.notServed()
	}
	return err
}

// listOwned lists the primary's objects from the API server. An operator that has Roles and no
// ClusterRole lists the primary's namespace, or failing that the scopes of its cache.
func (s *store) listOwned(ctx context.Context, primary stamp.Primary, scopes []scope) ([]client.Object, error) {
	if s.kind.Locate == nil {
		return nil, nil
	}
	labelled := client.MatchingLabels{stamp.PrimaryLabel: primary.Label()}
	objects, err := s.list(ctx, s.via.Live(), labelled)
	if apierrors.IsForbidden(err) && s.Namespaced() && primary.Namespace != "" {
		objects, err = s.list(ctx, s.via.Live(), labelled, client.InNamespace(primary.Namespace))
	}
	if !apierrors.IsForbidden(err) || scopes == nil {
		return objects, err
	}
	for _, in := range scopes {
		found, err := s.list(ctx, s.via.Live(), &client.ListOptions{Namespace: in.namespace, FieldSelector: in.fields}, labelled)
		if err != nil {
			return nil, err
		}
		objects = append(objects, found...)
	}
	return objects, nil
}

func (s *store) selectFrom(ctx context.Context, from client.Reader, target Target) ([]client.Object, error) {
	if target.Name != "" {
		obj, err := s.get(ctx, from, client.ObjectKey{Namespace: target.Namespace, Name: target.Name})
		if obj == nil {
			return nil, err
		}
		return []client.Object{obj}, nil
	}
	objects, err := s.list(ctx, from, client.InNamespace(target.Namespace), client.MatchingLabelsSelector{Selector: target.Selector})
	slices.SortFunc(objects, kinds.CompareObjects)
	return objects, err
}

func (s *store) get(ctx context.Context, from client.Reader, key client.ObjectKey) (client.Object, error) {
	obj := s.New()
	switch err := from.Get(ctx, key, obj, client.UnsafeDisableDeepCopy); {
	case err == nil:
		return obj, nil
	case apierrors.IsNotFound(err):
		return nil, nil
	case meta.IsNoMatchError(err):
		return nil, s.notServed()
	default:
		return nil, err
	}
}

func (s *store) list(ctx context.Context, from client.Reader, options ...client.ListOption) ([]client.Object, error) {
	list, err := kinds.NewList(s.kind.Prototype, s.kind.GVK, s.via.Client().Scheme())
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	err = from.List(ctx, list, append(options, client.UnsafeDisableDeepCopy)...)
	if meta.IsNoMatchError(err) || apierrors.IsNotFound(err) {
		return nil, s.notServed()
	} else if err != nil {
		return nil, err
	}
	var objects []client.Object
	err = meta.EachListItem(list, func(item runtime.Object) error {
		objects = append(objects, item.(client.Object))
		return nil
	})
	return objects, err
}

func (s *store) notServed() error {
	return fmt.Errorf("%s of %s is %w", s.kind.GVK.Kind, s.kind.GVK.GroupVersion(), ErrNotServed)
}
