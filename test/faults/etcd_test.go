package faults_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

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
			f.once(isDelete, func(func() int) { catchUps <- f.proxy.HoldWatches(test.stalled) })
		}
		f.setValue("extra", "")
		harness.AwaitGone(t, c, f.secret("a-login"))
		f.awaitVerdict()
	}
	for _, test := range cases {
		test.f.proxy.Cut() // which loses what was held
		test.f.proxy.Reset()
	}
	if err := c.RestoreEtcd(t.Context(), snapshot); err != nil {
		t.Fatal(err)
	}
	for len(catchUps) > 0 {
		(<-catchUps)()
	}
	for _, test := range cases {
		test.f.proxy.Restore()
	}

	for _, test := range cases {
		t.Run(test.name, func(t *testing.T) {
			f := test.f
			f.t, f.T = t, t
			f.await("the operator has listed again", func(context.Context) error {
				for _, resource := range []string{"apps", "secrets"} {
					if !slices.ContainsFunc(f.proxy.Requests().For(resource), isRelist) {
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
			f.must(f.patch(f.secret("a-login"), `{"stringData":{"version":"theirs"}}`))
			awaitLogin("1")

			// The new spec has the generation that the switch-off had.
			f.setVersion("2")
			f.awaitReady()
			awaitLogin("2")
			test.assertKept("after a change")
		})
	}
}

// isRelist reports whether an informer has been answered a list, be it plain or streamed.
func isRelist(r proxy.Request) bool {
	return r.Class == proxy.Informer && r.Code == http.StatusOK && (r.Verb == "list" || r.URL.Query().Has("sendInitialEvents"))
}
