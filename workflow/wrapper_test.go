package workflow_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/workflow"
)

type (
	configMapSet = dependent.Set[*testApp, *corev1.ConfigMap]
	textExternal = dependent.External[*testApp, string]
)

// listedMaps owns a ConfigMap for each name in the App's "maps".
func listedMaps() *configMapSet {
	return &configMapSet{Desired: func(_ *dependent.Scope, app *testApp) (maps []*corev1.ConfigMap, _ error) {
		for name := range strings.SplitSeq(app.Spec.Values["maps"], ",") {
			maps = append(maps, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}})
		}
		return maps, nil
	}}
}

func (r *rig) mapNames() (names []string) {
	r.t.Helper()
	var list corev1.ConfigMapList
	r.must(r.client.List(r.t.Context(), &list))
	for _, item := range list.Items {
		names = append(names, item.Name)
	}
	slices.Sort(names)
	return names
}

// thingIn keeps the thing with the App's "id" in marks. The App's values "observe" and "delete" can be "broken".
func thingIn(marks map[string]string, retain bool) *textExternal {
	broken := func(app *testApp, function string) error {
		if app.Spec.Values[function] == "broken" {
			return errors.New("broken")
		}
		return nil
	}
	return &textExternal{
		ID:      func(_ *dependent.Scope, app *testApp) (string, error) { return app.Spec.Values["id"], nil },
		Desired: func(*dependent.Scope, *testApp) (string, error) { return "", nil },
		Retain:  func(*testApp) bool { return retain },
		Observe: func(_ *dependent.Scope, app *testApp, thing dependent.Thing) (*dependent.Observed[string], error) {
			if mark, exists := marks[thing.ID]; exists {
				return &dependent.Observed[string]{Mark: mark}, broken(app, "observe")
			}
			return nil, nil
		},
		Create: func(_ *dependent.Scope, _ *testApp, thing dependent.Thing, _ string) error {
			marks[thing.ID] = thing.Mark
			return nil
		},
		Delete: func(_ *dependent.Scope, app *testApp, thing dependent.Thing) error {
			if err := broken(app, "delete"); err != nil {
				return err
			}
			delete(marks, thing.ID)
			return nil
		},
	}
}

// frozenSet only looks while the App's "frozen" is "yes".
type frozenSet struct{ *configMapSet }

func (f frozenSet) Converge(s *dependent.Scope, app *testApp) error {
	if app.Spec.Values["frozen"] == "yes" {
		return f.Inspect(s, app)
	}
	return f.configMapSet.Converge(s, app)
}

func TestAKindThatOnlyInspectsItsSetPrunesNothing(t *testing.T) {
	r := rigFor(t)(sideBySide(&frozenSet{listedMaps()})())
	r.give("maps=a,b").pass()
	r.give("maps=a frozen=yes").pass()
	wantEqual(t, "while frozen", r.mapNames(), []string{"a", "b"})
	r.give("frozen=no").pass()
	wantEqual(t, "afterwards", r.mapNames(), []string{"a"})
}

func TestAKindAroundASetRendersEachObjectOnce(t *testing.T) {
	r := rigFor(t)(sideBySide(&frozenSet{listedMaps()})())
	rendering, err := r.w.Render(t.Context(), smallScheme(), nil, r.give("maps=a,b").app)
	r.must(err)
	var names []string
	for _, obj := range rendering.Objects {
		names = append(names, obj.GetName())
	}
	wantEqual(t, "rendered", names, []string{"a", "b"})
}

// expiring removes its thing once the App's "expired" is "yes".
type expiring struct{ *textExternal }

func (e expiring) Converge(s *dependent.Scope, app *testApp) error {
	if app.Spec.Values["expired"] == "yes" {
		return e.Remove(s, app)
	}
	return e.textExternal.Converge(s, app)
}

func TestAKindCannotRemoveTheRetainedThingInsideIt(t *testing.T) {
	for _, retain := range []bool{true, false} {
		marks := map[string]string{}
		r := rigFor(t)(sideBySide(&expiring{thingIn(marks, retain)})())
		r.give("id=x").pass()
		wantEqual(t, "things at first", len(marks), 1)
		r.give("expired=yes").pass()
		wantEqual(t, "the thing is kept", len(marks) == 1, retain)
	}
}

func TestSurplusWaitsForTheOldThingOfAnExternalThatFails(t *testing.T) {
	marks, maps := map[string]string{}, listedMaps()
	b := workflow.New[*testApp]("test")
	b.Add("Maps", maps)
	b.Add("Thing", thingIn(marks, false)).DependsOn(maps)
	r := rigFor(t)(b.Build())
	r.give("maps=a,b id=old").pass()
	r.give("id=new delete=broken").pass()
	r.restart()
	r.give("maps=a observe=broken").pass()
	wantEqual(t, "while the old thing exists", r.mapNames(), []string{"a", "b"})
	r.give("observe=fine delete=fine").pass()
	r.pass()
	wantEqual(t, "afterwards", r.mapNames(), []string{"a"})
	wantEqual(t, "things", len(marks), 1)
}
