//go:build compat

package compat

import (
	"os"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"

	"github.com/espalier/espalier/test/harness"
)

func TestExamplesKeepTheirCRDs(t *testing.T) {
	t.Parallel()
	released, current := trees(t)
	for _, file := range released.glob(t, "examples/*/config/crd/*.yaml") {
		was, now := readCRD(t, released.path(file)), readCRD(t, current.path(file))
		if was.Name != now.Name || was.Spec.Names.Kind != now.Spec.Names.Kind || was.Spec.Scope != now.Spec.Scope {
			t.Errorf("%s: the name, kind or scope has changed", file)
		}
		for _, version := range was.Spec.Versions {
			path := was.Name + "/" + version.Name
			i := slices.IndexFunc(now.Spec.Versions, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool {
				return v.Name == version.Name && (v.Served || !version.Served)
			})
			if i < 0 {
				t.Errorf("%s is no longer served", path)
				continue
			}
			compareSchemas(t, path, version.Schema.OpenAPIV3Schema, now.Spec.Versions[i].Schema.OpenAPIV3Schema)
		}
	}
}

func readCRD(t *testing.T, path string) *apiextensionsv1.CustomResourceDefinition {
	t.Helper()
	text, err := os.ReadFile(path)
	harness.Must(t, err)
	crd := &apiextensionsv1.CustomResourceDefinition{}
	harness.Must(t, yaml.Unmarshal(text, crd))
	return crd
}

// compareSchemas does not judge bounds, patterns, defaults or validation rules.
func compareSchemas(t *testing.T, path string, was, now *apiextensionsv1.JSONSchemaProps) {
	switch {
	case was == nil:
		return
	case now == nil:
		t.Errorf("%s has gone", path)
		return
	case was.Type != now.Type:
		t.Errorf("%s was of type %q, and is of type %q", path, was.Type, now.Type)
		return
	}
	for _, name := range now.Required {
		if !slices.Contains(was.Required, name) {
			t.Errorf("%s.%s has become required", path, name)
		}
	}
	for _, value := range was.Enum {
		if len(now.Enum) > 0 && !slices.ContainsFunc(now.Enum, func(v apiextensionsv1.JSON) bool { return cmp.Equal(v, value) }) {
			t.Errorf("%s no longer accepts %s", path, value.Raw)
		}
	}
	parts := children(now)
	for suffix, part := range children(was) {
		compareSchemas(t, path+suffix, part, parts[suffix])
	}
}

// children returns the schemas of fields, list items and map values, by what they add to a path.
func children(schema *apiextensionsv1.JSONSchemaProps) map[string]*apiextensionsv1.JSONSchemaProps {
	found := map[string]*apiextensionsv1.JSONSchemaProps{}
	for name, field := range schema.Properties {
		found["."+name] = &field
	}
	if schema.Items != nil {
		found["[]"] = schema.Items.Schema
	}
	if schema.AdditionalProperties != nil {
		found[".*"] = schema.AdditionalProperties.Schema
	}
	return found
}
