package soak_test

import (
	"crypto/rand"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
)

type App = workload.App

// lifeOf names an App from its creation to its deletion. Unlike a UID, it survives a backup.
func lifeOf(a *App) string { return a.Spec.Values["life"] }

// graph has every kind of dependent. Each name that it makes starts with the App's.
type graph struct {
	Input            dependent.Ref[*App, *corev1.Secret]
	Release          dependent.Value[*App, string]
	Password, Token  workload.Object[*corev1.Secret]
	Config, Extra    workload.Object[*corev1.ConfigMap]
	Shards           dependent.Set[*App, *corev1.ConfigMap]
	Archive          workload.Object[*corev1.ConfigMap]
	Role             workload.Object[*rbacv1.ClusterRole]
	Note             dependent.Patch[*App, *corev1.ServiceAccount]
	Bucket           dependent.External[*App, string]
	Setup, Migration dependent.Task[*App]
	Claim, Scratch   workload.Object[*corev1.PersistentVolumeClaim]
}

// build returns the workflow. The older one lacks Password and Claim, but owns their kinds.
func (s *soak) build(older bool) *workflow.Workflow[*App] {
	g, b := s.graph(), workflow.New[*App](s.namespace, workflow.StateInStatus("state"))
	b.Add("Input", &g.Input)
	b.Add("Release", &g.Release).DependsOn(&g.Input)
	config := b.Add("Config", &g.Config).DependsOn(&g.Release)
	b.Add("Extra", &g.Extra).DependsOn(&g.Config)
	b.Add("Shards", &g.Shards).Uses(&g.Config)
	b.Add("Archive", &g.Archive)
	b.Add("Role", &g.Role)
	b.Add("Note", &g.Note)
	b.Add("Bucket", &g.Bucket)
	b.Add("Migration", &g.Migration).DependsOn(&g.Config).After(&g.Bucket)
	b.Add("Setup", &g.Setup)
	b.Add("Token", &g.Token)
	b.Add("Scratch", &g.Scratch)
	s.addPools(b, &g.Release)
	if older {
		g.Config.Desired = func(scope *dependent.Scope, a *App) (*corev1.ConfigMap, error) {
			return configMap(a, "config-"+a.Spec.Values["config"], g.Release.Get(scope)), nil
		}
	} else {
		b.Add("Password", &g.Password)
		b.Add("Claim", &g.Claim)
		config.DependsOn(&g.Password)
	}
	w, err := b.Build()
	harness.Must(s.t, err)
	return w
}

func named(a *App, suffix string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: a.Name + "-" + suffix}
}

func configMap(a *App, suffix, text string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: named(a, suffix), Data: map[string]string{"text": text}}
}

func whenSet(value string) func(*App) (bool, error) {
	return func(a *App) (bool, error) { return a.Spec.Values[value] != "", nil }
}

func inputName(_ *dependent.Scope, a *App) (string, error) { return a.Name + "-input", nil }

func password(_ *dependent.Scope, a *App) (*corev1.Secret, error) {
	return &corev1.Secret{ObjectMeta: named(a, "password"), StringData: map[string]string{"text": rand.Text()}}, nil
}

