package helm_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/test/harness"
)

// planPods gives a state to the pods whose names start so.
func (s *site) planPods(prefix string, state cluster.PodState) {
	s.Cluster.Node.Plan(s.Namespace, func(pod *corev1.Pod) (plan cluster.PodPlan) {
		if strings.HasPrefix(pod.Name, prefix) {
			plan.State = state
		}
		return plan
	})
}

func TestHooksRunInOrderOnceForEachChange(t *testing.T) {
	s := newSite(t, settings, server,
		jobYAML("b-second", hookOn("pre-install,pre-upgrade", 5, ""), ""),
		configMapYAML("z-first", hookOn("pre-install,pre-upgrade", -1, "hook-succeeded"), ""),
		jobYAML("after", hookOn("post-install", 0, "hook-succeeded"), ""),
		jobYAML("test", hookOn("test", 0, ""), ""), jobYAML("back", hookOn("pre-rollback", 0, ""), ""))
	s.planPods("web-server", cluster.PodUnready)
	s.start()
	s.Create(s.app)
	s.Await("the install has finished", func(context.Context) error {
		if !strings.Contains(harness.Read(s.Fixture, s.app).Annotations[stateAnnotation], `"installed":true`) {
			return errors.New("not yet")
		}
		return nil
	})
	s.AwaitUnready(s.app, "web-server")
	s.wantWrites("create "+recordName, "create web-z-first", "create web-b-second", "delete web-z-first",
		"apply web-settings", "apply web-server", "create web-after", "delete web-after", "patch "+recordName)
	s.planPods("", cluster.PodHealthy)
	s.AwaitReady(s.app)
	s.wantSilence()

	s.set("unused", "yes")
	s.AwaitReady(s.app)
	s.wantWrites()
	s.set("colour", "blue")
	s.AwaitReady(s.app)
	s.wantWrites("patch "+recordName, "create web-z-first", "delete web-b-second", "create web-b-second", "delete web-z-first",
		"apply web-settings", "patch "+recordName)
	s.uninstall()
	s.wantRemaining()
}

func TestAFailedHookSaysWhyAndHowToGoOn(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		policy, advice string
		goOn           func(*site)
		runs           int
	}{
		"delete it": {"", "to try again, delete it", func(s *site) {
			s.Delete(s.job("web-migrate"), client.PropagationPolicy(metav1.DeletePropagationBackground))
		}, 1},
		"retry":         {"hook-failed", "helm.espalier.dev/retry a new value", func(s *site) { s.annotate("helm.espalier.dev/retry", "1") }, 1},
		"skip":          {"", "helm.espalier.dev/skip-hooks=true", func(s *site) { s.annotate("helm.espalier.dev/skip-hooks", "true") }, 0},
		"mend the spec": {"hook-succeeded", "BackoffLimitExceeded", func(s *site) { s.set("image", "2") }, 1},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, unless("more", settings), onlyIf("more", service), jobYAML("migrate", hookOn("pre-upgrade", 0, c.policy), ""))
			s.install()
			s.planPods("web-migrate", cluster.PodFailing)
			s.set("more", "yes")
			s.AwaitUnready(s.app, "the pre-upgrade hook Job "+s.Namespace+"/web-migrate has failed", c.advice)
			s.Restart()
			s.Settle()
			equal(t, "writes after a restart", nil, s.Proxy.Reset().Writes())
			s.wantRemaining(slices.DeleteFunc([]string{recordName, "web-migrate", "web-settings"}, func(name string) bool {
				return name == "web-migrate" && c.policy == "hook-failed"
			})...)

			s.planPods("", cluster.PodHealthy)
			c.goOn(s)
			s.AwaitReady(s.app)
			equal(t, "runs", c.runs, len(slices.DeleteFunc(s.writes(), func(write string) bool { return write != "create web-migrate" })))
		})
	}
}

func TestAPodAsAHook(t *testing.T) {
	s := newSite(t, settings, "apiVersion: v1\nkind: Pod\nmetadata: {name: check, "+hookOn("pre-install", 0, "hook-succeeded")+"}\n"+
		"spec: {restartPolicy: Never, containers: [{name: main, image: check}]}\n")
	pod := &corev1.Pod{ObjectMeta: s.Meta("check")}
	s.planPods("check", cluster.PodFailing)
	s.start()
	s.Create(s.app)
	s.AwaitUnready(s.app, "/check has failed: container main exited with 1")
	s.planPods("", cluster.PodHealthy)
	s.Delete(pod)
	s.AwaitReady(s.app)
	s.AwaitGone(pod)
}

