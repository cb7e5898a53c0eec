package requests_test

import (
	"crypto/rand"
	"errors"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
)

func TestAReplacementKeepsItsPasswordAndItsInitialOnlyFields(t *testing.T) {
	t.Parallel()
	t.Run("plainly", func(t *testing.T) { testReplacement(t, false) })
	t.Run("when the answers to the deletes are lost", func(t *testing.T) { testReplacement(t, true) })
}

func testReplacement(t *testing.T, loseAnswers bool) {
	t.Parallel()
	f := harness.New(t, shared.Get(t))
	var g struct {
		Login workload.Object[*corev1.Secret]
		Data  workload.Object[*appsv1.StatefulSet]
	}
	g.Login.Recreate, g.Data.Recreate = true, true
	g.Login.Desired = func(s *dependent.Scope, a *workload.App) (*corev1.Secret, error) {
		data := map[string][]byte{"version": []byte(a.Spec.Version), "password": []byte(rand.Text())}
		if current, exists := g.Login.Current(s); exists {
			data["password"] = current.Data["password"]
		}
		return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "login"}, Immutable: new(true), Data: data}, nil
	}
	g.Data.InitialOnly = func(*workload.App) []string { return []string{"spec.replicas"} }
	g.Data.Desired = func(_ *dependent.Scope, a *workload.App) (*appsv1.StatefulSet, error) {
		data := workload.DataNodes(a, workload.Config(a))
		data.Spec.VolumeClaimTemplates[0].Labels = map[string]string{"version": a.Spec.Version}
		return data, nil
	}
	w, err := workflow.FromStruct[*workload.App]("replace", &g)
	f.Must(err)
	app := workload.NewApp(f.Namespace, "a")
	f.Create(app)
	f.StartOperator(harness.Config{Setup: func(mgr manager.Manager) error { return w.SetupWithManager(mgr) }})
	f.AwaitReady(app)
	f.Proxy.Intercept(func(r proxy.Request, forward func() int) error {
		if !loseAnswers || r.Verb != "delete" {
			return nil
		}
		forward()
		return apierrors.NewInternalError(errors.New("etcd has no leader"))
	})
	read := func() (*corev1.Secret, *appsv1.StatefulSet) {
		return harness.Read(f, &corev1.Secret{ObjectMeta: f.Meta("login")}), harness.Read(f, &appsv1.StatefulSet{ObjectMeta: f.Meta("a-data")})
	}
	oldLogin, oldData := read()
	f.Edit(oldData, func() { oldData.Spec.Replicas = new(int32(2)) })

	f.Edit(app, func() { app.Spec.Version = "3.5.0" })
	f.AwaitReady(app)
	login, data := read()
	if login.UID == oldLogin.UID || string(login.Data["password"]) != string(oldLogin.Data["password"]) {
		t.Error("want a new Secret with the old password")
	}
	if data.UID == oldData.UID || *data.Spec.Replicas != 2 {
		t.Errorf("the StatefulSet has UID %s and %d replicas; want a new one with 2", data.UID, *data.Spec.Replicas)
	}
	f.AssertRestartIsSilent()
}
