package helm_test

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"log"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/helm"
	v1 "github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
	"github.com/espalier/espalier/workflow/workflowtest"
)

//go:embed all:testdata/shop
var embedded embed.FS

func orExit[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// printPass runs one pass for an App, on a fake client.
func printPass(w *workflow.Workflow[*v1.App], given ...client.Object) {
	ctx, c := context.Background(), workflowtest.NewFakeClient(v1.NewScheme())
	app := &v1.App{ObjectMeta: metav1.ObjectMeta{Namespace: "prod", Name: "web"}, Spec: v1.AppSpec{Version: "2.1"}}
	for _, obj := range append(given, app) {
		orExit(0, c.Create(ctx, obj))
	}
	for _, o := range orExit(orExit(w.ForClient(c)).Run(ctx, app)).Outcomes {
		fmt.Println(o.Name, "is", o.State)
		if o.Err != nil {
			fmt.Println(o.Reason)
		}
	}
	var configs corev1.ConfigMapList
	orExit(0, c.List(ctx, &configs))
	for _, config := range configs.Items {
		fmt.Println(config.Namespace, config.Name, config.Data)
	}
}

func ExampleChart() {
	chartFiles := orExit(fs.Sub(embedded, "testdata/shop"))

	var g struct {
		Database dependent.Ref[*v1.App, *corev1.Service]
		Shop     helm.Chart[*v1.App] `name:"Shop" dependsOn:"Database"`
	}
	g.Shop.Source = chartFiles
	g.Shop.Values = func(s *dependent.Scope, app *v1.App) (map[string]any, error) {
		return map[string]any{"version": app.Spec.Version, "database": g.Database.Get(s).Name}, nil
	}

	g.Database.Name = func(*dependent.Scope, *v1.App) (string, error) { return "postgres", nil }
	printPass(orExit(workflow.FromStruct[*v1.App]("shop", &g)), &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "prod", Name: "postgres"}})
	// Output:
	// Database is Ready
	// Shop is Ready
	// prod web-shop map[database:postgres version:2.1]
}

func ExampleChart_check() {
	shop := &helm.Chart[*v1.App]{Source: orExit(fs.Sub(embedded, "testdata/shop"))}

	shop.Check = func(app *v1.App, obj *unstructured.Unstructured) error {
		if obj.GetNamespace() != app.Namespace {
			return errors.New("it is outside the App's namespace")
		}
		if kind := obj.GetAPIVersion() + "/" + obj.GetKind(); kind != "v1/ConfigMap" && kind != "apps/v1/Deployment" {
			return errors.New("its kind is not allowed")
		}
		return nil
	}

	b := workflow.New[*v1.App]("shop")
	b.Add("Shop", shop)
	printPass(orExit(b.Build()))
	// Output:
	// Shop is Failed
	// templates/shop.yaml: Secret prod/web-shop is refused: its kind is not allowed
}

func ExampleChart_elsewhere() {
	shop := &helm.Chart[*v1.App]{Source: orExit(fs.Sub(embedded, "testdata/shop"))}

	shop.Release = func(app *v1.App) client.ObjectKey {
		return client.ObjectKey{Namespace: "shops", Name: app.Namespace + "-" + app.Name}
	}
	shop.AllowLookup = func(_ *v1.App, kind schema.GroupKind, _ client.ObjectKey) bool {
		return kind == schema.GroupKind{Group: "storage.k8s.io", Kind: "StorageClass"}
	}

	b := workflow.New[*v1.App]("shop")
	b.Add("Shop", shop)
	printPass(orExit(b.Build()))
	// Output:
	// Shop is Ready
	// shops prod-web-shop map[database: version:latest]
}
