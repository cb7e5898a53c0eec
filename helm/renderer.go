package helm

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/utils/lru"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/helm/internal/chart"
)

// remembered bounds the memory of a renderer. The releases that are busy at one time are far fewer.
const remembered = 64

// renderer remembers the last render of a release. A Chart runs whenever one of its objects
// changes, as each pod's start makes it do, and that seldom changes what it renders.
type renderer struct {
	chart *chart.Chart
	last  *lru.Cache // of *rendering, by release
}

// rendering is an output, and the hashes of all that it came from.
type rendering struct {
	input   digest
	answers map[objectID]digest
	asked   []objectID
	output  chart.Output
}

type digest [sha256.Size]byte

func newRenderer(c *chart.Chart) *renderer { return &renderer{chart: c, last: lru.New(remembered)} }

// digestOf returns the zero digest for what is no JSON.
func digestOf(values ...any) digest {
	text, err := json.Marshal(values)
	if err != nil {
		return digest{}
	}
	return sha256.Sum256(text)
}

func digestOfInput(in chart.Input) digest {
	if len(in.Generated) == 0 {
		in.Generated = nil
	}
	return digestOf(in.Revision, in.Values, in.KubeVersion, slices.Sorted(slices.Values(in.APIs)), in.Generated)
}

// render is that of the chart, but its output is shared. It makes the same lookups either way.
func (r *renderer) render(ctx context.Context, in chart.Input) (*chart.Output, error) {
	key := client.ObjectKey{Namespace: in.Namespace, Name: in.Release}
	if last, found := r.last.Get(key); found && last.(*rendering).holdsFor(in) {
		return &last.(*rendering).output, nil
	}
	next, lookup := &rendering{answers: map[objectID]digest{}}, in.Lookup
	in.Lookup = func(apiVersion, kind, namespace, name string) ([]*unstructured.Unstructured, error) {
		found, err := lookup(apiVersion, kind, namespace, name)
		id := objectID{apiVersion, kind, namespace, name}
		next.asked, next.answers[id] = append(next.asked, id), digestOf(found)
		return found, err
	}
	out, err := r.chart.Render(ctx, in)
	if lacking := unservedAPIs(out, in.APIs, true); len(lacking) > 0 { // Helm installs crds/ first, so the templates see their APIs
		withCRDs := in
		withCRDs.APIs = slices.Concat(in.APIs, lacking)
		out, err = r.chart.Render(ctx, withCRDs)
	}
	if err != nil {
		return nil, err
	}
	in.Generated = out.Generated // as the next render will be given
	next.input, next.output = digestOfInput(in), *out
	next.output.Changed = false
	r.last.Add(key, next)
	return out, nil
}

func (last *rendering) holdsFor(in chart.Input) bool {
	if due := last.output.RenewAt; !due.IsZero() && !in.Now.Before(due) || last.input == (digest{}) || last.input != digestOfInput(in) {
		return false
	}
	for _, id := range last.asked {
		if found, err := in.Lookup(id.APIVersion, id.Kind, id.Namespace, id.Name); err != nil || digestOf(found) != last.answers[id] {
			return false
		}
	}
	return true
}

func (r *renderer) forget(release client.ObjectKey) { r.last.Remove(release) }
