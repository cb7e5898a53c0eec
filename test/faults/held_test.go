package faults_test

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
)

func TestFault65PausedTakeoverSeesTheObjects(t *testing.T) {
	inEachMode(t, func(t *testing.T, f *fixture) {
		g := &struct {
			Config  workload.Object[*corev1.ConfigMap]
			Adopted workload.Object[*corev1.ConfigMap] `dependsOn:"Config"`
			Members dependent.Set[*App, *corev1.ConfigMap]
		}{versioned("config"), versioned("adopted"), members()}
		g.Adopted.Adopt = true
		g.Config.Ready = func(_ *dependent.Scope, _ *App, c *corev1.ConfigMap) error {
			if c.Data["warm"] == "" {
				return dependent.Wait("it is cold")
			}
			return nil
		}
		f.app.Annotations, f.app.Spec.Replicas = map[string]string{"espalier.dev/paused": "true"}, 2
		f.Create(f.app)
		owners := []metav1.OwnerReference{*metav1.NewControllerRef(f.app, workload.GroupVersion.WithKind("App"))}
		earlier := append(f.members(), f.configMap("a-config"))
		for _, obj := range earlier {
			obj.SetOwnerReferences(owners)
			f.Create(obj)
		}
		f.start(g)
		f.awaitStatus()
		f.Settle()
		if message := f.condition("Ready").Message; !strings.Contains(message, "it is cold") || strings.Contains(message, "not exist") {
			t.Fatalf("Ready says %q", message)
		}

		f.Must(f.Patch(f.configMap("a-config"), `{"data":{"warm":"yes"}}`))
		f.awaitUnready("Adopted: ", "does not exist")
		f.Create(f.configMap("a-adopted"))
		f.awaitReady()
		f.assertStaysSilent()
		f.AssertRestartIsSilent()
		for _, obj := range append(earlier, f.configMap("a-adopted")) {
			if len(read(f, obj).GetAnnotations()) > 0 {
				t.Errorf("%s has been written to: %v", obj.GetName(), obj.GetAnnotations())
			}
		}

		f.Must(f.Patch(f.app, `{"metadata":{"annotations":null}}`))
		f.awaitVersion("a-adopted", "1")
	})
}

func TestFault65HeldDependentNamesAStranger(t *testing.T) {
	f := newFixture(t)
	config := versioned("config")
	config.Hold = func(*App) (bool, error) { return true, nil }
	f.Create(f.configMap("a-config"))
	f.run(f.build(dependents{"Config": &config}, workflow.PreviousManagers("manager")))
	f.Create(f.app)
	f.awaitStatus()
	if ready := f.condition("Ready"); ready.Status != "False" || !strings.Contains(ready.Message, "it exists and is not ours") {
		t.Errorf("Ready is %+v", ready)
	}
}

func TestFault65WorkflowWideHoldSeesTheObjects(t *testing.T) {
	f := newFixture(t)
	config := versioned("config")
	config.Adopt = true
	assertUntouched := f.guard(harness.Create(t, f.Cluster, f.configMap("a-config")))
	f.install(f.build(dependents{"Config": &config}, workflow.Hold(func(*App) (bool, error) { return true, nil })))
	assertUntouched("while it is held")
}
