package helm

import (
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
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
