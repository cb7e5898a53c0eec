package docs_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
	"github.com/espalier/espalier/workflow/workflowtest"
)

// Each test here begins with the code of one recipe in docs/recipes.md, and checks what the page says of it.

type App = workload.App

// The cluster has no controllers, so whatever is deleted in it was deleted by the workflow.
var shared = harness.Share(func() cluster.Options {
	options := harness.AppCluster()
	options.Controllers = false
	return options
}())

func TestMain(m *testing.M) { os.Exit(harness.Main(m, shared)) }

func TestRecipeGeneratedPassword(t *testing.T) {
	b := workflow.New[*App]("shop")
	b.Add("Password", &dependent.Object[*App, *corev1.Secret]{
		CreateOnce: true,
		Desired: func(_ *dependent.Scope, app *App) (*corev1.Secret, error) {
			return &corev1.Secret{
				ObjectMeta: metav1.ObjectMeta{Name: app.Name + "-password"},
				StringData: map[string]string{"password": rand.Text()},
			}, nil
		},
	})

	k := newKit(t, b)
	k.Converge().WantWrites("create Secret web-password")
	var secret corev1.Secret
	if k.Get("web-password", &secret); len(secret.Data["password"]) == 0 {
		t.Error("the Secret has no password")
	}

	k.Restart()
	k.Edit(upgrade)
	k.Pass().WantWrites().WantState(workflow.Ready, "Password")

	harness.Must(t, k.Client.Delete(t.Context(), &secret))
	k.Restart()
	k.Pass().WantWrites().WantState(workflow.Failed, "Password")
}

func TestRecipeRollPodsOnConfigChange(t *testing.T) {
	b := workflow.New[*App]("shop")
	config := &dependent.Object[*App, *corev1.ConfigMap]{Desired: configMap}
	b.Add("Config", config)
	b.Add("Server", &dependent.Object[*App, *appsv1.Deployment]{
		Desired: func(s *dependent.Scope, app *App) (*appsv1.Deployment, error) {
			d := deployment(app)
			d.Spec.Template.Annotations = map[string]string{"config-hash": dependent.ContentHash(config.Get(s))}
			return d, nil
		},
	}).DependsOn(config)

	k := newKit(t, b)
	k.Converge()
	hash := func() string { return server(k).Spec.Template.Annotations["config-hash"] }
	before := hash()

	var live corev1.ConfigMap
	k.Get("web-config", &live)
	live.Labels["team"] = "sales"
	harness.Must(t, k.Client.Update(t.Context(), &live))
	k.Pass().WantWrites()

	k.Edit(func(app *App) { app.Spec.Settings["log.level"] = "debug" })
	k.Pass().WantWrites("update ConfigMap web-config", "update Deployment web")
	if hash() == before {
		t.Errorf("the pod template still has the hash %q", before)
	}
}

func TestRecipeWaitForSecret(t *testing.T) {
	t.Parallel()
	b := workflow.New[*App]("shop")
	license := &dependent.Ref[*App, *corev1.Secret]{
		Name: func(_ *dependent.Scope, app *App) (string, error) { return app.Name + "-license", nil },
		Ready: func(_ *dependent.Scope, _ *App, secret *corev1.Secret) error {
			if len(secret.Data["key"]) == 0 {
				return dependent.Wait("Secret %s has no entry named key", secret.Name)
			}
			return nil
		},
	}
	b.Add("License", license)
	b.Add("Server", &dependent.Object[*App, *appsv1.Deployment]{Desired: desiredServer}).DependsOn(license)

	f, app := startOperator(t, b)
	f.AwaitUnready(app, "web-license", "Server: blocked by License")
	secret := &corev1.Secret{ObjectMeta: f.Meta("web-license")}
	f.Create(secret)
	f.AwaitUnready(app, "Secret web-license has no entry named key", "Server: blocked by License")

	f.Edit(secret, func() { secret.StringData = map[string]string{"key": "1234-5678"} })
	created := &appsv1.Deployment{ObjectMeta: f.Meta("web")}
	awaitExists(f, created)
	if version := secret.ResourceVersion; harness.Read(f, secret).ResourceVersion != version {
		t.Error("the user's Secret was written to")
	}

	f.Delete(secret)
	f.AwaitUnready(app, "web-license", "Server: blocked by License")
	if uid := created.UID; harness.Read(f, created).UID != uid {
		t.Error("the Deployment was replaced")
	}
}

