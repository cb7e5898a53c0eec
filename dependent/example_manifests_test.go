package dependent_test

import (
	"embed"
	"fmt"
	"log"
	"slices"
	"testing/fstest"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	v1 "github.com/espalier/espalier/test/workload"
)

//go:embed testdata/cache
var cacheFiles embed.FS

func ExampleManifests() {
	objects, err := dependent.LoadManifests(cacheFiles)
	if err != nil {
		log.Fatal(err)
	}
	cache := dependent.Manifests[*v1.App]{
		Desired: func(*dependent.Scope, *v1.App) ([]client.Object, error) { return objects, nil },
	}
	show(&cache)
	// Output: Ready [Created ServiceAccount shop/cache Created Service shop/cache]
}

func ExampleLoadManifests() {
	_, err := dependent.LoadManifests(fstest.MapFS{"db/service.yaml": {Data: []byte(`apiVersion: v1
kind: Service
metadata: {name: cache}
spec:
  ports:
  - port: "6379"
`)}})
	fmt.Println(err)
	// Output: db/service.yaml: Service cache: line 6: spec.ports[0].port must be a whole number, not "6379" in quotes
}

func ExampleDefaultRetain() {
	retain := func(_ *v1.App, obj client.Object) bool {
		return dependent.DefaultRetain(obj) || obj.GetObjectKind().GroupVersionKind().Kind == "Secret"
	}
	cache := dependent.Manifests[*v1.App]{Retain: retain}
	for _, kind := range []string{"Namespace", "Secret", "Service"} {
		fmt.Println(kind, cache.Retain(nil, &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: kind}}))
	}
	// Output:
	// Namespace true
	// Secret true
	// Service false
}

func ExampleScope_Read() {
	facts := dependent.Manifests[*v1.App]{Desired: func(s *dependent.Scope, app *v1.App) ([]client.Object, error) {
		server, err := s.Server()
		if err != nil {
			return nil, err
		}
		quotas, err := s.Read(corev1.SchemeGroupVersion.WithKind("ResourceQuota"), client.ObjectKey{Namespace: app.Namespace})
		return []client.Object{&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: app.Name}, Data: map[string]string{
			"quotas":  fmt.Sprint(len(quotas)),
			"monitor": fmt.Sprint(slices.Contains(server.APIs, "monitoring.coreos.com/v1/ServiceMonitor")),
		}}}, err
	}}
	show(&facts)
	// Output: Ready [Created ConfigMap shop/web]
}
