package workflow

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/engine"
	"github.com/espalier/espalier/internal/kinds"
	primaries "github.com/espalier/espalier/internal/primary"
)

// Rules returns the least permissions that the workflow needs under a manager, with
// those that its dependents declare. The mapper gives the kinds' resources and scopes.
//
// What the declaration does not tell must be in a dependent's Rules: patch on the primary,
// under [Shard] or for an object in another namespace; get on the kind of an owner from which
// it adopts; list on the kind of a CRD that it owns; list on pods and patch on the primary, to
// recreate a StatefulSet with a new claim template; and whatever a Role or a binding that it owns grants.
// A workflow that has a Manifests or a [Rollout] needs [Workflow.RulesFor].
func (w *Workflow[P]) Rules(scheme *runtime.Scheme, mapper meta.RESTMapper) ([]rbacv1.PolicyRule, error) {
	return w.rulesOf(scheme, mapper, sampled{}, nil)
}

func (w *Workflow[P]) rulesOf(scheme *runtime.Scheme, mapper meta.RESTMapper, found sampled, options []SetupOption) ([]rbacv1.PolicyRule, error) {
	errs := []error{w.unsampled(found)}
	locate := func(name string, prototype client.Object) (_ schema.GroupResource, namespaced bool) {
		gvk, err := kinds.Resolve(prototype, scheme)
		if plural := found.plurals[gvk.GroupKind()]; plural != "" && prototype != w.primary {
			return schema.GroupResource{Group: gvk.Group, Resource: plural}, true
		} else if err == nil {
			var mapping *meta.RESTMapping
			if mapping, err = mapper.RESTMapping(gvk.GroupKind(), gvk.Version); err == nil {
				return mapping.Resource.GroupResource(), mapping.Scope.Name() == meta.RESTScopeNameNamespace
			}
		}
		errs = append(errs, fmt.Errorf("%s: %w", name, err))
		return schema.GroupResource{}, true
	}
	needs := grants{}
	primary, primaryNamespaced := locate("the primary", w.primary)
	needs.add(primary, "", "get", "list", "watch")
	needs.add(schema.GroupResource{Group: "events.k8s.io", Resource: "events"}, "", "create", "patch")
	if gvk, _ := kinds.Resolve(w.primary, scheme); primaries.WritesStatus(w.primary, gvk) {
		needs.add(primary, "/status", "update")
	}
	if len(w.retired)+len(w.retiredNames)+len(w.previousFinalizers) > 0 || w.finalizer != nil || setupOf(options).rollout != nil {
		needs.add(primary, "", "patch") // for a slot, or a finalizer that the author has named or a retired dependent has brought
	}

	var special []rbacv1.PolicyRule
	for i := range w.graph.Nodes {
		n := &w.graph.Nodes[i]
		finalized := n.Finalizes
		for _, part := range n.Parts {
			resource, namespaced := locate(n.Name, part.Prototype)
			needs.add(resource, "", "list", "watch")
			if part.Patches {
				needs.add(resource, "", "get", "patch")
			}
			if part.Owns {
				needs.add(resource, "", "get", "delete")
			}
			if part.Owns && n.Role == engine.Dependent {
				needs.add(resource, "", "create", "patch")
				if finalized = finalized || w.orderedDeletion || n.Retain != nil || resource == definitions || primaryNamespaced && !namespaced; !finalized {
					needs.add(primary, "/finalizers", "update") // to set blockOwnerDeletion
				}
			}
		}
		if n.Mixed != nil && n.Role == engine.Dependent {
			finalized = true
			needs.add(primary, "/finalizers", "update")
		}
		if finalized || n.WritesPrimary() {
			needs.add(primary, "", "patch")
		}
		if n.Finalizes && primaryNamespaced {
			needs.add(schema.GroupResource{Resource: "namespaces"}, "", "get")
		}
		special = append(special, needs.merge(w.rules[n.Name])...)
	}
	for _, gvk := range found.owned {
		resource, _ := locate("a sample", kinds.New(gvk, scheme))
		needs.add(resource, "", "get", "list", "watch", "create", "patch", "delete")
	}
	for _, gvk := range found.read {
		resource, _ := locate("a sample", kinds.New(gvk, scheme))
		needs.add(resource, "", "get", "list", "watch")
	}
	for _, rule := range needs.merge(found.granted) {
		if !slices.ContainsFunc(special, func(other rbacv1.PolicyRule) bool { return other.String() == rule.String() }) {
			special = append(special, rule)
		}
	}
	if err := errors.Join(errs...); err != nil {
		return nil, w.named(err)
	}
	return append(needs.rules(), special...), nil
}

var definitions = schema.GroupResource{Group: kinds.Definition.Group, Resource: "customresourcedefinitions"}

// grants holds the verbs for each resource.
type grants map[schema.GroupResource][]string

func (g grants) add(resource schema.GroupResource, subresource string, verbs ...string) {
	resource.Resource += subresource
	g[resource] = slices.Compact(slices.Sorted(slices.Values(append(g[resource], verbs...))))
}

// merge adds rules, and returns those that are limited to names or URLs.
func (g grants) merge(rules []rbacv1.PolicyRule) (special []rbacv1.PolicyRule) {
	for _, rule := range rules {
		if len(rule.ResourceNames)+len(rule.NonResourceURLs) > 0 {
			special = append(special, *rule.DeepCopy())
			continue
		}
		for _, group := range rule.APIGroups {
			for _, resource := range rule.Resources {
				g.add(schema.GroupResource{Group: group, Resource: resource}, "", rule.Verbs...)
			}
		}
	}
	return special
}

// rules has one rule for the resources of a group that have the same verbs.
func (g grants) rules() (rules []rbacv1.PolicyRule) {
	for _, resource := range slices.SortedFunc(maps.Keys(g), func(a, b schema.GroupResource) int {
		return strings.Compare(a.Group+" "+a.Resource, b.Group+" "+b.Resource)
	}) {
		if i := slices.IndexFunc(rules, func(rule rbacv1.PolicyRule) bool {
			return rule.APIGroups[0] == resource.Group && slices.Equal(rule.Verbs, g[resource])
		}); i >= 0 {
			rules[i].Resources = append(rules[i].Resources, resource.Resource)
		} else {
			rules = append(rules, rbacv1.PolicyRule{APIGroups: []string{resource.Group}, Resources: []string{resource.Resource}, Verbs: g[resource]})
		}
	}
	return rules
}
