package certificate_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/examples/certificate"
	"github.com/espalier/espalier/test/harness"
	v1 "github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
	"github.com/espalier/espalier/workflow/workflowtest"
)

var shared = harness.Share(harness.AppCluster())

func TestMain(m *testing.M) { os.Exit(harness.Main(m, shared)) }

const (
	lifetime = 3 * time.Hour
	host     = "web.example.com"
)

// site is a certificate, a check above it, and below it a ConfigMap for clients to trust.
// An App steers them by its spec's values.
type site struct {
	Check dependent.Value[*v1.App, bool]
	TLS   certificate.SelfSigned[*v1.App]              `dependsOn:"Check"`
	Trust dependent.Object[*v1.App, *corev1.ConfigMap] `dependsOn:"TLS"`
}

func newWorkflow(t *testing.T) *workflow.Workflow[*v1.App] {
	t.Helper()
	g := &site{}
	g.Check.Compute = func(_ *dependent.Scope, app *v1.App) (bool, error) {
		if app.Spec.Values["block"] != "" {
			return false, dependent.Wait("not now")
		}
		return true, nil
	}
	g.TLS = certificate.SelfSigned[*v1.App]{
		SecretName: func(app *v1.App) string { return app.Name + "-tls" + app.Spec.Values["suffix"] },
		DNSNames: func(s *dependent.Scope, app *v1.App) ([]string, error) {
			if leak := app.Spec.Values["leak"]; leak != "" {
				var secret corev1.Secret
				err := s.Client().Get(s.Context(), client.ObjectKey{Namespace: app.Namespace, Name: leak}, &secret)
				return nil, errors.Join(err, fmt.Errorf("cannot use %s", secret.Data[corev1.TLSPrivateKeyKey]))
			}
			return strings.Fields(app.Spec.Values["hosts"]), nil
		},
		When:     func(app *v1.App) (bool, error) { return app.Spec.Values["off"] == "", nil },
		Hold:     func(app *v1.App) (bool, error) { return app.Spec.Values["hold"] != "", nil },
		Lifetime: lifetime,
	}
	g.Trust.Desired = func(s *dependent.Scope, app *v1.App) (*corev1.ConfigMap, error) {
		return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: app.Name + "-trust"}, Data: map[string]string{"ca.crt": g.TLS.Get(s).PEM}}, nil
	}
	w, err := workflow.FromStruct[*v1.App]("site", g, workflow.Status(func(s *dependent.Scope, app *v1.App, _ workflow.Result) error {
		app.Status.Values = nil
		if issued, exists := g.TLS.Lookup(s); exists {
			app.Status.Values = map[string]string{"issued": fmt.Sprint(issued)}
		}
		return nil
	}))
	harness.Must(t, err)
	return w
}

type fixture struct {
	*harness.Fixture
	clock    *clocktesting.FakePassiveClock
	workflow *workflow.Workflow[*v1.App]
	app      *v1.App
}

func newFixture(t *testing.T) *fixture {
	t.Helper()
	t.Parallel()
	f := &fixture{Fixture: harness.New(t, shared.Get(t)), clock: clocktesting.NewFakePassiveClock(time.Now().Truncate(time.Second))}
	f.workflow, f.app = newWorkflow(t), v1.NewApp(f.Namespace, "web")
	f.app.Spec.Values = map[string]string{"hosts": host + " www.example.com"}
	return f
}

// run starts an operator, and waits for the App to be ready.
func (f *fixture) run() {
	f.T.Helper()
	f.Create(f.app)
	f.StartOperator(harness.Config{Setup: func(mgr manager.Manager) error { return f.workflow.SetupWithManager(mgr) }})
	f.AwaitReady(f.app)
	f.Settle()
}

// kit runs the first pass, and leaves the others to the test.
func (f *fixture) kit() *workflowtest.Kit[*v1.App] {
	f.T.Helper()
	k := workflowtest.On(f.T, f.workflow, f.Client, f.app)
	k.Pass().WantWrites("create Secret web-tls", "create ConfigMap web-trust")
	return k
}

