package faults_test

import (
	"maps"
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
)

// restoredFields is what a restore does about managedFields.
type restoredFields string

const (
	restorersFields restoredFields = "managedFields dropped" // the restoring tool then owns every field
	savedFields     restoredFields = "managedFields put back"
	noFields        restoredFields = "managedFields cleared"
)

// restoreBackup stops the operator, and replaces the App and the objects with copies, as a backup tool makes them.
func (f *fixture) restoreBackup(fields restoredFields, objects ...client.Object) {
	f.T.Helper()
	f.Stop()
	objects = append(slices.Clone(objects), f.app)
	var backup []client.Object
	for _, obj := range objects {
		backup = append(backup, read(f, obj).DeepCopyObject().(client.Object))
	}
	f.Must(f.Patch(f.app, `{"metadata":{"finalizers":null}}`))
	for _, obj := range objects {
		f.Delete(obj)
	}
	f.AwaitGone(objects...)

	for _, obj := range backup {
		saved := obj.GetManagedFields()
		obj.SetUID("")
		obj.SetResourceVersion("")
		obj.SetOwnerReferences(nil)
		obj.SetManagedFields(nil)
		f.Must(f.Client.Create(f.T.Context(), obj, client.FieldOwner("restore"))) // which drops the status
		switch fields {
		case savedFields:
			f.Edit(obj, func() { obj.SetManagedFields(saved) })
		case noFields:
			f.Must(f.Patch(obj, `{"metadata":{"managedFields":[{}]}}`))
		}
	}
	read(f, f.app)
	f.Proxy.Reset()
}

// shrinkingConfig and shrinkingServer have fields at version 1 that they drop afterwards.
func (f *fixture) shrinkingConfig(_ *dependent.Scope, a *App) (*corev1.ConfigMap, error) {
	config := f.configMap("a-config")
	config.Data = map[string]string{"version": a.Spec.Version}
	if a.Spec.Version == "1" {
		config.Data["dropped"], config.Labels = "yes", map[string]string{"dropped": "yes"}
	}
	return config, nil
}

func (f *fixture) shrinkingServer(_ *dependent.Scope, a *App) (*appsv1.Deployment, error) {
	server := f.server()
	if a.Spec.Version == "1" {
		server.Spec.Template.Spec.Containers[0].LivenessProbe = &corev1.Probe{
			ProbeHandler: corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{"true"}}},
		}
	}
	return server, nil
}

func (f *fixture) addOthersFields() {
	f.T.Helper()
	f.Must(f.Patch(f.configMap("a-config"), `{"metadata":{"labels":{"theirs":"yes"}},"data":{"theirs":"yes"}}`))
	f.Must(f.Patch(f.server(), `{"spec":{"minReadySeconds":3}}`))
}

// assertSoleOwner moves on to version 2, and checks that just the dropped fields go.
func (f *fixture) assertSoleOwner() {
	f.T.Helper()
	f.setVersion("2")
	f.awaitReadyUnfailed()
	config, server := read(f, f.configMap("a-config")), read(f, f.server())
	if want := map[string]string{"version": "2", "theirs": "yes"}; !maps.Equal(config.Data, want) {
		f.T.Errorf("the ConfigMap holds %v; want %v", config.Data, want)
	}
	if config.Labels["dropped"] != "" || config.Labels["theirs"] == "" {
		f.T.Errorf("the ConfigMap has the labels %v; want theirs, and not the dropped one", config.Labels)
	}
	if probe := server.Spec.Template.Spec.Containers[0].LivenessProbe; probe != nil {
		f.T.Errorf("the dropped probe is still there: %v", probe)
	}
	if server.Spec.MinReadySeconds != 3 {
		f.T.Error("their minReadySeconds has gone")
	}
}

func TestFault46RestoredObjectsAreTakenUp(t *testing.T) {
	t.Parallel()
	for _, fields := range []restoredFields{restorersFields, savedFields, noFields} {
		t.Run(string(fields), func(t *testing.T) {
			inEachMode(t, func(t *testing.T, f *fixture) {
				f.install(f.build(dependents{
					"Password": new(generatedPassword()), "Data": new(f.volume("a-data")),
					"Migration": new(f.migration()), "Bucket": new(f.buckets.External()),
					"Config": &workload.Object[*corev1.ConfigMap]{Desired: f.shrinkingConfig},
					"Server": &workload.Object[*appsv1.Deployment]{Desired: f.shrinkingServer},
				}))
				f.addOthersFields()
				password := string(read(f, f.secret("a-password")).Data["password"])
				collected := []client.Object{f.secret("a-password"), f.configMap("a-config"), f.server()}
				all := append([]client.Object{f.claim("a-data")}, collected...)
				f.restoreBackup(fields, all...)
				assertKept := f.keep(all...)

				f.Start()
				f.awaitReadyUnfailed()
				assertKept("after the restore")
				for _, obj := range collected {
					if !metav1.IsControlledBy(read(f, obj), f.app) {
						t.Errorf("%s has the owners %v; want the restored App", obj.GetName(), obj.GetOwnerReferences())
					}
				}
				if string(read(f, f.secret("a-password")).Data["password"]) != password {
					t.Error("the password has changed")
				}
				f.assertOutside("migrate", "migrate 1")
				f.assertOutside("create", "create a/east")
				f.assertStaysSilent()

				f.assertSoleOwner()
				f.Delete(f.app)
				f.awaitNothingLeft()
				f.AwaitGone(all...)
			})
		})
	}
}

