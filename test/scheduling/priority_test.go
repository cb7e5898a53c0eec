package scheduling

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/workflow"
)

// TestThousandsOfPrimaries asserts this order of 2,000 under a plain controller, and
// make bench-scale under a workflow.
func TestAWorkflowServesChangedPrimariesFirst(t *testing.T) {
	t.Parallel()
	w, names := newOrderedWorld(t), numbered(100)
	unchanged, changed := names[:90], names[90:] // Last in the list.
	serves := func(when string, o *operator) {
		t.Helper()
		o.assertFirst(when, changed, names)
		o.awaitCached(len(names), isReady)
		o.Settle()
		if sent := o.Proxy.Requests().Counted(); len(sent) != 2*len(changed) {
			t.Errorf("%s: want an apply and a status write for each changed primary, got\n%v", when, sent)
		}
	}

	w.createApps(names...)
	leader := w.run(plan{elect: true, declare: func(b *graph) {
		c := versionMap("")
		desired := c.Desired
		c.Desired = func(s *dependent.Scope, a *app) (*corev1.ConfigMap, error) {
			if a.Spec.Version == "unserved" {
				<-s.Context().Done()
				return nil, s.Context().Err()
			}
			return desired(s, a)
		}
		b.Add("Config", c)
	}})
	leader.awaitCached(len(names), isReady)

	standby := w.run(plan{elect: true, declare: withConfig})
	standby.awaitCached(len(names), isReady)
	w.edit("served", unchanged...)
	standby.awaitCached(len(unchanged), func(a *app) bool { return a.Spec.Version == "served" && isReady(a) })
	cluster.Eventually(t, "the standby's cache of dependents", func(ctx context.Context) error {
		var list corev1.ConfigMapList
		if err := standby.mgr.GetCache().List(ctx, &list); err != nil {
			return err
		}
		if n := len(slices.DeleteFunc(list.Items, func(c corev1.ConfigMap) bool { return c.Data["version"] != "served" })); n != len(unchanged) {
			return fmt.Errorf("%d ConfigMaps are current", n)
		}
		return nil
	})
	w.edit("unserved", changed...)
	standby.awaitCached(len(names), func(a *app) bool { return a.Generation == 2 })
	standby.AssertSilent("as a standby")
	if begun, _ := standby.Passes(); begun > 0 {
		t.Errorf("the standby ran %d passes", begun)
	}

	standby.Proxy.Reset()
	leader.Stop()
	serves("standby", standby)
	if sent := standby.Proxy.Requests().Where(func(r proxy.Request) bool { return r.Class == proxy.Informer }); len(sent) > 0 {
		t.Errorf("the standby was not warm; once elected it sent\n%v", sent)
	}

	standby.Stop()
	w.edit("while down", changed...)
	serves("restart", w.run(plan{declare: withConfig}))
}

func TestARestartServesUnreadyPrimariesBeforeReadyOnes(t *testing.T) {
	t.Parallel()
	t.Run("by Ready", func(t *testing.T) { servesUnreadyFirst(t, "") })
	t.Run("by a prefixed condition", func(t *testing.T) { servesUnreadyFirst(t, "Backup") })
	t.Run("with a custom observedGeneration", func(t *testing.T) { servesUnreadyFirst(t, "", workflow.CustomObservedGeneration()) })
}

func servesUnreadyFirst(t *testing.T, prefix string, options ...workflow.Option) {
	w := newWorld(t)
	p := plan{options: append(options, workflow.ConditionPrefix(prefix)), schedule: appOptions{MaxConcurrency: 1}, declare: func(b *graph) {
		b.Add("Check", &check{Compute: func(_ *dependent.Scope, a *app) (bool, error) {
			if a.Name == "b-waiting" {
				return false, dependent.Wait("not yet")
			}
			return true, nil
		}})
	}}
	w.createApps("a-ready", "b-waiting")
	first := w.run(p)
	first.awaitCached(2, func(a *app) bool { return meta.FindStatusCondition(a.Status.Conditions, prefix+"Ready") != nil })
	first.Stop()
	w.createApps("c-new")
	if got := w.run(p).awaitPasses(2)[:2]; !slices.Equal(got, []string{"c-new", "b-waiting"}) {
		t.Errorf("the first passes were %v", got)
	}
}

func TestAnEditOvertakesAWorkflowsBacklog(t *testing.T) {
	t.Parallel()
	const ceiling = 8
	w, names, release := newWorld(t), numbered(30), make(chan struct{})
	w.converge(plan{}, names...)
	o := w.run(plan{schedule: appOptions{MaxConcurrency: ceiling}, probe: func(ctx context.Context, a *app) {
		if a.Generation == 1 {
			await(ctx, release)
		}
	}})
	o.awaitPasses(ceiling - 1)

	last := names[len(names)-1]
	w.edit("edited", last)
	w.awaitReady(last)
	if got := o.passes(); got[ceiling-1] != last {
		t.Errorf("the passes were %v; want the edit in the place that routine ones leave", got)
	}
	close(release)
	o.awaitAll(names...)
}

func TestRoutinePassesRunUnderAStreamOfEdits(t *testing.T) {
	t.Parallel()
	w, routine, hot := newWorld(t), numbered(5), []string{"hot-a", "hot-b", "hot-c", "hot-d"}
	w.converge(plan{}, routine...)
	w.createApps(hot...)
	// Each hot pass asks for another, so the one place is always wanted by an edit.
	o := w.run(plan{schedule: appOptions{MaxConcurrency: 1}, probe: func(ctx context.Context, a *app) {
		if slices.Contains(hot, a.Name) {
			if err := w.setVersion(ctx, a.Name, fmt.Sprint(a.Generation)); err != nil && ctx.Err() == nil {
				t.Error(err)
			}
		}
	}})
	order := o.awaitAll(routine...)
	before := order[:slices.Index(order, routine[len(routine)-1])]
	if edits := len(slices.DeleteFunc(before, func(name string) bool { return !strings.HasPrefix(name, "hot") })); edits < len(routine) {
		t.Errorf("only %d edits went before the last of %d routine passes: %v", edits, len(routine), order)
	}
}
