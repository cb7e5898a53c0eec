package faults_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/google/go-cmp/cmp"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/faults/bucket"
	"github.com/espalier/espalier/test/workload"
)

// shop is a graph with each thing that a fault could leak or double.
type shop struct {
	Password  workload.Object[*corev1.Secret]
	Config    workload.Object[*corev1.ConfigMap] `dependsOn:"Password"`
	Extra     workload.Object[*corev1.ConfigMap] `dependsOn:"Config"`
	Role      workload.Object[*rbacv1.ClusterRole]
	Bucket    dependent.External[*App, string] `name:"Bucket"`
	Migration dependent.Task[*App]             `name:"Migration" dependsOn:"Config"`
	Backup    dependent.Task[*App]             `name:"Backup" dependsOn:"Migration"`
}

func firstSpec() workload.AppSpec {
	return workload.AppSpec{Version: "1", Values: map[string]string{"config": "blue", "extra": "on", "bucket": "east"}}
}

// secondSpec renames, switches off, updates and starts the tasks again, all at once.
func secondSpec(spec *workload.AppSpec) {
	spec.Version, spec.Values["config"], spec.Values["extra"], spec.Values["bucket"] = "2", "green", "", "west"
}

func whenSet(value string) func(*App) (bool, error) {
	return func(a *App) (bool, error) { return a.Spec.Values[value] != "", nil }
}

func named(a *App, suffix string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: dependent.ShortName(a.Name+"-"+suffix, dependent.MaxNameLength)}
}

// versioned declares a ConfigMap that holds the App's version.
func versioned(suffix string) workload.Object[*corev1.ConfigMap] {
	return workload.Object[*corev1.ConfigMap]{Desired: func(_ *dependent.Scope, a *App) (*corev1.ConfigMap, error) {
		return &corev1.ConfigMap{ObjectMeta: named(a, suffix), Data: map[string]string{"version": a.Spec.Version}}, nil
	}}
}

func generatedPassword() workload.Object[*corev1.Secret] {
	return workload.Object[*corev1.Secret]{CreateOnce: true, Desired: func(_ *dependent.Scope, a *App) (*corev1.Secret, error) {
		return &corev1.Secret{ObjectMeta: named(a, "password"), StringData: map[string]string{"password": rand.Text()}}, nil
	}}
}

func (f *fixture) role() *rbacv1.ClusterRole {
	return &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: f.Namespace + "-role"}}
}

// migration declares a task that runs once for each version.
func (f *fixture) migration() dependent.Task[*App] {
	return dependent.Task[*App]{
		Key: func(_ *dependent.Scope, a *App) (string, error) { return a.Spec.Version, nil },
		Run: func(_ *dependent.Scope, _ *App, key string) error { return f.writeOutside("migrate "+key, func() {}) },
	}
}

func (f *fixture) shop() *shop {
	g := &shop{Password: generatedPassword(), Extra: versioned("extra"), Bucket: f.buckets.External(), Migration: f.migration()}
	g.Extra.When = whenSet("extra")
	g.Config.Desired = func(s *dependent.Scope, a *App) (*corev1.ConfigMap, error) {
		return &corev1.ConfigMap{ObjectMeta: named(a, a.Spec.Values["config"]), Data: map[string]string{
			"version": a.Spec.Version, "password": dependent.ContentHash(g.Password.Get(s)),
		}}, nil
	}
	g.Role.Desired = func(_ *dependent.Scope, a *App) (*rbacv1.ClusterRole, error) {
		role := f.role()
		role.Rules = []rbacv1.PolicyRule{{Verbs: []string{"get"}, NonResourceURLs: []string{"/" + a.Spec.Version}}}
		return role, nil
	}
	g.Backup = dependent.Task[*App]{
		When: whenSet("backup"), Key: g.Migration.Key,
		Job: func(_ *dependent.Scope, a *App, _ string) (*batchv1.Job, error) {
			return &batchv1.Job{ObjectMeta: named(a, "backup"), Spec: batchv1.JobSpec{Template: corev1.PodTemplateSpec{Spec: corev1.PodSpec{
				RestartPolicy: corev1.RestartPolicyNever, Containers: []corev1.Container{{Name: "main", Image: "backup"}},
			}}}}, nil
		},
	}
	return g
}