func TestAChangeStopsAHookThatIsStuck(t *testing.T) {
	s := newSite(t, settings, unless("less", jobYAML("prepare", hookOn("pre-install", 0, ""), "")), jobYAML("seed", hookOn("post-install", 0, ""), ""))
	s.planPods("web-prepare", cluster.PodUnready)
	s.start()
	s.Create(s.app)
	s.AwaitUnready(s.app, "web-prepare has not completed")
	s.set("less", "yes")
	s.AwaitReady(s.app)
	s.wantRemaining(recordName, "web-seed", "web-settings") // it was still the install
}

func TestAHookReplacesNothingThatIsNotOurs(t *testing.T) {
	s := newSite(t, settings, configMapYAML("note", hookOn("pre-install", 0, "before-hook-creation,hook-succeeded"), ""))
	theirs := s.configMap("web-note")
	theirs.Annotations = map[string]string{"helm.sh/hook": "pre-install"}
	s.Create(theirs, s.app)
	s.start()
	s.AwaitUnready(s.app, "web-note cannot run", "is not one of this release's hooks")
	s.uninstall()
	equal(t, "its version", theirs.ResourceVersion, harness.Read(s.Fixture, s.configMap("web-note")).ResourceVersion)
}

func TestAHookThatHoldsDataIsKept(t *testing.T) {
	s := newSite(t, settings, "apiVersion: v1\nkind: PersistentVolumeClaim\nmetadata: {name: scratch, "+hookOn("pre-install,pre-upgrade", 0, "")+"}\n"+
		"spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}\n")
	s.install()
	s.writes()
	s.set("colour", "blue")
	s.AwaitReady(s.app)
	s.wantWrites("patch "+recordName, "apply web-settings", "patch "+recordName)
	s.uninstall()
	s.wantRemaining("scratch")
}

func TestAHookMayBecomeAPlainObject(t *testing.T) {
	s := newSite(t, settings, unless("plain", configMapYAML("note", hookOn("pre-install", 0, ""), "")), onlyIf("plain", configMapYAML("note", "", "")))
	s.install()
	uid := harness.Read(s.Fixture, s.configMap("web-note")).UID
	s.set("plain", "yes")
	s.AwaitReady(s.app)
	equal(t, "its UID", uid, harness.Read(s.Fixture, s.configMap("web-note")).UID)
	s.uninstall()
	s.wantRemaining()
}

// killAfterEachWrite restarts the operator after each write, whose answer it never hears, until done returns nil.
func (s *site) killAfterEachWrite(cause func(), done func(context.Context) error) {
	s.T.Helper()
	var killed atomic.Bool
	defer s.Proxy.Intercept(func(r proxy.Request, forward func() int) error {
		if r.IsWrite() && r.Subresource == "" && forward()/100 == 2 {
			s.Proxy.Cut()
			killed.Store(true)
			return proxy.ErrDisconnect
		}
		return nil
	})()
	kills := 0
	cause()
	s.Await("the change is through", func(ctx context.Context) error {
		if killed.Load() {
			s.Stop()
			killed.Store(false)
			s.Proxy.Restore()
			s.Start()
			kills++
		}
		return done(ctx)
	})
	s.T.Logf("%d kills", kills)
}

func (s *site) isReady(ctx context.Context) error {
	_, err := harness.CheckCondition(ctx, s.Client, s.app, "Ready", metav1.ConditionTrue)
	return err
}

func TestAKillNeitherLosesNorRepeatsAHook(t *testing.T) {
	t.Parallel()
	begin := func(t *testing.T, event string) *site {
		expiring := strings.Replace(jobYAML("post", hookOn("post-"+event, 0, ""), ""), "backoffLimit", "ttlSecondsAfterFinished: 0\n  backoffLimit", 1)
		return newSite(t, settings, login, jobYAML("pre", hookOn("pre-"+event, 0, "hook-succeeded"), ""), expiring)
	}
	t.Run("install", func(t *testing.T) {
		s := begin(t, "install")
		s.start()
		s.killAfterEachWrite(func() { s.Create(s.app) }, s.isReady)
		s.wantWrites("create "+recordName, "create web-pre", "delete web-pre", "apply web-settings", "apply web-login", "create web-post", "patch web-post", "patch "+recordName)
		s.AwaitGone(s.job("web-post"))
	})
	t.Run("upgrade", func(t *testing.T) {
		s := begin(t, "upgrade")
		s.install()
		s.writes()
		s.killAfterEachWrite(func() { s.set("colour", "blue") }, s.isReady)
		s.wantWrites("patch "+recordName, "create web-pre", "delete web-pre", "apply web-settings", "create web-post", "patch web-post", "patch "+recordName)
	})
	t.Run("delete", func(t *testing.T) {
		s := begin(t, "delete")
		s.install()
		s.writes()
		s.killAfterEachWrite(func() { s.Delete(s.app) }, func(ctx context.Context) error {
			if err := s.Client.Get(ctx, client.ObjectKeyFromObject(s.app), s.app); err != nil {
				return client.IgnoreNotFound(err)
			}
			return errors.New("it is still there")
		})
		equal(t, "writes", []string{"create web-pre", "delete web-pre", "delete web-login", "delete web-settings", "create web-post", "patch web-post", "delete " + recordName},
			slices.DeleteFunc(s.writes(), func(write string) bool { return write == "delete web-post" })) // it may have expired by then
		s.wantRemaining()
	})
}

