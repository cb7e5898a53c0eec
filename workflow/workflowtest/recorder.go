package workflowtest

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/engine"
	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/member"
	"github.com/espalier/espalier/internal/stamp"
)

// recorder notes the writes that a pass makes, and fails those it is told to.
type recorder struct {
	client.Client
	primary  objectID
	anyKinds map[string]bool // by dependent, as in its Vertex

	mu sync.Mutex
	sent
	failures map[string]error    // by write
	injected map[string]bool     // the failures that happened
	written  map[objectID]string // over all passes, with the dependent whose function wrote it, if one did
}

// sent is the writes of one pass.
type sent struct {
	writes    []string            // to anything but the primary
	by        map[string][]string // the dependents that made each
	toPrimary int                 // the number of writes to it
}

type objectID struct {
	kind schema.GroupVersionKind
	key  client.ObjectKey
}

func (id objectID) empty() *unstructured.Unstructured {
	u := &unstructured.Unstructured{}
	u.SetGroupVersionKind(id.kind)
	u.SetNamespace(id.key.Namespace)
	u.SetName(id.key.Name)
	return u
}

func (r *recorder) Patch(ctx context.Context, obj client.Object, patch client.Patch, options ...client.PatchOption) error {
	write := func() error { return r.Client.Patch(ctx, obj, patch, options...) }
	if len(new(client.PatchOptions).ApplyOptions(options).DryRun) > 0 {
		return write()
	}
	return r.record(ctx, "update", obj, write)
}

// Create notes what a kind with a Manifests creates beside that, such as a chart's hooks. A pass's own
// creates are part of an apply, and users' tests rely on it that those of any other function are not listed.
func (r *recorder) Create(ctx context.Context, obj client.Object, options ...client.CreateOption) error {
	write := func() error { return r.Client.Create(ctx, obj, options...) }
	if len(new(client.CreateOptions).ApplyOptions(options).DryRun) > 0 || !r.anyKinds[member.Declared(engine.Caller(ctx))] {
		return write()
	}
	return r.record(ctx, "create", obj, write)
}

func (r *recorder) Delete(ctx context.Context, obj client.Object, options ...client.DeleteOption) error {
	return r.record(ctx, "delete", obj, func() error { return r.Client.Delete(ctx, obj, options...) })
}

// Discovery passes on that of the test's client, for a dependent that asks for the server's version.
func (r *recorder) Discovery() discovery.DiscoveryInterface { return kinds.DiscoveryOf(r.Client) }

func (r *recorder) Status() client.SubResourceWriter { return statusRecorder{r.Client.Status(), r} }

type statusRecorder struct {
	client.SubResourceWriter
	recorder *recorder
}

func (s statusRecorder) Update(ctx context.Context, obj client.Object, options ...client.SubResourceUpdateOption) error {
	return s.recorder.record(ctx, "update", obj, func() error { return s.SubResourceWriter.Update(ctx, obj, options...) })
}

func (r *recorder) record(ctx context.Context, verb string, obj client.Object, write func() error) error {
	kind, err := r.GroupVersionKindFor(obj)
	if err != nil {
		return err
	}
	id := objectID{kind, client.ObjectKeyFromObject(obj)}
	if verb == "update" && apierrors.IsNotFound(r.Get(ctx, id.key, id.empty())) {
		verb = "create"
	}
	if err := r.failure(r.describe(verb, id)); err != nil {
		return err
	}
	if err := write(); err != nil {
		return err
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	text := r.describe(verb, id)
	if caller := engine.Caller(ctx); caller != "" {
		r.by[text] = append(r.by[text], caller)
	} else if record, ours := stamp.Read(obj, kind.Kind); ours {
		r.by[text] = append(r.by[text], record.Dependent)
	}
	switch {
	case id == r.primary:
		r.toPrimary++
	case verb == "update" && (slices.Contains(r.writes, text) || slices.Contains(r.writes, r.describe("create", id))):
		// How many requests one change takes depends on the server.
	default:
		r.writes, r.written[id] = append(r.writes, text), engine.Caller(ctx)
	}
	return nil
}

func (r *recorder) describe(verb string, id objectID) string {
	name := id.key.Name
	if id.key.Namespace != "" && id.key.Namespace != r.primary.key.Namespace {
		name = id.key.String()
	}
	return fmt.Sprintf("%s %s %s", verb, id.kind.Kind, name)
}

func (r *recorder) failure(write string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.failures[write] != nil {
		r.injected[write] = true
	}
	return r.failures[write]
}

// take returns what has been noted since the last call, and the failures that never happened.
func (r *recorder) take() (s sent, unused []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s, unused = r.sent, slices.DeleteFunc(slices.Sorted(maps.Keys(r.failures)), func(write string) bool { return r.injected[write] })
	r.sent, r.failures, r.injected = sent{by: map[string][]string{}}, map[string]error{}, map[string]bool{}
	return s, unused
}
