package soak_test

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/test/faults/bucket"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/test/workload"
)

// facts is what users and administrators have done to the cluster. A restore of etcd takes it back.
type facts struct {
	apps      map[string]*App    // those that are not deleted, with the spec last asked for
	exports   map[string]*App    // each App's last export, without its state
	inputs    map[string]string  // the text of each App's referenced Secret
	foreign   map[string]string  // the resourceVersion of each object that is not the operator's
	held      []client.Object    // objects that may have someone else's finalizer
	former    map[types.UID]bool // Apps that have gone, and whose objects were orphaned or restored
	unguarded map[types.UID]bool // Apps whose finalizer has been wiped
}

func newFacts() facts {
	return facts{
		apps: map[string]*App{}, exports: map[string]*App{}, inputs: map[string]string{}, foreign: map[string]string{},
		former: map[types.UID]bool{}, unguarded: map[types.UID]bool{},
	}
}

func (f facts) cloneFacts() facts {
	apps := map[string]*App{}
	for name, app := range f.apps {
		apps[name] = app.DeepCopy()
	}
	return facts{apps, maps.Clone(f.exports), maps.Clone(f.inputs), maps.Clone(f.foreign), slices.Clone(f.held), maps.Clone(f.former), maps.Clone(f.unguarded)}
}

// world describes everything that exists, by kind and name.
type world map[string]string

func idOf(obj client.Object) string { return reflect.TypeOf(obj).Elem().Name() + " " + obj.GetName() }

func controllerOf(obj client.Object) types.UID {
	if owner := metav1.GetControllerOf(obj); owner != nil {
		return owner.UID
	}
	return ""
}

// ownerOf returns the App that an object names: as its controller, or else in its record.
func ownerOf(obj client.Object) types.UID {
	var record struct{ Primary struct{ UID types.UID } }
	_ = json.Unmarshal([]byte(obj.GetAnnotations()["espalier.dev/owner"]), &record) // it may have none
	return cmp.Or(controllerOf(obj), record.Primary.UID)
}

// wantedBy returns what should exist for one App, given the text of its referenced Secret and its password.
func wantedBy(app *App, input, password string) world {
	name, version, values := app.Name, app.Spec.Version, app.Spec.Values
	config, ours := name+"-config-"+values["config"], " of "+string(app.UID)
	w := world{
		"App " + name:                  "Ready",
		"schema " + name:               "set up, " + version,
		"Secret " + name + "-password": ours,
		"ConfigMap " + config:          version + "+" + input + " " + password + ours,
	}
	for i := range app.Spec.Replicas {
		w[fmt.Sprintf("ConfigMap %s-shard-%d", name, i)] = version + ours
	}
	w.wantPools(app, input)
	for _, account := range values["note"] {
		w[noteID(string(account), name)] = version
	}
	for value, want := range map[string][2]string{
		"extra":   {"ConfigMap " + name + "-extra-" + values["extra"], config + ours},
		"archive": {"ConfigMap " + name + "-archive-" + values["archive"], archived},
		"role":    {"ClusterRole " + name + "-role-" + values["role"], "/" + version + ours},
		"bucket":  {"bucket " + name + "/" + values["bucket"], version},
		"claim":   {"PersistentVolumeClaim " + name + "-claim", ours},
		"scratch": {"PersistentVolumeClaim " + name + "-scratch", ours},
		"token":   {"Secret " + name + "-token", ours},
	} {
		if values[value] != "" {
			w[want[0]] = want[1]
		}
	}
	return w
}

// model returns what should exist once all is calm. The passwords are random, so it takes them
// from the objects.
func (s *soak) model(objects []client.Object) world {
	w, passwords := world{}, map[string]string{}
	for _, obj := range objects {
		if isPassword(obj) {
			passwords[s.appOf(obj.GetName())] = string(obj.(*corev1.Secret).Data["text"])
		}
	}
	for id, version := range s.foreign {
		w[id] = "untouched at version " + version
	}
	for _, name := range s.witness.archives() {
		w["ConfigMap "+name] = archived
	}
	for _, name := range s.names {
		w["bucket "+name+"/"+taken] = "theirs"
	}
	for name, app := range s.apps {
		maps.Copy(w, wantedBy(app, s.inputs[name], passwords[name]))
	}
	return w
}

// objects reads the Apps and everything around them from the API server.
func (s *soak) objects() (objects []client.Object) {
	for _, list := range []client.ObjectList{
		&workload.AppList{}, &corev1.ConfigMapList{}, &corev1.SecretList{}, &corev1.PersistentVolumeClaimList{}, &rbacv1.ClusterRoleList{},
	} {
		harness.Must(s.t, s.c.Client.List(s.t.Context(), list, client.InNamespace(s.namespace)))
		harness.Must(s.t, meta.EachListItem(list, func(item runtime.Object) error {
			if obj := item.(client.Object); obj.GetNamespace() != "" || s.appOf(obj.GetName()) != "" {
				objects = append(objects, obj)
			}
			return nil
		}))
	}
	return objects
}

