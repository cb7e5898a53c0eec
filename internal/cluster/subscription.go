package cluster

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/lean"
	"github.com/espalier/espalier/internal/narrow"
)

const (
	// The passes of all primaries share one refusal for this long.
	refusalLasts = 500 * time.Millisecond
	// A pass waits for the checks of a kind, and for a new informer, until they are this old.
	waitForSync = 5 * time.Second
)

// subscription is a store's subscription to one informer.
type subscription struct {
	cache  cache.Cache
	scopes []scope // by namespace; nil if they are not known
	// informer is nil if the operator may not have it, and reads only targets.
	informer     cache.Informer
	registration toolscache.ResourceEventHandlerRegistration
	opened       time.Time
	synced       atomic.Bool
	failure      atomic.Pointer[error] // why the informer does not sync, if that is known
	end          context.CancelFunc
}

func (sub *subscription) join(ctx context.Context, obj client.Object, handle func(old client.Object, ev event)) (err error) {
	if sub.informer, err = sub.cache.GetInformer(ctx, obj, cache.BlockUntilSynced(false)); err != nil {
		return err
	}
	sub.opened = time.Now()
	sub.registration, err = sub.informer.AddEventHandler(lean.Handler{ResourceEventHandler: toolscache.ResourceEventHandlerDetailedFuncs{
		AddFunc: func(obj any, initial bool) { handle(nil, event{obj: obj.(client.Object), initial: initial}) },
		UpdateFunc: func(old, obj any) {
			before, after := old.(client.Object), obj.(client.Object)
			handle(before, event{obj: after, restored: kinds.Newer(before.GetResourceVersion(), after.GetResourceVersion())})
		},
		DeleteFunc: func(obj any) {
			last, missed := obj.(toolscache.DeletedFinalStateUnknown)
			if missed {
				obj = last.Obj
			}
			if obj, is := obj.(client.Object); is {
				handle(nil, event{obj: obj, deleted: true, missed: missed})
			}
		},
	}})
	return err
}

// wait reports whether the store has had the informer's first list before ctx ended.
func (sub *subscription) wait(ctx context.Context) bool {
	select {
	case <-sub.registration.HasSyncedChecker().Done():
	case <-ctx.Done():
	}
	if sub.registration.HasSynced() {
		sub.synced.Store(true)
	}
	return sub.synced.Load()
}

// await gives a new subscription a moment to fill.
func (s *watchedStore) await(ctx context.Context, sub *subscription) error {
	if sub.synced.Load() || sub.informer == nil {
		return nil
	}
	ctx, cancel := context.WithDeadline(ctx, sub.opened.Add(waitForSync))
	defer cancel()
	switch synced, failure := sub.wait(ctx), sub.failure.Load(); {
	case synced:
		return nil
	case failure != nil && *failure != nil:
		return *failure
	case time.Since(sub.opened) > requestTimeout:
		return s.unlisted(errors.New("the API server has not answered"))
	}
	return s.filling()
}

func (s *watchedStore) filling() error {
	return fmt.Errorf("the cache of %s is %w", s.kind.GVK.Kind, ErrFilling)
}

