package faults_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
)

// troubled has a ConfigMap that the App's values can block, fail or hold.
type troubled struct {
	Check  dependent.Value[*App, bool]
	Config workload.Object[*corev1.ConfigMap] `dependsOn:"Check"`
}

func newTroubled() *troubled {
	g := &troubled{Check: precondition(), Config: versioned("config")}
	g.Config.Hold = whenSet("held")
	g.Config.Desired = func(s *dependent.Scope, a *App) (*corev1.ConfigMap, error) {
		if a.Spec.Values["failed"] != "" {
			return nil, reconcile.TerminalError(errors.New("not now"))
		}
		return versioned("config").Desired(s, a)
	}
	return g
}

// inEachTrouble runs a test with an App whose ConfigMap exists, and gets no turn to be written.
func inEachTrouble(t *testing.T, test func(*testing.T, *fixture)) {
	t.Helper()
	t.Parallel()
	for _, trouble := range []string{"blocked", "failed", "held"} {
		t.Run(trouble, func(t *testing.T) {
			f := newFixture(t)
			f.converge(newTroubled())
			f.Stop()
			f.setValue(trouble, "yes")
			test(t, f)
		})
	}
}

func TestFault47NewRetainDoesNotWaitForItsTurn(t *testing.T) {
	inEachTrouble(t, func(t *testing.T, f *fixture) {
		assertKept := f.keep(f.configMap("a-config"))
		g := newTroubled()
		g.Config.Retain = always
		f.deploy(f.buildStruct(g))
		f.assertStaysSilent()
		f.Delete(f.app)
		f.await("the App is gone", f.isGone)
		assertKept("after the App's deletion")
	})
}

func TestFault47NewRetainIsRecordedOutOfTurn(t *testing.T) {
	inEachTrouble(t, func(t *testing.T, f *fixture) {
		assertKept := f.keep(f.configMap("a-config"))
		g := newTroubled()
		g.Config.Retain = always
		f.deploy(f.buildStruct(g))
		f.deploy(f.build(dependents{"Other": new(versioned("other"))}))
		f.awaitReady()
		assertKept("under a build that lacks the dependent")
	})
}

func TestFault47NewOrderOfRemovalDoesNotWaitForItsTurn(t *testing.T) {
	t.Parallel()
	for name, release := range map[string]func(*fixture) *workflow.Workflow[*App]{
		"BeforeRemove": func(f *fixture) *workflow.Workflow[*App] {
			g := newTroubled()
			g.Config.BeforeRemove = func(*dependent.Scope, *App, *corev1.ConfigMap) error { return nil }
			return f.buildStruct(g)
		},
		"OrderedDeletion": func(f *fixture) *workflow.Workflow[*App] {
			return f.buildStruct(newTroubled(), workflow.OrderedDeletion())
		},
	} {
		t.Run(name, func(t *testing.T) {
			inEachTrouble(t, func(t *testing.T, f *fixture) {
				f.deploy(release(f))
				if owners := read(f, f.configMap("a-config")).OwnerReferences; len(owners) > 0 {
					t.Fatal("the ConfigMap still has its owner reference, so the garbage collector would take it")
				}
				f.Delete(f.app)
				f.await("the App is gone", f.isGone)
				if len(f.Proxy.Requests().Where(isDelete).For("configmaps")) == 0 {
					t.Error("the ConfigMap is leaked")
				}
			})
		})
	}
}

// irreplaceable gives a dependent whose object cannot be made again, and that object.
type irreplaceable func(f *fixture, suffix string) (dependent.Dependent[*App], client.Object)

var irreplaceables = map[string]irreplaceable{
	"create-once Secret": func(f *fixture, suffix string) (dependent.Dependent[*App], client.Object) {
		return &workload.Object[*corev1.Secret]{
			CreateOnce: true,
			Desired:    func(*dependent.Scope, *App) (*corev1.Secret, error) { return f.secret("a-" + suffix), nil },
		}, f.secret("a-" + suffix)
	},
	"claim": func(f *fixture, suffix string) (dependent.Dependent[*App], client.Object) {
		return new(f.volume("a-" + suffix)), f.claim("a-" + suffix)
	},
	"Namespace": func(f *fixture, suffix string) (dependent.Dependent[*App], client.Object) {
		namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: f.Namespace + "-" + suffix}}
		return &workload.Object[*corev1.Namespace]{
			Retain:  never,
			Desired: func(*dependent.Scope, *App) (*corev1.Namespace, error) { return namespace.DeepCopy(), nil },
		}, namespace.DeepCopy()
	},
	"CRD": func(f *fixture, suffix string) (dependent.Dependent[*App], client.Object) {
		return new(definition[*App](f.widgetKind(suffix))), workload.CRD(f.widgetKind(suffix))
	},
}

// rollback is a newer build with a dependent named Data, and an older one without.
type rollback struct {
	*fixture
	declare    irreplaceable
	data       client.Object
	assertKept func(when string)
}

