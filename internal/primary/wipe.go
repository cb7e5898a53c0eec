package primary

import (
	"encoding/json"
	"errors"
	"fmt"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/kinds"
)

// Any tool that replaces the primary wipes our state and our finalizer. This file puts them back.

// noteState remembers the state on a version of the primary. If that has lost it,
// noteState returns the state that it should have.
func (k *Kind) noteState(m *Memory, primary client.Object) (wiped string) {
	text, version := k.stateText(primary), primary.GetResourceVersion()
	m.mu.Lock()
	defer m.mu.Unlock()
	if kinds.Newer(m.stateVersion, version) {
		return ""
	}
	if text == "" && m.stateVersion == "" && k.StateField != "" {
		copied, _ := k.Status(primary)[k.StateField].(string)
		if stored, _ := parseState(copied, primary); len(stored.Dependents) > 0 {
			m.state, m.stateVersion = copied, version
		}
	}
	if text == "" {
		return m.state
	}
	if text != m.state {
		switch stored, _ := parseState(text, primary); {
		case isAnothers(text, primary):
			return m.state
		case len(stored.Dependents) == 0 || text == m.damaged:
			m.state = ""
		default:
			m.state = text
		}
	}
	m.stateVersion = version
	return ""
}

// LostState reports whether an update of a primary has wiped its state.
func (k *Kind) LostState(old, primary client.Object) bool {
	was, is := k.stateText(old), k.stateText(primary)
	if was == "" || was == is || old.GetUID() != primary.GetUID() {
		return false
	}
	return is == "" || isAnothers(is, primary)
}

// isAnothers reports whether a state has come with the manifest of another primary.
func isAnothers(text string, primary client.Object) bool {
	var stored state
	return json.Unmarshal([]byte(text), &stored) == nil && stored.Primary != "" && stored.Primary != stateName(primary)
}

// noteDamage lets people remove a state that cannot be read.
func (m *Memory) noteDamage(text string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.damaged = text; m.state == text {
		m.state = ""
	}
}

// withState returns a version of the primary with its state, even if that has been wiped.
func (s *Session) withState(stored client.Object) client.Object {
	wiped := s.noteState(s.memory, stored)
	if wiped == "" {
		return stored
	}
	object := stored.DeepCopyObject().(client.Object)
	s.putState(object, wiped)
	return object
}

// RestoreMarks puts back a state that has been wiped, and the finalizer if it is needed.
func (s *Session) RestoreMarks(finalize bool) (err error) {
	if finalize {
		err = s.Finalize()
	}
	if latest := s.latest.Load(); err == nil && latest.object != latest.stored {
		err = s.edit(func(latest *version, _ client.Object) error {
			if latest.object == latest.stored {
				return errUnchanged
			}
			return nil
		})
	}
	if err == nil || errors.Is(err, ErrGone) {
		return nil
	}
	return fmt.Errorf("putting back the primary's state or finalizer: %w", err)
}
