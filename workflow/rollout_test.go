package workflow_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/faults/bucket"
	"github.com/espalier/espalier/workflow"
	"github.com/espalier/espalier/workflow/workflowtest"
)

var oneSlot = workflow.Rollout(workflow.RolloutOptions[*testApp]{AtOnce: 1})

// built is an operator whose build is a text that its dependents can use.
type built struct {
	poolKit
	build string
}

func rolling(t *testing.T, declare func(*built, *workflow.Builder[*testApp]), given ...client.Object) *built {
	t.Helper()
	k, b := &built{build: "1"}, workflow.New[*testApp]("test")
	declare(k, b)
	k.poolKit = kitWith(t, "")(b.Build())
	for _, obj := range given {
		obj.SetNamespace("default")
		k.must(k.Client.Create(t.Context(), obj))
	}
	k.Restart(oneSlot)
	k.Converge()
	return k
}

func (k *built) upgrade(build string) *built {
	k.build = build
	k.Restart()
	return k
}

func (k *built) object(name string) *configMapObject {
	return &configMapObject{Ready: unlessBad, Desired: func(_ *dependent.Scope, app *testApp) (*corev1.ConfigMap, error) {
		return textMap(name, k.build+app.Spec.Values[name]), nil
	}}
}

// takeTheSlot gives the only slot to another App, until free is called.
func (k *built) takeTheSlot() (free func()) {
	other := &testApp{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "other"}}
	k.must(k.Client.Create(k.t.Context(), other))
	other.Annotations = map[string]string{
		"state.espalier.dev/test": fmt.Sprintf(`{"primary":"default/other","dependents":{"/rollout":{"uid":%q}}}`, other.UID),
	}
	k.must(k.Client.Update(k.t.Context(), other))
	return func() { k.must(k.Client.Delete(k.t.Context(), other)) }
}

func (k *built) annotate(key, value string) *built {
	k.Edit(func(app *testApp) { metav1.SetMetaDataAnnotation(&app.ObjectMeta, key, value) })
	return k
}

// stands checks the reason of the rollout's condition, and whether the App is Ready.
func (k *built) stands(want string) {
	k.t.Helper()
	conditions := k.Primary().Status.Conditions
	got := map[bool]string{true: "Ready", false: "not Ready"}[meta.IsStatusConditionTrue(conditions, "Ready")]
	if c := meta.FindStatusCondition(conditions, "RolloutPending"); c != nil {
		got += ", " + c.Reason
	}
	if got != want {
		k.t.Errorf("the App is %s, want %s: %v", got, want, conditions)
	}
}

func TestSlotIsKeptUntilALaterPassFindsAllReady(t *testing.T) {
	k := rolling(t, func(k *built, b *workflow.Builder[*testApp]) { b.Add("Web", k.object("web")) })
	wantEqual(t, "the state at rest", k.state(), "")

	k.upgrade("bad").writes("update web")
	k.stands("not Ready, HasSlot")
	wantIn(t, k.state(), `"/rollout"`)
	k.Advance(10 * time.Minute)
	k.restart().writes("")
	k.stands("not Ready, RolloutStalled")

	k.upgrade("2").writes("update web")
	k.stands("Ready, HasSlot")
	k.writes("")
	k.stands("Ready")
	wantEqual(t, "the state at rest", k.state(), "")
}

