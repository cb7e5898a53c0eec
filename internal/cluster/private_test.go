package cluster

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta/testrestmapper"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache/informertest"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// These tests fail when a new controller-runtime or client-go has moved a field. No cache is started.

func idleCache(t *testing.T, options cache.Options) cache.Cache {
	t.Helper()
	options.Mapper = testrestmapper.TestOnlyStaticRESTMapper(scheme.Scheme)
	c, err := cache.New(&rest.Config{}, options)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestScopesAreReadFromACache(t *testing.T) {
	whole := idleCache(t, cache.Options{})
	mixed := idleCache(t, cache.Options{
		DefaultNamespaces:    map[string]cache.Config{"b": {}, "a": {}},
		DefaultLabelSelector: labels.SelectorFromSet(labels.Set{"team": "shop"}),
		ByObject: map[client.Object]cache.ByObject{&corev1.Secret{}: {
			Label: labels.Everything(), Namespaces: map[string]cache.Config{"c": {FieldSelector: fields.OneTermEqualSelector("metadata.name", "token")}},
		}},
	})
	type wrapper struct{ cache.Cache }
	for name, test := range map[string]struct {
		cache cache.Cache
		kind  string
		want  []string
	}{
		"everything":       {whole, "Pod", []string{"/"}},
		"defaults":         {mixed, "Pod", []string{"a/team=shop", "b/team=shop"}},
		"cluster-scoped":   {mixed, "Node", []string{"/team=shop"}},
		"by object":        {mixed, "Secret", []string{"c/metadata.name=token"}},
		"wrapped":          {wrapper{&wrapper{mixed}}, "Secret", []string{"c/metadata.name=token"}},
		"by a field":       {idleCache(t, cache.Options{DefaultFieldSelector: fields.OneTermEqualSelector("metadata.namespace", "d")}), "Pod", []string{"d/"}},
		"of another make":  {&informertest.FakeInformers{}, "Pod", nil},
		"wrapping nothing": {&wrapper{}, "Pod", nil},
	} {
		var got []string
		for _, in := range scopesOf(test.cache, corev1.SchemeGroupVersion.WithKind(test.kind), test.kind != "Node") {
			got = append(got, in.namespace+"/"+in.selector())
		}
		if diff := cmp.Diff(test.want, got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func TestAnInformerIsUsedByAHandlerOrAnIndex(t *testing.T) {
	for _, namespaces := range []map[string]cache.Config{nil, {"a": {}, "b": {}}} {
		c := idleCache(t, cache.Options{DefaultNamespaces: namespaces})
		informer, err := c.GetInformer(t.Context(), &corev1.Pod{})
		if err != nil {
			t.Fatal(err)
		}
		want := func(err error, isUnused bool, when string) {
			t.Helper()
			if err != nil || unused(informer) != isUnused {
				t.Errorf("in namespaces %v, %s: unused is %t, and the error %v", namespaces, when, unused(informer), err)
			}
		}
		want(nil, true, "at first")
		registration, err := informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{})
		want(err, false, "with a handler")
		want(informer.RemoveEventHandler(registration), true, "without it")
		want(c.IndexField(t.Context(), &corev1.Pod{}, "node", func(client.Object) []string { return nil }), false, "with an index")
	}
}
