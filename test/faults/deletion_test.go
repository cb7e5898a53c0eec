package faults_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
)

func TestFault15ForegroundDeletionCreatesNothing(t *testing.T) {
	t.Parallel()
	plain := func(*fixture) any { return &single{versioned("extra")} }
	full := func(f *fixture) any { return f.shop() }
	for name, test := range map[string]struct {
		graph   func(*fixture) any
		options []workflow.Option
		unseen  bool // the operator sees the objects go before it hears of the App
	}{
		"no finalizer":                  {graph: plain},
		"no finalizer, deletion unseen": {graph: plain, unseen: true},
		"a finalizer":                   {graph: full},
		"a finalizer, deletion unseen":  {graph: full, unseen: true},
		"ordered deletion":              {graph: full, options: []workflow.Option{workflow.OrderedDeletion()}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.converge(test.graph(f), test.options...)
			f.Proxy.Reset()
			remove := func() { f.Delete(f.app, client.PropagationPolicy(metav1.DeletePropagationForeground)) }
			if test.unseen {
				release := f.Proxy.HoldWatches("apps")
				f.AwaitPass(remove)
				f.AwaitGone(f.configMap("a-extra"))
				f.Settle()
				release()
			} else {
				remove()
			}
			f.awaitNothingLeft()
			f.Settle()
			f.assertNone("a create", isCreation)
			f.assertNoErrorLogged()
		})
	}
}

// The object comes and goes before the operator learns that its create was taken.
func TestFault15DeletionAfterLostAnswerCreatesNothing(t *testing.T) {
	f := newFixture(t)
	f.start(&single{versioned("config")})
	var first sync.Once
	f.Proxy.Intercept(func(r proxy.Request, forward func() int) (err error) {
		if r.Verb == "apply" {
			first.Do(func() {
				f.Proxy.HoldWatches("apps")
				forward()
				app := workload.NewApp(f.Namespace, "a")
				f.check(f.Client.Delete(t.Context(), app, client.PropagationPolicy(metav1.DeletePropagationForeground)))
				f.check(wait.PollUntilContextCancel(t.Context(), 25*time.Millisecond, true, func(ctx context.Context) (bool, error) {
					return apierrors.IsNotFound(f.Client.Get(ctx, client.ObjectKeyFromObject(app), app)), nil
				}))
				err = proxy.ErrDisconnect
			})
		}
		return err
	})
	f.AwaitPass(func() { f.Create(f.app) })
	f.Settle()
	if created := f.Proxy.Requests().Where(isCreation); len(created) != 1 {
		t.Errorf("want one create, got:\n%v", created)
	}
}

// guarded has a bucket that cannot be deleted without the user's Secret.
type guarded struct {
	Credentials dependent.Ref[*App, *corev1.Secret]
	Bucket      dependent.External[*App, string] `name:"Bucket" dependsOn:"Credentials"`
	Config      workload.Object[*corev1.ConfigMap]
}

func refTo(name string) dependent.Ref[*App, *corev1.Secret] {
	return dependent.Ref[*App, *corev1.Secret]{Name: func(*dependent.Scope, *App) (string, error) { return name, nil }}
}

func (f *fixture) guarded() *guarded {
	g := &guarded{Credentials: refTo("credentials"), Bucket: f.buckets.External(), Config: versioned("config")}
	remove := g.Bucket.Delete
	g.Bucket.Delete = func(s *dependent.Scope, a *App, thing dependent.Thing) error {
		g.Credentials.Get(s)
		return remove(s, a, thing)
	}
	f.Create(f.secret("credentials"))
	return g
}

func (f *fixture) deleteNamespace() {
	f.T.Helper()
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: f.Namespace}}
	f.Delete(namespace)
	f.AwaitGone(namespace)
}

func TestFault16NamespaceFinishesTerminating(t *testing.T) {
	t.Parallel()
	t.Run("everything outside it is removed", func(t *testing.T) {
		f := newFixture(t)
		f.converge(f.shop())
		f.deleteNamespace()
		f.awaitNothingLeft()
	})

	t.Run("the credentials go first", func(t *testing.T) {
		f := newFixture(t)
		f.converge(f.guarded())
		f.Delete(f.secret("credentials"))
		f.awaitUnready("Credentials: ")
		f.deleteNamespace()
		f.awaitLog("Warning", "left behind", "a/east")
	})

	t.Run("the App was already stuck for want of them", func(t *testing.T) {
		f := newFixture(t)
		f.mode = narrowed
		f.converge(f.guarded())
		f.Delete(f.secret("credentials"))
		f.awaitUnready("Credentials: ")
		f.Delete(f.app)
		f.awaitUnready("Bucket: ", "Credentials") // they may yet come back
		f.deleteNamespace()
		f.awaitLog("Warning", "left behind", "a/east")
	})

	t.Run("in a live namespace the bucket is not given up", func(t *testing.T) {
		f := newFixture(t)
		f.converge(f.guarded())
		f.Delete(f.secret("credentials"))
		f.awaitUnready("Credentials: ")
		f.Delete(f.app)
		f.awaitUnready("Bucket: ", "Credentials")
		f.Create(f.secret("credentials"))
		f.await("the App and its bucket are gone", func(ctx context.Context) error {
			if left := f.buckets.All(); len(left) > 0 {
				return fmt.Errorf("left: %v", left)
			}
			return f.isGone(ctx)
		})
	})
}
