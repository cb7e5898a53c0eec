package tracing

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/discovery"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/cluster"

	"github.com/espalier/espalier/internal/kinds"
)

// Cluster returns c with clients that make a span for each request of a pass.
func (t *Tracer) Cluster(c cluster.Cluster) cluster.Cluster {
	if t == nil {
		return c
	}
	writer := c.GetClient()
	return tracedCluster{c, &tracedClient{writer, writer}, &tracedClient{writer, c.GetAPIReader()}}
}

// Client is [Tracer.Cluster] for one client.
func (t *Tracer) Client(c client.Client) client.Client {
	if t == nil {
		return c
	}
	return &tracedClient{c, c}
}

type tracedCluster struct {
	cluster.Cluster
	client, live *tracedClient
}

func (c tracedCluster) GetClient() client.Client    { return c.client }
func (c tracedCluster) GetAPIReader() client.Reader { return c.live }

type tracedClient struct {
	client.Client
	reader client.Reader
}

// request is what a span says of one.
type request struct {
	verb, kind, subresource string
	key                     client.ObjectKey
}

// send has the server's reason in the span, and never its message, which may quote a Secret.
func (r request) send(ctx context.Context, do func(context.Context) error) error {
	parent, _ := ctx.Value(spanKey{}).(*Span)
	if parent == nil || parent.pass.root.isOver() {
		return do(ctx)
	}
	name := r.verb + " " + r.kind
	if r.subresource != "" {
		name += "/" + r.subresource
	}
	ctx, span := parent.pass.tracer.tracer.Start(ctx, name, trace.WithSpanKind(trace.SpanKindClient), trace.WithAttributes(
		attribute.String("espalier.object.namespace", r.key.Namespace), attribute.String("espalier.object.name", r.key.Name)))
	defer span.End()
	err := do(ctx)
	if refusal, refused := errors.AsType[*apierrors.StatusError](err); refused {
		span.SetAttributes(attribute.Int("http.response.status_code", int(refusal.Status().Code)))
	}
	if err != nil && (r.verb != "get" || !apierrors.IsNotFound(err)) {
		span.SetStatus(codes.Error, reasonOf(err))
	}
	return err
}

func reasonOf(err error) string {
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return "Timeout"
	case errors.Is(err, context.Canceled):
		return "Canceled"
	}
	return cmp.Or(string(apierrors.ReasonForError(err)), "Unknown")
}

func (c *tracedClient) kindOf(obj runtime.Object) string {
	gvk, _ := c.GroupVersionKindFor(obj) // the request fails with the same error
	return gvk.Kind
}

func (c *tracedClient) about(verb string, obj client.Object, subresource string) request {
	return request{verb, c.kindOf(obj), subresource, client.ObjectKeyFromObject(obj)}
}

func aboutApply(config runtime.ApplyConfiguration, subresource string) request {
	r := request{verb: "apply", subresource: subresource}
	switch obj := config.(type) {
	case client.Object:
		r.kind, r.key = obj.GetObjectKind().GroupVersionKind().Kind, client.ObjectKeyFromObject(obj)
	case interface {
		GetKind() *string
		GetNamespace() *string
		GetName() *string
	}:
		r.kind, r.key.Namespace, r.key.Name = ptr.Deref(obj.GetKind(), ""), ptr.Deref(obj.GetNamespace(), ""), ptr.Deref(obj.GetName(), "")
	}
	return r
}

func verbOf(patch client.Patch) string {
	if patch.Type() == types.ApplyPatchType {
		return "apply"
	}
	return "patch"
}

// Discovery hands on the discovery client that the wrapped one may bring along.
func (c *tracedClient) Discovery() discovery.DiscoveryInterface { return kinds.DiscoveryOf(c.Client) }

func (c *tracedClient) Get(ctx context.Context, key client.ObjectKey, obj client.Object, options ...client.GetOption) error {
	r := request{verb: "get", kind: c.kindOf(obj), key: key}
	return r.send(ctx, func(ctx context.Context) error { return c.reader.Get(ctx, key, obj, options...) })
}

