package cluster

import (
	"context"
	"errors"
	"net/http"
	"net/url"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/stamp"
)

// Through returns a cluster that watches nothing. The mode says what the client does with writes.
func Through(c client.Client, mode Mode) Cluster { return direct{c, mode, &serverCache{}} }

type direct struct {
	client client.Client
	mode   Mode
	server *serverCache
}

func (d direct) Mode() Mode            { return d.mode }
func (d direct) Client() client.Client { return d.client }
func (d direct) Shard() string         { return "" }
func (d direct) Live() client.Reader   { return d.client }

func (d direct) Server(fresh bool) (Server, error) {
	return d.server.get(kinds.DiscoveryOf(d.client), fresh)
}

func (d direct) Add(kind Kind) Store {
	return &directStore{store{kind: kind, via: d, index: newOwnedIndex(kind.Locate, nil)}}
}

// directStore lists the primary's objects for each pass.
type directStore struct{ store }

func (s *directStore) Sync(ctx context.Context, primary stamp.Primary) error {
	namespaced, err := s.via.Client().IsObjectNamespaced(s.kind.Prototype)
	if meta.IsNoMatchError(err) { // if the kind is not served, reading it says so
		namespaced = kinds.UsuallyNamespaced(s.kind.GVK.GroupKind())
	} else if err != nil {
		return err
	}
	s.resource.Store(&resource{namespaced: namespaced})
	objects, err := s.listOwned(ctx, primary, nil)
	if err == nil {
		s.index.replace(primary.Key(), objects)
	}
	return err
}

func (s *directStore) Load(context.Context, stamp.Primary) error { return nil } // Sync has listed them

func (s *directStore) Forget(primary client.ObjectKey) { s.index.forget(primary) }

// HasStatus has no discovery to go by, so it asks for the status of obj.
func (s *directStore) HasStatus(ctx context.Context, obj client.Object) (bool, error) {
	if s.via.Mode() == Offline {
		return false, nil
	}
	err := s.via.Client().SubResource("status").Get(ctx, obj.DeepCopyObject().(client.Object), s.New())
	refusal, refused := errors.AsType[*apierrors.StatusError](err)
	if _, lost := errors.AsType[*url.Error](err); lost || refused && refusal.Status().Code >= http.StatusTooManyRequests {
		return false, err
	}
	return err == nil, nil // a client that may not ask, or a fake one that cannot, will never know better
}

func (s *directStore) Get(ctx context.Context, key client.ObjectKey, _ bool) (client.Object, error) {
	return s.Read(ctx, key)
}

func (s *directStore) Unstripped(_ context.Context, obj client.Object) (client.Object, error) {
	return obj, nil
}

func (s *directStore) Follow(Slot, ...Target) {}

func (s *directStore) Selector(string) string { return "" }

func (s *directStore) Select(ctx context.Context, _ Slot, targets ...Target) (objects []client.Object, _ error) {
	for _, target := range targets {
		found, err := s.selectFrom(ctx, s.via.Live(), target)
		if err != nil {
			return nil, err
		}
		objects = append(objects, found...)
	}
	return objects, nil
}
