package workflow_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"k8s.io/apimachinery/pkg/types"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/espalier/espalier/dependent"
	v1 "github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
	"github.com/espalier/espalier/workflow/workflowtest"
)

// series returns a workflow's metrics that are not zero, a histogram by its count.
func series(t *testing.T, workflowName string) map[string]float64 {
	families, err := metrics.Registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	values := map[string]float64{}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			name := family.GetName()
			for _, label := range m.GetLabel() {
				name += " " + label.GetValue()
			}
			value := m.GetCounter().GetValue() + m.GetGauge().GetValue() + float64(m.GetHistogram().GetSampleCount())
			if name, ours := strings.CutSuffix(name, " "+workflowName); ours && value != 0 {
				values[strings.TrimPrefix(name, "espalier_")] = value
			}
		}
	}
	return values
}

func TestMetricsCountWhatPassesDid(t *testing.T) {
	name := fmt.Sprint("metered-", time.Now().UnixNano()) // the registry outlives a test
	b := workflow.New[*v1.App](name)
	b.Add("Config", &newShop().Config)
	b.Add("Check", &dependent.Value[*v1.App, int]{Compute: func(_ *dependent.Scope, app *v1.App) (int, error) {
		if app.Spec.DashboardsOff {
			return 0, errors.New("refused")
		}
		return 0, nil
	}})
	c, app := workflowtest.NewFakeClient(v1.NewScheme()), v1.NewApp("shop", "web")
	r := orExit(orExit(b.Build()).ForClient(c))
	passAfter := func(err error) {
		t.Helper()
		if _, runErr := r.Run(t.Context(), app); errors.Join(err, runErr) != nil {
			t.Fatal(err, runErr)
		}
	}
	passAfter(c.Create(t.Context(), app))
	passAfter(nil)
	passAfter(c.Patch(t.Context(), v1.Config(app), client.RawPatch(types.MergePatchType, []byte(`{"data":{"server.yml":"edited"}}`))))
	app.Spec.DashboardsOff = true
	passAfter(nil)

	want := map[string]float64{
		"passes_total ready": 3, "passes_total failed": 1,
		"memo_hits_total input": 3, "memo_hits_total match": 1,
		"dependent_duration_seconds Config": 3, "dependent_duration_seconds Check": 2,
		"dependent_writes_total Created Config": 1, "dependent_writes_total Updated Config": 1,
		"drift_repaired_total Config": 1, "dependent_errors_total Check": 1,
		"dependents Config Ready": 1, "dependents Check Failed": 1,
	}
	got := series(t, name)
	if age := got["longest_unready_seconds"]; age <= 0 {
		t.Errorf("the primary has been unready for %v s", age)
	}
	delete(got, "longest_unready_seconds")
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("metrics (-want +got):\n%s", diff)
	}
	r.Forget(client.ObjectKeyFromObject(app))
	gauges := cmpopts.IgnoreMapEntries(func(name string, _ float64) bool { return !strings.HasPrefix(name, "dependents ") })
	if diff := cmp.Diff(map[string]float64{}, series(t, name), gauges); diff != "" {
		t.Errorf("states after the primary has gone (-want +got):\n%s", diff)
	}
}

func TestLongestUnreadyIsTheAgeOfOnePrimary(t *testing.T) {
	name := fmt.Sprint("aged-", time.Now().UnixNano())
	b := workflow.New[*v1.App](name)
	b.Add("Check", &dependent.Value[*v1.App, int]{Compute: func(_ *dependent.Scope, app *v1.App) (int, error) {
		switch app.Spec.Version {
		case "waits", "paused":
			return 0, dependent.Wait("not yet")
		case "fails":
			return 0, errors.New("refused")
		}
		return 0, nil
	}})
	synctest.Test(t, func(t *testing.T) {
		c := workflowtest.NewFakeClient(v1.NewScheme())
		r := orExit(orExit(b.Build()).ForClient(c))
		for i, step := range []struct {
			app, becomes string
			minutes      float64 // one after the step
		}{
			{"a", "ready", 0}, {"a", "waits", 1}, {"b", "waits", 2}, {"a", "fails", 3},
			{"a", "ready", 3}, {"b", "paused", 0}, {"b", "waits", 1}, {"b", "gone", 0},
		} {
			app := v1.NewApp("shop", step.app)
			orExit(app, client.IgnoreAlreadyExists(c.Create(t.Context(), app)))
			orExit(app, c.Get(t.Context(), client.ObjectKeyFromObject(app), app))
			app.Spec.Version, app.Annotations = step.becomes, map[string]string{"espalier.dev/paused": fmt.Sprint(step.becomes == "paused")}
			if step.becomes == "gone" {
				r.Forget(client.ObjectKeyFromObject(app))
			} else {
				orExit(app, c.Update(t.Context(), app))
				orExit(r.Run(t.Context(), app))
			}
			time.Sleep(time.Minute)
			if got := series(t, name)["longest_unready_seconds"]; got != 60*step.minutes {
				t.Errorf("step %d: it is %v s, want %v minutes", i, got, step.minutes)
			}
		}
	})
}

func TestEveryRoundOfAFightCountsAsDrift(t *testing.T) {
	name := fmt.Sprint("fought-", time.Now().UnixNano())
	b := workflow.New[*v1.App](name)
	b.Add("Config", &newShop().Config)
	c, app, clock := workflowtest.NewFakeClient(v1.NewScheme()), v1.NewApp("shop", "web"), clocktesting.NewFakeClock(time.Now())
	r := orExit(orExit(b.Build()).ForClient(c, workflow.Clock(clock)))
	orExit(app, c.Create(t.Context(), app))
	orExit(r.Run(t.Context(), app))
	var backedOff bool
	for range 8 {
		orExit(app, c.Patch(t.Context(), v1.Config(app), client.RawPatch(types.MergePatchType, []byte(`{"data":{"server.yml":"edited"}}`))))
		backedOff = strings.Contains(orExit(r.Run(t.Context(), app)).Message(), "backing off")
		clock.Step(40 * time.Second)
		orExit(r.Run(t.Context(), app))
		clock.Step(time.Millisecond)
	}
	if got := series(t, name)["drift_repaired_total Config"]; got != 8 || !backedOff {
		t.Errorf("%v repairs are counted, want 8; it has backed off: %t", got, backedOff)
	}
}
