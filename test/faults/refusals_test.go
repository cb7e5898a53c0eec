package faults_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/test/workload"
)

func (f *fixture) plainService(name string) *corev1.Service {
	return &corev1.Service{ObjectMeta: f.Meta(name), Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80}}}}
}

func TestFault67OldNameThatIsInTheWayIsNamed(t *testing.T) {
	t.Parallel()
	// The server allocates these low ports last, so no other test has them.
	for port, c := range map[int32]struct {
		name, dependent string
		set             bool
	}{
		30001: {name: "the object is renamed", dependent: "Web"},
		30002: {name: "its dependent is renamed too", dependent: "Front"},
		30003: {name: "in a set", dependent: "Web", set: true},
	} {
		t.Run(c.name, func(t *testing.T) {
			f := newFixture(t)
			declare := func(name string) dependent.Dependent[*App] {
				service := f.plainService(name)
				service.Spec.Type, service.Spec.Ports[0].NodePort = corev1.ServiceTypeNodePort, port
				if c.set {
					return &dependent.Set[*App, *corev1.Service]{Desired: func(*dependent.Scope, *App) ([]*corev1.Service, error) { return []*corev1.Service{service}, nil }}
				}
				return &workload.Object[*corev1.Service]{Desired: func(*dependent.Scope, *App) (*corev1.Service, error) { return service, nil }}
			}
			f.install(f.build(dependents{"Web": declare("a-old")}))
			assertKept := f.keep(f.plainService("a-old"))
			f.Stop()
			f.setVersion("2")
			f.run(f.build(dependents{c.dependent: declare("a-new")}))
			if !c.set { // whose surplus goes by itself
				f.awaitUnready("already allocated")
				f.assertUnready("Service " + f.Namespace + "/a-old")
				assertKept("while the new one is refused")
				f.Delete(f.plainService("a-old"))
			}
			f.awaitReady()
			read(f, f.plainService("a-new"))
		})
	}
}

func TestFault67WebhookRefusesASecondHolderOfAHost(t *testing.T) {
	f := newFixture(t)
	f.install(f.build(dependents{"Config": &workload.Object[*corev1.ConfigMap]{Desired: func(_ *dependent.Scope, a *App) (*corev1.ConfigMap, error) {
		return f.configMap("a-" + a.Spec.Version), nil
	}}}))
	f.Cluster.Mutate(t, f.Namespace, corev1.Resource("configmaps"), func(*unstructured.Unstructured) error { return errors.New("the host is taken") })
	f.setVersion("2")
	f.awaitUnready("the host is taken")
	f.assertUnready("ConfigMap " + f.Namespace + "/a-1")
}

func TestFault69ServiceStopsBeingHeadless(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		recreate bool
		mode     cacheMode
		next     corev1.ServiceType
		want     string
	}{
		"with Recreate":                 {recreate: true, mode: whole},
		"with Recreate, stripped cache": {recreate: true, mode: stripped},
		"with Recreate, to a node port": {recreate: true, mode: whole, next: corev1.ServiceTypeNodePort},
		"without":                       {mode: whole, want: "spec.clusterIP cannot change; revert it, or set Recreate"},
		"without, to an external name":  {mode: whole, next: corev1.ServiceTypeExternalName},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.mode = c.mode
			f.install(f.build(dependents{"Web": &workload.Object[*corev1.Service]{Recreate: c.recreate, Desired: func(_ *dependent.Scope, a *App) (*corev1.Service, error) {
				service := f.plainService("a-web")
				if a.Spec.Version == "1" {
					service.Spec.ClusterIP = corev1.ClusterIPNone
				} else if service.Spec.Type = c.next; c.next == corev1.ServiceTypeExternalName {
					service.Spec.ExternalName = "example.com"
				}
				return service, nil
			}}}))
			f.setVersion("2")
			if c.want != "" {
				f.await("the status is current", func(context.Context) error {
					if ready := f.condition("Ready"); ready.ObservedGeneration != f.app.Generation {
						return errors.New("it is not")
					}
					return nil
				})
				f.assertUnready(c.want)
				f.Restart()
				f.assertUnready(c.want)
				f.setVersion("1")
			}
			f.awaitReadyUnfailed()
			if ip := read(f, f.plainService("a-web")).Spec.ClusterIP; (ip == corev1.ClusterIPNone) != (c.want != "") {
				t.Errorf("its cluster IP is %q", ip)
			}
			f.assertStaysSilent()
		})
	}
}

