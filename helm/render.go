package helm

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/helm/internal/chart"
)

// output is one render, with the namespaces filled in and no test hooks.
type output struct {
	objects, crds []*unstructured.Unstructured
	hooks         []hook
	files         map[*unstructured.Unstructured]string

	digest        string
	generated     chart.Generated
	generatedAnew bool // it has a value that is not stored
	renewAt       time.Time

	// These are as in the record.
	revision          int
	own               []*unstructured.Unstructured
	unserved, refused []string
}

func (out *output) all() []*unstructured.Unstructured {
	all := slices.Concat(out.crds, out.objects)
	for _, h := range out.hooks {
		all = append(all, h.Object)
	}
	return all
}

func (out *output) hooksFor(event string) []hook { return hooksFor(out.hooks, event) }

// renderAgain renders a stored revision with the values of today.
func (r *release[P]) renderAgain(stored *record) (*output, error) {
	return r.render(stored.Revision, stored.generated, &ownObjects{frozen: true, earlier: stored.Own, unserved: stored.Unserved})
}

func (r *release[P]) input(revision int, generated chart.Generated, l *lookups[P]) chart.Input {
	return chart.Input{
		Release: r.key.Name, Namespace: r.key.Namespace, Revision: revision, Upgrade: revision > 1, Values: r.values,
		KubeVersion: r.server.Version, Lookup: l.lookup, Generated: generated, Now: r.s.Now(),
		APIs: slices.DeleteFunc(slices.Clone(r.server.APIs), func(api string) bool { return slices.Contains(l.own.unserved, api) }),
	}
}

func (r *release[P]) render(revision int, generated chart.Generated, own *ownObjects) (*output, error) {
	l := &lookups[P]{release: r, own: own}
	in := r.input(revision, generated, l)
	rendered, err := dependent.Call(r.s, "Render", func() (*chart.Output, error) { return r.chart.renderer.render(r.s.Context(), in) })
	if err != nil {
		return nil, err
	}
	out := &output{
		digest: rendered.Digest, generated: rendered.Generated, generatedAnew: rendered.Changed, renewAt: rendered.RenewAt,
		revision: revision, own: l.seen, refused: l.refused, unserved: unservedAPIs(rendered, in.APIs, false),
	}
	_, err = dependent.Call(r.s, "Render", func() (any, error) { return nil, r.fill(out, rendered) }) // it may ask the server about a kind
	return out, err
}

// fill gives the output its own copies of the rendered objects.
func (r *release[P]) fill(out *output, rendered *chart.Output) error {
	out.files = map[*unstructured.Unstructured]string{}
	take := func(from chart.Object) *unstructured.Unstructured {
		obj := from.DeepCopy()
		out.files[obj] = from.File
		return obj
	}
	for _, obj := range rendered.Objects {
		if obj.CRD {
			out.crds = append(out.crds, take(obj))
		} else {
			out.objects = append(out.objects, take(obj))
		}
	}
	for _, h := range rendered.Hooks {
		if slices.ContainsFunc(h.Events, func(event string) bool { return slices.Contains(events, event) }) {
			out.hooks = append(out.hooks, hook{Object: take(h.Object), Events: h.Events, DeletePolicies: h.DeletePolicies})
		}
	}
	return r.placeAll(out.all())
}

// placeAll gives the release's namespace to the objects that need one, and none to the others.
func (r *release[P]) placeAll(objects []*unstructured.Unstructured) error {
	defined := map[schema.GroupKind]bool{}
	for _, obj := range objects {
		if crd, is := definitionOf(obj); is {
			defined[crd.kind] = crd.namespaced
		}
	}
	for _, obj := range objects {
		namespaced, known, err := r.isNamespaced(obj.GroupVersionKind())
		if err != nil {
			return err
		}
		if asDefined, has := defined[obj.GroupVersionKind().GroupKind()]; has && (!known || r.s.Offline()) {
			namespaced = asDefined
		}
		if !namespaced {
			obj.SetNamespace("")
		} else if obj.GetNamespace() == "" {
			obj.SetNamespace(r.key.Namespace)
		}
	}
	return nil
}

// isNamespaced takes a kind that is not served to be so.
func (r *release[P]) isNamespaced(kind schema.GroupVersionKind) (namespaced, known bool, _ error) {
	mapping, err := r.s.Client().RESTMapper().RESTMapping(kind.GroupKind(), kind.Version)
	if meta.IsNoMatchError(err) {
		return kind.GroupKind() != crdKind, false, nil
	} else if err != nil {
		return false, false, fmt.Errorf("asking the server about %s: %w", kind.Kind, err)
	}
	return mapping.Scope.Name() == meta.RESTScopeNameNamespace, true, nil
}

// check asks the author about each object.
func (r *release[P]) check(out *output) error {
	var errs []error
	for _, obj := range out.all() {
		err := r.checkOne(obj)
		if idOf(obj) == r.secretID() {
			err = fmt.Errorf("%s is the release's own Secret", r.secretID())
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", out.files[obj], err))
		}
	}
	return dependent.Join(errs...)
}

func (r *release[P]) checkOne(obj *unstructured.Unstructured) error {
	if r.chart.Check == nil {
		return nil
	}
	_, err := dependent.Call(r.s, "Check", func() (any, error) { return nil, r.chart.Check(r.primary, obj) })
	if err != nil {
		return fmt.Errorf("%s is refused: %w", idOf(obj), err)
	}
	return nil
}
