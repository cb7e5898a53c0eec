package soak_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/jsonmergepatch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/test/workload"
)

func (s *soak) stateKey() string { return "state.espalier.dev/" + s.namespace }

func (s *soak) hasFinalizer(app *App) bool {
	return slices.Contains(app.Finalizers, "espalier.dev/"+s.namespace)
}

// manifest returns an App as its user wrote it.
func (s *soak) manifest(app *App) *App {
	return &App{ObjectMeta: s.meta(app.Name), Spec: app.DeepCopy().Spec}
}

// replace is "kubectl replace", of the same manifest or an edited one.
func (s *soak) replace(app *App, dice *rand.Rand) {
	manifest := s.manifest(app)
	if dice.IntN(2) == 0 {
		manifest.Spec = edited(app, randomSpec(dice), dice)
	}
	s.overwrite(app, func(live *App) error {
		manifest.ResourceVersion = live.ResourceVersion
		manifest.DeepCopyInto(&live.ObjectMeta)
		live.Spec = manifest.DeepCopy().Spec
		return s.c.Client.Update(s.t.Context(), live, client.FieldOwner("kubectl-replace"))
	})
}

// replaceUnseen leaves the next operator only the copy of the state in status.
func (s *soak) replaceUnseen(app *App, dice *rand.Rand) {
	s.makeReady(app, "claim", "a")
	s.killOperator()
	s.replace(app, dice)
}

// applyExport applies what "kubectl get -o yaml" gave, and then the clean manifest, which drops
// whatever the export had brought. An old export is applied without its state, since an edit of
// the state is respected.
func (s *soak) applyExport(app *App, dice *rand.Rand) {
	old := s.exports[app.Name]
	if dice.IntN(2) == 0 {
		old = nil
	}
	s.overwrite(app, func(live *App) error {
		export := old
		if old == nil {
			export = live.DeepCopy()
			export.ManagedFields = nil
			s.exports[app.Name] = export.DeepCopy()
			delete(s.exports[app.Name].Annotations, s.stateKey())
		}
		return s.apply(export, live)
	})
	if dice.IntN(2) == 0 {
		s.inStep(func() {})
	}
	s.overwrite(app, func(live *App) error { return s.apply(s.manifest(app), live) })
}

// apply is "kubectl apply", on the client's side. It leaves the result in live.
func (s *soak) apply(manifest, live *App) error {
	manifest = manifest.DeepCopy()
	manifest.ResourceVersion, manifest.Generation, manifest.Status = "", 0, workload.AppStatus{}
	manifest.UID, manifest.CreationTimestamp = live.UID, live.CreationTimestamp
	if delete(manifest.Annotations, corev1.LastAppliedConfigAnnotation); manifest.Annotations == nil {
		manifest.Annotations = map[string]string{}
	}
	manifest.Annotations[corev1.LastAppliedConfigAnnotation] = string(s.encode(manifest))
	before := live.DeepCopy()
	before.ResourceVersion, manifest.ResourceVersion = "", live.ResourceVersion // so that it is in the patch
	last := []byte(live.Annotations[corev1.LastAppliedConfigAnnotation])
	patch, err := jsonmergepatch.CreateThreeWayJSONMergePatch(last, s.encode(manifest), s.encode(before))
	harness.Must(s.t, err)
	*live = App{ObjectMeta: s.meta(live.Name)}
	return s.c.Client.Patch(s.t.Context(), live, client.RawPatch(types.MergePatchType, patch), client.FieldOwner("kubectl-client-side-apply"))
}

func (s *soak) encode(app *App) []byte {
	text, err := json.Marshal(app)
	harness.Must(s.t, err)
	return text
}

// overwrite makes a write that may wipe the operator's marks. write must be conditional on
// the version of the App that it is given, and leave the result in it.
//
// If the copy in status is behind, only a running operator has the state, and nothing could
// make up for its death. So it is spared until it has put the state back.
func (s *soak) overwrite(app *App, write func(live *App) error) {
	for done := false; !done; {
		before := s.live(app.Name)
		state := before.Annotations[s.stateKey()]
		behind := state != "" && state != before.Status.State
		if behind {
			s.awaitPass(app.Name)
		}
		s.faults.withoutKills(func() {
			if behind && s.faults.killed.Load() {
				return
			}
			after := before.DeepCopy()
			s.deletes.change(app.Name, func() wish {
				if err := write(after); !apierrors.IsConflict(err) {
					harness.Must(s.t, err)
					app.Spec, done = after.Spec, true
				}
				return wishOf(app)
			})
			if done && s.hasFinalizer(before) && !s.hasFinalizer(after) {
				s.unguarded[app.UID] = true
			}
			if done && state != "" && after.Annotations[s.stateKey()] == "" {
				what := "state wiped, with a copy"
				if behind {
					what = "state wiped, with an old copy"
					s.faults.spared[app.Name] = s.stillWiped(before)
				}
				s.changes[what]++
				s.note(app.Name, what)
			}
		})
	}
}

func (s *soak) stillWiped(app *App) func() bool {
	return func() bool {
		live := &App{}
		if err := s.c.Client.Get(s.t.Context(), client.ObjectKeyFromObject(app), live); err != nil {
			return !apierrors.IsNotFound(err)
		}
		return live.UID == app.UID && live.Annotations[s.stateKey()] == ""
	}
}

// awaitFinalizer comes before a deletion. Nothing can clean up after an App that goes before its
// wiped finalizer is back. That need not come back, though, if nothing needs it.
func (s *soak) awaitFinalizer(app *App) {
	if !s.unguarded[app.UID] {
		return
	}
	if !s.hasFinalizer(s.live(app.Name)) {
		s.touch(app)
	}
	s.await("a wiped finalizer to come back", func() error {
		live := s.live(app.Name)
		if s.hasFinalizer(live) {
			return nil
		}
		if live.Status.ObservedGeneration != live.Generation {
			return fmt.Errorf("%s has had no pass", app.Name)
		}
		for _, obj := range s.objectsOf(app) {
			if controllerOf(obj) == "" && obj.GetDeletionTimestamp() == nil {
				return fmt.Errorf("%s needs it", idOf(obj))
			}
		}
		for id := range s.notes() {
			if s.appOf(id) == app.Name {
				return fmt.Errorf("%s needs it", id)
			}
		}
		for id, b := range s.buckets.All() {
			if strings.HasPrefix(id, app.Name) && b.Mark != "" {
				return fmt.Errorf("bucket %s needs it", id)
			}
		}
		return nil
	})
	delete(s.unguarded, app.UID)
}
