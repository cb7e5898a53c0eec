package rollout_test

import (
	"context"
	"flag"
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/test/workload"
)

var primariesFlag = flag.Int("primaries", 12, "how many primaries the large fleet has")

// standby is a replica that does not lead, and whose cache hears nothing more of the Apps until hear is called.
type standby struct {
	*harness.Operator
	hear func()
}

// deafStandby returns once that has all the Apps, as they are now.
func (f *fleet) deafStandby() standby {
	f.T.Helper()
	config := f.config()
	setUp, cache := config.Setup, client.Reader(nil)
	config.Namespaces, config.Setup = []string{f.Namespace}, func(mgr manager.Manager) error {
		cache = mgr.GetCache()
		return setUp(mgr)
	}
	o := harness.Start(f.T, f.Cluster, config)
	versions := func(ctx context.Context, from client.Reader) map[string]string {
		var list workload.AppList
		_ = from.List(ctx, &list, client.InNamespace(f.Namespace)) // a cache may not have started
		found := map[string]string{}
		for _, a := range list.Items {
			found[a.Name] = a.ResourceVersion
		}
		return found
	}
	f.Await("the standby's cache", func(ctx context.Context) error { return differ(versions(ctx, f.Client), versions(ctx, cache)) })
	return standby{o, o.Proxy.HoldWatches("apps")}
}

// handOver stops the leader, and returns when the standby has run a pass.
func (f *fleet) handOver(to standby) {
	f.T.Helper()
	to.AwaitPass(f.Stop)
	f.Operator, f.Proxy = to.Operator, to.Proxy
}

func TestBadBuildChangesTwoOfAFleet(t *testing.T) {
	names := make([]string, *primariesFlag)
	for i := range names {
		names[i] = fmt.Sprintf("app-%03d", i)
	}
	f := newFleet(t, 2, names...)
	f.manage = f.elected
	f.start()
	first, second, edited := names[0], names[1], names[5]

	f.upgrade("bad")
	two := standings{first: stuck, second: stuck}
	f.stays(inLine, two)
	sent := f.sent()
	t.Logf("the bad build took %d requests for %d primaries", len(sent), len(names))
	f.want("the requests for servers", 2, len(sent.For("configmaps")))
	for _, name := range names[2:] {
		f.want("the requests for "+name, "update apps/status/"+name, brief(sent.Where(func(r proxy.Request) bool { return r.Name == name })))
	}
	waiting := harness.Read(f.Fixture, f.app(edited))
	f.want("RolloutPending", true, meta.IsStatusConditionTrue(waiting.Status.Conditions, "RolloutPending"))
	explanation, err := f.current().Explain(t.Context(), f.Client, waiting)
	f.Must(err)
	f.want("the explanation", fmt.Sprintf("true Changes wait for a slot in the rollout. The slots are with %s/%s, %[1]s/%[3]s.", f.Namespace, first, second),
		fmt.Sprint(explanation.Ready, " ", strings.Join(explanation.Notes, " ")))

	f.Restart()
	f.stays(inLine, two)
	f.assertSilent("after a restart")
	next := f.deafStandby()
	f.handOver(next)
	f.stays(inLine, two)
	f.assertSilent("after a change of leader")
	next.hear()
	peak, changed := f.peaks()
	f.want("the peaks", peaks{Down: 2, Slots: 2}, peak)
	f.want("the servers that were changed", 2, len(changed))

	// An edit brings the build with it, and needs no slot. A new leader reads the App first, once.
	f.set(edited, "own", "!")
	two[edited] = "bad! Unready Edited"
	f.await(inLine, two)
	f.want("the requests for an edit", fmt.Sprintf("get apps/%s, apply configmaps/%[1]s, update apps/status/%[1]s", edited), brief(f.sent()))
	f.Delete(f.app(edited))
	f.AwaitGone(f.configMap(edited))
	f.rests()

	f.upgrade("2")
	for _, name := range names[len(names)/2:] { // each wait has a deadline of its own
		f.awaitText(name, "2")
		if name == names[len(names)/2] {
			next = f.deafStandby()
		} else if name == names[len(names)*3/4] {
			f.handOver(next)
			next.hear()
		}
	}
	f.await("2 Ready", standings{edited: gone})
	peak, changed = f.peaks()
	f.want("the peaks", peaks{Down: 2, Slots: 2}, peak)
	f.want("the servers that were changed, besides the two", len(names)-3, len(changed))
	f.sent()
	f.Restart()
	f.assertSilent("after the rollout and a restart")
}

