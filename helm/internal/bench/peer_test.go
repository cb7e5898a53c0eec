package bench_test

import (
	"context"
	"strings"

	"helm.sh/helm/v4/pkg/chart/common"
	"helm.sh/helm/v4/pkg/chart/common/util"
	helmchart "helm.sh/helm/v4/pkg/chart/v2"
	"helm.sh/helm/v4/pkg/engine"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/yaml"

	"github.com/espalier/espalier/test/workload"
)

// peer renders with Helm's engine in every pass, at its cheapest: the chart is loaded once, lookup reads a
// cache, and there is no discovery, no record of the release and no pruning.
type peer struct {
	chart  *helmchart.Chart
	client client.Client
	// applies is false for the least that any operator spends which renders in order to compare.
	applies bool
}

func (p *peer) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	app := &workload.App{}
	if err := p.client.Get(ctx, request.NamespacedName, app); err != nil {
		return reconcile.Result{}, err
	}
	top, err := util.ToRenderValues(p.chart, valuesOf(app), common.ReleaseOptions{Name: app.Name, Namespace: app.Namespace}, nil)
	if err != nil {
		return reconcile.Result{}, err
	}
	rendered, err := engine.Engine{CustomTemplateFuncs: map[string]any{
		"lookup": func(_, _, namespace, name string) (map[string]any, error) {
			secret := &corev1.Secret{}
			if err := p.client.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, secret); err != nil {
				return map[string]any{}, client.IgnoreNotFound(err)
			}
			return runtime.DefaultUnstructuredConverter.ToUnstructured(secret)
		},
	}}.RenderWithContext(ctx, p.chart, top)
	if err != nil {
		return reconcile.Result{}, err
	}
	for _, text := range rendered {
		for document := range strings.SplitSeq(text, "\n---\n") {
			if err := p.write(ctx, app, document); err != nil {
				return reconcile.Result{}, err
			}
		}
	}
	return reconcile.Result{}, nil
}

func (p *peer) write(ctx context.Context, app *workload.App, document string) error {
	if strings.TrimSpace(document) == "" {
		return nil
	}
	data, err := yaml.YAMLToJSON([]byte(document))
	if err != nil {
		return err
	}
	object := &unstructured.Unstructured{}
	if err := object.UnmarshalJSON(data); err != nil || !p.applies {
		return err
	}
	object.SetOwnerReferences([]metav1.OwnerReference{*metav1.NewControllerRef(app, workload.GroupVersion.WithKind("App"))})
	if data, err = object.MarshalJSON(); err != nil {
		return err
	}
	answer := &metav1.PartialObjectMetadata{ // so that the server sends only the metadata, as protobuf
		TypeMeta:   metav1.TypeMeta{APIVersion: object.GetAPIVersion(), Kind: object.GetKind()},
		ObjectMeta: metav1.ObjectMeta{Namespace: app.Namespace, Name: object.GetName()},
	}
	return p.client.Patch(ctx, answer, client.RawPatch(types.ApplyPatchType, data),
		client.FieldOwner("peer"), client.ForceOwnership, client.FieldValidation(metav1.FieldValidationIgnore))
}
