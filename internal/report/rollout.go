package report

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Rollout is how a primary stands in a rollout, and the reason of its condition for that. It is
// empty, and there is no condition, for one that has nothing to do with any.
type Rollout string

// The standings of a primary.
const (
	WaitingForSlot Rollout = "WaitingForSlot"
	OnHold         Rollout = "OnHold"
	SlotRefused    Rollout = "SlotRefused"
	HasSlot        Rollout = "HasSlot"
	RolloutStalled Rollout = "RolloutStalled"
	// Edited is read back by later passes: it is the only trace that an edit is still being applied.
	Edited Rollout = "Edited"
)

// The texts are constant, so that a line that moves writes to none of those that stay in it.
var rolloutConditions = map[Rollout]metav1.Condition{
	WaitingForSlot: rolloutCondition(WaitingForSlot, metav1.ConditionTrue, "Changes wait for a slot in the rollout"),
	OnHold:         rolloutCondition(OnHold, metav1.ConditionTrue, "Changes wait, since an annotation keeps it out of the rollout"),
	SlotRefused:    rolloutCondition(SlotRefused, metav1.ConditionTrue, "Changes wait, since taking a slot has failed; an Event has the error"),
	HasSlot:        rolloutCondition(HasSlot, metav1.ConditionFalse, "It has a slot in the rollout until it is ready"),
	RolloutStalled: rolloutCondition(RolloutStalled, metav1.ConditionFalse, "It keeps its slot in the rollout, since it does not become ready"),
	Edited:         rolloutCondition(Edited, metav1.ConditionFalse, "An edit is being applied, which needs no slot"),
}

func rolloutCondition(reason Rollout, status metav1.ConditionStatus, message string) metav1.Condition {
	return metav1.Condition{Status: status, Reason: string(reason), Message: message}
}

// Waits reports whether the primary has changes that wait.
func (r Rollout) Waits() bool { return r == WaitingForSlot || r == OnHold || r == SlotRefused }

// Holds reports whether it has a slot.
func (r Rollout) Holds() bool { return r == HasSlot || r == RolloutStalled }

// Message returns that of the condition.
func (r Rollout) Message() string { return rolloutConditions[r].Message }

func (c Conditions) rolloutType() string { return c.Prefix + "RolloutPending" }

// RolloutIn returns the standing that a status shows. A condition of that type with another reason is someone else's.
func (c Conditions) RolloutIn(status Status) Rollout {
	reason, _ := find(status, c.rolloutType())["reason"].(string)
	if _, ours := rolloutConditions[Rollout(reason)]; ours {
		return Rollout(reason)
	}
	return ""
}

// IsEdited reports whether a status shows that the primary has an edit of its own which has not been applied in full.
// The observedGeneration of an earlier operator counts, so that a takeover is rolled out too.
func (c Conditions) IsEdited(status Status, generation int64) bool {
	observed, stated := c.Ready(status)["observedGeneration"].(int64)
	if !stated && c.Prefix == "" {
		observed, stated = status["observedGeneration"].(int64)
	}
	return !stated || observed != generation || c.RolloutIn(status) == Edited
}
