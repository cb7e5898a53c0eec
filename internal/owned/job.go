package owned

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/pass"
	"github.com/espalier/espalier/internal/stamp"
	"github.com/espalier/espalier/matcher"
)

// A Job that has expired looks like one that never ran. So it gets its TTL only once
// its end is on record, and a Job that is on record is not created again.

// JobKind is the kind of a Job.
var JobKind = schema.GroupKind{Group: "batch", Kind: "Job"}

const (
	ttlField = "ttlSecondsAfterFinished"
	// failedMark follows the run in the record of a Job that has failed.
	failedMark = " failed"
)

// recordsJobs is false of a task's Jobs, whose end the task records.
func (r *run) recordsJobs() bool {
	return r.store.GVK().GroupKind() == JobKind && r.Desired != nil && !r.Regenerate
}

// HoldTTL moves a Job's TTL into an annotation.
func HoldTTL(job metav1.Object, seconds int64) {
	annotate(job, stamp.TTLAnnotation, strconv.FormatInt(seconds, 10))
}

// StartTTL gives a Job the TTL that was held back, and reports whether that changed it.
func StartTTL(job client.Object) bool {
	seconds, err := strconv.ParseInt(kinds.Annotation(job, stamp.TTLAnnotation), 10, 32)
	if err != nil || hasTTL(job) {
		return false
	}
	if typed, is := job.(*batchv1.Job); is {
		typed.Spec.TTLSecondsAfterFinished = new(int32(seconds))
		return true
	}
	return unstructured.SetNestedField(job.(*unstructured.Unstructured).Object, seconds, "spec", ttlField) == nil
}

func hasTTL(job client.Object) bool {
	content, _ := kinds.Content(job) // it has been decoded
	ttl, _, _ := unstructured.NestedFieldNoCopy(content, "spec", ttlField)
	return ttl != nil
}

// prepareJob holds back the TTL, and identifies the run by the rest of what Desired gave.
func (r *run) prepareJob(w *want) error {
	seconds, expires, _ := unstructured.NestedInt64(w.content.Object, "spec", ttlField)
	if expires = expires && seconds >= 0; expires { // the server says what is wrong with any other
		unstructured.RemoveNestedField(w.content.Object, "spec", ttlField)
	}
	run, err := matcher.New(w.content, r.initialOnly...)
	if err != nil {
		return err
	}
	if w.run = run.Digest()[:16]; r.CreateOnce {
		w.run = "once"
	}
	if expires {
		HoldTTL(w.content, seconds)
	}
	return nil
}

// hasExpired reports whether the Job has run, and has gone or is going. live may be nil. The
// error is the dependent's, if the Job had failed.
func (r *run) hasExpired(w *want, live client.Object) (bool, error) {
	it := r.item(w.key)
	onRecord := it.onRecord
	it.onRecord = false
	run, failed := strings.CutSuffix(r.finished[storedName(w.key)], failedMark)
	switch {
	case run == "" || live != nil && live.GetDeletionTimestamp() == nil:
		return false, nil
	case run != w.run && (!onRecord || !r.step.SameCause()): // with the same cause, Desired has only lost its Current, or is unstable
		return false, nil
	case failed && it.expires > r.step.Now().Unix():
		return false, nil // someone has deleted it, to try again
	}
	if *it = (item{onRecord: true}); failed {
		return true, terminal("it has failed and expired; change it, or remove %q from the primary's annotation %s%s",
			r.step.Name(), stamp.StatePrefix, r.owner.Workflow())
	}
	return true, r.standIn(w.key, w.content.DeepCopy())
}

// standIn makes up an expired Job, for descendants to read.
func (r *run) standIn(key client.ObjectKey, content *unstructured.Unstructured) error {
	content.SetGroupVersionKind(r.store.GVK())
	content.SetNamespace(key.Namespace)
	content.SetName(key.Name)
	content.Object["status"] = map[string]any{"conditions": []any{map[string]any{"type": "Complete", "status": "True"}}}
	var job client.Object = content
	if typed, is := r.store.New().(*batchv1.Job); is {
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(content.Object, typed); err != nil {
			return fmt.Errorf("standing in for it after its expiry: %w", err)
		}
		job = typed
	}
	if r.expired == nil {
		r.expired = map[client.ObjectKey]client.Object{}
	}
	r.expired[key] = job
	return nil
}

