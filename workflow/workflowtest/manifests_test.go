package workflowtest_test

import (
	"strings"
	"testing"
	"testing/fstest"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	v1 "github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
	"github.com/espalier/espalier/workflow/workflowtest"
)

const definedAndUsed = `
apiVersion: example.com/v1
kind: Gauge
metadata: {name: gauge}
spec: {version: VERSION}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: gauges.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Gauge, plural: gauges}
  versions: [{name: v1, served: true, storage: true}]
`

func TestTheKitRunsManifests(t *testing.T) {
	b := workflow.New[*v1.App]("vendor")
	b.Add("Vendor", &dependent.Manifests[*v1.App]{Desired: func(_ *dependent.Scope, app *v1.App) ([]client.Object, error) {
		objects, err := dependent.LoadManifests(fstest.MapFS{"a.yaml": {Data: []byte(strings.ReplaceAll(definedAndUsed, "VERSION", app.Spec.Version))}})
		if !app.Spec.DashboardsOff {
			objects = append(objects, v1.Dashboards(app))
		}
		return objects, err
	}})
	w, err := b.Build()
	if err != nil {
		t.Fatal(err)
	}
	k := workflowtest.New(t, w, v1.NewScheme(), v1.NewApp("shop", "web"))
	k.Pass().WantWrites("create CustomResourceDefinition gauges.example.com", "create Deployment web-dashboards")
	k.MarkReady()
	k.Converge().WantWrites("create Gauge gauge")
	k.Edit(func(app *v1.App) { app.Spec.Version, app.Spec.DashboardsOff = "next", true })
	k.Converge().WantWrites("update Gauge gauge", "delete Deployment web-dashboards")
	k.Delete()
	k.Converge().WantWrites("delete Gauge gauge")
}
