package soak_test

import (
	"fmt"
	"math/rand/v2"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/test/faults/bucket"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/test/workload"
)

// taken is a value that makes a dependent want the name of someone else's thing.
const taken = "taken"

// choices lists what each value of a spec can be. Empty switches its dependent off.
var choices = []struct {
	value string
	of    []string
}{
	{"config", []string{"a", "b", "c"}},
	{"extra", []string{"", "", "a", "a", "b", taken}},
	{"archive", []string{"", "a", "b"}},
	{"role", []string{"", "", "a", "a", "b", taken}},
	{"bucket", []string{"", "", "a", "a", "b", taken}},
	{"claim", []string{"", "a", "a"}},
	{"scratch", []string{"", "", "", "a"}},
	{"token", []string{"", "", "a"}},
	{"note", []string{"", "a", "b", "ab"}},
	{"pools", []string{"", "", "a", "ab", "ba", "cb"}},
}

func randomSpec(dice *rand.Rand) workload.AppSpec {
	spec := workload.AppSpec{Version: pick(dice, "1", "2", "3"), Replicas: dice.Int32N(4), Values: map[string]string{}}
	for _, c := range choices {
		spec.Values[c.value] = pick(dice, c.of...)
	}
	return spec
}

// change does one thing that users and other controllers do, to one App or to what it owns.
func (s *soak) change(name string, dice *rand.Rand) {
	spec, roll := randomSpec(dice), dice.IntN(100)
	dice = rand.New(rand.NewPCG(dice.Uint64(), 0)) // so that what is found does not shift later changes
	app := s.apps[name]
	var what string
	switch {
	case app == nil:
		what = s.createApp(name, spec)
	case roll < 49:
		what = s.editApp(app, spec, dice)
	case roll < 56:
		what = s.setInput(name, pick(dice, "", "x", "y", "z", "w"))
	case roll < 62:
		what = s.meddleWithBucket(app, dice)
	case roll < 65:
		// Only here is that harmless: a narrowed cache would lose an object that is later renamed.
		what = s.patch(&corev1.Secret{ObjectMeta: s.meta(name + "-password")}, `{"metadata":{"labels":null}}`, "labels stripped")
	case roll < 70:
		what = s.removeNote(name, pick(dice, accounts...))
	default:
		what = s.meddle(app, dice)
	}
	if what != "" {
		s.changes[what]++
		s.note(name, what)
	}
}

func (s *soak) meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: s.namespace, Name: name}
}

func (s *soak) createApp(name string, spec workload.AppSpec) (what string) {
	s.lives++
	spec.Values["life"] = strconv.Itoa(s.lives)
	app := &App{ObjectMeta: s.meta(name), Spec: spec}
	s.deletes.change(name, func() wish {
		err := s.c.Client.Create(s.t.Context(), app)
		if apierrors.IsAlreadyExists(err) { // the last of that name is still terminating
			return s.deletes.last(name)
		}
		harness.Must(s.t, err)
		s.apps[name], what = app, "App created"
		return wishOf(app)
	})
	return what
}

func (s *soak) editApp(app *App, random workload.AppSpec, dice *rand.Rand) string {
	s.setSpec(app, edited(app, random, dice))
	return "spec edited"
}

// edited returns an App's spec with one or two values of another.
func edited(app *App, random workload.AppSpec, dice *rand.Rand) workload.AppSpec {
	spec := app.DeepCopy().Spec
	for range 1 + dice.IntN(2) {
		switch i := dice.IntN(len(choices) + 3); i {
		case len(choices), len(choices) + 1:
			spec.Version = random.Version
		case len(choices) + 2:
			spec.Replicas = random.Replicas
		default:
			spec.Values[choices[i].value] = random.Values[choices[i].value]
		}
	}
	return spec
}

func (s *soak) setSpec(app *App, spec workload.AppSpec) {
	edited := app.DeepCopy()
	edited.Spec = spec
	s.deletes.change(app.Name, func() wish {
		harness.Must(s.t, s.c.Client.Patch(s.t.Context(), edited.DeepCopy(), client.MergeFrom(app)))
		app.Spec = spec
		return wishOf(app)
	})
	s.note(app.Name, fmt.Sprint("the spec is ", spec))
}

// setInput writes the Secret that an App refers to. Empty text deletes it.
func (s *soak) setInput(name, text string) string {
	secret := &corev1.Secret{ObjectMeta: s.meta(name + "-input"), StringData: map[string]string{"text": text}}
	was := s.inputs[name]
	switch s.inputs[name] = text; {
	case text == was:
		return ""
	case text == "":
		harness.Must(s.t, s.c.Client.Delete(s.t.Context(), secret))
		delete(s.foreign, idOf(secret))
		return "referenced Secret changed"
	case was == "":
		harness.Must(s.t, s.c.Client.Create(s.t.Context(), secret))
	default:
		harness.Must(s.t, s.c.Client.Update(s.t.Context(), secret))
	}
	s.foreign[idOf(secret)] = secret.ResourceVersion
	return "referenced Secret changed"
}

