package faults_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/eventsource"
	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
	"github.com/espalier/espalier/workflow/schedule"
)

// runCaching starts an operator whose cache has settings of its own for the kind of obj.
func runCaching[P client.Object](f *fixture, w *workflow.Workflow[P], obj client.Object, settings cache.ByObject) {
	f.T.Helper()
	f.Operator = harness.Start(f.T, f.Cluster, harness.Config{
		Namespaces: f.namespaces, Proxy: f.Proxy,
		Options: func(o manager.Options) manager.Options {
			o.Cache.ByObject = map[client.Object]cache.ByObject{obj: settings}
			return o
		},
		Setup: func(mgr manager.Manager) error {
			return w.SetupWithManager(mgr, workflow.Schedule(schedule.Options[P]{Backoff: f.backoff}))
		},
	})
}

// listen joins the manager's informer of a kind, as a controller of the author's does.
func (f *fixture) listen(obj client.Object) (awaitSeen func(name string)) {
	f.T.Helper()
	informer, err := (*f.cache.Load()).GetInformer(f.T.Context(), obj, cache.BlockUntilSynced(false))
	f.Must(err)
	var seen sync.Map
	_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{AddFunc: func(obj any) { seen.Store(obj.(client.Object).GetName(), nil) }})
	f.Must(err)
	return func(name string) {
		f.T.Helper()
		f.await("the author's controller sees "+name, func(context.Context) error {
			if informer.IsStopped() {
				f.T.Fatal("its informer has been stopped")
			}
			if _, is := seen.Load(name); !is {
				return errors.New("it has not")
			}
			return nil
		})
	}
}

// holdLists keeps the informers of a resource from getting an answer.
func (f *fixture) holdLists(resource string) (release func()) {
	held, release := context.WithCancel(f.T.Context())
	f.Proxy.Intercept(func(r proxy.Request, _ func() int) error {
		if r.Class == proxy.Informer && r.Resource == resource {
			<-held.Done()
		}
		return nil
	})
	return release
}

// copying is a graph that copies the Secret "token" into a ConfigMap.
type copying struct {
	Token  dependent.Ref[*App, *corev1.Secret]
	Config workload.Object[*corev1.ConfigMap] `dependsOn:"Token"`
}

func newCopying(namespace string) *copying {
	g := &copying{Token: refTo("token")}
	g.Token.Namespace = func(*dependent.Scope, *App) (string, error) { return namespace, nil }
	g.Config.Desired = func(s *dependent.Scope, a *App) (*corev1.ConfigMap, error) {
		return &corev1.ConfigMap{ObjectMeta: named(a, "config"), Data: map[string]string{"version": string(g.Token.Get(s).Data["version"])}}, nil
	}
	return g
}

// assertFollowsToken creates the App, and checks that it sees the token come and change.
func (f *fixture) assertFollowsToken(namespace string) {
	f.T.Helper()
	f.Create(f.app)
	f.awaitReason("Converging", "token does not exist")
	token := f.secret("token")
	token.Namespace, token.StringData = namespace, map[string]string{"version": "1"}
	f.Create(token)
	f.awaitReason("Converged")
	f.Must(f.Patch(token, `{"stringData":{"version":"2"}}`))
	f.awaitVersion("a-config", "2")
	f.AssertRestartIsSilent()
}

func TestFault66RefFindsWhatTheCacheHides(t *testing.T) {
	t.Parallel()
	ours := labels.SelectorFromSet(labels.Set{"team": "shop"})
	for name, settings := range map[string]cache.ByObject{
		"a label selector": {Label: ours},
		"a field selector": {Field: fields.OneTermEqualSelector("type", "kubernetes.io/tls")},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			runCaching(f, f.buildStruct(newCopying("")), &corev1.Secret{}, settings)
			f.assertFollowsToken(f.Namespace)
		})
	}

	t.Run("its namespaces", func(t *testing.T) {
		f := newFixture(t)
		elsewhere := f.Cluster.Namespace(t)
		f.start(newCopying(elsewhere))
		f.assertFollowsToken(elsewhere)
	})

	t.Run("one that it shows costs no watch, until it loses the label", func(t *testing.T) {
		f := newFixture(t)
		token := f.secret("token")
		token.Labels = map[string]string{"team": "shop"}
		f.Create(token)
		runCaching(f, f.buildStruct(newCopying("")), &corev1.Secret{}, cache.ByObject{Label: ours})
		f.Create(f.app)
		f.awaitReady()
		if watches := f.Proxy.OpenWatches()["secrets"]; watches != 1 {
			t.Errorf("there are %d watches of Secrets; want 1", watches)
		}
		f.Must(f.Patch(token, `{"metadata":{"labels":null},"stringData":{"version":"2"}}`))
		f.awaitReason("Converged")
		f.awaitVersion("a-config", "2")
	})

	t.Run("Refs names the selector", func(t *testing.T) {
		f := newFixture(t)
		runCaching(f, f.build(dependents{"Tokens": &dependent.Refs[*App, *corev1.Secret]{
			Selector: func(*dependent.Scope, *App) (labels.Selector, error) { return labels.Everything(), nil },
			Ready:    func(*dependent.Scope, *App, []*corev1.Secret) error { return dependent.Wait("there is none") },
		}}), &corev1.Secret{}, cache.ByObject{Label: ours})
		f.Create(f.app)
		f.awaitReason("Converging", "there is none", "selector", "team=shop")
	})
}