func set(key, value string) func(*v1.App) {
	return func(app *v1.App) { app.Spec.Values[key] = value }
}

func (f *fixture) set(key, value string) { f.Edit(f.app, func() { set(key, value)(f.app) }) }

func (f *fixture) secret() *corev1.Secret {
	return harness.Read(f.Fixture, &corev1.Secret{ObjectMeta: f.Meta("web-tls")})
}

// verify says whether a client that trusts the ConfigMap would accept a server that has the Secret.
func (f *fixture) verify(name string) error {
	data := f.secret().Data
	pair, err := tls.X509KeyPair(data[corev1.TLSCertKey], data[corev1.TLSPrivateKeyKey])
	if err != nil {
		return err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(harness.Read(f.Fixture, &corev1.ConfigMap{ObjectMeta: f.Meta("web-trust")}).Data["ca.crt"]))
	_, err = pair.Leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: name, CurrentTime: f.clock.Now()})
	return err
}

func TestItIsSilentWhenUnchangedAndAfterARestart(t *testing.T) {
	f := newFixture(t)
	f.run()
	f.Must(f.verify(host))

	f.Proxy.Reset()
	f.AwaitPass(func() { f.Must(f.Patch(f.app, `{"metadata":{"labels":{"team":"shop"}}}`)) })
	f.AssertSilent("after a change that does not concern it")
	f.AssertRestartIsSilent()
}

func TestADamagedSecretIsReplaced(t *testing.T) {
	f := newFixture(t)
	f.run()
	secret := f.secret()
	f.Edit(secret, func() { secret.Data[corev1.TLSPrivateKeyKey] = []byte("damaged") })
	f.Await("a client accepts the server again", func(context.Context) error { return f.verify(host) })
}

func TestItIsRenewedWhenAThirdOfItsLifeIsLeft(t *testing.T) {
	f := newFixture(t)
	f.Create(f.app)
	passes, err := f.workflow.ForClient(f.Client, workflow.Clock(f.clock))
	f.Must(err)
	start := f.clock.Now()
	for _, step := range []struct {
		at, next time.Duration
		changes  string
	}{
		{0, 2 * time.Hour, "[Created Secret NS/web-tls]"},
		{2*time.Hour - time.Minute, time.Minute, "[]"},
		{2 * time.Hour, 2 * time.Hour, "[Updated Secret NS/web-tls]"},
		{lifetime + time.Minute, time.Hour - time.Minute, "[]"},
	} {
		f.clock.SetTime(start.Add(step.at))
		result, err := passes.Run(t.Context(), harness.Read(f.Fixture, f.app))
		f.Must(errors.Join(err, result.Err(), f.verify(host)))
		changes := strings.ReplaceAll(fmt.Sprint(result.Of("TLS").Changes), f.Namespace, "NS")
		if changes != step.changes || result.RequeueAfter != step.next {
			t.Errorf("at %v: %s, and the next pass in %v; want %s and %v", step.at, changes, result.RequeueAfter, step.changes, step.next)
		}
	}
}

func TestItFollowsItsNames(t *testing.T) {
	f := newFixture(t)
	k := f.kit()
	k.Edit(set("hosts", "www.example.com "+host))
	k.Pass().WantWrites()

	k.Edit(set("hosts", "shop.example.com"))
	k.Pass().WantWrites("update Secret web-tls", "update ConfigMap web-trust")
	f.Must(f.verify("shop.example.com"))
	if f.verify(host) == nil {
		t.Error("it is still valid for a name that it has lost")
	}

	k.Edit(set("hosts", ""))
	k.Pass().WantWrites().WantState(workflow.Failed, "TLS")
}

func TestAHeldOneIsNotRenewed(t *testing.T) {
	f := newFixture(t)
	k := f.kit()
	k.Edit(set("hold", "yes"))
	k.Advance(lifetime)
	if tls := k.Pass().WantWrites().Of("TLS"); tls.Settled || !strings.Contains(tls.Reason, "expired") {
		t.Errorf("it is %+v; want it expired", tls)
	}
	k.Edit(set("hold", ""))
	k.Pass().WantWrites("update Secret web-tls", "update ConfigMap web-trust")
}

