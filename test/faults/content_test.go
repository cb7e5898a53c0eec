package faults_test

import (
	"context"
	"encoding/base64"
	"fmt"
	"maps"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/matcher"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
)

// fromYAML returns an object of the kind. It has the namespace's name, which no other test's has.
func (f *fixture) fromYAML(kind schema.GroupVersionKind, text string) *unstructured.Unstructured {
	obj := &unstructured.Unstructured{}
	f.check(yaml.Unmarshal([]byte(text), &obj.Object))
	obj.SetGroupVersionKind(kind)
	obj.SetNamespace(f.Namespace)
	obj.SetName(f.Namespace)
	return obj
}

// byVersion declares an object that has the nth content while the App has version n.
func (f *fixture) byVersion(kind schema.GroupVersionKind, texts ...string) *workload.Object[*unstructured.Unstructured] {
	return &workload.Object[*unstructured.Unstructured]{
		Kind: kind, Ready: func(*dependent.Scope, *App, *unstructured.Unstructured) error { return nil },
		Desired: func(_ *dependent.Scope, a *App) (*unstructured.Unstructured, error) {
			return f.fromYAML(kind, texts[a.Spec.Version[0]-'1']), nil
		},
	}
}

// assertSpec checks the whole spec of the object that fromYAML names.
func (f *fixture) assertSpec(kind schema.GroupVersionKind, want string) {
	f.T.Helper()
	if diff := cmp.Diff(f.fromYAML(kind, want).Object["spec"], read(f, f.fromYAML(kind, "{}")).Object["spec"]); diff != "" {
		f.T.Errorf("the spec (-want +got):\n%s", diff)
	}
}

// serveKind creates a CRD, and waits until it is served.
func (f *fixture) serveKind(crd *apiextensionsv1.CustomResourceDefinition) {
	f.T.Helper()
	f.Create(crd)
	for _, version := range crd.Spec.Versions {
		list := &unstructured.UnstructuredList{}
		list.SetGroupVersionKind(schema.GroupVersionKind{Group: crd.Spec.Group, Version: version.Name, Kind: crd.Spec.Names.Kind + "List"})
		f.await(crd.Name+" is served", func(ctx context.Context) error { return f.Client.List(ctx, list) })
	}
}

func (f *fixture) assertSilentAcrossRestart() {
	f.T.Helper()
	f.assertStaysSilent()
	f.AssertRestartIsSilent()
}

const clearFields = `{"metadata":{"managedFields":[{}]}}`

func TestFault62KeyGoesAfterManagedFieldsWereCleared(t *testing.T) {
	t.Parallel()
	for name, clear := range map[string]func(f *fixture, obj client.Object){
		"under a running operator": func(f *fixture, obj client.Object) { f.Must(f.Patch(obj, clearFields)) },
		"while it is stopped": func(f *fixture, obj client.Object) {
			f.Stop()
			f.Must(f.Patch(obj, clearFields))
			f.AwaitPass(f.Start)
		},
		"and someone else applies first": func(f *fixture, obj client.Object) {
			f.Stop()
			f.Must(f.Patch(obj, clearFields))
			kind, err := f.Client.GroupVersionKindFor(obj)
			f.Must(err)
			note := f.fromYAML(kind, "metadata: {labels: {noted: x}}")
			note.SetName(obj.GetName())
			f.Must(f.Client.Apply(f.T.Context(), client.ApplyConfigurationFromUnstructured(note), client.FieldOwner("noter")))
			f.AwaitPass(f.Start)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for _, mode := range []cacheMode{whole, stripped} {
				t.Run(string(mode), func(t *testing.T) {
					f := newFixture(t)
					f.mode = mode
					f.install(f.build(dependents{
						"Config": &workload.Object[*corev1.ConfigMap]{Desired: f.shrinkingConfig},
						"Server": &workload.Object[*appsv1.Deployment]{Desired: f.shrinkingServer},
					}))
					f.addOthersFields()
					for _, obj := range []client.Object{f.configMap("a-config"), f.server()} {
						clear(f, obj)
						f.await("we own its fields again", func(context.Context) error {
							for _, entry := range read(f, obj).GetManagedFields() {
								if entry.Manager == f.name {
									return nil
								}
							}
							return fmt.Errorf("it has %v", obj.GetManagedFields())
						})
						f.Settle()
					}
					f.assertStaysSilent()
					f.assertSoleOwner()
				})
			}
		})
	}
}

