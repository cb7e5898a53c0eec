package faults_test

import (
	"context"
	"fmt"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
)

// inEachMode runs a test for each way to set up the cache.
func inEachMode(t *testing.T, test func(*testing.T, *fixture)) {
	t.Helper()
	t.Parallel()
	for _, mode := range cacheModes {
		t.Run(string(mode), func(t *testing.T) {
			f := newFixture(t)
			f.mode = mode
			test(t, f)
		})
	}
}

// controlledBy makes a ServiceAccount to stand for another controller's primary.
func (f *fixture) controlledBy(name string) []metav1.OwnerReference {
	owner := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: f.Namespace, Name: name}}
	f.Create(owner)
	return []metav1.OwnerReference{*metav1.NewControllerRef(owner, corev1.SchemeGroupVersion.WithKind("ServiceAccount"))}
}

func TestFault12UsersObjectIsUntouched(t *testing.T) {
	inEachMode(t, func(t *testing.T, f *fixture) {
		extra, role := f.configMap("a-extra"), f.role()
		extra.OwnerReferences, role.Labels = f.controlledBy("theirs"), map[string]string{"team": "theirs"}
		f.Create(extra)
		f.Create(role)
		assertUntouched := f.guard(extra, role)

		f.start(f.shop())
		f.Create(f.app)
		f.awaitUnready("Extra: ", "controlled by ServiceAccount theirs", "Role: ", role.Name, "not ours")
		if f.mode != stripped { // only managedFields say who wrote it
			f.awaitUnready("written by other")
		}
		assertUntouched("while they are wanted")
		f.editSpec(secondSpec)
		f.awaitUnready("Role: ", "not ours")
		assertUntouched("after one was switched off")
		f.Delete(f.app)
		f.await("the App is gone", f.isGone)
		assertUntouched("after the App's deletion")
	})
}

func TestFault12UsersObjectWinsTheRaceToBeCreated(t *testing.T) {
	inEachMode(t, func(t *testing.T, f *fixture) {
		theirs := f.secret("a-password")
		created := f.once(func(r proxy.Request) bool { return r.Verb == "apply" && r.Name == "a-password" }, func(func() int) {
			f.check(f.Client.Create(t.Context(), theirs))
		})
		f.start(f.shop())
		f.Create(f.app)
		f.await("an apply", created)
		f.awaitUnready("Password: ", "a-password", "not ours")
		if now := read(f, f.secret("a-password")); now.ResourceVersion != theirs.ResourceVersion {
			t.Errorf("the user's Secret has been changed: %+v", now.ObjectMeta)
		}

		f.Delete(theirs)
		f.awaitWhole()
	})
}

// The two workflows have the same name and the same dependents, so only the kind tells them apart.
func TestFault13NamesakesOfDifferentKindsKeepApart(t *testing.T) {
	f := newFixture(t)
	type site = *unstructured.Unstructured
	siteRole := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: f.Namespace + "-site"}}
	wanted := func(name string) func(*dependent.Scope, site) (*corev1.ConfigMap, error) {
		return func(*dependent.Scope, site) (*corev1.ConfigMap, error) { return f.configMap(name), nil }
	}
	sites, err := workflow.FromStruct[site](f.name, &struct {
		Config, Extra dependent.Object[site, *corev1.ConfigMap]
		Role          dependent.Object[site, *rbacv1.ClusterRole]
	}{
		Config: dependent.Object[site, *corev1.ConfigMap]{Desired: wanted("a-site")},
		Extra:  dependent.Object[site, *corev1.ConfigMap]{Desired: wanted("a-blue")}, // which is the App's
		Role: dependent.Object[site, *rbacv1.ClusterRole]{Desired: func(*dependent.Scope, site) (*rbacv1.ClusterRole, error) {
			return &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: f.Namespace + "-site"}}, nil
		}},
	}, workflow.PrimaryKind(siteKind))
	f.Must(err)
	harness.Start(t, f.Cluster, harness.Config{Namespaces: f.namespaces, Setup: func(mgr manager.Manager) error { return sites.SetupWithManager(mgr) }})
	createSite := func() site {
		s := &unstructured.Unstructured{}
		s.SetGroupVersionKind(siteKind)
		s.SetNamespace(f.Namespace)
		s.SetName("a")
		f.Create(s)
		f.await("the Site says whose the ConfigMap is", func(context.Context) error {
			if status := fmt.Sprint(read(f, s).Object["status"]); !containsAll(status, "a-blue", "controlled by App a") {
				return fmt.Errorf("its status is %s", status)
			}
			return nil
		})
		return s
	}

	f.converge(f.shop())
	assertAppsUntouched := f.guard(f.configMap("a-blue"), f.configMap("a-extra"), f.role())
	first := createSite()
	f.Delete(first)
	f.AwaitGone(first, f.configMap("a-site"), siteRole)
	assertAppsUntouched("after the Site came and went")

	createSite()
	assertSitesUntouched := f.guard(f.configMap("a-site"), siteRole)
	f.Restart()
	f.editSpec(secondSpec)
	f.awaitReady()
	f.Delete(f.app)
	f.AwaitGone(f.app, f.role())
	assertSitesUntouched("after the App changed and went")
}

