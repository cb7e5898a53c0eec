package workflow

import (
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/espalier/espalier/workflow/schedule"
)

// control adds the workflow's own controller to the manager.
func (r *Reconciler[P]) control(mgr manager.Manager) error {
	scheduling := r.schedule
	scheduling.Interval = nil // run keeps it, since a tick also drops the memos
	if scheduling.Rank == nil && (r.w.conditionPrefix != "" || r.w.customGeneration) && r.runner.Primaries.HasStatus {
		scheduling.Rank = func(primary P) int { // observedGeneration is another workflow's, or the author's
			switch ready := r.readyCondition(primary); {
			case ready != nil && ready["observedGeneration"] == nil && r.w.conditionPrefix == "":
				return schedule.Rank(primary) // its conditions have no such field
			case primary.GetDeletionTimestamp() != nil || ready["observedGeneration"] != primary.GetGeneration():
				return schedule.Changed
			case ready["status"] != "True":
				return schedule.Woken
			}
			return schedule.Routine
		}
	}
	options, err := schedule.ControllerOptions(mgr, r.w.primary.(P), r, scheduling)
	if err != nil {
		return err
	}
	c, err := controller.New(r.w.name, mgr, options)
	if err != nil {
		return err
	}
	return c.Watch(r.source)
}

// readyCondition returns the workflow's Ready condition on a primary, or nil.
func (r *Reconciler[P]) readyCondition(primary client.Object) map[string]any {
	return r.w.conditions.Ready(r.runner.Primaries.Status(primary))
}
