package faults_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/test/workload"
)

// expiring returns a Job for the App's version that is deleted ttl seconds after it has finished.
func (f *fixture) expiring(name string, a *App, ttl int32) *batchv1.Job {
	job := f.job(name)
	job.Spec.TTLSecondsAfterFinished = &ttl
	job.Spec.Template.Spec.Containers[0].Args = []string{a.Spec.Version}
	return job
}

func (f *fixture) expiringObject(ttl int32) workload.Object[*batchv1.Job] {
	return workload.Object[*batchv1.Job]{Desired: func(_ *dependent.Scope, a *App) (*batchv1.Job, error) {
		return f.expiring("a-job", a, ttl), nil
	}}
}

// countJobs returns a function that waits until the App is Ready and its Jobs have expired. That
// ends the test unless just so many have been created, over all restarts.
func (f *fixture) countJobs() (awaitExpired func(want int32)) {
	var created atomic.Int32
	f.Proxy.Intercept(func(r proxy.Request, forward func() int) error {
		if r.IsWrite() && r.Resource == "jobs" && forward() == http.StatusCreated {
			created.Add(1)
		}
		return nil
	})
	return func(want int32) {
		f.T.Helper()
		expired := func(ctx context.Context) error {
			if n := created.Load(); n > want {
				f.T.Fatalf("%d Jobs have been created; want %d", n, want)
			} else if n < want {
				return fmt.Errorf("%d Jobs have been created", n)
			}
			return errors.Join(f.isReady(ctx), f.hasNoJobs(ctx))
		}
		f.await("the Jobs expire", expired)
		f.Settle()
		f.await("the Jobs stay away", expired)
	}
}

func (f *fixture) hasNoJobs(ctx context.Context) error {
	var jobs batchv1.JobList
	err := f.Client.List(ctx, &jobs, client.InNamespace(f.Namespace))
	if len(jobs.Items) > 0 {
		return fmt.Errorf("%s exists", jobs.Items[0].Name)
	}
	return err
}

func TestFault59ExpiredJobRunsOnceForEachChange(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		declare func(*fixture) dependent.Dependent[*App]
		jobs    int32
	}{
		"after a second": {func(f *fixture) dependent.Dependent[*App] { return new(f.expiringObject(1)) }, 1},
		"at once":        {func(f *fixture) dependent.Dependent[*App] { return new(f.expiringObject(0)) }, 1},
		"in a Set": {func(f *fixture) dependent.Dependent[*App] {
			return &dependent.Set[*App, *batchv1.Job]{Desired: func(_ *dependent.Scope, a *App) ([]*batchv1.Job, error) {
				return []*batchv1.Job{f.expiring("a-first", a, 0), f.expiring("a-second", a, 1)}, nil
			}}
		}, 2},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			awaitExpired := f.countJobs()
			f.run(f.build(dependents{"Job": test.declare(f)}))
			f.Create(f.app)
			awaitExpired(test.jobs)
			f.Restart()
			f.setValue("unrelated", "yes")
			awaitExpired(test.jobs)
			f.setVersion("2")
			awaitExpired(2 * test.jobs)
			f.assertNoErrorLogged()
		})
	}
}

func TestFault59JobExpiresWhileNoOperatorRuns(t *testing.T) {
	f := newFixture(t)
	awaitExpired := f.countJobs()
	f.install(f.build(dependents{"Job": new(f.expiringObject(3))}))
	f.Stop()
	f.await("the Job expires", f.hasNoJobs)
	f.AwaitPass(f.Start)
	awaitExpired(1)
}

