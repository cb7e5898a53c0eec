package cluster

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/kinds"
)

const (
	// The passes of all primaries share one refusal for this long.
	refusalLasts = 500 * time.Millisecond
	// A pass waits for a new informer until it is this old.
	waitForSync = 5 * time.Second
	// An informer that may be forbidden is given up at this age, and not tried
	// again for as long, since it keeps other controllers from starting.
	giveUpSync = 30 * time.Second
)

// subscription is a store's subscription to one informer.
type subscription struct {
	cache        cache.Cache
	informer     cache.Informer
	registration toolscache.ResourceEventHandlerRegistration
	opened       time.Time
	synced       atomic.Bool
	// forbidden is set if the operator may watch some namespaces, but not all.
	// Whether that will do depends on the cache's set-up, which cannot be read.
	forbidden error
}

func subscribe(ctx context.Context, c cache.Cache, obj client.Object, handle func(old client.Object, ev event)) (*subscription, error) {
	informer, err := c.GetInformer(ctx, obj, cache.BlockUntilSynced(false))
	if err != nil {
		return nil, err
	}
	registration, err := informer.AddEventHandler(toolscache.ResourceEventHandlerDetailedFuncs{
		AddFunc: func(obj any, initial bool) { handle(nil, event{obj: obj.(client.Object), initial: initial}) },
		UpdateFunc: func(old, obj any) {
			before, after := old.(client.Object), obj.(client.Object)
			handle(before, event{obj: after, restored: kinds.Newer(before.GetResourceVersion(), after.GetResourceVersion())})
		},
		DeleteFunc: func(obj any) {
			if missed, is := obj.(toolscache.DeletedFinalStateUnknown); is {
				obj = missed.Obj
			}
			if obj, is := obj.(client.Object); is {
				handle(nil, event{obj: obj, deleted: true})
			}
		},
	})
	return &subscription{cache: c, informer: informer, registration: registration, opened: time.Now()}, err
}

// wait reports whether the store has had the informer's first list before ctx ended.
func (f *subscription) wait(ctx context.Context) bool {
	select {
	case <-f.registration.HasSyncedChecker().Done():
	case <-ctx.Done():
	}
	f.synced.Store(f.registration.HasSynced())
	return f.synced.Load()
}

// await gives a new subscription a moment to fill.
func (s *watchedStore) await(ctx context.Context, f *subscription) error {
	if f.synced.Load() {
		return nil
	}
	ctx, cancel := context.WithDeadline(ctx, f.opened.Add(waitForSync))
	defer cancel()
	switch {
	case f.wait(ctx):
		return nil
	case f.forbidden != nil:
		return f.forbidden
	}
	return fmt.Errorf("the cache of %s is %w yet", s.kind.GVK.Kind, ErrUnavailable)
}

// open returns the store's subscription. It first checks that the kind is served and
// allowed, because an informer that cannot sync stalls the whole manager.
func (s *watchedStore) open(ctx context.Context, namespace string) (*subscription, error) {
	if f := s.subscription.Load(); f != nil && !f.informer.IsStopped() {
		return f, nil
	}
	select {
	case <-s.cluster.started:
	default:
		return nil, errors.New("the workflow's Source has not been started; pass it to the controller's WatchesRawSource")
	}

	s.opening.Lock()
	defer s.opening.Unlock()
	if f := s.subscription.Load(); f != nil {
		if !f.informer.IsStopped() {
			return f, nil
		}
		s.close(ctx, f) // another workflow found the kind gone
	}
	if time.Now().Before(s.refusedTo) {
		return nil, s.refusal
	}
	f, err := s.connect(ctx, namespace)
	if err != nil {
		// A refusal of all namespaces says nothing about a primary's own.
		if namespace != "" || !apierrors.IsForbidden(err) {
			s.refusal, s.refusedTo = err, time.Now().Add(refusalLasts)
		}
		return nil, err
	}
	s.subscription.Store(f)
	if f.forbidden != nil {
		go s.giveUpIfUnsynced(f)
	}
	return f, nil
}

