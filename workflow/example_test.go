package workflow_test

import (
	"context"
	"fmt"
	"log"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	netv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/espalier/espalier/dependent"
	v1 "github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
	"github.com/espalier/espalier/workflow/schedule"
	"github.com/espalier/espalier/workflow/workflowtest"
)

type Object[T client.Object] = dependent.Object[*v1.App, T]

type shop struct {
	Config  Object[*corev1.ConfigMap]
	Service Object[*corev1.Service]
	Server  Object[*appsv1.Deployment] `dependsOn:"Config"`
	Ingress Object[*netv1.Ingress]     `dependsOn:"Server,Service"`
}

func (g *shop) server(s *dependent.Scope, app *v1.App) (*appsv1.Deployment, error) {
	config := g.Config.Get(s) // the live *corev1.ConfigMap
	return v1.CoordinatingNodes(app, config), nil
}

func newShop() *shop {
	g := &shop{}
	g.Config.Desired = func(_ *dependent.Scope, app *v1.App) (*corev1.ConfigMap, error) { return v1.Config(app), nil }
	g.Service.Desired = func(_ *dependent.Scope, app *v1.App) (*corev1.Service, error) { return v1.Service(app), nil }
	g.Server.Desired = g.server
	g.Ingress = Object[*netv1.Ingress]{
		When: func(app *v1.App) (bool, error) { return app.Spec.Values["host"] != "", nil },
		Desired: func(_ *dependent.Scope, app *v1.App) (*netv1.Ingress, error) {
			return &netv1.Ingress{
				ObjectMeta: metav1.ObjectMeta{Name: app.Name},
				Spec:       netv1.IngressSpec{Rules: []netv1.IngressRule{{Host: app.Spec.Values["host"]}}},
			}, nil
		},
	}
	return g
}

func orExit[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// firstPass runs a workflow once for a new App on a fake client.
func firstPass(w *workflow.Workflow[*v1.App]) (*v1.App, workflow.Result) {
	ctx, c, app := context.Background(), workflowtest.NewFakeClient(v1.NewScheme()), v1.NewApp("shop", "web")
	orExit(app, c.Create(ctx, app))
	result := orExit(orExit(w.ForClient(c)).Run(ctx, app))
	return orExit(app, c.Get(ctx, client.ObjectKeyFromObject(app), app)), result
}

func ExampleFromStruct() {
	w, err := workflow.FromStruct[*v1.App]("shop", newShop())
	if err != nil {
		log.Fatal(err)
	}
	_, result := firstPass(w)
	for _, outcome := range result.Outcomes {
		fmt.Println(outcome.Name, outcome.State, outcome.Changes)
	}
	// Output:
	// Config Ready [Created ConfigMap shop/web-config]
	// Service Ready [Created Service shop/web-http]
	// Server Waiting [Created Deployment shop/web-coordinating]
	// Ingress Absent []
}

func ExampleFromStruct_errors() {
	var g struct {
		Config Object[*corev1.ConfigMap]
		Server Object[*appsv1.Deployment] `dependsOn:"Confg"`
	}
	g.Server.Desired = newShop().server
	_, err := workflow.FromStruct[*v1.App]("shop", &g)
	fmt.Println(err)
	// Output:
	// workflow "shop": Config has no Desired
	// workflow "shop": Server depends on "Confg", which does not exist (did you mean "Config"?)
}

func ExampleNew() {
	g := newShop()
	b := workflow.New[*v1.App]("shop")
	b.Add("Config", &g.Config)
	b.Add("Server", &g.Server).DependsOn(&g.Config)
	w, err := b.Build()
	if err != nil {
		log.Fatal(err)
	}
	_, result := firstPass(w)
	fmt.Println(result.Message())
	// Output: Server: Deployment shop/web-coordinating: Replicas: 0/1
}

func ExampleGroup() {
	type web struct {
		workflow.Group[*v1.App]
		Service Object[*corev1.Service]
		Ingress Object[*netv1.Ingress] `dependsOn:"Service"`
	}
	var g struct {
		Config Object[*corev1.ConfigMap]
		Web    web `dependsOn:"Config"`
	}
	g.Web.When = func(app *v1.App) (bool, error) { return !app.Spec.DashboardsOff, nil }

	parts := newShop()
	g.Config, g.Web.Service, g.Web.Ingress = parts.Config, parts.Service, parts.Ingress
	app, result := firstPass(orExit(workflow.FromStruct[*v1.App]("shop", &g)))
	fmt.Println(result.Of("Web.Service").State)
	for _, condition := range app.Status.Conditions {
		fmt.Println(condition.Type, condition.Status)
	}
	// Output:
	// Ready
	// Ready True
	// WebReady True
}

func ExampleBuilder_Group() {
	g := newShop()
	b := workflow.New[*v1.App]("shop")
	backend := b.Group("Backend", workflow.Group[*v1.App]{})
	backend.Add("Config", &g.Config)
	backend.Add("Server", &g.Server).DependsOn(&g.Config)
	b.Add("Service", &g.Service).DependsOn(backend.All())

	_, result := firstPass(orExit(b.Build()))
	fmt.Println(result.Of("Service").Reason)
	// Output: blocked by Backend.Server
}

func ExampleStatus() {
	g := newShop()
	status := workflow.Status(func(s *dependent.Scope, app *v1.App, _ workflow.Result) error {
		if service, exists := g.Service.Lookup(s); exists {
			app.Status.Values = map[string]string{"address": service.Name + "." + service.Namespace}
		}
		return nil
	})
	app, _ := firstPass(orExit(workflow.FromStruct[*v1.App]("shop", g, status)))
	fmt.Println(app.Status.Values["address"])
	// Output: web-http.shop
}

func ExampleWorkflow_SetupWithManager() {
	w := orExit(workflow.FromStruct[*v1.App]("shop", newShop(),
		workflow.PreviousManagers("shop-operator"),
		workflow.Selector(labels.SelectorFromSet(labels.Set{"class": "shop"})),
		workflow.Retired(&appsv1.StatefulSet{}),
		workflow.OrderedDeletion(),
	))
	mgr := orExit(ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{Scheme: v1.NewScheme()}))
	err := w.SetupWithManager(mgr,
		workflow.Schedule(schedule.Options[*v1.App]{Interval: func(*v1.App) time.Duration { return time.Hour }}),
		workflow.Watches(&corev1.Secret{}, handler.EnqueueRequestForOwner(mgr.GetScheme(), mgr.GetRESTMapper(), &v1.App{})),
	)
	if err != nil {
		log.Fatal(err)
	}
	log.Fatal(mgr.Start(ctrl.SetupSignalHandler()))
}

