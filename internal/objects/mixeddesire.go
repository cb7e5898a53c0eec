package objects

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/content"
	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/report"
)

const (
	// maxKinds bounds one mixed node's kinds for one primary, since each has an informer.
	maxKinds = 200
	// maxExpansions ends a pass in which a Desired keeps returning other kinds.
	maxExpansions = 20
)

// answer is what the Desired of a mixed node has returned, sorted by kind.
type answer struct {
	Desire
	kinds       []schema.GroupVersionKind // in the order in which they are written
	byKind      map[schema.GroupVersionKind][]client.Object
	definitions map[schema.GroupKind]definition // by the kind that they define
}

// definition is a CRD among the desired objects.
type definition struct {
	name          string
	clusterScoped bool
}

func (a *answer) has(kind schema.GroupKind) bool { return hasKind(a.kinds, kind) }

// placeRendered takes the namespace off the objects that a desired CRD makes cluster-scoped. Offline, nothing else tells.
func (a *answer) placeRendered(rendered []*unstructured.Unstructured) {
	for _, obj := range rendered {
		if a.definitions[obj.GroupVersionKind().GroupKind()].clusterScoped {
			obj.SetNamespace("")
		}
	}
}

// begin calls Desired, and makes sure that each of its kinds has a part.
func (m *mixedWork) begin() error {
	p := m.pass
	p.noteAsked(m.name, asked{kinds: p.askedBy(m.name).kinds})
	if err := m.ask(); err != nil {
		return err
	}
	p.noteAsked(m.name, asked{kinds: m.answer.kinds, namedFor: p.primary.Fingerprint})
	for _, gvk := range m.answer.kinds {
		if _, has := p.LatePartOf(m.Node, gvk); !has {
			m.result.NewKinds = p.expansions < maxExpansions && !p.primary.Deleting
			if m.result.NewKinds {
				p.withUndeclared(func(u *undeclared) { u.newKinds = true })
			}
			return &report.Wait{Reason: "the kind " + gvk.Kind + " is not watched yet"}
		}
	}
	return m.checkStable()
}

// ask shows Desired the objects of all parts.
func (m *mixedWork) ask() error {
	m.shown, m.asks = map[int][]client.Object{}, 0
	for _, part := range m.parts {
		if m.pass.storeErr(part) != nil {
			continue
		}
		if _, err := m.onPart(part, func(w *work) error {
			err := w.proveOwn()
			m.shown[part] = w.show()
			return err
		}); err != nil {
			return err
		}
	}
	return m.askAgain()
}

// checkShown refuses an answer that builds on the node's objects while some of them cannot be read.
// Desired may have generated values anew that those already have.
func (m *mixedWork) checkShown() error {
	if !m.answer.ReadCurrent {
		return nil
	}
	stored := m.stored()
	for _, part := range m.parts {
		if err := m.pass.storeErr(part); isUnreadable(err) && (slices.Contains(stored, part) || m.answer.has(m.pass.parts[part].kind)) {
			return unavailable(err, nil, m.result)
		}
	}
	return nil
}

func (m *mixedWork) askAgain() (err error) {
	m.asks++
	answer, err := m.callDesired(m.current())
	if err == nil {
		m.answer = answer
	}
	return err
}

func (m *mixedWork) current() (objects []client.Object) {
	seen := map[objectID]bool{} // two versions of a kind have the same objects
	for _, part := range m.parts {
		pt := &m.pass.parts[part]
		for _, obj := range content.WithKind(pt.gvk, m.shown[part]...) {
			if id := (objectID{pt.kind, client.ObjectKeyFromObject(obj)}); !seen[id] {
				seen[id], objects = true, append(objects, obj)
			}
		}
	}
	return objects
}

// desireOf is the Desired of one part. The author's is called again only if it has built on objects that have changed since.
func (m *mixedWork) desireOf(part int, current []client.Object) (Desire, error) {
	if m.answer.ReadCurrent && !slices.Equal(current, m.shown[part]) {
		m.shown[part] = current
		if err := m.askAgain(); err != nil {
			return Desire{}, err
		}
	}
	return m.answerFor(part), nil
}

func (m *mixedWork) answerFor(part int) Desire {
	desire := m.answer.Desire
	desire.Objects = m.answer.byKind[m.pass.parts[part].gvk]
	return desire
}

