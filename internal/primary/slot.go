package primary

import (
	"encoding/json"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/stamp"
)

// Slot returns the slot of a rollout that a primary has, if any. If its state has been wiped, the copy in its status counts.
func (k *Kind) Slot(primary client.Object) (slot stamp.Slot, has bool) {
	text := k.stateText(primary)
	if text == "" && k.StateField != "" {
		text, _ = k.Status(primary)[k.StateField].(string)
	}
	return slotIn(text, primary)
}

// Slot returns the one that the primary has now.
func (s *Session) Slot() (slot stamp.Slot, has bool) {
	return slotIn(s.stateText(s.Latest()), s.Latest())
}

func slotIn(text string, primary client.Object) (slot stamp.Slot, has bool) {
	if !strings.Contains(text, stamp.SlotEntry) || primary.GetDeletionTimestamp() != nil {
		return slot, false
	}
	stored, _ := parseState(text, primary) // a damaged one has no slot
	has = json.Unmarshal(stored.Dependents[stamp.SlotEntry], &slot) == nil
	return slot, has && slot.UID == primary.GetUID() && slot.Shard == primary.GetLabels()[stamp.ShardLabel]
}