func ExampleLean() {
	w := orExit(workflow.FromStruct[*v1.App]("shop", newShop()))
	options := workflow.Lean(ctrl.Options{Scheme: v1.NewScheme()}, w)
	mgr := orExit(ctrl.NewManager(ctrl.GetConfigOrDie(), options))
	if err := w.SetupWithManager(mgr); err != nil {
		log.Fatal(err)
	}
}

func ExampleMaxConcurrentWrites() {
	w := orExit(workflow.FromStruct[*v1.App]("shop", newShop()))
	mgr := orExit(ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{Scheme: v1.NewScheme()}))
	if err := w.SetupWithManager(mgr, workflow.MaxConcurrentWrites(8)); err != nil {
		log.Fatal(err)
	}
}

func ExampleShard() {
	w := orExit(workflow.FromStruct[*v1.App]("shop", newShop()))
	options := ctrl.Options{Scheme: v1.NewScheme(), LeaderElectionID: "app-operator"}
	options, err := workflow.Shard(options, schedule.Shard{Name: "blue", Unlabelled: true}, w)
	if err != nil {
		log.Fatal(err)
	}
	if err := w.SetupWithManager(orExit(ctrl.NewManager(ctrl.GetConfigOrDie(), options))); err != nil {
		log.Fatal(err)
	}
}

func ExampleNarrow() {
	w := orExit(workflow.FromStruct[*v1.App]("shop", newShop()))
	options := workflow.Narrow(ctrl.Options{Scheme: v1.NewScheme()}, w)
	mgr := orExit(ctrl.NewManager(ctrl.GetConfigOrDie(), options))
	if err := w.SetupWithManager(mgr); err != nil {
		log.Fatal(err)
	}
}

func ExampleWorkflow_ForManager() {
	w := orExit(workflow.FromStruct[*v1.App]("shop", newShop()))
	mgr := orExit(ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{Scheme: v1.NewScheme()}))

	passes, err := w.ForManager(mgr)
	if err != nil {
		log.Fatal(err)
	}
	mine := reconcile.AsReconciler(mgr.GetClient(), &ownReconciler{passes})
	if err := ctrl.NewControllerManagedBy(mgr).Named("shop").WatchesRawSource(passes.Source()).Complete(mine); err != nil {
		log.Fatal(err)
	}
}

type ownReconciler struct{ passes *workflow.Reconciler[*v1.App] }

func (r *ownReconciler) Reconcile(ctx context.Context, app *v1.App) (ctrl.Result, error) {
	result, err := r.passes.Run(ctx, app)
	if err != nil {
		return ctrl.Result{}, err
	}
	ctrl.LoggerFrom(ctx).Info("Reconciled", "ready", result.Ready)
	return ctrl.Result{RequeueAfter: result.RequeueAfter}, nil
}

