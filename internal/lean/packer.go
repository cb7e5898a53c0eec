package lean

import (
	"bytes"
	"sync"

	"github.com/klauspost/compress/s2"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/member"
	"github.com/espalier/espalier/internal/stamp"
)

const (
	// maxFamilies bounds a kind's dictionaries, each of which takes 32 KiB and more.
	maxFamilies = 32
	// A family takes a new dictionary each time it has packed this many times more. Its first
	// object may have been new, with no status yet.
	relearnAfter = 32
)

// packer packs the objects of one kind. Those of one dependent are nearly
// the same for all primaries, so each is compressed against one of the others.
type packer struct {
	gvk   schema.GroupVersionKind
	empty client.Object

	mu       sync.Mutex
	families map[string]*family // by dependent
}

type family struct {
	dictionary   *dictionary
	count, learn int
}

type dictionary struct {
	*s2.Dict
	*packer
}

// protobuf is what the built-in types have. A custom one may only have inherited it from its metadata.
type protobuf interface {
	Marshal() ([]byte, error)
	Unmarshal([]byte) error
}

// pack returns obj itself if it cannot be packed.
func (p *packer) pack(obj client.Object) client.Object {
	data, err := p.encode(obj)
	if err != nil || len(data) < s2.MinDictSize {
		return obj
	}
	record, _ := stamp.Read(obj, p.gvk.Kind)
	d := p.dictionaryOf(member.Declared(record.Dependent), data)
	return &packed{
		namespace: obj.GetNamespace(), name: obj.GetName(), version: obj.GetResourceVersion(), uid: obj.GetUID(),
		data: bytes.Clone(d.Encode(nil, data)), dictionary: d, statesKind: !obj.GetObjectKind().GroupVersionKind().Empty(),
	}
}

func (p *packer) dictionaryOf(dependent string, data []byte) *dictionary {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.families[dependent] == nil && len(p.families) >= maxFamilies {
		dependent = ""
	}
	f := p.families[dependent]
	if f == nil {
		f = &family{learn: 1}
		p.families[dependent] = f
	}
	if f.count++; f.count == f.learn {
		f.dictionary, f.learn = &dictionary{s2.MakeDict(bytes.Clone(data[:min(len(data), s2.MaxDictSize)]), nil), p}, f.learn*relearnAfter
	}
	return f.dictionary
}

func (p *packer) encode(obj client.Object) ([]byte, error) {
	if message, is := obj.(protobuf); is && kinds.Native(p.gvk.GroupKind()) {
		return message.Marshal()
	}
	return json.Marshal(obj)
}

func (d *dictionary) unpack(p *packed) (client.Object, error) {
	data, err := d.Decode(nil, p.data)
	if err != nil {
		return nil, err
	}
	obj := d.empty.DeepCopyObject().(client.Object)
	if untyped, is := obj.(*unstructured.Unstructured); is {
		untyped.Object = nil
		return obj, json.Unmarshal(data, &untyped.Object)
	}
	if obj.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{}); p.statesKind {
		obj.GetObjectKind().SetGroupVersionKind(d.gvk)
	}
	if message, is := obj.(protobuf); is && kinds.Native(d.gvk.GroupKind()) {
		return obj, message.Unmarshal(data)
	}
	return obj, json.Unmarshal(data, obj)
}
