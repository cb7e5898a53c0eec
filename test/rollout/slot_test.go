package rollout_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/workflow"
	"github.com/espalier/espalier/workflow/schedule"
)

// Each App in turn takes the only slot for a bad build, and loses it in another way.
func TestSlotIsGivenUp(t *testing.T) {
	ways := []struct {
		name   string
		do     func(f *fleet, name string)
		leaves string
	}{
		{"a-paused", func(f *fleet, name string) { f.annotate(name, "espalier.dev/paused", "true") }, "bad Unready"},
		{"b-on-hold", func(f *fleet, name string) { f.annotate(name, "espalier.dev/rollout", "hold") }, "bad Unready"},
		{"c-deleted", func(f *fleet, name string) { f.Delete(f.app(name)) }, gone},
		{"d-finalized", func(f *fleet, name string) { f.Delete(f.app(name)) }, " Unready"},
		{"e-unselected", func(f *fleet, name string) { f.label(name, "theirs", "yes") }, stuck},
		{"f-last", func(*fleet, string) {}, stuck},
	}
	f := newFleet(t, 1)
	selector, err := labels.Parse("!theirs")
	f.Must(err)
	f.options = []workflow.Option{workflow.Selector(selector)}
	f.more = func(b *builder, _ string, _ *configMap) {
		b.Add("Data", &configMap{
			When:         func(a *app) (bool, error) { return a.Name == "d-finalized", nil },
			Desired:      func(*scope, *app) (*corev1.ConfigMap, error) { return textMap("data", ""), nil },
			BeforeRemove: func(*scope, *app, *corev1.ConfigMap) error { return dependent.Wait("it is in use") },
		})
	}
	for _, way := range ways {
		f.names = append(f.names, way.name)
	}
	f.start().upgrade("bad")
	want := standings{}
	for _, way := range ways {
		want[way.name] = stuck
		f.await(inLine, want)
		way.do(f, way.name)
		want[way.name] = way.leaves
	}
	for _, name := range []string{"a-paused", "b-on-hold"} {
		f.want("the state of "+name, "", f.stateOf(harness.Read(f.Fixture, f.app(name))))
	}

	// The slots that are still stored on the deleted App and the unselected one do not count after a restart.
	f.add("g-new")
	want["g-new"] = "bad Unready Edited"
	f.await("", want)
	f.upgrade("2")
	maps.Copy(want, standings{"b-on-hold": "2 Ready", "f-last": "2 Ready", "g-new": "2 Ready"})
	f.await("", want)
	f.rotate("x")
	maps.Copy(want, standings{"b-on-hold": "2 Ready OnHold", "f-last": "2x Ready", "g-new": "2x Ready"})
	f.await("", want)
}

func (f *fleet) label(name, key, value string) {
	f.T.Helper()
	f.Must(f.Patch(f.app(name), fmt.Sprintf(`{"metadata":{"labels":{%q:%q}}}`, key, value)))
}

func TestEachShardHasItsOwnSlots(t *testing.T) {
	f := newFleet(t, 1, "east-1", "east-2", "east-3", "west-1", "west-2")
	shard := func(name string) {
		f.manage = func(o manager.Options, w *workflow.Workflow[*app]) manager.Options {
			o, err := schedule.WithShard(f.elected(o, w), schedule.Shard{Name: name}, &app{})
			f.Must(err)
			return o
		}
	}
	shard("west")
	west := f.config()
	west.Namespaces = []string{f.Namespace}
	harness.Start(t, f.Cluster, west)
	shard("east")
	f.start(func(a *app) { a.Labels = map[string]string{schedule.ShardLabel: a.Name[:4]} })

	const failing = "1bad Unready HasSlot"
	f.rotate("bad")
	f.stays(inLine, standings{"east-1": failing, "west-1": failing})
	f.label("east-1", schedule.ShardLabel, "west")
	f.stays(inLine, standings{"east-1": "1bad Unready", "east-2": failing, "west-1": failing})
	f.want("the state of the App that has moved", "", f.stateOf(harness.Read(f.Fixture, f.app("east-1"))))
	f.rotate("x")
	f.await("1x Ready", nil)
}

