package primary

import (
	"cmp"
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/content"
	"github.com/espalier/espalier/internal/report"
	"github.com/espalier/espalier/internal/stamp"
)

// state is the format of the annotation in which a workflow's dependents keep
// what must survive a restart.
type state struct {
	// Primary voids the state on a manifest that was copied under another name.
	Primary    string                     `json:"primary"`
	Dependents map[string]json.RawMessage `json:"dependents"`
}

func stateText(primary client.Object, managers []string) string {
	if len(primary.GetAnnotations()) == 0 {
		return ""
	}
	for _, manager := range managers {
		if text := content.Annotation(primary, stamp.StatePrefix+manager); text != "" {
			return text
		}
	}
	return ""
}

func (k *Kind) stateText(primary client.Object) string { return stateText(primary, k.Managers) }

// StateHash hashes the workflow's state on a version of the primary.
func (k *Kind) StateHash(primary client.Object) uint64 { return content.HashText(k.stateText(primary)) }

func readState(primary client.Object, managers []string) (state, error) {
	stored, err := parseState(stateText(primary, managers), primary)
	if err != nil {
		return state{}, fmt.Errorf("the primary's annotation %s%s is damaged: %w", stamp.StatePrefix, managers[0], err)
	}
	return stored, nil
}

// parseState returns the zero state for none, and for that of another primary.
func parseState(text string, primary client.Object) (stored state, _ error) {
	if text == "" {
		return state{}, nil
	}
	if err := json.Unmarshal([]byte(text), &stored); err != nil || stored.Primary != stateName(primary) {
		return state{}, err
	}
	return stored, nil
}

func stateName(primary client.Object) string {
	return strings.TrimPrefix(client.ObjectKeyFromObject(primary).String(), "/")
}

// putState makes text the workflow's only state on primary.
func (k *Kind) putState(primary client.Object, text string) {
	annotations := map[string]string{}
	maps.Copy(annotations, primary.GetAnnotations())
	for _, manager := range k.Managers {
		delete(annotations, stamp.StatePrefix+manager)
	}
	if text != "" {
		annotations[stamp.StatePrefix+k.Managers[0]] = text
	}
	primary.SetAnnotations(annotations)
}

// entries returns the state of a version, by name.
func (s *Session) entries(v *version) map[string]json.RawMessage {
	v.parse.Do(func() { v.state, v.err = readState(v.object, s.Managers) })
	return v.state.Dependents
}

// HasEntry reports whether anything is stored under a name.
func (s *Session) HasEntry(name string) bool { return s.entries(s.latest.Load())[name] != nil }

// EntryHash hashes what is stored under a name.
func (s *Session) EntryHash(name string) uint64 {
	return content.HashText(string(s.entries(s.latest.Load())[name]))
}

// EntryNames yields the names under which something is stored.
func (s *Session) EntryNames() iter.Seq[string] { return maps.Keys(s.entries(s.latest.Load())) }

// Things returns the IDs of the external things that may exist, by the name that they are stored under.
func (s *Session) Things() (ids map[string][]string) {
	for name := range s.EntryNames() {
		if some := s.ThingsOf(name); len(some) > 0 {
			if ids == nil {
				ids = map[string][]string{}
			}
			ids[name] = some
		}
	}
	return ids
}

// ThingsOf is Things for one name.
func (s *Session) ThingsOf(name string) []string {
	var things stamp.Things
	if json.Unmarshal(s.entries(s.latest.Load())[name], &things) != nil {
		return nil
	}
	return things.IDs
}

// Entry is what is stored under one name.
type Entry struct {
	Session *Session
	Name    string
	known   *string // the entry as it was last loaded or saved
}

// Load decodes the entry into v, if there is one.
func (e *Entry) Load(v any) error {
	s, latest := e.Session, e.Session.latest.Load()
	text := string(s.entries(latest)[e.Name])
	if e.known = &text; text == "" {
		return latest.err
	}
	if err := json.Unmarshal([]byte(text), v); err != nil {
		s.memory.noteDamage(s.stateText(latest.object))
		return fmt.Errorf("its state in the primary's annotation %s%s is damaged: %w", stamp.StatePrefix, s.Managers[0], err)
	}
	return nil
}

// Save stores v; an empty object removes the entry. It fails if the entry is no
// longer what Load gave, or the pass has been stopped.
func (e *Entry) Save(v any) error { return e.save(v, e.Session.Stopped) }

// SaveDone is Save for what has happened, and so holds even if the primary has changed since.
// It is not for what a restore of etcd would undo.
func (e *Entry) SaveDone(v any) error { return e.save(v, func() error { return nil }) }

func (e *Entry) save(v any, stopped func() error) error {
	encoded, err := json.Marshal(v)
	if err != nil {
		return err
	}
	text := string(encoded)
	if text == "{}" || text == "null" {
		text = ""
	}
	emptied, err := e.Session.editState(stopped, func(entries map[string]json.RawMessage) error {
		switch was := string(entries[e.Name]); {
		case was == text:
			return errUnchanged
		case e.known != nil && *e.known != was:
			return &report.Wait{Reason: "its state on the primary has changed"}
		}
		return nil
	}, func(entries map[string]json.RawMessage) {
		if entries[e.Name] = encoded; text == "" {
			delete(entries, e.Name)
		}
	})
	if err != nil {
		return err
	}
	e.known = &text
	return e.Session.dropEmptyState(emptied)
}

// DropEntries removes entries in one write. It fails if the pass has been stopped.
func (s *Session) DropEntries(which func(name string) bool) error {
	emptied, err := s.editState(s.Stopped, func(entries map[string]json.RawMessage) error {
		for name := range entries {
			if which(name) {
				return nil
			}
		}
		return errUnchanged
	}, func(entries map[string]json.RawMessage) {
		maps.DeleteFunc(entries, func(name string, _ json.RawMessage) bool { return which(name) })
	})
	if err != nil {
		return err
	}
	return s.dropEmptyState(emptied)
}

// editState stores what change makes of a copy of the entries, if check allows. It returns the state if that is then empty.
func (s *Session) editState(stopped func() error, check func(map[string]json.RawMessage) error, change func(map[string]json.RawMessage)) (emptied string, _ error) {
	err := s.edit(func(latest *version, next client.Object) error {
		entries := s.entries(latest)
		if err := cmp.Or(latest.err, check(entries)); err != nil {
			return err
		}
		stored := state{Primary: stateName(next), Dependents: map[string]json.RawMessage{}}
		maps.Copy(stored.Dependents, entries)
		change(stored.Dependents)
		all, err := json.Marshal(stored)
		if s.putState(next, string(all)); len(stored.Dependents) == 0 {
			emptied = string(all)
		}
		return cmp.Or(err, stopped())
	})
	return emptied, err
}

func (s *Session) dropEmptyState(emptied string) error {
	if emptied == "" || s.Deleting {
		return nil
	}
	// The annotation goes in a second write. Other replicas would take its removal alone for a wipe.
	return s.edit(func(latest *version, next client.Object) error {
		if s.stateText(latest.object) != emptied {
			return errUnchanged
		}
		s.putState(next, "")
		return nil
	})
}
