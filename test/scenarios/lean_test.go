package scenarios_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/workflow"
)

func TestALeanCacheHidesNothing(t *testing.T) {
	b := newBundle(t)
	var judged, handled sync.Map // by name
	b.manifests.Ready = func(_ *Scope, _ *App, obj client.Object) error {
		judged.Store(obj.GetName(), obj)
		return nil
	}
	w := b.build()
	var cached cache.Cache
	b.StartOperator(harness.Config{
		Options: func(o manager.Options) manager.Options {
			o.Cache.ByObject = map[client.Object]cache.ByObject{&corev1.ConfigMap{}: {Transform: func(obj any) (any, error) {
				obj.(*corev1.ConfigMap).GenerateName += "transformed"
				return obj, nil
			}}}
			return workflow.Lean(o, w)
		},
		Setup: func(mgr manager.Manager) error {
			cached = mgr.GetCache()
			informer, err := cached.GetInformer(t.Context(), &appsv1.Deployment{})
			b.Must(err)
			add := func(obj any) { handled.Store(obj.(client.Object).GetName(), obj) }
			_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{AddFunc: add, UpdateFunc: func(_, obj any) { add(obj) }})
			return errors.Join(err, w.SetupWithManager(mgr), cached.IndexField(t.Context(), &corev1.ConfigMap{}, "mode",
				func(obj client.Object) []string { return []string{obj.(*corev1.ConfigMap).Data["mode"]} }))
		},
	})
	b.change("config crd mouse other web")
	b.Restart() // so that no response stands in for the cache
	b.AssertSilent("after a restart")

	same := func(what string, want, got client.Object) error {
		got = got.DeepCopyObject().(client.Object)
		if _, untyped := got.(*unstructured.Unstructured); !untyped {
			got.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
			want.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
		}
		if diff := cmp.Diff(want, got); diff != "" || len(got.GetManagedFields()) == 0 {
			return fmt.Errorf("%s (-live +got):\n%s", what, diff)
		}
		return nil
	}
	of := func(in *sync.Map, name string) client.Object { obj, _ := in.Load(name); return obj.(client.Object) }
	web, read := &appsv1.Deployment{ObjectMeta: b.Meta("web")}, &appsv1.Deployment{}
	b.Await("each look shows the live object", func(ctx context.Context) error { // the Deployment's controller writes too
		b.Must(cached.Get(ctx, client.ObjectKeyFromObject(harness.Read(b.Fixture, web)), read))
		return errors.Join(same("a Get", web, read), same("a handler", web, of(&handled, "web")), same("Ready", web, of(&judged, "web")),
			same("Ready, of a custom kind", b.live("mouse"), of(&judged, "mouse")))
	})
	if b.Must(cached.Get(t.Context(), client.ObjectKeyFromObject(web), read, client.UnsafeDisableDeepCopy)); read.Spec.Selector == of(&handled, "web").(*appsv1.Deployment).Spec.Selector {
		t.Error("two looks share one object, so the informer keeps it whole")
	}

	b.Await("the index", func(ctx context.Context) error {
		var list corev1.ConfigMapList
		err := cached.List(ctx, &list, client.MatchingFields{"mode": "first"}, client.HasLabels{"espalier.dev/workflow"})
		if len(list.Items) != 1 || list.Items[0].Name != "config" || list.Items[0].GenerateName != "transformed" {
			return errors.Join(err, fmt.Errorf("it has %v", list.Items))
		}
		return nil
	})
}
