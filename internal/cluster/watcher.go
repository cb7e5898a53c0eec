package cluster

import (
	"context"
	"errors"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/discovery"
	authorization "k8s.io/client-go/kubernetes/typed/authorization/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/cluster"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/espalier/espalier/internal/narrow"
)

// Wake is told that an event concerns a slot. Followed is true if the event was
// for a [Target] of the slot, and false if it was for an object that it owns.
// It must not block.
type Wake func(slot Slot, followed bool)

// Watcher is a [Cluster] on the informers of a manager's cache. It asks for none of
// them before [Watcher.Start]. While they keep up with our writes, a pass sends no request.
type Watcher struct {
	manager   cluster.Cluster
	discovery *discovery.DiscoveryClient
	access    authorization.SelfSubjectAccessReviewInterface
	wake      Wake
	server    serverCache
	started   chan struct{}
	lifetime  context.Context // set before started is closed

	mu     sync.Mutex
	stores []*watchedStore
}

// NewWatcher returns a watcher that has no store yet.
func NewWatcher(manager cluster.Cluster, wake Wake) (*Watcher, error) {
	config := rest.CopyConfig(manager.GetConfig())
	config.QPS = -1 // each kind sends one check at a time, but may have many namespaces
	bounded := *manager.GetHTTPClient()
	bounded.Timeout = requestTimeout // not all its methods take a context
	discoveryClient, err := discovery.NewDiscoveryClientForConfigAndClient(config, &bounded)
	if err != nil {
		return nil, err
	}
	authorizationClient, err := authorization.NewForConfigAndClient(config, manager.GetHTTPClient())
	if err != nil {
		return nil, err
	}
	return &Watcher{
		manager: manager, wake: wake, started: make(chan struct{}),
		discovery: discoveryClient, access: authorizationClient.SelfSubjectAccessReviews(),
	}, nil
}

// Mode implements [Cluster].
func (w *Watcher) Mode() Mode { return Watched }

// Client implements [Cluster].
func (w *Watcher) Client() client.Client { return w.manager.GetClient() }

// Live implements [Cluster].
func (w *Watcher) Live() client.Reader { return w.manager.GetAPIReader() }

// Shard implements [Cluster].
func (w *Watcher) Shard() string { return narrow.ShardOf(w.manager.GetCache()) }

// Server implements [Cluster].
func (w *Watcher) Server(fresh bool) (Server, error) { return w.server.get(w.discovery, fresh) }

// Add implements [Cluster].
func (w *Watcher) Add(kind Kind) Store {
	s := &watchedStore{store: store{kind: kind, via: w, index: newOwnedIndex(kind.Locate, w.wake)}, cluster: w, followers: newFollowers(w.wake)}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stores = append(w.stores, s)
	return s
}

// Start lets the stores watch until ctx ends. It must be called once only.
func (w *Watcher) Start(ctx context.Context) {
	w.lifetime = ctx
	close(w.started)
}

// WaitForSync gives the stores some time to fill. A kind that is slow, not served or not
// allowed is no error here: it holds up its own dependents, and not the manager.
func (w *Watcher) WaitForSync(ctx context.Context) {
	var wg sync.WaitGroup
	w.mu.Lock()
	stores := w.stores
	w.mu.Unlock()
	for _, s := range stores {
		wg.Go(func() {
			var err error
			_ = wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, 2*waitForSync, true, func(ctx context.Context) (bool, error) {
				err = s.ready(ctx)
				return !errors.Is(err, ErrFilling), nil
			})
			if err != nil {
				log.FromContext(ctx).Info("Not watching a kind yet", "kind", s.kind.GVK.GroupKind(), "reason", err.Error())
			}
		})
	}
	wg.Wait()
}

// Check says why the manager's cache cannot watch a kind, if it cannot.
func (w *Watcher) Check(ctx context.Context, gvk schema.GroupVersionKind) error {
	s := &watchedStore{store: store{kind: Kind{GVK: gvk}}, cluster: w}
	r, err := s.discover(ctx)
	if err != nil {
		return err
	}
	scopes := scopesOf(w.manager.GetCache(), gvk, r.namespaced)
	if err := s.mayWatch(ctx, r, scopes...); err != nil {
		return err
	}
	in, _ := scopeIn(scopes, "")
	return s.tryList(ctx, r, in)
}
