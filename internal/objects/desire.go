package objects

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/apply"
	"github.com/espalier/espalier/internal/cluster"
	"github.com/espalier/espalier/internal/content"
	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/report"
	"github.com/espalier/espalier/internal/secret"
	"github.com/espalier/espalier/matcher"
)

// maxObjects bounds one part's objects for one primary.
const maxObjects = 10_000

// want is one desired object, marked as ours.
type want struct {
	key   client.ObjectKey
	given uint64 // hash of the object as Desired gave it, and of what else shapes it; 0 if unknown
	// Both are nil if the live object was matched against the same before.
	content *unstructured.Unstructured
	desired *matcher.Desired
	found   client.Object // what has its name, if that is not the part's yet
	run     string        // identifies a Job's content, less our marks
	err     error         // why this one cannot be written; the others still can
}

// fingerprint identifies the content to send, with the Secret values that a digest leaves out.
func (t *want) fingerprint() (hash uint64) {
	if secret.Is(t.content) {
		hash, _ = content.Hash(t.content) // it has been encoded
	}
	return content.HashTexts(hash, t.desired.Digest())
}

// show returns the objects that Desired may build on.
func (w *work) show() []client.Object {
	w.shownOwn.own = w.current()
	w.shown = slices.Clip(w.shownOwn.own)
	for _, key := range w.memory.keys {
		if former := w.item(key).former; former != nil && w.ownAt(key) == nil {
			w.shown = slices.Insert(w.shown, 0, *former)
		}
	}
	return w.shown
}

// ask calls Desired and returns its objects in order of their keys.
func (w *work) ask() ([]want, error) {
	w.show()
	wants, err := w.callDesired()
	if err != nil {
		return nil, err
	}
	if err := w.checkStable(wants); err != nil {
		return nil, err
	}
	if w.pass.Cluster.Mode() == cluster.Offline {
		w.result.Rendered = nil
		for _, t := range wants {
			w.result.Rendered = append(w.result.Rendered, t.content.DeepCopy())
		}
	}

	keys := make([]client.ObjectKey, len(wants))
	for i := range wants {
		if keys[i] = wants[i].key; i > 0 && keys[i] == keys[i-1] {
			return nil, returnedTwice(w.kind, keys[i])
		}
		w.mark(&wants[i])
	}
	w.setWanted(keys, true)
	return wants, nil
}

func (w *work) callDesired() ([]want, error) {
	var err error
	if w.desire, err = w.Desired(w.shown); err != nil {
		return nil, err
	}
	objects := w.desire.Objects
	if err := checkCount(objects); err != nil {
		return nil, err
	}
	var treatments []Treatment
	if w.usual.InitialOnly = w.desire.InitialOnly; w.Deciders != nil {
		if treatments, err = w.Deciders.Desired(objects); err != nil {
			return nil, err
		}
	}
	wants := make([]want, len(objects))
	for i, obj := range objects {
		t, treatment := &wants[i], w.usual
		if treatments != nil {
			treatment = w.withNodeRetain(treatments[i])
		}
		if !w.recognise(t, obj, treatment) {
			if t.content, err = w.normalize(obj); err != nil {
				if !w.Single && w.Deciders == nil {
					err = fmt.Errorf("%w (item %d)", err, i)
				}
				return nil, badAnswer(w.hide(err))
			}
			t.key = client.ObjectKeyFromObject(t.content)
			w.pass.noteSecrets(t.content)
		}
		if treatments != nil {
			w.decide(t.key, treatment)
		}
	}
	slices.SortFunc(wants, func(a, b want) int { return kinds.CompareKeys(a.key, b.key) })
	return wants, nil
}

func checkCount(desired []client.Object) error {
	if len(desired) > maxObjects {
		return report.Terminal("Desired returned %d objects; the limit is %d", len(desired), maxObjects)
	}
	return nil
}

func badAnswer(what error) error {
	return fmt.Errorf("Desired returned %w", what) //nolint:staticcheck // it is a field's name
}

