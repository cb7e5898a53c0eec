package objects

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/cli-utils/pkg/kstatus/status"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/cluster"
	"github.com/espalier/espalier/internal/content"
	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/report"
)

// readiness judges an object, by the author's function if there is one.
func (w *work) readiness(obj client.Object) error {
	if w.Ready == nil || obj.GetDeletionTimestamp() != nil {
		return w.hide(DefaultReadiness(w.Context, w.store, obj))
	}
	return w.Ready(w.withKind(obj)[0])
}

// DefaultReadiness is kstatus, with the corrections that dependent.Object lists.
func DefaultReadiness(ctx context.Context, store cluster.Store, obj client.Object) error {
	if obj.GetDeletionTimestamp() != nil {
		return terminating(obj)
	}
	gvk := store.GVK()
	if gvk.Group == "" && (gvk.Kind == "ConfigMap" || gvk.Kind == "Secret") {
		return nil
	}
	if svc, is := obj.(*corev1.Service); is && svc.Spec.Type != corev1.ServiceTypeLoadBalancer && svc.Status.Conditions == nil {
		return nil // as kstatus would say, after a conversion that costs more than the rest of the step
	}
	fields, err := content.Unstructured(content.WithoutManagedFields(obj))
	if err != nil {
		return err
	}
	u := &unstructured.Unstructured{Object: maps.Clone(fields)}
	u.SetGroupVersionKind(gvk)
	if correct := corrections[gvk.GroupKind()]; correct != nil {
		if decided, err := correct(u); decided {
			return err
		}
	}
	if !kinds.Native(gvk.GroupKind()) {
		mendObservedGeneration(u)
		if err := awaitController(ctx, store, obj, u); err != nil {
			return err
		}
	}

	result, err := status.Compute(u)
	switch {
	case err != nil:
		return fmt.Errorf("judging its status: %w; set Ready to judge it in another way", err)
	case result.Status == status.CurrentStatus:
		return nil
	case result.Status == status.FailedStatus:
		return errors.New(result.Message)
	case result.Message == "":
		return report.WaitForEvent("it is not ready")
	}
	return report.WaitForEvent("%s", result.Message)
}

//nolint:unparam // the entries share one signature
var corrections = map[schema.GroupKind]func(*unstructured.Unstructured) (decided bool, err error){
	kinds.Job: func(u *unstructured.Unstructured) (bool, error) {
		if failed := condition(u, "Failed"); failed["status"] == "True" {
			return true, fmt.Errorf("it has failed: %v", firstOf(failed["message"], failed["reason"], "no reason is given"))
		}
		if condition(u, "Complete")["status"] == "True" {
			return true, nil
		}
		return true, report.WaitForEvent("it has not completed")
	},
	kinds.StatefulSet: func(u *unstructured.Unstructured) (bool, error) {
		wanted, ready := status.GetIntField(u.Object, ".spec.replicas", 1), status.GetIntField(u.Object, ".status.readyReplicas", 0)
		onDelete := status.GetStringField(u.Object, ".spec.updateStrategy.type", "") == "OnDelete"
		return onDelete && ready < wanted, report.WaitForEvent("Ready: %d/%d", ready, wanted)
	},
	kinds.Claim: func(u *unstructured.Unstructured) (bool, error) {
		if status.GetStringField(u.Object, ".status.phase", "") == "Lost" {
			return true, errors.New("it has lost its volume")
		}
		return true, nil // a Pending claim may be waiting for its first pod
	},
	{Group: "apiregistration.k8s.io", Kind: "APIService"}: func(u *unstructured.Unstructured) (bool, error) {
		available := condition(u, "Available")
		return available["status"] != "True", report.WaitForEvent("it is not available: %v", firstOf(available["message"], available["reason"], "it has not been checked yet"))
	},
	kinds.Pod: func(u *unstructured.Unstructured) (bool, error) {
		return status.GetStringField(u.Object, ".status.phase", "") == "Failed", errors.New("it has failed")
	},
}

// mendObservedGeneration is for the kinds that have text there, which kstatus refuses. Text that
// is not a generation which the object has had is some hash, and tells nothing.
func mendObservedGeneration(u *unstructured.Unstructured) {
	reported, _ := u.Object["status"].(map[string]any)
	text, is := reported["observedGeneration"].(string)
	if !is {
		return
	}
	reported = maps.Clone(reported) // it may be the cache's
	reported["observedGeneration"], u.Object["status"] = u.GetGeneration(), reported
	if observed, err := strconv.ParseInt(text, 10, 64); err == nil && observed < u.GetGeneration() {
		reported["observedGeneration"] = observed
	}
}

// mayStayEmpty reports whether the kind is one of the Prometheus operator's that only configure it.
// They declare a status, which it fills only behind a feature gate.
func mayStayEmpty(kind schema.GroupVersionKind) bool {
	return kind.Group == "monitoring.coreos.com" &&
		slices.Contains([]string{"ServiceMonitor", "PodMonitor", "Probe", "ScrapeConfig", "PrometheusRule", "AlertmanagerConfig"}, kind.Kind)
}

// awaitController waits for a custom kind's controller to report on the current spec.
func awaitController(ctx context.Context, store cluster.Store, obj client.Object, u *unstructured.Unstructured) error {
	var empty bool
	if _, untyped := obj.(*unstructured.Unstructured); untyped {
		if reported, _ := u.Object["status"].(map[string]any); len(reported) == 0 {
			var err error
			if empty, err = store.HasStatus(ctx, obj); err != nil {
				return fmt.Errorf("reading its status: %w", err)
			}
		}
	} else if field, declared := kinds.Field(reflect.TypeOf(obj), "status"); declared && field.Type.Size() > 0 {
		empty = reflect.ValueOf(obj).Elem().FieldByIndex(field.Index).IsZero()
	}
	if empty && !mayStayEmpty(store.GVK()) {
		return report.WaitForEvent("its controller has not reported a status yet (if it never does, set Ready)")
	}
	if observed, _ := condition(u, "Ready")["observedGeneration"].(int64); observed != 0 && observed < u.GetGeneration() {
		return report.WaitForEvent("its controller has not seen generation %d yet", u.GetGeneration())
	}
	return nil
}

func condition(u *unstructured.Unstructured, conditionType string) map[string]any {
	value, _, _ := unstructured.NestedFieldNoCopy(u.Object, "status", "conditions")
	conditions, _ := value.([]any)
	for _, c := range conditions {
		if c, _ := c.(map[string]any); c["type"] == conditionType {
			return c
		}
	}
	return nil
}

func firstOf(values ...any) any {
	for _, v := range values {
		if v != nil && v != "" {
			return v
		}
	}
	return nil
}
