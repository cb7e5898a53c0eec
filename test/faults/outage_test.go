package faults_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow/schedule"
)

// numbered declares as many ConfigMaps as the App has replicas, with its version in them.
func numbered(prefix string) dependent.Set[*App, *corev1.ConfigMap] {
	return dependent.Set[*App, *corev1.ConfigMap]{Desired: func(_ *dependent.Scope, a *App) (all []*corev1.ConfigMap, _ error) {
		for i := range a.Spec.Replicas {
			all = append(all, &corev1.ConfigMap{
				ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("%s-%05d", prefix, i)}, Data: map[string]string{"version": a.Spec.Version},
			})
		}
		return all, nil
	}}
}

// deadWebhook makes every write of a ConfigMap in the namespace time out after a second.
func (f *fixture) deadWebhook() (remove func()) {
	f.T.Helper()
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	f.Must(err)
	hook := &admissionv1.ValidatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: f.Namespace}, Webhooks: []admissionv1.ValidatingWebhook{{
		Name: "dead.example.com", ClientConfig: admissionv1.WebhookClientConfig{URL: new("https://" + silent.Addr().String())},
		Rules: []admissionv1.RuleWithOperations{{
			Operations: []admissionv1.OperationType{admissionv1.OperationAll},
			Rule:       admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"configmaps"}},
		}},
		NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: f.Namespace}},
		SideEffects:       new(admissionv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"}, TimeoutSeconds: new(int32(1)),
	}}}
	f.Create(hook)
	remove = func() { f.check(client.IgnoreNotFound(f.Client.Delete(context.Background(), hook))) }
	f.T.Cleanup(func() { remove(); silent.Close() })
	f.await("the webhook is in force", func(ctx context.Context) error {
		if f.Client.Create(ctx, f.configMap("probe"), client.DryRunAll) == nil {
			return errors.New("it is not called")
		}
		return nil
	})
	return remove
}

func isConfigMapWrite(r proxy.Request) bool { return r.IsWrite() && r.Resource == "configmaps" }

func TestFault81SetStopsAtADeadWebhook(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(*workload.AppSpec){
		"creation":   func(spec *workload.AppSpec) { spec.Replicas *= 2 },
		"update":     func(spec *workload.AppSpec) { spec.Version = "2" },
		"pruning":    func(spec *workload.AppSpec) { spec.Replicas = 1 },
		"switch-off": func(spec *workload.AppSpec) { spec.Values["extra"] = "" },
		"marking":    func(spec *workload.AppSpec) { spec.Values["retain"], spec.Values["block"] = "yes", "yes" },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			g := &struct {
				Gate  dependent.Value[*App, bool]
				Items dependent.Set[*App, *corev1.ConfigMap] `dependsOn:"Gate"`
			}{Items: numbered("item")}
			g.Gate.Compute = func(_ *dependent.Scope, a *App) (bool, error) {
				if a.Spec.Values["block"] != "" {
					return false, dependent.Wait("closed")
				}
				return true, nil
			}
			g.Items.When, g.Items.Retain = whenSet("extra"), func(a *App) bool { return a.Spec.Values["retain"] != "" }
			f.app.Spec.Replicas, f.backoff = 12, schedule.Backoff{First: time.Hour}
			f.converge(g)
			remove := f.deadWebhook()
			f.Proxy.Reset()

			f.editSpec(change)
			ready := f.awaitUnready("Items: ", "dead.example.com")
			requests := f.Proxy.Requests()
			if sent := requests[:slices.IndexFunc(requests, isStatusWrite)].Where(isConfigMapWrite); len(sent) != 3 {
				t.Errorf("status waited for %d timeouts; want 3", len(sent))
			}
			if !strings.Contains(ready.Message, "the rest wait") {
				t.Errorf("status does not say that the set has stopped: %s", ready.Message)
			}

			remove()
			f.await("the webhook has gone", func(ctx context.Context) error { return f.Client.Create(ctx, f.configMap("probe"), client.DryRunAll) })
			f.setValue("block", "")
			f.awaitReady()
		})
	}
}

func TestFault81ObjectsThatAlwaysTimeOutStarveNoOthers(t *testing.T) {
	f := newFixture(t)
	f.Proxy.Intercept(func(r proxy.Request, _ func() int) error {
		if isConfigMapWrite(r) && r.Name < "item-00008" {
			return apierrors.NewInternalError(errors.New("failed calling webhook: context deadline exceeded"))
		}
		return nil
	})
	f.app.Spec.Replicas = 20
	f.run(f.build(dependents{"Items": new(numbered("item"))}))
	f.Create(f.app)
	f.await("the others are created", func(context.Context) error {
		if created := f.Proxy.Requests().Where(isConfigMapWrite).Where(isCreation); len(created) != 12 {
			return fmt.Errorf("%d are", len(created))
		}
		return nil
	})
	f.awaitUnready("item-00000", "failed calling webhook")
	f.AwaitPass(func() {})
	if written := f.Proxy.Requests().Where(isStatusWrite); len(written) != 1 {
		t.Errorf("the same trouble was written to the status %d times", len(written))
	}
}
