package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	structural "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/cel"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/defaulting"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/listtype"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/pruning"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/validation"
	"k8s.io/apimachinery/pkg/api/meta"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	celconfig "k8s.io/apiserver/pkg/apis/cel"

	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/manifest"
)

// definitions is what is known of kinds without a cluster. As a REST mapper, it has
// only the RESTMapping that a workflow asks for.
type definitions struct {
	meta.RESTMapper
	scheme *runtime.Scheme
	crds   map[schema.GroupKind]*apiextensionsv1.CustomResourceDefinition
}

var crdKind = apiextensionsv1.SchemeGroupVersion.WithKind("CustomResourceDefinition")

// readDefinitions reads the operator's CRDs, and then those among the documents.
func readDefinitions(scheme *runtime.Scheme, crds fs.FS, documents []*manifest.Document) (*definitions, error) {
	embedded, err := manifest.ReadTree(crds)
	if err != nil {
		return nil, fmt.Errorf("the operator's CRDs: %w", err)
	}
	known := &definitions{meta.NewDefaultRESTMapper(nil), scheme, map[schema.GroupKind]*apiextensionsv1.CustomResourceDefinition{}}
	for _, d := range slices.Concat(embedded, documents) {
		if d.GroupVersionKind() == crdKind {
			crd := &apiextensionsv1.CustomResourceDefinition{}
			if err := d.Into(crd); err != nil {
				return nil, err
			}
			if len(crd.Spec.Versions) > 0 { // not a patch for kustomize
				known.crds[schema.GroupKind{Group: crd.Spec.Group, Kind: crd.Spec.Names.Kind}] = crd
			}
		}
	}
	return known, nil
}

func (k *definitions) has(gvk schema.GroupVersionKind) bool {
	return k.scheme.Recognizes(gvk) || k.crds[gvk.GroupKind()] != nil
}

// guesses reports whether the kind's plural and scope are only the usual ones.
func (k *definitions) guesses(kind schema.GroupKind) bool {
	return !kinds.Native(kind) && k.crds[kind] == nil
}

// RESTMapping implements meta.RESTMapper.
func (k *definitions) RESTMapping(kind schema.GroupKind, versions ...string) (*meta.RESTMapping, error) {
	mapping := &meta.RESTMapping{GroupVersionKind: kind.WithVersion(append(versions, "")[0]), Scope: meta.RESTScopeRoot}
	mapping.Resource, _ = meta.UnsafeGuessKindToResource(mapping.GroupVersionKind)
	namespaced := kinds.UsuallyNamespaced(kind)
	if crd := k.crds[kind]; crd != nil {
		mapping.Resource.Resource, namespaced = crd.Spec.Names.Plural, crd.Spec.Scope == apiextensionsv1.NamespaceScoped
	}
	if namespaced {
		mapping.Scope = meta.RESTScopeNamespace
	}
	return mapping, nil
}

func isNamespaced(mapping *meta.RESTMapping) bool {
	return mapping.Scope.Name() == meta.RESTScopeNameNamespace
}

func (k *definitions) namespaced(gvk schema.GroupVersionKind) bool {
	mapping, _ := k.RESTMapping(gvk.GroupKind(), gvk.Version)
	return isNamespaced(mapping)
}

// admit gives documents their CRD's defaults and validates them, with the API server's own code.
func (k *definitions) admit(ctx context.Context, kind schema.GroupVersionKind, documents []*manifest.Document) error {
	crd := k.crds[kind.GroupKind()]
	if crd == nil {
		return nil
	}
	shape, err := schemaOf(crd, kind.Version)
	if err != nil {
		return fmt.Errorf("the CRD %s: %w", crd.Name, err)
	}
	values, rules := validation.NewSchemaValidatorFromOpenAPI(shape.ToKubeOpenAPI()), cel.NewValidator(shape, true, celconfig.PerCallLimit)
	var errs []error
	for _, d := range documents {
		for _, path := range pruning.PruneWithOptions(d.Object, shape, true, structural.UnknownFieldPathOptions{TrackUnknownFieldPaths: true}) {
			errs = append(errs, d.Wrap(fmt.Errorf("line %d: unknown field %q", d.Line(path), path)))
		}
		defaulting.PruneNonNullableNullsWithoutDefaults(d.Object, shape)
		defaulting.Default(d.Object, shape)
		invalid := slices.Concat(
			apivalidation.ValidateObjectMetaAccessor(d, k.namespaced(kind), apivalidation.NameIsDNSSubdomain, field.NewPath("metadata")),
			validation.ValidateCustomResource(nil, d.Object, values),
			listtype.ValidateListSetsAndMaps(nil, shape, d.Object),
		)
		if len(invalid) == 0 {
			invalid, _ = rules.Validate(ctx, nil, shape, d.Object, nil, celconfig.RuntimeCELCostBudget)
		}
		slices.SortStableFunc(invalid, func(a, b *field.Error) int { return d.Line(a.Field) - d.Line(b.Field) })
		for _, cause := range invalid {
			// A complaint about allOf only sums up the others.
			if len(invalid) == 1 || !strings.HasSuffix(cause.Detail, "(allOf)") {
				errs = append(errs, d.Wrap(fmt.Errorf("line %d: %s", d.Line(cause.Field), reword(cause, shape))))
			}
		}
	}
	return errors.Join(errs...)
}

// reword names the field once, and explains a pattern with the field's description.
func reword(cause *field.Error, shape *structural.Structural) string {
	if cause.Field == "<nil>" { // a rule on the whole object
		return cause.Detail
	}
	rule, inSchema := strings.CutPrefix(cause.Detail, cause.Field+" in body ")
	if _, omitted := cause.BadValue.(field.OmitValueType); omitted {
		return cause.Field + ": " + cause.Detail
	}
	if !inSchema {
		return cause.Error()
	}
	if !strings.HasPrefix(rule, "should match") {
		return cause.Field + " " + rule
	}
	for name := range strings.SplitSeq(cause.Field, ".") {
		shape = new(shape.Properties[name])
	}
	return strings.Join(strings.Fields(fmt.Sprintf("%s %s, and is %.40q. %s", cause.Field, rule, cause.BadValue, shape.Description)), " ")
}

func schemaOf(crd *apiextensionsv1.CustomResourceDefinition, version string) (*structural.Structural, error) {
	i := slices.IndexFunc(crd.Spec.Versions, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool { return v.Name == version })
	if i < 0 || crd.Spec.Versions[i].Schema == nil || crd.Spec.Versions[i].Schema.OpenAPIV3Schema == nil {
		return nil, fmt.Errorf("it has no schema for %s", version)
	}
	var internal apiextensions.JSONSchemaProps
	if err := apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(crd.Spec.Versions[i].Schema.OpenAPIV3Schema, &internal, nil); err != nil {
		return nil, err
	}
	return structural.NewStructural(&internal)
}