func TestFault76DeadConversionWebhookHoldsUpOnlyItsKind(t *testing.T) {
	t.Parallel()
	f := fixtureOn(t, fragile.Take(t)) // the garbage collector could not list the kind either
	webhook := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) }))
	t.Cleanup(webhook.Close)
	authority, err := cert.EncodeCertificates(webhook.Certificate())
	f.Must(err)
	stored := f.widgetKind("converted")
	crd := workload.CRD(stored)
	second := crd.Spec.Versions[0]
	second.Name, second.Storage = "v2", false
	crd.Spec.Versions = append(crd.Spec.Versions, second)
	crd.Spec.Conversion = &apiextensionsv1.CustomResourceConversion{Strategy: apiextensionsv1.WebhookConverter, Webhook: &apiextensionsv1.WebhookConversion{
		ConversionReviewVersions: []string{"v1"}, ClientConfig: &apiextensionsv1.WebhookClientConfig{URL: &webhook.URL, CABundle: authority},
	}}
	f.Create(crd)
	f.createWidget(stored)
	f.Edit(crd, func() { crd.Spec.Names.ShortNames = []string{"wdg"} }) // only a change of the spec empties the server's watch cache

	widget := &dependent.Ref[*App, *unstructured.Unstructured]{
		Kind: stored.GroupKind().WithVersion("v2"), Name: func(*dependent.Scope, *App) (string, error) { return "theirs", nil },
		Ready: func(*dependent.Scope, *App, *unstructured.Unstructured) error { return nil },
	}
	f.Create(f.app)
	f.run(f.build(dependents{"Widget": widget, "Config": new(versioned("config"))}))
	f.awaitReason("Converging", "Widget: ", "cannot be listed", "conversion webhook")
	f.awaitVersion("a-config", "1")
	f.await("a controller of the author's could start", func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		if !(*f.cache.Load()).WaitForCacheSync(ctx) {
			return errors.New("the manager's cache has an informer that does not sync")
		}
		return nil
	})

	f.Must(f.Patch(crd, `{"spec":{"conversion":{"strategy":"None","webhook":null}}}`))
	f.awaitReady()
}

func TestFault76ListThatFailsHoldsUpOnlyItsKind(t *testing.T) {
	f := newFixture(t)
	mend := f.Proxy.Intercept(func(r proxy.Request, _ func() int) error {
		if r.Class == proxy.Informer && r.Resource == "secrets" {
			return errors.New("the key has gone")
		}
		return nil
	})
	f.Create(f.app)
	f.start(newTwo())
	f.awaitReason("Converging", "Password: ", "cannot be listed", "the key has gone")
	f.awaitVersion("a-config", "1")
	mend()
	f.awaitReady()
}

// gauge is a Go type that not every object of its kind fits.
type gauge struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Level             int `json:"level"`
}

type gaugeList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []gauge `json:"items"`
}

func (g *gauge) DeepCopyObject() runtime.Object { return &gauge{g.TypeMeta, *g.DeepCopy(), g.Level} }

func (l *gaugeList) DeepCopyObject() runtime.Object {
	return &gaugeList{l.TypeMeta, l.ListMeta, slices.Clone(l.Items)}
}