func (s *soak) graph() *graph {
	g := &graph{Bucket: s.buckets.External()}
	g.Bucket.Wake = s.bucketChanged
	g.Input.Name = inputName
	g.Release.Compute = func(scope *dependent.Scope, a *App) (string, error) {
		return a.Spec.Version + "+" + string(g.Input.Get(scope).Data["text"]), nil
	}
	g.Password.Desired, g.Password.CreateOnce = password, true
	g.Config.Desired = func(scope *dependent.Scope, a *App) (*corev1.ConfigMap, error) {
		return configMap(a, "config-"+a.Spec.Values["config"], g.Release.Get(scope)+" "+string(g.Password.Get(scope).Data["text"])), nil
	}
	g.Extra.When = whenSet("extra")
	g.Extra.Desired = func(scope *dependent.Scope, a *App) (*corev1.ConfigMap, error) {
		return configMap(a, "extra-"+a.Spec.Values["extra"], g.Config.Get(scope).Name), nil
	}
	g.Shards.Desired = func(_ *dependent.Scope, a *App) (shards []*corev1.ConfigMap, _ error) {
		for i := range a.Spec.Replicas {
			shards = append(shards, configMap(a, fmt.Sprint("shard-", i), a.Spec.Version))
		}
		return shards, nil
	}
	g.Archive.When, g.Archive.Retain = whenSet("archive"), func(*App) bool { return true }
	g.Archive.Desired = func(_ *dependent.Scope, a *App) (*corev1.ConfigMap, error) {
		return configMap(a, "archive-"+a.Spec.Values["archive"], archived), nil
	}
	g.Role.When = whenSet("role")
	g.Role.Desired = func(_ *dependent.Scope, a *App) (*rbacv1.ClusterRole, error) {
		return &rbacv1.ClusterRole{
			ObjectMeta: named(a, "role-"+a.Spec.Values["role"]),
			Rules:      []rbacv1.PolicyRule{{Verbs: []string{"get"}, NonResourceURLs: []string{"/" + a.Spec.Version}}},
		}, nil
	}
	g.Token.When = whenSet("token")
	g.Token.Apply = func(_ *dependent.Scope, a *App) (runtime.ApplyConfiguration, error) {
		return corev1ac.Secret(a.Name+"-token", "").WithImmutable(false).WithStringData(map[string]string{"text": "token"}), nil
	}
	g.Note.When, g.Note.Desired = whenSet("note"), note
	g.Setup, g.Migration = s.setup(), s.migration()
	g.Scratch, g.Claim = claim("scratch"), claim("claim")
	g.Claim.When = func(a *App) (bool, error) {
		progress, err := g.Setup.Progress(a)
		return a.Spec.Values["claim"] != "" && progress.Done(setupKey), err
	}
	return g
}

func claim(name string) workload.Object[*corev1.PersistentVolumeClaim] {
	return workload.Object[*corev1.PersistentVolumeClaim]{
		When:   whenSet(name),
		Retain: func(*App) bool { return false },
		Desired: func(_ *dependent.Scope, a *App) (*corev1.PersistentVolumeClaim, error) {
			return &corev1.PersistentVolumeClaim{ObjectMeta: named(a, name), Spec: corev1.PersistentVolumeClaimSpec{
				AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
				Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}},
			}}, nil
		},
	}
}

const setupKey = "once"

// setup runs once in an App's life.
func (s *soak) setup() dependent.Task[*App] {
	return dependent.Task[*App]{
		Key: func(*dependent.Scope, *App) (string, error) { return setupKey, nil },
		Run: s.counted("Setup", func(schema *schema, _ string) bool {
			schema.setUp = true
			return true
		}),
	}
}

// migration runs for each change of version.
func (s *soak) migration() dependent.Task[*App] {
	return dependent.Task[*App]{
		Key: func(_ *dependent.Scope, a *App) (string, error) { return a.Spec.Version, nil },
		Run: s.counted("Migration", (*schema).step),
		Undo: func(_ *dependent.Scope, a *App, key string) error {
			return s.work("Migration", a, key, func(schema *schema) { schema.undo(key) })
		},
	}
}

// counted returns a task's Run, whose completions the judge hears of.
func (s *soak) counted(name string, step func(*schema, string) (done bool)) func(*dependent.Scope, *App, string) error {
	return func(_ *dependent.Scope, a *App, key string) error {
		var done bool
		if err := s.work(name, a, key, func(schema *schema) { done = step(schema, key) }); err != nil {
			return err
		}
		if !done {
			return dependent.Wait("it is halfway")
		}
		s.runs.completed(name, a, key)
		return nil
	}
}

// work is one call of a task's Run or Undo.
func (s *soak) work(name string, a *App, key string, change func(*schema)) error {
	if s.faults.killed.Load() {
		return errKilled // a real process would have ended
	}
	s.runs.called(name, a, key)
	return s.faults.outside(func() { s.schemas.edit(lifeOf(a), change) })
}

// archived is the text of every retained object.
const archived = "keep me"