func ExampleWorkflow_ForClient() {
	ctx, c, app := context.Background(), workflowtest.NewFakeClient(v1.NewScheme()), v1.NewApp("shop", "web")
	orExit(app, c.Create(ctx, app))
	w := orExit(workflow.FromStruct[*v1.App]("shop", newShop()))

	passes, err := w.ForClient(c)
	if err != nil {
		log.Fatal(err)
	}
	result, err := passes.Run(ctx, app)
	fmt.Println(result.Ready, result.Of("Server").State, err)
	// Output: false Waiting <nil>
}

func ExampleWorkflow_Plan() {
	w := orExit(workflow.FromStruct[*v1.App]("shop", newShop()))
	plan, err := w.Plan(context.Background(), workflowtest.NewFakeClient(v1.NewScheme()), v1.NewApp("shop", "web"))
	if err != nil {
		log.Fatal(err)
	}
	for _, outcome := range plan.Outcomes {
		fmt.Println(outcome.Name, outcome.Changes)
	}
	// Output:
	// Config [Created ConfigMap shop/web-config]
	// Service [Created Service shop/web-http]
	// Server [Created Deployment shop/web-coordinating]
	// Ingress []
}

func ExampleWorkflow_Render() {
	app := v1.NewApp("shop", "web")
	app.Spec.Values = map[string]string{"host": "shop.example.com"}
	w := orExit(workflow.FromStruct[*v1.App]("shop", newShop()))
	for _, obj := range orExit(w.Render(context.Background(), v1.NewScheme(), nil, app)).Objects {
		fmt.Println(obj.GetKind(), obj.GetName())
	}
	// Output:
	// ConfigMap web-config
	// Service web-http
	// Deployment web-coordinating
	// Ingress web
}

func ExampleWorkflow_Graph() {
	for _, v := range orExit(workflow.FromStruct[*v1.App]("shop", newShop())).Graph() {
		fmt.Println(v.Name, v.Type, v.Kind, v.DependsOn)
	}
	// Output:
	// Config Object ConfigMap []
	// Service Object Service []
	// Server Object Deployment [Config]
	// Ingress Object Ingress [Server Service]
}

func ExampleWorkflow_Draw() {
	fmt.Print(orExit(workflow.FromStruct[*v1.App]("shop", newShop())).Draw(workflow.Tree))
	// Output:
	// shop
	// ├── Config (ConfigMap)
	// │   └── Server (Deployment; dependsOn Config)
	// │       └── Ingress (Ingress, conditional; dependsOn Server, Service)
	// └── Service (Service)
}

func ExampleWorkflow_Explain() {
	ctx, c, app := context.Background(), workflowtest.NewFakeClient(v1.NewScheme()), v1.NewApp("shop", "web")
	app.Spec.Values = map[string]string{"host": "shop.example.com"}
	orExit(app, c.Create(ctx, app))
	w := orExit(workflow.FromStruct[*v1.App]("shop", newShop()))
	orExit(orExit(w.ForClient(c)).Run(ctx, app))

	for _, cause := range orExit(w.Explain(ctx, c, app)).Causes {
		fmt.Println(cause.Name, cause.State, cause.Chains)
	}
	// Output: Server Waiting [[Ingress Server]]
}

func ExampleWorkflow_Rules() {
	c := workflowtest.NewFakeClient(v1.NewScheme())
	w := orExit(workflow.FromStruct[*v1.App]("shop", newShop()))
	for _, rule := range orExit(w.Rules(c.Scheme(), c.RESTMapper())) {
		fmt.Println(rule.Resources, rule.Verbs)
	}
	// Output:
	// [configmaps services] [create delete get list patch watch]
	// [deployments] [create delete get list patch watch]
	// [events] [create patch]
	// [ingresses] [create delete get list patch watch]
	// [apps] [get list watch]
	// [apps/finalizers apps/status] [update]
}

// A release that has dropped the dependent Password for good lets its Secret go.
func ExampleRetiredDependents() {
	b := workflow.New[*v1.App]("shop", workflow.RetiredDependents("Password"))
	b.Add("Login", &Object[*corev1.Secret]{Desired: func(_ *dependent.Scope, app *v1.App) (*corev1.Secret, error) {
		return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: app.Name + "-login"}}, nil
	}})
	_, err := b.Build()
	fmt.Println(err)
	// Output: <nil>
}

// The status type has a field State string with the JSON name "state".
func ExampleStateInStatus() {
	b := workflow.New[*v1.App]("shop", workflow.StateInStatus("state"))
	_, err := b.Build()
	fmt.Println(err)
	// Output: <nil>
}