func TestRecipeOptionalCRD(t *testing.T) {
	t.Parallel()
	b := workflow.New[*App]("shop")
	kind := schema.GroupVersionKind{Group: "monitoring.coreos.com", Version: "v1", Kind: "PodMonitor"}
	b.Add("Monitor", &dependent.Object[*App, *unstructured.Unstructured]{
		Kind:     kind,
		Optional: func(*App) bool { return true },
		Desired: func(_ *dependent.Scope, app *App) (*unstructured.Unstructured, error) {
			return &unstructured.Unstructured{Object: map[string]any{
				"metadata": map[string]any{"name": app.Name},
				"spec": map[string]any{
					"selector":            metav1.LabelSelector{MatchLabels: map[string]string{"app": app.Name}},
					"podMetricsEndpoints": []map[string]string{{"port": "metrics"}},
				},
			}}, nil
		},
		Ready: func(*dependent.Scope, *App, *unstructured.Unstructured) error { return nil },
	})

	f, app := startOperator(t, b)
	f.AwaitReady(app)

	crd := workload.CRD(kind)
	f.Create(crd)
	monitor := &unstructured.Unstructured{}
	monitor.SetGroupVersionKind(kind)
	monitor.SetNamespace(f.Namespace)
	monitor.SetName("web")
	awaitExists(f, monitor)

	// A new generation shows that Ready was judged with the monitor in place, and with no status on it.
	f.Edit(app, func() { upgrade(app) })
	f.AwaitReady(app)

	f.Delete(crd) // for the next run on this cluster, under -count
	f.AwaitGone(crd)
}

func TestRecipeAutoscaler(t *testing.T) {
	t.Parallel()
	b := workflow.New[*App]("shop")
	pods := &dependent.Object[*App, *appsv1.Deployment]{
		Desired:     desiredServer,
		InitialOnly: func(*App) []string { return []string{"spec.replicas"} },
	}
	b.Add("Server", pods)
	b.Add("Autoscaler", &dependent.Object[*App, *autoscalingv2.HorizontalPodAutoscaler]{Desired: autoscaler}).Uses(pods)

	k := newKitOnServer(t, b)
	k.Pass().WantWrites("create Deployment web", "create HorizontalPodAutoscaler web").WantState(workflow.Waiting, "Server")
	if got := *server(k).Spec.Replicas; got != 2 {
		t.Errorf("the Deployment starts with %d replicas; want the 2 of Desired", got)
	}

	// This is the request that an autoscaler makes.
	scale := &autoscalingv1.Scale{Spec: autoscalingv1.ScaleSpec{Replicas: 7}}
	harness.Must(t, k.Client.SubResource("scale").Update(t.Context(), server(k), client.WithSubResourceBody(scale)))
	k.Pass().WantWrites()

	k.Edit(upgrade)
	k.Pass().WantWrites("update Deployment web")
	if got := *server(k).Spec.Replicas; got != 7 {
		t.Errorf("after an upgrade the Deployment has %d replicas; want the autoscaler's 7", got)
	}
}

