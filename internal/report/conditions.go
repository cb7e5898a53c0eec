package report

import (
	"reflect"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The reasons of the Ready condition, which are also those of Events.
const (
	reasonConverged  = "Converged"
	reasonConverging = "Converging"
	ReasonFailed     = "Failed"
	reasonTimedOut   = "TimedOut"
	reasonDeleting   = "Deleting"
	reasonPaused     = "Paused"
)

// Status is a primary's status as JSON content. That serves any Go type for a
// condition, and keeps others' as they wrote them.
type Status = map[string]any

// Conditions says which conditions a workflow has.
type Conditions struct {
	Prefix string
	Groups []Group
	// CustomGeneration leaves status.observedGeneration to the author.
	CustomGeneration bool
}

// Group is a group that has a condition of its own.
type Group struct {
	Name, Type string
	Members    map[string]bool
}

// ReadyType returns the type of the workflow's Ready condition.
func (c Conditions) ReadyType() string { return c.Prefix + "Ready" }

// StalledType returns the type of its Stalled condition.
func (c Conditions) StalledType() string { return c.Prefix + "Stalled" }

// Ready returns the workflow's Ready condition in a status, or nil.
func (c Conditions) Ready(status Status) map[string]any {
	ready, _ := find(status, c.ReadyType())
	return ready
}

// WroteLast reports whether a status has the workflow's Ready condition, and shows no sign
// that another operator has handled the primary since.
func (c Conditions) WroteLast(status Status) bool {
	ready := c.Ready(status)
	observed, _ := status["observedGeneration"].(int64)
	if ours, stated := ready["observedGeneration"].(int64); stated && c.Prefix == "" && observed > ours {
		return false
	}
	switch ready["reason"] {
	case reasonConverged, reasonConverging, ReasonFailed, reasonTimedOut, reasonDeleting, reasonPaused:
		return true
	}
	return false
}

// Same reports whether two statuses agree in all that [Conditions.Put] sets.
func (c Conditions) Same(a, b Status) bool {
	differs := func(conditionType string) bool {
		inA, _ := find(a, conditionType)
		inB, _ := find(b, conditionType)
		return !reflect.DeepEqual(inA, inB)
	}
	return (c.Prefix != "" || reflect.DeepEqual(a["observedGeneration"], b["observedGeneration"])) &&
		!slices.ContainsFunc([]string{c.ReadyType(), c.StalledType(), c.Prefix + LeftBehind}, differs) &&
		!slices.ContainsFunc(c.Groups, func(g Group) bool { return differs(g.Type) })
}

// ShowsOverdue reports whether a status says of a dependent what it would after its timeout.
// That is the only trace of how long it had waited before a restart.
func (c Conditions) ShowsOverdue(status Status, generation int64, dependent string, timeout time.Duration) bool {
	ready := c.Ready(status)
	message, _ := ready["message"].(string)
	reasons, _, _ := ReadMessage(message, []string{dependent})
	return ready["observedGeneration"] == generation && strings.HasPrefix(reasons[dependent], OverdueReason(timeout, ""))
}

// Put sets the conditions for a pass in status. before is the status that the primary has.
func (c Conditions) Put(status, before Status, p *Pass, now time.Time) {
	set := func(conditionType string, condition metav1.Condition) {
		condition.Type, condition.ObservedGeneration = conditionType, p.Generation
		put(status, before, condition, now)
	}
	set(c.ReadyType(), p.readiness(p.Outcomes, p.Ready()))

	var stalled, left metav1.Condition
	if terminal := p.only(func(o *Outcome) bool { return IsTerminal(o.Failure()) }); len(terminal) > 0 {
		stalled = metav1.Condition{Status: metav1.ConditionTrue, Reason: "TerminalError", Message: Message(terminal)}
	}
	set(c.StalledType(), stalled)
	if len(p.Left) > 0 {
		left = metav1.Condition{Status: metav1.ConditionTrue, Reason: "Kept", Message: join(p.leftMessages(), separator)}
	}
	set(c.Prefix+LeftBehind, left)

	for _, g := range c.Groups {
		members := p.only(func(o *Outcome) bool { return g.Members[o.Name] })
		if settled := allSettled(members); settled && (p.Off(g.Name) || p.Deleting) {
			set(g.Type, metav1.Condition{})
		} else {
			set(g.Type, p.readiness(members, settled))
		}
	}
	if c.Prefix == "" && !c.CustomGeneration {
		status["observedGeneration"] = p.Generation
	}
}

func (p *Pass) readiness(outcomes []*Outcome, ready bool) metav1.Condition {
	c := metav1.Condition{Status: metav1.ConditionFalse, Reason: p.reason(outcomes), Message: Message(outcomes)}
	if ready {
		c.Status = metav1.ConditionTrue
	}
	return c
}

// reason sums up some of the outcomes in one word.
func (p *Pass) reason(outcomes []*Outcome) string {
	switch {
	case slices.ContainsFunc(outcomes, func(o *Outcome) bool { return o.State == Failed }):
		return ReasonFailed
	case slices.ContainsFunc(outcomes, func(o *Outcome) bool { return o.Overdue }):
		return reasonTimedOut
	case p.Deleting:
		return reasonDeleting
	case p.Paused:
		return reasonPaused
	case allSettled(outcomes):
		return reasonConverged
	}
	return reasonConverging
}

func (p *Pass) only(keep func(*Outcome) bool) []*Outcome {
	return slices.DeleteFunc(slices.Clone(p.Outcomes), func(o *Outcome) bool { return !keep(o) })
}

func (p *Pass) leftMessages() (messages []string) {
	for _, left := range p.Left {
		messages = append(messages, Clip(left.Message, MaxReasonBytes))
	}
	return messages
}

// find returns a condition of a status and its index, or nil and -1.
func find(status Status, conditionType string) (map[string]any, int) {
	list, _ := status["conditions"].([]any)
	for i, c := range list {
		if c, _ := c.(map[string]any); c["type"] == conditionType {
			return c, i
		}
	}
	return nil, -1
}

// put sets c in status, or removes it if it has no Status. Its time is the one it has in before, unless it has flipped.
func put(status, before Status, c metav1.Condition, now time.Time) {
	list, _ := status["conditions"].([]any)
	list = slices.Clone(list)
	next := map[string]any{
		"type": c.Type, "status": string(c.Status), "reason": c.Reason, "message": c.Message,
		"observedGeneration": c.ObservedGeneration, "lastTransitionTime": now.UTC().Format(time.RFC3339),
	}
	if old, _ := find(before, c.Type); old["status"] == next["status"] && old["lastTransitionTime"] != nil {
		next["lastTransitionTime"] = old["lastTransitionTime"]
	}
	switch _, i := find(status, c.Type); {
	case c.Status == "" && i >= 0:
		list = slices.Delete(list, i, i+1)
	case c.Status == "":
	case i >= 0:
		list[i] = next
	default:
		list = append(list, next)
	}
	status["conditions"] = list
}