func TestFault46OneReadServesARestoredSet(t *testing.T) {
	f := newFixture(t)
	f.app.Spec.Replicas = 30
	f.install(f.build(dependents{"Members": new(members())}))
	f.restoreBackup(restorersFields, f.members()...)
	assertKept := f.keep(f.members()...)
	f.Start()
	f.awaitReadyUnfailed()
	f.Settle()
	assertKept("after the restore")
	f.assertReadsAppOnce()
}

func TestFault46AdoptionMakesUsSoleOwner(t *testing.T) {
	inEachMode(t, func(t *testing.T, f *fixture) {
		config, _ := f.shrinkingConfig(nil, f.app)
		server, _ := f.shrinkingServer(nil, f.app)
		f.Create(config)
		f.Create(server)
		f.addOthersFields()
		assertKept := f.keep(config, server)
		f.install(f.build(dependents{
			"Config": &workload.Object[*corev1.ConfigMap]{Adopt: true, Desired: f.shrinkingConfig},
			"Server": &workload.Object[*appsv1.Deployment]{Adopt: true, Desired: f.shrinkingServer},
		}))
		f.assertSoleOwner()
		assertKept("after the adoption")
	})
}

// Every operator that kubebuilder has scaffolded writes under this name.
const kubebuilder = "manager"

// takeOver has an earlier operator's ConfigMap taken over.
func (f *fixture) takeOver(finalizers ...string) {
	f.T.Helper()
	f.Create(f.app)
	config := f.configMap("a-config")
	config.Data, config.Finalizers = map[string]string{"version": "1", "obsolete": "yes"}, finalizers
	config.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(f.app, workload.GroupVersion.WithKind("App"))}
	f.Must(f.Client.Create(f.T.Context(), config, client.FieldOwner(kubebuilder)))
	f.start(&single{versioned("config")}, workflow.PreviousManagers(kubebuilder))
	f.awaitReady()
	f.Settle()
	if data := read(f, config).Data; data["obsolete"] != "" {
		f.T.Fatalf("the earlier operator's fields were not taken over: %v", data)
	}
}

// assertOthersMarksStay checks them now, after an update and after a restart.
func (f *fixture) assertOthersMarksStay(finalizer, annotation string) {
	f.T.Helper()
	check := func(when string) {
		f.T.Helper()
		f.awaitVerdict()
		if config := read(f, f.configMap("a-config")); !slices.Contains(config.Finalizers, finalizer) || config.Annotations["example.com/note"] != annotation {
			f.T.Fatalf("%s, the finalizers are %q, and the note is %q", when, config.Finalizers, config.Annotations["example.com/note"])
		}
	}
	check("at first")
	f.setVersion("2")
	check("after an update")
	f.Restart()
	check("after a restart")
	f.awaitReady()
}

func TestFault55NamesakesLaterMarksStay(t *testing.T) {
	t.Parallel()
	for name, begin := range map[string]func(*fixture){
		"on an object that was taken over": func(f *fixture) { f.takeOver() },
		"on an object that we created": func(f *fixture) {
			f.converge(&single{versioned("config")}, workflow.PreviousManagers(kubebuilder))
		},
	} {
		t.Run(name, func(t *testing.T) {
			inEachMode(t, func(t *testing.T, f *fixture) {
				begin(f)
				marks := `{"metadata":{"finalizers":["example.com/backup"],"annotations":{"example.com/note":"theirs"}}}`
				f.Must(f.Client.Patch(t.Context(), f.configMap("a-config"), client.RawPatch(types.MergePatchType, []byte(marks)), client.FieldOwner(kubebuilder)))
				f.assertOthersMarksStay("example.com/backup", "theirs")
			})
		})
	}
}

func TestFault55FinalizerOutlivesTheTakeover(t *testing.T) {
	inEachMode(t, func(t *testing.T, f *fixture) {
		f.takeOver("example.com/backup")
		f.assertOthersMarksStay("example.com/backup", "")
	})
}
