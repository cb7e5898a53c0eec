package migration_test

import (
	"os"
	"slices"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/harness"
	v1 "github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
)

var shared = harness.Share(harness.AppCluster())

func TestMain(m *testing.M) { os.Exit(harness.Main(m, shared)) }

type (
	graph     = workflow.Builder[*v1.App]
	task      = dependent.Task[*v1.App]
	configMap = dependent.Object[*v1.App, *corev1.ConfigMap]
)

// move is one App, which the test hands from an earlier operator, played by hand, to a workflow.
type move struct {
	*harness.Fixture
	app *v1.App

	mu    sync.Mutex
	steps []string
}

func newMove(t *testing.T) *move {
	t.Parallel()
	f := harness.New(t, shared.Get(t))
	app := v1.NewApp(f.Namespace, "a")
	app.Spec.Version = "1"
	return &move{Fixture: f, app: app}
}

func (m *move) build(declare func(*graph), options ...workflow.Option) *workflow.Workflow[*v1.App] {
	m.T.Helper()
	b := workflow.New[*v1.App]("app", append(options, workflow.PreviousManagers("manager"))...)
	declare(b)
	w, err := b.Build()
	m.Must(err)
	return w
}

// start runs a workflow with no more rights than its Rules.
func (m *move) start(w *workflow.Workflow[*v1.App]) {
	m.T.Helper()
	rules, err := w.Rules(m.Client.Scheme(), m.Client.RESTMapper())
	m.Must(err)
	m.Proxy = harness.StartProxy(m.T, m.Cluster.User(m.T, rules...))
	m.StartOperator(harness.Config{Setup: func(mgr ctrl.Manager) error { return w.SetupWithManager(mgr) }})
}

func (m *move) edit(change func(*v1.App)) {
	m.T.Helper()
	m.Edit(m.app, func() { change(m.app) })
}

func (m *move) setVersion(version string) {
	m.T.Helper()
	m.edit(func(app *v1.App) { app.Spec.Version = version })
}

// reportAsEarlier writes the status as an earlier operator that has migrated to a version.
func (m *move) reportAsEarlier(migrated string) {
	m.T.Helper()
	app := harness.Read(m.Fixture, m.app)
	app.Status.ObservedGeneration, app.Status.Values = app.Generation, map[string]string{"migrated": migrated}
	m.Must(m.Client.Status().Update(m.T.Context(), app, client.FieldOwner("manager")))
}

func (m *move) note(step string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.steps = append(m.steps, step)
}

func (m *move) wantSteps(want ...string) {
	m.T.Helper()
	m.mu.Lock()
	defer m.mu.Unlock()
	if !slices.Equal(m.steps, want) {
		m.T.Fatalf("the steps were %q; want %q", m.steps, want)
	}
}

// versioned returns a ConfigMap that has the App's version.
func versioned(name string) *configMap {
	return &configMap{Desired: func(_ *dependent.Scope, app *v1.App) (*corev1.ConfigMap, error) {
		return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string]string{"version": app.Spec.Version}}, nil
	}}
}

// versionOf returns the version in such a ConfigMap, or "" if it does not exist.
func (m *move) versionOf(name string) string {
	m.T.Helper()
	var config corev1.ConfigMap
	m.Must(client.IgnoreNotFound(m.Client.Get(m.T.Context(), client.ObjectKey{Namespace: m.Namespace, Name: name}, &config)))
	return config.Data["version"]
}

func (m *move) wantVersion(name, want string) {
	m.T.Helper()
	if got := m.versionOf(name); got != want {
		m.T.Fatalf("ConfigMap %s has the version %q; want %q", name, got, want)
	}
}