func TestEveryKindWaitsForASlot(t *testing.T) {
	var buckets bucket.Service
	plain := &outside{things: map[string]string{}, name: func(*testApp) string { return "plain" }}
	k := rolling(t, func(k *built, b *workflow.Builder[*testApp]) {
		b.Add("Object", k.object("object"))
		gone := k.object("gone")
		gone.When = func(*testApp) (bool, error) { return k.build == "1", nil }
		b.Add("Gone", gone)
		b.Add("GoneFirst", k.object("gone-first")).DependsOn(gone)
		b.Add("Set", &dependent.Set[*testApp, *corev1.ConfigMap]{Desired: func(*dependent.Scope, *testApp) ([]*corev1.ConfigMap, error) {
			return []*corev1.ConfigMap{textMap("set-"+k.build, "")}, nil
		}})
		b.Add("Patch", &dependent.Patch[*testApp, *corev1.Secret]{Desired: func(*dependent.Scope, *testApp) ([]runtime.ApplyConfiguration, error) {
			return []runtime.ApplyConfiguration{corev1ac.Secret("theirs", "").WithLabels(map[string]string{"build": k.build})}, nil
		}})
		external := buckets.External()
		external.When, external.ID = nil, func(*dependent.Scope, *testApp) (string, error) { return "id", nil }
		external.Desired = func(*dependent.Scope, *testApp) (string, error) { return k.build, nil }
		b.Add("External", &external)
		b.Add("Task", &dependent.Task[*testApp]{
			Key: func(*dependent.Scope, *testApp) (string, error) { return k.build, nil },
			Run: func(*dependent.Scope, *testApp, string) error { return nil },
		})
		plain.want = func(*dependent.Scope) string { return k.build }
		b.Add("Plain", plain)
		immediate := k.object("immediate")
		immediate.Immediate = true
		b.Add("Immediate", immediate)
	}, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "theirs"}})

	free, state := k.takeTheSlot(), k.state()
	p := k.upgrade("2").Pass().WantWrites("create ConfigMap set-2", "update ConfigMap immediate")
	p.WantState(workflow.Held, "Object", "Gone", "GoneFirst", "Set", "Patch", "External", "Task", "Plain")
	for range 2 {
		k.stands("Ready, WaitingForSlot")
		k.writes("")
		k.restart().writes("")
	}
	wantEqual(t, "the state", k.state(), state)
	wantEqual(t, "the plain thing", plain.things["plain"], "1")

	free()
	k.Converge().WantWrites("update ConfigMap object", "delete ConfigMap gone-first", "delete ConfigMap gone", "delete ConfigMap set-1",
		"update Secret theirs", "update External id", "run Task 2")
	wantEqual(t, "the plain thing", plain.things["plain"], "2")
	k.stands("Ready")
}

func TestNothingChangesBeforeATaskThatWaits(t *testing.T) {
	k := rolling(t, func(k *built, b *workflow.Builder[*testApp]) {
		task := &dependent.Task[*testApp]{
			Key: func(*dependent.Scope, *testApp) (string, error) { return k.build, nil },
			Run: func(*dependent.Scope, *testApp, string) error { return nil },
		}
		web, added, last := k.object("web"), k.object("added"), k.object("last")
		web.Immediate, added.When = true, func(*testApp) (bool, error) { return k.build != "1", nil }
		b.Add("Migrate", task)
		b.Add("Web", web).DependsOn(task)
		b.Add("Added", added).DependsOn(web)
		b.Add("Last", last).DependsOn(added)
	})
	free := k.takeTheSlot()
	p := k.upgrade("2").writes("").WantState(workflow.Held, "Migrate", "Web", "Added", "Last")
	wantEqual(t, "the reason", p.Of("Web").Reason, "its change waits for that of Migrate")
	k.stands("Ready, WaitingForSlot")
	free()
	k.writes("update web, create added, create last, run Migrate 2")
}

