package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/component-helpers/auth/rbac/validation"

	"github.com/espalier/espalier/internal/manifest"
	"github.com/espalier/espalier/internal/tty"
)

// maxGrants bounds a file's combinations of group, resource, name and verb, which multiply.
const maxGrants = 100_000

func isRole(d *manifest.Document) bool {
	return d.GroupVersionKind().Group == rbacv1.GroupName && (d.GetKind() == namespacedRole || d.GetKind() == clusterRole)
}

// checkRoles compares the shipped roles, taken together, with the needed ones.
func checkRoles(command *cobra.Command, needed []role, documents []*manifest.Document, files []string, prefix string, output *format) error {
	var shipped []role
	var grants int
	for _, d := range documents {
		if !isRole(d) || !strings.HasPrefix(d.GetName(), prefix) {
			continue
		}
		var r role
		if err := d.Into(&r); err != nil {
			return err
		}
		for _, rule := range r.Rules {
			size := float64(len(rule.APIGroups))*float64(len(rule.Resources))*float64(max(1, len(rule.ResourceNames))) + float64(len(rule.NonResourceURLs))
			if grants += int(min(size*float64(len(rule.Verbs)), maxGrants+1)); grants > maxGrants {
				return d.Wrap(fmt.Errorf("the roles have more than %d combinations of group, resource, name and verb", maxGrants))
			}
		}
		if r.AggregationRule != nil {
			warn(command, "%s: %s gathers rules from other roles, which count only if they are given too.", d.File, d)
		}
		shipped = append(shipped, r)
	}
	if shipped == nil {
		return noneFound(strings.TrimSpace("Role or ClusterRole "+prefix), files, documents)
	}

	missing, surplus := []rbacv1.PolicyRule{}, []rbacv1.PolicyRule{}
	for _, need := range needed {
		_, lacks := validation.Covers(rulesOf(shipped, func(have role) bool { return have.reaches(need) }), need.Rules)
		missing = append(missing, lacks...)
	}
	for _, have := range shipped {
		_, extra := validation.Covers(rulesOf(needed, have.reaches), have.Rules)
		surplus = append(surplus, extra...)
	}
	missing, surplus = byResource(missing), byResource(surplus)
	if len(missing) > 0 && needed[0].Kind == clusterRole && !slices.ContainsFunc(shipped, func(r role) bool { return r.Kind == clusterRole }) {
		warn(command, "A Role covers one namespace; pass -n if the operator serves only that.")
	}

	if command.Flags().Changed("output") {
		if err := output.write(command.OutOrStdout(), map[string]any{"missing": missing, "surplus": surplus}); err != nil {
			return err
		}
	} else {
		newPrinter(command.OutOrStdout()).comparison(missing, surplus)
	}
	if len(missing) > 0 {
		return errDiffers
	}
	return nil
}

// reaches reports whether r's rules hold wherever the needed role's must.
func (r role) reaches(need role) bool {
	here, there := r.Metadata.Namespace, need.Metadata.Namespace
	return r.Kind == clusterRole || need.Kind == namespacedRole && (here == there || here == "" || there == "")
}

func rulesOf(roles []role, counts func(role) bool) (rules []rbacv1.PolicyRule) {
	for _, r := range roles {
		if counts(r) {
			rules = append(rules, r.Rules...)
		}
	}
	return rules
}

// byResource joins rules of one verb each that differ only in that.
func byResource(rules []rbacv1.PolicyRule) []rbacv1.PolicyRule {
	joined, at := []rbacv1.PolicyRule{}, map[string]int{}
	for _, rule := range rules {
		if i, seen := at[subject(rule)]; !seen {
			at[subject(rule)], joined = len(joined), append(joined, rule)
		} else if !slices.Contains(joined[i].Verbs, rule.Verbs[0]) {
			joined[i].Verbs = append(joined[i].Verbs, rule.Verbs[0])
		}
	}
	return joined
}

// subject gives a rule of one resource as "deployments.apps" or "secrets named admin".
func subject(rule rbacv1.PolicyRule) string {
	if len(rule.NonResourceURLs) > 0 {
		return rule.NonResourceURLs[0]
	}
	text := schema.GroupResource{Group: rule.APIGroups[0], Resource: rule.Resources[0]}.String()
	if len(rule.ResourceNames) > 0 {
		text += " named " + rule.ResourceNames[0]
	}
	return text
}

func (p printer) comparison(missing, surplus []rbacv1.PolicyRule) {
	for _, rule := range missing {
		p.line(tty.Red, "missing: %s on %s", strings.Join(rule.Verbs, ", "), subject(rule))
	}
	for _, rule := range surplus {
		p.line(tty.Yellow, "surplus: %s on %s", strings.Join(rule.Verbs, ", "), subject(rule))
	}
	if len(missing) == 0 {
		p.line(tty.Green, "No rule is missing.")
	}
}
