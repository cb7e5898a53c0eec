package workflow_test

import (
	"fmt"

	"github.com/espalier/espalier/dependent"
	v1 "github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
)

func ExampleFinalizer() {
	app, _ := firstPass(orExit(workflow.FromStruct[*v1.App]("shop", newShop(),
		workflow.Finalizer("example.com/cleanup"), workflow.PreviousFinalizers("cleanup.example.com"))))
	fmt.Println(app.Finalizers)
	// Output: [example.com/cleanup]
}

// The earlier finalizer is replaced by espalier.dev/shop on each primary that has it.
func ExamplePreviousFinalizers() {
	_, err := workflow.FromStruct[*v1.App]("shop", newShop(), workflow.PreviousFinalizers("example.com/cleanup"))
	fmt.Println(err)
	// Output: <nil>
}

func ExampleHold() {
	untilApproved := workflow.Hold(func(app *v1.App) (bool, error) { return app.Labels["example.com/approved"] != "true", nil })
	app, _ := firstPass(orExit(workflow.FromStruct[*v1.App]("shop", newShop(), untilApproved)))
	fmt.Println(app.Status.Conditions[0].Reason)
	// Output: Paused
}

// Here observedGeneration is the last generation that became ready.
func ExampleCustomObservedGeneration() {
	status := workflow.Status(func(_ *dependent.Scope, app *v1.App, result workflow.Result) error {
		if result.Ready && !result.Paused {
			app.Status.ObservedGeneration = app.Generation
		}
		return nil
	})
	app, _ := firstPass(orExit(workflow.FromStruct[*v1.App]("shop", newShop(), status, workflow.CustomObservedGeneration())))
	fmt.Println(app.Status.Conditions[0].Reason, app.Status.ObservedGeneration)
	// Output: Converging 0
}
