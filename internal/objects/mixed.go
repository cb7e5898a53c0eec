package objects

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/cluster"
	"github.com/espalier/espalier/internal/content"
	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/primary"
	"github.com/espalier/espalier/internal/report"
)

// A mixed node owns objects of any kinds. Its work is that of a set for each kind, by stages.

// AllKinds stands in a request for all the parts of a mixed node.
const AllKinds = -1

// optionalPoll is how often a node looks for a kind that it can do without.
const optionalPoll = time.Minute

// mixedWork is one operation under way for a mixed node.
type mixedWork struct {
	*Request
	pass   *Pass
	result *Result
	name   string
	parts  []int // in the order in which they are written

	answer answer                  // the last one of Desired
	shown  map[int][]client.Object // what that was given, by part
	asks   int
}

// wholeGate judges all the objects that a change would update where one asks to change. Half of it would not mend a node that is broken.
type wholeGate struct {
	Gate
	works func() error
}

func (g wholeGate) Admit(works func() error) (bool, error) {
	if works != nil {
		works = g.works
	}
	return g.Gate.Admit(works)
}

func (p *Pass) newMixedWork(req *Request, result *Result) *mixedWork {
	return &mixedWork{Request: req, pass: p, result: result, name: p.mixed[req.Node].Name, parts: p.lateParts(req.Node)}
}

// on does some work for one part. It leaves it to the caller to provide the objects.
func (m *mixedWork) on(part int, do func(*work) error) (result Result, _ error) {
	req := *m.Request
	req.Part, req.Repeats = part, 0
	req.State = &primary.Entry{Session: m.pass.primary, Name: m.pass.parts[part].entry()}
	req.Desired = func(current []client.Object) (Desire, error) { return m.desireOf(part, current) }
	defer m.result.add(&result)
	err := m.pass.do(do, &req, &result)
	return result, err
}

// add takes in what was done for a part.
func (r *Result) add(part *Result) {
	r.Changes, r.Warnings, r.Rendered = append(r.Changes, part.Changes...), append(r.Warnings, part.Warnings...), append(r.Rendered, part.Rendered...)
	r.MatchHits += part.MatchHits
	r.Listed, r.Leftovers, r.Retained = r.Listed || part.Listed, r.Leftovers || part.Leftovers, r.Retained || part.Retained
	r.Unwatched, r.Unsettled = r.Unwatched || part.Unwatched, r.Unsettled || part.Unsettled
	r.Left = strings.Trim(r.Left+"; "+part.Left, "; ")
	r.recheck(part.RecheckAfter)
	if r.ReapplyAt.IsZero() || !part.ReapplyAt.IsZero() && part.ReapplyAt.Before(r.ReapplyAt) {
		r.ReapplyAt = part.ReapplyAt
	}
}

func (r *Result) recheck(after time.Duration) {
	if after > 0 {
		r.RecheckAfter = min(cmp.Or(r.RecheckAfter, after), after)
	}
}

// converge starts over if a part has found objects that Desired, which builds on them, had not been shown.
func (m *mixedWork) converge() (err error) {
	m.Gate = wholeGate{m.Gate, sync.OnceValue(m.judgeOutdated)}
	for attempt := 0; attempt == 0 || m.asks > 1; attempt++ {
		if attempt == attempts {
			return errAgain
		}
		if err := m.begin(); err != nil {
			return err
		}
		if err := m.checkShown(); err != nil {
			return err
		}
		if err := m.storeKinds(); err != nil {
			return err
		}
		m.result.Rendered, m.result.Leftovers = nil, false
		err = m.write()
	}
	return err
}

func (m *mixedWork) storeKinds() error {
	stored, err := m.pass.storedKinds(m.name)
	if err != nil || !m.pass.Cluster.Mode().Writes() {
		return err
	}
	for _, part := range m.parts {
		if gvk := m.pass.parts[part].gvk; m.answer.byKind[gvk] != nil && m.pass.storeErr(part) == nil {
			stored.kinds = append(stored.kinds, gvk)
		}
	}
	return stored.save()
}

// progress is what the stages so far mean for the later ones.
type progress struct {
	established  map[schema.GroupKind]bool
	unwritten    string // a kind of workload
	slowFailures int
}

