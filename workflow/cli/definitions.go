package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	structural "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/cel"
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
	crds   manifest.CRDs
}

// readDefinitions reads the operator's CRDs, and then those among the documents.
func readDefinitions(scheme *runtime.Scheme, files fs.FS, documents []*manifest.Document) (*definitions, error) {
	crds, err := manifest.ReadCRDs(files, documents)
	return &definitions{meta.NewDefaultRESTMapper(nil), scheme, crds}, err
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
	if crd := k.crds[kind]; crd != nil {
		mapping.Resource.Resource = crd.Spec.Names.Plural
	}
	if k.crds.Namespaced(kind) {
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
	shape, err := k.crds.Schema(kind)
	if shape == nil {
		return err
	}
	values, rules := validation.NewSchemaValidatorFromOpenAPI(shape.ToKubeOpenAPI()), cel.NewValidator(shape, true, celconfig.PerCallLimit)
	var errs []error
	for _, d := range documents {
		for _, path := range pruning.PruneWithOptions(d.Object, shape, true, structural.UnknownFieldPathOptions{TrackUnknownFieldPaths: true}) {
			errs = append(errs, d.Wrap(fmt.Errorf("line %d: unknown field %q", d.Line(path), path)))
		}
		manifest.Default(d.Object, shape)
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
