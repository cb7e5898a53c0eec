package soak_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	toolscache "k8s.io/client-go/tools/cache"
)

// atOnce is the number of slots in the operator's rollout.
const atOnce = 2

// slots judges the rollout from one watch of the Apps, whose events are in the order of the writes.
type slots struct {
	mu    sync.Mutex
	given tally // by App
}

// slotOn returns the App that the slot stored on this one is for, if any. A restored App has another's.
func (s *soak) slotOn(app *App) types.UID {
	var state struct {
		Dependents map[string]struct{ UID types.UID }
	}
	_ = json.Unmarshal([]byte(app.Annotations[s.stateKey()]), &state) // it may have none
	return state.Dependents["/rollout"].UID
}

// judgeSlots returns the handler for a new watch.
func (s *soak) judgeSlots() toolscache.ResourceEventHandler {
	holders := map[string]bool{}
	see := func(before, after any) {
		app := after.(*App)
		if s.slotOn(app) != app.UID || app.DeletionTimestamp != nil {
			delete(holders, app.Name)
			return
		}
		holders[app.Name] = true
		// One that comes back with a wiped state was given earlier.
		if old, known := before.(*App); !known || old.Annotations[s.stateKey()] == "" || s.slotOn(old) == app.UID {
			return
		}
		if len(holders) > atOnce {
			s.harm.add("too many slots: %s got one, and now they are with %v", app.Name, slices.Sorted(maps.Keys(holders)))
		}
		s.slots.mu.Lock()
		defer s.slots.mu.Unlock()
		s.slots.given[app.Name]++
	}
	return toolscache.ResourceEventHandlerFuncs{
		AddFunc: func(app any) { see(nil, app) }, UpdateFunc: see,
		DeleteFunc: func(app any) {
			key, _ := toolscache.DeletionHandlingObjectToName(app)
			delete(holders, key.Name)
		},
	}
}

func (l *slots) tally() tally {
	l.mu.Lock()
	defer l.mu.Unlock()
	return maps.Clone(l.given)
}

// rotate changes the Secrets of more Apps than there are slots, under faults. The
// world is at rest before, so none of them has an excuse to change without a slot.
func (s *soak) rotate(dice *rand.Rand) {
	names, before := slices.Sorted(maps.Keys(s.apps)), s.slots.tally()
	dice.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
	names = names[:min(len(names), atOnce+2)]
	s.faults.begin(rand.New(rand.NewPCG(dice.Uint64(), 0)))
	for _, name := range names {
		s.note(name, s.setInput(name, s.inputs[name]+"'"))
		s.faults.disturb(dice)
	}
	s.await("a slot for each App whose Secret has changed", func() error {
		for _, name := range names {
			if s.slots.tally()[name] == before[name] {
				return fmt.Errorf("%s has had none", name)
			}
		}
		return nil
	})
	s.awaitRest("the change of Secrets")
}
