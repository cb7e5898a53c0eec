package rollout_test

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
)

type (
	app                     = workload.App
	scope                   = dependent.Scope
	builder                 = workflow.Builder[*app]
	object[T client.Object] = workload.Object[T]
	configMap               = object[*corev1.ConfigMap]
)

var shared = harness.Share(harness.AppCluster())

func TestMain(m *testing.M) { os.Exit(harness.Main(m, shared)) }

// site is a test's namespace. Its workflow has the same name, which keeps its slots and its metrics apart from others'.
type site struct{ *harness.Fixture }

func newSite(t *testing.T) site {
	t.Parallel()
	return site{harness.New(t, shared.Get(t))}
}

func (s site) app(name string) *app { return &app{ObjectMeta: s.Meta(name)} }

func (s site) configMap(name string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: s.Meta(name)}
}

func (s site) stateOf(a *app) string { return a.Annotations["state.espalier.dev/"+s.Namespace] }

// set edits one value in an App's spec.
func (s site) set(name, key, value string) {
	s.T.Helper()
	s.Must(s.Patch(s.app(name), fmt.Sprintf(`{"spec":{"values":{%q:%q}}}`, key, value)))
}

func textMap(name, text string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string]string{"text": text}}
}

func (s site) awaitText(name, text string) {
	s.T.Helper()
	s.Await(name+" says "+text, func(ctx context.Context) error {
		c := s.configMap(name)
		if err := s.Client.Get(ctx, client.ObjectKeyFromObject(c), c); err != nil {
			return err
		}
		return differ(text, c.Data["text"])
	})
}

func differ(want, got any) error {
	if diff := cmp.Diff(want, got); diff != "" {
		return fmt.Errorf("(-want +got)\n%s", diff)
	}
	return nil
}

func (s site) want(what string, want, got any) {
	s.T.Helper()
	if err := differ(want, got); err != nil {
		s.T.Errorf("%s: %v", what, err)
	}
}

// brief reads like "apply configmaps/a, update apps/status/a".
func brief(requests proxy.Requests) string {
	var parts []string
	for _, r := range requests {
		parts = append(parts, r.Verb+" "+strings.Join(slices.DeleteFunc([]string{r.Resource, r.Subresource, r.Name}, func(part string) bool { return part == "" }), "/"))
	}
	return strings.Join(parts, ", ")
}

// sent waits for silence, and returns the counted requests since the last call.
func (s site) sent() proxy.Requests {
	s.T.Helper()
	s.Settle()
	return s.Proxy.Reset().Counted()
}

// awaitThroughKills is Await for an operator that is killed after each write, before it hears the answer.
// It returns the number of kills.
func (s site) awaitThroughKills(what string, cause func(), check func(context.Context) error) (kills int) {
	s.T.Helper()
	var killed atomic.Bool
	remove := s.Proxy.Intercept(func(r proxy.Request, forward func() int) error {
		if !r.IsWrite() {
			return nil
		}
		if forward() == 0 {
			return proxy.ErrDisconnect
		}
		s.Proxy.Cut()
		killed.Store(true)
		return proxy.ErrDisconnect
	})
	revive := func() {
		if killed.Load() {
			s.Stop()
			killed.Store(false)
			s.Proxy.Restore()
			s.Start()
			kills++
		}
	}
	cause()
	s.Await(what, func(ctx context.Context) error {
		revive()
		return check(ctx)
	})
	remove()
	s.Stop()
	s.Proxy.Restore()
	s.AwaitPass(s.Start)
	return kills
}
