package pass

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/stamp"
)

// Any tool that replaces the primary wipes our state and our finalizer. This file puts them back.

// noteState remembers the state on a version of the primary. If that has lost it,
// noteState returns the state that it should have.
func (e *Engine) noteState(m *Memory, primary client.Object) (wiped string) {
	text, version := stateText(primary, e.Managers), primary.GetResourceVersion()
	m.mu.Lock()
	defer m.mu.Unlock()
	if kinds.Newer(m.stateVersion, version) {
		return ""
	}
	if text == "" && m.stateVersion == "" && e.StateCopy != nil {
		if copied := e.StateCopy(primary); copied != "" {
			if stored, _ := parseState(copied, primary); len(stored.Dependents) > 0 {
				m.state, m.stateVersion = copied, version
			}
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
func (e *Engine) LostState(old, primary client.Object) bool {
	was, is := stateText(old, e.Managers), stateText(primary, e.Managers)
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
func (k *known) noteDamage(text string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.damaged = text; k.state == text {
		k.state = ""
	}
}

// StateToCopy returns the state that a copy in the status should hold.
func (p *Pass) StateToCopy() string {
	p.memory.mu.Lock()
	defer p.memory.mu.Unlock()
	return p.memory.state
}

// recordOf returns a version of the primary, with its state even if that has been wiped.
func (p *Pass) recordOf(stored client.Object) (object client.Object) {
	wiped := p.noteState(p.memory, stored)
	if wiped == "" {
		return stored
	}
	object = stored.DeepCopyObject().(client.Object)
	p.putState(object, wiped)
	return object
}

// restoreMarks puts back a state that has been wiped, and the finalizer if anything needs it.
func (p *Pass) restoreMarks() error {
	finalize := !p.hasFinalizer() && p.needsFinalizer()
	if latest := p.latest.Load(); latest.object == latest.stored && !finalize {
		return nil
	}
	err := p.edit(nil, func(latest *primaryRecord, next client.Object) error {
		if added := finalize && p.addFinalizer(next) == nil; !added && latest.object == latest.stored {
			return errUnchanged
		}
		return nil
	})
	if err == nil || errors.Is(err, ErrPrimaryGone) {
		return nil
	}
	return fmt.Errorf("putting back the primary's state or finalizer: %w", err)
}

// needsFinalizer reports whether something exists that the garbage collector will not take.
func (p *Pass) needsFinalizer() bool {
	if len(p.storedThings()) > 0 {
		return true
	}
	for i := range p.steps {
		s := &p.steps[i]
		if s.node.FinalizesFirst && p.memory.hadFinalizer && (s.memo == nil || s.memo.State != Absent) {
			return true
		}
		if s.look(); slices.ContainsFunc(s.own, s.outlivesPrimary) {
			return true
		}
	}
	return false
}

func (s *Step) outlivesPrimary(obj client.Object) bool {
	p := s.pass
	stray := s.node.Role == Strays && p.kindOf(s.index) != kinds.Definition
	if stray && p.owner.Primary.Collectable(obj) || s.node.Role == Dependent && s.Collected(obj.GetNamespace()) {
		return false
	}
	record, _ := stamp.Read(obj, p.kindOf(s.index).Kind)
	return record.Primary.UID == p.owner.Primary.UID && (!stray || !record.Retain)
}

// finalizeForIdle is for a kind of the author's that did not get to run after a restart,
// and so has not put the finalizer back itself. Only its Inspect can tell whether it exists.
func (p *Pass) finalizeForIdle() error {
	for i := range p.steps {
		s := &p.steps[i]
		if !s.node.FinalizesFirst || s.State == Absent || p.memory.memos[i] != nil || p.hasFinalizer() {
			continue
		}
		if handled, _ := p.reported(); handled && p.peek(i).written {
			if err := p.finalize(nil); err != nil && !errors.Is(err, ErrPrimaryGone) {
				return fmt.Errorf("putting back the primary's finalizer: %w", err)
			}
		}
	}
	return nil
}

// reported says whether the primary's status shows an earlier pass, and a ready one for this generation.
func (p *Pass) reported() (handled, ready bool) {
	if p.input.Reported == nil {
		return false, false
	}
	return p.input.Reported(p.first.object)
}