// With no apply in between, only the digest can tell that the key was ours.
func TestFault62KeyLeavesBeforeWeApplyAgain(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		patch string
		want  map[string]string
	}{
		"all is ours":          {`{}`, map[string]string{"version": "2"}},
		"one key is someone's": {`{"data":{"theirs":"yes"}}`, map[string]string{"version": "2", "theirs": "yes", "dropped": "yes"}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.install(f.build(dependents{"Config": &workload.Object[*corev1.ConfigMap]{Desired: f.shrinkingConfig}}))
			f.Stop()
			f.Must(f.Patch(f.configMap("a-config"), c.patch))
			f.Must(f.Patch(f.configMap("a-config"), clearFields))
			f.setVersion("2")
			f.Start()
			f.awaitReadyUnfailed()
			if got := read(f, f.configMap("a-config")).Data; !maps.Equal(got, c.want) {
				t.Errorf("the ConfigMap holds %v; want %v", got, c.want)
			}
			f.assertStaysSilent()
		})
	}
}

func TestFault71LeftoverOfAStructThatWeGaveUpIsCleared(t *testing.T) {
	t.Parallel()
	for name, next := range map[string]*apiextensionsv1.CustomResourceConversion{
		"no conversion": nil, "the strategy None": {Strategy: apiextensionsv1.NoneConverter},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			kind := f.widgetKind("converted")
			f.install(f.build(dependents{"Kind": &workload.Object[*apiextensionsv1.CustomResourceDefinition]{
				Desired: func(_ *dependent.Scope, a *App) (*apiextensionsv1.CustomResourceDefinition, error) {
					crd := workload.CRD(kind)
					if crd.Spec.Conversion = next; a.Spec.Version == "1" {
						// With one version the webhook is never called.
						crd.Spec.Conversion = &apiextensionsv1.CustomResourceConversion{Strategy: apiextensionsv1.WebhookConverter, Webhook: &apiextensionsv1.WebhookConversion{
							ConversionReviewVersions: []string{"v1"},
							ClientConfig:             &apiextensionsv1.WebhookClientConfig{Service: &apiextensionsv1.ServiceReference{Namespace: f.Namespace, Name: "converter"}},
						}}
					}
					return crd, nil
				},
			}}))
			crd := workload.CRD(kind)
			assertKept := f.keep(crd)
			f.Must(f.Patch(crd, `{"spec":{"conversion":{"webhook":{"clientConfig":{"caBundle":"`+f.caBundle()+`"}}}}}`))
			f.setVersion("2")
			f.awaitReadyUnfailed()
			assertKept("after the change")
			if got := read(f, workload.CRD(kind)).Spec.Conversion; got.Strategy != apiextensionsv1.NoneConverter || got.Webhook != nil {
				t.Errorf("the conversion is %+v", got)
			}
			f.assertSilentAcrossRestart()
		})
	}
}

func (f *fixture) caBundle() string {
	return base64.StdEncoding.EncodeToString(f.Cluster.Config.CAData)
}

func TestFault71HalfAProbeIsCleared(t *testing.T) {
	f := newFixture(t)
	f.install(f.build(dependents{"Server": &workload.Object[*appsv1.Deployment]{Desired: func(_ *dependent.Scope, a *App) (*appsv1.Deployment, error) {
		server := f.server()
		if a.Spec.Version == "1" {
			server.Spec.Template.Spec.Containers[0].LivenessProbe = &corev1.Probe{
				ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Port: intstr.FromInt32(80)}},
			}
		}
		return server, nil
	}}}))
	server := f.server()
	f.Edit(server, func() { server.Spec.Template.Spec.Containers[0].LivenessProbe.HTTPGet.Path = "/theirs" })
	f.setVersion("2")
	f.awaitReadyUnfailed()
	if probe := read(f, f.server()).Spec.Template.Spec.Containers[0].LivenessProbe; probe != nil {
		t.Errorf("the probe is %v", probe)
	}
}

