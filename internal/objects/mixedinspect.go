package objects

import (
	"errors"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/cluster"
	"github.com/espalier/espalier/internal/report"
)

// inspect provides the objects as they are, and writes nothing.
func (m *mixedWork) inspect() error {
	if m.Peek {
		return m.peek()
	}
	if err := m.begin(); err != nil {
		return err
	}
	var errs []error
	results, found := map[int]Result{}, true
	for _, part := range m.parts {
		skip, err := m.skips(part, nil)
		if !skip && err == nil {
			results[part], err = m.onPart(part, (*work).inspect)
			m.result.Missing = m.result.Missing || results[part].Missing
		}
		errs, found = append(errs, err), found && (skip || results[part].Written)
	}
	if found {
		m.provide(results)
	}
	return report.Summarize(errs)
}

// peek provides the objects that the node has. Desired is called only for those that it has yet to take over.
func (m *mixedWork) peek() error {
	earlier := m.Earlier
	m.Request = new(*m.Request)
	m.Earlier = false
	results := map[int]Result{}
	for _, part := range m.stored() {
		result, err := m.onPart(part, (*work).inspect)
		if err != nil && !m.pass.unserved(part) {
			return err
		}
		result.Objects = append([]client.Object{}, result.Objects...)
		results[part] = result
	}
	if m.provide(results); !earlier {
		return nil
	}
	found, err := m.readEarlier(m.result.Objects)
	m.result.Written, m.result.Objects = err == nil, append(m.result.Objects, found...)
	return err
}

// readEarlier reads what Desired names beyond the objects that the node has. Their kinds need not have parts.
func (m *mixedWork) readEarlier(has []client.Object) (found []client.Object, err error) {
	if m.answer, err = m.callDesired(has); err != nil {
		return nil, err
	}
	known := map[objectID]bool{}
	for _, obj := range has {
		known[objectID{obj.GetObjectKind().GroupVersionKind().GroupKind(), client.ObjectKeyFromObject(obj)}] = true
	}
	for _, gvk := range m.answer.kinds {
		store := m.pass.late.get(lateKey{gvk, m.pass.mixed[m.Node].Source, true})
		if err := m.pass.sync(store); errors.Is(err, cluster.ErrNotServed) {
			continue
		} else if err != nil {
			return nil, waitIfUnavailable(err)
		}
		w := &work{Request: m.Request, pass: m.pass, store: store, primary: m.pass.primary, owner: &m.pass.primary.Owner, kind: gvk.Kind}
		for _, desired := range m.answer.byKind[gvk] {
			if key := w.keyOf(desired); !known[objectID{gvk.GroupKind(), key}] {
				if obj, err := w.readEarlier(key); err != nil {
					return nil, err
				} else if obj != nil {
					found = append(found, w.withKind(obj)...)
				}
			}
		}
	}
	return found, nil
}

// findSurplus only asks Desired whether the node has objects that it no longer wants.
func (m *mixedWork) findSurplus() error {
	if err := m.ask(); err != nil {
		return err
	}
	m.result.Listed = true
	return m.onParts(m.stored(), func(w *work) error {
		if w.pass.unserved(w.Part) {
			return nil
		}
		return w.findSurplus()
	})
}

// judgeOutdated says whether the objects that Desired would change are ready. The others do not count:
// they may have been created just now, which needs no slot.
func (m *mixedWork) judgeOutdated() error {
	return m.onParts(m.parts, func(w *work) error {
		if w.checkAvailable() != nil || len(w.own) == 0 || w.askRetained(nil) != nil {
			return nil
		}
		w.Desired = func([]client.Object) (Desire, error) { return m.answerFor(w.Part), nil }
		wants, _ := w.callDesired() // its turn says what is wrong
		for i := range wants {
			t := &wants[i]
			live := w.ownAt(t.key)
			if w.mark(t); live == nil || t.desired == nil || w.treatment(t.key).CreateOnce {
				continue
			}
			if _, changed, _ := w.compare(t, live); changed {
				if err := w.readiness(live); err != nil {
					return w.about(t.key, err)
				}
			}
		}
		return nil
	})
}

func (m *mixedWork) judge() error { return m.onParts(m.parts, (*work).judgeOwn) }
