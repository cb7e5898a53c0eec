package controller

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/version"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/examples/opensearch/api/v1alpha1"
)

// noVersion is lower than any that a node has.
const noVersion = "0.0.0"

func parseVersion(text string) *version.Version {
	v, _ := version.ParseGeneric(text)
	return cmp.Or(v, version.MajorMinor(0, 0))
}

func compareVersions(a, b string) int {
	x, y := parseVersion(a), parseVersion(b)
	return cmp.Or(cmp.Compare(x.Major(), y.Major()), cmp.Compare(x.Minor(), y.Minor()), cmp.Compare(x.Patch(), y.Patch()))
}

func versionOf(pod *corev1.Pod) string { return pod.Labels[versionLabel] }

// oldest returns the lowest version of any pod, or else that of the spec.
func oldest(pods []*corev1.Pod, search *v1alpha1.OpenSearch) string {
	if len(pods) == 0 {
		return search.Spec.Version
	}
	return versionOf(slices.MinFunc(pods, func(a, b *corev1.Pod) int { return compareVersions(versionOf(a), versionOf(b)) }))
}

// highestJoined is the key of Upgrade.Joined, which therefore only rises. A version
// whose node never joined is not among those seen, so a mistyped one can be reverted.
func (g *graph) highestJoined(s *dependent.Scope, search *v1alpha1.OpenSearch) (string, error) {
	recorded, err := g.Upgrade.Joined.Progress(search)
	seen := append([]string{noVersion, recorded.Started}, g.Health.Get(s).allVersions()...)
	for _, pod := range g.Pods.Get(s) {
		if isKnownToServe(pod) {
			seen = append(seen, versionOf(pod))
		}
	}
	return slices.MaxFunc(seen, compareVersions), err
}

// checkVersion returns a terminal error if the cluster cannot move to the spec's version.
func (g *graph) checkVersion(search *v1alpha1.OpenSearch, joined dependent.Progress) error {
	if compareVersions(joined.Completed, noVersion) == 0 {
		return nil
	}
	restarted, err := g.Upgrade.Restart.Progress(search)
	if err != nil {
		return err
	}
	lowest, _, _ := strings.Cut(cmp.Or(restarted.Completed, joined.Completed), "/")
	if err := refusal(lowest, joined.Completed, search.Spec.Version); err != nil {
		return reconcile.TerminalError(fmt.Errorf("version %s is refused: %w", search.Spec.Version, err))
	}
	return nil
}

// refusal says why nodes of versions from lowest to highest cannot move to the wanted one, if so.
func refusal(lowest, highest, wanted string) error {
	switch from, to := parseVersion(lowest), parseVersion(wanted); {
	case compareVersions(wanted, highest) < 0:
		return fmt.Errorf("a node has joined with %s, and OpenSearch cannot be downgraded", highest)
	case to.Major() > from.Major()+1:
		return fmt.Errorf("from %s it skips a major version", lowest)
	case to.Major() == 3 && from.LessThan(version.MajorMinor(2, 19)):
		return fmt.Errorf("from %s, upgrade to 2.19 first", lowest)
	}
	return nil
}
