package workflowtest_test

import (
	"fmt"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow/workflowtest"
)

// The race detector is the main judge here.
func TestTheSchemeCanBeReadWhileTheFakeClientMeetsNewKinds(t *testing.T) {
	c := workflowtest.NewFakeClient(workload.NewScheme())
	var branches sync.WaitGroup
	for i := range 10 {
		branches.Go(func() {
			unknown := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "example.com/v1", "kind": fmt.Sprint("Kind", i)}}
			if err := c.Get(t.Context(), client.ObjectKey{Name: "a"}, unknown); !apierrors.IsNotFound(err) {
				t.Errorf("got %v, want NotFound", err)
			}
		})
		branches.Go(func() {
			kind, _ := c.GroupVersionKindFor(&corev1.Secret{})
			if namespaced, err := c.IsObjectNamespaced(&corev1.Secret{}); !namespaced || !c.Scheme().Recognizes(kind) {
				t.Errorf("a Secret is %v, namespaced: %t, %v", kind, namespaced, err)
			}
		})
	}
	branches.Wait()
}

type unwrapper interface{ Unwrap() client.WithWatch }

func TestTheFakeClientTakesAnIndex(t *testing.T) {
	c := workflowtest.NewFakeClient(workload.NewScheme())
	indexed := c
	if _, unwraps := interceptor.NewClient(c, interceptor.Funcs{}).(unwrapper); !unwraps { // before controller-runtime 0.25
		indexed = c.(unwrapper).Unwrap()
	}
	if err := fake.AddIndex(indexed, &corev1.Secret{}, "name", func(obj client.Object) []string { return []string{obj.GetName()} }); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"a", "b"} {
		if err := c.Create(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name}}); err != nil {
			t.Fatal(err)
		}
	}
	var found corev1.SecretList
	if err := c.List(t.Context(), &found, client.MatchingFields{"name": "b"}); err != nil || len(found.Items) != 1 {
		t.Errorf("got %d Secrets, %v; want one", len(found.Items), err)
	}
}
