package helm

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/helm/internal/chart"
)

// createCRDs creates what is missing of crds/, and waits until it is served. All releases share those
// objects, so none owns, changes or deletes them. A dry run returns the missing ones, for the plan to show.
func (r *release[P]) createCRDs(crds []*unstructured.Unstructured) (missing []*unstructured.Unstructured, _ error) {
	var errs []error
	for _, crd := range crds {
		id := idOf(crd)
		live, err := r.watch(id)
		if err == nil && live == nil {
			live, err = r.read(id)
		}
		switch {
		case err != nil:
		case live == nil && r.s.DryRun():
			missing = append(missing, crd)
			continue
		case live == nil:
			live = crd.DeepCopy()
			err = r.act(dependent.Create, id.String(), func(ctx context.Context, c client.Client) error { return c.Create(ctx, live, fieldOwner) })
		}
		if err == nil && id.is(crdKind) && condition(live, "Established") == nil {
			err = r.s.NoPoll(dependent.Wait("%s is not established yet", id))
		}
		errs = append(errs, err)
	}
	return missing, dependent.Join(errs...)
}

// definition is what a CRD defines.
type definition struct {
	kind       schema.GroupKind
	namespaced bool
	apis       []string // as in .Capabilities.APIVersions
}

func definitionOf(obj *unstructured.Unstructured) (d definition, isCRD bool) {
	if !idOf(obj).is(crdKind) {
		return d, false
	}
	d.kind = schema.GroupKind{Group: textAt(obj.Object, "spec", "group"), Kind: textAt(obj.Object, "spec", "names", "kind")}
	d.namespaced = textAt(obj.Object, "spec", "scope") != "Cluster"
	for _, version := range mapsAt(obj.Object, "spec", "versions") {
		if api := d.kind.Group + "/" + textAt(version, "name"); version["served"] == true {
			d.apis = append(d.apis, api, api+"/"+d.kind.Kind)
		}
	}
	return d, true
}

// unservedAPIs returns what the CRDs of crds/, or else those of the templates, would add to a server's APIs.
func unservedAPIs(rendered *chart.Output, served []string, inFolder bool) (apis []string) {
	if rendered == nil || len(served) == 0 { // there is no server
		return nil
	}
	for _, obj := range rendered.Objects {
		if d, is := definitionOf(obj.Unstructured); is && obj.CRD == inFolder {
			apis = append(apis, slices.DeleteFunc(d.apis, func(api string) bool { return slices.Contains(served, api) || slices.Contains(apis, api) })...)
		}
	}
	return apis
}