// inventory describes everything that a shop has made, by name.
func (f *fixture) inventory(ctx context.Context) (map[string]string, error) {
	var (
		configMaps corev1.ConfigMapList
		secrets    corev1.SecretList
		jobs       batchv1.JobList
		role       = f.role()
		here       = client.InNamespace(f.Namespace)
	)
	err := errors.Join(f.Client.List(ctx, &configMaps, here), f.Client.List(ctx, &secrets, here), f.Client.List(ctx, &jobs, here),
		client.IgnoreNotFound(f.Client.Get(ctx, client.ObjectKeyFromObject(role), role)))
	all, password := map[string]string{}, ""
	for _, secret := range secrets.Items {
		all["Secret "+secret.Name], password = "", dependent.ContentHash(&secret)
	}
	for _, config := range configMaps.Items {
		all["ConfigMap "+config.Name] = config.Data["version"]
		if hash, has := config.Data["password"]; has && hash != password {
			all["ConfigMap "+config.Name] += ", for another password"
		}
	}
	for _, job := range jobs.Items {
		all["Jobs"] += fmt.Sprintf("[%d succeeded]", job.Status.Succeeded)
	}
	for _, rule := range role.Rules {
		all["ClusterRole"] += strings.Join(rule.NonResourceURLs, ",")
	}
	for id, b := range f.buckets.All() {
		all["bucket "+id] = b.Value
	}
	return all, err
}

func (f *fixture) has(ctx context.Context, want map[string]string) error {
	got, err := f.inventory(ctx)
	if diff := cmp.Diff(want, got); err == nil && diff != "" {
		return fmt.Errorf("what exists (-want +got):\n%s", diff)
	}
	return err
}

// isWhole checks that the App is Ready, and that just what a shop should make for it exists.
func (f *fixture) isWhole(ctx context.Context) error {
	if err := f.isReady(ctx); err != nil {
		return err
	}
	spec := f.app.Spec
	want := map[string]string{
		"Secret " + named(f.app, "password").Name:               "",
		"ConfigMap " + named(f.app, spec.Values["config"]).Name: spec.Version,
		"ClusterRole":                "/" + spec.Version,
		"bucket " + bucket.ID(f.app): spec.Version,
	}
	if spec.Values["extra"] != "" {
		want["ConfigMap "+named(f.app, "extra").Name] = spec.Version
	}
	if spec.Values["backup"] != "" {
		want["Jobs"] = "[1 succeeded]"
	}
	return f.has(ctx, want)
}

func (f *fixture) awaitWhole() {
	f.T.Helper()
	f.await("the shop is whole", f.isWhole)
}

func (f *fixture) awaitNothingLeft() {
	f.T.Helper()
	f.await("nothing is left", func(ctx context.Context) error { return errors.Join(f.isGone(ctx), f.has(ctx, map[string]string{})) })
}

// liveWholeLife creates, changes and deletes the App of a shop. Whatever has gone wrong
// on the way, each thing must have been created once, and nothing be left.
func (f *fixture) liveWholeLife() {
	f.T.Helper()
	f.Create(f.app)
	f.awaitWhole()
	assertPasswordKept := f.guard(f.secret(named(f.app, "password").Name))
	f.editSpec(secondSpec)
	f.awaitWhole()
	assertPasswordKept("after the change")
	f.Delete(f.app)
	f.awaitNothingLeft()

	created := map[string]bool{}
	for _, r := range f.Proxy.Requests().Where(isCreation) {
		if created[r.Resource+"/"+r.Name] {
			f.T.Errorf("%s/%s was created twice:\n%v", r.Resource, r.Name, f.Proxy.Requests().Writes())
		}
		created[r.Resource+"/"+r.Name] = true
	}
	if len(created) < 5 {
		f.T.Errorf("the proxy saw only these created: %v", created)
	}
	prefix := "create " + f.app.Name
	if diff := cmp.Diff([]string{prefix + "/east", prefix + "/west"}, f.outsideWrites("create")); diff != "" {
		f.T.Errorf("buckets created (-want +got):\n%s", diff)
	}
	// A task runs at least once, and never for a key that it has left behind.
	if diff := cmp.Diff([]string{"migrate 1", "migrate 2"}, slices.Compact(f.outsideWrites("migrate"))); diff != "" {
		f.T.Errorf("migrations (-want +got):\n%s", diff)
	}
}
