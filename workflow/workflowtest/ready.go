package workflowtest

import (
	"cmp"
	"maps"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/member"
	"github.com/espalier/espalier/internal/stamp"
)

// MarkReady gives the objects of the named dependents, or of all, the status that
// their controllers would give them once they work. A custom kind gets a Ready condition.
// The name of an Each's member stands for all its items, unless it has a key in it.
func (k *Kit[P]) MarkReady(dependents ...string) {
	k.t.Helper()
	marked := map[string]bool{}
	for id, caller := range k.recorder.written {
		obj := id.empty()
		err := k.Client.Get(k.t.Context(), id.key, obj)
		if apierrors.IsNotFound(err) {
			continue
		}
		k.must(err)
		record, _ := stamp.Read(obj, id.kind.Kind)
		if name := cmp.Or(record.Dependent, caller); len(dependents) == 0 || slices.Contains(dependents, name) || slices.Contains(dependents, member.Declared(name)) {
			marked[name], marked[member.Declared(name)] = true, true
			k.setStatus(id, func(fields map[string]any) any { return readyStatus(id.kind.GroupKind(), fields, k.clock.Now()) })
		}
	}
	for _, name := range dependents {
		if !marked[name] {
			k.t.Fatalf("%s has no object to mark ready", name)
		}
	}
}

// setStatus replaces an object's status, unless the function returns nil.
func (k *Kit[P]) setStatus(id objectID, status func(fields map[string]any) any) {
	k.t.Helper()
	obj := id.empty()
	k.must(k.Client.Get(k.t.Context(), id.key, obj))
	if obj.Object["status"] = status(obj.Object); obj.Object["status"] == nil {
		return
	}
	err := k.Client.Status().Update(k.t.Context(), obj.DeepCopy())
	if apierrors.IsNotFound(err) { // the kind has no status subresource
		err = k.Client.Update(k.t.Context(), obj)
	}
	k.must(err)
}

func readyStatus(gk schema.GroupKind, fields map[string]any, now time.Time) any {
	generation, _, _ := unstructured.NestedInt64(fields, "metadata", "generation")
	count := func(field string) int64 {
		if n, found, _ := unstructured.NestedInt64(fields, "spec", field); found {
			return n
		}
		return 1
	}
	at := now.UTC().Format(time.RFC3339)
	condition := func(conditionType, reason string) any {
		return map[string]any{"type": conditionType, "status": "True", "reason": reason, "message": "", "lastTransitionTime": at}
	}
	status := map[string]any{"observedGeneration": generation}
	all := func(n int64, fields ...string) map[string]any {
		for _, field := range fields {
			status[field] = n
		}
		return status
	}

	old, _ := fields["status"].(map[string]any)
	switch gk.String() {
	case "Deployment.apps":
		status["conditions"] = []any{condition("Available", "MinimumReplicasAvailable"), condition("Progressing", "NewReplicaSetAvailable")}
		return all(count("replicas"), "replicas", "updatedReplicas", "readyReplicas", "availableReplicas")
	case "StatefulSet.apps":
		return all(count("replicas"), "replicas", "updatedReplicas", "currentReplicas", "readyReplicas", "availableReplicas")
	case "ReplicaSet.apps":
		return all(count("replicas"), "replicas", "fullyLabeledReplicas", "readyReplicas", "availableReplicas")
	case "DaemonSet.apps":
		return all(1, "desiredNumberScheduled", "currentNumberScheduled", "updatedNumberScheduled", "numberAvailable", "numberReady")
	case kinds.Definition.String():
		return map[string]any{"conditions": []any{condition("NamesAccepted", "NoConflicts"), condition("Established", "InitialNamesAccepted")}}
	case "APIService.apiregistration.k8s.io":
		return map[string]any{"conditions": []any{condition("Available", "Passed")}}
	case "PodDisruptionBudget.policy":
		return status
	case "Job.batch":
		if old["completionTime"] != nil {
			return nil
		}
		return map[string]any{
			"startTime": at, "completionTime": at, "succeeded": count("completions"),
			"conditions": []any{condition("SuccessCriteriaMet", "CompletionsReached"), condition("Complete", "CompletionsReached")},
		}
	case "Pod":
		return map[string]any{"phase": "Running", "qosClass": old["qosClass"], "conditions": []any{condition("Ready", "")}}
	}
	if kinds.Native(gk) {
		return nil
	}
	kept := map[string]any{}
	maps.Copy(kept, old)
	kept["observedGeneration"], kept["conditions"] = generation, []any{condition("Ready", "Ready")}
	return kept
}

// isEmpty reports whether a JSON-like value has nothing but zeros in it.
func isEmpty(value any) bool {
	if fields, is := value.(map[string]any); is {
		for _, field := range fields {
			if !isEmpty(field) {
				return false
			}
		}
		return true
	}
	return value == nil || value == "" || value == int64(0) || value == false
}
