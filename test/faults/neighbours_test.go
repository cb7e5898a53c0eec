package faults_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
)

// soon is await with little patience, for what takes a moment or never happens.
func (f *fixture) soon(what string, check func(context.Context) error) {
	f.t.Helper()
	var last error
	_ = wait.PollUntilContextTimeout(f.t.Context(), 50*time.Millisecond, 15*time.Second, true, func(context.Context) (bool, error) {
		last = check(f.t.Context())
		return last == nil, nil
	})
	if last != nil {
		f.t.Fatalf("waiting until %s: %v", what, last)
	}
}

// An object that an earlier build gave no owner reference is no trace of --cascade=orphan.
func TestFault39OrdinaryDeletionAfterARollbackIsNoOrphaning(t *testing.T) {
	t.Parallel()
	for _, when := range []string{"blocked", "no operator runs"} {
		t.Run(when, func(t *testing.T) {
			f := newFixture(t)
			build := func(options ...workflow.Option) *workflow.Workflow[*App] {
				return f.buildStruct(&struct {
					Check  dependent.Value[*App, bool]
					Config workload.Object[*corev1.ConfigMap] `dependsOn:"Check"`
					Bucket dependent.External[*App, string]   `name:"Bucket"`
				}{precondition(), versioned("config"), f.buckets.External()}, options...)
			}
			f.install(build(workflow.OrderedDeletion()))
			f.Stop()
			if when == "blocked" {
				f.setValue("blocked", "yes")
				f.deploy(build())
				f.delete(f.app)
			} else {
				f.delete(f.app)
				f.deploy(build())
			}
			f.await("the App is gone", f.isGone)
			f.assertOutside("delete", "delete a/east")
		})
	}
}

// The successor needs what the surplus holds, and the descendant is blocked by that very failure.
func TestFault54SurplusThatBlocksItsSuccessorStillGoes(t *testing.T) {
	f := newFixture(t)
	f.app.Spec.Replicas = 1
	f.converge(&struct {
		Doors dependent.Set[*App, *corev1.Service]
		Nodes dependent.Set[*App, *corev1.ConfigMap] `dependsOn:"Doors"`
	}{dependent.Set[*App, *corev1.Service]{Desired: func(_ *dependent.Scope, a *App) ([]*corev1.Service, error) {
		return []*corev1.Service{{ObjectMeta: named(a, "door-"+a.Spec.Version), Spec: corev1.ServiceSpec{
			Type: corev1.ServiceTypeNodePort, Ports: []corev1.ServicePort{{Port: 80, NodePort: 30054}},
		}}}, nil
	}}, members()})
	f.setVersion("2")
	f.soon("the App is Ready", f.isReady)
}

func TestFault59FailedJobRunsAgainAfterAChange(t *testing.T) {
	f := newFixture(t)
	f.c.Node.Plan(f.namespace, func(pod *corev1.Pod) cluster.PodPlan {
		if pod.Spec.Containers[0].Args[0] == "1" {
			return cluster.PodPlan{State: cluster.PodFailing}
		}
		return cluster.PodPlan{}
	})
	f.run(f.build(dependents{"Job": &workload.Object[*batchv1.Job]{Desired: func(_ *dependent.Scope, a *App) (*batchv1.Job, error) {
		job := f.expiring("a-job", a, 3)
		job.Spec.BackoffLimit = new(int32(0))
		return job, nil
	}}}))
	f.create(f.app)
	f.await("the Job fails", func(context.Context) error {
		if ready := f.condition("Ready"); ready == nil || ready.Reason != "Failed" {
			return fmt.Errorf("Ready is %+v", ready)
		}
		return nil
	})
	f.setVersion("2")
	f.soon("the App is Ready", f.isReady)
}

// lease is a kind of one's own that stands for something outside Kubernetes.
type lease struct {
	when           func(*App) (bool, error)
	exists, sticks atomic.Bool
}

func (l *lease) Declare(*dependent.Site) (dependent.Declaration[*App], error) {
	return dependent.Declaration[*App]{When: l.when, Finalize: true}, nil
}

func (l *lease) Converge(*dependent.Scope, *App) error {
	l.exists.Store(true)
	return nil
}

func (l *lease) Inspect(*dependent.Scope, *App) error {
	if !l.exists.Load() {
		return dependent.Wait("it does not exist")
	}
	return nil
}

func (l *lease) Remove(*dependent.Scope, *App) error {
	if l.sticks.Load() {
		return dependent.Wait("draining")
	}
	l.exists.Store(false)
	return nil
}

