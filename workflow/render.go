package workflow

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/cluster"
	"github.com/espalier/espalier/internal/pass"
	"github.com/espalier/espalier/internal/preview"
	"github.com/espalier/espalier/internal/report"
)

// Rendering is what [Workflow.Render] could and could not compute.
type Rendering struct {
	// Objects are the desired objects, in the order of their dependents and without
	// Espalier's own marks. Secrets have their values. Those of a Patch have only its fields.
	Objects []*unstructured.Unstructured
	// Missing has the outcome of each dependent whose objects could not be computed.
	Missing []Outcome
}

// Render computes the primary's desired objects with no cluster, as if everything
// were ready, nothing held and no Task done. Get gives an ancestor as it is desired,
// without what a server would add. References are looked for among the given objects.
// The primary is taken as it is; cli.Load gives one with its CRD's defaults.
//
// The mapper gives the scope of custom kinds. It may be nil, for namespaced ones.
func (w *Workflow[P]) Render(ctx context.Context, scheme *runtime.Scheme, mapper meta.RESTMapper, primary P, given ...client.Object) (Rendering, error) {
	p, err := w.render(ctx, scheme, mapper, primary, given)
	if err != nil {
		return Rendering{}, err
	}
	var rendering Rendering
	for node, o := range p.Engine.Outcomes() {
		n := &w.graph.Nodes[p.Engine.Declared(node)]
		owns := n.Mixed != nil || slices.ContainsFunc(n.Parts, func(part pass.Part) bool { return part.Owns || part.Patches })
		rendering.Objects = append(rendering.Objects, o.Desired...)
		if o.Desired == nil && (owns && o.State == report.Waiting || o.State == report.Failed) {
			rendering.Missing = append(rendering.Missing, outcomeOf(o))
		}
	}
	return rendering, nil
}

func (w *Workflow[P]) render(ctx context.Context, scheme *runtime.Scheme, mapper meta.RESTMapper, primary P, given []client.Object) (*pass.Pass, error) {
	if mapper == nil {
		mapper = meta.NewDefaultRESTMapper(nil)
	}
	c, err := preview.Offline(scheme, mapper, given)
	if err != nil {
		return nil, w.named(err)
	}
	r, err := w.through(cluster.Through(c, cluster.Offline), nil)
	if err != nil {
		return nil, err
	}
	return r.preview(ctx, primary)
}
