package dependent_test

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/espalier/espalier/dependent"
	v1 "github.com/espalier/espalier/test/workload"
)

// The earlier operator kept the version that it had migrated to in the status. A new App has none.
func ExampleTask_alreadyDone() {
	show(&dependent.Task[*v1.App]{
		Key:         func(_ *dependent.Scope, app *v1.App) (string, error) { return app.Spec.Version, nil },
		AlreadyDone: func(_ *dependent.Scope, app *v1.App) (string, error) { return app.Status.Values["migrated"], nil },
		Run:         func(*dependent.Scope, *v1.App, string) error { return nil },
	})
	// Output: Ready [Ran "2.19.1"]
}

func ExampleScope_Eventf() {
	show(&dependent.Value[*v1.App, int32]{Compute: func(s *dependent.Scope, app *v1.App) (int32, error) {
		if app.Spec.Replicas == 1 {
			s.Eventf(corev1.EventTypeWarning, "NoRedundancy", "%s has only one replica", app.Name)
		}
		return app.Spec.Replicas, nil
	}})
	// Output: Ready []
}