var deleteHooks = []string{
	settings, jobYAML("drain", hookOn("pre-delete", 0, ""), "volumes: [{name: v, configMap: {name: web-settings}}]"),
	jobYAML("report", hookOn("post-delete", 0, ""), ""),
}

func TestDeleteHooks(t *testing.T) {
	t.Parallel()
	all := []string{"create web-drain", "delete web-settings", "create web-report", "delete web-report", "delete web-drain", "delete " + recordName}
	begin := func(t *testing.T) *site {
		s := newSite(t, append(deleteHooks, onlyIf("fail", `{{ fail "bad values" }}`))...)
		s.install()
		s.writes()
		return s
	}
	t.Run("switched off", func(t *testing.T) {
		s := begin(t)
		s.set("off", "yes")
		s.AwaitReady(s.app)
		s.wantWrites(all...)
		equal(t, "the state", "", s.app.Annotations[stateAnnotation])
		s.Restart()
		s.AssertSilent("after a restart")
	})
	t.Run("values that no longer render", func(t *testing.T) {
		s := begin(t)
		s.set("fail", "yes")
		s.uninstall()
		s.wantWrites(all...)
	})
	t.Run("switched on again midway", func(t *testing.T) {
		s := begin(t)
		s.planPods("web-report", cluster.PodUnready)
		s.set("off", "yes")
		s.AwaitUnready(s.app, "web-report has not completed")
		s.set("off", "")
		s.AwaitReady(s.app)
		s.wantRemaining(recordName, "web-drain", "web-settings")
	})
	t.Run("one fails", func(t *testing.T) {
		s := begin(t)
		s.planPods("web-drain", cluster.PodFailing)
		s.Delete(s.app)
		s.AwaitUnready(s.app, "the pre-delete hook", "has failed")
		s.wantRemaining(recordName, "web-drain", "web-settings")
		s.annotate("helm.espalier.dev/skip-hooks", "true")
		s.AwaitGone(s.app)
		s.wantRemaining()
	})
	t.Run("orphan", func(t *testing.T) {
		s := begin(t)
		s.uninstall(client.PropagationPolicy(metav1.DeletePropagationOrphan))
		s.wantWrites()
	})
	t.Run("orphan with no operator", func(t *testing.T) {
		s := begin(t)
		s.Stop()
		s.Orphan(s.app)
		s.Start()
		s.AwaitGone(s.app)
		s.wantWrites()
		s.wantRemaining(recordName, "web-settings")
	})
	t.Run("an input has gone", func(t *testing.T) {
		s := begin(t)
		s.Stop()
		s.Delete(s.configMap("web-settings"))
		s.Delete(s.app)
		s.Start()
		s.AwaitGone(s.app)
		s.wantWrites("create web-report", "delete web-report", "delete "+recordName)
		s.AwaitEvent(s.app, "HookSkipped", "it needs ConfigMap "+s.Namespace+"/web-settings, which has gone")
	})
	t.Run("foreground", func(t *testing.T) {
		s := begin(t)
		s.planPods("web-drain", cluster.PodPending) // as one would be whose ConfigMap the garbage collector has taken
		s.uninstall(client.PropagationPolicy(metav1.DeletePropagationForeground))
		s.wantRemaining()
	})
	t.Run("the namespace is terminating", func(t *testing.T) {
		s := begin(t)
		s.Delete(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.Namespace}})
		s.uninstall()
		if logs := strings.Join(s.Logs(), "\n"); !strings.Contains(logs, "HookSkipped") || slices.Contains(s.writes(), "create web-report") {
			t.Errorf("want no hook, and a warning; the log has:\n%s", logs)
		}
	})
	t.Run("an edited record is checked", func(t *testing.T) {
		s := newSite(t, deleteHooks...)
		s.chart.Check = func(_ *app, obj *unstructured.Unstructured) error {
			if !strings.HasPrefix(obj.GetName(), "web-") {
				return errors.New("a strange name")
			}
			return nil
		}
		s.install()
		s.Stop()
		record := s.secret(recordName)
		s.Edit(record, func() {
			record.Data["release"] = []byte(strings.ReplaceAll(string(record.Data["release"]), "web-drain", "other"))
		})
		s.Delete(s.app)
		s.Start()
		s.AwaitUnready(s.app, "other is refused: a strange name")
	})
}
