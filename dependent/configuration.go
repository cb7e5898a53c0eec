package dependent

import (
	"fmt"
	"reflect"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/content"
	"github.com/espalier/espalier/internal/pass"
)

// configured calls a function that returns apply configurations, and makes objects of
// them. Those are unstructured, which keeps the zero values. A nil stays nil.
func configured[P client.Object](s *pass.Scope, fn func(*Scope, P) ([]runtime.ApplyConfiguration, error)) ([]client.Object, error) {
	configurations, err := fn(scopeOf(s), s.Primary().(P))
	if err != nil {
		return nil, err
	}
	objects := make([]client.Object, len(configurations))
	for i, configuration := range configurations {
		if !reflect.Indirect(reflect.ValueOf(configuration)).IsValid() {
			continue
		}
		var stated any = configuration
		if u, is := configuration.(runtime.Unstructured); is {
			stated = u.UnstructuredContent()
		}
		encoded, err := content.Value(stated)
		if err != nil {
			return nil, fmt.Errorf("encoding a %T: %w", configuration, err)
		}
		fields, _ := encoded.(map[string]any)
		objects[i] = &unstructured.Unstructured{Object: fields}
	}
	return objects, nil
}
