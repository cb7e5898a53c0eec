package primary

import (
	"encoding/json"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// A view has no state on it, since a function might copy that into an object. But a
// task's Progress is given nothing else, so it finds the state by the open session.

type identity struct {
	key client.ObjectKey
	uid types.UID
}

func identityOf(primary client.Object) identity {
	return identity{client.ObjectKeyFromObject(primary), primary.GetUID()}
}

var showing = struct {
	sync.Mutex
	sessions map[identity][]*Session
}{sessions: map[identity][]*Session{}}

// Show lets [Stored] find the state of a version of the primary by the session's View, until Hide.
func (s *Session) Show(primary client.Object) {
	if s.shown == nil && s.stateText(primary) == "" {
		return
	}
	id := identityOf(s.View)
	showing.Lock()
	defer showing.Unlock()
	if s.shown = primary; !slices.Contains(showing.sessions[id], s) {
		showing.sessions[id] = append(showing.sessions[id], s)
	}
}

// Hide undoes Show.
func (s *Session) Hide() {
	if s.shown == nil {
		return
	}
	id := identityOf(s.View)
	showing.Lock()
	defer showing.Unlock()
	if showing.sessions[id] = slices.DeleteFunc(showing.sessions[id], func(other *Session) bool { return other == s }); len(showing.sessions[id]) == 0 {
		delete(showing.sessions, id)
	}
}

// behindView returns the primary that a view, or a copy of one, stands for.
func behindView(primary client.Object) client.Object {
	showing.Lock()
	defer showing.Unlock()
	sessions := showing.sessions[identityOf(primary)]
	if len(sessions) == 0 || primary.GetResourceVersion() != "" {
		return primary
	}
	i := slices.IndexFunc(sessions, func(s *Session) bool { return s.View == primary })
	return sessions[max(i, 0)].shown
}

// Stored decodes into v what is stored on a primary under a name, if anything.
func Stored(primary client.Object, managers []string, name string, v any) error {
	stored, err := readState(behindView(primary), managers)
	if text := stored.Dependents[name]; text != nil {
		return json.Unmarshal(text, v)
	}
	return err
}
