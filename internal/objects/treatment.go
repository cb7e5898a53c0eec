package objects

import (
	"strconv"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/content"
	"github.com/espalier/espalier/internal/stamp"
)

// Policy says how objects are treated. Package dependent documents the fields.
type Policy struct {
	Single, Adopt, Recreate, CreateOnce, Regenerate bool
}

// Treatment is what the author has said of one object.
type Treatment struct {
	Policy
	// RetainStated is false if the record on the object decides.
	Retained, RetainStated bool
	InitialOnly            []string
}

// Deciders are the functions of a node that decides for each object. The request's
// Policy then says only what may hold for some.
type Deciders struct {
	Desired, Live func([]client.Object) ([]Treatment, error)
	Adopts        func(live client.Object) (bool, error)
	// Optional reports whether all these objects may be left out while their kind is not served.
	Optional func([]client.Object) (bool, error)
}

func (t Treatment) hash(seed uint64) uint64 {
	return content.HashTexts(content.HashTexts(seed, strconv.FormatBool(t.Retained), strconv.FormatBool(t.CreateOnce)), t.InitialOnly...)
}

// keeps reports whether an object with this record must outlast every removal.
func (t Treatment) keeps(record stamp.Record) bool {
	return t.Retained || !t.RetainStated && record.Retain
}

// treatment returns how the object at key is treated.
func (w *work) treatment(key client.ObjectKey) Treatment {
	if own, decided := w.decided[key]; decided {
		return own
	}
	return w.usual
}

// askRetained finds out how the live objects are treated. After an error, none is known to be retained.
func (w *work) askRetained(live []client.Object) error {
	retained, stated, err := w.Retained()
	if err != nil {
		return err
	}
	if w.usual.Retained, w.usual.RetainStated = retained, stated; w.Deciders == nil || len(live) == 0 {
		return nil
	}
	treatments, err := w.Deciders.Live(w.withKind(live...))
	for i, t := range treatments {
		w.decide(client.ObjectKeyFromObject(live[i]), t)
	}
	return err
}

// decide notes an object's own treatment.
func (w *work) decide(key client.ObjectKey, t Treatment) {
	w.decided = put(w.decided, key, w.withNodeRetain(t))
}

// withNodeRetain makes the Retain of the whole node hold for one of its objects.
func (w *work) withNodeRetain(t Treatment) Treatment {
	if w.usual.Retained {
		t.Retained, t.RetainStated = true, true
	}
	return t
}

func (w *work) adopts(live client.Object) (bool, error) {
	if !w.Adopt || w.Deciders == nil {
		return w.Adopt, nil
	}
	return w.Deciders.Adopts(w.withKind(live)[0])
}

// withKind prepares live objects for functions that take any kind, and so cannot tell it by their type.
func (w *work) withKind(objects ...client.Object) []client.Object {
	if w.Deciders == nil {
		return objects
	}
	return content.WithKind(w.store.GVK(), objects...)
}

// irreplaceable reports whether an object must never be made for a second time.
func (p Policy) irreplaceable() bool { return p.CreateOnce && !p.Regenerate }