func (s *soak) meddleWithBucket(app *App, dice *rand.Rand) (what string) {
	id, remove := bucket.ID(app), dice.IntN(2) == 0
	s.buckets.Edit(func(buckets map[string]bucket.Bucket) {
		b := buckets[id]
		if b.Mark == "" {
			return
		}
		if what, buckets[id] = "bucket edited or deleted", (bucket.Bucket{Value: "edited", Mark: b.Mark}); remove {
			delete(buckets, id)
		}
	})
	select {
	case s.bucketChanged <- client.ObjectKeyFromObject(app):
	case <-s.t.Context().Done():
	}
	return what
}

// meddle acts on one of the objects that the App wants, unless that is retained.
func (s *soak) meddle(app *App, dice *rand.Rand) string {
	suffixes := []string{"config-" + app.Spec.Values["config"], "extra-" + app.Spec.Values["extra"], fmt.Sprint("shard-", dice.IntN(3))}
	var obj client.Object = &corev1.ConfigMap{ObjectMeta: s.meta(app.Name + "-" + pick(dice, suffixes...))}
	edit := pick(dice, `{"data":{"text":"edited"}}`, `{"data":null}`)
	if dice.IntN(4) == 0 {
		obj, edit = &rbacv1.ClusterRole{ObjectMeta: named(app, "role-"+app.Spec.Values["role"])}, `{"rules":null}`
	}
	if _, foreign := s.foreign[idOf(obj)]; foreign {
		return ""
	}
	switch roll := dice.IntN(100); {
	case roll < 45:
		return s.patch(obj, edit, "object edited")
	case roll < 80:
		return s.found(s.c.Client.Delete(s.t.Context(), obj), "object deleted")
	case roll < 87:
		s.held = append(s.held, obj)
		return s.patch(obj, `{"metadata":{"finalizers":["example.com/slow"]}}`, "object given a finalizer")
	case roll < 94:
		s.release()
		return ""
	}
	return s.copyMarks(obj)
}

func (s *soak) patch(obj client.Object, patch, what string) string {
	err := s.c.Client.Patch(s.t.Context(), obj, client.RawPatch(types.MergePatchType, []byte(patch)), client.FieldOwner("other"))
	return s.found(err, what)
}

// found returns what was done, or nothing if the object did not exist.
func (s *soak) found(err error, what string) string {
	if harness.Must(s.t, client.IgnoreNotFound(err)); err != nil {
		return ""
	}
	return what
}

// release removes the finalizers that others have put on the operator's objects.
func (s *soak) release() {
	for _, obj := range s.held {
		s.patch(obj, `{"metadata":{"finalizers":null}}`, "")
	}
	s.held = nil
}

// copyMarks makes a look-alike, with all the labels and annotations of one of the operator's objects.
func (s *soak) copyMarks(original client.Object) string {
	id := idOf(original) + "-copy"
	if _, exists := s.foreign[id]; exists || s.found(s.c.Client.Get(s.t.Context(), client.ObjectKeyFromObject(original), original), id) == "" {
		return ""
	}
	original.SetName(original.GetName() + "-copy")
	original.SetResourceVersion("")
	original.SetOwnerReferences(nil)
	original.SetFinalizers(nil)
	original.SetManagedFields(nil)
	s.createForeign(original)
	return "look-alike made"
}

func (s *soak) createForeign(obj client.Object) {
	harness.Must(s.t, s.c.Client.Create(s.t.Context(), obj, client.FieldOwner("other")))
	s.foreign[idOf(obj)] = obj.GetResourceVersion()
}

// populate creates the Apps, and around them the things whose names they may come to want.
func (s *soak) populate(dice *rand.Rand) {
	s.createAccounts()
	for _, name := range s.names {
		s.createForeign(&corev1.ConfigMap{ObjectMeta: s.meta(name + "-extra-" + taken)})
		s.createForeign(&rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: name + "-role-" + taken}})
		s.buckets.Edit(func(buckets map[string]bucket.Bucket) { buckets[name+"/"+taken] = bucket.Bucket{Value: "theirs"} })
		s.setInput(name, "x")
		s.createApp(name, randomSpec(dice))
	}
}

// clearObstacles ends what would rightly keep an App from being Ready, other than a finalizer.
// If there is nothing it does not touch the App, since that would make up for a wake-up that was lost.
func (s *soak) clearObstacles(app *App) {
	if s.inputs[app.Name] == "" {
		s.setInput(app.Name, "x")
	}
	spec := app.DeepCopy().Spec
	var blocked bool
	for value, is := range spec.Values {
		if is == taken {
			spec.Values[value], blocked = "", true
		}
	}
	if blocked {
		s.setSpec(app, spec)
	}
}
