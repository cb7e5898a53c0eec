// Package helm has [Chart], a kind of dependent that installs a Helm chart and keeps it as rendered.
//
// It renders with Helm's own engine, and writes as [dependent.Manifests] does. So it sends nothing
// while nothing changes, repairs drift, and can wait for other dependents. See docs/helm.md.
package helm

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/helm/internal/chart"
)

// Chart is one release of a Helm chart for each primary. It is ready when its
// hooks have run and all its objects are ready.
//
// It stores its progress on the primary under its name, so a struct field must state that in a name
// tag. What the chart generates, such as passwords, is in the Secret espalier.helm.<release>.
type Chart[P client.Object] struct {
	// Source has Chart.yaml at its root, and any subcharts in charts/. It is required, and is read by Build.
	Source fs.FS
	// Values returns what overrides the chart's values.yaml. It may be nil.
	//
	// Values that come from a primary are its user's text. Through tpl, or a value such as
	// extraObjects, they can make a chart write anything that the operator may. Set Check.
	Values func(*dependent.Scope, P) (map[string]any, error)
	// Release returns the release's namespace and name. Where one is empty, or Release is nil, it is the
	// primary's. It must not change while the release exists.
	Release func(P) client.ObjectKey
	// Check is asked about every rendered object, those of hooks and crds/ too, and must not change it. If it
	// returns an error for one, nothing is written. The namespace is filled in, and is empty for a cluster-scoped kind.
	Check func(P, *unstructured.Unstructured) error
	// AllowLookup lets the template function lookup read outside the release's namespace. The key has no
	// namespace for a cluster-scoped kind or for all namespaces, and no name for a list.
	AllowLookup func(P, schema.GroupKind, client.ObjectKey) bool
	// When and Hold are as in [dependent.Object]. Switching a chart off uninstalls it, with its delete hooks.
	When func(P) (bool, error)
	Hold func(P) (bool, error)
	// Ready judges each object, in place of [dependent.DefaultReady]. It is not asked about hooks.
	Ready func(*dependent.Scope, P, client.Object) error
	// Retain says which objects are never deleted, in place of [dependent.DefaultRetain].
	// An object with the annotation helm.sh/resource-policy: keep is retained whatever it says.
	Retain func(P, client.Object) bool
	// Adopt takes over a release of this name that helm has installed, or what helm uninstall has kept of one.
	Adopt bool
	dependent.Options

	renderer *renderer // set when it is added
}

// Get returns the live objects of an ancestor, without those of hooks and crds/. Each has the
// scheme's Go type, or is unstructured. It fails the caller if the chart is switched off.
func (c *Chart[P]) Get(s *dependent.Scope) []client.Object {
	return dependent.Required[[]client.Object, P](s, c)
}

// Lookup is Get for a chart that may be switched off.
func (c *Chart[P]) Lookup(s *dependent.Scope) ([]client.Object, bool) {
	return dependent.Provided[[]client.Object, P](s, c)
}

// ownRules are for the release's Secret, Helm's own, and the claims that decide whether ours stays.
var ownRules = []rbacv1.PolicyRule{
	{APIGroups: []string{""}, Resources: []string{"secrets"}, Verbs: []string{"get", "list", "watch", "create", "patch", "delete"}},
	{APIGroups: []string{""}, Resources: []string{"persistentvolumeclaims"}, Verbs: []string{"list"}},
}

// Declare implements [dependent.Dependent].
func (c *Chart[P]) Declare(site *dependent.Site) (dependent.Declaration[P], error) {
	declaration := dependent.Declaration[P]{When: c.When, Hold: c.Hold, Options: c.Options}
	declaration.Rules = slices.Concat(c.Rules, ownRules)
	return declaration, errors.Join(c.load(), dependent.DeclareTraits(site, dependent.Traits[P]{
		Self: c, Stateful: true, Finalizes: true,
		Parts: []dependent.Dependent[P]{(&release[P]{chart: c}).newObjects()},
		Exists: func(s *dependent.Scope, _ P) (bool, error) {
			stored, err := dependent.LoadState[state, P](s, c)
			return len(stored.Value.IDs) > 0, err
		},
	}))
}

func (c *Chart[P]) load() error {
	if c.Source == nil {
		return errors.New("has no Source")
	}
	if c.renderer == nil {
		loaded, err := chart.Load(c.Source)
		if err != nil {
			return fmt.Errorf("has a Source that cannot be loaded: %w", err)
		}
		c.renderer = newRenderer(loaded)
	}
	return nil
}

// Converge implements [dependent.Dependent].
func (c *Chart[P]) Converge(s *dependent.Scope, primary P) error {
	r, err := c.open(s, primary)
	if err != nil {
		return err
	}
	return r.converge()
}

// Inspect implements [dependent.Dependent].
func (c *Chart[P]) Inspect(s *dependent.Scope, primary P) error {
	r, err := c.open(s, primary)
	if err != nil {
		return err
	}
	return r.inspect()
}

// Remove implements [dependent.Dependent].
func (c *Chart[P]) Remove(s *dependent.Scope, primary P) error {
	r, err := c.open(s, primary)
	if err != nil {
		return err
	}
	return r.remove()
}