func TestWhatNeedsNoSlot(t *testing.T) {
	start := func(t *testing.T) *built {
		k := rolling(t, func(k *built, b *workflow.Builder[*testApp]) {
			first, second := k.object("first"), k.object("second")
			first.Ready = func(s *dependent.Scope, app *testApp, c *corev1.ConfigMap) error {
				if c.Labels["starting"] != "" {
					return dependent.Wait("it is starting")
				}
				return nil
			}
			second.BeforeRemove = func(*dependent.Scope, *testApp, *corev1.ConfigMap) error { return nil }
			b.Add("First", first)
			b.Add("Second", second).DependsOn(first)
		})
		k.takeTheSlot()
		k.upgrade("2").writes("")
		return k
	}
	starting := func(k *built, is string) {
		var c corev1.ConfigMap
		k.Get("first", &c)
		c.Labels["starting"] = is
		k.must(k.Client.Update(k.t.Context(), &c))
	}
	t.Run("an edit, until it has been applied in full", func(t *testing.T) {
		k := start(t)
		starting(k, "yes")
		k.set("first", "x").writes("update first")
		k.stands("not Ready, Edited")
		starting(k, "")
		k.restart().writes("update second")
		k.stands("Ready")
		k.upgrade("3").writes("")
	})
	t.Run("an edit during a pause", func(t *testing.T) {
		k := start(t).annotate("espalier.dev/paused", "true")
		k.set("first", "x").writes("")
		k.annotate("espalier.dev/paused", "false").writes("update first, update second")
	})
	t.Run("but not a label", func(t *testing.T) {
		k := start(t)
		k.Edit(func(app *testApp) { app.Labels = map[string]string{"team": "a"} })
		k.writes("")
	})
	t.Run("a change to what is unready", func(t *testing.T) {
		k := start(t)
		starting(k, "yes")
		k.writes("update first")
		starting(k, "")
		k.writes("")
		k.stands("Ready, WaitingForSlot")
	})
	t.Run("a missing object", func(t *testing.T) {
		k := start(t)
		second := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "second"}}
		k.must(k.Client.Delete(t.Context(), second))
		k.writes("create second")
		k.Get("second", second)
		wantEqual(t, "its text", second.Data["text"], "2")
	})
	t.Run("a deletion", func(t *testing.T) {
		k := start(t)
		k.Delete()
		k.writes("delete second, delete first")
	})
	t.Run("what an administrator allows", func(t *testing.T) {
		k := start(t).annotate("espalier.dev/rollout", "allow")
		k.writes("update first, update second")
		k.stands("Ready")
	})
}

func TestSlotIsGivenUp(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*testApp)
		stands string
	}{
		"on a pause": {func(app *testApp) { app.Annotations["espalier.dev/paused"] = "true" }, "not Ready"},
		"on request": {func(app *testApp) { app.Annotations["espalier.dev/rollout"] = "hold" }, "not Ready"},
		"on a move":  {func(app *testApp) { app.Labels = map[string]string{"espalier.dev/shard": "b"} }, "not Ready"},
	} {
		t.Run(name, func(t *testing.T) {
			k := rolling(t, func(k *built, b *workflow.Builder[*testApp]) { b.Add("Web", k.object("web")) })
			k.upgrade("bad").writes("update web")
			k.Edit(test.change)
			k.writes("")
			k.stands(test.stands)
			wantEqual(t, "the state", k.state(), "")
		})
	}
}

func TestFailingPrimaryKeepsItsSlot(t *testing.T) {
	k := rolling(t, func(k *built, b *workflow.Builder[*testApp]) { b.Add("Web", k.object("web")) })
	k.upgrade("2").Fail("update ConfigMap web", errors.New("refused"))
	k.writes("").WantState(workflow.Failed, "Web")
	k.stands("not Ready, RolloutStalled")
}

func TestItemsOfAPrimaryInLineStayAsTheyAre(t *testing.T) {
	k := rolling(t, func(k *built, b *workflow.Builder[*testApp]) {
		p := &pools{}
		p.declare(1)
		p.Items = func(*testApp) ([]pool, error) {
			return []pool{{"a", k.build}, {"b", k.build}, {"c" + k.build[:1], ""}}, nil
		}
		b.Add("Last", k.object("last")).DependsOn(p.addTo(b).All())
	})
	free := k.takeTheSlot()
	k.upgrade("2").writes("create c2-config, create c2")
	k.stands("Ready, WaitingForSlot")
	free()
	k.upgrade("2bad").writes("update a-config, update a")
	k.upgrade("2").writes("update a-config, update a, update b-config, update b, update last, delete c1, delete c1-config")
}

func TestPlanSaysWhetherASlotIsNeeded(t *testing.T) {
	var w *workflow.Workflow[*testApp]
	k := rolling(t, func(k *built, b *workflow.Builder[*testApp]) {
		b.Add("Web", k.object("web"))
		w, _ = b.Build()
	})
	needs := func() bool {
		result, err := w.Plan(t.Context(), k.Client, k.Primary())
		k.must(err)
		return result.NeedsSlot
	}
	wantEqual(t, "at rest", needs(), false)
	k.build = "2"
	wantEqual(t, "with a new build", needs(), true)

	k.takeTheSlot()
	k.restart().writes("")
	explanation, err := w.Explain(t.Context(), k.Client, k.Primary())
	k.must(err)
	wantEqual(t, "the explanation", fmt.Sprint(explanation.Ready, " ", strings.Join(explanation.Notes, " ")),
		"true Changes wait for a slot in the rollout. The slots are with default/other.")

	k.set("web", "x")
	wantEqual(t, "with an edit", needs(), false)
}