// objectsOf returns the objects that go with an App when it is deleted.
func (s *soak) objectsOf(app *App) []client.Object {
	return slices.DeleteFunc(s.objects(), func(obj client.Object) bool { return !s.isDependent(obj) || ownerOf(obj) != app.UID })
}

// isDependent reports whether the operator made an object, and does not retain it.
func (s *soak) isDependent(obj client.Object) bool {
	_, foreign := s.foreign[idOf(obj)]
	return !foreign && !isArchive(obj) && ownerOf(obj) != ""
}

// isLoose reports whether an object was orphaned or restored, and no App has taken it up.
// The operator may not delete it, so it is no leak.
func (s *soak) isLoose(obj client.Object) bool {
	return s.isDependent(obj) && controllerOf(obj) == "" && s.former[ownerOf(obj)]
}

func (s *soak) describe(obj client.Object) (text string) {
	switch obj := obj.(type) {
	case *App:
		if text = readiness(obj); meta.FindStatusCondition(obj.Status.Conditions, "LeftBehind") != nil {
			text += ", with something left behind"
		}
		if c := meta.FindStatusCondition(obj.Status.Conditions, "RolloutPending"); c != nil {
			text += ", " + c.Reason
		}
		if s.slotOn(obj) != "" {
			text += ", with a slot"
		}
		if obj.Annotations[s.stateKey()] == "" {
			text += ", without state"
		}
	case *corev1.ConfigMap:
		text = obj.Data["text"]
	case *corev1.Secret:
		if len(obj.Labels) == 0 {
			text = "without labels"
		}
	case *rbacv1.ClusterRole:
		for _, rule := range obj.Rules {
			text += strings.Join(rule.NonResourceURLs, ",")
		}
	}
	if _, foreign := s.foreign[idOf(obj)]; foreign {
		text = "untouched at version " + obj.GetResourceVersion()
	} else if s.isDependent(obj) {
		text += " of " + string(ownerOf(obj))
	}
	if obj.GetDeletionTimestamp() != nil {
		text += fmt.Sprint(", terminating behind ", obj.GetFinalizers())
	}
	return text
}

// matchesModel returns an error that lists each difference.
func (s *soak) matchesModel() error {
	objects := s.objects()
	got, want := world{}, s.model(objects)
	for _, obj := range objects {
		if _, wanted := want[idOf(obj)]; wanted || !s.isLoose(obj) {
			got[idOf(obj)] = s.describe(obj)
		}
		if app, is := obj.(*App); is {
			id := "schema " + app.Name
			if got[id] = s.schemas.describe(lifeOf(app)); s.lost != nil && s.schemas.changedSince(s.lost.schemas, lifeOf(app)) {
				got[id] = want[id]
			}
		}
	}
	maps.Copy(got, s.notes())
	for id, b := range s.buckets.All() {
		if !s.isForgotten(id, want) {
			got["bucket "+id] = b.Value
		}
	}

	var differences []string
	for id, text := range want {
		if is, exists := got[id]; !exists {
			differences = append(differences, "missing: "+id)
		} else if is != text {
			differences = append(differences, fmt.Sprintf("wrong: %s is %q, want %q", id, is, text))
		}
	}
	for id, is := range got {
		if _, wanted := want[id]; !wanted {
			differences = append(differences, fmt.Sprintf("leaked: %s (%s)", id, is))
		}
	}
	if slices.Sort(differences); differences != nil {
		return errors.New(strings.Join(differences, "\n"))
	}
	return nil
}

// isForgotten reports whether an unwanted bucket's only record was lost with a restore of etcd.
func (s *soak) isForgotten(id string, want world) bool {
	if _, wanted := want["bucket "+id]; wanted || s.lost == nil {
		return false
	}
	_, known := s.lost.buckets[id]
	return !known
}

// sweep is the administrator who deletes, in a world at rest, what the model has overlooked.
func (s *soak) sweep() {
	objects := s.objects()
	for _, obj := range objects {
		if s.isLoose(obj) {
			harness.Must(s.t, client.IgnoreNotFound(s.c.Client.Delete(s.t.Context(), obj)))
			s.changes["loose object swept"]++
		}
	}
	want := s.model(objects)
	s.buckets.Edit(func(buckets map[string]bucket.Bucket) {
		for id := range buckets {
			if s.isForgotten(id, want) {
				delete(buckets, id)
				s.changes["forgotten bucket swept"]++
			}
		}
	})
}
