package cluster

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"github.com/espalier/espalier/internal/stamp"
)

// These checks come before an informer is asked for, because one that cannot sync keeps every
// controller of the manager from starting.

// request begins a request under the kind's group and version.
func (s *watchedStore) request() *rest.Request {
	root := "/apis"
	if s.kind.GVK.Group == "" {
		root = "/api"
	}
	// Before client-go 0.37, the discovery client's own methods take no context.
	return s.cluster.discovery.RESTClient().Get().AbsPath(root, s.kind.GVK.GroupVersion().String())
}

// discover asks the API server itself: a REST mapper remembers kinds that have gone.
func (s *watchedStore) discover(ctx context.Context) (*resource, error) {
	var served metav1.APIResourceList
	err := s.request().Do(ctx).Into(&served)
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

// mayWatch says why the operator may not list and watch all the scopes, if it may not.
func (s *watchedStore) mayWatch(ctx context.Context, r *resource, scopes ...scope) error {
	if len(scopes) > 1 && s.mayWatch(ctx, r, scope{}) == nil {
		return nil
	}
	for _, in := range scopes {
		for _, verb := range []string{"list", "watch"} {
			asked := &authorizationv1.ResourceAttributes{
				Verb: verb, Group: s.kind.GVK.Group, Resource: r.name, Namespace: in.namespace, Name: in.requires("metadata.name"),
			}
			review, err := s.cluster.access.Create(ctx, &authorizationv1.SelfSubjectAccessReview{
				Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: asked},
			}, metav1.CreateOptions{})
			if err != nil {
				return fmt.Errorf("checking access to %s: %w", r.name, err)
			}
			if !review.Status.Allowed {
				where := "in all namespaces"
				if in.namespace != "" {
					where = "in namespace " + in.namespace
				} else if !r.namespaced {
					where = "in the cluster"
				}
				return apierrors.NewForbidden(schema.GroupResource{Group: asked.Group, Resource: r.name}, asked.Name,
					fmt.Errorf("the operator cannot %s %s %s; grant it in its RBAC rules", verb, r.name, where))
			}
		}
	}
	return nil
}

// tryList says why the API server cannot list the kind, if it says so soon. It asks the server's
// watch cache for nothing. That answers 429 until it has filled, which takes it a moment after the
// first request for a kind, and for ever while an object cannot be converted.
func (s *watchedStore) tryList(ctx context.Context, r *resource, in scope) (failure error) {
	_ = wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, 3*time.Second, true, func(ctx context.Context) (bool, error) {
		list := s.request().NamespaceIfScoped(in.namespace, in.namespace != "").Resource(r.name).MaxRetries(0).
			Param("resourceVersion", "0").Param("labelSelector", stamp.WorkflowLabel+",!"+stamp.WorkflowLabel)
		if in.fields != nil {
			list.Param("fieldSelector", in.fields.String())
		}
		err := list.Do(ctx).Error()
		if refusal, is := errors.AsType[*apierrors.StatusError](err); is && refusal.Status().Code >= http.StatusTooManyRequests {
			failure = s.unlisted(err)
		} else if ctx.Err() == nil {
			failure = nil
		}
		return !apierrors.IsTooManyRequests(err), nil
	})
	return failure
}

func (s *watchedStore) unlisted(cause error) error {
	return fmt.Errorf("%s of %s is %w: it cannot be listed: %s", s.kind.GVK.Kind, s.kind.GVK.GroupVersion(), ErrUnavailable, cause.Error())
}
