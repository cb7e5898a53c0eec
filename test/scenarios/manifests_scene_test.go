package scenarios_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/workflow"
)

type Manifests = dependent.Manifests[*App]

// documents are what an App's value "has" chooses from. NS stands for its namespace, which keeps the tests apart.
var documents = map[string]string{
	"config":  `{apiVersion: v1, kind: ConfigMap, metadata: {name: config}, data: {mode: first}}`,
	"config'": `{apiVersion: v1, kind: ConfigMap, metadata: {name: config}, data: {mode: second}}`,
	"other":   `{apiVersion: v1, kind: ConfigMap, metadata: {name: other}}`,
	"kept":    `{apiVersion: v1, kind: ConfigMap, metadata: {name: other, annotations: {helm.sh/resource-policy: keep}}}`,
	"secret":  `{apiVersion: v1, kind: Secret, metadata: {name: secret}, stringData: {password: correct-horse}}`,
	"account": `{apiVersion: v1, kind: ServiceAccount, metadata: {name: account}}`,
	"space":   `{apiVersion: v1, kind: Namespace, metadata: {name: NS-more}}`,
	"far":     `{apiVersion: v1, kind: ConfigMap, metadata: {name: far, namespace: NS-more}}`,
	"claim":   `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: claim}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`,
	"role":    `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: NS-role}, rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]}`,
	"binding": `{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: binding}, subjects: [{kind: ServiceAccount, name: account}],
		roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: NS-role}}`,
	"view": `{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: view}, subjects: [{kind: ServiceAccount, name: account}],
		roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}}`,
	"web": `{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {replicas: 0, selector: {matchLabels: {app: web}},
		template: {metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: web}]}}}}`,
	"broken": `{apiVersion: apps/v1, kind: Deployment, metadata: {name: broken}, spec: {replicas: -1}}`,
	"job": `{apiVersion: batch/v1, kind: Job, metadata: {name: job}, spec: {completions: 0, ttlSecondsAfterFinished: 0,
		template: {spec: {restartPolicy: Never, containers: [{name: job, image: job}]}}}}`,
	"scaler1": `{apiVersion: autoscaling/v1, kind: HorizontalPodAutoscaler, metadata: {name: one}, spec: {maxReplicas: 2, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: a}}}`,
	"scaler2": `{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: one}, spec: {maxReplicas: 3, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: a}}}`,
	"second":  `{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: two}, spec: {maxReplicas: 3, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: b}}}`,
	"crd": `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: mice.NS.example.com},
		spec: {group: NS.example.com, scope: Namespaced, names: {kind: Mouse, plural: mice},
		versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`,
	"mouse": `{apiVersion: NS.example.com/v1, kind: Mouse, metadata: {name: mouse}, spec: {buttons: 2}}`,
	"hook": `{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: NS-hook},
		webhooks: [{name: hook.example.com, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {service: {name: web, namespace: NS}}}]}`,
	"unreadable": "kind: [",
}

func load(namespace, names string) ([]client.Object, error) {
	files := fstest.MapFS{}
	for name := range strings.FieldsSeq(names) {
		files[name+".yaml"] = &fstest.MapFile{Data: []byte(strings.NewReplacer("NS", namespace, "\t", " ").Replace(documents[name]))}
	}
	return dependent.LoadManifests(files)
}

// bundle is an App whose workflow has a Manifests named Bundle.
type bundle struct {
	*harness.Fixture
	app       *App
	manifests *Manifests

	// These take effect at the next start.
	declare func(*workflow.Builder[*App])
	options []workflow.Option
	setup   []workflow.SetupOption
	narrow  bool // and lean
}

func newBundle(t *testing.T) *bundle {
	t.Helper()
	t.Parallel()
	b := &bundle{Fixture: harness.New(t, shared.Get(t))}
	b.app = &App{ObjectMeta: b.Meta("app")}
	b.manifests = &Manifests{
		Desired: func(_ *Scope, app *App) ([]client.Object, error) { return load(app.Namespace, app.Spec.Values["has"]) },
		When:    func(app *App) (bool, error) { return app.Spec.Values["has"] != "", nil },
	}
	b.declare = func(w *workflow.Builder[*App]) { w.Add("Bundle", b.manifests) }
	return b
}