func TestStalledRolloutWarnsOnce(t *testing.T) {
	f := newFleet(t, 1, "a", "b")
	f.rollout.ProgressDeadline = 2 * time.Second
	f.start().upgrade("bad")
	stalled := standings{"a": "bad Unready RolloutStalled"}
	f.await(inLine, stalled)
	f.AwaitEvent(harness.Read(f.Fixture, f.app("a")), "RolloutStalled", "espalier.dev/rollout=hold")
	f.sent()

	f.AwaitPass(func() { f.label("a", "team", "x") })
	f.AssertSilent("in a later pass")
	f.AssertRestartIsSilent()
	f.set("a", "other", "x")
	f.stays(inLine, stalled)
	warnings := slices.DeleteFunc(f.Events(), func(e eventsv1.Event) bool { return e.Reason != "RolloutStalled" })
	if len(warnings) != 1 || warnings[0].Type != corev1.EventTypeWarning || warnings[0].Series != nil {
		t.Errorf("want one Warning; got %+v", warnings)
	}
}

// replace is "kubectl replace" with the manifest that made the App.
func (f *fleet) replace(name string) {
	a := f.app(name)
	f.Edit(a, func() { a.Annotations, a.Finalizers = nil, nil })
}

func TestSlotSurvivesAReplace(t *testing.T) {
	t.Parallel()
	t.Run("while an operator runs", func(t *testing.T) {
		f := newFleet(t, 1, "a", "b").start().stuck()
		f.AwaitPass(func() { f.replace("a") })
		f.keepsSlot()
	})
	t.Run("with StateInStatus while none does", func(t *testing.T) {
		f := newFleet(t, 1, "a", "b")
		f.options = []workflow.Option{workflow.StateInStatus("state")}
		f.start().stuck().Stop()
		f.replace("a")
		f.AwaitPass(f.Start)
		f.keepsSlot()
	})
}

func (f *fleet) keepsSlot() {
	f.T.Helper()
	f.stays(inLine, standings{"a": stuck})
	f.want("the slot is stored", true, f.hasSlot(harness.Read(f.Fixture, f.app("a"))))
	f.want("the writes", "patch apps/a", brief(f.sent().Writes()))
}

func TestFailedWriteOfASlot(t *testing.T) {
	t.Parallel()
	const failing = "1bad Unready HasSlot"
	for name, test := range map[string]struct {
		arrives bool
		want    standings
	}{
		"the response is lost": {true, standings{"a": failing, "b": inLine}},
		"the request is lost":  {false, standings{"a": "1 Ready SlotRefused", "b": failing}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t, 1, "a", "b").start()
			var failed atomic.Bool
			mend := f.Proxy.Intercept(func(r proxy.Request, forward func() int) error {
				if r.Verb != "patch" || r.Name != "a" || !bytes.Contains(r.Body, []byte("/rollout")) {
					return nil
				}
				if failed.Store(true); test.arrives {
					forward()
				}
				return apierrors.NewInternalError(errors.New("injected"))
			})
			release := f.Proxy.HoldWatches("apps") // so that no event tells which it was
			f.rotate("bad")
			f.stays("", test.want)
			release()
			mend()
			f.rotate("x")
			f.await("1x Ready", nil)
			peak, _ := f.peaks()
			f.want("the peaks", peaks{Down: 1, Slots: 1}, peak)
			f.want("a write has failed", true, failed.Load())
		})
	}
}

func TestRolloutThroughAKillAfterEachWrite(t *testing.T) {
	f := newFleet(t, 1, "a", "b").start()
	kills := f.awaitThroughKills("the rollout", func() { f.rotate("x") }, f.stands("1x Ready", nil))
	t.Logf("%d kills", kills)
	peak, changed := f.peaks()
	f.want("the peaks", peaks{Down: 1, Slots: 1}, peak)
	f.want("the order", []string{"a", "b"}, changed)
	for _, name := range f.names {
		f.Await("no slot is left on "+name, func(context.Context) error {
			return differ(false, f.hasSlot(harness.Read(f.Fixture, f.app(name))))
		})
	}
}
