//go:build monitoring

package monitoring_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
	"github.com/espalier/espalier/workflow/schedule"
)

type (
	App   = workload.App
	Scope = dependent.Scope
)

var shared = harness.Share(harness.AppCluster())

func TestMain(m *testing.M) { os.Exit(harness.Main(m, shared)) }

func TestAlertsAndDashboard(t *testing.T) {
	program(t, "prometheus")
	// The managers of one process share their metrics, so this one serves those of all the workflows.
	address := freeAddress(t)
	harness.New(t, shared.Get(t)).StartOperator(harness.Config{
		Options: func(o manager.Options) manager.Options { o.Metrics.BindAddress = address; return o },
		Setup:   func(manager.Manager) error { return nil },
	})
	p := startPrometheus(t, address)

	t.Run("alerts", func(t *testing.T) {
		for name, scenario := range map[string]func(*scene){"stuck": stuck, "refused": refused, "fight": fight, "rollout": rollout, "queue": queue} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				scenario(&scene{Fixture: harness.New(t, shared.Get(t)), prometheus: p, workflow: name})
			})
		}
	})
	t.Run("dashboard", func(t *testing.T) { checkDashboard(t, p) })
}

// stuck has first a fleet in which some primary is always waiting, and then one primary that waits for good.
func stuck(s *scene) {
	s.run(&dependent.Value[*App, bool]{Compute: func(scope *Scope, app *App) (bool, error) {
		if app.Spec.Version == "never" || time.Since(app.CreationTimestamp.Time) < 5*minute {
			return false, dependent.Wait("it is starting")
		}
		return true, nil
	}})
	stop := s.repeat(minute, s.createApp)
	s.await(s.T, `count_over_time(espalier_dependents{workflow="stuck", state="Waiting"}[25s]) > 35
		and min_over_time(espalier_dependents{workflow="stuck", state="Waiting"}[20s]) > 0`, true)
	stop()
	s.wantNoAlertBut()

	app := &App{ObjectMeta: s.Meta("stuck"), Spec: workload.AppSpec{Version: "never"}}
	s.Create(app)
	s.firesUntil("EspalierPrimaryStuck", func() { s.Edit(app, func() { app.Spec.Version = "" }) })
	s.wantNoAlertBut("EspalierPrimaryStuck")
}

// refused has a primary whose dependent is ready, but whose status cannot be written.
func refused(s *scene) {
	s.run(configMap(func() string { return "1" }))
	lift := s.Proxy.Intercept(func(r proxy.Request, _ func() int) error {
		if r.IsWrite() && r.Resource == "apps" {
			return apierrors.NewBadRequest("refused")
		}
		return nil
	})
	s.Must(s.createApp())
	s.firesUntil("EspalierPrimaryStuck", lift)
	s.wantNoAlertBut("EspalierPrimaryStuck")
}

// fight has first someone who edits an object now and then, and then a controller that insists.
func fight(s *scene) {
	s.run(configMap(func() string { return "ours" }))
	app := &App{ObjectMeta: s.Meta("app")}
	s.Create(app)
	s.AwaitReady(app)
	edit := func() error {
		return s.Patch(&corev1.ConfigMap{ObjectMeta: s.Meta("app")}, `{"data":{"text":"theirs"}}`)
	}
	for repairs := 1; repairs <= 2; repairs++ {
		s.Must(edit())
		s.await(s.T, fmt.Sprint(`espalier_drift_repaired_total{workflow="fight"} == `, repairs), true)
	}
	s.await(s.T, s.alerts("EspalierFight", "pending"), true)
	s.await(s.T, s.alerts("EspalierFight", "pending"), false)
	s.wantNoAlertBut()

	stop := s.repeat(minute/5, edit)
	s.AwaitEvent(app, "Contested", "backing off")
	s.firesUntil("EspalierFight", stop)
	s.wantNoAlertBut("EspalierFight", "EspalierPrimaryStuck") // it is unready while it backs off
}

// rollout has first a good build that takes its time, and then a bad one.
func rollout(s *scene) {
	var build string // written only while the operator is stopped
	var starts sync.Map
	object := configMap(func() string { return build })
	object.Ready = func(scope *Scope, app *App, live *corev1.ConfigMap) error {
		switch began, _ := starts.LoadOrStore(app.Name+live.Data["text"], time.Now()); {
		case live.Data["text"] == "bad":
			return errors.New("it has crashed")
		case live.Data["text"] == "good" && time.Since(began.(time.Time)) < 3*minute:
			scope.RecheckAfter(minute / 2)
			return dependent.Wait("it is starting")
		}
		return nil
	}
	s.run(object, workflow.Rollout(workflow.RolloutOptions[*App]{AtOnce: 1}))
	for i := range 3 {
		app := &App{ObjectMeta: s.Meta(fmt.Sprint("app-", i))}
		s.Create(app)
		s.AwaitReady(app)
	}
	deploy := func(next string) {
		s.Stop()
		build = next
		s.Start()
	}
	deploy("good")
	const moving = `sum(espalier_rollout_primaries{workflow="rollout", reason=~"HasSlot|WaitingForSlot"}) > 0`
	s.await(s.T, moving, true)
	s.await(s.T, moving, false)
	s.wantNoAlertBut()

	deploy("bad")
	s.firesUntil("EspalierRolloutStalled", func() { deploy("good") })
	s.wantNoAlertBut("EspalierRolloutStalled", "EspalierPrimaryStuck") // if the machine is slow
}

