package faults_test

import (
	"context"
	"fmt"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/test/workload"
)

func TestFault18ReferencedSecretRollsPodsOnce(t *testing.T) {
	inEachMode(t, func(t *testing.T, f *fixture) {
		g := &struct {
			Password workload.Object[*corev1.Secret] // so that Narrow covers Secrets
			Token    dependent.Ref[*App, *corev1.Secret]
			Server   workload.Object[*appsv1.Deployment] `dependsOn:"Token"`
		}{Password: generatedPassword(), Token: refTo("token")}
		g.Server.Desired = func(s *dependent.Scope, a *App) (*appsv1.Deployment, error) {
			server := workload.Dashboards(a)
			server.Spec.Template.Annotations = map[string]string{"token": dependent.ContentHash(g.Token.Get(s))}
			return server, nil
		}
		awaitRollouts := func(want int) {
			t.Helper()
			f.await("the pods are rolled out", func(ctx context.Context) error {
				if got := len(f.replicaSets()); got != want {
					return fmt.Errorf("there are %d ReplicaSets; want %d", got, want)
				}
				return f.isReady(ctx)
			})
			f.Settle()
			if got := read(f, workload.Dashboards(f.app)).Generation; got != int64(want) {
				t.Errorf("the Deployment is at generation %d; want %d", got, want)
			}
		}

		f.start(g)
		f.Create(f.app)
		if ready := f.awaitUnready("Token: ", "token", "Server: blocked by Token"); ready.Reason != "Converging" {
			t.Errorf("without the Secret, Ready is %+v; want it to be waiting", ready)
		}
		f.Create(f.secret("token"))
		awaitRollouts(1)
		f.Must(f.Patch(f.secret("token"), `{"stringData":{"token":"new"}}`))
		awaitRollouts(2)
		f.AwaitPass(func() { f.Must(f.Patch(f.secret("token"), `{"metadata":{"labels":{"team":"shop"}}}`)) })
		awaitRollouts(2)

		f.Delete(f.secret("token"))
		f.awaitUnready("Token: ")
		f.assertNone("a delete, or a write to the user's Secret", func(r proxy.Request) bool {
			return isDelete(r) || r.IsWrite() && r.Name == "token"
		})
		f.assertNoErrorLogged()
	})
}