// open returns the store's subscription. If there is none, one caller starts an attempt to
// get it. That runs apart from the passes, so that a kind which is slow holds up no other.
func (s *watchedStore) open(ctx context.Context) (*subscription, error) {
	if sub := s.subscription.Load(); sub != nil {
		if sub.informer == nil || !sub.informer.IsStopped() {
			return sub, nil
		}
		s.close(sub) // someone has removed it
	}
	select {
	case <-s.cluster.started:
	default:
		return nil, errors.New("the workflow's Source has not been started; pass it to the controller's WatchesRawSource")
	}

	s.mu.Lock()
	if s.attempt == nil && s.subscription.Load() == nil && time.Since(s.refusedAt) > refusalLasts {
		patience := waitForSync
		if s.refusedSlowly {
			patience = 0
		}
		attempt, done := context.WithTimeout(context.Background(), patience)
		s.attempt = attempt.Done()
		go s.subscribe(done)
	}
	attempt := s.attempt
	s.mu.Unlock()
	if attempt != nil {
		select {
		case <-attempt:
		case <-ctx.Done():
		}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	switch sub := s.subscription.Load(); {
	case sub != nil:
		return sub, nil
	case s.refusal != nil:
		return nil, s.refusal
	}
	return nil, s.filling()
}

// subscribe is one attempt to get the subscription. If it succeeds, it wakes the primaries that have had to do without the kind.
func (s *watchedStore) subscribe(done func()) {
	began := time.Now()
	ctx, end := context.WithCancel(s.cluster.lifetime)
	sub := &subscription{end: end}
	err := s.connect(ctx, sub)
	s.mu.Lock()
	s.attempt, s.refusal, s.refusedSlowly = nil, err, err != nil && time.Since(began) > time.Second
	if err == nil {
		s.subscription.Store(sub)
	} else {
		s.refusedAt = time.Now()
	}
	s.mu.Unlock()
	if done(); err != nil {
		end()
		return
	}

	s.kind.onFailure(ctx, func(err error) { go s.diagnose(ctx, sub, err) })
	if sub.informer == nil || sub.wait(ctx) {
		for primary := range s.waiting.Range {
			s.waiting.Delete(primary)
			s.cluster.wake(Slot{Primary: primary.(client.ObjectKey)}, false)
		}
	}
}

// connect checks that the kind can be watched, and then joins its informer.
func (s *watchedStore) connect(ctx context.Context, sub *subscription) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	r, err := s.discover(ctx)
	if err != nil {
		return err
	}
	s.resource.Store(r)
	if sub.cache = s.cluster.manager.GetCache(); s.kind.Source != nil {
		if sub.cache, err = s.cluster.cacheOf(s.kind.Source); err != nil {
			return err
		}
	} else if s.kind.Late {
		sub.cache = narrow.Late(sub.cache, s.kind.GVK)
	}
	sub.scopes = scopesOf(sub.cache, s.kind.GVK, r.namespaced)
	if err := s.mayWatch(ctx, r, sub.scopes...); apierrors.IsForbidden(err) && s.kind.Locate == nil {
		return nil // the role may be enough for each target
	} else if err != nil {
		return err
	}
	if !kinds.Native(s.kind.GVK.GroupKind()) {
		in, _ := scopeIn(sub.scopes, "")
		if err := s.tryList(ctx, r, in); err != nil {
			return err
		}
	}
	return sub.join(ctx, s.New(), func(old client.Object, ev event) {
		s.index.observe(ev)
		s.followers.observe(old, ev)
	})
}

// diagnose takes a failure that may be of the store's informer, or of another for the same type.
// One that came from the API server or the network is believed only after a request of our own.
func (s *watchedStore) diagnose(ctx context.Context, sub *subscription, hint error) {
	_, refused := errors.AsType[*apierrors.StatusError](hint)
	_, lost := errors.AsType[*url.Error](hint)
	switch in, _ := scopeIn(sub.scopes, ""); {
	case apierrors.IsNotFound(hint):
		_ = s.closeIfGone(ctx) // the passes that it wakes say so
	case sub.informer == nil || sub.synced.Load():
	case sub.scopes != nil && (refused || lost):
		sub.failure.Store(new(s.tryList(ctx, s.resource.Load(), in)))
	default:
		sub.failure.Store(new(s.unlisted(hint)))
	}
}

// closeIfGone ends the subscription to a kind that is no longer served, and says so.
func (s *watchedStore) closeIfGone(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	sub := s.subscription.Load()
	_, err := s.discover(ctx)
	if !errors.Is(err, ErrNotServed) {
		return nil
	}
	if sub != nil {
		s.close(sub)
	}
	return err
}

// close wakes all that relied on the subscription, whose passes then poll for the kind. It stops
// the informer unless someone else uses it, since no handler or index would move to the next one.
func (s *watchedStore) close(sub *subscription) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.subscription.CompareAndSwap(sub, nil) {
		return
	}
	if sub.end(); sub.informer != nil {
		// Neither call can fail for an informer that was once obtained.
		_ = sub.informer.RemoveEventHandler(sub.registration)
		if !sub.informer.IsStopped() && unused(sub.informer) {
			_ = sub.cache.RemoveInformer(s.cluster.lifetime, s.New())
		}
	}
	s.index.clear()
	s.followers.clear()
}
