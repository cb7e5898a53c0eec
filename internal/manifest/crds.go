package manifest

import (
	"fmt"
	"io/fs"
	"slices"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	structural "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/defaulting"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/espalier/espalier/internal/kinds"
)

// CRDs holds definitions by the kind that they define.
type CRDs map[schema.GroupKind]*apiextensionsv1.CustomResourceDefinition

var crdKind = kinds.Definition.WithVersion("v1")

// ReadCRDs reads the operator's CRDs from files, which may be nil, and then those among the documents.
func ReadCRDs(files fs.FS, documents []*Document) (CRDs, error) {
	embedded, err := readTree(files)
	if err != nil {
		return nil, fmt.Errorf("the operator's CRDs: %w", err)
	}
	crds := CRDs{}
	for _, d := range slices.Concat(embedded, documents) {
		if d.GroupVersionKind() == crdKind {
			crd := &apiextensionsv1.CustomResourceDefinition{}
			if err := d.Into(crd); err != nil {
				return nil, err
			}
			if len(crd.Spec.Versions) > 0 { // not a patch for kustomize
				crds[schema.GroupKind{Group: crd.Spec.Group, Kind: crd.Spec.Names.Kind}] = crd
			}
		}
	}
	return crds, nil
}

// Add adds the definitions among some objects.
func (crds CRDs) Add(objects []*unstructured.Unstructured) error {
	for _, obj := range objects {
		if obj.GroupVersionKind() == crdKind {
			crd := &apiextensionsv1.CustomResourceDefinition{}
			if err := runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, crd); err != nil {
				return fmt.Errorf("the CRD %s: %w", obj.GetName(), err)
			}
			crds[kinds.DefinedBy(obj.Object)] = crd
		}
	}
	return nil
}

// Namespaced gives a kind's scope by its CRD, or else the usual one.
func (crds CRDs) Namespaced(kind schema.GroupKind) bool {
	if crd := crds[kind]; crd != nil {
		return crd.Spec.Scope == apiextensionsv1.NamespaceScoped
	}
	return kinds.UsuallyNamespaced(kind)
}

// Schema returns the schema of a kind, or nil if it has no CRD.
func (crds CRDs) Schema(kind schema.GroupVersionKind) (shape *structural.Structural, _ error) {
	crd := crds[kind.GroupKind()]
	if crd == nil {
		return nil, nil
	}
	i := slices.IndexFunc(crd.Spec.Versions, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool { return v.Name == kind.Version })
	if i < 0 || crd.Spec.Versions[i].Schema == nil || crd.Spec.Versions[i].Schema.OpenAPIV3Schema == nil {
		return nil, fmt.Errorf("the CRD %s: it has no schema for %s", crd.Name, kind.Version)
	}
	var internal apiextensions.JSONSchemaProps
	err := apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(crd.Spec.Versions[i].Schema.OpenAPIV3Schema, &internal, nil)
	if err == nil {
		shape, err = structural.NewStructural(&internal)
	}
	if err != nil {
		return nil, fmt.Errorf("the CRD %s: %w", crd.Name, err)
	}
	return shape, nil
}

// Default gives an object the defaults of its schema, with the API server's own code.
func Default(object map[string]any, shape *structural.Structural) {
	defaulting.PruneNonNullableNullsWithoutDefaults(object, shape)
	defaulting.Default(object, shape)
}