func TestRolloutIsCheckedAtSetup(t *testing.T) {
	c := workflowtest.NewFakeClient(smallScheme())
	w, err := sideBySide(endingWith(nil))()
	wantEqual(t, "the error", err, nil)
	_, err = w.ForClient(c, workflow.Rollout(workflow.RolloutOptions[*testApp]{}))
	wantIn(t, fmt.Sprint(err), "needs an AtOnce of at least 1")
	_, err = w.ForClient(c, workflow.Rollout(workflow.RolloutOptions[*corev1.Secret]{AtOnce: 1}))
	wantIn(t, fmt.Sprint(err), "its Rollout is not for a primary of type")

	secrets, err := workflow.New[*corev1.Secret]("test").Build()
	wantEqual(t, "the error", err, nil)
	_, err = secrets.ForClient(c, workflow.Rollout(workflow.RolloutOptions[*corev1.Secret]{AtOnce: 1}))
	wantIn(t, fmt.Sprint(err), "tells an edit by status.conditions")
}

func TestExternalTellsARepairFromAChangeByWhatIsDesired(t *testing.T) {
	var buckets bucket.Service
	k := rolling(t, func(k *built, b *workflow.Builder[*testApp]) {
		e := bucketFor(&buckets, func(*dependent.Scope) string { return "id" }, func(*dependent.Scope) string { return k.build })
		e.Volatile, e.Poll = true, time.Second
		b.Add("Bucket", e)
	})
	k.takeTheSlot()
	buckets.Edit(func(all map[string]bucket.Bucket) { all["id"] = bucket.Bucket{Value: "theirs", Mark: all["id"].Mark} })
	buckets.Intercept = func(verb, _ string, do func()) error {
		if verb == "update" {
			return errors.New("try later")
		}
		do()
		return nil
	}
	k.writes("").WantState(workflow.Failed, "Bucket")
	buckets.Intercept = nil
	k.writes("update Bucket id")

	k.build = "2" // with no restart
	k.writes("").WantState(workflow.Held, "Bucket")
}

func TestObjectThatIsReplacedInLineKeepsItsMarks(t *testing.T) {
	k := rolling(t, func(k *built, b *workflow.Builder[*testApp]) { b.Add("Web", k.object("web")) })
	free := k.takeTheSlot()
	k.upgrade("2").writes("")
	var web corev1.ConfigMap
	k.Get("web", &web)
	web.Labels, web.Annotations, web.OwnerReferences = nil, nil, nil
	k.must(k.Client.Update(t.Context(), &web))
	k.writes("update web")
	k.Get("web", &web)
	wantEqual(t, "its text", web.Data["text"], "1")
	free()
	k.restart().writes("update web")
}

func TestBuildWithoutARolloutDropsTheSlot(t *testing.T) {
	k := rolling(t, func(k *built, b *workflow.Builder[*testApp]) { b.Add("Web", k.object("web")) })
	k.upgrade("bad").writes("update web")
	k.Restart(workflow.ReapplyEvery(time.Hour))
	k.writes("")
	k.stands("not Ready")
	wantEqual(t, "the state", k.state(), "")
}

func TestPrimaryThatCannotStoreASlotSaysSo(t *testing.T) {
	k := rolling(t, func(k *built, b *workflow.Builder[*testApp]) { b.Add("Web", k.object("web")) })
	k.Restart(workflow.Rollout(workflow.RolloutOptions[*testApp]{AtOnce: 1, Rank: func(*testApp) int { panic("a bug") }}))
	k.annotate("state.espalier.dev/test", "{damaged").upgrade("2").writes("")
	k.stands("Ready, SlotRefused")
	k.annotate("state.espalier.dev/test", "{}").writes("update web")
}
