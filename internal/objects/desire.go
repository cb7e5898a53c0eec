package objects

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/apply"
	"github.com/espalier/espalier/internal/cluster"
	"github.com/espalier/espalier/internal/content"
	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/report"
	"github.com/espalier/espalier/internal/secret"
	"github.com/espalier/espalier/internal/stamp"
	"github.com/espalier/espalier/matcher"
)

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
			return nil, fmt.Errorf("Desired returned %s twice", kinds.Describe(w.kind, keys[i])) //nolint:staticcheck // it is a field's name
		}
		w.mark(&wants[i])
	}
	w.want(keys, true)
	return wants, nil
}

func (w *work) callDesired() ([]want, error) {
	var err error
	if w.desire, err = w.Desired(w.shown); err != nil {
		return nil, err
	}
	objects := w.desire.Objects
	if len(objects) > maxObjects {
		return nil, report.Terminal("Desired returned %d objects; the limit is %d", len(objects), maxObjects)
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
			treatment = w.within(treatments[i])
		}
		if !w.recognise(t, obj, treatment) {
			if t.content, err = w.normalize(obj); err != nil {
				if !w.Single && w.Deciders == nil {
					err = fmt.Errorf("%w (item %d)", err, i)
				}
				return nil, fmt.Errorf("%s returned %w", "Desired", w.hide(err))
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

// recognise reports whether Desired gave the very same when the live object, as it still is,
// last matched. That saves an interval's pass most of its work.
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

// collected reports whether the garbage collector may decide the object's end.
func (w *work) collected(key client.ObjectKey) bool {
	return w.pass.collected(w.Part, key.Namespace) && !w.treatment(key).Retained
}

func (w *work) marks(key client.ObjectKey) stamp.Marks {
	return w.owner.Marks(w.part.Name, w.kind, key, w.treatment(key).Retained, w.collected(key))
}

func (w *work) mark(t *want) {
	if t.content == nil {
		return
	}
	if ref := metav1.GetControllerOf(t.content); ref != nil && ref.UID != w.owner.Primary.UID {
		t.err = fmt.Errorf("it cannot have %s %s as its controller: that is the primary", ref.Kind, ref.Name)
		return
	}
	if w.recordsJobs() {
		if t.err = w.prepareJob(t); t.err != nil {
			return
		}
	}
	w.marks(t.key).PutContent(t.content)
	treatment := w.treatment(t.key)
	if treatment.irreplaceable() {
		stamp.SetAnnotation(t.content, stamp.OnceAnnotation, "true")
	}
	if w.pass.shard != "" {
		stamp.SetLabel(t.content, stamp.OwnerShardLabel, w.pass.shard)
		treatment.InitialOnly = append(slices.Clip(treatment.InitialOnly), shardPath)
	}
	t.desired, t.err = matcher.New(t.content, treatment.InitialOnly...)
}

// checkStable calls Desired again, for the test kit. What is generated once, while
// there is no object to keep it from, may differ.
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
