package manifest

import (
	"errors"
	"fmt"
	"io/fs"
	"reflect"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/kinds"
)

// Objects reads a tree of manifests that are to be applied. There must be one at least, or a wrong folder would prune everything.
func Objects(files fs.FS) ([]client.Object, error) {
	documents, err := readTree(files)
	if err != nil {
		return nil, err
	} else if len(documents) == 0 {
		return nil, errors.New("there is no object in any .yaml, .yml or .json file")
	}
	type identity struct {
		kind schema.GroupKind
		key  client.ObjectKey
	}
	objects, seen := make([]client.Object, len(documents)), map[identity]*Document{}
	for i, d := range documents {
		if err := d.forApplying(); err != nil {
			return nil, err
		}
		id := identity{d.GroupVersionKind().GroupKind(), client.ObjectKeyFromObject(d)}
		if !kinds.UsuallyNamespaced(id.kind) {
			id.key.Namespace = ""
		}
		if first := seen[id]; first != nil {
			return nil, d.Wrap(fmt.Errorf("line %d: it is in %s already, on line %d", d.node.Line, first.File, first.node.Line))
		}
		objects[i], seen[id] = d.Unstructured, d
	}
	return objects, nil
}

// forApplying reads the document again by its built-in type, if it has one. A field that this type lacks may be a newer server's.
func (d *Document) forApplying() error {
	if err := d.checkKind(); err != nil {
		return err
	}
	t := reflect.TypeFor[anyKind]()
	if native := kinds.NativeType(d.GroupVersionKind()); native != nil {
		t = native
	}
	if err := d.readAgain(t, true); err != nil {
		return err
	}
	if d.DropServerFields(); d.GetName() == "" {
		return d.Wrap(fmt.Errorf("line %d: metadata.name is missing", d.Line("metadata")))
	}
	return nil
}
