package workflow

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/espalier/espalier/internal/lean"
	"github.com/espalier/espalier/internal/narrow"
)

// Lean returns options for a manager whose cache keeps the kinds that the workflows own compressed. With a
// Manifests among them, that is every kind. The kinds of the primaries never are, so pass all the manager's workflows.
//
// Nothing is dropped: functions, and the manager's client, handlers and indexes, see the same objects as without it.
// But each such look unpacks an object anew, and a List unpacks all that are in its namespace, whatever their labels.
// A pass in which nothing has changed unpacks none. It may be combined with [Narrow] or [Shard], in any order.
func Lean(options manager.Options, workflows ...AnyWorkflow) manager.Options {
	return narrow.WrapNewCache(options, func(config *rest.Config, o cache.Options, newCache cache.NewCacheFunc) (cache.Cache, error) {
		primaries, owned := kindsOf(o.Scheme, workflows)
		all := slices.ContainsFunc(workflows, AnyWorkflow.hasMixed)
		lean.Pack(&o, func(kind schema.GroupKind) bool {
			return !primaries[kind] && (all || slices.ContainsFunc(owned, func(one ownedKind) bool { return one.gvk.GroupKind() == kind }))
		})
		return newCache(config, o)
	})
}