func TestFault76UndecodableObjectHoldsUpOnlyItsKind(t *testing.T) {
	f := newFixture(t)
	kind := f.widgetKind("typed")
	f.Create(workload.CRD(kind))
	odd := f.createWidget(kind)
	f.Must(f.Patch(odd, `{"level":"high"}`))
	ref := &dependent.Ref[*App, *gauge]{Name: func(*dependent.Scope, *App) (string, error) { return "theirs", nil }}
	w := f.build(dependents{"Gauge": ref, "Config": new(versioned("config"))})
	withGauge := func(o manager.Options) manager.Options {
		o.Scheme = workload.NewScheme()
		o.Scheme.AddKnownTypeWithName(kind, &gauge{})
		o.Scheme.AddKnownTypeWithName(kind.GroupVersion().WithKind("WidgetList"), &gaugeList{})
		metav1.AddToGroupVersion(o.Scheme, kind.GroupVersion())
		return o
	}
	f.StartOperator(harness.Config{Options: withGauge, Setup: func(mgr manager.Manager) error { return w.SetupWithManager(mgr) }})
	f.Create(f.app)
	f.awaitUnready("Gauge: ", "cannot be listed", "level")
	f.awaitVersion("a-config", "1")
	f.Must(f.Patch(odd, `{"level":1}`))
	f.awaitReady()
}

func TestFault77SlowInformerStays(t *testing.T) {
	f := newFixture(t)
	f.restrict("Role", rulesWithout(""))
	release := f.holdLists("secrets")
	f.start(newTwo())
	f.Create(f.app)
	f.awaitUnready("Password: ")
	f.awaitVersion("a-config", "1")
	awaitSeen := f.listen(&corev1.Secret{})
	time.Sleep(31*time.Second - time.Since(f.Proxy.Requests().For("secrets")[0].Time)) // nothing gives it up meanwhile
	release()
	awaitSeen("a-password")
	f.awaitReady()
}

func TestFault77SlowListAfterARestartLeavesStatusAlone(t *testing.T) {
	f := newFixture(t)
	f.converge(newTwo())
	release := f.holdLists("secrets")
	f.Restart()
	f.Settle()
	f.AwaitPass(release)
	f.AssertSilent("after a restart")
}

// informerOf finds the manager's informer of a kind, and does not use it.
func (f *fixture) informerOf(kind schema.GroupVersionKind) (awaitStopped func()) {
	f.T.Helper()
	informer, err := (*f.cache.Load()).GetInformer(f.T.Context(), f.customObject(kind, ""))
	f.Must(err)
	return func() {
		f.T.Helper()
		f.await("the informer stops", func(context.Context) error {
			if !informer.IsStopped() {
				return fmt.Errorf("it has sent\n%v", f.Proxy.Requests().For("widgets"))
			}
			return nil
		})
	}
}

func TestFault78InformerFollowsItsCRD(t *testing.T) {
	t.Parallel()
	// start converges an App whose optional Ref finds nothing, so that no event tells of the CRD's end.
	start := func(f *fixture) (schema.GroupVersionKind, *apiextensionsv1.CustomResourceDefinition) {
		kind := f.widgetKind("passing")
		crd := workload.CRD(kind)
		f.Create(crd)
		f.Delete(f.createWidget(kind))
		f.install(f.build(dependents{"Widget": &dependent.Ref[*App, *unstructured.Unstructured]{
			Kind: kind, Optional: always, Name: func(*dependent.Scope, *App) (string, error) { return "theirs", nil },
		}}))
		return kind, crd
	}
	comeBack := func(f *fixture, kind schema.GroupVersionKind) {
		f.Create(workload.CRD(kind))
		f.createWidget(kind)
		f.awaitUnready("Widget: ", "has not reported")
	}
	for name, remove := range map[string]func(*fixture, *apiextensionsv1.CustomResourceDefinition){
		"the CRD is deleted": func(f *fixture, crd *apiextensionsv1.CustomResourceDefinition) { f.Delete(crd) },
		"its version is not served for a while": func(f *fixture, crd *apiextensionsv1.CustomResourceDefinition) {
			f.Edit(crd, func() { crd.Spec.Versions[0].Served = false })
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			kind, crd := start(f)
			awaitStopped := f.informerOf(kind)
			remove(f, crd)
			awaitStopped()
			f.Must(client.IgnoreNotFound(f.Client.Delete(t.Context(), crd)))
			f.AwaitGone(crd)
			comeBack(f, kind)
		})
	}

	t.Run("one that two workflows share stops", func(t *testing.T) {
		f := newFixture(t)
		kind := f.widgetKind("twice")
		crd := workload.CRD(kind)
		f.Create(crd)
		f.StartOperator(harness.Config{Setup: func(mgr manager.Manager) (err error) {
			f.cache.Store(new(mgr.GetCache()))
			for name, prefix := range map[string]string{"first": "", "second": "Second"} {
				f.name = name
				w := f.build(dependents{"Widget": custom(kind, name, map[string]any{})}, workflow.ConditionPrefix(prefix))
				err = errors.Join(err, w.SetupWithManager(mgr))
			}
			return err
		}})
		f.Create(f.app)
		f.awaitUnready("has not reported")
		f.AwaitCondition(f.app, "SecondReady", "False", "has not reported")
		awaitStopped := f.informerOf(kind)
		f.Delete(crd)
		awaitStopped()
	})

	t.Run("one that the author's controller shares stays", func(t *testing.T) {
		f := newFixture(t)
		kind := f.widgetKind("shared")
		crd := workload.CRD(kind)
		f.Create(crd)
		f.run(f.build(dependents{"Widget": custom(kind, "ours", map[string]any{})}))
		f.Create(f.app)
		f.awaitUnready("has not reported")
		awaitSeen := f.listen(f.customObject(kind, ""))
		f.Delete(crd)
		f.awaitUnready("does not serve it")
		f.AwaitGone(crd)
		f.Create(workload.CRD(kind))
		f.createWidget(kind)
		awaitSeen("theirs")
		f.awaitUnready("has not reported")
	})
}

