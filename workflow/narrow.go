package workflow

import (
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/narrow"
	"github.com/espalier/espalier/internal/stamp"
)

// AnyWorkflow is a [Workflow] for any type of primary.
type AnyWorkflow interface {
	cachedKinds() (primary client.Object, owned []client.Object)
	hasMixed() bool
}

func (w *Workflow[P]) cachedKinds() (primary client.Object, owned []client.Object) {
	for _, part := range w.ownedParts() {
		if part.Source == nil {
			owned = append(owned, part.Prototype)
		}
	}
	return w.primary, owned
}

// Narrow returns options for a manager whose cache holds, of the kinds that the
// workflows own, only objects that a workflow has written. Memory then follows what
// the operator manages, and not the size of the cluster.
//
// This holds for the whole manager: its client no longer sees other objects of those
// kinds, and its API reader still does. A Ref to such a kind gets a watch of its own.
// The kinds of the primaries are never narrowed, so pass all the manager's workflows.
// The other kinds of a Manifests go in a narrowed cache of their own, and stay whole for the client.
func Narrow(options manager.Options, workflows ...AnyWorkflow) manager.Options {
	newCache := options.NewCache
	if newCache == nil {
		newCache = cache.New
	}
	options.NewCache = func(config *rest.Config, o cache.Options) (cache.Cache, error) {
		labelled, err := labels.NewRequirement(stamp.WorkflowLabel, selection.Exists, nil)
		if err != nil {
			return nil, err
		}
		c := &narrow.Cache{Transform: o.DefaultTransform}
		if slices.ContainsFunc(workflows, AnyWorkflow.hasMixed) {
			late := o
			if err := narrow.RequireOfAll(&late, *labelled); err != nil {
				return nil, err
			}
			if c.Late, err = newCache(config, late); err != nil {
				return nil, err
			}
		}
		if c.Kinds, err = narrowOwned(&o, workflows, labelled); err != nil {
			return nil, err
		}
		c.Cache, err = newCache(config, o)
		return c, err
	}
	return options
}

// narrowOwned returns the kinds that it has narrowed. One that is not served yet stays whole.
func narrowOwned(o *cache.Options, workflows []AnyWorkflow, labelled *labels.Requirement) (narrowed []schema.GroupVersionKind, _ error) {
	var allOwned []client.Object
	primaries := map[schema.GroupKind]bool{}
	for _, w := range workflows {
		primary, owned := w.cachedKinds()
		gvk, _ := kinds.Resolve(primary, o.Scheme) // SetupWithManager reports an error better
		primaries[gvk.GroupKind()], allOwned = true, append(allOwned, owned...)
	}
	for _, owned := range allOwned {
		gvk, err := kinds.Resolve(owned, o.Scheme)
		if err != nil || primaries[gvk.GroupKind()] || slices.Contains(narrowed, gvk) {
			continue
		}
		if err := narrow.Require(o, owned, *labelled); err == nil {
			narrowed = append(narrowed, gvk)
		} else if !meta.IsNoMatchError(err) {
			return nil, err
		}
	}
	return narrowed, nil
}
