package objects

import (
	"slices"

	"github.com/espalier/espalier/internal/report"
)

func (m *mixedWork) protect() error { return m.onParts(m.parts, (*work).protectAll) }

// prune waits until all that is wanted is written, since what has failed may still use the old objects.
func (m *mixedWork) prune() error {
	a := m.pass.askedBy(m.name)
	switch {
	case a.namedFor != m.pass.primary.Fingerprint:
		return nil
	case !a.written:
		return report.WaitForEvent("what it no longer wants stays until all its objects are written")
	}
	return m.removeByStages(func(w *work) error {
		if w.pass.unserved(w.Part) || a.has(w.part.kind) && !slices.Contains(a.kinds, w.part.gvk) {
			return nil
		}
		return w.prune()
	})
}

func (m *mixedWork) removeAll() error {
	if _, err := m.pass.storedKinds(m.name); err != nil && !m.pass.mixed[m.Node].Retired {
		return err // its objects cannot be found
	}
	m.pass.noteAsked(m.name, asked{})
	return m.removeByStages((*work).removeAll)
}

// removeByStages begins with the last stage, and goes on to an earlier one only when it is done.
func (m *mixedWork) removeByStages(remove func(*work) error) error {
	var errs []error
	parts := m.stored()
	for i, part := range slices.Backward(parts) {
		if _, err := m.onPart(part, remove); err != nil {
			errs = append(errs, err)
		}
		if errs != nil && (i == 0 || stageOf(m.pass.parts[parts[i-1]].kind) != stageOf(m.pass.parts[part].kind) || m.pass.primary.Stopped() != nil) {
			break
		}
	}
	return report.Summarize(errs)
}
