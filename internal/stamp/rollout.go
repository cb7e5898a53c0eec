package stamp

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const (
	// RolloutAnnotation is for administrators. On a primary it is RolloutAllow or RolloutHold.
	RolloutAnnotation = "espalier.dev/rollout"
	// RolloutAllow lets all the primary's changes through without a slot.
	RolloutAllow = "allow"
	// RolloutHold takes its slot away, and gives it no other.
	RolloutHold = "hold"

	// TurnAnnotation is for administrators. It names an item of an Each that may change whatever the others do.
	TurnAnnotation = "espalier.dev/turn"

	// SlotEntry is the name of a Slot in the primary's state. No dependent that has state can have it.
	SlotEntry = "/rollout"
)

// Slot is what a primary stores while it has one of a rollout's slots.
type Slot struct {
	// UID and Shard void it on a primary that has been restored or moved.
	UID   types.UID   `json:"uid,omitempty"`
	Shard string      `json:"shard,omitempty"`
	Since metav1.Time `json:"since,omitzero"`
}
