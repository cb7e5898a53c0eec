package cli_test

import (
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/workflow"
)

// mirror is a kind with two kinds of object. It writes the version of the App "first" to a ConfigMap.
type mirror struct {
	object[*corev1.ConfigMap]
	apps dependent.Watch[*app, *app]
}

func (m *mirror) Declare(site *dependent.Site) (dependent.Declaration[*app], error) {
	traits := dependent.Traits[*app]{Self: m, Parts: []dependent.Dependent[*app]{&m.object}}
	return dependent.Declaration[*app]{}, errors.Join(m.apps.Declare(site), dependent.DeclareTraits(site, traits))
}

func TestRenderShowsOnePrimaryToAnotherThatHasSeveralKinds(t *testing.T) {
	t.Parallel()
	m := &mirror{}
	m.Desired = func(s *scope, a *app) (*corev1.ConfigMap, error) {
		apps, err := m.apps.Open(s)
		if err != nil {
			return nil, err
		}
		first, exists, err := apps.Get(client.ObjectKey{Namespace: a.Namespace, Name: "first"})
		if !exists {
			return nil, errors.Join(err, errors.New("there is no App first"))
		}
		return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: a.Name}, Data: map[string]string{"mirrored": first.Spec.Version}}, nil
	}
	b := workflow.New[*app]("mirror")
	b.Add("Mirror", m)
	w, err := b.Build()
	harness.Must(t, err)
	const head = "---\napiVersion: test.espalier.dev/v1\nkind: App\n"
	manifests := head + "metadata: {name: first}\nspec: {version: 7.7.7}\n" + head + "metadata: {name: second}\nspec: {}\n"
	run(t, w, manifests, "render", "-f", "-").want(0, "name: second", "mirrored: 7.7.7")
}
