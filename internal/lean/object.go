// Package lean keeps an informer's objects packed. Everyone but Espalier's own
// index is given whole objects, which are unpacked on demand, so nothing is lost.
package lean

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// packed answers only what an informer and a quiet pass ask. Any other method
// panics, where an empty answer could be taken for an object that is not ours.
type packed struct {
	client.Object // nil

	namespace, name, version string
	uid                      types.UID
	data                     []byte
	dictionary               *dictionary
	statesKind               bool
}

func (p *packed) GetNamespace() string           { return p.namespace }
func (p *packed) GetName() string                { return p.name }
func (p *packed) GetResourceVersion() string     { return p.version }
func (p *packed) GetUID() types.UID              { return p.uid }
func (p *packed) DeepCopyObject() runtime.Object { return p } // it is never changed

// IsPacked reports whether obj needs [Whole].
func IsPacked(obj client.Object) bool {
	_, is := obj.(*packed)
	return is
}

// Whole returns obj, or a new copy of what is packed in it.
func Whole(obj client.Object) client.Object {
	p, is := obj.(*packed)
	if !is {
		return obj
	}
	whole, err := p.dictionary.unpack(p)
	if err != nil {
		panic(fmt.Errorf("unpacking %s/%s, which this process has packed: %w", p.namespace, p.name, err))
	}
	return whole
}

// AllWhole is [Whole] for each object. It returns the same slice if none is packed.
func AllWhole(objects []client.Object) []client.Object {
	if !slices.ContainsFunc(objects, IsPacked) {
		return objects
	}
	all := make([]client.Object, len(objects))
	for i, obj := range objects {
		all[i] = Whole(obj)
	}
	return all
}