func TestFault14CopiesOfOurMarksAreNeverPruned(t *testing.T) {
	inEachMode(t, func(t *testing.T, f *fixture) {
		mirror := f.Cluster.Namespace(t)
		f.namespaces = append(f.namespaces, mirror)
		f.converge(f.shop())
		marksOf := func(obj client.Object, namespace, name string) metav1.ObjectMeta {
			read(f, obj)
			return metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: obj.GetLabels(), Annotations: obj.GetAnnotations()}
		}
		controlled := &corev1.ConfigMap{ObjectMeta: marksOf(f.configMap("a-blue"), f.Namespace, "controlled")}
		controlled.OwnerReferences = f.controlledBy("theirs")
		// The hardest copy: under the very name that the marks were written for.
		successor := &corev1.ConfigMap{ObjectMeta: marksOf(f.configMap("a-extra"), f.Namespace, "a-extra")}
		copies := []client.Object{
			controlled, successor,
			&corev1.ConfigMap{ObjectMeta: marksOf(f.configMap("a-extra"), f.Namespace, "ownerless")},
			&corev1.ConfigMap{ObjectMeta: marksOf(f.configMap("a-blue"), mirror, "a-blue")},
			&corev1.Secret{ObjectMeta: marksOf(f.configMap("a-blue"), f.Namespace, "a-blue")},
			&rbacv1.ClusterRole{ObjectMeta: marksOf(f.role(), "", f.role().Name+"-copy")},
		}
		f.editSpec(func(spec *workload.AppSpec) { spec.Values["extra"] = "" })
		f.awaitWhole()
		for _, obj := range copies {
			f.Create(obj)
		}
		assertUntouched := f.guard(copies...)

		f.editSpec(secondSpec)
		f.awaitReady()
		assertUntouched("after a rename")
		f.Restart()
		f.Settle()
		assertUntouched("after a restart")
		f.Delete(f.app)
		f.AwaitGone(f.app, f.role(), f.configMap("a-green"))
		assertUntouched("after the App's deletion")
	})
}

// Kubernetes' own controller copies a Deployment's annotations to its ReplicaSets.
func TestFault14ReplicaSetOfOurDeploymentIsNeverPruned(t *testing.T) {
	f := newFixture(t)
	f.converge(&struct {
		Server workload.Object[*appsv1.Deployment]
	}{workload.Object[*appsv1.Deployment]{Desired: func(_ *dependent.Scope, a *App) (*appsv1.Deployment, error) {
		return workload.Dashboards(a), nil
	}}}, workflow.Retired(&appsv1.ReplicaSet{}), workflow.OrderedDeletion())
	if sets := f.replicaSets(); len(sets) != 1 || sets[0].Annotations["espalier.dev/owner"] == "" {
		t.Fatalf("want one ReplicaSet with a copy of our record, got %+v", sets)
	}
	f.AwaitPass(func() { f.poke(f.app.Name) })
	f.Delete(f.app)
	f.await("the App is gone", f.isGone)
	f.assertNone("writes to a ReplicaSet", func(r proxy.Request) bool { return r.IsWrite() && r.Resource == "replicasets" })
}

func (f *fixture) replicaSets() []appsv1.ReplicaSet {
	f.T.Helper()
	var sets appsv1.ReplicaSetList
	f.Must(f.Client.List(f.T.Context(), &sets, client.InNamespace(f.Namespace)))
	return sets.Items
}

func TestFault17OtherScopesAreWatchedAndRemoved(t *testing.T) {
	inEachMode(t, func(t *testing.T, f *fixture) {
		remote := func() *corev1.ConfigMap {
			return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: f.namespaces[1], Name: "remote"}}
		}
		f.namespaces = append(f.namespaces, f.Cluster.Namespace(t))
		f.converge(&struct {
			Role   workload.Object[*rbacv1.ClusterRole]
			Remote workload.Object[*corev1.ConfigMap]
		}{f.shop().Role, workload.Object[*corev1.ConfigMap]{Desired: func(*dependent.Scope, *App) (*corev1.ConfigMap, error) {
			return remote(), nil
		}}})
		if first := f.Proxy.Requests().Writes()[0]; first.Resource != "apps" || len(f.app.Finalizers) != 1 {
			t.Errorf("the first write was %v and the finalizers are %v; want ours added first", first, f.app.Finalizers)
		}

		for _, obj := range []client.Object{f.role(), remote()} {
			if owners := read(f, obj).GetOwnerReferences(); len(owners) > 0 {
				t.Errorf("%s has owners: %v", obj.GetName(), owners)
			}
			f.Delete(obj)
			f.await(obj.GetName()+" is back", func(ctx context.Context) error {
				return f.Client.Get(ctx, client.ObjectKeyFromObject(obj), obj)
			})
		}

		// The App must outlast an object that is slow to go, and a new operator must finish.
		f.Must(f.Patch(remote(), `{"metadata":{"finalizers":["example.com/slow"]}}`))
		f.Stop()
		f.Delete(f.app)
		f.Start()
		f.awaitUnready("Remote: ", "example.com/slow")
		f.Must(f.Patch(remote(), `{"metadata":{"finalizers":null}}`))
		f.AwaitGone(f.app, f.role(), remote())
	})
}

// An operator that is installed once for each namespace sees the others' cluster-scoped objects.
func TestFault17OtherInstallationsObjectsAreIgnored(t *testing.T) {
	f := newFixture(t)
	other := fixtureOn(t, f.Cluster)
	other.name = f.name
	f.converge(f.shop())
	assertUntouched := f.guard(f.role())
	f.Proxy.Reset()

	other.start(other.shop())
	other.liveWholeLife()
	assertUntouched("after the other App came and went")
	f.assertNoErrorLogged()
	f.AssertSilent("while the other App came and went")
}
