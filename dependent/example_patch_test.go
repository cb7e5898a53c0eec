package dependent_test

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"

	"github.com/espalier/espalier/dependent"
	v1 "github.com/espalier/espalier/test/workload"
)

func ExamplePatch() {
	role := dependent.Patch[*v1.App, *corev1.ServiceAccount]{
		Desired: func(_ *dependent.Scope, app *v1.App) ([]runtime.ApplyConfiguration, error) {
			account := corev1ac.ServiceAccount("backups", app.Namespace).
				WithAnnotations(map[string]string{"example.com/reads-" + app.Name: "true"})
			return []runtime.ApplyConfiguration{account}, nil
		},
	}
	show(&role)
	// Output: Waiting [] ServiceAccount shop/backups: it does not exist
}

func ExampleObject_apply() {
	service := dependent.Object[*v1.App, *corev1.Service]{
		Apply: func(_ *dependent.Scope, app *v1.App) (runtime.ApplyConfiguration, error) {
			return corev1ac.Service(app.Name, app.Namespace).WithSpec(corev1ac.ServiceSpec().
				WithPorts(corev1ac.ServicePort().WithPort(80)).
				WithPublishNotReadyAddresses(false)), nil
		},
	}
	show(&service)
	// Output: Ready [Created Service shop/web]
}
