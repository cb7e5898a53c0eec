package pass

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/kinds"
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
		if text := kinds.Annotation(primary, stamp.StatePrefix+manager); text != "" {
			return text
		}
	}
	return ""
}

func (p *Pass) stateText(primary client.Object) string { return stateText(primary, p.Managers) }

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

// putState makes text the workflow's only state on primary.
func (e *Engine) putState(primary client.Object, text string) {
	annotations := map[string]string{}
	maps.Copy(annotations, primary.GetAnnotations())
	for _, manager := range e.Managers {
		delete(annotations, stamp.StatePrefix+manager)
	}
	if text != "" {
		annotations[stamp.StatePrefix+e.Managers[0]] = text
	}
	primary.SetAnnotations(annotations)
}

func stateName(primary client.Object) string {
	return strings.TrimPrefix(client.ObjectKeyFromObject(primary).String(), "/")
}

// entry returns what one dependent has stored, as JSON.
func (r *primaryRecord) entry(p *Pass, dependent string) string {
	r.parse.Do(func() { r.state, r.err = readState(r.object, p.Managers) })
	return string(r.state.Dependents[dependent])
}

// storedThings returns the IDs of the external things that may exist, by dependent.
func (p *Pass) storedThings() (ids map[string][]string) {
	latest := p.latest.Load()
	latest.entry(p, "")
	for dependent, text := range latest.state.Dependents {
		var things stamp.Things
		if json.Unmarshal(text, &things) == nil && len(things.IDs) > 0 {
			if ids == nil {
				ids = map[string][]string{}
			}
			ids[dependent] = things.IDs
		}
	}
	return ids
}

// Load decodes into v what the node has stored on the primary, if anything.
func (s *Step) Load(v any) error {
	text, err := s.pass.load(s.node.Name, v)
	s.stored = &text
	return err
}

// LoadOf is Load for a dependent that has left the code.
func (s *Step) LoadOf(dependent string, v any) error {
	_, err := s.pass.load(dependent, v)
	return err
}

func (p *Pass) load(dependent string, v any) (text string, _ error) {
	latest := p.latest.Load()
	if text = latest.entry(p, dependent); text == "" {
		return "", latest.err
	}
	if err := json.Unmarshal([]byte(text), v); err != nil {
		p.memory.noteDamage(p.stateText(latest.object))
		return text, fmt.Errorf("its state in the primary's annotation %s%s is damaged: %w", stamp.StatePrefix, p.Managers[0], err)
	}
	return text, nil
}

// Save stores v on the primary under the node's name; an empty object removes the entry.
// It fails if the entry is no longer what Load gave, or the pass has been stopped.
func (s *Step) Save(v any) error { return s.save(v, s.Stopped) }

// SaveDone is Save for what has happened, and so holds even if the primary has changed since.
func (s *Step) SaveDone(v any) error { return s.save(v, func() error { return nil }) }

func (s *Step) save(v any, stopped func() error) error {
	encoded, err := json.Marshal(v)
	if err != nil {
		return err
	}
	p, text := s.pass, string(encoded)
	if text == "{}" || text == "null" {
		text = ""
	}
	var emptied string
	err = p.edit(s, func(latest *primaryRecord, next client.Object) error {
		switch was := latest.entry(p, s.node.Name); {
		case latest.err != nil:
			return latest.err
		case was == text:
			return errUnchanged
		case s.stored != nil && *s.stored != was:
			return &Wait{Reason: "its state on the primary has changed"}
		}
		stored := state{Primary: stateName(next), Dependents: map[string]json.RawMessage{}}
		maps.Copy(stored.Dependents, latest.state.Dependents)
		if stored.Dependents[s.node.Name] = encoded; text == "" {
			delete(stored.Dependents, s.node.Name)
		}
		all, err := json.Marshal(stored)
		if p.putState(next, string(all)); len(stored.Dependents) == 0 {
			emptied = string(all)
		}
		return cmp.Or(err, stopped())
	})
	if err != nil {
		return err
	}
	if s.stored = &text; emptied == "" || p.terminating {
		return nil
	}
	// The annotation goes in a second write. Other replicas would take its removal alone for a wipe.
	return p.edit(s, func(latest *primaryRecord, next client.Object) error {
		if p.stateText(latest.object) != emptied {
			return errUnchanged
		}
		p.putState(next, "")
		return nil
	})
}