func TestRecipeMigrationBeforeUpgrade(t *testing.T) {
	b := workflow.New[*App]("shop")
	migration := &dependent.Task[*App]{
		Key: func(_ *dependent.Scope, app *App) (string, error) { return app.Spec.Version, nil },
		Job: func(_ *dependent.Scope, app *App, version string) (*batchv1.Job, error) {
			return job(app.Name+"-migrate", "shop:"+version), nil
		},
	}
	b.Add("Migration", migration)
	b.Add("Server", &dependent.Object[*App, *appsv1.Deployment]{Desired: desiredServer}).DependsOn(migration)

	k := newKit(t, b)
	wantJob := func(image string) *batchv1.Job {
		t.Helper()
		k.Pass().WantState(workflow.Waiting, "Migration").WantState(workflow.Blocked, "Server")
		var jobs batchv1.JobList
		harness.Must(t, k.Client.List(t.Context(), &jobs))
		for _, j := range jobs.Items {
			if j.Spec.Template.Spec.Containers[0].Image == image && len(j.Status.Conditions) == 0 {
				return &j
			}
		}
		t.Fatalf("no Job is running %s", image)
		return nil
	}
	wantServer := func(image string) {
		t.Helper()
		if got := server(k).Spec.Template.Spec.Containers[0].Image; got != image {
			t.Errorf("the Deployment runs %s; want %s", got, image)
		}
	}
	wantJob("shop:1")
	k.Converge()
	k.Restart()
	k.Pass().WantWrites()

	k.Edit(upgrade)
	failed := wantJob("shop:2")
	failed.Status.Conditions = []batchv1.JobCondition{{Type: batchv1.JobFailed, Status: corev1.ConditionTrue}}
	harness.Must(t, k.Client.Status().Update(t.Context(), failed))
	k.Pass().WantState(workflow.Failed, "Migration")
	wantServer("shop:1")

	harness.Must(t, k.Client.Delete(t.Context(), failed))
	wantJob("shop:2")
	k.Converge()
	wantServer("shop:2")

	k.Edit(func(app *App) { app.Spec.Version = "1" })
	wantJob("shop:1")
}

func TestRecipeClusterScopedChild(t *testing.T) {
	t.Parallel()
	b := workflow.New[*App]("shop")
	b.Add("NodeReader", &dependent.Object[*App, *rbacv1.ClusterRole]{
		Desired: func(_ *dependent.Scope, app *App) (*rbacv1.ClusterRole, error) {
			return &rbacv1.ClusterRole{
				ObjectMeta: metav1.ObjectMeta{Name: "shop:" + app.Namespace + ":" + app.Name},
				Rules:      []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"nodes"}, Verbs: []string{"get"}}},
			}, nil
		},
	})

	k, namesake := newKitOnServer(t, b), newKitOnServer(t, b)
	k.Pass().WantState(workflow.Ready, "NodeReader")
	namesake.Pass().WantState(workflow.Ready, "NodeReader")
	role := &rbacv1.ClusterRole{}
	key := client.ObjectKey{Name: "shop:" + k.Primary().Namespace + ":web"}
	harness.Must(t, k.Client.Get(t.Context(), key, role))
	if owners, finalizers := role.OwnerReferences, k.Primary().Finalizers; len(owners) != 0 || len(finalizers) != 1 {
		t.Errorf("the ClusterRole has the owners %v, and the primary the finalizers %v; want only a finalizer", owners, finalizers)
	}

	k.Delete()
	k.Converge()
	harness.AwaitGone(t, shared.Get(t), role, k.Primary())
	namesake.Pass().WantWrites().WantState(workflow.Ready, "NodeReader")
}

func TestRecipeDrainBeforeRemoval(t *testing.T) {
	var queued atomic.Int32
	var unreachable atomic.Bool
	drain := func(context.Context, string) (int32, error) {
		if unreachable.Load() {
			return 0, errors.New("connection refused")
		}
		return queued.Load(), nil
	}

	b := workflow.New[*App]("shop")
	b.Add("Workers", &dependent.Set[*App, *appsv1.Deployment]{
		Desired: workers,
		BeforeRemove: func(s *dependent.Scope, _ *App, worker *appsv1.Deployment) error {
			left, err := drain(s.Context(), worker.Name)
			if err == nil && left > 0 {
				return dependent.Wait("%s is draining", worker.Name)
			}
			return err
		},
	})

	k := newKit(t, b)
	k.Converge().WantWrites("create Deployment web-0", "create Deployment web-1")

	queued.Store(3)
	k.Edit(func(app *App) { app.Spec.Replicas = 1 })
	if p := k.Pass().WantWrites(); !strings.Contains(p.Message(), "web-1 is draining") || p.RequeueAfter == 0 {
		t.Errorf("the status is %q, and the next pass is in %v; want the reason, and a poll", p.Message(), p.RequeueAfter)
	}
	unreachable.Store(true)
	k.Pass().WantWrites().WantState(workflow.Failed, "Workers")
	unreachable.Store(false)
	queued.Store(0)
	k.Pass().WantWrites("delete Deployment web-1")

	queued.Store(3)
	k.Delete()
	k.Pass().WantWrites().WantState(workflow.Removing, "Workers")
	queued.Store(0)
	k.Converge().WantWrites("delete Deployment web-0")
}