// What the standby's cache shows differs from case to case. It must leave the line as it finds it.
func TestLaggingLeaderGivesNoFurtherSlot(t *testing.T) {
	t.Parallel()
	start := func(t *testing.T, names ...string) *fleet {
		f := newFleet(t, 1, names...)
		f.manage = f.elected
		return f.start()
	}
	t.Run("it has not seen the slot", func(t *testing.T) {
		f := start(t, "a", "b")
		next := f.deafStandby()
		f.annotate("a", "espalier.dev/rollout", "hold")
		f.rotate("bad")
		f.await("1bad Unready HasSlot", standings{"a": "1 Ready OnHold"})
		f.annotate("a", "espalier.dev/rollout", "")
		f.await("1bad Unready HasSlot", standings{"a": inLine})
		f.takesOver(next, inLine, standings{"b": "1bad Unready HasSlot"})
	})
	t.Run("it has not seen the holder", func(t *testing.T) {
		f := start(t, "b")
		next := f.deafStandby()
		f.add("a")
		f.await("1 Ready", nil)
		f.rotate("bad")
		holder := standings{"a": "1bad Unready HasSlot"}
		f.await(inLine, holder)
		f.handOver(next)
		f.stays("1 Ready SlotRefused", holder)
		next.hear()
		f.stays(inLine, holder)
	})
	t.Run("it sees a slot that has been given up", func(t *testing.T) {
		f := start(t, "a", "b")
		f.rotate("bad")
		f.await(inLine, standings{"a": "1bad Unready HasSlot"})
		next := f.deafStandby()
		f.rotate("x")
		f.await("1x Ready", nil)
		f.annotate("a", "espalier.dev/rollout", "hold")
		f.rotate("bad")
		after := standings{"a": "1x Ready OnHold"}
		f.await("1bad Unready HasSlot", after)
		f.takesOver(next, "1bad Unready HasSlot", after)
	})
	t.Run("it sees an edit that has been applied", func(t *testing.T) {
		f := start(t, "a", "b")
		release := f.Proxy.HoldWatches("apps")
		f.set("b", "other", "x")
		next := f.deafStandby()
		release()
		f.await("1 Ready", nil)
		f.rotate("bad")
		f.await(inLine, standings{"a": "1bad Unready HasSlot"})
		f.takesOver(next, inLine, standings{"a": "1bad Unready HasSlot"})
	})
	t.Run("it sees a permission that has been withdrawn", func(t *testing.T) {
		f := start(t, "a", "b")
		f.annotate("b", "espalier.dev/rollout", "allow")
		next := f.deafStandby()
		f.AwaitPass(func() { f.annotate("b", "espalier.dev/rollout", "") })
		f.Settle()
		f.rotate("bad")
		f.await(inLine, standings{"a": "1bad Unready HasSlot"})
		f.takesOver(next, inLine, standings{"a": "1bad Unready HasSlot"})
	})
}

// takesOver hands over, and checks that no server is written and the line stays, before and after the standby hears again.
func (f *fleet) takesOver(next standby, rest string, except standings) {
	f.T.Helper()
	f.handOver(next)
	f.stays(rest, except)
	next.hear()
	f.stays(rest, except)
	f.want("the requests for servers", "", brief(f.sent().For("configmaps")))
}

// assertSilent is AssertSilent for a replica, which announces its election with an Event.
func (f *fleet) assertSilent(when string) {
	f.T.Helper()
	f.Settle()
	sent := f.Proxy.Requests()
	events := sent.Events().Where(func(r proxy.Request) bool { return !strings.HasPrefix(r.Name, "fleet.") })
	f.want("the requests "+when, "", brief(append(sent.Counted(), events...)))
}
