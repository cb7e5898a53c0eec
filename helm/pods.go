package helm

import (
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// podSpecOf returns nil for an object that makes no pods.
func podSpecOf(obj *unstructured.Unstructured) map[string]any {
	paths := [][]string{{"spec", "template", "spec"}, {"spec", "jobTemplate", "spec", "template", "spec"}}
	if idOf(obj).is(podKind) {
		paths = [][]string{{"spec"}}
	}
	for _, path := range paths {
		value, _, _ := unstructured.NestedFieldNoCopy(obj.Object, path...)
		if spec, is := value.(map[string]any); is {
			return spec
		}
	}
	return nil
}

// inputsOf returns the objects without which the pods of obj cannot start.
func inputsOf(obj *unstructured.Unstructured) (ids []objectID) {
	add := func(kind string, in map[string]any, field, nameField string) {
		if ref, _ := in[field].(map[string]any); textAt(ref, nameField) != "" && ref["optional"] != true {
			ids = append(ids, objectID{"v1", kind, obj.GetNamespace(), textAt(ref, nameField)})
		}
	}
	spec := podSpecOf(obj)
	if name := textAt(spec, "serviceAccountName"); name != "" && name != "default" {
		ids = append(ids, objectID{"v1", "ServiceAccount", obj.GetNamespace(), name})
	}
	for _, volume := range mapsAt(spec, "volumes") {
		add("Secret", volume, "secret", "secretName")
		add("ConfigMap", volume, "configMap", "name")
		add(claimKind.Kind, volume, "persistentVolumeClaim", "claimName")
		for _, source := range mapsAt(volume, "projected", "sources") {
			add("Secret", source, "secret", "name")
			add("ConfigMap", source, "configMap", "name")
		}
	}
	for _, container := range append(mapsAt(spec, "initContainers"), mapsAt(spec, "containers")...) {
		for _, source := range mapsAt(container, "envFrom") {
			add("Secret", source, "secretRef", "name")
			add("ConfigMap", source, "configMapRef", "name")
		}
		for _, variable := range mapsAt(container, "env") {
			source, _ := variable["valueFrom"].(map[string]any)
			add("Secret", source, "secretKeyRef", "name")
			add("ConfigMap", source, "configMapKeyRef", "name")
		}
	}
	return ids
}

// lacksInput skips a delete hook that could never start, and so would keep the primary for ever.
func (r *release[P]) lacksInput(obj *unstructured.Unstructured) error {
	for _, id := range inputsOf(obj) {
		if live, err := r.read(id); err != nil && !apierrors.IsForbidden(err) {
			return err
		} else if err == nil && live == nil && r.imagined == "" {
			return skipped(fmt.Sprintf("it needs %s, which has gone", id))
		}
	}
	return nil
}
