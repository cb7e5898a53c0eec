package objects

import (
	"slices"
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
	asks   int                     // the calls of Desired in this attempt
}

// wholeGate is the gate of a mixed node. Where the gate would judge one object that is about to change, it judges
// all of them. A node that is broken needs the whole change to be mended.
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

// onPart does some work for one part. It leaves it to the caller to provide the objects.
func (m *mixedWork) onPart(part int, do func(*work) error) (result Result, _ error) {
	req := *m.Request
	req.Part, req.Repeats = part, 0
	req.State = &primary.Entry{Session: m.pass.primary, Name: m.pass.parts[part].entry()}
	req.Desired = func(current []client.Object) (Desire, error) { return m.desireOf(part, current) }
	defer m.result.add(&result)
	err := m.pass.do(do, &req, &result)
	return result, err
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
	unwritten    string // a kind of workload that is not written yet, if any
	slowFailures int
}

// write converges each part whose turn has come. The others only say what they want.
func (m *mixedWork) write() error {
	var errs []error
	results, written := map[int]Result{}, true
	earlier := progress{established: map[schema.GroupKind]bool{}}
	for _, part := range m.parts {
		pt := &m.pass.parts[part]
		wait := m.whyWait(pt, earlier)
		if skip, err := m.skips(part, wait); skip || err != nil {
			errs, written = append(errs, err), written && err == nil
			continue
		}
		if wait != nil {
			_, _ = m.onPart(part, (*work).findSurplus) // its turn will meet the same error
			errs, written = append(errs, wait), false
			m.result.Unknown = !m.pass.Cluster.Mode().Writes()
			continue
		}
		began := time.Now()
		result, err := m.onPart(part, func(w *work) error {
			defer earlier.noteEstablished(w)
			return w.convergeAll()
		})
		if err != nil && m.pass.primary.Stopped() != nil {
			return m.pass.primary.Stopped()
		}
		if unanswered(err) && time.Since(began) >= slowRequest {
			earlier.slowFailures++
		}
		if !result.Written && stageOf(pt.kind) == workloads && m.answer.byKind[pt.gvk] != nil {
			earlier.unwritten = pt.kind.Kind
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

// whyWait says why the objects of a part must not be written yet, if they must not.
func (m *mixedWork) whyWait(pt *part, earlier progress) error {
	definition, defined := m.answer.definitions[pt.kind]
	switch {
	case m.pass.Cluster.Mode() == cluster.Offline || m.answer.byKind[pt.gvk] == nil:
	case earlier.slowFailures >= maxUnanswered:
		return report.WaitForEvent("each %s waits for the next try", pt.kind.Kind)
	case defined && !earlier.established[pt.kind]:
		return report.WaitForEvent("each %s waits for CustomResourceDefinition %s to be established", pt.kind.Kind, definition.name)
	case stageOf(pt.kind) == interceptors && earlier.unwritten != "":
		return report.WaitForEvent("each %s waits until each %s is written", pt.kind.Kind, earlier.unwritten)
	}
	return nil
}

func (p *progress) noteEstablished(w *work) {
	if w.part.kind != kinds.Definition {
		return
	}
	for _, obj := range w.own {
		if it := w.item(client.ObjectKeyFromObject(obj)); it.written || it.pending {
			fields, _ := content.Unstructured(content.WithoutManagedFields(obj)) // it has been decoded
			p.established[kinds.DefinedBy(fields)] = condition(&unstructured.Unstructured{Object: fields}, "Established")["status"] == "True"
		}
	}
}

// skips reports whether a part has nothing to do: another version of its kind has its objects, or
// its kind is not served and is not needed. wait is what holds the part back otherwise.
func (m *mixedWork) skips(part int, wait error) (bool, error) {
	pt, unserved := &m.pass.parts[part], m.pass.unserved(part)
	desired := m.answer.byKind[pt.gvk]
	if desired == nil && (unserved || m.answer.has(pt.kind)) {
		_, err := m.onPart(part, func(w *work) error { w.setWanted(nil, true); return nil })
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

func (m *mixedWork) onParts(parts []int, do func(*work) error) error {
	errs := make([]error, len(parts))
	for i, part := range parts {
		_, errs[i] = m.onPart(part, do)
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