// write converges each part whose turn has come. The others only say what they want.
func (m *mixedWork) write() error {
	var errs []error
	results, so, written := map[int]Result{}, progress{established: map[schema.GroupKind]bool{}}, true
	for _, part := range m.parts {
		pt := &m.pass.parts[part]
		wait := m.waitOf(pt, so)
		if skip, err := m.skips(part, wait); skip || err != nil {
			errs, written = append(errs, err), written && err == nil
			continue
		}
		if wait != nil {
			_, _ = m.on(part, (*work).findSurplus) // its turn will meet the same error
			errs, written, m.result.Unknown = append(errs, wait), false, !m.pass.Cluster.Mode().Writes()
			continue
		}
		began := time.Now()
		result, err := m.on(part, func(w *work) error {
			defer so.noteEstablished(w)
			return w.convergeAll()
		})
		if err != nil && m.pass.primary.Stopped() != nil {
			return m.pass.primary.Stopped()
		}
		if unanswered(err) && time.Since(began) >= slow {
			so.slowFailures++
		}
		if !result.Written && stageOf(pt.kind) == workloads && m.answer.byKind[pt.gvk] != nil {
			so.unwritten = pt.kind.Kind
		}
		results[part], errs, written = result, append(errs, err), written && result.Written
	}
	m.answer.placeRendered(m.result.Rendered)
	if m.result.Listed = true; written && m.asks == 1 {
		m.provide(results)
		m.pass.noteAsked(m.name, asked{m.answer.kinds, m.pass.primary.Fingerprint, true})
	}
	return report.Summarize(errs)
}

// waitOf says why the objects of a part must not be written yet, if they must not.
func (m *mixedWork) waitOf(pt *part, so progress) error {
	definition, defined := m.answer.definitions[pt.kind]
	switch {
	case m.pass.Cluster.Mode() == cluster.Offline || m.answer.byKind[pt.gvk] == nil:
	case so.slowFailures >= patience:
		return report.WaitForEvent("each %s waits for the next try", pt.kind.Kind)
	case defined && !so.established[pt.kind]:
		return report.WaitForEvent("each %s waits for CustomResourceDefinition %s to be established", pt.kind.Kind, definition.name)
	case stageOf(pt.kind) == interceptors && so.unwritten != "":
		return report.WaitForEvent("each %s waits until each %s is written", pt.kind.Kind, so.unwritten)
	}
	return nil
}

func (so *progress) noteEstablished(w *work) {
	if w.part.kind != kinds.Definition {
		return
	}
	for _, obj := range w.own {
		if it := w.item(client.ObjectKeyFromObject(obj)); it.written || it.pending {
			fields, _ := content.Unstructured(content.WithoutManagedFields(obj)) // it has been decoded
			so.established[kinds.DefinedBy(fields)] = condition(&unstructured.Unstructured{Object: fields}, "Established")["status"] == "True"
		}
	}
}

// skips reports whether a part has nothing to do: another version of its kind has its objects, or
// its kind is not served and is not needed. wait is what holds the part back otherwise.
func (m *mixedWork) skips(part int, wait error) (bool, error) {
	pt, unserved := &m.pass.parts[part], errors.Is(m.pass.storeErr(part), cluster.ErrNotServed)
	desired := m.answer.byKind[pt.gvk]
	if desired == nil && (unserved || m.answer.has(pt.kind)) {
		_, err := m.on(part, func(w *work) error { w.want(nil, true); return nil })
		return true, err
	}
	if _, defined := m.answer.definitions[pt.kind]; !unserved || defined || wait != nil {
		return false, nil
	}
	optional, err := m.Deciders.Optional(desired)
	if optional {
		m.result.recheck(optionalPoll)
	}
	return optional, err
}

// provide lets descendants read the objects of all parts.
func (m *mixedWork) provide(results map[int]Result) {
	r := m.result
	r.Written, r.Version, r.Objects = true, 0, nil
	keep := m.Peek
	for _, part := range m.parts {
		if result := results[part]; result.Version != 0 {
			r.Version = content.Mix(r.Version, result.Version)
		}
		keep = keep || results[part].Objects != nil
	}
	if !keep {
		return
	}
	r.Objects = []client.Object{}
	for _, part := range m.parts {
		if result, has := results[part]; has && result.Objects == nil {
			r.Objects = append(r.Objects, m.pass.wantedWithKind(part)...)
		} else {
			r.Objects = append(r.Objects, content.WithKind(m.pass.parts[part].gvk, result.Objects...)...)
		}
	}
}

