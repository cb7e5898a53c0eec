package controller

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/examples/opensearch/api/v1alpha1"
)

// config holds an opensearch.yml for each kind of node outside spec.nodePools. One file would
// not do: the image ignores an empty variable, so only a file can say that a node has no roles.
func (g *graph) config(s *dependent.Scope, search *v1alpha1.OpenSearch) (*corev1.ConfigMap, error) {
	builtIn := slices.DeleteFunc(poolsOf(search), func(p pool) bool { return !p.component().isBuiltIn() })
	return g.configMap(s, search, configComponent, append(builtIn, pool{Name: string(coordinatingComponent)})...)
}

// poolConfig is a ConfigMap of its own, so that it changes in its pool's turn and rolls no other pods.
func (g *graph) poolConfig(s *dependent.Scope, search *v1alpha1.OpenSearch) (*corev1.ConfigMap, error) {
	p := g.Pools.Item(s)
	return g.configMap(s, search, p.component(), p)
}

func (g *graph) configMap(s *dependent.Scope, search *v1alpha1.OpenSearch, c component, readers ...pool) (_ *corev1.ConfigMap, err error) {
	var security string
	if search.Spec.Security != nil {
		if security, err = securitySettings(g.Certificate.Get(s)); err != nil {
			return nil, err
		}
	}
	files := map[string]string{}
	for _, p := range readers {
		files[configKey(p.component())] = nodeSettings(search, p) + security
	}
	return &corev1.ConfigMap{ObjectMeta: c.meta(search), Data: files}, nil
}

func configKey(nodes component) string { return string(nodes) + ".yml" }

// nodeSettings quotes every name and value, so that none is read as YAML of its own.
func nodeSettings(search *v1alpha1.OpenSearch, p pool) string {
	// With mmap, a node refuses to start unless its host has raised vm.max_map_count.
	all := settings{"node.store.allow_mmap": "false"}
	maps.Copy(all, plain(search.Spec.Settings))
	maps.Copy(all, plain(p.Settings))
	all["cluster.name"] = search.Name
	all["network.host"] = "0.0.0.0"
	all["discovery.seed_hosts"] = discoveryComponent.name(search)

	var roles []string
	for _, role := range slices.Sorted(slices.Values(p.Roles)) {
		roles = append(roles, string(role))
	}
	var text strings.Builder
	fmt.Fprintf(&text, "node.roles: [%s]\n", strings.Join(roles, ", "))
	for _, name := range slices.Sorted(maps.Keys(all)) {
		fmt.Fprintf(&text, "%q: %q\n", name, all[name]) // each of Go's escapes is also YAML's
	}
	return text.String()
}
