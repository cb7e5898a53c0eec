package workflow

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/narrow"
	"github.com/espalier/espalier/internal/stamp"
	"github.com/espalier/espalier/workflow/schedule"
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
	return narrowTo(options, "", workflows)
}

// Shard is schedule.WithShard for the workflows' primaries, and [Narrow] to the objects of just those. So
// shards divide their memory as well as their work. Use it on every shard, and let the operator patch the primaries.
//
// Each object gets a label that names its shard. A shard that sees a primary for the first time, be it new or
// moved there, lists its objects from the API server and labels them. That is no change, and needs no slot in a rollout.
func Shard(options manager.Options, shard schedule.Shard, workflows ...AnyWorkflow) (manager.Options, error) {
	var primaries []client.Object
	for _, w := range workflows {
		primary, _ := w.cachedKinds()
		primaries = append(primaries, primary)
	}
	sharded, err := schedule.WithShard(options, shard, primaries...)
	if err != nil {
		return options, err
	}
	return narrowTo(sharded, cmp.Or(shard.Name, stamp.NamelessShard), workflows), nil
}

// narrowTo narrows to a shard's objects, or with no name to those of any workflow.
func narrowTo(options manager.Options, shard string, workflows []AnyWorkflow) manager.Options {
	return narrow.WrapNewCache(options, func(config *rest.Config, o cache.Options, newCache cache.NewCacheFunc) (cache.Cache, error) {
		labelled, err := labels.NewRequirement(stamp.WorkflowLabel, selection.Exists, nil)
		if shard != "" {
			labelled, err = labels.NewRequirement(stamp.OwnerShardLabel, selection.Equals, []string{shard})
		}
		if err != nil {
			return nil, err
		}
		c := &narrow.Cache{Transform: o.DefaultTransform, Shard: shard}
		if slices.ContainsFunc(workflows, AnyWorkflow.hasMixed) {
			late := o
			if err := narrow.RequireOfAll(&late, *labelled); err != nil {
				return nil, err
			}
			if c.Late, err = newCache(config, late); err != nil {
				return nil, err
			}
		}
		_, owned := kindsOf(o.Scheme, workflows)
		for _, one := range owned {
			if err := narrow.Require(&o, one.prototype, *labelled); err == nil {
				c.Kinds = append(c.Kinds, one.gvk)
			} else if !meta.IsNoMatchError(err) { // one that is not served yet stays whole
				return nil, err
			}
		}
		c.Cache, err = newCache(config, o)
		return c, err
	})
}

type ownedKind struct {
	gvk       schema.GroupVersionKind
	prototype client.Object
}

// kindsOf returns the kinds of the workflows' primaries, and the others that they own in the manager's cache.
func kindsOf(scheme *runtime.Scheme, workflows []AnyWorkflow) (primaries map[schema.GroupKind]bool, owned []ownedKind) {
	var allOwned []client.Object
	primaries = map[schema.GroupKind]bool{}
	for _, w := range workflows {
		primary, owned := w.cachedKinds()
		gvk, _ := kinds.Resolve(primary, scheme) // SetupWithManager reports an error better
		primaries[gvk.GroupKind()], allOwned = true, append(allOwned, owned...)
	}
	for _, prototype := range allOwned {
		gvk, err := kinds.Resolve(prototype, scheme)
		if err == nil && !primaries[gvk.GroupKind()] && !slices.ContainsFunc(owned, func(other ownedKind) bool { return other.gvk == gvk }) {
			owned = append(owned, ownedKind{gvk, prototype})
		}
	}
	return primaries, owned
}