func TestFault69ServiceThatAnotherMadeHeadlessStays(t *testing.T) {
	f := newFixture(t)
	theirs := f.plainService("a-web")
	theirs.Spec.ClusterIP = corev1.ClusterIPNone
	f.Create(theirs)
	assertKept := f.keep(theirs)
	f.install(f.build(dependents{"Web": &workload.Object[*corev1.Service]{Adopt: true, Recreate: true, Desired: func(_ *dependent.Scope, a *App) (*corev1.Service, error) {
		service := f.plainService("a-web")
		service.Labels = map[string]string{"version": a.Spec.Version}
		return service, nil
	}}}))
	f.setVersion("2")
	f.awaitReadyUnfailed()
	assertKept("after a change")
}

// nodesWith returns a StatefulSet with these claim templates.
func (f *fixture) nodesWith(replicas int32, claims ...string) *appsv1.StatefulSet {
	nodes := &appsv1.StatefulSet{ObjectMeta: f.Meta("a-nodes"), Spec: appsv1.StatefulSetSpec{
		Replicas: &replicas, Selector: &metav1.LabelSelector{MatchLabels: podTemplate("a").Labels}, Template: podTemplate("a"),
	}}
	for _, name := range claims {
		nodes.Spec.VolumeClaimTemplates = append(nodes.Spec.VolumeClaimTemplates, corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: f.claim(name).Spec})
	}
	return nodes
}

func (f *fixture) gainingAClaim() dependents {
	return dependents{"Nodes": &workload.Object[*appsv1.StatefulSet]{Recreate: true, Desired: func(_ *dependent.Scope, a *App) (*appsv1.StatefulSet, error) {
		if a.Spec.Version == "1" {
			return f.nodesWith(2, "data"), nil
		}
		return f.nodesWith(2, "data", "logs"), nil
	}}}
}

func TestFault70PodsThatLackANewVolumeAreNamed(t *testing.T) {
	f := newFixture(t)
	f.install(f.build(f.gainingAClaim()))
	pods := []client.Object{&corev1.Pod{ObjectMeta: f.Meta("a-nodes-0")}, &corev1.Pod{ObjectMeta: f.Meta("a-nodes-1")}}
	assertKept, old := f.keep(pods...), read(f, f.nodesWith(2)).UID
	f.setVersion("2")
	f.await("the new StatefulSet has taken up the pods", func(ctx context.Context) error {
		nodes := f.nodesWith(2)
		if err := f.Client.Get(ctx, client.ObjectKeyFromObject(nodes), nodes); err != nil || nodes.UID == old || nodes.Status.ReadyReplicas < 2 {
			return fmt.Errorf("it has %+v: %w", nodes.Status, err)
		}
		return nil
	})
	f.await("the status names them", func(context.Context) error {
		if ready := f.condition("Ready"); ready.Status != metav1.ConditionFalse || !containsAll(ready.Message, "a-nodes-0, a-nodes-1", "logs") {
			return fmt.Errorf("Ready is %s: %s", ready.Status, ready.Message)
		}
		return nil
	})
	f.Restart()
	f.assertUnready("a-nodes-0, a-nodes-1")
	assertKept("after the recreation")

	f.Delete(pods[0])
	f.awaitUnready("pods a-nodes-1")
	f.Delete(pods[1])
	f.awaitReady()
	for _, pod := range pods {
		if volumes := read(f, &corev1.Pod{ObjectMeta: f.Meta(pod.GetName())}).Spec.Volumes; !strings.Contains(fmt.Sprint(volumes), "logs-"+pod.GetName()) {
			t.Errorf("%s has the volumes %v", pod.GetName(), volumes)
		}
	}
	if state := f.state(); state != "" {
		t.Errorf("the App still has the state %s", state)
	}
	f.assertSilentAcrossRestart()
}

func (f *fixture) changingItsService() dependents {
	return dependents{"Nodes": &workload.Object[*appsv1.StatefulSet]{Recreate: true, Desired: func(_ *dependent.Scope, a *App) (*appsv1.StatefulSet, error) {
		nodes := f.nodesWith(1)
		nodes.Spec.ServiceName = "peers-" + a.Spec.Version
		return nodes, nil
	}}}
}

func (f *fixture) forbidPods() {
	f.Proxy.Intercept(func(r proxy.Request, _ func() int) error {
		if r.Resource == "pods" {
			return apierrors.NewForbidden(corev1.Resource("pods"), "", errors.New("no rule allows it"))
		}
		return nil
	})
}

