package dependent

import (
	"strconv"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/owned"
	"github.com/espalier/espalier/internal/pass"
)

func jobSuffix(key string, run int) string { return "-" + Hash(key, strconv.Itoa(run))[:8] }

// job returns the Job that is the body of one run.
func (t *Task[P]) job(key string, run int) *owned.Spec {
	return &owned.Spec{
		Single: true, CreateOnce: true, Regenerate: true,
		Desired: func(step *pass.Step) ([]client.Object, error) {
			job, err := t.Job(scopeOf(step), step.Primary().(P), key)
			if job == nil || job.Name == "" {
				return untyped(job), err
			}
			suffix := jobSuffix(key, run)
			job = job.DeepCopy()
			job.Name = ShortName(job.Name, MaxNameLength-len(suffix)) + suffix
			// A Job that expired before we saw it end would be run again.
			if ttl := job.Spec.TTLSecondsAfterFinished; ttl != nil {
				owned.HoldTTL(job, int64(*ttl))
				job.Spec.TTLSecondsAfterFinished = nil
			}
			return untyped(job), err
		},
	}
}

// retireJob lets the Job of a completed run expire, and has any other pruned.
func (t *Task[P]) retireJob(step *pass.Step, key string, run int) error {
	if t.Job == nil {
		return nil
	}
	return owned.KeepOnly(step, jobSuffix(key, run), owned.StartTTL)
}