func TestFault44FinalizerComesBackForAKindOfOnesOwn(t *testing.T) {
	t.Parallel()
	for name, trouble := range map[string]func(*fixture, *lease){
		"blocked": func(f *fixture, _ *lease) { f.setValue("blocked", "yes") },
		"blocked since before a restart": func(f *fixture, _ *lease) {
			f.setValue("blocked", "yes")
			f.awaitVerdict()
			f.Restart()
		},
		"its When fails": func(f *fixture, _ *lease) { f.setValue("extra", "unknown") },
		"being removed": func(f *fixture, l *lease) {
			l.sticks.Store(true)
			f.setValue("extra", "")
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			check, l := precondition(), &lease{when: func(a *App) (bool, error) {
				if a.Spec.Values["extra"] == "unknown" {
					return false, errors.New("not now")
				}
				return a.Spec.Values["extra"] != "", nil
			}}
			b := workflow.New[*App](f.name)
			b.Add("Check", &check)
			b.Add("Lease", l).DependsOn(&check)
			w, err := b.Build()
			f.must(err)
			f.install(w)
			trouble(f, l)
			f.awaitUnready()
			f.wipe()
			f.soon("the finalizer is back", func(context.Context) error {
				if len(read(f, f.app).Finalizers) == 0 {
					return errors.New("the App has none")
				}
				return nil
			})
		})
	}
}

func TestFault43EmptiedStateIsAnEdit(t *testing.T) {
	t.Parallel()
	for _, state := range []string{`{}`, `{"dependents":{}}`} {
		t.Run(state, func(t *testing.T) { assertResetRespected(newFixture(t), func(f *fixture) { f.setState(state) }) })
	}
}

func TestFault51GrownClaimWithoutManagedFieldsIsNotRecreated(t *testing.T) {
	f := newFixture(t)
	f.create(&storagev1.StorageClass{
		ObjectMeta: metav1.ObjectMeta{Name: f.namespace}, Provisioner: "example.com/disks", AllowVolumeExpansion: new(true),
	})
	f.install(f.build(dependents{"Data": &workload.Object[*corev1.PersistentVolumeClaim]{
		Recreate: true, Retain: never,
		Desired: func(_ *dependent.Scope, a *App) (*corev1.PersistentVolumeClaim, error) {
			claim := f.claim("a-data")
			claim.Spec.StorageClassName, claim.Labels = new(f.namespace), map[string]string{"version": a.Spec.Version}
			return claim, nil
		},
	}}))
	claim := f.claim("a-data")
	assertKept := f.keep(claim)
	f.must(f.c.Client.Status().Patch(t.Context(), claim, client.RawPatch(types.MergePatchType, []byte(`{"status":{"phase":"Bound","capacity":{"storage":"3Gi"}}}`))))
	f.must(f.patch(claim, `{"spec":{"resources":{"requests":{"storage":"3Gi"}}}}`))
	f.awaitUnready("Data: ")
	f.must(f.patch(claim, `{"metadata":{"managedFields":[{}]}}`))
	f.setVersion("2")
	f.awaitVerdict()
	assertKept("after a label was changed")
}

// reading is a kind of one's own that is made of an Object and a Ref.
type reading struct {
	object workload.Object[*corev1.ConfigMap]
	input  dependent.Ref[*App, *corev1.ConfigMap]
}

func (r *reading) Declare(site *dependent.Site) (dependent.Declaration[*App], error) {
	declared, err := r.object.Declare(site)
	_, inputErr := r.input.Declare(site)
	return declared, errors.Join(err, inputErr)
}

func (r *reading) Converge(s *dependent.Scope, a *App) error {
	return errors.Join(r.input.Converge(s, a), r.object.Converge(s, a))
}

func (r *reading) Inspect(s *dependent.Scope, a *App) error { return r.object.Inspect(s, a) }

func (r *reading) Remove(s *dependent.Scope, a *App) error { return r.object.Remove(s, a) }

func TestFault58ObjectAndRefInOneKind(t *testing.T) {
	f := newFixture(t)
	kind := &reading{object: versioned("own")}
	kind.input.Name = func(*dependent.Scope, *App) (string, error) { return "input", nil }
	b := workflow.New[*App](f.name)
	b.Add("Reading", kind)
	b.Add("Other", new(versioned("other")))
	w, err := b.Build()
	f.must(err)
	f.create(f.configMap("input"))
	f.run(w)
	f.create(f.app)
	f.soon("the App is Ready", f.isReady)
	f.setVersion("2")
	f.soon("the App is Ready", f.isReady)
	f.assertNone("a delete", isDelete)
}

func TestFault48RollbackKeepsACreateOnceObjectThatIsNotOnRecord(t *testing.T) {
	t.Parallel()
	for _, cause := range []string{"it has not been ready", "the state was wiped between the builds"} {
		t.Run(cause, func(t *testing.T) {
			f := newFixture(t)
			known, _ := irreplaceables["create-once Secret"](f, "known")
			password := generatedPassword()
			if cause == "it has not been ready" {
				password.Ready = func(*dependent.Scope, *App, *corev1.Secret) error { return dependent.Wait("not in use yet") }
			}
			f.run(f.build(dependents{"Known": known, "Password": &password}))
			f.create(f.app)
			f.await("the Secret exists", func(ctx context.Context) error {
				return f.c.Client.Get(ctx, client.ObjectKeyFromObject(f.secret("a-password")), &corev1.Secret{})
			})
			f.awaitStatus()
			assertKept := f.keep(f.secret("a-password"))
			if f.Stop(); password.Ready == nil {
				f.wipe()
			}
			f.deploy(f.build(dependents{"Known": known}))
			assertKept("after the rollback")
		})
	}
}

