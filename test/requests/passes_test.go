package requests_test

import (
	"regexp"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
)

// Users search their logs for the two lines. This also checks the harness, which does not read them.
func TestEachPassIsCountedAndLogsThatItBeginsAndEnds(t *testing.T) {
	t.Parallel()
	f := harness.New(t, shared.Get(t))
	var runs atomic.Int32
	b := workflow.New[*workload.App]("logged")
	b.Add("Probe", &dependent.Value[*workload.App, bool]{
		Options: dependent.Options{Volatile: true},
		Compute: func(s *dependent.Scope, _ *workload.App) (bool, error) {
			s.Logger().V(1).Info("The author's own line")
			runs.Add(1)
			return true, nil
		},
	})
	w, err := b.Build()
	f.Must(err)
	f.StartOperator(harness.Config{Setup: func(mgr manager.Manager) error { return w.SetupWithManager(mgr) }})
	app := workload.NewApp(f.Namespace, "a")
	f.Create(app)
	f.AwaitReady(app)
	f.Edit(app, func() { app.Spec.Version = "3.5.0" })
	f.AwaitReady(app)
	f.Delete(app) // which calls Reconcile, but is no pass
	f.Settle()

	passes := int(runs.Load())
	if begun, ended := f.Passes(); passes < 2 || begun != passes || ended != passes {
		t.Errorf("%d passes have begun and %d ended; want %d, and at least 2", begun, ended, passes)
	}
	var got []string
	debug := regexp.MustCompile(`"level"=1 "msg"="([^"]*)".* "name"="a"`)
	for _, line := range f.Logs() {
		if match := debug.FindStringSubmatch(line); match != nil {
			got = append(got, match[1])
		}
	}
	if diff := cmp.Diff(slices.Repeat([]string{"Pass begins", "The author's own line", "Pass ends"}, passes), got); diff != "" {
		t.Errorf("debug lines (-want +got):\n%s", diff)
	}
}