func TestFault72AggregatedRulesAreLeftToTheirController(t *testing.T) {
	t.Parallel()
	for name, rules := range map[string]string{"no rules": "[]", "stale rules": `[{apiGroups: [""], resources: [nodes], verbs: [get]}]`} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.Create(&rbacv1.ClusterRole{
				ObjectMeta: metav1.ObjectMeta{Name: f.Namespace + "-part", Labels: map[string]string{"part-of": f.Namespace}},
				Rules:      []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"pods"}, Verbs: []string{"get"}}},
			})
			f.run(f.build(dependents{"Role": f.byVersion(rbacv1.SchemeGroupVersion.WithKind("ClusterRole"),
				"{rules: "+rules+", aggregationRule: {clusterRoleSelectors: [{matchLabels: {part-of: "+f.Namespace+"}}]}}")}))
			f.Create(f.app)
			f.awaitStatus()
			f.await("the rules are filled in", func(context.Context) error {
				if role := read(f, &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: f.Namespace}}); len(role.Rules) != 1 || role.Rules[0].Resources[0] != "pods" {
					return fmt.Errorf("they are %v", role.Rules)
				}
				return nil
			})
			f.Settle()
			if writes := f.Proxy.Requests().For("clusterroles").Writes(); len(writes) != 1 {
				t.Fatalf("want one write, got %d", len(writes))
			}
			f.assertSilentAcrossRestart()
		})
	}
}

func TestFault72EmptyCABundleIsLeftToItsInjector(t *testing.T) {
	f := newFixture(t)
	kind := schema.GroupVersionKind{Group: "admissionregistration.k8s.io", Version: "v1", Kind: "ValidatingWebhookConfiguration"}
	// It has no rules, so it is never called.
	f.install(f.build(dependents{"Hook": f.byVersion(kind, `webhooks: [{name: a.example.com, sideEffects: None, admissionReviewVersions: [v1],
  clientConfig: {caBundle: "", service: {namespace: `+f.Namespace+`, name: hook}}}]`)}))
	f.Proxy.Reset()
	inject := client.RawPatch(types.JSONPatchType, []byte(`[{"op":"add","path":"/webhooks/0/clientConfig/caBundle","value":"`+f.caBundle()+`"}]`))
	f.AwaitPass(func() {
		f.Must(f.Client.Patch(t.Context(), f.fromYAML(kind, "{}"), inject, client.FieldOwner("injector")))
	})
	f.AssertSilent("after the injection")
}

// releaseKind has a schema, with free-form content in spec.values.
func (f *fixture) releaseKind() schema.GroupVersionKind {
	kind := f.widgetKind("release")
	crd := workload.CRD(kind)
	crd.Spec.Versions[0].Schema.OpenAPIV3Schema = &apiextensionsv1.JSONSchemaProps{}
	f.Must(yaml.Unmarshal([]byte(`{type: object, properties: {spec: {type: object, properties: {
  values: {type: object, x-kubernetes-preserve-unknown-fields: true}, chart: {type: string}, expiry: {type: string, nullable: true},
  labels: {type: object, additionalProperties: {type: string}},
  hooks: {type: array, items: {type: object, properties: {name: {type: string}, args: {type: array, items: {type: string}}}}}}}}}`),
		crd.Spec.Versions[0].Schema.OpenAPIV3Schema))
	f.serveKind(crd)
	return kind
}

func TestFault73NullInFreeFormContentIsSent(t *testing.T) {
	f := newFixture(t)
	kind := f.releaseKind()
	specs := []string{
		"spec: {expiry: null, values: {probe: null, deep: {a: null}, list: [{a: null}], size: 1, limits: {cpu: 1}}}",
		"spec: {expiry: null, values: {probe: null, deep: {a: null}, list: [{a: null}], size: 1, limits: {cpu: 1}, new: null}}",
		"spec: {expiry: null, values: {probe: null, deep: {a: null}, list: [{}], size: 1, limits: {cpu: 1}}}",
		"spec: {expiry: soon, values: {probe: {path: /}, deep: null, list: null, size: null, limits: null}}",
	}
	w := f.build(dependents{"Release": f.byVersion(kind, specs...)})
	f.install(w)
	f.assertSpec(kind, specs[0])
	if writes := f.Proxy.Requests().For("widgets").Writes(); len(writes) != 1 {
		t.Errorf("want one write, got:\n%v", writes)
	}
	f.assertSilentAcrossRestart()

	f.AwaitPass(func() { f.Must(f.Patch(f.fromYAML(kind, "{}"), `{"spec":{"values":{"probe":null,"deep":{"a":1}}}}`)) })
	f.Settle()
	f.assertSpec(kind, specs[0])

	edited := read(f, f.app).DeepCopy()
	edited.Spec.Version = "2"
	if diff := f.plannedDiff(w, edited); !regexp.MustCompile(`\+ +new: null`).MatchString(diff) {
		t.Errorf("the plan does not show the new null:\n%s", diff)
	}
	for i := 1; i < len(specs); i++ {
		f.setVersion(fmt.Sprint(i + 1))
		f.awaitReadyUnfailed()
		f.assertSpec(kind, specs[i])
	}
	f.assertSilentAcrossRestart()
}