func (f *fixture) awaitStatus() {
	f.t.Helper()
	f.await("the App has a status", func(context.Context) error {
		if f.condition("Ready") == nil {
			return errors.New("it has none")
		}
		return nil
	})
}

// valued adds a Remove to a Value.
type valued struct {
	dependent.Value[*App, bool]
	removed atomic.Int32
}

func (v *valued) Remove(*dependent.Scope, *App) error {
	v.removed.Add(1)
	return nil
}

func TestFault42OverriddenRemoveWaitsForALiveRead(t *testing.T) {
	f := newFixture(t)
	v := &valued{Value: precondition()}
	v.When = whenSet("extra")
	r, err := f.build(dependents{"Value": v}).ForClient(f.c.Client)
	f.must(err)
	f.create(f.app)
	_, err = r.Run(t.Context(), f.app)
	f.must(err)
	f.setValue("extra", "")
	stale := f.app.DeepCopyObject().(*App)
	f.setValue("extra", "on")
	_, err = r.Run(t.Context(), stale)
	f.must(err)
	if v.removed.Load() > 0 {
		t.Error("Remove ran for a spec that is out of date")
	}
}

// The release asked for no patch on the primary for a Job.
func TestFault59ExpiringJobUnderTheReleasedRole(t *testing.T) {
	f := newFixture(t)
	f.restrict("Role", append(rulesWithout("apps", "patch"),
		rbacv1.PolicyRule{APIGroups: []string{"batch"}, Resources: []string{"jobs"}, Verbs: []string{"*"}}))
	f.run(f.build(dependents{"Job": new(f.expiringObject(600))}))
	f.create(f.app)
	f.soon("the App is Ready", f.isReady)
}

// Desired keeps a generated value through Current, as is documented for Secrets.
func TestFault59JobThatReadsCurrentRunsOnce(t *testing.T) {
	f := newFixture(t)
	job := &workload.Object[*batchv1.Job]{}
	job.Desired = func(s *dependent.Scope, a *App) (*batchv1.Job, error) {
		next, token := f.expiring("a-job", a, 0), rand.Text()
		if current, exists := job.Current(s); exists {
			token = current.Spec.Template.Spec.Containers[0].Env[0].Value
		}
		next.Spec.Template.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "TOKEN", Value: token}}
		return next, nil
	}
	f.run(f.build(dependents{"Job": job}))
	f.create(f.app)
	time.Sleep(10 * time.Second) // proves silence
	if created := f.proxy.Requests().Where(isCreation).For("jobs"); len(created) != 1 {
		t.Errorf("%d Jobs have been created; want 1", len(created))
	}
}

// draining overrides Remove, to do something slow before the built-in one.
type draining struct {
	workload.Object[*corev1.ConfigMap]
	drain func()
	done  func(error)
}

func (d *draining) Remove(s *dependent.Scope, a *App) error {
	d.drain()
	err := d.Object.Remove(s, a)
	if d.done != nil {
		d.done(err)
	}
	return err
}

func TestFault40SwitchOnDuringAnOverriddenRemove(t *testing.T) {
	f := newFixture(t)
	d := &draining{Object: versioned("config")}
	d.When = whenSet("extra")
	d.drain = func() { f.check(f.patch(f.app.DeepCopyObject().(*App), `{"spec":{"values":{"extra":"on"}}}`)) }
	r, err := f.build(dependents{"Config": d}).ForClient(f.c.Client)
	f.must(err)
	f.create(f.app)
	_, err = r.Run(t.Context(), f.app)
	f.must(err)
	assertKept := f.keep(f.configMap("a-config"))
	f.setValue("extra", "")
	_, err = r.Run(t.Context(), f.app)
	f.must(err)
	assertKept("after it was switched on again during the drain")
}

func TestFault57AbandonedOverrideDeletesNothing(t *testing.T) {
	f := newFixture(t)
	slow, returned := f.barrier(), make(chan struct{})
	d := &draining{Object: versioned("config"), drain: slow.wait, done: func(error) { close(returned) }}
	d.When, d.Timeout = whenSet("extra"), 100*time.Millisecond
	r, err := f.build(dependents{"Config": d}).ForClient(f.c.Client)
	f.must(err)
	f.create(f.app)
	_, err = r.Run(t.Context(), f.app)
	f.must(err)
	assertKept := f.keep(f.configMap("a-config"))
	f.setValue("extra", "")
	_, err = r.Run(t.Context(), f.app)
	f.must(err)
	slow.open()
	select {
	case <-returned:
	case <-time.After(3 * time.Second): // it has been stopped on its way
	}
	assertKept("after its pass had ended")
}