// inEachRollback runs a test for each irreplaceable kind, just after the older build has replaced the newer.
func inEachRollback(t *testing.T, test func(*testing.T, rollback)) {
	t.Helper()
	t.Parallel()
	for name, declare := range irreplaceables {
		t.Run(name, func(t *testing.T) {
			r := rollback{fixture: newFixture(t), declare: declare}
			_, r.data = declare(r.fixture, "data")
			r.install(r.newer())
			r.assertKept = r.keep(r.data)
			r.deploy(r.older())
			r.assertKept("after the rollback")
			test(t, r)
		})
	}
}

func (r rollback) newer() *workflow.Workflow[*App] {
	known, _ := r.declare(r.fixture, "known")
	data, _ := r.declare(r.fixture, "data")
	return r.build(dependents{"Known": known, "Data": data})
}

// older has another dependent of the same kind, which keeps that kind watched.
func (r rollback) older(options ...workflow.Option) *workflow.Workflow[*App] {
	known, _ := r.declare(r.fixture, "known")
	return r.build(dependents{"Known": known}, options...)
}

func (f *fixture) awaitNothingLeftBehind() {
	f.T.Helper()
	f.await("the App is Ready, with nothing left behind", func(ctx context.Context) error {
		if left := f.condition("LeftBehind"); left != nil && left.Status == metav1.ConditionTrue {
			return fmt.Errorf("it has %+v", left)
		}
		return f.isReady(ctx)
	})
}

func TestFault48RollbackKeepsWhatCannotBeMadeAgain(t *testing.T) {
	inEachRollback(t, func(t *testing.T, r rollback) {
		r.awaitReady()
		if left := r.condition("LeftBehind"); left == nil || left.Status != metav1.ConditionTrue {
			t.Fatalf("the LeftBehind condition is %+v", left)
		}
		warnings := r.awaitEvents("LeftBehind")
		if w := warnings[0]; len(warnings) != 1 || w.Series != nil || w.Type != corev1.EventTypeWarning || !strings.Contains(w.Note, r.data.GetName()) {
			t.Errorf("want one warning that names %s, got %+v", r.data.GetName(), warnings)
		}

		r.Restart()
		r.Settle()
		r.assertNone("a write or an Event after a restart", func(r proxy.Request) bool { return r.IsWrite() || r.Class == proxy.Event })

		r.deploy(r.newer())
		r.awaitNothingLeftBehind()
		r.assertKept("under the newer build again")
	})
}

func TestFault48RetiredKindIsPruned(t *testing.T) {
	inEachRollback(t, func(t *testing.T, r rollback) {
		_, known := r.declare(r.fixture, "known")
		assertKept := r.keep(known)
		_, kind := r.declare(r.fixture, "any")
		r.deploy(r.older(workflow.Retired(kind)))
		r.awaitDeleted(r.data)
		assertKept("after the pruning")
	})
}

func TestFault48LeftBehindGoesWithThePrimary(t *testing.T) {
	inEachRollback(t, func(t *testing.T, r rollback) {
		r.Delete(r.app)
		r.awaitDeleted(r.data)
	})
}

func TestFault49UnknownExternalIsNamed(t *testing.T) {
	f := newFixture(t)
	f.install(f.build(dependents{"Config": new(versioned("config")), "Bucket": new(f.buckets.External())}))
	f.deploy(f.build(dependents{"Config": new(versioned("config"))}))
	f.Delete(f.app)
	f.await("the App is gone", f.isGone)
	f.Settle()
	if !slices.ContainsFunc(f.Logs(), func(line string) bool { return containsAll(line, "Bucket", "a/east") }) {
		t.Fatal("no log line names the dependent and its ID")
	}
	f.await("a warning names the dependent and its ID", func(context.Context) error {
		warnings := f.awaitEvents("LeftBehind")
		if !slices.ContainsFunc(warnings, func(e eventsv1.Event) bool {
			return e.Type == corev1.EventTypeWarning && containsAll(e.Note, "Bucket", "a/east")
		}) {
			return fmt.Errorf("there are only %+v", warnings)
		}
		return nil
	})
}

func TestFault48RollbackKeepsACreateOnceObjectThatIsNotOnRecord(t *testing.T) {
	t.Parallel()
	for _, cause := range []string{"it has not been ready", "the state was wiped between the builds"} {
		t.Run(cause, func(t *testing.T) {
			f := newFixture(t)
			known, _ := irreplaceables["create-once Secret"](f, "known")
			password := generatedPassword()
			if cause == "it has not been ready" {
				password.Ready = func(*dependent.Scope, *App, *corev1.Secret) error { return dependent.Wait("not in use yet") }
			}
			f.run(f.build(dependents{"Known": known, "Password": &password}))
			f.Create(f.app)
			f.await("the Secret exists", func(ctx context.Context) error {
				return f.Client.Get(ctx, client.ObjectKeyFromObject(f.secret("a-password")), &corev1.Secret{})
			})
			f.awaitStatus()
			assertKept := f.keep(f.secret("a-password"))
			if f.Stop(); password.Ready == nil {
				f.wipe()
			}
			f.deploy(f.build(dependents{"Known": known}))
			assertKept("after the rollback")
		})
	}
}
