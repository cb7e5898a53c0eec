package migration_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/harness"
	v1 "github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
)

// This file has the operator of docs/adopting.md, before and after its move.

type builder[T client.Object] interface {
	Build(*v1.App) T   // what is set once, at creation
	Update(*v1.App, T) // what is set in every reconcile
}

type serverBuilder struct{}

func (serverBuilder) Build(app *v1.App) *appsv1.Deployment {
	whole := v1.Dashboards(app)
	return &appsv1.Deployment{ObjectMeta: whole.ObjectMeta, Spec: appsv1.DeploymentSpec{Selector: whole.Spec.Selector}}
}

func (serverBuilder) Update(app *v1.App, d *appsv1.Deployment) {
	d.Spec.Template = v1.Dashboards(app).Spec.Template
}

type loginBuilder struct{}

func (loginBuilder) Build(app *v1.App) *corev1.Secret {
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: app.Namespace, Name: app.Name + "-login"},
		Data:       map[string][]byte{"password": []byte(rand.Text())},
	}
}

func (loginBuilder) Update(app *v1.App, secret *corev1.Secret) {
	secret.Data["version"] = []byte(app.Spec.Version)
}

func createOrUpdate[T client.Object](ctx context.Context, c client.Client, app *v1.App, b builder[T]) error {
	obj := b.Build(app)
	_, err := controllerutil.CreateOrUpdate(ctx, c, obj, func() error {
		b.Update(app, obj)
		return controllerutil.SetControllerReference(app, obj, c.Scheme())
	})
	return err
}

// handWritten is the operator before the move.
type handWritten struct {
	client.Client
	note func(step string)
}

func (h handWritten) Reconcile(ctx context.Context, app *v1.App) (_ ctrl.Result, err error) {
	switch {
	case app.DeletionTimestamp != nil:
		if controllerutil.RemoveFinalizer(app, earlierFinalizer) {
			h.note("deregister")
			err = h.Update(ctx, app)
		}
		return ctrl.Result{}, err
	case app.Labels["example.com/paused"] == "true":
		return ctrl.Result{}, nil
	case controllerutil.AddFinalizer(app, earlierFinalizer):
		return ctrl.Result{}, h.Update(ctx, app)
	}
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: app.Namespace, Name: app.Spec.Values["account"]}}
	unchanged := client.MergeFrom(account.DeepCopy())
	account.Annotations = map[string]string{"example.com/app": app.Name}
	if err := errors.Join(
		createOrUpdate(ctx, h, app, loginBuilder{}), createOrUpdate(ctx, h, app, serverBuilder{}), h.Patch(ctx, account, unchanged),
	); err != nil {
		return ctrl.Result{}, err
	}
	if app.Status.Values["migrated"] != app.Spec.Version {
		h.note("migrate " + app.Spec.Version)
	}
	app.Status.ObservedGeneration, app.Status.Values = app.Generation, map[string]string{"migrated": app.Spec.Version}
	return ctrl.Result{}, h.Status().Update(ctx, app)
}

func desired[T client.Object](b builder[T]) func(*dependent.Scope, *v1.App) (T, error) {
	return func(_ *dependent.Scope, app *v1.App) (T, error) {
		obj := b.Build(app)
		b.Update(app, obj)
		return obj, nil
	}
}

// moved is the operator after it.
type moved struct {
	Login        v1.Object[*corev1.Secret]
	Account      dependent.Patch[*v1.App, *corev1.ServiceAccount] `name:"Account"`
	Server       v1.Object[*appsv1.Deployment]                    `dependsOn:"Login"`
	Migrate      dependent.Task[*v1.App]                          `name:"Migrate" dependsOn:"Server"`
	Registration registration                                     `uses:"Server"`
}

func (g *moved) login(s *dependent.Scope, app *v1.App) (*corev1.Secret, error) {
	secret := loginBuilder{}.Build(app)
	if current, exists := g.Login.Current(s); exists {
		maps.Copy(secret.Data, current.Data)
	}
	loginBuilder{}.Update(app, secret)
	return secret, nil
}

type registration struct{ deregister func(*v1.App) error }

func (*registration) Declare(*dependent.Site) (dependent.Declaration[*v1.App], error) {
	return dependent.Declaration[*v1.App]{Finalize: true}, nil
}
func (*registration) Converge(*dependent.Scope, *v1.App) error       { return nil }
func (*registration) Inspect(*dependent.Scope, *v1.App) error        { return nil }
func (r *registration) Remove(_ *dependent.Scope, app *v1.App) error { return r.deregister(app) }

func (g *moved) status(s *dependent.Scope, app *v1.App, result workflow.Result) error {
	if result.Paused {
		s.Eventf(corev1.EventTypeWarning, "PausedByLabel", "remove the label example.com/paused to go on")
	} else if result.Ready {
		app.Status.ObservedGeneration = app.Generation
	}
	progress, err := g.Migrate.Progress(app)
	app.Status.Values = map[string]string{"migrated": progress.Completed}
	return err
}