func TestFault70PodsThatKeepAnOldSubdomainAreNamed(t *testing.T) {
	f := newFixture(t)
	f.install(f.build(f.changingItsService()))
	pod := &corev1.Pod{ObjectMeta: f.Meta("a-nodes-0")}
	assertKept := f.keep(pod)
	f.setVersion("2")
	f.awaitReason("Converging", "a-nodes-0", "peers-2")
	assertKept("after the recreation")
	f.Delete(pod)
	f.awaitReady()
	if got := read(f, &corev1.Pod{ObjectMeta: f.Meta(pod.Name)}).Spec.Subdomain; got != "peers-2" {
		t.Errorf("the pod has the subdomain %s", got)
	}
}

func TestFault70AnOldSubdomainIsWarnedOfIfPodsCannotBeFollowed(t *testing.T) {
	f := newFixture(t)
	f.forbidPods()
	f.install(f.build(f.changingItsService()))
	f.setVersion("2")
	f.awaitReady()
	f.AwaitEvent(f.app, "Forbidden", "a-nodes-0 keep the old subdomain")
}

func TestFault70StatefulSetStaysIfItsPodsCannotBeFollowed(t *testing.T) {
	f := newFixture(t)
	f.forbidPods()
	f.install(f.build(f.gainingAClaim()))
	assertKept := f.keep(f.nodesWith(2))
	f.setVersion("2")
	f.await("the status names the pods", func(context.Context) error {
		if ready := f.condition("Ready"); !containsAll(ready.Message, "a-nodes-0, a-nodes-1", "logs", "no rule allows it") {
			return fmt.Errorf("Ready is %s: %s", ready.Status, ready.Message)
		}
		return nil
	})
	assertKept("after the change")
}

// aggregatedRefusals are the answers of aggregated APIs to an apply that would create an object.
var aggregatedRefusals = map[string]error{
	"an internal error": errors.New("error with field Metadata.ResourceVersion = '1' (field must not be set for a Create request)"),
	"invalid": apierrors.NewInvalid(siteKind.GroupKind(), "a", field.ErrorList{
		field.Invalid(field.NewPath("metadata", "resourceVersion"), "1", "must be empty"),
	}),
	"not found": apierrors.NewNotFound(schema.GroupResource{Group: siteKind.Group, Resource: "sites"}, "a"),
}

// refuseVersionedCreates has the Sites served as by such an API. It calls after, before it answers.
func (f *fixture) refuseVersionedCreates(refusal error, after func()) {
	f.Proxy.Intercept(func(r proxy.Request, _ func() int) error {
		if r.Resource != "sites" || r.Verb != "apply" && r.Verb != "create" || !strings.Contains(string(r.Body), `"resourceVersion":"`) ||
			f.Client.Get(f.T.Context(), client.ObjectKey{Namespace: r.Namespace, Name: r.Name}, f.fromYAML(siteKind, "{}")) == nil {
			return nil
		}
		after()
		return refusal
	})
}

func TestFault80CreateWithoutAResourceVersion(t *testing.T) {
	t.Parallel()
	for name, refusal := range aggregatedRefusals {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.refuseVersionedCreates(refusal, func() {})
			w := f.build(dependents{"Site": f.byVersion(siteKind, "spec: {kept: 1, dropped: 1}", "spec: {kept: 1}")})
			f.Create(f.app)
			c, err := client.New(f.Proxy.Config(), client.Options{Scheme: f.Client.Scheme()})
			f.Must(err)
			plan, err := w.Plan(t.Context(), c, f.app)
			if f.Must(err); len(plan.Outcomes[0].Changes) != 1 || !strings.Contains(plan.Outcomes[0].Changes[0].Diff, "dropped") || plan.Outcomes[0].Err != nil {
				t.Errorf("the plan is %+v", plan.Outcomes[0])
			}

			f.run(w)
			f.awaitReadyUnfailed()
			f.assertSilentAcrossRestart()
			f.setVersion("2")
			f.awaitReadyUnfailed()
			f.assertSpec(siteKind, "spec: {kept: 1}")
		})
	}
}

func TestFault80NewcomerIsNotWrittenOver(t *testing.T) {
	f := newFixture(t)
	f.refuseVersionedCreates(aggregatedRefusals["invalid"], func() {
		f.check(f.Client.Create(t.Context(), f.fromYAML(siteKind, "spec: {theirs: 1}")))
	})
	f.run(f.build(dependents{"Site": f.byVersion(siteKind, "spec: {ours: 1}")}))
	f.Create(f.app)
	f.awaitUnready("it exists and is not ours")
	f.assertSpec(siteKind, "spec: {theirs: 1}")
}
