package faults_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow/schedule"
)

func TestFault50UnstableDesiredIsNotRecreatedWithoutEnd(t *testing.T) {
	t.Parallel()
	for name, declare := range map[string]func(f *fixture, call func() int) dependent.Dependent[*App]{
		"the order of a Job's env": func(f *fixture, call func() int) dependent.Dependent[*App] {
			return &workload.Object[*batchv1.Job]{Recreate: true, Desired: func(*dependent.Scope, *App) (*batchv1.Job, error) {
				// As from a map, but never in the same order twice running.
				const size = 31
				job, first := f.job("a-unstable"), call()
				main := &job.Spec.Template.Spec.Containers[0]
				for i := range size {
					main.Env = append(main.Env, corev1.EnvVar{Name: "V" + strconv.Itoa((first+i)%size), Value: "on"})
				}
				return job, nil
			}}
		},
		"a value in an immutable ConfigMap": func(f *fixture, call func() int) dependent.Dependent[*App] {
			return &workload.Object[*corev1.ConfigMap]{Recreate: true, Desired: func(*dependent.Scope, *App) (*corev1.ConfigMap, error) {
				config := f.configMap("a-unstable")
				config.Immutable, config.Data = new(true), map[string]string{"call": strconv.Itoa(call())}
				return config, nil
			}}
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.backoff = schedule.Backoff{First: time.Second, Max: 30 * time.Second}
			f.keepPodsPending()
			var calls atomic.Int32
			f.run(f.build(dependents{"Unstable": declare(f, func() int { return int(calls.Add(1)) })}))
			f.Create(f.app)
			assertFewDeletes := func() {
				if n := len(f.Proxy.Requests().Where(isDelete)); n > 15 {
					t.Fatalf("it has been deleted %d times", n)
				}
			}
			f.await("a warning", func(context.Context) error {
				assertFewDeletes()
				var events eventsv1.EventList
				f.Must(f.Client.List(t.Context(), &events, client.InNamespace(f.Namespace), client.MatchingFields{"reason": "Contested"}))
				if len(events.Items) == 0 {
					f.poke("a") // a ConfigMap has no controller whose writes would start the next pass
					return errors.New("there is none")
				}
				return nil
			})
			f.Settle()
			assertFewDeletes()
			warnings := f.awaitEvents("Contested")
			if w := warnings[0]; len(warnings) != 1 || w.Type != corev1.EventTypeWarning || !strings.Contains(w.Note, "a-unstable") {
				t.Errorf("want one warning that names the object, got %+v", warnings)
			}
		})
	}
}

func TestFault51ClaimThatAnotherGrewIsNotRecreated(t *testing.T) {
	inEachMode(t, func(t *testing.T, f *fixture) {
		f.Create(&storagev1.StorageClass{
			ObjectMeta: metav1.ObjectMeta{Name: f.Namespace}, Provisioner: "example.com/disks", AllowVolumeExpansion: new(true),
		})
		f.install(f.build(dependents{"Data": &workload.Object[*corev1.PersistentVolumeClaim]{
			Recreate: true, Retain: never,
			Desired: func(_ *dependent.Scope, a *App) (*corev1.PersistentVolumeClaim, error) {
				claim := f.claim("a-data")
				claim.Spec.StorageClassName = new(f.Namespace)
				if a.Spec.Version != "1" {
					claim.Labels = map[string]string{"version": a.Spec.Version}
				}
				return claim, nil
			},
		}}))
		claim := f.claim("a-data")
		assertKept := f.keep(claim)
		merge := func(patch string) client.Patch { return client.RawPatch(types.MergePatchType, []byte(patch)) }
		f.Must(f.Client.Status().Patch(t.Context(), claim, merge(`{"status":{"phase":"Bound","capacity":{"storage":"3Gi"}}}`)))
		f.Must(f.Client.Patch(t.Context(), claim, merge(`{"spec":{"resources":{"requests":{"storage":"3Gi"}}}}`), client.FieldOwner("resizer")))
		f.awaitUnready("Data: ")

		f.setVersion("2")
		f.awaitVerdict()
		assertKept("after the label was added")
		f.awaitUnready("Data: ", "spec.resources.requests.storage", "resizer")
		f.Restart()
		f.Settle()
		assertKept("after a restart")
	})
}

func TestFault53NewSelectorStrandsNoPods(t *testing.T) {
	t.Parallel()
	for name, selector := range map[string]map[string]string{
		"another value": {"app": "b"}, "a further key": {"app": "a", "tier": "data"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			object := metav1.ObjectMeta{Namespace: f.Namespace, Name: "a-nodes"}
			f.install(f.build(dependents{"Nodes": &workload.Object[*appsv1.StatefulSet]{
				Recreate: true,
				Desired: func(_ *dependent.Scope, a *App) (*appsv1.StatefulSet, error) {
					template := podTemplate("a")
					if a.Spec.Version != "1" {
						template.Labels = selector
					}
					return &appsv1.StatefulSet{ObjectMeta: object, Spec: appsv1.StatefulSetSpec{
						Selector: &metav1.LabelSelector{MatchLabels: template.Labels}, Template: template,
					}}, nil
				},
			}}))
			assertKept := f.keep(&appsv1.StatefulSet{ObjectMeta: object}, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: f.Namespace, Name: "a-nodes-0"}})
			f.setVersion("2")
			f.awaitVerdict()
			assertKept("after the selector changed")
			f.awaitUnready("Nodes: ", "spec.selector")

			f.setVersion("1")
			f.awaitReady()
			assertKept("after the revert")
		})
	}
}

func TestFault51GrownClaimWithoutManagedFieldsIsNotRecreated(t *testing.T) {
	f := newFixture(t)
	f.Create(&storagev1.StorageClass{
		ObjectMeta: metav1.ObjectMeta{Name: f.Namespace}, Provisioner: "example.com/disks", AllowVolumeExpansion: new(true),
	})
	f.install(f.build(dependents{"Data": &workload.Object[*corev1.PersistentVolumeClaim]{
		Recreate: true, Retain: never,
		Desired: func(_ *dependent.Scope, a *App) (*corev1.PersistentVolumeClaim, error) {
			claim := f.claim("a-data")
			claim.Spec.StorageClassName, claim.Labels = new(f.Namespace), map[string]string{"version": a.Spec.Version}
			return claim, nil
		},
	}}))
	claim := f.claim("a-data")
	assertKept := f.keep(claim)
	f.Must(f.Client.Status().Patch(t.Context(), claim, client.RawPatch(types.MergePatchType, []byte(`{"status":{"phase":"Bound","capacity":{"storage":"3Gi"}}}`))))
	f.Must(f.Patch(claim, `{"spec":{"resources":{"requests":{"storage":"3Gi"}}}}`))
	f.awaitUnready("Data: ")
	f.Must(f.Patch(claim, `{"metadata":{"managedFields":[{}]}}`))
	f.setVersion("2")
	f.awaitVerdict()
	assertKept("after a label was changed")
}
