package controller

import (
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/eventsource"
	"github.com/espalier/espalier/examples/opensearch/api/v1alpha1"
	"github.com/espalier/espalier/examples/opensearch/internal/admin"
)

// The members of a cluster are the nodes of its pools. Restarts, scaling and
// evictions share one rule, which is kept here: only one of them is out at a time.

func (g *graph) declareMembers() {
	ours := &eventsource.Source{Name: "members", Labels: labels.SelectorFromSet(labels.Set{managedByLabel: operatorName})}
	g.Pods.Source, g.Pods.Selector = ours, members
	g.StatefulSets.Source, g.StatefulSets.Selector = ours, members
	g.DisruptionBudget.Desired = disruptionBudget
}

func memberSelector(search *v1alpha1.OpenSearch) *metav1.LabelSelector {
	return &metav1.LabelSelector{
		MatchLabels: map[string]string{managedByLabel: operatorName, instanceLabel: search.Name},
		MatchExpressions: []metav1.LabelSelectorRequirement{{
			Key: componentLabel, Operator: metav1.LabelSelectorOpNotIn, Values: []string{string(coordinatingComponent), string(dashboardsComponent)},
		}},
	}
}

func members(_ *dependent.Scope, search *v1alpha1.OpenSearch) (labels.Selector, error) {
	return metav1.LabelSelectorAsSelector(memberSelector(search))
}

// disruptionBudget is one for all pools, since the copies of a shard may be in several.
func disruptionBudget(_ *dependent.Scope, search *v1alpha1.OpenSearch) (*policyv1.PodDisruptionBudget, error) {
	return &policyv1.PodDisruptionBudget{ObjectMeta: nodesComponent.meta(search), Spec: policyv1.PodDisruptionBudgetSpec{
		Selector: memberSelector(search), MaxUnavailable: new(intstr.FromInt32(1)),
	}}, nil
}

// ownSets leaves out a StatefulSet that only has our labels, or Scaling would drain it.
func (g *graph) ownSets(s *dependent.Scope, search *v1alpha1.OpenSearch) []*appsv1.StatefulSet {
	return slices.DeleteFunc(g.StatefulSets.Get(s), func(set *appsv1.StatefulSet) bool { return !metav1.IsControlledBy(set, search) })
}

// departed returns the StatefulSets whose pools have left the spec.
func departed(search *v1alpha1.OpenSearch, sets []*appsv1.StatefulSet) []*appsv1.StatefulSet {
	return slices.DeleteFunc(slices.Clone(sets), func(set *appsv1.StatefulSet) bool {
		_, listed := poolFor(search, set)
		return listed
	})
}

func podName(set string, ordinal int32) string { return fmt.Sprintf("%s-%d", set, ordinal) }

// readiness returns whether a pod is ready, and since when that has been so.
func readiness(pod *corev1.Pod) (ready bool, since time.Time) {
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodReady {
			return c.Status == corev1.ConditionTrue, c.LastTransitionTime.Time
		}
	}
	return false, pod.CreationTimestamp.Time
}

func isReady(pod *corev1.Pod) bool {
	ready, _ := readiness(pod)
	return ready && pod.DeletionTimestamp == nil
}

// isKnownToServe is true only for a probe that asks the cluster. With security on, one just finds the port open.
func isKnownToServe(pod *corev1.Pod) bool {
	return isReady(pod) && slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool {
		return c.Name == nodeContainer && c.ReadinessProbe != nil && c.ReadinessProbe.HTTPGet != nil
	})
}

// out returns the members that should be serving and are not, and those that are on
// their way out. Without a state it goes by the pods alone.
func out(sets []*appsv1.StatefulSet, pods []*corev1.Pod, state *admin.State) (names []string) {
	for _, set := range sets {
		for i := range *set.Spec.Replicas {
			names = append(names, podName(set.Name, i))
		}
	}
	for _, pod := range pods {
		switch i := slices.Index(names, pod.Name); {
		case i < 0:
			names = append(names, pod.Name)
		case state == nil && isKnownToServe(pod), state != nil && isReady(pod) && slices.Contains(state.Nodes, pod.Name):
			names = slices.Delete(names, i, i+1)
		}
	}
	return names
}

var listPods = rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"pods"}, Verbs: []string{"list"}}

// confirm checks with the API server that the cached pods and StatefulSets are still as they were.
// The cache may not yet show the pod that the last pass, or the last leader, took out or let go.
func (g *graph) confirm(s *dependent.Scope, search *v1alpha1.OpenSearch) error {
	selector, err := members(s, search)
	if err != nil {
		return err
	}
	var pods corev1.PodList
	var sets appsv1.StatefulSetList
	for _, live := range []client.ObjectList{&sets, &pods} {
		if err := s.Client().List(s.Context(), live, client.InNamespace(search.Namespace), client.MatchingLabelsSelector{Selector: selector}); err != nil {
			return err
		}
	}
	if !slices.EqualFunc(g.Pods.Get(s), pods.Items, func(a *corev1.Pod, b corev1.Pod) bool { return a.ResourceVersion == b.ResourceVersion }) ||
		!slices.EqualFunc(g.StatefulSets.Get(s), sets.Items, func(a *appsv1.StatefulSet, b appsv1.StatefulSet) bool { return a.Generation == b.Generation }) {
		return g.wait(s, "the pods have just changed")
	}
	return nil
}
