//go:build compat

package compat

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/matcher"
	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/test/workload"
)

// world is a cluster and whichever operator serves it. Each step checks that operator's work.
type world struct {
	t         *testing.T
	cluster   *cluster.Cluster
	namespace string
	outside   string
	apps      map[string]*workload.App
	operator  *operator
}

func newWorld(t *testing.T) *world {
	c := cluster.New(t, cluster.Options{
		Controllers: true, Scheme: workload.NewScheme(), CRDs: []*apiextensionsv1.CustomResourceDefinition{workload.AppCRD()},
	})
	w := &world{t: t, cluster: c, namespace: c.Namespace(t), outside: t.TempDir(), apps: map[string]*workload.App{}}
	harness.Create(t, c, &corev1.Secret{ObjectMeta: w.meta("licence", nil), StringData: map[string]string{"edition": "basic"}})
	harness.Create(t, c, &corev1.ConfigMap{ObjectMeta: w.meta("search", map[string]string{"plugin": "true"})})
	return w
}

// handOver replaces the operator, and checks that the next finds nothing to do.
func (w *world) handOver(name, program string) {
	w.t.Helper()
	if w.operator != nil {
		w.operator.awaitSilence()
		w.operator.stop()
		w.operator.expectActs()
	}
	before := snapshot(w.t, w.cluster, client.HasLabels{"app"})
	w.operator = startOperator(w.t, w.cluster, name, program, w.outside)
	if len(w.apps) == 0 {
		return
	}
	for primary := range w.apps {
		w.operator.awaitPass(primary)
	}
	w.operator.awaitSilence()

	if diff := cmp.Diff(before, snapshot(w.t, w.cluster, client.HasLabels{"app"})); diff != "" {
		w.t.Errorf("%s changed UIDs, pod templates or data (-before +after):\n%s", name, diff)
	}
	w.operator.expectActs()
	requests := w.operator.proxy.Requests()
	if writes := append(requests.Writes(), requests.Events()...); len(writes) > 0 {
		w.t.Errorf("%s wrote, although nothing had changed:\n%v", name, writes)
	}
	if w.t.Failed() {
		w.t.FailNow() // the steps that follow would only time out
	}
}

func (w *world) create(name string) {
	w.t.Helper()
	w.apps[name] = harness.Create(w.t, w.cluster, &workload.App{
		ObjectMeta: w.meta(name, map[string]string{"app": name}), Spec: workload.AppSpec{Version: "1", Replicas: 4},
	})
	w.awaitServed(name)
	w.operator.expectActs("create "+w.bucket(name), "create "+name+"-registration", "migrate "+name+" 1")

	// As an autoscaler would.
	server := &appsv1.Deployment{ObjectMeta: w.meta(name+"-web", nil)}
	harness.Edit(w.t, w.cluster, server, func() { server.Spec.Replicas = new(int32(2)) })
}

// edit takes a primary to its next version, and waits for all that follows.
func (w *world) edit(name string) {
	w.t.Helper()
	old := w.bucket(name)
	w.nextVersion(name)
	w.awaitServed(name)
	w.operator.expectActs("create "+w.bucket(name), "delete "+old, "migrate "+name+" "+w.apps[name].Spec.Version)
	if server := w.deployment(name + "-web"); *server.Spec.Replicas != 2 {
		w.t.Errorf("%s set the initial-only replicas of %s back to %d", w.operator.name, name, *server.Spec.Replicas)
	}
}

// nextVersion gives new task keys, a new external ID, new pod templates and a smaller set.
func (w *world) nextVersion(name string) {
	w.t.Helper()
	app := w.apps[name]
	harness.Edit(w.t, w.cluster, app, func() {
		app.Spec.Version = strconv.FormatInt(app.Generation+1, 10)
		app.Spec.Replicas--
	})
}

// startTasks is an edit that stops midway: both tasks are running, and the old bucket is not yet pruned.
func (w *world) startTasks(name string) {
	w.t.Helper()
	harness.Must(w.t, os.WriteFile(w.lock(name), nil, 0o600))
	w.cluster.Node.Plan(w.namespace, func(pod *corev1.Pod) cluster.PodPlan {
		if pod.Labels["app"] == name && pod.Labels["role"] == "index" {
			return cluster.PodPlan{State: cluster.PodUnready}
		}
		return cluster.PodPlan{}
	})
	w.nextVersion(name)
	w.awaitOnlyTasks(name)
	w.operator.expectActs("create " + w.bucket(name))
}