func newMoved(note func(step string)) (*workflow.Workflow[*v1.App], error) {
	migrate := func(_ *dependent.Scope, _ *v1.App, version string) error { note("migrate " + version); return nil }
	g := &moved{Registration: registration{func(*v1.App) error { note("deregister"); return nil }}}
	g.Login.Desired, g.Server.Desired = g.login, desired(serverBuilder{})
	g.Migrate = dependent.Task[*v1.App]{
		Key:         func(_ *dependent.Scope, app *v1.App) (string, error) { return app.Spec.Version, nil },
		AlreadyDone: func(_ *dependent.Scope, app *v1.App) (string, error) { return app.Status.Values["migrated"], nil },
		Run:         migrate,
	}
	g.Account.Desired = func(_ *dependent.Scope, app *v1.App) ([]runtime.ApplyConfiguration, error) {
		account := corev1ac.ServiceAccount(app.Spec.Values["account"], app.Namespace)
		return []runtime.ApplyConfiguration{account.WithAnnotations(map[string]string{"example.com/app": app.Name})}, nil
	}
	return workflow.FromStruct[*v1.App]("app", g,
		workflow.PreviousManagers("manager"),
		workflow.Finalizer("example.com/cleanup"),
		workflow.Hold(func(app *v1.App) (bool, error) { return app.Labels["example.com/paused"] == "true", nil }),
		workflow.CustomObservedGeneration(),
		workflow.Status(g.status),
	)
}

func TestATakeoverARollbackAndASecondTakeover(t *testing.T) {
	m := newMove(t)
	w, err := newMoved(m.note)
	m.Must(err)
	startEarlier := func() {
		m.StartOperator(harness.Config{Proxy: m.Cluster.Proxy(t), Setup: func(mgr ctrl.Manager) error {
			// Live reads, since this operator would repeat a step on a stale primary.
			live, err := client.New(mgr.GetConfig(), client.Options{Scheme: mgr.GetScheme(), FieldOwner: "manager"})
			return errors.Join(err, ctrl.NewControllerManagedBy(mgr).For(&v1.App{}).Complete(reconcile.AsReconciler(live, handWritten{live, m.note})))
		}})
	}
	// settled returns the UIDs and the password, once the current version is migrated and has its one pod.
	settled := func() (identities map[string]string) {
		t.Helper()
		m.Await("the App settles", func(ctx context.Context) error {
			app, pods := harness.Read(m.Fixture, m.app), &corev1.PodList{}
			identities = map[string]string{}
			for _, list := range []client.ObjectList{pods, &corev1.SecretList{}, &appsv1.DeploymentList{}, &appsv1.ReplicaSetList{}} {
				m.Must(errors.Join(m.Client.List(ctx, list, client.InNamespace(m.Namespace)), meta.EachListItem(list, func(item runtime.Object) error {
					obj := item.(client.Object)
					if identities[string(obj.GetUID())] = obj.GetName(); obj.GetName() == "a-login" {
						identities["password"] = string(obj.(*corev1.Secret).Data["password"])
					}
					return nil
				})))
			}
			if app.Status.ObservedGeneration != app.Generation || len(pods.Items) != 1 || pods.Items[0].Spec.Containers[0].Image != "dashboards:"+app.Spec.Version {
				return fmt.Errorf("it has %d pods, and the status %+v", len(pods.Items), app.Status)
			}
			return nil
		})
		return identities
	}
	handOver := func(toEspalier bool) {
		t.Helper()
		before := settled()
		if m.Stop(); toEspalier {
			m.start(w)
			m.AwaitReady(m.app)
			m.AssertRestartIsSilent()
		} else {
			startEarlier()
			m.Await("the earlier operator's first write", func(context.Context) error {
				if len(m.Operator.Proxy.Requests().Writes().For("apps")) == 0 {
					return errors.New("there is none")
				}
				return nil
			})
		}
		if diff := cmp.Diff(before, settled()); diff != "" {
			t.Errorf("identities (-before +after):\n%s", diff)
		}
		m.awaitFinalizers(earlierFinalizer)
	}

	account := &corev1.ServiceAccount{ObjectMeta: m.Meta("users")}
	m.app.Spec.Values = map[string]string{"account": account.Name}
	startEarlier()
	m.Create(account, m.app)
	handOver(true)
	m.edit(func(app *v1.App) { app.Labels, app.Spec.Version = map[string]string{"example.com/paused": "true"}, "2" })
	m.AwaitEvent(m.app, "PausedByLabel", "remove the label")
	m.wantSteps("migrate 1")
	m.edit(func(app *v1.App) { app.Labels = nil })
	handOver(false)
	m.setVersion("3")
	handOver(true)
	handOver(false)
	m.Delete(m.app)
	m.AwaitGone(m.app)
	m.wantSteps("migrate 1", "migrate 2", "migrate 3", "deregister")
	if harness.Read(m.Fixture, account).OwnerReferences != nil {
		t.Errorf("the user's ServiceAccount has the owners %v", account.OwnerReferences)
	}
}
