package workflowtest_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
	"github.com/espalier/espalier/workflow/workflowtest"
)

// Users' tests have such lists of writes.
func TestWhatATaskCreatesItselfIsNotListed(t *testing.T) {
	b := workflow.New[app]("tasks")
	b.Add("Seed", &dependent.Task[app]{
		Key: func(*dependent.Scope, app) (string, error) { return "once", nil },
		Run: func(s *dependent.Scope, a app, _ string) error {
			seed := &corev1.ConfigMap{ObjectMeta: named("seed")}
			seed.Namespace = a.Namespace
			return s.Client().Create(s.Context(), seed)
		},
	})
	workflowtest.New(t, build(t, b), workload.NewScheme(), workload.NewApp("", "a")).Pass().WantWrites("run Seed once")
}