func (w *world) finishTasks(name string) {
	w.t.Helper()
	harness.Must(w.t, os.Remove(w.lock(name)))
	w.cluster.Node.Plan(w.namespace, nil)
	w.awaitServed(name)
	w.operator.expectActs("migrate "+name+" 2", "delete "+name+"-bucket-1")
}

// remove deletes a primary, and returns the UID of its claim, which alone must stay.
func (w *world) remove(name string) types.UID {
	w.t.Helper()
	claim := w.objects(name)[claimOf(name)]
	harness.Must(w.t, w.cluster.Client.Delete(w.t.Context(), w.apps[name]))
	cluster.Eventually(w.t, w.operator.name+" to delete "+name, func(context.Context) error {
		if left := w.objects(name); len(left) != 1 || left[claimOf(name)].UID != claim.UID {
			return fmt.Errorf("want only the retained claim, and there are %q", slices.Sorted(maps.Keys(left)))
		}
		return nil
	})
	w.operator.expectActs("delete "+w.bucket(name), "delete "+name+"-registration")
	delete(w.apps, name)
	return claim.UID
}

func (w *world) awaitServed(name string) {
	w.t.Helper()
	app := w.apps[name]
	harness.AwaitReady(w.t, w.cluster, app)
	objects, shards := w.objects(name), 0
	for key := range objects {
		if strings.Contains(key, "-shard-") {
			shards++
		}
	}
	_, notice := objects["ConfigMap "+name+"-notice"]
	got := map[string]any{
		"status": app.Status.Values, "config": objects["ConfigMap "+name+"-config"].Data, "shards": shards, "notice": notice,
		"residue": w.deployment(name + "-residue").Annotations[matcher.ResidueAnnotation] != "",
	}
	want := map[string]any{
		"status": map[string]string{"migrated": app.Spec.Version, "bucket": w.bucket(name), "unsettled": ""},
		"config": map[string]any{app.Spec.Version: "basic with 1 plugins"},
		"shards": int(app.Spec.Replicas), "notice": true, "residue": true,
	}
	if diff := cmp.Diff(want, got); diff != "" {
		w.t.Errorf("%s under %s (-want +got):\n%s", name, w.operator.name, diff)
	}
}

// awaitOnlyTasks waits until the rollouts are over and the Job's pod runs, so that nothing more will change.
func (w *world) awaitOnlyTasks(name string) {
	w.t.Helper()
	app := w.apps[name]
	cluster.Eventually(w.t, "only the tasks of "+name+" to be left", func(ctx context.Context) error {
		var jobs batchv1.JobList
		err := errors.Join(
			w.cluster.Client.Get(ctx, client.ObjectKeyFromObject(app), app),
			w.cluster.Client.List(ctx, &jobs, client.MatchingLabels{"app": name}),
		)
		running := slices.ContainsFunc(jobs.Items, func(job batchv1.Job) bool { return job.Status.Active > 0 })
		if !running || app.Status.ObservedGeneration != app.Generation || app.Status.Values["unsettled"] != "Index Migrate" {
			return errors.Join(err, fmt.Errorf("a Job runs: %t; the status is %+v", running, app.Status))
		}
		return err
	})
}

func (w *world) objects(name string) map[string]kept {
	w.t.Helper()
	return snapshot(w.t, w.cluster, client.MatchingLabels{"app": name})
}

func (w *world) deployment(name string) *appsv1.Deployment {
	w.t.Helper()
	deployment := &appsv1.Deployment{}
	harness.Must(w.t, w.cluster.Client.Get(w.t.Context(), client.ObjectKey{Namespace: w.namespace, Name: name}, deployment))
	return deployment
}

func (w *world) meta(name string, labels map[string]string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: w.namespace, Name: name, Labels: labels}
}

func (w *world) bucket(name string) string { return name + "-bucket-" + w.apps[name].Spec.Version }

func (w *world) lock(name string) string { return filepath.Join(w.outside, name+"-lock") }

func claimOf(name string) string { return "PersistentVolumeClaim " + name + "-volume" }
