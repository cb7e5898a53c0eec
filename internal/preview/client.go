// Package preview gives a pass a client that changes nothing, yet shows it the
// effects of its own writes. Afterwards the client can tell what it has seen.
package preview

import (
	"context"
	"fmt"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/content"
	"github.com/espalier/espalier/internal/kinds"
)

// Client answers reads of an object as if the writes to it had been made.
type Client struct {
	client.Client
	dryRuns   bool // if false, no write reaches the server
	discovery discovery.DiscoveryInterface

	mu      sync.Mutex
	objects map[objectID]history
}

// history is what is known of one object. Its versions are never changed.
type history struct {
	live    *unstructured.Unstructured // as it was last read; nil if it was not found
	written bool
	planned *unstructured.Unstructured // once written; nil if it would be gone
	applied *unstructured.Unstructured // the body of the last apply, also of a refused one
	// successor is what would be created in place of an object that is applied and then deleted.
	successor *unstructured.Unstructured
	// diverged is true if a write has changed content, so that the server's object is no guide.
	diverged bool
}

type objectID struct {
	kind schema.GroupKind
	key  client.ObjectKey
}

func idOf(obj *unstructured.Unstructured) objectID {
	return objectID{obj.GroupVersionKind().GroupKind(), client.ObjectKeyFromObject(obj)}
}

// DryRun returns a client that sends every write as a dry run.
func DryRun(c client.Client) *Client {
	dry := ReadOnly(c)
	dry.dryRuns = true
	return dry
}

// ReadOnly returns a client that sends no write at all, and takes each to succeed.
func ReadOnly(c client.Client) *Client {
	return &Client{Client: client.NewDryRunClient(c), discovery: kinds.DiscoveryOf(c), objects: map[objectID]history{}}
}

// Discovery returns that of the client behind this one, or nil.
func (c *Client) Discovery() discovery.DiscoveryInterface { return c.discovery }

func (c *Client) history(id objectID) history {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.objects[id]
}

func (c *Client) record(id objectID, change func(*history)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	h := c.objects[id]
	change(&h)
	c.objects[id] = h
}

// Get implements client.Reader.
func (c *Client) Get(ctx context.Context, key client.ObjectKey, obj client.Object, options ...client.GetOption) error {
	gvk, err := c.GroupVersionKindFor(obj)
	if err != nil {
		return err
	}
	switch h := c.history(objectID{gvk.GroupKind(), key}); {
	case h.written && h.planned == nil:
		return notFound(gvk, key)
	case h.written:
		return fill(obj, h.planned)
	}
	if err := c.Client.Get(ctx, key, obj, options...); err != nil {
		return err
	}
	return c.saw(obj)
}

// List implements client.Reader. It gives the server's objects: a pass lists what it
// owns before it writes.
func (c *Client) List(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
	if err := c.Client.List(ctx, list, options...); err != nil {
		return err
	}
	return meta.EachListItem(list, func(item runtime.Object) error { return c.saw(item.(client.Object)) })
}

func (c *Client) saw(obj client.Object) error {
	live, err := toUnstructured(c, obj)
	if err == nil {
		c.record(idOf(live), func(h *history) { h.live = live })
	}
	return err
}

// Live returns the objects that were read, as the server has them.
func (c *Client) Live() (objects []*unstructured.Unstructured) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, h := range c.objects {
		if h.live != nil {
			objects = append(objects, h.live)
		}
	}
	return objects
}

// Secrets returns the values of the Secrets that were read or written for the primary.
func (c *Client) Secrets(primary client.Object) Secrets {
	var objects []*unstructured.Unstructured
	if u, err := toUnstructured(c, primary); err == nil {
		objects = append(objects, u)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, h := range c.objects {
		objects = append(objects, h.live, h.applied, h.planned)
	}
	return SecretsOf(primary, objects)
}

func notFound(gvk schema.GroupVersionKind, key client.ObjectKey) error {
	return apierrors.NewNotFound(schema.GroupResource{Group: gvk.Group, Resource: gvk.Kind}, key.Name)
}

func toUnstructured(c client.Client, obj client.Object) (*unstructured.Unstructured, error) {
	gvk, err := c.GroupVersionKindFor(obj)
	if err != nil {
		return nil, err
	}
	fields, err := content.Unstructured(obj.DeepCopyObject().(client.Object))
	if err != nil {
		return nil, fmt.Errorf("encoding %s: %w", kinds.Describe(gvk.Kind, client.ObjectKeyFromObject(obj)), err)
	}
	u := &unstructured.Unstructured{Object: fields}
	u.SetGroupVersionKind(gvk)
	return u, nil
}

// fill sets obj, which may be an object or a list, to a copy of from.
func fill(obj runtime.Object, from runtime.Unstructured) error {
	content := runtime.DeepCopyJSON(from.UnstructuredContent())
	if u, is := obj.(runtime.Unstructured); is {
		u.SetUnstructuredContent(content)
		return nil
	}
	return runtime.DefaultUnstructuredConverter.FromUnstructured(content, obj)
}
