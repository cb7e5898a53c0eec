package cli

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/spf13/cobra"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/manifest"
	"github.com/espalier/espalier/workflow"
)

// role is a Role or a ClusterRole.
type role struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        metav1.ObjectMeta       `json:"metadata"`
	Rules           []rbacv1.PolicyRule     `json:"rules"`
	AggregationRule *rbacv1.AggregationRule `json:"aggregationRule,omitempty"`
}

const namespacedRole, clusterRole = "Role", "ClusterRole"

func newRole(kind, namespace, name string, rules []rbacv1.PolicyRule) role {
	return role{
		TypeMeta: metav1.TypeMeta{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: kind},
		Metadata: metav1.ObjectMeta{Namespace: namespace, Name: name}, Rules: rules,
	}
}

// leaderElection is what a manager needs in the namespace of its Lease.
var leaderElection = []rbacv1.PolicyRule{
	{APIGroups: []string{""}, Resources: []string{"events"}, Verbs: []string{"create", "patch"}},
	{APIGroups: []string{"coordination.k8s.io"}, Resources: []string{"leases"}, Verbs: []string{"create", "get", "update"}},
}

func (o *operator[P]) rbac() *cobra.Command {
	command := &cobra.Command{
		Use:   "rbac [-f SAMPLE] [--check -f FILE]",
		Short: "Print the least role that the workflow needs, or check a shipped one",
		Args:  arguments(0, 0, "only flags; files go after -f"),
	}
	where := targetFlags(command, "For an operator that serves only this namespace: a Role in place of a ClusterRole")
	files, output := fileFlag(command, "The roles to check, any CRDs, and sample primaries for a Manifests"), formatFlag(command, "yaml", "json")
	flags := command.Flags()
	name := flags.String("name", "", "The role's name, in place of the workflow's; with --check, the start of the names to count")
	elect := flags.Bool("leader-election", false, "Add a Role for leader election")
	rollout := flags.Bool("rollout", false, "Add the right to patch the primaries, for an operator that has a Rollout")
	shards := flags.Bool("shards", false, "Add the right to patch the primaries, for an operator that uses workflow.Shard")
	check := flags.Bool("check", false, "Compare with the roles in -f; exit with 1 if they lack a rule")
	discover := flags.Bool("discover", false, "Ask the cluster for the kinds' plurals and scopes")
	command.RunE = func(command *cobra.Command, _ []string) error {
		if *check && len(*files) == 0 {
			return errors.New("--check needs the roles: -f FILE")
		}
		documents, err := manifest.Read(*files, command.InOrStdin())
		if err != nil {
			return err
		}
		if !*check && slices.ContainsFunc(documents, isRole) {
			return errors.New("-f has roles; add --check to compare with them")
		}
		known, err := readDefinitions(o.scheme, o.crds, documents)
		if err != nil {
			return err
		}
		mapper := &recorder{RESTMapper: known}
		if *discover {
			c, err := o.connect(where)
			if err != nil {
				return err
			}
			mapper.RESTMapper = c.RESTMapper()
		}
		var options []workflow.SetupOption
		if *rollout || *shards { // both store an entry on the primary, and need nothing else for it
			options = append(options, workflow.Rollout(workflow.RolloutOptions[P]{AtOnce: 1}))
		}
		samples, given, err := o.samples(command, known, documents)
		if err != nil {
			return err
		}
		rules, err := o.w.RulesFor(command.Context(), o.scheme, mapper, samples, given, options...)
		if err != nil {
			return err
		}
		slices.SortFunc(mapper.asked, func(a, b *meta.RESTMapping) int { return cmp.Compare(a.Resource.String(), b.Resource.String()) })
		for _, m := range mapper.asked {
			if kind := m.GroupVersionKind.GroupKind(); !*discover && known.guesses(kind) {
				warn(command, "There is no CRD for %s, so it is taken to be the namespaced %q; give the CRD with -f, or pass --discover.", kind, m.Resource.Resource)
			}
		}

		roles := rolesFor(cmp.Or(*name, o.w.Name()), where.namespace, rules, mapper.clusterScoped(known))
		if *elect {
			roles = append(roles, newRole(namespacedRole, where.namespace, roles[0].Metadata.Name+"-leader-election", leaderElection))
		}
		if *check {
			return checkRoles(command, roles, documents, *files, *name, output)
		}
		var objects []any
		for _, r := range roles {
			objects = append(objects, r)
		}
		return output.writeObjects(command.OutOrStdout(), objects)
	}
	return command
}