func (s *watchedStore) connect(ctx context.Context, namespace string) (*subscription, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	r, err := s.discover(ctx)
	if err != nil {
		return nil, err
	}
	s.resource.Store(r)

	forbidden := s.mayWatch(ctx, r, "")
	if forbidden != nil {
		if !apierrors.IsForbidden(forbidden) || !r.namespaced || namespace == "" {
			return nil, forbidden
		}
		if err := s.mayWatch(ctx, r, namespace); err != nil {
			return nil, err
		}
	}

	c := s.cluster.manager.GetCache()
	if s.kind.Source != nil {
		if c, err = s.cluster.cacheOf(s.kind.Source); err != nil {
			return nil, err
		}
	}
	f, err := subscribe(ctx, c, s.New(), func(old client.Object, ev event) {
		s.index.observe(ev)
		s.followers.observe(old, ev)
	})
	if err != nil {
		return nil, err
	}
	f.forbidden = forbidden
	return f, nil
}

// discover asks the API server itself: a REST mapper remembers kinds that have gone.
func (s *watchedStore) discover(ctx context.Context) (*resource, error) {
	// Before client-go 0.37, the discovery client's own method takes no context.
	root := "/apis"
	if s.kind.GVK.Group == "" {
		root = "/api"
	}
	var served metav1.APIResourceList
	err := s.cluster.discovery.RESTClient().Get().AbsPath(root, s.kind.GVK.GroupVersion().String()).Do(ctx).Into(&served)
	if apierrors.IsNotFound(err) {
		return nil, s.notServed()
	} else if err != nil {
		return nil, err
	}
	names := map[string]bool{}
	var found *resource
	for _, r := range served.APIResources {
		names[r.Name] = true
		if r.Kind == s.kind.GVK.Kind && (found == nil || len(r.Name) < len(found.name)) { // not a subresource
			found = &resource{name: r.Name, namespaced: r.Namespaced}
		}
	}
	if found == nil {
		return nil, s.notServed()
	}
	found.hasStatus = names[found.name+"/status"]
	return found, nil
}

func (s *watchedStore) mayWatch(ctx context.Context, r *resource, namespace string) error {
	for _, verb := range []string{"list", "watch"} {
		review, err := s.cluster.access.Create(ctx, &authorizationv1.SelfSubjectAccessReview{
			Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{
				Verb: verb, Group: s.kind.GVK.Group, Resource: r.name, Namespace: namespace,
			}},
		}, metav1.CreateOptions{})
		if err != nil {
			return fmt.Errorf("checking access to %s: %w", r.name, err)
		}
		if !review.Status.Allowed {
			where := "in all namespaces"
			if namespace != "" {
				where = "in namespace " + namespace
			} else if !r.namespaced {
				where = "in the cluster"
			}
			return apierrors.NewForbidden(schema.GroupResource{Group: s.kind.GVK.Group, Resource: r.name}, "",
				fmt.Errorf("the operator cannot %s %s %s; grant it in its RBAC rules", verb, r.name, where))
		}
	}
	return nil
}

func (s *watchedStore) giveUpIfUnsynced(f *subscription) {
	ctx, cancel := context.WithTimeout(s.cluster.lifetime, giveUpSync)
	defer cancel()
	if f.wait(ctx) {
		return
	}
	s.opening.Lock()
	defer s.opening.Unlock()
	s.close(s.cluster.lifetime, f)
	s.refusal, s.refusedTo = f.forbidden, time.Now().Add(giveUpSync)
}

// closeIfGone stops the informer of a kind that is no longer served, and says so.
func (s *watchedStore) closeIfGone(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	s.opening.Lock()
	defer s.opening.Unlock()
	_, err := s.discover(ctx)
	if !errors.Is(err, ErrNotServed) {
		return nil
	}
	if f := s.subscription.Load(); f != nil {
		s.close(ctx, f)
	}
	return err
}

func (s *watchedStore) close(ctx context.Context, f *subscription) {
	if !s.subscription.CompareAndSwap(f, nil) {
		return
	}
	// Neither call can fail for an informer that was once obtained.
	_ = f.informer.RemoveEventHandler(f.registration)
	if !f.informer.IsStopped() {
		_ = f.cache.RemoveInformer(ctx, s.New())
	}
	s.index.clear()
}
