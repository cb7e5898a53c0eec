package objects

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/content"
	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/report"
	"github.com/espalier/espalier/internal/stamp"
	"github.com/espalier/espalier/matcher"
)

// A Job that has expired looks like one that never ran. So it gets its TTL only once
// its end is on record, and a Job that is on record is not created again.

const (
	ttlField = "ttlSecondsAfterFinished"
	// failedMark follows the run in the record of a Job that has failed.
	failedMark = " failed"
)

// recordsJobs reports whether the part has Jobs whose ends go into its history. A task records its own.
func (w *work) recordsJobs() bool {
	return w.part.kind == kinds.Job && !w.part.Retired && !w.Regenerate
}

// startTTL gives a Job the TTL that was held back, and reports whether that changed it.
func startTTL(job client.Object) bool {
	seconds, err := strconv.ParseInt(content.Annotation(job, stamp.TTLAnnotation), 10, 32)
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
	fields, _ := content.Unstructured(job) // it has been decoded
	ttl, _, _ := unstructured.NestedFieldNoCopy(fields, "spec", ttlField)
	return ttl != nil
}

// prepareJob holds back the TTL, and identifies the run by the rest of what Desired gave.
func (w *work) prepareJob(t *want) error {
	seconds, expires, _ := unstructured.NestedInt64(t.content.Object, "spec", ttlField)
	if expires = expires && seconds >= 0; expires { // the server says what is wrong with any other
		unstructured.RemoveNestedField(t.content.Object, "spec", ttlField)
	}
	run, err := matcher.New(t.content, w.treatment(t.key).InitialOnly...)
	if err != nil {
		return err
	}
	if t.run = run.Digest()[:16]; w.treatment(t.key).CreateOnce {
		t.run = "once"
	}
	if expires {
		stamp.SetAnnotation(t.content, stamp.TTLAnnotation, strconv.FormatInt(seconds, 10))
	}
	return nil
}

// hasExpired reports whether the Job has run, and has gone or is going. live may be nil. The
// error is the dependent's, if the Job had failed.
func (w *work) hasExpired(t *want, live client.Object) (bool, error) {
	it := w.item(t.key)
	onRecord := it.onRecord
	it.onRecord = false
	known, same, failed := w.finished.end(storedName(t.key), t.run)
	switch {
	case !known || live != nil && live.GetDeletionTimestamp() == nil:
		return false, nil
	case !same && (!onRecord || !w.desire.SameCause): // it has changed; with the same inputs, Desired has only lost its Current, or is unstable
		return false, nil
	case failed && it.expires > w.pass.now().Unix():
		return false, nil // someone has deleted it, to try again
	}
	if *it = (item{onRecord: true}); failed {
		return true, report.Terminal("it has failed and expired; change it, or %s", w.howToClear(w.State.Name))
	}
	return true, w.standIn(t.key, t.content.DeepCopy())
}

// standIn makes up an expired Job, for descendants to read.
func (w *work) standIn(key client.ObjectKey, fields *unstructured.Unstructured) error {
	fields.SetGroupVersionKind(w.store.GVK())
	fields.SetNamespace(key.Namespace)
	fields.SetName(key.Name)
	fields.Object["status"] = map[string]any{"conditions": []any{map[string]any{"type": "Complete", "status": "True"}}}
	var job client.Object = fields
	if typed, is := w.store.New().(*batchv1.Job); is {
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(fields.Object, typed); err != nil {
			return fmt.Errorf("standing in for it after its expiry: %w", err)
		}
		job = typed
	}
	w.expired = put(w.expired, key, job)
	return nil
}

// withExpired returns live objects together with the stand-ins, in order.
func (w *work) withExpired(objects []client.Object) []client.Object {
	objects = slices.DeleteFunc(objects, func(obj client.Object) bool { return w.expired[client.ObjectKeyFromObject(obj)] != nil })
	return slices.SortedFunc(slices.Values(slices.AppendSeq(objects, maps.Values(w.expired))), kinds.CompareObjects)
}