// samples returns the primaries among the documents, and the objects that they may refer to. It adds the CRDs that they render to those known.
func (o *operator[P]) samples(command *cobra.Command, known *definitions, documents []*manifest.Document) (samples []P, given []client.Object, _ error) {
	ctx, documents := command.Context(), slices.DeleteFunc(slices.Clone(documents), isRole)
	if !slices.ContainsFunc(o.w.Graph(), func(v workflow.Vertex) bool { return v.AnyKinds }) {
		return nil, nil, nil
	}
	in, err := sortDocuments(o.kind, known, documents)
	if err == nil {
		err = in.admit(ctx, "")
	}
	if err != nil {
		return nil, nil, err
	}
	for _, d := range in.primaries {
		sample, err := typed(o.w.NewPrimary(), d.Unstructured)
		if err != nil {
			return nil, nil, d.Wrap(err)
		}
		own := in.givenTo(d, "")
		rendering, err := o.w.Render(ctx, o.scheme, known, sample, own...)
		if err == nil {
			err = known.crds.Add(rendering.Objects)
		}
		if err != nil {
			return nil, nil, d.Wrap(err)
		}
		for _, missing := range rendering.Missing {
			if missing.State != workflow.Failed {
				warn(command, "%s: %s cannot be rendered, so any kinds that only a sample can tell are left out.", d, missing.Name)
			}
		}
		samples, given = append(samples, sample), append(given, own...)
	}
	return samples, given, nil
}

// recorder is a REST mapper that remembers its answers.
type recorder struct {
	meta.RESTMapper
	mu    sync.Mutex // a rendering asks from several goroutines
	asked []*meta.RESTMapping
}

func (r *recorder) RESTMapping(kind schema.GroupKind, versions ...string) (*meta.RESTMapping, error) {
	mapping, err := r.RESTMapper.RESTMapping(kind, versions...)
	r.mu.Lock()
	defer r.mu.Unlock()
	if err == nil && !slices.ContainsFunc(r.asked, func(m *meta.RESTMapping) bool { return m.Resource == mapping.Resource }) {
		r.asked = append(r.asked, mapping)
	}
	return mapping, err
}

// clusterScoped returns the resources that a Role cannot grant: of the graph's kinds, and
// of the scheme's, which a dependent's own Rules may name.
func (r *recorder) clusterScoped(known *definitions) map[schema.GroupResource]bool {
	scoped := map[schema.GroupResource]bool{}
	for gvk := range known.scheme.AllKnownTypes() {
		mapping, _ := known.RESTMapping(gvk.GroupKind(), gvk.Version)
		scoped[mapping.Resource.GroupResource()] = !isNamespaced(mapping)
	}
	for kind, crd := range known.crds {
		scoped[schema.GroupResource{Group: kind.Group, Resource: crd.Spec.Names.Plural}] = !known.crds.Namespaced(kind)
	}
	scoped[schema.GroupResource{Resource: "namespaces"}] = false // a Role can grant get on its own
	for _, mapping := range r.asked {
		scoped[mapping.Resource.GroupResource()] = !isNamespaced(mapping)
	}
	return scoped
}

// rolesFor returns a ClusterRole or, for a namespace, a Role and a ClusterRole for what is outside it.
func rolesFor(name, namespace string, rules []rbacv1.PolicyRule, clusterScoped map[schema.GroupResource]bool) []role {
	if namespace == "" {
		return []role{newRole(clusterRole, "", name, rules)}
	}
	var inside, outside []rbacv1.PolicyRule
	for _, rule := range rules {
		in, out := rule, rule
		in.Resources, out.Resources = nil, nil
		for _, resource := range rule.Resources {
			whole, _, _ := strings.Cut(resource, "/")
			if slices.ContainsFunc(rule.APIGroups, func(group string) bool { return clusterScoped[schema.GroupResource{Group: group, Resource: whole}] }) {
				out.Resources = append(out.Resources, resource)
			} else {
				in.Resources = append(in.Resources, resource)
			}
		}
		if len(in.Resources) > 0 {
			inside = append(inside, in)
		}
		if len(out.Resources)+len(out.NonResourceURLs) > 0 {
			outside = append(outside, out)
		}
	}
	roles := []role{newRole(namespacedRole, namespace, name, inside)}
	if outside != nil {
		roles = append(roles, newRole(clusterRole, "", name, outside))
	}
	return roles
}