func TestABlockedOneStillHasItsValue(t *testing.T) {
	k := newFixture(t).kit()
	before := k.Primary().Status.Values
	k.Edit(set("block", "yes"))
	k.Restart()
	k.Pass().WantWrites().WantState(workflow.Blocked, "TLS")
	if diff := cmp.Diff(before, k.Primary().Status.Values); diff != "" || len(before) == 0 {
		t.Errorf("the status had %v (-before +after):\n%s", before, diff)
	}
}

func TestAPlanShowsARenewalAndChangesNothing(t *testing.T) {
	f := newFixture(t)
	f.Create(f.app)
	f.clock.SetTime(f.clock.Now().Add(-lifetime))
	earlier, err := f.workflow.ForClient(f.Client, workflow.Clock(f.clock))
	f.Must(err)
	_, err = earlier.Run(t.Context(), f.app)
	f.Must(err)
	app, before := harness.Read(f.Fixture, f.app), f.secret()

	plan, err := f.workflow.Plan(t.Context(), f.Client, app)
	f.Must(errors.Join(err, plan.Err()))
	changes := plan.Of("TLS").Changes
	if len(changes) != 1 || changes[0].Action != workflow.Updated || changes[0].Diff == "" {
		t.Fatalf("the plan has %v; want one update, with a diff", changes)
	}
	wantNoKey(t, "the plan", changes[0].Diff, before)
	if diff := cmp.Diff(before, f.secret()); diff != "" {
		t.Errorf("the Secret (-before +after):\n%s", diff)
	}
}

func TestItsSecretIsRemoved(t *testing.T) {
	f := newFixture(t)
	f.run()
	first := f.secret()
	f.set("suffix", "-2")
	f.AwaitGone(first)

	second := harness.Read(f.Fixture, &corev1.Secret{ObjectMeta: f.Meta("web-tls-2")})
	f.set("off", "yes")
	f.AwaitGone(second)

	f.set("off", "")
	f.AwaitReady(f.app)
	harness.Read(f.Fixture, second)
	f.Delete(f.app)
	f.AwaitGone(f.app, second)
}

func TestTheKeyStaysInTheSecret(t *testing.T) {
	f := newFixture(t)
	f.run()
	f.set("leak", "web-tls")
	f.AwaitUnready(f.app, "cannot use [hidden]")
	f.Settle()
	wantNoKey(t, "the App", fmt.Sprint(harness.Read(f.Fixture, f.app)), f.secret())
	wantNoKey(t, "an Event", fmt.Sprint(f.Events()), f.secret())
	wantNoKey(t, "the log", fmt.Sprint(f.Logs()), f.secret())
}

func wantNoKey(t *testing.T, where, text string, secret *corev1.Secret) {
	t.Helper()
	key := secret.Data[corev1.TLSPrivateKeyKey]
	for _, spelling := range []string{strings.Split(string(key), "\n")[2], base64.StdEncoding.EncodeToString(key)} {
		if strings.Contains(text, spelling) {
			t.Errorf("%s shows the key: %s", where, text)
		}
	}
}

func TestBuildChecksItsFields(t *testing.T) {
	b := workflow.New[*v1.App]("site")
	b.Add("TLS", &certificate.SelfSigned[*v1.App]{Lifetime: time.Minute})
	_, err := b.Build()
	for _, want := range []string{"TLS needs both SecretName and DNSNames", "TLS has a Lifetime of less than an hour"} {
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestRenewalWaitsForNoSlotInARollout(t *testing.T) {
	app := v1.NewApp("", "web")
	app.Spec.Values, app.Annotations = map[string]string{"hosts": host}, map[string]string{"espalier.dev/rollout": "hold"}
	k := workflowtest.New(t, newWorkflow(t), v1.NewScheme(), app)
	k.Restart(workflow.Rollout(workflow.RolloutOptions[*v1.App]{AtOnce: 1}))
	k.Converge()
	k.Advance(lifetime - time.Minute)
	k.Pass().WantWrites("update Secret web-tls").WantState(workflow.Held, "Trust")
}
