package workflow

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/engine"
	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/preview"
	"github.com/espalier/espalier/internal/report"
)

// RulesFor is [Workflow.Rules] for a workflow that is set up with these options, of which only a [Rollout] adds any.
//
// Only a primary can tell the kinds of a Manifests. So it renders each sample, as [Workflow.Render] does with the given
// objects; both may be nil. It adds the rights over every kind that a Manifests has returned or a dependent has
// read, and those that its roles and bindings grant, since nobody may grant more than they have.
//
// The samples must between them switch on all that users can. It is an error if none shows the objects of
// some Manifests, unless that needs a cluster to be rendered and has Rules of its own. Only those then count.
func (w *Workflow[P]) RulesFor(ctx context.Context, scheme *runtime.Scheme, mapper meta.RESTMapper, samples []P, given []client.Object, options ...SetupOption) ([]rbacv1.PolicyRule, error) {
	found := sampled{shown: map[int]bool{}, unshown: map[int]string{}, plurals: map[schema.GroupKind]string{}}
	for _, sample := range samples {
		p, err := w.render(ctx, scheme, mapper, sample, given)
		if err != nil {
			return nil, err
		}
		found.read = append(found.read, p.Objects.KindsRead()...)
		var objects []*unstructured.Unstructured
		for node, o := range p.Engine.Outcomes() {
			switch declared := p.Engine.Declared(node); {
			case w.graph.Nodes[declared].Mixed == nil:
			case o.State == report.Failed:
				return nil, w.named(fmt.Errorf("for the sample %s, %s failed: %s", sample.GetName(), o.Name, preview.SecretsOf(sample, o.Desired).Hide(o.Reason)))
			case o.Desired != nil:
				found.shown[declared], objects = true, append(objects, o.Desired...)
			case o.State == report.Waiting:
				found.unshown[declared] = o.Reason
			}
		}
		if err := found.add(sample, objects); err != nil {
			return nil, w.named(err)
		}
	}
	return w.rulesOf(scheme, mapper, found, options)
}

// sampled is what the samples have shown of the Manifests.
type sampled struct {
	shown       map[int]bool   // by declared node
	unshown     map[int]string // why a sample did not
	owned, read []schema.GroupVersionKind
	plurals     map[schema.GroupKind]string // from their own CRDs
	granted     []rbacv1.PolicyRule
}

// add takes in the objects of one sample.
func (s *sampled) add(sample client.Object, objects []*unstructured.Unstructured) error {
	for _, obj := range objects {
		gvk := obj.GroupVersionKind()
		if !slices.Contains(s.owned, gvk) {
			s.owned = append(s.owned, gvk)
		}
		if gvk.GroupKind() == kinds.Definition {
			s.plurals[kinds.DefinedBy(obj.Object)], _, _ = unstructured.NestedString(obj.Object, "spec", "names", "plural")
		} else if gvk.Group == rbacv1.GroupName {
			if err := s.addGranted(sample, obj, objects); err != nil {
				return fmt.Errorf("%s: %w", kinds.Describe(gvk.Kind, client.ObjectKeyFromObject(obj)), err)
			}
		}
	}
	return nil
}

// addGranted adds what it takes to write a role or a binding.
func (s *sampled) addGranted(sample client.Object, obj *unstructured.Unstructured, all []*unstructured.Unstructured) error {
	var stated struct {
		Rules           []rbacv1.PolicyRule     `json:"rules"`
		AggregationRule *rbacv1.AggregationRule `json:"aggregationRule"`
		RoleRef         rbacv1.RoleRef          `json:"roleRef"`
	}
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, &stated); err != nil {
		return err
	}
	onRoles := func(verb, kind, name string) rbacv1.PolicyRule {
		return rbacv1.PolicyRule{APIGroups: []string{rbacv1.GroupName}, Resources: []string{strings.ToLower(kind) + "s"}, Verbs: []string{verb}, ResourceNames: []string{name}}
	}
	rules, ref := stated.Rules, stated.RoleRef
	if stated.AggregationRule != nil {
		rules = append(rules, onRoles("escalate", obj.GetKind(), obj.GetName()))
	}
	if ref.Name != "" && !slices.ContainsFunc(all, func(role *unstructured.Unstructured) bool {
		return role.GetKind() == ref.Kind && role.GetName() == ref.Name && role.Object["aggregationRule"] == nil
	}) {
		rules = append(rules, onRoles("bind", ref.Kind, ref.Name))
	}
	for _, rule := range rules {
		// Another primary's objects would have other names.
		if slices.ContainsFunc(rule.ResourceNames, func(name string) bool { return strings.Contains(name, sample.GetName()) }) {
			rule.ResourceNames = nil
		}
		s.granted = append(s.granted, rule)
	}
	return nil
}

// unsampled says which Manifests have kinds that nothing has told.
func (w *Workflow[P]) unsampled(s sampled) error {
	var errs []error
	for i := range w.graph.Nodes {
		switch n := &w.graph.Nodes[i]; {
		case n.Mixed == nil || n.Role != engine.Dependent || s.shown[i] || s.unshown[i] != "" && w.rules[n.Name] != nil:
		case s.unshown[i] != "":
			errs = append(errs, fmt.Errorf("%s cannot be rendered without a cluster (%s); give the objects that it needs, or declare its Rules", n.Name, s.unshown[i]))
		default:
			errs = append(errs, fmt.Errorf("only a primary can tell the kinds of %s; give a sample that has it, to RulesFor or after -f", n.Name))
		}
	}
	return errors.Join(errs...)
}
