package scenarios_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/workflow"
	"github.com/espalier/espalier/workflow/schedule"
)

func keyOf(_ *Scope, app *App) (string, error) { return app.Spec.Values["key"], nil }

// task makes T a task for the App's "key". It enters "run-1" and "undo-1" in the journal
// as writes, and never finishes the key that the App calls "stuck".
func (s *scene) task() *dependent.Task[*App] {
	task := &dependent.Task[*App]{
		Key: keyOf, When: switchOf("T"),
		Run: func(_ *Scope, app *App, key string) error {
			if key == app.Spec.Values["stuck"] {
				return dependent.Wait("half done")
			}
			s.record("run-"+key, false, func() bool { return true })
			return nil
		},
		Undo: func(_ *Scope, _ *App, key string) error {
			s.record("undo-"+key, false, func() bool { return true })
			return nil
		},
	}
	s.nodes["T"] = task
	return task
}

func (s *scene) wantProgress(task *dependent.Task[*App], want dependent.Progress) {
	s.T.Helper()
	got, err := task.Progress(read(s, "app", &App{}))
	s.Must(err)
	equal(s, "the progress", got, want)
}

func TestTasks(t *testing.T) {
	t.Parallel()
	bothWays(t, "37 it runs once for each change of key", "T", func(s *scene) {
		task := s.task()
		s.start()
		s.give("key=1")
		s.then(outcome{Applied: "run-1"})
		s.start()
		s.then(outcome{})
		s.give("key=2")
		s.then(outcome{Applied: "run-2"})
		s.give("key=1")
		s.then(outcome{Applied: "run-1"})
		s.wantProgress(task, dependent.Progress{Started: "1", Completed: "1"})
	})

	underManager(t, "38 its polls run no other dependent", "A>T; B", func(s *scene) {
		s.setup = []workflow.SetupOption{workflow.Schedule(schedule.Options[*App]{Backoff: schedule.Backoff{First: time.Millisecond, Max: time.Millisecond}})}
		s.task().Run = func(*Scope, *App, string) error {
			if s.count("T.Run") <= 10 {
				return dependent.Wait("half done")
			}
			return nil
		}
		s.start()
		s.give("key=1")
		s.then(outcome{Applied: "a b", Exist: "a b"})
		s.wantCalls("T.Run", 11)
		for _, function := range []string{"A.Desired", "A.Ready", "B.Desired", "B.Ready"} {
			s.wantCalls(function, 1)
		}
		equal(s, "the requests for ConfigMaps", len(s.Proxy.Requests().Counted().For("configmaps")), 2)
	})

	bothWays(t, "39 an abandoned key is undone", "T", func(s *scene) {
		task := s.task()
		s.converge("key=1")
		s.give("key=2 stuck=2")
		s.then(outcome{States: "T=Waiting", Message: "T: half done"})
		s.wantProgress(task, dependent.Progress{Started: "2", Completed: "1", Running: true})
		s.start()
		s.give("key=1")
		s.then(outcome{Applied: "run-1 undo-2", Order: "undo-2<run-1"})
		s.wantProgress(task, dependent.Progress{Started: "1", Completed: "1"})
	})

	bothWays(t, "switching it off undoes only what is unfinished", "T", func(s *scene) {
		s.task()
		s.converge("key=1")
		s.give("T=off")
		s.then(outcome{States: "T=Absent"})
		s.give("T=")
		s.then(outcome{})
		s.give("key=2 stuck=2")
		s.then(outcome{States: "T=Waiting", Message: "T: half done"})
		s.give("T=off")
		s.then(outcome{Applied: "undo-2", States: "T=Absent"})
	})

	underManager(t, "its completion wakes a When that reads it", "T; A", func(s *scene) {
		task := s.task()
		s.object("A").When = func(app *App) (bool, error) {
			progress, err := task.Progress(app)
			return progress.Done("1"), err
		}
		s.start()
		s.give("key=1")
		s.then(outcome{Applied: "a run-1", Exist: "a", Order: "run-1<a"})
	})
}

