package dependent

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ttlAnnotation holds a Job's TTL back until the Job is ready. One that expired before its
// completion was on record would be run again.
const ttlAnnotation = "espalier.dev/ttl"

// newJobs returns the part that has the Job of the task's latest run. Those of earlier runs are its surplus.
func (r *taskRun[P]) newJobs() *Set[P, *batchv1.Job] {
	return &Set[P, *batchv1.Job]{CreateOnce: true, Regenerate: true, Desired: r.desiredJobs, Ready: r.jobReady}
}

func (r *taskRun[P]) desiredJobs(s *Scope, primary P) ([]*batchv1.Job, error) {
	suffix := "-" + Hash(r.Value.Started, strconv.Itoa(r.Value.Runs))[:8]
	if !r.Value.Running {
		// It is wanted for as long as it exists, and is not made again.
		return slices.DeleteFunc(r.jobs.Current(s), func(job *batchv1.Job) bool { return !strings.HasSuffix(job.Name, suffix) }), nil
	}
	job, err := r.task.Job(s, primary, r.Value.Started)
	if err != nil {
		return nil, err
	}
	if job == nil || job.Name == "" {
		return nil, errors.New("its Job is nil, or has no name")
	}
	job = job.DeepCopy()
	job.Name = ShortName(job.Name, MaxNameLength-len(suffix)) + suffix
	if ttl := job.Spec.TTLSecondsAfterFinished; ttl != nil {
		metav1.SetMetaDataAnnotation(&job.ObjectMeta, ttlAnnotation, strconv.Itoa(int(*ttl)))
		job.Spec.TTLSecondsAfterFinished = nil
	}
	return []*batchv1.Job{job}, nil
}

// jobReady says that the Job is ready only once its completion is on record.
func (r *taskRun[P]) jobReady(s *Scope, _ P, job *batchv1.Job) error {
	if !r.Value.Running {
		return nil
	}
	if err := DefaultReady(s, job); err != nil {
		return err
	}
	if err := r.complete(); err != nil {
		s.RecheckAfter(0) // no event of the Job's will follow
		return err
	}
	s.Record(Run, r.Value.Completed)
	return nil
}

func (r *taskRun[P]) convergeJob(s *Scope, primary P) error {
	done := !r.Value.Running
	if err := r.jobs.Converge(s, primary); !done || !IsWait(err) {
		return err
	}
	return nil // a Job that is expiring holds nothing up
}
