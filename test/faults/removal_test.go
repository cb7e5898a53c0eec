package faults_test

import (
	"context"
	"errors"
	"maps"
	"strconv"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
)

// widgetKind is a kind that no other test has.
func (f *fixture) widgetKind(suffix string) schema.GroupVersionKind {
	return schema.GroupVersionKind{Group: f.Namespace + "-" + suffix + ".example.com", Version: "v1", Kind: "Widget"}
}

func definition[P client.Object](kind schema.GroupVersionKind) dependent.Object[P, *apiextensionsv1.CustomResourceDefinition] {
	return dependent.Object[P, *apiextensionsv1.CustomResourceDefinition]{
		Desired: func(*dependent.Scope, P) (*apiextensionsv1.CustomResourceDefinition, error) {
			return workload.CRD(kind), nil
		},
	}
}

// createWidget makes a user's object, as soon as its kind is served.
func (f *fixture) createWidget(kind schema.GroupVersionKind) client.Object {
	f.T.Helper()
	widget := &unstructured.Unstructured{}
	widget.SetGroupVersionKind(kind)
	widget.SetNamespace(f.Namespace)
	widget.SetName("theirs")
	f.await("a Widget is created", func(ctx context.Context) error { return f.Client.Create(ctx, widget) })
	return widget
}

func TestFault52CRDInUseStays(t *testing.T) {
	t.Parallel()
	for cause, remove := range map[string]func(*fixture){
		"switched off": func(f *fixture) {
			f.setValue("extra", "")
			f.awaitVerdict()
		},
		"primary deleted": func(f *fixture) {
			f.Delete(f.app)
			f.await("the App is gone", f.isGone)
		},
	} {
		for name, test := range map[string]struct {
			used, unlistable, stays bool
			retain                  func(*App) bool
		}{
			"in use":                  {used: true, stays: true},
			"cannot be listed":        {unlistable: true, stays: true},
			"empty":                   {},
			"in use, Retain is false": {used: true, retain: never},
		} {
			t.Run(cause+", "+name, func(t *testing.T) {
				f := newFixture(t)
				kind := f.widgetKind("own")
				widgets := definition[*App](kind)
				widgets.When, widgets.Retain = whenSet("extra"), test.retain
				f.install(f.build(dependents{"Widgets": &widgets}))
				objects := []client.Object{workload.CRD(kind)}
				if test.used {
					objects = append(objects, f.createWidget(kind))
				}
				f.Proxy.Intercept(func(r proxy.Request, _ func() int) error {
					if test.unlistable && r.Group == kind.Group {
						return apierrors.NewForbidden(schema.GroupResource{Group: r.Group, Resource: r.Resource}, "", errors.New("not in the role"))
					}
					return nil
				})
				assertKept := f.keep(objects...)
				remove(f)
				if test.stays {
					assertKept("afterwards")
				} else {
					f.awaitDeleted(objects[0])
				}
			})
		}
	}
}

// Only a cluster-scoped primary could own a CRD, and so leave it to the garbage collector.
func TestFault52CRDOfClusterScopedPrimary(t *testing.T) {
	t.Parallel()
	for name, used := range map[string]bool{"in use": true, "empty": false} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			kind, ours := f.widgetKind("own"), labels.Set{"test": f.Namespace}
			b := workflow.New[*unstructured.Unstructured](f.name, workflow.PrimaryKind(regionKind), workflow.Selector(ours.AsSelector()))
			b.Add("Widgets", new(definition[*unstructured.Unstructured](kind)))
			w, err := b.Build()
			f.Must(err)
			f.Operator = harness.Run(t, f.Cluster, f.Namespace, w)
			region := w.NewPrimary()
			region.SetName(f.Namespace)
			region.SetLabels(ours)
			f.Create(region)

			crd, widget := workload.CRD(kind), f.createWidget(kind)
			assertKept := f.keep(crd, widget)
			if !used {
				f.Delete(widget)
			}
			f.Settle()
			f.Delete(region)
			f.AwaitGone(region)
			if used {
				assertKept("after the primary's deletion")
			} else {
				f.awaitDeleted(crd)
			}
		})
	}
}

func TestFault54SurplusGoesLeavesFirst(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		values   map[string]string
		indirect bool
	}{
		"both shrink":                {},
		"with a dependent between":   {indirect: true},
		"the nodes are blocked":      {values: map[string]string{"blocked": "yes"}},
		"the nodes are switched off": {values: map[string]string{"extra": ""}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			var drained atomic.Bool
			logins := dependent.Set[*App, *corev1.Secret]{Desired: func(_ *dependent.Scope, a *App) (all []*corev1.Secret, _ error) {
				for i := range int(a.Spec.Replicas) {
					all = append(all, f.secret("login-"+strconv.Itoa(i)))
				}
				return all, nil
			}}
			nodes, check, between := members(), precondition(), versioned("between")
			nodes.When = whenSet("extra")
			nodes.BeforeRemove = func(*dependent.Scope, *App, *corev1.ConfigMap) error {
				if !drained.Load() {
					return dependent.Wait("draining")
				}
				return nil
			}
			b := workflow.New[*App](f.name)
			b.Add("Logins", &logins)
			b.Add("Check", &check)
			b.Add("Between", &between).DependsOn(&logins)
			if test.indirect {
				b.Add("Nodes", &nodes).DependsOn(&between, &check)
			} else {
				b.Add("Nodes", &nodes).DependsOn(&logins, &check)
			}
			w, err := b.Build()
			f.Must(err)
			f.app.Spec.Replicas = 2
			f.install(w)
			node, login := f.configMap("a-1"), f.secret("login-1")
			assertKept := f.keep(node, login)

			f.editSpec(func(spec *workload.AppSpec) {
				spec.Replicas = 1
				maps.Copy(spec.Values, test.values)
			})
			f.awaitVerdict()
			assertKept("while the node has not drained")

			drained.Store(true)
			f.setValue("blocked", "")
			f.AwaitGone(node, login)
			f.awaitReady()
			deletes := f.Proxy.Requests().Where(func(r proxy.Request) bool { return isDelete(r) && (r.Name == node.Name || r.Name == login.Name) })
			if len(deletes) < 2 || deletes[0].Name != node.Name {
				t.Errorf("want the node to go before its login, got:\n%v", deletes)
			}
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
	f.await("the App is Ready", f.isReady)
}
