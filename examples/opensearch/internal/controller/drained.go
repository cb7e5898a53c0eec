package controller

import (
	appsv1 "k8s.io/api/apps/v1"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/examples/opensearch/api/v1alpha1"
)

// drained is the leaf of a pool. When that has left the spec, it keeps the pool's objects until Scaling
// has taken the last node. A BeforeRemove would do that too, but every StatefulSet would then lose
// its owner reference, and no resource could be deleted without the operator.
type drained struct{ nodes *object[*appsv1.StatefulSet] }

func (d *drained) Declare(site *dependent.Site) (dependent.Declaration[*v1alpha1.OpenSearch], error) {
	return dependent.Declaration[*v1alpha1.OpenSearch]{}, dependent.DeclareTraits(site, dependent.Traits[*v1alpha1.OpenSearch]{Self: d})
}

func (d *drained) Converge(*dependent.Scope, *v1alpha1.OpenSearch) error { return nil }

func (d *drained) Inspect(*dependent.Scope, *v1alpha1.OpenSearch) error { return nil }

func (d *drained) Remove(s *dependent.Scope, _ *v1alpha1.OpenSearch) error {
	if s.Deleting() {
		return nil
	}
	set, exists := d.nodes.Lookup(s)
	if !exists || *set.Spec.Replicas == 0 && set.Status.Replicas == 0 {
		return nil
	}
	// Until its turn it holds up no other pool, whose upgrade its shards may need.
	if err := s.Admit(dependent.Delete, nil); err != nil {
		return err
	}
	return dependent.Wait("nodes that have yet to be drained: %d", max(*set.Spec.Replicas, set.Status.Replicas))
}