func TestFault79MinimalRoleWorks(t *testing.T) {
	t.Parallel()
	readSecrets := func(names ...string) []rbacv1.PolicyRule {
		return []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"secrets"}, Verbs: []string{"list", "watch"}, ResourceNames: names}}
	}
	// restrict lets the operator read Secrets only in a namespace of its own, which it returns.
	restrict := func(f *fixture, rules []rbacv1.PolicyRule) string {
		user, home := f.actAs(), fixtureOn(f.T, f.Cluster)
		f.grant(user, "apps", rulesWithout("secrets", "get", "list", "watch"))
		home.grant(user, "secrets", rules)
		return home.Namespace
	}
	byName := fields.OneTermEqualSelector("metadata.name", "token")
	for name, test := range map[string]struct {
		rules []rbacv1.PolicyRule
		field fields.Selector
	}{
		"a Ref in the operator's namespace": {readSecrets(), nil},
		"resourceNames":                     {readSecrets("token"), byName},
		"resourceNames, and no selector":    {readSecrets("token"), nil},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			home := restrict(f, test.rules)
			runCaching(f, f.buildStruct(newCopying(home)), &corev1.Secret{}, cache.ByObject{Namespaces: map[string]cache.Config{home: {}}, Field: test.field})
			f.assertFollowsToken(home)
		})
		t.Run(name+", through a source", func(t *testing.T) {
			f := newFixture(t)
			home := restrict(f, test.rules)
			g := newCopying(home)
			g.Token.Source = &eventsource.Source{Name: "token", Namespaces: []string{home}, Fields: test.field}
			f.start(g)
			f.assertFollowsToken(home)
		})
	}

	t.Run("a Ref to another name is refused", func(t *testing.T) {
		f := newFixture(t)
		home := restrict(f, readSecrets("another"))
		f.start(newCopying(home))
		f.Create(f.app)
		f.awaitReason("Failed", "Token: ", "cannot list secrets", "token", home)
	})

	t.Run("a Role for the objects of a cluster-scoped primary", func(t *testing.T) {
		f := newFixture(t)
		f.grant(f.actAs(rbacv1.PolicyRule{APIGroups: []string{"*"}, Resources: []string{"regions", "regions/status"}, Verbs: []string{"*"}}), "objects", rulesWithout(""))
		region := f.customObject(regionKind, f.Namespace)
		region.SetNamespace("")
		region.SetLabels(map[string]string{"test": f.Namespace})
		config := &dependent.Object[*unstructured.Unstructured, *corev1.ConfigMap]{
			Desired: func(*dependent.Scope, *unstructured.Unstructured) (*corev1.ConfigMap, error) {
				return f.configMap("config"), nil
			},
		}
		b := workflow.New[*unstructured.Unstructured](f.name, workflow.PrimaryKind(regionKind),
			workflow.Selector(labels.SelectorFromSet(region.GetLabels())), workflow.OrderedDeletion())
		b.Add("Config", config)
		w, err := b.Build()
		f.Must(err)
		runCaching(f, w, &corev1.ConfigMap{}, cache.ByObject{})
		f.Create(region)
		f.await("the Region is Ready", func(ctx context.Context) error {
			_, err := harness.CheckCondition(ctx, f.Client, region, "Ready", "True")
			return err
		})
		f.Delete(region)
		f.AwaitGone(region, f.configMap("config"))
	})
}