// queue has first a backlog that outlasts the alert's wait but drains, and then more primaries than it can serve.
func queue(s *scene) {
	var slow atomic.Bool
	slow.Store(true)
	s.run(&dependent.Value[*App, bool]{Compute: func(*Scope, *App) (bool, error) {
		if slow.Load() {
			time.Sleep(minute / 4)
		}
		return true, nil
	}}, workflow.Schedule(schedule.Options[*App]{MinConcurrency: 1, MaxConcurrency: 1}))
	const depth = `workqueue_depth{controller="queue"}`
	s.await(s.T, depth+" offset 5s", true)
	for range 70 {
		s.Must(s.createApp())
	}
	s.await(s.T, "min_over_time("+depth+"[11s]) > 10", true)
	s.await(s.T, depth+" == 0", true)
	s.wantNoAlertBut()

	stop := s.repeat(minute/10, s.createApp)
	s.firesUntil("EspalierQueueGrowing", func() { stop(); slow.Store(false) })
	s.wantNoAlertBut("EspalierQueueGrowing")
}

// scene is one workflow, in a namespace of its own.
type scene struct {
	*harness.Fixture
	*prometheus
	workflow string
}

// run starts a workflow of one dependent. Its backoff is shortened as the rules are.
func (s *scene) run(only dependent.Dependent[*App], options ...workflow.SetupOption) {
	b := workflow.New[*App](s.workflow)
	b.Add("Only", only)
	w, err := b.Build()
	s.Must(err)
	backoff := workflow.Schedule(schedule.Options[*App]{Backoff: schedule.Backoff{First: minute / 60, Max: minute / 2}})
	s.StartOperator(harness.Config{Setup: func(mgr manager.Manager) error {
		return w.SetupWithManager(mgr, append([]workflow.SetupOption{backoff}, options...)...)
	}})
}

func configMap(text func() string) *dependent.Object[*App, *corev1.ConfigMap] {
	return &dependent.Object[*App, *corev1.ConfigMap]{Desired: func(_ *Scope, app *App) (*corev1.ConfigMap, error) {
		return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: app.Name}, Data: map[string]string{"text": text()}}, nil
	}}
}

func (s *scene) createApp() error {
	return s.Client.Create(s.T.Context(), &App{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, GenerateName: "app-"}})
}

// repeat calls do again and again, until it is stopped.
func (s *scene) repeat(every time.Duration, do func() error) (stop func()) {
	ctx, cancel := context.WithCancel(s.T.Context())
	var running sync.WaitGroup
	running.Go(func() {
		for ticks := time.Tick(every); ctx.Err() == nil; <-ticks {
			if err := do(); err != nil && ctx.Err() == nil {
				s.T.Error(err)
			}
		}
	})
	stop = func() { cancel(); running.Wait() }
	s.T.Cleanup(stop)
	return stop
}

// alerts is the query for the workflow's alerts of the names that match.
func (s *scene) alerts(names, state string) string {
	return fmt.Sprintf(`ALERTS{alertname=~%q, alertstate=%q, workflow=%q} or ALERTS{alertname=~%[1]q, alertstate=%[2]q, controller=%[3]q}`, names, state, s.workflow)
}

// firesUntil waits for the alert, cures its fault, and waits until no alert is left.
func (s *scene) firesUntil(alert string, cure func()) {
	s.T.Helper()
	began := time.Now()
	s.await(s.T, s.alerts(alert, "firing"), true)
	fired := time.Now()
	cure()
	s.await(s.T, s.alerts(".+", "firing"), false)
	s.T.Logf("%s fired after %.1f s, and ended %.1f s after its cure", alert, fired.Sub(began).Seconds(), time.Since(fired).Seconds())
}

// wantNoAlertBut fails the test if any other has ever fired for the workflow.
func (s *scene) wantNoAlertBut(allowed ...string) {
	s.T.Helper()
	for _, alert := range s.history(s.T, s.alerts(".+", "firing")) {
		if !slices.Contains(allowed, alert.Metric["alertname"]) {
			s.T.Errorf("%v has fired", alert.Metric)
		}
	}
}
