package workflowtest_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
	"github.com/espalier/espalier/workflow/workflowtest"
)

type countingGets struct {
	client.Client
	configMaps atomic.Int64
}

func (c *countingGets) Get(ctx context.Context, key client.ObjectKey, obj client.Object, options ...client.GetOption) error {
	if kind, _ := c.GroupVersionKindFor(obj); kind.Kind == "ConfigMap" {
		c.configMaps.Add(1)
	}
	return c.Client.Get(ctx, key, obj, options...)
}

func TestEachReadIsOneRequest(t *testing.T) {
	const reads = 100
	b := workflow.New[*workload.App]("reads")
	b.Add("Reader", &dependent.Value[*workload.App, bool]{Compute: func(s *dependent.Scope, _ *workload.App) (bool, error) {
		for i := range reads {
			if _, err := s.Read(corev1.SchemeGroupVersion.WithKind("ConfigMap"), client.ObjectKey{Name: fmt.Sprint("config-", i)}); err != nil {
				return false, err
			}
		}
		return true, nil
	}})
	w, err := b.Build()
	harness.Must(t, err)
	app := workload.NewApp("shop", "web")
	c := &countingGets{Client: workflowtest.NewFakeClient(workload.NewScheme(), app)}
	harness.Must(t, c.Create(t.Context(), app))
	r, err := w.ForClient(c)
	harness.Must(t, err)
	result, err := r.Run(t.Context(), app)
	if harness.Must(t, err); !result.Ready || c.configMaps.Load() != reads {
		t.Errorf("%d reads sent %d requests, and the status is %q", reads, c.configMaps.Load(), result.Message())
	}
}

func TestEverySecretThatWasReadIsHidden(t *testing.T) {
	passwords := map[string]string{"first": "correct-horse", "second": "battery-staple"}
	b := workflow.New[*workload.App]("reads")
	b.Add("Reader", &dependent.Value[*workload.App, bool]{Compute: func(s *dependent.Scope, _ *workload.App) (bool, error) {
		for name := range passwords {
			if _, err := s.Read(corev1.SchemeGroupVersion.WithKind("Secret"), client.ObjectKey{Name: name}); err != nil {
				return false, err
			}
		}
		return false, fmt.Errorf("neither %s nor %s works", passwords["first"], passwords["second"])
	}})
	w, err := b.Build()
	harness.Must(t, err)
	app, c := workload.NewApp("shop", "web"), workflowtest.NewFakeClient(workload.NewScheme(), workload.NewApp("", ""))
	harness.Must(t, c.Create(t.Context(), app))
	for name, password := range passwords {
		harness.Must(t, c.Create(t.Context(), &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name}, Data: map[string][]byte{"password": []byte(password)},
		}))
	}
	r, err := w.ForClient(c)
	harness.Must(t, err)
	result, _ := r.Run(t.Context(), app)
	if want := "neither [hidden] nor [hidden] works"; !strings.Contains(result.Message(), want) {
		t.Errorf("the status is %q; want %q in it", result.Message(), want)
	}
}