// callDesired checks the whole answer, so that nothing of a bad one is written.
func (m *mixedWork) callDesired(current []client.Object) (a answer, err error) {
	if a.Desire, err = m.Desired(current); err != nil {
		return a, err
	}
	if err := checkCount(a.Objects); err != nil {
		return a, err
	}
	a.byKind, a.definitions = map[schema.GroupVersionKind][]client.Object{}, map[schema.GroupKind]definition{}
	seen := map[objectID]bool{}
	for i, obj := range a.Objects {
		gvk, err := m.kindOf(obj)
		if err != nil {
			return a, badAnswer(fmt.Errorf("%w (item %d)", err, i))
		}
		key := client.ObjectKey{Name: obj.GetName()}
		if kinds.UsuallyNamespaced(gvk.GroupKind()) {
			key.Namespace = cmp.Or(obj.GetNamespace(), m.pass.primary.Owner.Primary.Namespace)
		}
		if seen[objectID{gvk.GroupKind(), key}] {
			return a, returnedTwice(gvk.Kind, key)
		}
		seen[objectID{gvk.GroupKind(), key}] = true
		a.byKind[gvk] = append(a.byKind[gvk], content.WithKind(gvk, obj)...)
		if m.pass.noteSecrets(obj); gvk.GroupKind() == kinds.Definition {
			fields, _ := content.Unstructured(obj) // its part says what is wrong with it
			scope, _, _ := unstructured.NestedString(fields, "spec", "scope")
			a.definitions[kinds.DefinedBy(fields)] = definition{obj.GetName(), scope == "Cluster"}
		}
	}
	if a.kinds = slices.SortedFunc(maps.Keys(a.byKind), compareKinds); len(a.kinds) > maxKinds {
		return a, report.Terminal("Desired returned objects of %d kinds; the limit is %d", len(a.kinds), maxKinds)
	}
	return a, nil
}

func (m *mixedWork) kindOf(obj client.Object) (gvk schema.GroupVersionKind, err error) {
	if !reflect.Indirect(reflect.ValueOf(obj)).IsValid() {
		return gvk, errors.New("nil")
	}
	gvk = obj.GetObjectKind().GroupVersionKind()
	_, untyped := obj.(*unstructured.Unstructured)
	switch {
	case gvk.Kind != "" && gvk.Version != "":
	case untyped:
		return gvk, errors.New("an object that lacks its kind or its apiVersion")
	default:
		if gvk, err = kinds.Resolve(obj, m.pass.Cluster.Client().Scheme()); err != nil {
			return gvk, fmt.Errorf("an object of unknown kind: %w", err)
		}
	}
	if obj.GetName() == "" {
		return gvk, fmt.Errorf("a %s with no name", gvk.Kind)
	}
	return gvk, nil
}

// checkStable is [work.checkStable] for all parts at once.
func (m *mixedWork) checkStable() error {
	if m.Repeats == 0 {
		return nil
	}
	current := m.current()
	if m.answer.ReadCurrent && len(current) < len(m.answer.Objects) {
		return nil
	}
	for range m.Repeats {
		again, err := m.callDesired(current)
		if err != nil {
			return err
		}
		if path, err := m.firstDifference(again); path != "" {
			m.Unstable(path)
			return nil
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (m *mixedWork) firstDifference(again answer) (path string, _ error) {
	if !maps.EqualFunc(m.answer.byKind, again.byKind, func(a, b []client.Object) bool { return len(a) == len(b) }) {
		return "the number of objects", nil
	}
	for _, gvk := range again.kinds {
		first := slices.SortedFunc(slices.Values(m.answer.byKind[gvk]), kinds.CompareObjects)
		treatments, err := m.Deciders.Desired(first)
		if err != nil {
			return "", err
		}
		for i, obj := range slices.SortedFunc(slices.Values(again.byKind[gvk]), kinds.CompareObjects) {
			a, _ := content.Unstructured(first[i]) // its part says what is wrong with it
			b, _ := content.Unstructured(obj)
			if path := content.FirstDifference(a, b); path != "" && !treatments[i].CreateOnce {
				return path + " of " + kinds.Describe(gvk.Kind, client.ObjectKeyFromObject(obj)), nil
			}
		}
	}
	return "", nil
}
