package faults_test

import (
	"context"
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
)

// manageHome converges an App that has taken over the Namespace which it is in.
func (f *fixture) manageHome(retain func(*App) bool) *corev1.Namespace {
	f.T.Helper()
	g := &struct {
		Home   workload.Object[*corev1.Namespace]
		Config workload.Object[*corev1.ConfigMap] `dependsOn:"Home"`
	}{Config: versioned("config")}
	g.Home.Adopt, g.Home.Retain, g.Home.When = true, retain, whenSet("extra")
	g.Home.Desired = func(_ *dependent.Scope, a *App) (*corev1.Namespace, error) {
		return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: a.Namespace}}, nil
	}
	f.converge(g)
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: f.Namespace}}
}

func TestFault68PrimaryAndItsNamespaceBothEnd(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		retain    func(*App) bool
		namespace bool
	}{
		"the primary is deleted":            {never, false},
		"the Namespace is deleted":          {never, true},
		"the retained Namespace is deleted": {always, true},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			home := f.manageHome(test.retain)
			if test.namespace {
				f.Delete(home)
			} else {
				f.Delete(f.app)
			}
			f.await("the App is gone", f.isGone)
			f.AwaitGone(home)
		})
	}
}

func TestFault68SwitchedOffNamespaceSparesItsPrimary(t *testing.T) {
	f := newFixture(t)
	home := f.manageHome(never)
	f.setValue("extra", "")
	f.await("the Namespace is kept", func(ctx context.Context) error {
		_, err := harness.CheckCondition(ctx, f.Client, f.app, "LeftBehind", metav1.ConditionTrue, "the primary would go with it")
		return err
	})
	if read(f, home).DeletionTimestamp != nil {
		t.Fatal("the Namespace is terminating")
	}
	f.assertStaysSilent()
	f.Delete(f.app)
	f.AwaitGone(f.app, home)
}

func TestFault68PrimaryAndItsCRDBothEnd(t *testing.T) {
	t.Parallel()
	for _, deleted := range []string{"the primary", "the CRD"} {
		t.Run(deleted, func(t *testing.T) {
			f := newFixture(t)
			kind := f.widgetKind("own")
			crd := workload.CRD(kind)
			f.Create(crd)
			primary := f.createWidget(kind).(*unstructured.Unstructured)
			own := definition[*unstructured.Unstructured](kind)
			own.Adopt, own.Retain = true, func(*unstructured.Unstructured) bool { return false }
			b := workflow.New[*unstructured.Unstructured](f.name, workflow.PrimaryKind(kind))
			b.Add("Definition", &own)
			w, err := b.Build()
			f.Must(err)
			f.Operator = harness.Run(t, f.Cluster, f.Namespace, w)
			f.AwaitReady(primary)

			f.Delete(map[string]client.Object{"the primary": primary, "the CRD": crd}[deleted])
			f.await("the CRD is gone", func(ctx context.Context) error {
				if err := f.Client.Get(ctx, client.ObjectKeyFromObject(crd), &apiextensionsv1.CustomResourceDefinition{}); err != nil {
					return client.IgnoreNotFound(err)
				}
				return errors.New("it exists")
			})
		})
	}
}