func TestFault73NullThatTheSchemaForbidsIsLeftOut(t *testing.T) {
	f := newFixture(t)
	kind := f.releaseKind()
	const forbidden = "chart: null, unknown: null, labels: {a: null, b: c}, hooks: [{name: a, args: null}]"
	f.run(f.build(dependents{"Release": f.byVersion(kind,
		"{metadata: {annotations: null}, spec: {"+forbidden+", values: {chart: null, metadata: {creationTimestamp: null}}}}",
		"spec: {"+forbidden+", values: {size: 2}}")}))
	f.Create(f.app)
	f.awaitReadyUnfailed()
	f.assertSpec(kind, "spec: {labels: {b: c}, hooks: [{name: a}], values: {chart: null, metadata: {}}}")
	f.assertSilentAcrossRestart()
	f.Must(f.Patch(f.fromYAML(kind, "{}"), `{"spec":{"chart":"theirs"}}`))
	f.setVersion("2")
	f.awaitReadyUnfailed()
	f.assertSpec(kind, "spec: {chart: theirs, labels: {b: c}, hooks: [{name: a}], values: {size: 2}}")
	f.assertStaysSilent()
}

// These nulls say nothing, and sending them would rewrite objects at an upgrade.
func TestFault73AccidentalNullsKeepTheDigest(t *testing.T) {
	f := newFixture(t)
	graph := func(withNulls bool) dependents {
		site := f.byVersion(siteKind)
		site.Desired = func(*dependent.Scope, *App) (*unstructured.Unstructured, error) {
			obj := f.fromYAML(siteKind, "spec: {template: {metadata: {name: a}}}")
			if withNulls {
				obj = f.fromYAML(siteKind, "{status: null, metadata: {labels: null}, spec: {template: {metadata: {name: a, creationTimestamp: null}}}}")
				maps.Copy(obj.Object["spec"].(map[string]any), map[string]any{"list": []string(nil), "map": map[string]any(nil), "pointer": (*int)(nil)})
			}
			return obj, nil
		}
		return dependents{"Site": site, "Config": f.byVersion(corev1.SchemeGroupVersion.WithKind("ConfigMap"),
			map[bool]string{false: "data: {a: b}", true: "data: {a: b, c: null}"}[withNulls])}
	}
	f.install(f.build(graph(false)))
	if matcher.Recorded(read(f, f.fromYAML(siteKind, "{}"))).Digest == "" {
		t.Fatal("the Site has no digest")
	}
	f.deploy(f.build(graph(true)))
	f.AssertSilent("with the nulls")
}

func (f *fixture) plannedDiff(w *workflow.Workflow[*App], app *App) string {
	f.T.Helper()
	plan, err := w.Plan(f.T.Context(), f.Client, app)
	f.Must(err)
	var diff strings.Builder
	for _, outcome := range plan.Outcomes {
		for _, change := range outcome.Changes {
			diff.WriteString(change.Diff)
		}
	}
	return diff.String()
}

