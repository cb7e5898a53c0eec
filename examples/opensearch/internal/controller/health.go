package controller

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/examples/opensearch/api/v1alpha1"
	"github.com/espalier/espalier/examples/opensearch/internal/admin"
)

// health is empty while the cluster does not answer, has no manager, or is still starting.
type health struct {
	color    string
	versions map[string]string // of the nodes that have joined, by name
}

func (h health) allVersions() []string { return slices.Collect(maps.Values(h.versions)) }

// hasJoined goes by the cluster's list of nodes where the pod's probe cannot tell.
func (h health) hasJoined(pod *corev1.Pod) bool {
	return isKnownToServe(pod) || isReady(pod) && h.versions[pod.Name] != ""
}

func (g *graph) health(s *dependent.Scope, search *v1alpha1.OpenSearch) (health, error) {
	api, err := g.reach(s, search)
	if err != nil {
		return health{}, err
	}
	answer, err := api.Health(s.Context())
	if err != nil {
		return health{}, g.wait(s, "%v", err)
	}
	versions, err := api.Versions(s.Context())
	if err != nil {
		return health{}, g.wait(s, "%v", err)
	}
	if s.RecheckAfter(15 * g.options.Poll); answer.Moving() {
		s.RecheckAfter(g.options.Poll)
	}
	found := health{color: answer.Status, versions: versions}
	for _, pod := range g.Pods.Get(s) {
		if isReady(pod) && !found.hasJoined(pod) {
			return found, g.wait(s, "%s has not joined the cluster", pod.Name)
		}
	}
	if answer.Status == "red" {
		return found, dependent.Wait("health is red")
	}
	return found, nil
}

// reach is connect, unless it is plain that nobody would answer.
func (g *graph) reach(s *dependent.Scope, search *v1alpha1.OpenSearch) (*admin.Client, error) {
	if !slices.ContainsFunc(g.Pods.Get(s), isReady) {
		return nil, dependent.Wait("no node is ready")
	}
	return g.connect(s, search)
}

// state takes a fresh look for an operation, which must never act on an old one.
func (g *graph) state(s *dependent.Scope, search *v1alpha1.OpenSearch) (*admin.Client, *admin.State, error) {
	api, err := g.reach(s, search)
	if err != nil {
		return nil, nil, err
	}
	state, err := api.State(s.Context())
	if err != nil {
		return nil, nil, g.wait(s, "%v", err)
	}
	return api, state, nil
}

// settled returns nil if the cluster is as healthy as it can get. That need not be
// green: a replica has no place on a lone node, nor on one older than its primary's.
func (g *graph) settled(s *dependent.Scope, state *admin.State) error {
	switch allocation := state.Settings[admin.Allocation]; {
	case state.Status == "red":
		return g.wait(s, "health is red")
	case allocation != "" && allocation != "all":
		return g.wait(s, "%s is %s", admin.Allocation, allocation)
	case state.Moving():
		return g.wait(s, "shards are recovering or moving")
	}
	return nil
}

// wait is for what OpenSearch is about to do, of which no event will tell.
func (g *graph) wait(s *dependent.Scope, format string, args ...any) error {
	s.RecheckAfter(g.options.Poll)
	return dependent.Wait(format, args...)
}

// waitAfter is wait for the effect of a request, unless that has failed.
func (g *graph) waitAfter(s *dependent.Scope, err error, format string, args ...any) error {
	if err != nil {
		return err
	}
	return g.wait(s, format, args...)
}
