package controller

import (
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/eventsource"
	"github.com/espalier/espalier/examples/opensearch/api/v1alpha1"
	"github.com/espalier/espalier/examples/opensearch/internal/admin"
)

// The members of a cluster are its data nodes and cluster managers. Restarts and
// scaling share one rule, which is kept here: only one of them is out at a time.

func (g *graph) declareMembers() {
	ours := &eventsource.Source{Name: "members", Labels: labels.SelectorFromSet(labels.Set{managedByLabel: operatorName})}
	g.Pods.Source, g.Pods.Selector = ours, members
	g.StatefulSets.Source, g.StatefulSets.Selector = ours, members
}

func members(_ *dependent.Scope, search *v1alpha1.OpenSearch) (labels.Selector, error) {
	return labels.Parse(fmt.Sprintf("%s=%s,%s=%s,%s in (%s,%s)",
		managedByLabel, operatorName, instanceLabel, search.Name, componentLabel, dataComponent, managerComponent))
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

// confirm checks with the API server that the cached pods are still as they were. The
// cache may not yet show the pod that the last pass, or the last leader, took out.
func (g *graph) confirm(s *dependent.Scope, search *v1alpha1.OpenSearch) error {
	selector, err := members(s, search)
	if err != nil {
		return err
	}
	var live corev1.PodList
	if err := s.Client().List(s.Context(), &live, client.InNamespace(search.Namespace), client.MatchingLabelsSelector{Selector: selector}); err != nil {
		return err
	}
	if !slices.EqualFunc(g.Pods.Get(s), live.Items, func(a *corev1.Pod, b corev1.Pod) bool { return a.ResourceVersion == b.ResourceVersion }) {
		return g.wait(s, "the pods have just changed")
	}
	return nil
}