func TestTaskJobs(t *testing.T) {
	t.Parallel()
	jobTask := func(s *scene, ttl *int32) {
		s.nodes["T"] = &dependent.Task[*App]{Key: keyOf, Job: func(*Scope, *App, string) (*batchv1.Job, error) {
			desired := job("migrate")
			desired.Spec.TTLSecondsAfterFinished = ttl
			return desired, nil
		}}
	}
	// awaitJob returns the one Job that the operator has created.
	awaitJob := func(s *scene) *batchv1.Job {
		created := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace}}
		s.Await("a Job is created", func(context.Context) error {
			s.mu.Lock()
			defer s.mu.Unlock()
			if len(s.journal) == 0 {
				return errors.New("nothing has been written")
			}
			created.Name = s.journal[0].name
			return nil
		})
		return created
	}
	wantOneCreate := func(s *scene) {
		s.T.Helper()
		s.Settle()
		creates := 0
		for _, r := range s.Proxy.Requests().For("jobs").Writes() {
			if r.Code == 201 {
				creates++
			}
		}
		equal(s, "the number of Jobs created", creates, 1)
	}

	underManager(t, "40 a Job that its TTL deleted is not created again", "T", func(s *scene) {
		jobTask(s, nil)
		s.start()
		s.give("key=1")
		created := awaitJob(s)
		s.AwaitReady(s.app)
		s.reset()
		s.Edit(created, func() { created.Spec.TTLSecondsAfterFinished = new(int32(0)) })
		s.AwaitGone(created)
		s.then(outcome{})
		s.start()
		s.then(outcome{})
		wantOneCreate(s)
	})

	underManager(t, "40 nor is one with a TTL of zero that succeeds while the operator is down", "T", func(s *scene) {
		jobTask(s, new(int32(0)))
		s.Cluster.Node.Plan(s.Namespace, func(*corev1.Pod) cluster.PodPlan { return cluster.PodPlan{State: cluster.PodUnready} })
		s.start()
		s.give("key=1")
		created := awaitJob(s)
		s.AwaitUnready(s.app, "it has not completed")
		s.stop()
		s.Cluster.Node.Plan(s.Namespace, nil)
		s.Await("the Job ends", func(ctx context.Context) error {
			if err := s.Client.Get(ctx, client.ObjectKeyFromObject(created), created); err != nil || created.Status.CompletionTime != nil {
				return client.IgnoreNotFound(err)
			}
			return fmt.Errorf("its status is %+v", created.Status)
		})
		s.start()
		s.AwaitReady(s.app)
		wantOneCreate(s)
	})

	underManager(t, "a new key replaces the Job, and its pods go with it", "T", func(s *scene) {
		jobTask(s, nil)
		s.start()
		s.give("key=1")
		first := awaitJob(s)
		s.AwaitReady(s.app)
		s.give("key=2")
		s.AwaitReady(s.app)
		s.AwaitGone(first)
		s.Await("only the second Job's pod is left", func(ctx context.Context) error {
			var pods corev1.PodList
			if err := s.Client.List(ctx, &pods, client.InNamespace(s.Namespace)); err != nil {
				return err
			}
			if len(pods.Items) != 1 || strings.HasPrefix(pods.Items[0].Name, first.Name) {
				return fmt.Errorf("there are %d pods", len(pods.Items))
			}
			return nil
		})
	})
}

func job(name string) *batchv1.Job {
	return &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: batchv1.JobSpec{
		BackoffLimit: new(int32(0)),
		Template: corev1.PodTemplateSpec{Spec: corev1.PodSpec{
			RestartPolicy: corev1.RestartPolicyNever, Containers: []corev1.Container{{Name: "main", Image: "work:1"}},
		}},
	}}
}
