package engine

import (
	"fmt"

	"github.com/espalier/espalier/internal/report"
)

// retriesWithoutInput takes 7 s with the default backoff.
const retriesWithoutInput = 2

// RemoveAll removes everything of a deleted primary, leaves first, and reports whether all has gone.
func (p *Pass) RemoveAll() bool {
	p.deleting = true
	for i := range p.steps {
		if s := &p.steps[i]; s.node.Remove != nil || s.node.Role == Join {
			s.mode, s.off, s.held = removing, true, false
		}
	}
	p.reverse.Walk(visitor{p})
	for i := range p.steps {
		if s := &p.steps[i]; s.mode == removing && s.State != report.Absent {
			return false
		}
	}
	return true
}

// RemoveNothing ends the pass for a deleted primary whose dependents are not ours to remove.
func (p *Pass) RemoveNothing() {
	for i := range p.steps {
		p.steps[i].State = report.Absent
	}
}

// remove is the one way in which a node goes, whether it was switched off, has
// left the code or has lost its primary.
func remove(r *Run) error {
	err := r.node.Remove(r)
	if lacksInput := r.missing || r.sawEmpty && report.AsWait(err) == nil; err == nil || !r.pass.deleting || !lacksInput {
		return err
	}
	// Only a Get shows that the input was needed. Otherwise the trouble may pass.
	if r.broken == nil && !report.IsTerminal(err) && r.before.attempts < retriesWithoutInput {
		return err
	}
	// Waiting for an input that cannot come back would keep the primary for ever.
	if lost, lostErr := r.pass.world.InputsLost(); lostErr != nil {
		return fmt.Errorf("%s; %w", report.ReasonOf(err), lostErr)
	} else if !lost {
		return err
	}
	r.pass.Warn(report.Warning{
		Dependent: r.Name, Reason: report.LeftBehind,
		Message: fmt.Sprintf("%s is left behind, because its namespace is terminating: %s", r.Name, report.ReasonOf(err)),
	})
	return nil
}

// holdRemoval leaves a node that is switched off but held as it is.
func holdRemoval(r *Run) error {
	if retained, _, err := r.Retained(); retained || err != nil {
		return err
	}
	if r.node.Exists != nil {
		if exists, err := r.node.Exists(r); !exists {
			return err
		}
	}
	return report.WaitForEvent("to be removed")
}

// nothingToRemove reports whether a removal is known to call no function of the author's.
func (j *job) nothingToRemove() bool {
	if j.mode != removing || j.node.Opaque || j.node.Exists == nil {
		return j.mode == removing && !j.node.Opaque && j.node.ReadOnly
	}
	check := new(job).init(j.pass, j.index, peeking, nil)
	var exists bool
	check.execute(func(r *Run) (err error) {
		exists, err = j.node.Exists(r)
		return err
	})
	return !exists && check.Ready
}
