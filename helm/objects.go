package helm

import (
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
)

const (
	// releaseAnnotation has the release's namespace and name. It tells lookup which objects are the chart's own.
	releaseAnnotation = "helm.espalier.dev/release"
	// markAnnotation says whose the objects are that we write by ourselves: hooks, and the release's Secret.
	markAnnotation = "helm.espalier.dev/owner"
	// recordAnnotation is on every object that a built-in kind owns.
	recordAnnotation = "espalier.dev/owner"
)

// newObjects returns the part that has the objects of the templates.
func (r *release[P]) newObjects() *dependent.Manifests[P] {
	objects := &dependent.Manifests[P]{
		Desired: func(s *dependent.Scope, _ P) ([]client.Object, error) {
			if r.desired == nil {
				return r.objects.Current(s), nil
			}
			return r.desired, nil
		},
		Ready: r.chart.Ready,
		Adopt: func(_ P, live client.Object) bool {
			return r.chart.Adopt && r.isHelms(live) || r.hasOurMark(live) // a hook may become a plain object
		},
	}
	if r.chart.Retain != nil { // with any Retain no object has an owner reference, by which an orphaning could be told later
		objects.Retain = r.chart.retains
	}
	return objects
}

func (c *Chart[P]) retains(primary P, obj client.Object) bool {
	if c.Retain == nil {
		return dependent.DefaultRetain(obj)
	}
	return isKept(obj) || c.Retain(primary, obj)
}

func (r *release[P]) retains(obj client.Object) (bool, error) {
	return dependent.Call(r.s, "Retain", func() (bool, error) { return r.chart.retains(r.primary, obj), nil })
}

func isKept(obj client.Object) bool {
	return strings.EqualFold(strings.TrimSpace(obj.GetAnnotations()["helm.sh/resource-policy"]), "keep")
}

// marked puts the release's name on the objects.
func (r *release[P]) marked(objects []*unstructured.Unstructured) []client.Object {
	out := make([]client.Object, len(objects))
	for i, obj := range objects {
		annotate(obj, releaseAnnotation, r.key.String())
		out[i] = obj
	}
	return out
}

func (r *release[P]) write(desired []client.Object) error {
	r.desired = append([]client.Object{}, desired...)
	return r.provide(r.objects.Converge(r.s, r.primary))
}

func (r *release[P]) inspectObjects() error { return r.provide(r.objects.Inspect(r.s, r.primary)) }

func (r *release[P]) provide(verdict error) error {
	if r.objects.Written(r.s) {
		dependent.Provide(r.s, r.objects.Current(r.s))
	}
	return verdict
}