// findExpired makes the stand-ins for a part that is only being looked at.
func (w *work) findExpired() error {
	if err := w.loadFinished(); err != nil || !w.recordsJobs() {
		return err
	}
	keys := w.memory.keys
	if w.Single || keys == nil {
		keys = nil
		for name := range w.finished.Finished {
			keys = append(keys, storedKey(name))
		}
	}
	for _, key := range keys {
		known, _, failed := w.finished.end(storedName(key), "")
		if known && !failed && (w.ownAt(key) == nil || w.ownAt(key).GetDeletionTimestamp() != nil) {
			if err := w.standIn(key, &unstructured.Unstructured{Object: map[string]any{}}); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *work) loadFinished() error {
	if !w.recordsJobs() {
		return nil
	}
	return w.State.Load(&w.finished)
}

// recordFinished stores the end of the Jobs that will expire, and then lets them. errs is by want.
func (w *work) recordFinished(wants []want, errs []error) error {
	if w.part.kind != kinds.Job {
		return nil
	}
	expiring := round{w: w, name: "expiring"}
	defer expiring.end()
	letExpire := func(i int) {
		errs[i] = cmp.Or(errs[i], expiring.try(wants[i].key, func() error { return w.letExpire(wants[i].key) }))
	}
	if !w.recordsJobs() {
		for i := range wants {
			if errs[i] == nil {
				letExpire(i) // the author has held its TTL back until it is ready
			}
		}
		return nil
	}
	var ended []int
	err := w.rewriteHistory(func(next *history) { ended = w.noteEnds(next, wants, errs) })
	// The first release needed no right to patch the primary for a Job.
	if err != nil && !apierrors.IsForbidden(err) {
		return err
	}
	for _, i := range ended {
		key := wants[i].key
		if job := w.ownAt(key); err != nil && !hasTTL(job) {
			w.warn("Forbidden", fmt.Sprintf("%s will run again after it has expired: %v", kinds.Describe(w.kind, key), err))
		}
		letExpire(i)
	}
	return nil
}

// noteEnds brings a history up to date, and returns the wants whose Jobs may expire once that is stored.
func (w *work) noteEnds(next *history, wants []want, errs []error) (ended []int) {
	finished, hashed := map[string]string{}, hashes(nil)
	for i, t := range wants {
		name, it := storedName(t.key), w.item(t.key)
		switch it.expires = expiry(w.ownAt(t.key)); {
		case it.written && it.expires != 0 && report.AsWait(errs[i]) == nil:
			it.onRecord = true
			if finished[name], ended = t.run, append(ended, i); errs[i] != nil {
				finished[name] += failedMark
			}
		case it.written:
		case next.Finished[name] != "":
			finished[name] = next.Finished[name]
		case len(next.hashedEnds(name, t.run)) > 0:
			hashed = append(hashed, next.hashedEnds(name, t.run)...)
		case it.expires != 0 && !errors.Is(errs[i], errNotTried):
			ended = append(ended, i) // it is in the way of a changed one
		}
	}
	if next.Finished, next.FinishedHashes = finished, hashed; len(finished) == 0 {
		next.Finished = nil
	}
	return ended
}

func (w *work) letExpire(key client.ObjectKey) error {
	return w.retryOnChange(w.ownAt(key), func(job client.Object) error {
		job, err := w.edit(job, startTTL)
		if err == nil {
			w.setOwn(key, job)
		}
		return err
	})
}

// expiry returns the Unix time at which a Job expires, or 0 if it has not ended or has no TTL.
func expiry(job client.Object) int64 {
	if job == nil || job.GetDeletionTimestamp() != nil {
		return 0
	}
	fields, _ := content.Unstructured(job) // it has been decoded
	ttl, has, _ := unstructured.NestedInt64(fields, "spec", ttlField)
	if held, err := strconv.ParseInt(content.Annotation(job, stamp.TTLAnnotation), 10, 32); !has {
		ttl, has = held, err == nil
	}
	for _, end := range []string{"Complete", "Failed"} {
		if c := condition(&unstructured.Unstructured{Object: fields}, end); has && c["status"] == "True" {
			at, _ := time.Parse(time.RFC3339, fmt.Sprint(c["lastTransitionTime"])) // without one it is long past
			return max(1, at.Unix()+ttl)
		}
	}
	return 0
}