func (p *Pass) wantedWithKind(part int) []client.Object {
	return content.WithKind(p.parts[part].gvk, p.Wanted(part)...)
}

// AllWanted is [Pass.Wanted] for all the parts of a mixed node.
func (p *Pass) AllWanted(node int) []client.Object {
	objects := []client.Object{}
	for _, part := range p.lateParts(node) {
		objects = append(objects, p.wantedWithKind(part)...)
	}
	return objects
}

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
			results[part], err = m.on(part, (*work).inspect)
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
		result, err := m.on(part, (*work).inspect)
		if err != nil && !errors.Is(m.pass.storeErr(part), cluster.ErrNotServed) {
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
	known := map[claim]bool{}
	for _, obj := range has {
		known[claim{obj.GetObjectKind().GroupVersionKind().GroupKind(), client.ObjectKeyFromObject(obj)}] = true
	}
	for _, gvk := range m.answer.kinds {
		store := m.pass.late.get(lateKey{gvk, m.pass.mixed[m.Node].Source, true})
		if err := m.pass.sync(store); errors.Is(err, cluster.ErrNotServed) {
			continue
		} else if err != nil {
			return nil, unavailable(err, nil, &Result{})
		}
		w := &work{Request: m.Request, pass: m.pass, store: store, primary: m.pass.primary, owner: &m.pass.primary.Owner, kind: gvk.Kind}
		for _, desired := range m.answer.byKind[gvk] {
			if key := w.keyOf(desired); !known[claim{gvk.GroupKind(), key}] {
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
	return m.each(m.stored(), func(w *work) error {
		if errors.Is(w.pass.storeErr(w.Part), cluster.ErrNotServed) {
			return nil
		}
		return w.findSurplus()
	})
}

// judgeOutdated passes over what is as Desired wants it. That may have been created just now, which needs no slot.
func (m *mixedWork) judgeOutdated() error {
	return m.each(m.parts, func(w *work) error {
		if w.open() != nil || len(w.own) == 0 || w.askRetained(nil) != nil {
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

func (m *mixedWork) judge() error   { return m.each(m.parts, (*work).judgeOwn) }
func (m *mixedWork) protect() error { return m.each(m.parts, (*work).protectAll) }

func (m *mixedWork) each(parts []int, do func(*work) error) error {
	errs := make([]error, len(parts))
	for i, part := range parts {
		_, errs[i] = m.on(part, do)
	}
	return report.Summarize(errs)
}

// stored returns the parts that may have objects: all but those that were only asked for, and cannot be read.
func (m *mixedWork) stored() []int {
	stored, err := m.pass.storedKinds(m.name)
	return slices.DeleteFunc(slices.Clone(m.parts), func(part int) bool {
		pt := &m.pass.parts[part]
		return err == nil && !pt.Retired && m.pass.storeErr(part) != nil && !slices.Contains(stored.kinds, pt.gvk)
	})
}

// prune waits until all that is wanted is written, since what has failed may still use the old objects.
func (m *mixedWork) prune() error {
	a := m.pass.askedBy(m.name)
	switch {
	case a.namedFor != m.pass.primary.Fingerprint:
		return nil
	case !a.written:
		return report.WaitForEvent("what it no longer wants stays until all its objects are written")
	}
	return m.backwards(func(w *work) error {
		if errors.Is(w.pass.storeErr(w.Part), cluster.ErrNotServed) || a.has(w.part.kind) && !slices.Contains(a.kinds, w.part.gvk) {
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
	return m.backwards((*work).removeAll)
}

// backwards removes from the last stage, and begins each once those after it are done.
func (m *mixedWork) backwards(remove func(*work) error) error {
	var errs []error
	parts := m.stored()
	for i, part := range slices.Backward(parts) {
		if _, err := m.on(part, remove); err != nil {
			errs = append(errs, err)
		}
		if errs != nil && (i == 0 || stageOf(m.pass.parts[parts[i-1]].kind) != stageOf(m.pass.parts[part].kind) || m.pass.primary.Stopped() != nil) {
			break
		}
	}
	return report.Summarize(errs)
}