func newApp(namespace string) *App {
	app := workload.NewApp(namespace, "web")
	app.Spec.Version, app.Spec.Replicas = "1", 2
	return app
}

func upgrade(app *App) { app.Spec.Version = "2" }

func build(t *testing.T, b *workflow.Builder[*App]) *workflow.Workflow[*App] {
	t.Helper()
	w, err := b.Build()
	harness.Must(t, err)
	return w
}

func newKit(t *testing.T, b *workflow.Builder[*App]) *workflowtest.Kit[*App] {
	t.Helper()
	return workflowtest.New(t, build(t, b), workload.NewScheme(), newApp(""))
}

func newKitOnServer(t *testing.T, b *workflow.Builder[*App]) *workflowtest.Kit[*App] {
	t.Helper()
	c := shared.Get(t)
	return workflowtest.On(t, build(t, b), c.Client, newApp(c.Namespace(t)))
}

// startOperator runs the workflow under a manager, for a recipe that relies on watches.
func startOperator(t *testing.T, b *workflow.Builder[*App]) (*harness.Fixture, *App) {
	t.Helper()
	f := harness.New(t, shared.Get(t))
	f.Operator = harness.Run(t, f.Cluster, f.Namespace, build(t, b))
	return f, harness.Create(t, f.Cluster, newApp(f.Namespace))
}

func awaitExists(f *harness.Fixture, obj client.Object) {
	f.T.Helper()
	f.Await(obj.GetName()+" exists", func(ctx context.Context) error {
		return f.Client.Get(ctx, client.ObjectKeyFromObject(obj), obj)
	})
}

func server(k *workflowtest.Kit[*App]) *appsv1.Deployment {
	var d appsv1.Deployment
	k.Get("web", &d)
	return &d
}

// The rest are the functions that the recipes leave to their reader.

func configMap(_ *dependent.Scope, app *App) (*corev1.ConfigMap, error) {
	return workload.Config(app), nil
}

func deployment(app *App) *appsv1.Deployment {
	labels := map[string]string{"app": app.Name}
	return &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: app.Name}, Spec: appsv1.DeploymentSpec{
		Replicas: new(app.Spec.Replicas),
		Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: labels},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "shop:" + app.Spec.Version}}},
		},
	}}
}

func desiredServer(_ *dependent.Scope, app *App) (*appsv1.Deployment, error) {
	return deployment(app), nil
}

func workers(_ *dependent.Scope, app *App) ([]*appsv1.Deployment, error) {
	var all []*appsv1.Deployment
	for i := range app.Spec.Replicas {
		worker := app.DeepCopy()
		worker.Name, worker.Spec.Replicas = fmt.Sprintf("%s-%d", app.Name, i), 1
		all = append(all, deployment(worker))
	}
	return all, nil
}

func autoscaler(_ *dependent.Scope, app *App) (*autoscalingv2.HorizontalPodAutoscaler, error) {
	return &autoscalingv2.HorizontalPodAutoscaler{ObjectMeta: metav1.ObjectMeta{Name: app.Name}, Spec: autoscalingv2.HorizontalPodAutoscalerSpec{
		ScaleTargetRef: autoscalingv2.CrossVersionObjectReference{APIVersion: "apps/v1", Kind: "Deployment", Name: app.Name},
		MaxReplicas:    10,
	}}, nil
}

func job(name, image string) *batchv1.Job {
	return &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: batchv1.JobSpec{Template: corev1.PodTemplateSpec{Spec: corev1.PodSpec{
		RestartPolicy: corev1.RestartPolicyNever,
		Containers:    []corev1.Container{{Name: "main", Image: image, Args: []string{"migrate"}}},
	}}}}
}