// withExpired returns live objects together with the stand-ins, in order.
func (r *run) withExpired(objects []client.Object) []client.Object {
	objects = slices.DeleteFunc(objects, func(obj client.Object) bool { return r.expired[client.ObjectKeyFromObject(obj)] != nil })
	return slices.SortedFunc(slices.Values(slices.AppendSeq(objects, maps.Values(r.expired))), func(a, b client.Object) int {
		return kinds.CompareKeys(client.ObjectKeyFromObject(a), client.ObjectKeyFromObject(b))
	})
}

// inspectExpired adds stand-ins for a dependent that is only being looked at.
func (r *run) inspectExpired(objects []client.Object) ([]client.Object, error) {
	if err := r.loadFinished(); err != nil || len(r.finished) == 0 {
		return objects, err
	}
	for name, run := range r.finished {
		key := storedKey(name)
		if strings.HasSuffix(run, failedMark) {
			continue
		}
		if live := r.step.OwnAt(key); (live == nil || live.GetDeletionTimestamp() != nil) && (r.Single || r.step.Keys() == nil || r.step.Wants(key)) {
			if err := r.standIn(key, &unstructured.Unstructured{Object: map[string]any{}}); err != nil {
				return nil, err
			}
		}
	}
	return r.withExpired(objects), nil
}

func (r *run) loadFinished() error {
	if !r.recordsJobs() {
		return nil
	}
	var state history
	err := r.step.Load(&state)
	r.finished = state.Finished
	return err
}

// recordFinished stores the end of the Jobs that will expire, and then lets them. errs is by want.
func (r *run) recordFinished(wants []want, errs []error) error {
	if !r.recordsJobs() {
		return nil
	}
	var state history
	if err := r.step.Load(&state); err != nil {
		return err
	}
	finished := map[string]string{}
	var ended []int
	for i, w := range wants {
		name, it := storedName(w.key), r.item(w.key)
		if it.expires = expiry(r.step.OwnAt(w.key)); it.written && it.expires != 0 && pass.AsWait(errs[i]) == nil {
			it.onRecord = true
			if finished[name], ended = w.run, append(ended, i); errs[i] != nil {
				finished[name] += failedMark
			}
		} else if last := state.Finished[name]; last != "" && !it.written {
			finished[name] = last
		} else if it.expires != 0 && !it.written {
			ended = append(ended, i) // it is in the way of a changed one
		}
	}
	state.Finished = finished
	// The first release needed no right to patch the primary for a Job.
	err := r.step.Save(state)
	if err != nil && !apierrors.IsForbidden(err) {
		return err
	}
	for _, i := range ended {
		key := wants[i].key
		if job := r.step.OwnAt(key); err != nil && !hasTTL(job) {
			r.step.Warn("Forbidden", fmt.Sprintf("%s will run again after it has expired: %v", kinds.Describe(r.kind, key), err))
		}
		errs[i] = cmp.Or(errs[i], About(r.store, key, r.persist(r.step.OwnAt(key), func(job client.Object) error {
			job, err := r.edit(job, StartTTL)
			if err == nil {
				r.step.SetOwn(key, job)
			}
			return err
		})))
	}
	return nil
}

// expiry returns the Unix time at which a Job expires, or 0 if it has not ended or has no TTL.
func expiry(job client.Object) int64 {
	if job == nil || job.GetDeletionTimestamp() != nil {
		return 0
	}
	content, _ := kinds.Content(job) // it has been decoded
	ttl, has, _ := unstructured.NestedInt64(content, "spec", ttlField)
	if held, err := strconv.ParseInt(kinds.Annotation(job, stamp.TTLAnnotation), 10, 32); !has {
		ttl, has = held, err == nil
	}
	for _, end := range []string{"Complete", "Failed"} {
		if c := condition(&unstructured.Unstructured{Object: content}, end); has && c["status"] == "True" {
			at, _ := time.Parse(time.RFC3339, fmt.Sprint(c["lastTransitionTime"])) // without one it is long past
			return max(1, at.Unix()+ttl)
		}
	}
	return 0
}
