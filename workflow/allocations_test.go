package workflow_test

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/internal/stamp"
	"github.com/espalier/espalier/test/harness"
	v1 "github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
	"github.com/espalier/espalier/workflow/workflowtest"
)

// unchangedAllocations counts those of an unchanged pass, for a primary with these annotations.
func unchangedAllocations(t *testing.T, annotations map[string]string, options ...workflow.SetupOption) float64 {
	b := workflow.New[*v1.App]("quiet") // with no kinds, since ForClient would list them in each pass
	b.Add("One", &dependent.Value[*v1.App, int]{Compute: func(*dependent.Scope, *v1.App) (int, error) { return 1, nil }})
	c, app := workflowtest.NewFakeClient(v1.NewScheme()), v1.NewApp("shop", "web")
	app.Annotations = annotations
	harness.Must(t, c.Create(t.Context(), app))
	r := orExit(orExit(b.Build()).ForClient(c, options...))
	pass := func() { orExit(r.Run(t.Context(), app)) }
	pass()
	harness.Must(t, c.Get(t.Context(), client.ObjectKeyFromObject(app), app))
	fewest := math.Inf(1) // since the race detector empties pools at random
	for range 50 {
		fewest = min(fewest, testing.AllocsPerRun(1, pass))
	}
	return fewest
}

func TestAnUnchangedPassDoesNotParseTheState(t *testing.T) {
	allocations := func(entries int) float64 {
		var stored []string
		for i := range entries {
			stored = append(stored, fmt.Sprintf(`"Task%d":{"done":true}`, i))
		}
		state := `{"primary":"shop/web","dependents":{` + strings.Join(stored, ",") + "}}"
		return unchangedAllocations(t, map[string]string{stamp.StatePrefix + "quiet": state})
	}
	if few, many := allocations(1), allocations(100); many != few {
		t.Errorf("a pass makes %v allocations with one entry in the state, and %v with 100", few, many)
	}
}
