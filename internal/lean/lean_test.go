package lean

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/stamp"
)

func deployment(name string) *appsv1.Deployment {
	d := &appsv1.Deployment{}
	d.Namespace, d.Name, d.Spec.Replicas = "shop", name, new(int32(0))
	for _, image := range []string{"server", "exporter", "log-shipper", "mesh-proxy"} {
		d.Spec.Template.Spec.Containers = append(d.Spec.Template.Spec.Containers, corev1.Container{Name: image, Image: "example.com/" + image})
	}
	return d
}

// The counts pass those at which a family takes a new dictionary, and the limit of families.
func TestWhatIsPackedComesBackTheSame(t *testing.T) {
	forms := map[string]func(*appsv1.Deployment) client.Object{
		"built in": func(app *appsv1.Deployment) client.Object { return app },
		"custom":   func(app *appsv1.Deployment) client.Object { return app },
		"unstructured": func(app *appsv1.Deployment) client.Object {
			fields, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(app)
			fields["apiVersion"], fields["kind"], fields["more"] = "a/v1", "B", []any{int64(1) << 60, 0.5, nil, "<\x00>", map[string]any{}}
			return &unstructured.Unstructured{Object: fields}
		},
	}
	for form, build := range forms {
		example := build(deployment("example"))
		p := &packer{gvk: schema.GroupVersionKind{Group: "example.com", Version: "v1", Kind: "App"}, empty: kinds.Empty(example), families: map[string]*family{}}
		if form == "built in" {
			p.gvk = appsv1.SchemeGroupVersion.WithKind("Deployment")
		}
		var wholes, packs []client.Object
		for i := range 4 * relearnAfter {
			obj := build(deployment(fmt.Sprint("app-", i)))
			if i%2 == 0 {
				stamp.Owner{Managers: []string{"w"}}.Marks(fmt.Sprint("Dependent", i), p.gvk.Kind, client.ObjectKeyFromObject(obj), false, false).Put(obj)
				obj.GetObjectKind().SetGroupVersionKind(p.gvk)
			}
			wholes, packs = append(wholes, obj), append(packs, p.pack(obj))
		}
		if diff := cmp.Diff(wholes, AllWhole(packs)); diff != "" || len(p.families) > maxFamilies+1 {
			t.Errorf("%s, with %d families (-packed +unpacked):\n%s", form, len(p.families), diff)
		}
		last := len(packs) - 1
		if encoded, _ := p.encode(wholes[last]); 2*len(packs[last].(*packed).data) > len(encoded) {
			t.Errorf("%s: %d bytes are packed into %d", form, len(encoded), len(packs[last].(*packed).data))
		}
	}
}
