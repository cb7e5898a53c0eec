package preview

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/report"
)

// podsShown bounds the pods of one workload that are described.
const podsShown = 3

// Troubles says what is wrong with the objects that a dependent's reason is about, as
// far as their conditions, pods and warnings tell.
func (c *Client) Troubles(ctx context.Context, about func(report.Subject) bool, secrets Secrets) (troubles []string) {
	objects := c.Live()
	slices.SortFunc(objects, func(a, b *unstructured.Unstructured) int { return cmp.Compare(describe(a), describe(b)) })
	for _, obj := range objects {
		if about(report.Subject{Kind: obj.GroupVersionKind(), Key: client.ObjectKeyFromObject(obj)}) {
			for _, trouble := range c.troublesOf(ctx, obj) {
				troubles = append(troubles, secrets.Hide(trouble))
			}
		}
	}
	return troubles
}

func describe(obj *unstructured.Unstructured) string {
	return kinds.Describe(obj.GetKind(), client.ObjectKeyFromObject(obj))
}

func (c *Client) troublesOf(ctx context.Context, obj *unstructured.Unstructured) []string {
	if idOf(obj).kind == kinds.Pod {
		return c.podTroubles(ctx, []unstructured.Unstructured{*obj})
	}
	troubles := badConditions(obj)
	pods, err := c.podsOf(ctx, obj)
	if err != nil {
		return append(troubles, "its pods cannot be read: "+err.Error())
	}
	if inPods := c.podTroubles(ctx, pods); inPods != nil {
		return append(troubles, inPods...)
	}
	// A StatefulSet or a Job that cannot create its pods says so only in an Event.
	if warning := c.lastWarning(ctx, obj); warning != "" {
		troubles = append(troubles, describe(obj)+": "+warning)
	}
	return troubles
}

// alarming has the conditions that are bad when they are True. All others are when False.
var alarming = []any{"ReplicaFailure", "Failed", "FailureTarget", "Suspended", "Stalled", "Degraded"}

func badConditions(obj *unstructured.Unstructured) (troubles []string) {
	conditions, _, _ := unstructured.NestedSlice(obj.Object, "status", "conditions")
	for _, c := range conditions {
		c, _ := c.(map[string]any)
		if message, _ := c["message"].(string); message != "" && (c["status"] == "True") == slices.Contains(alarming, c["type"]) {
			troubles = append(troubles, fmt.Sprintf("%s: %v is %v: %s", describe(obj), c["type"], c["status"], message))
		}
	}
	return troubles
}

// podsOf lists the pods of a workload, which is anything with a selector and a pod template.
func (c *Client) podsOf(ctx context.Context, obj *unstructured.Unstructured) ([]unstructured.Unstructured, error) {
	stated, selects, _ := unstructured.NestedMap(obj.Object, "spec", "selector")
	if _, templated, _ := unstructured.NestedFieldNoCopy(obj.Object, "spec", "template"); !selects || !templated {
		return nil, nil
	}
	var selector metav1.LabelSelector
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(stated, &selector); err != nil {
		return nil, err
	}
	matching, err := metav1.LabelSelectorAsSelector(&selector)
	if err != nil || matching.Empty() {
		return nil, err
	}
	pods := listOf("Pod")
	err = c.Client.List(ctx, pods, client.InNamespace(obj.GetNamespace()), client.MatchingLabelsSelector{Selector: matching})
	return pods.Items, err
}

// listOf is unstructured, since an operator's scheme need not have the kind.
func listOf(kind string) *unstructured.UnstructuredList {
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind(kind + "List"))
	return list
}

func (c *Client) podTroubles(ctx context.Context, pods []unstructured.Unstructured) (troubles []string) {
	var more int
	for i := range pods {
		var pod corev1.Pod
		if runtime.DefaultUnstructuredConverter.FromUnstructured(pods[i].Object, &pod) != nil {
			continue
		}
		switch trouble := podTrouble(&pod); {
		case trouble == "":
		case len(troubles) == podsShown:
			more++
		default:
			if warning := c.lastWarning(ctx, &pods[i]); warning != "" && !strings.Contains(trouble, warning) {
				trouble += "; " + warning
			}
			troubles = append(troubles, "Pod "+pod.Name+": "+trouble)
		}
	}
	if more > 0 {
		troubles = append(troubles, fmt.Sprintf("and %d more of its pods", more))
	}
	return troubles
}

// podTrouble leaves out termination messages, which can be a container's log.
func podTrouble(pod *corev1.Pod) string {
	for _, c := range pod.Status.Conditions {
		switch {
		case c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue:
			return ""
		case c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse:
			return sentence("it cannot be scheduled", c.Message)
		}
	}
	if pod.Status.Phase == corev1.PodSucceeded {
		return ""
	}
	for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		name, last := "container "+c.Name, c.LastTerminationState.Terminated
		switch waiting, ended := c.State.Waiting, c.State.Terminated; {
		case waiting != nil && last != nil:
			return sentence(name, waiting.Reason, "its last run "+ending(last))
		case waiting != nil:
			return sentence(name, waiting.Reason, waiting.Message)
		case ended != nil && ended.ExitCode != 0:
			return name + " " + ending(ended)
		case ended == nil && !c.Ready:
			return name + " runs and is not ready"
		}
	}
	return sentence("it is "+string(pod.Status.Phase), pod.Status.Reason, pod.Status.Message)
}

func ending(ended *corev1.ContainerStateTerminated) string {
	return fmt.Sprintf("ended with exit code %d (%s)", ended.ExitCode, cmp.Or(ended.Reason, "Error"))
}

func sentence(parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ": ")
}

// lastWarning returns the text of an object's latest warning, if Events can be read.
func (c *Client) lastWarning(ctx context.Context, obj *unstructured.Unstructured) string {
	events := listOf("Event")
	about := client.MatchingFields{"involvedObject.uid": string(obj.GetUID()), "type": corev1.EventTypeWarning}
	if c.Client.List(ctx, events, client.InNamespace(obj.GetNamespace()), about) != nil || len(events.Items) == 0 {
		return ""
	}
	latest := slices.MaxFunc(events.Items, func(a, b unstructured.Unstructured) int { return cmp.Compare(seenAt(a), seenAt(b)) })
	message, _ := latest.Object["message"].(string)
	return message
}

func seenAt(event unstructured.Unstructured) string {
	old, _ := event.Object["lastTimestamp"].(string)
	first, _ := event.Object["eventTime"].(string)
	repeated, _, _ := unstructured.NestedString(event.Object, "series", "lastObservedTime")
	return max(old, first, repeated)
}
