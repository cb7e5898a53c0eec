package controller

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/examples/opensearch/api/v1alpha1"
)

// dataVolume names the claim template, and so starts the name of each claim.
const dataVolume = "data"

// volumes grows the claims that exist. It waits for no pool's turn, since a full disk may be what holds a restart up.
type volumes struct {
	group
	Claims refs[*corev1.PersistentVolumeClaim]
	Grow   polled[struct{}] `dependsOn:"Claims"`
}

func (g *graph) declareVolumes() {
	v := &g.Volumes
	v.Claims.Source, v.Claims.Selector = g.Pods.Source, members
	v.Grow.Look = func(s *dependent.Scope, search *v1alpha1.OpenSearch) (struct{}, error) {
		return struct{}{}, g.eachSmallClaim(s, search, awaitGrowth)
	}
	v.Grow.Act = func(s *dependent.Scope, search *v1alpha1.OpenSearch) (struct{}, error) {
		return struct{}{}, g.eachSmallClaim(s, search, grow)
	}
	v.Grow.Rules = []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"persistentvolumeclaims"}, Verbs: []string{"patch"}}}
}

// eachSmallClaim visits the wanted nodes' claims whose volumes are smaller than the spec says. One that
// is not bound cannot grow yet, and one that was kept from a node that has gone grows when that returns.
func (g *graph) eachSmallClaim(
	s *dependent.Scope, search *v1alpha1.OpenSearch, visit func(*dependent.Scope, *corev1.PersistentVolumeClaim, resource.Quantity) error,
) error {
	var errs []error
	claims := g.Volumes.Claims.Get(s)
	for _, p := range poolsOf(search) {
		for ordinal := range p.replicas() {
			name := dataVolume + "-" + podName(p.component().name(search), ordinal)
			i := slices.IndexFunc(claims, func(claim *corev1.PersistentVolumeClaim) bool { return claim.Name == name })
			if i >= 0 && claims[i].Status.Phase == corev1.ClaimBound && claims[i].Status.Capacity.Storage().Cmp(p.Storage.Size) < 0 {
				errs = append(errs, visit(s, claims[i], p.Storage.Size))
			}
		}
	}
	return dependent.Join(errs...)
}

func grow(s *dependent.Scope, claim *corev1.PersistentVolumeClaim, size resource.Quantity) error {
	if claim.Spec.Resources.Requests.Storage().Cmp(size) >= 0 {
		return awaitGrowth(s, claim, size)
	}
	grown := claim.DeepCopy()
	grown.Spec.Resources.Requests[corev1.ResourceStorage] = size
	// Under a lock, since someone may just have asked for more.
	switch err := s.Client().Patch(s.Context(), grown, client.MergeFromWithOptions(claim, client.MergeFromWithOptimisticLock{})); {
	case apierrors.IsForbidden(err):
		return fmt.Errorf("%s cannot grow to %s, for which its StorageClass %q needs allowVolumeExpansion: %w",
			claim.Name, &size, ptr.Deref(claim.Spec.StorageClassName, ""), err)
	case err != nil && !apierrors.IsConflict(err):
		return err
	}
	return awaitGrowth(s, claim, size)
}

func awaitGrowth(_ *dependent.Scope, claim *corev1.PersistentVolumeClaim, size resource.Quantity) error {
	var causes string
	for _, c := range claim.Status.Conditions {
		if c.Status == corev1.ConditionTrue && c.Message != "" {
			causes += " (" + c.Message + ")"
		}
	}
	return dependent.Wait("%s has yet to grow from %s to %s%s", claim.Name, claim.Status.Capacity.Storage(), &size, causes)
}
