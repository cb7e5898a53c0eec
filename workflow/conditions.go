package workflow

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/pass"
)

// The reasons of the Ready condition, which are also those of Events.
const (
	reasonConverged  = "Converged"
	reasonConverging = "Converging"
	reasonFailed     = "Failed"
	reasonTimedOut   = "TimedOut"
	reasonDeleting   = "Deleting"
	reasonPaused     = "Paused"
)

// groupCondition is the condition of one group.
type groupCondition struct {
	conditionType string
	node          int
	members       map[string]bool
}

func (w *Workflow[P]) readyType() string   { return w.conditionPrefix + "Ready" }
func (w *Workflow[P]) stalledType() string { return w.conditionPrefix + "Stalled" }
func (w *Workflow[P]) leftType() string    { return w.conditionPrefix + pass.LeftBehind }

func (c *construction[P]) addConditions() {
	w := c.w
	if field, declared := kinds.Field(reflect.TypeFor[P](), "status"); declared && field.Type.Kind() == reflect.Struct {
		w.statusField = field.Index
	}
	if !plainName.MatchString(w.readyType()) {
		c.problem("its ConditionPrefix may have only letters and digits")
	}
	taken := map[string]bool{w.readyType(): true, w.stalledType(): true}
	for i, members := range c.members() {
		e := c.entries[i]
		if e.group == nil {
			continue
		}
		g := groupCondition{
			conditionType: cmp.Or(e.group.Condition, w.conditionPrefix+strings.ReplaceAll(e.name, ".", "")+"Ready"),
			node:          i, members: map[string]bool{},
		}
		if taken[g.conditionType] || !plainName.MatchString(g.conditionType) {
			c.problem("%s cannot have the condition %q, which is taken or malformed; set another Condition", e.name, g.conditionType)
		}
		taken[g.conditionType] = true
		for _, member := range members {
			g.members[c.entries[member].name] = true
		}
		w.groups = append(w.groups, g)
	}
}

// reason sums up a result in one word.
func reason(p *pass.Pass, result Result) string {
	some := func(is func(Outcome) bool) bool { return slices.ContainsFunc(result.Outcomes, is) }
	switch {
	case some(func(o Outcome) bool { return o.State == Failed }):
		return reasonFailed
	case some(func(o Outcome) bool { return o.TimedOut }):
		return reasonTimedOut
	case p.Terminating():
		return reasonDeleting
	case p.Paused():
		return reasonPaused
	case result.Ready:
		return reasonConverged
	}
	return reasonConverging
}

// conditions returns the workflow's conditions. One without a Status must not be there.
func (w *Workflow[P]) conditions(p *pass.Pass, result Result) []metav1.Condition {
	readiness := func(conditionType string, result Result) metav1.Condition {
		c := metav1.Condition{Type: conditionType, Status: metav1.ConditionFalse, Reason: reason(p, result), Message: result.Message()}
		if result.Ready {
			c.Status = metav1.ConditionTrue
		}
		return c
	}
	stalled := metav1.Condition{Type: w.stalledType()}
	if terminal := result.only(func(o Outcome) bool { return pass.IsTerminal(o.Err) }); len(terminal.Outcomes) > 0 {
		stalled.Status, stalled.Reason, stalled.Message = metav1.ConditionTrue, "TerminalError", terminal.Message()
	}
	left := metav1.Condition{Type: w.leftType()}
	if parts := leftBehind(p); parts != nil {
		left.Status, left.Reason, left.Message = metav1.ConditionTrue, "Kept", join(parts, "; ")
	}
	conditions := []metav1.Condition{readiness(w.readyType(), result), stalled, left}
	for _, g := range w.groups {
		part := result.only(func(o Outcome) bool { return g.members[o.Name] })
		if part.Ready && (p.Off(g.node) || p.Terminating()) {
			conditions = append(conditions, metav1.Condition{Type: g.conditionType})
		} else {
			conditions = append(conditions, readiness(g.conditionType, part))
		}
	}
	return conditions
}

func leftBehind(p *pass.Pass) (parts []string) {
	for _, left := range p.LeftBehind() {
		parts = append(parts, clip(left.Message, maxReasonBytes))
	}
	return parts
}

func (r Result) only(keep func(Outcome) bool) Result {
	part := Result{Ready: true}
	for _, o := range r.Outcomes {
		if keep(o) {
			part.Outcomes, part.Ready = append(part.Outcomes, o), part.Ready && o.Settled
		}
	}
	return part
}

// statusOf returns a copy, one level deep, of a primary's status. Working on JSON's
// form serves any Go type for a condition, and keeps others' as they wrote them.
func (w *Workflow[P]) statusOf(primary client.Object) (map[string]any, error) {
	if w.statusField != nil {
		return runtime.DefaultUnstructuredConverter.ToUnstructured(reflect.ValueOf(primary).Elem().FieldByIndex(w.statusField).Addr().Interface())
	}
	content, err := kinds.Content(primary)
	status := map[string]any{}
	if stored, is := content["status"].(map[string]any); is {
		maps.Copy(status, stored)
	}
	return status, err
}

// findCondition returns a condition of a status and its index, or nil and -1.
func findCondition(status map[string]any, conditionType string) (map[string]any, int) {
	list, _ := status["conditions"].([]any)
	for i, c := range list {
		if c, _ := c.(map[string]any); c["type"] == conditionType {
			return c, i
		}
	}
	return nil, -1
}

// setCondition puts c in status. Its time is the one it has in before, unless it has flipped.
func setCondition(status, before map[string]any, c metav1.Condition, generation int64, now time.Time) {
	list, _ := status["conditions"].([]any)
	list = slices.Clone(list)
	next := map[string]any{
		"type": c.Type, "status": string(c.Status), "reason": c.Reason, "message": c.Message,
		"observedGeneration": generation, "lastTransitionTime": now.UTC().Format(time.RFC3339),
	}
	if old, _ := findCondition(before, c.Type); old["status"] == next["status"] && old["lastTransitionTime"] != nil {
		next["lastTransitionTime"] = old["lastTransitionTime"]
	}
	switch _, i := findCondition(status, c.Type); {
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

// readyCondition returns the workflow's Ready condition on a primary, or nil.
func (w *Workflow[P]) readyCondition(primary client.Object) map[string]any {
	return w.condition(primary, w.readyType())
}

func (w *Workflow[P]) condition(primary client.Object, conditionType string) map[string]any {
	status, _ := w.statusOf(primary) // one that cannot be encoded has none
	condition, _ := findCondition(status, conditionType)
	return condition
}

func (w *Workflow[P]) reported(primary client.Object) (handled, ready bool) {
	condition := w.readyCondition(primary)
	return condition != nil, condition["status"] == string(metav1.ConditionTrue) && condition["observedGeneration"] == primary.GetGeneration()
}

// statusIsCurrent reports whether the Ready condition is for the primary's generation.
func (w *Workflow[P]) statusIsCurrent(primary client.Object) bool {
	return w.readyCondition(primary)["observedGeneration"] == primary.GetGeneration()
}

func (w *Workflow[P]) wasOverdue(primary client.Object, dependent string) bool {
	message, _ := w.readyCondition(primary)["message"].(string)
	return w.statusIsCurrent(primary) && strings.Contains("; "+message, "; "+dependent+": "+pass.OverduePhrase)
}
