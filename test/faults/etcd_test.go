package faults_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/test/workload"
)

// The cases share one control plane and one restore, since both are slow.
func TestFault41RestoredEtcdOutranksWhatWeRemember(t *testing.T) {
	t.Parallel()
	c := fragile.Take(t)
	cases := []struct {
		name string
		// The watch of this resource delivers nothing from the operator's delete onwards.
		stalled    string
		f          *fixture
		assertKept func(when string)
	}{
		{name: "every write was delivered"},
		{name: "our write to the primary was not", stalled: "apps"},
		{name: "our delete was not", stalled: "secrets"},
	}
	for i := range cases {
		f := fixtureOn(t, c)
		f.install(f.build(dependents{"Login": &workload.Object[*corev1.Secret]{
			When: whenSet("extra"),
			Desired: func(_ *dependent.Scope, a *App) (*corev1.Secret, error) {
				return &corev1.Secret{ObjectMeta: named(a, "login"), StringData: map[string]string{"version": a.Spec.Version}}, nil
			},
		}}))
		cases[i].f, cases[i].assertKept = f, f.keep(f.secret("a-login"))
	}
	snapshot, err := c.SnapshotEtcd(t.Context())
	if err != nil {
		t.Fatal(err)
	}

	catchUps := make(chan func(), len(cases))
	for _, test := range cases {
		f := test.f
		if test.stalled != "" {
			f.once(isDelete, func(func() int) { catchUps <- f.Proxy.HoldWatches(test.stalled) })
		}
		f.setValue("extra", "")
		harness.AwaitGone(t, c, f.secret("a-login"))
		f.awaitVerdict()
	}
	for _, test := range cases {
		test.f.Proxy.Cut() // which loses what was held
		test.f.Proxy.Reset()
	}
	if err := c.RestoreEtcd(t.Context(), snapshot); err != nil {
		t.Fatal(err)
	}
	for len(catchUps) > 0 {
		(<-catchUps)()
	}
	for _, test := range cases {
		test.f.Proxy.Restore()
	}

	for _, test := range cases {
		t.Run(test.name, func(t *testing.T) {
			f := test.f
			f.T = t
			f.await("the operator has listed again", func(context.Context) error {
				for _, resource := range []string{"apps", "secrets"} {
					if !slices.ContainsFunc(f.Proxy.Requests().For(resource), isRelist) {
						return fmt.Errorf("it has not listed %s", resource)
					}
				}
				return nil
			})
			f.Settle()
			f.AwaitPass(func() { f.poke("a") })
			f.Settle()
			test.assertKept("after the restore")
			// The App may be listed before the Secret, which the server then refuses to create.
			f.assertNone("writes that nothing called for", func(r proxy.Request) bool { return r.IsWrite() && r.Code != http.StatusConflict })

			awaitLogin := func(want string) {
				f.await("the Secret follows the spec", func(context.Context) error {
					if version := string(read(f, f.secret("a-login")).Data["version"]); version != want {
						return fmt.Errorf("it holds version %s", version)
					}
					return nil
				})
			}
			f.Must(f.Patch(f.secret("a-login"), `{"stringData":{"version":"theirs"}}`))
			awaitLogin("1")

			// The new spec has the generation that the switch-off had.
			f.setVersion("2")
			f.awaitReady()
			awaitLogin("2")
			test.assertKept("after a change")
		})
	}
}

// The withdrawal is undone with the rest of etcd, so its record must not reach the restored primary.
func TestEtcdIsRestoredBetweenAWithdrawalAndItsRecord(t *testing.T) {
	t.Parallel()
	c := fragile.Take(t)
	var fixtures []*fixture
	var passes []func()
	for range 2 {
		f := fixtureOn(t, c)
		through, err := client.New(f.Proxy.Config(), client.Options{Scheme: c.Client.Scheme()})
		f.Must(err)
		r, err := f.build(dependents{"Note": &dependent.Patch[*App, *corev1.ServiceAccount]{
			When: whenSet("extra"),
			Desired: func(*dependent.Scope, *App) ([]runtime.ApplyConfiguration, error) {
				return []runtime.ApplyConfiguration{corev1ac.ServiceAccount("theirs", "").WithAnnotations(map[string]string{"note": "ours"})}, nil
			},
		}}).ForClient(through)
		f.Must(err)
		pass := func() {
			if _, err := r.Reconcile(t.Context(), reconcile.Request{NamespacedName: client.ObjectKeyFromObject(f.app)}); err != nil {
				t.Error(err)
			}
		}
		f.Create(&corev1.ServiceAccount{ObjectMeta: f.Meta("theirs")}, f.app)
		pass()
		fixtures, passes = append(fixtures, f), append(passes, pass)
	}

	// The first App is restored to before its edit. The second only loses a write that is no input of a pass.
	fixtures[1].setValue("extra", "")
	snapshot, err := c.SnapshotEtcd(t.Context())
	harness.Must(t, err)
	fixtures[0].setValue("extra", "")
	fixtures[1].Must(fixtures[1].Patch(fixtures[1].app, `{"metadata":{"finalizers":["espalier.dev/`+fixtures[1].name+`","example.com/other"]}}`))

	var withdrawn, ended sync.WaitGroup
	restored := make(chan struct{})
	for i, f := range fixtures {
		withdrawn.Add(1)
		f.once(func(r proxy.Request) bool { return r.IsWrite() && r.Resource == "apps" }, func(func() int) {
			withdrawn.Done()
			<-restored
		})
		ended.Go(passes[i])
	}
	withdrawn.Wait()
	err = c.RestoreEtcd(t.Context(), snapshot)
	close(restored)
	ended.Wait()
	harness.Must(t, err)

	for i, f := range fixtures {
		account := &corev1.ServiceAccount{ObjectMeta: f.Meta("theirs")}
		if read(f, account).Annotations["note"] == "" {
			t.Fatalf("App %d: the restore has not undone the withdrawal", i)
		}
		passes[i]()
		f.setValue("extra", "")
		passes[i]()
		if left := read(f, &corev1.ServiceAccount{ObjectMeta: f.Meta("theirs")}).Annotations; len(left) > 0 {
			t.Errorf("App %d has left %v on the account", i, left)
		}
	}
}

// isRelist reports whether an informer has been answered a list, be it plain or streamed.
func isRelist(r proxy.Request) bool {
	return r.Class == proxy.Informer && r.Code == http.StatusOK && (r.Verb == "list" || r.URL.Query().Has("sendInitialEvents"))
}