func TestFault59JobFinishesWhileNoOperatorRuns(t *testing.T) {
	f := newFixture(t)
	awaitExpired := f.countJobs()
	f.keepPodsPending()
	f.run(f.build(dependents{"Job": new(f.expiringObject(0))}))
	f.Create(f.app)
	f.awaitVerdict()
	f.Stop()
	f.Cluster.Node.Plan(f.Namespace, nil)
	f.await("the Job finishes", func(ctx context.Context) error {
		job := f.job("a-job")
		if err := f.Client.Get(ctx, client.ObjectKeyFromObject(job), job); err != nil || job.Status.CompletionTime != nil {
			return client.IgnoreNotFound(err)
		}
		return errors.New("it has not")
	})
	f.AwaitPass(f.Start)
	awaitExpired(1)
}

func TestFault59DescendantReadsAnExpiredJob(t *testing.T) {
	f := newFixture(t)
	awaitExpired := f.countJobs()
	g := &struct {
		Job    workload.Object[*batchv1.Job]
		Report workload.Object[*corev1.ConfigMap] `dependsOn:"Job"`
	}{Job: f.expiringObject(0)}
	g.Report.Desired = func(s *dependent.Scope, a *App) (*corev1.ConfigMap, error) {
		return &corev1.ConfigMap{ObjectMeta: named(a, "report"), Data: map[string]string{"job": g.Job.Get(s).Name, "note": a.Spec.Values["note"]}}, nil
	}
	f.start(g)
	f.Create(f.app)
	awaitExpired(1)
	f.Restart()
	f.setValue("note", "later")
	awaitExpired(1)
	if got, want := read(f, f.configMap("a-report")).Data, (map[string]string{"job": "a-job", "note": "later"}); !maps.Equal(got, want) {
		t.Errorf("the report holds %v; want %v", got, want)
	}
}

func TestFault59FailedJobRunsAgainAfterAChange(t *testing.T) {
	f := newFixture(t)
	f.Cluster.Node.Plan(f.Namespace, func(pod *corev1.Pod) cluster.PodPlan {
		if pod.Spec.Containers[0].Args[0] == "1" {
			return cluster.PodPlan{State: cluster.PodFailing}
		}
		return cluster.PodPlan{}
	})
	f.run(f.build(dependents{"Job": &workload.Object[*batchv1.Job]{Desired: func(_ *dependent.Scope, a *App) (*batchv1.Job, error) {
		job := f.expiring("a-job", a, 3)
		job.Spec.BackoffLimit = new(int32(0))
		return job, nil
	}}}))
	f.Create(f.app)
	f.await("the Job fails", func(context.Context) error {
		if ready := f.condition("Ready"); ready == nil || ready.Reason != "Failed" {
			return fmt.Errorf("Ready is %+v", ready)
		}
		return nil
	})
	f.setVersion("2")
	f.await("the App is Ready", f.isReady)
}

// The release asked for no patch on the primary for a Job.
func TestFault59ExpiringJobUnderTheReleasedRole(t *testing.T) {
	f := newFixture(t)
	f.restrict("Role", append(rulesWithout("apps", "patch"),
		rbacv1.PolicyRule{APIGroups: []string{"batch"}, Resources: []string{"jobs"}, Verbs: []string{"*"}}))
	f.run(f.build(dependents{"Job": new(f.expiringObject(600))}))
	f.Create(f.app)
	f.await("the App is Ready", f.isReady)
}

// Desired keeps a generated value through Current, as is documented for Secrets.
func TestFault59JobThatReadsCurrentRunsOnce(t *testing.T) {
	f := newFixture(t)
	job := &workload.Object[*batchv1.Job]{}
	job.Desired = func(s *dependent.Scope, a *App) (*batchv1.Job, error) {
		next, token := f.expiring("a-job", a, 0), rand.Text()
		if current, exists := job.Current(s); exists {
			token = current.Spec.Template.Spec.Containers[0].Env[0].Value
		}
		next.Spec.Template.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "TOKEN", Value: token}}
		return next, nil
	}
	awaitExpired := f.countJobs()
	f.run(f.build(dependents{"Job": job}))
	f.Create(f.app)
	awaitExpired(1)
	time.Sleep(10 * time.Second) // proves silence
	awaitExpired(1)
}
