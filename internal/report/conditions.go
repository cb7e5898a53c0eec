package report

import (
	"reflect"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/espalier/espalier/internal/member"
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
	return find(status, c.ReadyType())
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
	inA, inB := byType(a), byType(b)
	differs := func(conditionType string) bool { return !reflect.DeepEqual(inA[conditionType], inB[conditionType]) }
	return (c.Prefix != "" || reflect.DeepEqual(a["observedGeneration"], b["observedGeneration"])) &&
		!slices.ContainsFunc([]string{c.ReadyType(), c.StalledType(), c.Prefix + LeftBehind, c.rolloutType()}, differs) &&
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

// ShowsUnsettled reports whether a status names a dependent as one that holds its primary up.
func (c Conditions) ShowsUnsettled(status Status, dependent string) bool {
	message, _ := c.Ready(status)["message"].(string)
	reasons, _, _ := ReadMessage(message, []string{dependent})
	return len(reasons) > 0
}

// Put sets the conditions for a pass in status. before is the status that the primary has.
func (c Conditions) Put(status, before Status, p *Pass, now time.Time) {
	conditions := make([]metav1.Condition, 0, 3+len(c.Groups))
	set := func(conditionType string, condition metav1.Condition) {
		condition.Type, condition.ObservedGeneration = conditionType, p.Generation
		conditions = append(conditions, condition)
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
	if p.Rollout != "" || c.RolloutIn(before) != "" {
		set(c.rolloutType(), rolloutConditions[p.Rollout])
	}

	for i, members := range c.membersIn(p) {
		g := c.Groups[i]
		if settled := allSettled(members); settled && (p.Off(g.Name) || p.Deleting) {
			set(g.Type, metav1.Condition{})
		} else {
			set(g.Type, p.readiness(members, settled))
		}
	}
	put(status, before, conditions, now)
	if c.Prefix == "" && !c.CustomGeneration {
		status["observedGeneration"] = p.Generation
	}
}

// membersIn returns the outcomes of each group's members.
func (c Conditions) membersIn(p *Pass) [][]*Outcome {
	members, groupsOf := make([][]*Outcome, len(c.Groups)), map[string][]int{}
	for i, g := range c.Groups {
		for name := range g.Members {
			groupsOf[name] = append(groupsOf[name], i)
		}
	}
	for _, o := range p.Outcomes {
		groups, named := groupsOf[o.Name]
		if !named {
			groups = groupsOf[member.Declared(o.Name)]
		}
		for _, i := range groups {
			members[i] = append(members[i], o)
		}
	}
	return members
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

// find returns a condition of a status, or nil.
func find(status Status, conditionType string) map[string]any {
	list, _ := status["conditions"].([]any)
	for _, c := range list {
		if c, _ := c.(map[string]any); c["type"] == conditionType {
			return c
		}
	}
	return nil
}

// byType returns the first condition of each type in a status.
func byType(status Status) map[string]map[string]any {
	list, _ := status["conditions"].([]any)
	all := make(map[string]map[string]any, len(list))
	for _, c := range slices.Backward(list) {
		all[typeOf(c)], _ = c.(map[string]any)
	}
	return all
}

func typeOf(condition any) string {
	fields, _ := condition.(map[string]any)
	conditionType, _ := fields["type"].(string)
	return conditionType
}

// put sets the conditions in status, and removes those that have no Status. The time of each is the
// one that it has in before, unless it has flipped.
func put(status, before Status, conditions []metav1.Condition, now time.Time) {
	old, ours := byType(before), make(map[string]map[string]any, len(conditions))
	for _, c := range conditions {
		if ours[c.Type] = nil; c.Status == "" {
			continue
		}
		next := map[string]any{
			"type": c.Type, "status": string(c.Status), "reason": c.Reason, "message": c.Message,
			"observedGeneration": c.ObservedGeneration, "lastTransitionTime": now.UTC().Format(time.RFC3339),
		}
		if was := old[c.Type]; was["status"] == next["status"] && was["lastTransitionTime"] != nil {
			next["lastTransitionTime"] = was["lastTransitionTime"]
		}
		ours[c.Type] = next
	}
	var list []any
	existing, _ := status["conditions"].([]any)
	for _, c := range existing {
		if next, is := ours[typeOf(c)]; !is {
			list = append(list, c)
		} else if delete(ours, typeOf(c)); next != nil {
			list = append(list, next)
		}
	}
	for _, c := range conditions {
		if next := ours[c.Type]; next != nil {
			list = append(list, next)
		}
	}
	status["conditions"] = list
}
