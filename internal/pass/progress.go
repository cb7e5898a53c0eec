package pass

import (
	"encoding/json"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// A view has no state on it, since a function might copy that into an object. But a
// task's Progress is given nothing else, so it finds the state by the running pass.

type primaryID struct {
	key client.ObjectKey
	uid types.UID
}

func idOf(primary client.Object) primaryID {
	return primaryID{client.ObjectKeyFromObject(primary), primary.GetUID()}
}

var running = struct {
	sync.Mutex
	passes map[primaryID][]*Pass
}{passes: map[primaryID][]*Pass{}}

// showState lets [Stored] find the state that the pass began with, until hideState.
func (p *Pass) showState() {
	if p.viewLacksState {
		id := idOf(p.first.object)
		running.Lock()
		defer running.Unlock()
		running.passes[id] = append(running.passes[id], p)
	}
}

func (p *Pass) hideState() {
	if p.viewLacksState {
		id := idOf(p.first.object)
		running.Lock()
		defer running.Unlock()
		if running.passes[id] = slices.DeleteFunc(running.passes[id], func(other *Pass) bool { return other == p }); len(running.passes[id]) == 0 {
			delete(running.passes, id)
		}
	}
}

// behindView returns the primary that a view, or a copy of one, was made from.
func behindView(primary client.Object) client.Object {
	if primary.GetResourceVersion() != "" {
		return primary
	}
	running.Lock()
	defer running.Unlock()
	passes := running.passes[idOf(primary)]
	if len(passes) == 0 {
		return primary
	}
	i := slices.IndexFunc(passes, func(p *Pass) bool { return p.primary == primary })
	return passes[max(i, 0)].first.object
}

// Stored decodes into v what one dependent has stored on a primary, if anything.
func Stored(primary client.Object, managers []string, dependent string, v any) error {
	stored, err := readState(behindView(primary), managers)
	if text := stored.Dependents[dependent]; text != nil {
		return json.Unmarshal(text, v)
	}
	return err
}