func (b *bundle) build() *workflow.Workflow[*App] {
	b.T.Helper()
	builder := workflow.New[*App](b.Namespace, b.options...)
	b.declare(builder)
	w, err := builder.Build()
	b.Must(err)
	return w
}

// start runs an operator that remembers nothing.
func (b *bundle) start() {
	b.T.Helper()
	if b.Operator != nil {
		b.Stop()
	}
	w := b.build()
	config := harness.Config{
		Namespaces: []string{b.Namespace + "-more"},
		Setup:      func(mgr manager.Manager) error { return w.SetupWithManager(mgr, b.setup...) },
	}
	if b.narrow {
		config.Options = func(o manager.Options) manager.Options { return workflow.Lean(workflow.Narrow(o, w), w) }
	}
	b.StartOperator(config)
}

// give sets the documents of the App, or creates it with them.
func (b *bundle) give(names string) {
	b.T.Helper()
	set := func() { b.app.Spec.Values = map[string]string{"has": names} }
	if b.app.UID == "" {
		set()
		b.Create(b.app)
	} else {
		b.Edit(b.app, set)
	}
}

// install starts the operator, and returns the writes that made the App ready.
func (b *bundle) install(names string) []string {
	b.T.Helper()
	b.start()
	return b.change(names)
}

// change returns the writes that made the App ready again.
func (b *bundle) change(names string) []string {
	b.T.Helper()
	b.give(names)
	b.AwaitReady(b.app)
	return b.writes()
}

// writes waits for silence, and returns the accepted writes of objects since the last call, like "delete config".
func (b *bundle) writes() []string {
	b.Settle()
	var writes []string
	for _, r := range b.Proxy.Reset().Writes().Where(func(r proxy.Request) bool { return r.Resource != "apps" && r.Code/100 == 2 }) {
		writes = append(writes, r.Verb+" "+strings.ReplaceAll(r.Name, b.Namespace, "NS"))
	}
	return writes
}

// object returns a document's object, with no content.
func (b *bundle) object(name string) *unstructured.Unstructured {
	b.T.Helper()
	objects, err := load(b.Namespace, name)
	b.Must(err)
	obj := &unstructured.Unstructured{}
	obj.SetGroupVersionKind(objects[0].GetObjectKind().GroupVersionKind())
	obj.SetName(objects[0].GetName())
	if obj.SetNamespace(objects[0].GetNamespace()); !slices.Contains([]string{"space", "role", "crd", "hook"}, name) && obj.GetNamespace() == "" {
		obj.SetNamespace(b.Namespace)
	}
	return obj
}

func (b *bundle) live(name string) *unstructured.Unstructured {
	b.T.Helper()
	return harness.Read(b.Fixture, b.object(name))
}

// keeps returns a check that the objects are still those that exist now, and are not being deleted.
func (b *bundle) keeps(names ...string) (check func()) {
	b.T.Helper()
	uids := func() (all []string) {
		for _, name := range names {
			obj := b.live(name)
			all = append(all, fmt.Sprint(name, " ", obj.GetUID(), " ", obj.GetDeletionTimestamp()))
		}
		return all
	}
	before := uids()
	return func() { b.T.Helper(); b.equal("the objects", uids(), before...) }
}

func (b *bundle) equal(what string, got []string, want ...string) {
	b.T.Helper()
	if !slices.Equal(got, want) {
		b.T.Errorf("%s:\n got %q\nwant %q", what, got, want)
	}
}

// awaitState waits until the entries of the App's state are these.
func (b *bundle) awaitState(entries string) {
	b.T.Helper()
	want := `{"primary":"` + b.Namespace + `/app","dependents":{` + entries + `}}`
	b.Await("the state", func(ctx context.Context) error {
		app := &App{}
		err := b.Client.Get(ctx, client.ObjectKeyFromObject(b.app), app)
		if got := app.Annotations["state.espalier.dev/"+b.Namespace]; got != want && (got != "" || entries != "") {
			return fmt.Errorf("it is %s, and not %s (%v)", got, want, err) //nolint:errorlint // it may be nil
		}
		return nil
	})
}
