package matcher

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/content"
	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/secret"
)

// Normalize returns what should be sent for obj, which it neither changes nor aliases.
//
// It drops status, server-set metadata, this package's annotations, nulls, and zero structs in
// omitempty fields. It keeps what an author can only have meant: a pointer to an empty struct
// or to zero, and a required field such as an empty podSelector. A Secret's stringData is
// folded into its data. An aggregated ClusterRole's rules and an empty caBundle are dropped,
// since a controller fills them in. Unstructured content may hold any Go value that has a JSON form.
func Normalize(obj client.Object, gvk schema.GroupVersionKind) (*unstructured.Unstructured, error) {
	fields, err := content.Object(obj)
	if err != nil {
		return nil, err
	}
	if _, shared := obj.(runtime.Unstructured); shared {
		fields = maps.Clone(fields)
		delete(fields, "status")
		copied, err := content.Value(fields)
		if err != nil {
			return nil, err
		}
		if fields = asMap(copied); fields == nil {
			fields = map[string]any{}
		}
		if kinds.Native(gvk.GroupKind()) {
			dropEmptyProtocols(fields["spec"])
		}
	}
	content.DropNulls(fields, nil)
	dropPlaceholders(fields, gvk)
	fields["apiVersion"], fields["kind"] = gvk.ToAPIVersionAndKind()
	if gvk.GroupKind() == secret.Kind {
		if err := foldSecret(fields); err != nil {
			return nil, err
		}
	}
	if err := cleanMetadata(fields); err != nil {
		return nil, err
	}
	return &unstructured.Unstructured{Object: fields}, nil
}

// dropEmptyProtocols does as a typed port does. The server would default the value, and go on
// knowing the port by a key that it no longer has.
func dropEmptyProtocols(value any) {
	for _, item := range asList(value) {
		dropEmptyProtocols(item)
	}
	for _, port := range asList(asMap(value)["ports"]) {
		if asMap(port)["protocol"] == "" {
			delete(asMap(port), "protocol")
		}
	}
	for _, field := range asMap(value) {
		dropEmptyProtocols(field)
	}
}

// dropPlaceholders leaves out what manifests state only for a controller to overwrite.
func dropPlaceholders(fields map[string]any, gvk schema.GroupVersionKind) {
	dropEmptyBundle := func(config any) {
		if asMap(config)["caBundle"] == "" {
			delete(asMap(config), "caBundle")
		}
	}
	switch gvk.Group {
	case "rbac.authorization.k8s.io":
		if fields["aggregationRule"] != nil {
			delete(fields, "rules")
		}
	case "admissionregistration.k8s.io":
		for _, webhook := range asList(fields["webhooks"]) {
			dropEmptyBundle(asMap(webhook)["clientConfig"])
		}
	case "apiregistration.k8s.io":
		dropEmptyBundle(fields["spec"])
	case kinds.Definition.Group:
		config, _, _ := unstructured.NestedFieldNoCopy(fields, "spec", "conversion", "webhook", "clientConfig")
		dropEmptyBundle(config)
	}
}

func cleanMetadata(fields map[string]any) error {
	metadata, ok := fields["metadata"].(map[string]any)
	if !ok && fields["metadata"] != nil {
		return errors.New("metadata must be a map")
	}
	for _, name := range content.ServerSetMetadata {
		delete(metadata, name)
	}
	annotations := asMap(metadata["annotations"])
	delete(annotations, DigestAnnotation)
	delete(annotations, ResidueAnnotation)
	for _, name := range []string{"labels", "annotations"} {
		// Unstructured's accessors answer nil to anything but strings, which would lose them all.
		entries, err := stringMap(metadata[name], "metadata."+name)
		if err != nil {
			return err
		}
		if len(entries) == 0 {
			delete(metadata, name)
		}
	}
	return nil
}

// stringMap checks that a value is absent or a map of strings. Its errors hold no value.
func stringMap(value any, path string) (map[string]any, error) {
	m, ok := value.(map[string]any)
	if !ok && value != nil {
		return nil, fmt.Errorf("%s must be a map", path)
	}
	var wrong []string
	for key, item := range m {
		if _, ok := item.(string); !ok {
			wrong = append(wrong, key)
		}
	}
	if wrong != nil {
		return nil, fmt.Errorf("%s%s must be a string; quote it", path, fieldText(slices.Min(wrong)))
	}
	return m, nil
}