func (c *tracedClient) List(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
	r := request{verb: "list", kind: strings.TrimSuffix(c.kindOf(list), "List")}
	r.key.Namespace = new(client.ListOptions).ApplyOptions(options).Namespace
	return r.send(ctx, func(ctx context.Context) error { return c.reader.List(ctx, list, options...) })
}

func (c *tracedClient) Create(ctx context.Context, obj client.Object, options ...client.CreateOption) error {
	return c.about("create", obj, "").send(ctx, func(ctx context.Context) error { return c.Client.Create(ctx, obj, options...) })
}

func (c *tracedClient) Update(ctx context.Context, obj client.Object, options ...client.UpdateOption) error {
	return c.about("update", obj, "").send(ctx, func(ctx context.Context) error { return c.Client.Update(ctx, obj, options...) })
}

func (c *tracedClient) Patch(ctx context.Context, obj client.Object, patch client.Patch, options ...client.PatchOption) error {
	return c.about(verbOf(patch), obj, "").send(ctx, func(ctx context.Context) error { return c.Client.Patch(ctx, obj, patch, options...) })
}

func (c *tracedClient) Apply(ctx context.Context, obj runtime.ApplyConfiguration, options ...client.ApplyOption) error {
	return aboutApply(obj, "").send(ctx, func(ctx context.Context) error { return c.Client.Apply(ctx, obj, options...) })
}

func (c *tracedClient) Delete(ctx context.Context, obj client.Object, options ...client.DeleteOption) error {
	return c.about("delete", obj, "").send(ctx, func(ctx context.Context) error { return c.Client.Delete(ctx, obj, options...) })
}

func (c *tracedClient) DeleteAllOf(ctx context.Context, obj client.Object, options ...client.DeleteAllOfOption) error {
	r := request{verb: "deletecollection", kind: c.kindOf(obj)}
	r.key.Namespace = new(client.DeleteAllOfOptions).ApplyOptions(options).Namespace
	return r.send(ctx, func(ctx context.Context) error { return c.Client.DeleteAllOf(ctx, obj, options...) })
}

func (c *tracedClient) Status() client.SubResourceWriter {
	return tracedWriter{c.Client.Status(), c, "status"}
}

func (c *tracedClient) SubResource(name string) client.SubResourceClient {
	inner := c.Client.SubResource(name)
	return tracedSubresource{tracedWriter{inner, c, name}, inner}
}

type tracedWriter struct {
	client.SubResourceWriter
	of   *tracedClient
	name string
}

func (w tracedWriter) Create(ctx context.Context, obj, body client.Object, options ...client.SubResourceCreateOption) error {
	return w.of.about("create", obj, w.name).send(ctx, func(ctx context.Context) error { return w.SubResourceWriter.Create(ctx, obj, body, options...) })
}

func (w tracedWriter) Update(ctx context.Context, obj client.Object, options ...client.SubResourceUpdateOption) error {
	return w.of.about("update", obj, w.name).send(ctx, func(ctx context.Context) error { return w.SubResourceWriter.Update(ctx, obj, options...) })
}

func (w tracedWriter) Patch(ctx context.Context, obj client.Object, patch client.Patch, options ...client.SubResourcePatchOption) error {
	return w.of.about(verbOf(patch), obj, w.name).send(ctx, func(ctx context.Context) error { return w.SubResourceWriter.Patch(ctx, obj, patch, options...) })
}

func (w tracedWriter) Apply(ctx context.Context, obj runtime.ApplyConfiguration, options ...client.SubResourceApplyOption) error {
	return aboutApply(obj, w.name).send(ctx, func(ctx context.Context) error { return w.SubResourceWriter.Apply(ctx, obj, options...) })
}

type tracedSubresource struct {
	tracedWriter
	reader client.SubResourceReader
}

func (s tracedSubresource) Get(ctx context.Context, obj, into client.Object, options ...client.SubResourceGetOption) error {
	return s.of.about("get", obj, s.name).send(ctx, func(ctx context.Context) error { return s.reader.Get(ctx, obj, into, options...) })
}
