package objects

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/content"
	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/primary"
	"github.com/espalier/espalier/internal/report"
)

// A StatefulSet that is recreated leaves its pods to its successor. This file sees that they fit it.

// podsState is stored on the primary while pods may lack a volume or the new subdomain. Nothing on a StatefulSet shows that.
type podsState struct {
	Recreated []string `json:"recreated,omitempty"`
}

// podsEntry is apart from the dependent's own entry, which may be that of an author's kind.
func (w *work) podsEntry() *primary.Entry {
	return &primary.Entry{Session: w.primary, Name: w.part.Name + "/pods"}
}

func asStatefulSet(obj client.Object) (*appsv1.StatefulSet, error) {
	set := &appsv1.StatefulSet{}
	fields, err := content.Unstructured(obj)
	if err != nil {
		return nil, err
	}
	return set, runtime.DefaultUnstructuredConverter.FromUnstructured(fields, set)
}

// handPodsOver checks that desired can take up the pods of live, which is about to be deleted. If they
// will not fit it, it has them followed.
func (w *work) handPodsOver(desired, live client.Object) error {
	next, err := asStatefulSet(desired)
	old, oldErr := asStatefulSet(live)
	if err := errors.Join(err, oldErr); err != nil {
		return err
	}
	count := max(old.Status.Replicas, ptr.Deref(old.Spec.Replicas, 1))
	if count == 0 {
		return nil
	}
	if err := checkSelector(next, old); err != nil {
		return err
	}
	i := slices.IndexFunc(next.Spec.VolumeClaimTemplates, func(claim corev1.PersistentVolumeClaim) bool {
		return !slices.ContainsFunc(old.Spec.VolumeClaimTemplates, func(had corev1.PersistentVolumeClaim) bool { return had.Name == claim.Name })
	})
	if i < 0 && next.Spec.ServiceName == old.Spec.ServiceName {
		return nil
	}
	if err = w.followPods(old); !isRefusal(err) {
		return err
	}
	names := make([]string, count)
	for n := range names {
		names[n] = old.Name + "-" + strconv.Itoa(n+int(ptr.Deref(old.Spec.Ordinals, appsv1.StatefulSetOrdinals{}).Start))
	}
	if i >= 0 {
		return fmt.Errorf("it is not recreated, because its pods %s would lack the volume %s, and cannot be followed: %w",
			listPods(names), next.Spec.VolumeClaimTemplates[i].Name, err)
	}
	// Such pods can still be updated, and the first release needed no more rights for this.
	w.warn("Forbidden", fmt.Sprintf("the pods %s keep the old subdomain until they are deleted, and cannot be followed: %v", listPods(names), err))
	return nil
}

// checkSelector refuses a new StatefulSet that may not take up the old one's pods. They
// would be left with no owner, holding the names that it needs for its own.
func checkSelector(next, old *appsv1.StatefulSet) error {
	selector, err := metav1.LabelSelectorAsSelector(next.Spec.Selector)
	was, wasErr := metav1.LabelSelectorAsSelector(old.Spec.Selector)
	switch status := old.Status; {
	case err != nil || wasErr != nil:
		return errors.Join(err, wasErr)
	case selector.String() == was.String():
		return nil
	case !selector.Matches(labels.Set(old.Spec.Template.Labels)):
		return errors.New("spec.selector cannot change to one that its pods do not match; revert it, or first give them the new labels or scale it to zero")
	case status.UpdatedReplicas < status.Replicas || status.Replicas > 0 && status.ObservedGeneration < old.Generation:
		return errors.New("spec.selector cannot change while some of its pods have an older template")
	}
	return nil
}

// followPods has awaitPods look at a StatefulSet from now on, provided that it will be able to.
func (w *work) followPods(set *appsv1.StatefulSet) error {
	if _, err := w.podsOf(set); err != nil {
		return err
	}
	var state podsState
	entry, name := w.podsEntry(), storedName(client.ObjectKeyFromObject(set))
	if err := entry.Load(&state); err != nil || slices.Contains(state.Recreated, name) {
		return err
	}
	state.Recreated = append(state.Recreated, name)
	return entry.Save(state)
}

// awaitPods adds a Wait to errs for each recreated StatefulSet whose pods do not fit it, and forgets the others.
func (w *work) awaitPods(errs []error) error {
	if !w.Recreate || w.part.kind != kinds.StatefulSet {
		return nil
	}
	var before, after podsState
	entry := w.podsEntry()
	if _ = entry.Load(&before); before.Recreated == nil { // a damaged state fails only those that need it
		return nil
	}
	for i, key := range w.memory.keys {
		if !slices.Contains(before.Recreated, storedName(key)) {
			continue
		}
		if errs[i] == nil {
			errs[i] = w.about(key, w.checkPods(w.ownAt(key)))
		}
		if errs[i] != nil {
			after.Recreated = append(after.Recreated, storedName(key))
		}
	}
	return entry.Save(after)
}

// checkPods names the pods that lack a volume or the subdomain. Their controller keeps trying to add a volume
// to the first of them, and meanwhile makes no pod that comes later. It never looks at the subdomain.
func (w *work) checkPods(live client.Object) error {
	set, err := asStatefulSet(live)
	if err != nil {
		return err
	}
	pods, err := w.podsOf(set)
	if err != nil {
		return err
	}
	for _, claim := range set.Spec.VolumeClaimTemplates {
		var names []string
		for _, pod := range pods {
			if !slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
				return v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ClaimName == claim.Name+"-"+pod.Name
			}) {
				names = append(names, pod.Name)
			}
		}
		if names != nil {
			return &report.Wait{Reason: fmt.Sprintf("its pods %s lack the volume %s, and cannot be updated; delete them one at a time, in this order", listPods(names), claim.Name)}
		}
	}
	var names []string
	for _, pod := range pods {
		if pod.Spec.Subdomain != set.Spec.ServiceName {
			names = append(names, pod.Name)
		}
	}
	if names != nil {
		return &report.Wait{Reason: fmt.Sprintf("its pods %s keep the old subdomain, and not %q; delete them one at a time", listPods(names), set.Spec.ServiceName)}
	}
	return nil
}

func listPods(names []string) string { return strings.Join(report.FirstFew(names, 5), ", ") }

// podsOf returns the pods that a StatefulSet has or will take up, by ordinal.
func (w *work) podsOf(set *appsv1.StatefulSet) ([]corev1.Pod, error) {
	selector, err := metav1.LabelSelectorAsSelector(set.Spec.Selector)
	if err != nil {
		return nil, err
	}
	found, pods := &unstructured.UnstructuredList{}, &corev1.PodList{} // the scheme may lack pods
	found.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("PodList"))
	if err := w.pass.Cluster.Live().List(w.Context, found, client.InNamespace(set.Namespace), client.MatchingLabelsSelector{Selector: selector}); err != nil {
		return nil, fmt.Errorf("listing its pods: %w", err)
	}
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(found.UnstructuredContent(), pods); err != nil {
		return nil, err
	}
	slices.SortFunc(pods.Items, func(a, b corev1.Pod) int { return cmp.Or(len(a.Name)-len(b.Name), cmp.Compare(a.Name, b.Name)) })
	return slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool {
		_, err := strconv.ParseUint(strings.TrimPrefix(pod.Name, set.Name+"-"), 10, 32)
		return err != nil
	}), nil
}