func TestFault74InitialOnlyInAnAtomicList(t *testing.T) {
	t.Parallel()
	start := func(t *testing.T, path string) *fixture {
		f := newFixture(t)
		f.run(f.build(dependents{"Nodes": &workload.Object[*appsv1.StatefulSet]{
			Recreate: true, InitialOnly: func(*App) []string { return []string{path} },
			Desired: func(_ *dependent.Scope, a *App) (*appsv1.StatefulSet, error) {
				nodes := f.nodesWith(0, "data")
				if a.Spec.Version != "1" {
					nodes.Spec.MinReadySeconds, nodes.Spec.VolumeClaimTemplates[0].Spec.Resources.Requests = 1, gibibytes(2)
				}
				return nodes, nil
			},
		}}))
		f.Create(f.app)
		return f
	}
	for _, path := range []string{"[name=data].spec.resources", "[metadata.name=data].spec.resources.requests.storage", "[name=data]"} {
		t.Run(path, func(t *testing.T) {
			f := start(t, "spec.volumeClaimTemplates"+path)
			f.awaitReadyUnfailed()
			assertKept := f.keep(f.nodesWith(0))
			f.setVersion("2")
			f.awaitReadyUnfailed()
			assertKept("after the size changed")
			if spec := read(f, f.nodesWith(0)).Spec; spec.MinReadySeconds != 1 || spec.VolumeClaimTemplates[0].Spec.Resources.Requests.Storage().String() != "1Gi" {
				t.Errorf("want the other change and the first size, got %+v", spec)
			}
			f.assertSilentAcrossRestart()
		})
	}
	for path, want := range map[string]string{
		"spec.volumeClaimTemplates.spec.resources":  "volumeClaimTemplates is a list",
		"spec.volumeClaimTemplates[nmae=data].spec": "no item of volumeClaimTemplates has the field nmae",
		"spec.template[name=main].spec":             "template is not a list",
	} {
		t.Run(path, func(t *testing.T) {
			f := start(t, path)
			f.awaitVerdict()
			f.assertUnready(path, want)
		})
	}
}

// assertUnready checks the status as it is now.
func (f *fixture) assertUnready(parts ...string) {
	f.T.Helper()
	if ready := f.condition("Ready"); ready.Status != metav1.ConditionFalse || !containsAll(ready.Message, parts...) {
		f.T.Fatalf("want Ready to be false with %q, got %s: %s", parts, ready.Status, ready.Message)
	}
}

func TestFault74OthersValueInAnAtomicListStays(t *testing.T) {
	f := newFixture(t)
	site := f.byVersion(siteKind, "spec: {tier: a, pools: [{name: a, size: 1, image: v1}]}", "spec: {tier: a, pools: [{name: a, size: 1, image: v2}]}")
	site.InitialOnly = func(*App) []string { return []string{"spec.pools[name=a].size"} }
	f.install(f.build(dependents{"Site": site}))
	f.Proxy.Reset()
	f.AwaitPass(func() {
		f.Must(f.Patch(f.fromYAML(siteKind, "{}"), `{"spec":{"pools":[{"name":"a","size":5,"image":"v1"}]}}`))
	})
	f.AssertSilent("after the size was changed")
	f.AwaitPass(func() {
		f.Must(f.Patch(f.fromYAML(siteKind, "{}"), `{"spec":{"pools":[{"name":"a","size":5,"image":"theirs"}]}}`))
	})
	f.Settle()
	f.assertSpec(siteKind, "spec: {tier: a, pools: [{name: a, size: 5, image: v1}]}")
	f.setVersion("2")
	f.awaitReadyUnfailed()
	f.assertSpec(siteKind, "spec: {tier: a, pools: [{name: a, size: 5, image: v2}]}")
}

func TestFault86HandingReplicasToAnAutoscaler(t *testing.T) {
	f := newFixture(t)
	f.keepPodsPending()
	build := func(replicas *int32, initialOnly ...string) *workflow.Workflow[*App] {
		return f.build(dependents{"Server": &workload.Object[*appsv1.Deployment]{
			InitialOnly: func(*App) []string { return initialOnly },
			Ready:       func(*dependent.Scope, *App, *appsv1.Deployment) error { return nil },
			Desired: func(*dependent.Scope, *App) (*appsv1.Deployment, error) {
				server := f.server()
				server.Spec.Replicas = replicas
				return server, nil
			},
		}})
	}
	f.install(build(new(int32(3))))
	if diff := f.plannedDiff(build(nil), read(f, f.app)); !containsAll(diff, "-  replicas: 3\n", "+  replicas: 1\n") {
		t.Errorf("the plan does not show the fall:\n%s", diff)
	}
	if diff := f.plannedDiff(build(nil, "spec.replicas"), f.app); diff != "" {
		t.Errorf("with InitialOnly the plan has:\n%s", diff)
	}
	f.deploy(build(nil, "spec.replicas"))
	if got := *read(f, f.server()).Spec.Replicas; got != 3 {
		t.Errorf("with InitialOnly it has %d replicas; want 3", got)
	}
}
