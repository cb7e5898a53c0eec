package owned

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/encode"
	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/pass"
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
	found   client.Object // what has its name, if that is not the step's yet
	run     string        // identifies a Job's content, less our marks
	err     error         // why this one cannot be written; the others still can
}

// fingerprint identifies the content to send, with the Secret values that a digest leaves out.
func (w *want) fingerprint() (hash uint64) {
	if secret.Is(w.content) {
		hash, _ = encode.Hash(w.content) // it has been encoded
	}
	return pass.HashTexts(hash, w.desired.Digest())
}

// desire calls Desired and returns its objects in order of their keys.
func (r *run) desire() ([]want, error) {
	r.shown = r.current()
	for _, key := range r.step.Keys() {
		if former := r.item(key).former; former != nil && r.step.OwnAt(key) == nil {
			r.shown = slices.Insert(r.shown, 0, former)
		}
	}
	r.step.ShowCurrent(r.shown)
	wants, err := r.callDesired()
	if err != nil {
		return nil, err
	}
	if err := r.checkStable(wants); err != nil {
		return nil, err
	}
	if r.step.Preview() == pass.Render {
		r.step.Desired = nil
		for _, w := range wants {
			r.step.Desired = append(r.step.Desired, w.content.DeepCopy())
		}
	}

	keys := make([]client.ObjectKey, len(wants))
	for i := range wants {
		if keys[i] = wants[i].key; i > 0 && keys[i] == keys[i-1] {
			return nil, fmt.Errorf("Desired returned %s twice", kinds.Describe(r.kind, keys[i])) //nolint:staticcheck // it is a field's name
		}
		r.mark(&wants[i])
	}
	r.step.Want(keys)
	return wants, nil
}

func (r *run) callDesired() ([]want, error) {
	objects, err := pass.Call(r.step, "Desired", func() ([]client.Object, error) { return r.Desired(r.step) })
	if err != nil {
		return nil, err
	}
	if len(objects) > MaxObjects {
		return nil, terminal("Desired returned %d objects; the limit is %d", len(objects), MaxObjects)
	}
	r.sawCurrent = r.step.SawCurrent()
	if r.InitialOnly != nil {
		r.initialOnly, err = pass.Call(r.step, "InitialOnly", func() ([]string, error) { return r.InitialOnly(r.step.Primary()), nil })
		if err != nil {
			return nil, err
		}
	}
	wants := make([]want, len(objects))
	for i, obj := range objects {
		w := &wants[i]
		if r.recognise(w, obj) {
			continue
		}
		if w.content, err = r.normalize(obj); err != nil {
			if !r.Single {
				err = fmt.Errorf("%w (item %d)", err, i)
			}
			return nil, fmt.Errorf("%s returned %w", "Desired", r.step.Redact(err))
		}
		w.key = client.ObjectKeyFromObject(w.content)
		r.step.NoteSecrets(w.content)
	}
	slices.SortFunc(wants, func(a, b want) int { return kinds.CompareKeys(a.key, b.key) })
	return wants, nil
}

// recognise reports whether Desired gave the very same when the live object, as it still is,
// last matched. That saves an interval's pass most of its work.
func (r *run) recognise(w *want, obj client.Object) bool {
	if r.step.Audit() != nil || r.step.Preview() != pass.Real || r.recordsJobs() {
		return false
	}
	hash, err := encode.Hash(obj)
	if err != nil {
		return false // normalize says why
	}
	w.given = pass.HashTexts(pass.HashTexts(hash, strconv.FormatBool(r.retained)), r.initialOnly...)
	if w.key = (client.ObjectKey{Name: obj.GetName()}); r.store.Namespaced() {
		w.key.Namespace = cmp.Or(obj.GetNamespace(), r.owner.Primary.Namespace)
	}
	it := r.item(w.key)
	return it.ours && it.given == pass.HashVersions(w.given, r.step.OwnAt(w.key)) && !r.step.ReapplyDue()
}

func (r *run) normalize(obj client.Object) (*unstructured.Unstructured, error) {
	if obj == nil {
		return nil, errors.New("nil; use When for an object that must not exist")
	}
	gvk, stated := r.store.GVK(), obj.GetObjectKind().GroupVersionKind()
	if stated.Kind != "" && stated.Kind != gvk.Kind || stated.Version != "" && stated.GroupVersion() != gvk.GroupVersion() {
		return nil, fmt.Errorf("a %s of %s, but the dependent is declared as a %s of %s", stated.Kind, stated.GroupVersion(), gvk.Kind, gvk.GroupVersion())
	}
	content, err := matcher.Normalize(obj, gvk)
	if err != nil {
		return nil, fmt.Errorf("a %s that cannot be encoded: %w", gvk.Kind, err)
	}
	if content.GetName() == "" {
		return nil, fmt.Errorf("a %s with no name", gvk.Kind)
	}
	switch home := r.owner.Primary.Namespace; {
	case !r.store.Namespaced():
		content.SetNamespace("")
	case content.GetNamespace() != "":
	case home == "":
		return nil, fmt.Errorf("%s %s with no namespace, and the primary has none to give it", gvk.Kind, content.GetName())
	default:
		content.SetNamespace(home)
	}
	return content, nil
}

// collected reports whether the garbage collector may decide the object's end.
func (r *run) collected(key client.ObjectKey) bool { return r.step.Collected(key.Namespace) }

func (r *run) marks(key client.ObjectKey) stamp.Marks {
	return r.owner.Marks(r.step.Name(), r.kind, key, r.retained, r.collected(key))
}

func (r *run) mark(w *want) {
	if w.content == nil {
		return
	}
	if ref := metav1.GetControllerOf(w.content); ref != nil && ref.UID != r.owner.Primary.UID {
		w.err = fmt.Errorf("it cannot have %s %s as its controller: that is the primary", ref.Kind, ref.Name)
		return
	}
	if r.recordsJobs() {
		if w.err = r.prepareJob(w); w.err != nil {
			return
		}
	}
	r.marks(w.key).PutContent(w.content)
	if r.irreplaceable() {
		annotate(w.content, stamp.OnceAnnotation, "true")
	}
	w.desired, w.err = matcher.New(w.content, r.initialOnly...)
}

func annotate(obj metav1.Object, key, value string) {
	annotations := map[string]string{}
	maps.Copy(annotations, obj.GetAnnotations())
	annotations[key] = value
	obj.SetAnnotations(annotations)
}

// checkStable has an audit call Desired again. What is generated once, while
// there is no object to keep it from, may differ.
func (r *run) checkStable(first []want) error {
	audit := r.step.Audit()
	if audit == nil || r.CreateOnce || r.step.Volatile() || r.sawCurrent && len(r.shown) < len(first) {
		return nil
	}
	for range audit.Repeats {
		again, err := r.callDesired()
		if err != nil {
			return err
		}
		path := "the number of objects"
		if len(again) == len(first) {
			path = ""
			for i := 0; i < len(first) && path == ""; i++ {
				path = kinds.FirstDifference(first[i].content.Object, again[i].content.Object)
			}
		}
		if path != "" {
			audit.Report(fmt.Sprintf("%s: Desired is unstable: %s differs between two calls with the same inputs", r.step.Name(), path))
			return nil
		}
	}
	return nil
}
