package main

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
)

type (
	app   = workload.App
	scope = dependent.Scope
)

// graph has every kind of dependent, and every option that changes what is stored.
type graph struct {
	Licence dependent.Ref[*app, *corev1.Secret]
	Plugins dependent.Refs[*app, *corev1.ConfigMap]
	Summary dependent.Value[*app, string] `dependsOn:"Licence,Plugins"`

	Config  dependent.Object[*app, *corev1.ConfigMap] `dependsOn:"Summary"`
	Key     dependent.Object[*app, *corev1.Secret]
	Login   dependent.Object[*app, *corev1.Secret]
	Volume  dependent.Object[*app, *corev1.PersistentVolumeClaim]
	Role    dependent.Object[*app, *rbacv1.ClusterRole]
	Residue dependent.Object[*app, *unstructured.Unstructured]
	Shards  dependent.Set[*app, *corev1.ConfigMap]
	Nodes   dependent.Object[*app, *appsv1.StatefulSet] `dependsOn:"Config,Key,Login"`
	Web     web                                         `dependsOn:"Config,Key,Login"`

	Bucket       dependent.External[*app, string] `name:"Bucket"`
	Registration registration
	Migrate      dependent.Task[*app] `name:"Migrate"`
	Index        dependent.Task[*app] `name:"Index" dependsOn:"Bucket"`
	Notice       dependent.Object[*app, *corev1.ConfigMap]
}

type web struct {
	workflow.Group[*app]
	Server  dependent.Object[*app, *appsv1.Deployment]
	Service dependent.Object[*app, *corev1.Service]
}

func newWorkflow(o outside) (*workflow.Workflow[*app], error) {
	g := &graph{Bucket: o.bucket(), Registration: registration{o}}
	g.declareInputs()
	g.declareObjects()
	g.declareWorkloads()
	g.declareTasks(o)
	return workflow.FromStruct[*app]("compat", g, workflow.Status(g.status))
}

func (g *graph) declareInputs() {
	g.Licence.Name = func(*scope, *app) (string, error) { return "licence", nil }
	g.Plugins.Selector = func(*scope, *app) (labels.Selector, error) { return labels.Parse("plugin") }
	g.Summary.Compute = func(s *scope, _ *app) (string, error) {
		return fmt.Sprintf("%s with %d plugins", g.Licence.Get(s).Data["edition"], len(g.Plugins.Get(s))), nil
	}
}

func (g *graph) declareObjects() {
	g.Config.Desired = func(s *scope, a *app) (*corev1.ConfigMap, error) {
		// The key changes with the version, and only the field manager that set the old one can drop it.
		return &corev1.ConfigMap{ObjectMeta: meta(a, "config"), Data: map[string]string{a.Spec.Version: g.Summary.Get(s)}}, nil
	}
	g.Key.CreateOnce = true
	g.Key.Desired = func(_ *scope, a *app) (*corev1.Secret, error) {
		return &corev1.Secret{ObjectMeta: meta(a, "key"), StringData: map[string]string{"key": rand.Text()}}, nil
	}
	g.Login.Desired = func(s *scope, a *app) (*corev1.Secret, error) {
		password := []byte(rand.Text())
		if current, exists := g.Login.Current(s); exists {
			password = current.Data["password"]
		}
		return &corev1.Secret{ObjectMeta: meta(a, "login"), Data: map[string][]byte{"password": password}}, nil
	}
	g.Volume.Desired, g.Volume.Retain = claim, func(*app) bool { return true }
	g.Role.Desired = clusterRole
	g.Residue.Desired, g.Residue.Kind = withResidue, appsv1.SchemeGroupVersion.WithKind("Deployment")
	g.Shards.Desired = func(_ *scope, a *app) (shards []*corev1.ConfigMap, _ error) {
		for i := range int(a.Spec.Replicas) {
			shards = append(shards, &corev1.ConfigMap{ObjectMeta: meta(a, "shard-"+strconv.Itoa(i))})
		}
		return shards, nil
	}
}

func (g *graph) declareWorkloads() {
	hashes := func(s *scope) map[string]string {
		return map[string]string{
			"config":  dependent.ContentHash(g.Config.Get(s)),
			"secrets": dependent.ContentHash(g.Key.Get(s), g.Login.Get(s)),
		}
	}
	g.Nodes.Desired = func(s *scope, a *app) (*appsv1.StatefulSet, error) { return statefulSet(a, hashes(s)), nil }
	g.Web.Server.Desired = func(s *scope, a *app) (*appsv1.Deployment, error) { return deployment(a, "web", hashes(s)), nil }
	g.Web.Server.InitialOnly = func(*app) []string { return []string{"spec.replicas"} }
	g.Web.Service.Desired = service
}

func (g *graph) declareTasks(o outside) {
	version := func(_ *scope, a *app) (string, error) { return a.Spec.Version, nil }
	g.Migrate.Key, g.Migrate.Run, g.Migrate.Undo = version, o.migrate, o.undo
	g.Index.Key, g.Index.Job = version, job
	g.Notice.When = func(a *app) (bool, error) {
		progress, err := g.Migrate.Progress(a)
		return progress.Completed != "", err
	}
	g.Notice.Desired = func(_ *scope, a *app) (*corev1.ConfigMap, error) {
		return &corev1.ConfigMap{ObjectMeta: meta(a, "notice")}, nil
	}
}

func (g *graph) status(s *scope, a *app, result workflow.Result) error {
	fmt.Println("seen", a.Name) // tells the test that silence is not just a slow start
	progress, err := g.Migrate.Progress(a)
	bucket, _ := g.Bucket.Lookup(s)
	var unsettled []string
	for _, outcome := range result.Outcomes {
		if !outcome.Settled {
			unsettled = append(unsettled, outcome.Name)
		}
	}
	slices.Sort(unsettled)
	a.Status.Values = map[string]string{"migrated": progress.Completed, "bucket": bucket, "unsettled": strings.Join(unsettled, " ")}
	return err
}