func returnedTwice(kind string, key client.ObjectKey) error {
	return badAnswer(errors.New(kinds.Describe(kind, key) + " twice"))
}

// recognise reports whether obj and the live object are both the same as when they last
// matched. obj then needs no normalising, which is most of the work of an interval's pass.
func (w *work) recognise(t *want, obj client.Object, treatment Treatment) bool {
	if w.Repeats > 0 || !w.pass.Cluster.Mode().Writes() || w.part.kind == kinds.Job {
		return false
	}
	hash, err := content.Hash(obj)
	if err != nil {
		return false // normalize says why
	}
	t.given = treatment.hash(hash)
	t.key = w.keyOf(obj)
	it := w.item(t.key)
	return it.ours && it.given == content.HashVersions(t.given, w.ownAt(t.key)) && !w.reapplyDue()
}

func (w *work) keyOf(desired client.Object) client.ObjectKey {
	key := client.ObjectKey{Name: desired.GetName()}
	if w.store.Namespaced() {
		key.Namespace = cmp.Or(desired.GetNamespace(), w.owner.Primary.Namespace)
	}
	return key
}

func (w *work) normalize(obj client.Object) (*unstructured.Unstructured, error) {
	if obj == nil {
		return nil, errors.New("nil; use When for an object that must not exist")
	}
	gvk, stated := w.store.GVK(), obj.GetObjectKind().GroupVersionKind()
	if stated.Kind != "" && stated.Kind != gvk.Kind || stated.Version != "" && stated.GroupVersion() != gvk.GroupVersion() {
		return nil, fmt.Errorf("a %s of %s, but the dependent is declared as a %s of %s", stated.Kind, stated.GroupVersion(), gvk.Kind, gvk.GroupVersion())
	}
	fields, err := apply.Normalize(obj, gvk)
	if err != nil {
		return nil, fmt.Errorf("a %s that cannot be encoded: %w", gvk.Kind, err)
	}
	if fields.GetName() == "" {
		return nil, fmt.Errorf("a %s with no name", gvk.Kind)
	}
	switch home := w.owner.Primary.Namespace; {
	case !w.store.Namespaced():
		fields.SetNamespace("")
	case fields.GetNamespace() != "":
	case home == "":
		return nil, fmt.Errorf("%s %s with no namespace, and the primary has none to give it", gvk.Kind, fields.GetName())
	default:
		fields.SetNamespace(home)
	}
	return fields, nil
}

// checkStable calls Desired again, for the test kit, and reports an answer that differs. That is allowed
// where Desired generates a value once: with CreateOnce, or while an object to copy it from is missing.
func (w *work) checkStable(first []want) error {
	if w.CreateOnce || w.desire.ReadCurrent && len(w.shown) < len(first) {
		return nil
	}
	for range w.Repeats {
		again, err := w.callDesired()
		if err != nil {
			return err
		}
		path := "the number of objects"
		if len(again) == len(first) {
			path = ""
			for i := 0; i < len(first) && path == ""; i++ {
				path = content.FirstDifference(first[i].content.Object, again[i].content.Object)
			}
		}
		if path != "" {
			w.Unstable(path)
			return nil
		}
	}
	return nil
}

// current returns the objects that are the part's to build on. A single
// one that has several, in the middle of a rename, gets the likeliest.
func (w *work) current() []client.Object {
	objects := slices.DeleteFunc(slices.Clone(w.own), func(obj client.Object) bool {
		return !w.item(client.ObjectKeyFromObject(obj)).ours
	})
	if !w.Single || len(objects) <= 1 {
		return objects
	}
	if i := slices.IndexFunc(objects, w.isWanted); i >= 0 {
		return objects[i : i+1]
	}
	return []client.Object{slices.MaxFunc(objects, func(a, b client.Object) int {
		return a.GetCreationTimestamp().Compare(b.GetCreationTimestamp().Time)
	})}
}
