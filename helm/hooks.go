package helm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/espalier/espalier/dependent"
)

const (
	// retryAnnotation on a primary runs a failed hook again whenever its value changes.
	retryAnnotation = "helm.espalier.dev/retry"
	// skipAnnotation on a primary skips all hooks while it is "true".
	skipAnnotation = "helm.espalier.dev/skip-hooks"
	// stepAnnotation says for which step of which run a hook's object was made.
	stepAnnotation = "helm.espalier.dev/step"
)

// events are those for which hooks run. There is no rollback but an upgrade to what was before, and no test.
var events = []string{"pre-install", "post-install", "pre-upgrade", "post-upgrade", "pre-delete", "post-delete"}

// hook is an object that is created at some events. A Job or a Pod must then complete.
type hook struct {
	Object         *unstructured.Unstructured `json:"object"`
	Events         []string                   `json:"events"`
	DeletePolicies []string                   `json:"deletePolicies"`
}

func (h hook) runsOnDelete() bool {
	return slices.Contains(h.Events, "pre-delete") || slices.Contains(h.Events, "post-delete")
}

func hooksFor(hooks []hook, event string) []hook {
	return slices.DeleteFunc(slices.Clone(hooks), func(h hook) bool { return !slices.Contains(h.Events, event) })
}

// beginRun ends any other run than that of the ID, and begins that one if it has hooks.
func (r *release[P]) beginRun(id string, hasHooks bool, inChart []hook) error {
	state := &r.state.Value
	if state.Run == nil && !hasHooks || state.Run != nil && state.Run.ID == id {
		return nil
	}
	if err := r.confirmRecord(); err != nil {
		return err
	}
	if err := r.state.Confirm(); err != nil {
		return err
	}
	if err := r.clearEarlierWork(inChart); err != nil {
		return err
	}
	if state.Run = nil; hasHooks {
		state.Run = &progress{ID: id}
	}
	return r.state.Save()
}

// runHooks runs the hooks of one event, one at a time, and then cleans up after them. first is the number of its first step.
func (r *release[P]) runHooks(event string, hooks []hook, first int) error {
	run := r.state.Value.Run
	if len(hooks) == 0 {
		return nil
	}
	for run.Done = max(run.Done, first); run.Done <= first+len(hooks); {
		var err error
		if i := run.Done - first; i < len(hooks) {
			err = r.runOrSkip(event, hooks[i])
		} else {
			err = r.cleanUpAfter(hooks)
		}
		if err != nil {
			return err
		}
		*run = progress{ID: run.ID, Done: run.Done + 1}
		if err := r.state.SaveDone(); err != nil {
			return err
		}
	}
	return nil
}

// skipped is why a hook does not run, and holds nothing up.
type skipped string

func (why skipped) Error() string { return string(why) }

func (r *release[P]) runOrSkip(event string, h hook) error {
	name := event + " hook " + idOf(h.Object).String()
	var err error = skipped("the primary has the annotation " + skipAnnotation)
	if r.primary.GetAnnotations()[skipAnnotation] != "true" {
		err = r.runHook(name, h, strings.HasSuffix(event, "-delete"))
	}
	if why := skipped(""); errors.As(err, &why) {
		r.warnOfSkip("the "+name, why.Error())
		return r.stopUnfinished(idOf(h.Object))
	}
	return err
}

// warnOfSkip also logs, since a namespace that is terminating takes no Event.
func (r *release[P]) warnOfSkip(what, why string) {
	r.s.Eventf(corev1.EventTypeWarning, "HookSkipped", "skipping %s, because %s", what, why)
	if !r.s.DryRun() {
		r.s.Logger().Info("HookSkipped", "hook", what, "because", why)
	}
}

// runHook returns nil once the hook has succeeded in this step.
func (r *release[P]) runHook(name string, h hook, onDelete bool) error {
	run, id := r.state.Value.Run, idOf(h.Object)
	live, err := r.readHook(id)
	if err != nil {
		return err
	}
	if run.Failed != "" {
		deletedByHand := live == nil && !slices.Contains(h.DeletePolicies, "hook-failed")
		if run.Retry == r.primary.GetAnnotations()[retryAnnotation] && !deletedByHand {
			return r.reportFailure(name, h, live)
		}
		*run = progress{ID: run.ID, Done: run.Done, Retries: run.Retries + 1}
		if err := r.state.Save(); err != nil {
			return err
		}
	}

	step := fmt.Sprintf("%s.%d.%d", run.ID, run.Done, run.Retries)
	if live == nil || !r.hasOurMark(live) || live.GetAnnotations()[stepAnnotation] != step {
		if stays, err := r.makeWayFor(name, id, live); stays || err != nil {
			return err
		}
		if live, err = r.createHook(name, h, step, onDelete); live == nil {
			return err
		}
	}
	switch finished, failure := outcomeOf(live); {
	case failure != "":
		run.Failed, run.Retry = failure, r.primary.GetAnnotations()[retryAnnotation]
		if err := r.state.SaveDone(); err != nil {
			return err
		}
		return r.reportFailure(name, h, live)
	case finished:
		return nil
	case onDelete: // polled, since its inputs may yet go
		if err := r.lacksInput(live); err != nil {
			return err
		}
		return dependent.Wait("the %s has not completed", name)
	}
	return r.s.NoPoll(dependent.Wait("the %s has not completed", name))
}

// readHook watches the object, but reads it live: by a cache that lags, a hook could run twice.
func (r *release[P]) readHook(id objectID) (*unstructured.Unstructured, error) {
	if id.completes() {
		if _, err := r.watch(id); err != nil {
			return nil, err
		}
	}
	return r.read(id)
}

// createHook returns no object in a dry run.
func (r *release[P]) createHook(name string, h hook, step string, onDelete bool) (*unstructured.Unstructured, error) {
	obj := h.Object.DeepCopy()
	if onDelete {
		if err := r.checkOne(obj); err != nil { // it comes from the record, which others may have edited
			return nil, err
		}
		if err := r.lacksInput(obj); err != nil {
			return nil, err
		}
	}
	r.putOurMark(obj)
	annotate(obj, stepAnnotation, step)
	if idOf(obj).is(jobKind) { // one that expired before its end was on record would be run again
		unstructured.RemoveNestedField(obj.Object, "spec", "ttlSecondsAfterFinished")
	}
	err := r.act(dependent.Run, name, func(ctx context.Context, c client.Client) error { return c.Create(ctx, obj, fieldOwner) })
	switch {
	case onDelete && apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
		return nil, skipped("its namespace is terminating")
	case onDelete && (apierrors.IsNotFound(err) || meta.IsNoMatchError(err)):
		return nil, skipped("its namespace or its kind has gone")
	case err != nil:
		return nil, err
	case r.s.DryRun():
		if r.imagined == "" {
			r.imagined = name
		}
		return nil, nil
	}
	return obj, nil
}

// unlessImagined keeps a dry run from calling the release ready, or gone, by a hook that has not run.
func (r *release[P]) unlessImagined() error {
	if r.imagined == "" {
		return nil
	}
	return r.s.NoPoll(dependent.Wait("it has to run the %s", r.imagined))
}

// reportFailure first deletes the failed object, if its policy says so.
func (r *release[P]) reportFailure(name string, h hook, live *unstructured.Unstructured) error {
	how := "delete it"
	if slices.Contains(h.DeletePolicies, "hook-failed") {
		if _, err := r.deleteHook(live); err != nil {
			return err
		}
		how = "give the primary's annotation " + retryAnnotation + " a new value"
	}
	return reconcile.TerminalError(fmt.Errorf("the %s has failed: %s; to try again, %s; to go on without hooks, annotate the primary with %s=true",
		name, r.state.Value.Run.Failed, how, skipAnnotation))
}

// completes reports whether objects of this kind are work that ends. As in Helm, any other is done once it exists.
func (id objectID) completes() bool { return id.is(jobKind) || id.is(podKind) }

func outcomeOf(live *unstructured.Unstructured) (finished bool, failure string) {
	switch id := idOf(live); {
	case id.is(jobKind):
		if failed := condition(live, "Failed"); failed != nil {
			return true, strings.TrimSuffix(reasonIn(failed)+" ("+textAt(failed, "message")+")", " ()")
		}
		return condition(live, "Complete") != nil, ""
	case id.is(podKind):
		status, _ := live.Object["status"].(map[string]any)
		if status["phase"] == string(corev1.PodFailed) {
			return true, reasonIn(status)
		}
		return status["phase"] == string(corev1.PodSucceeded), ""
	}
	return true, ""
}

// reasonIn leaves out the message of a container, which may hold anything.
func reasonIn(status map[string]any) string {
	if reason := textAt(status, "reason"); reason != "" {
		return reason
	}
	for _, container := range slices.Concat(mapsAt(status, "initContainerStatuses"), mapsAt(status, "containerStatuses")) {
		if code, _, _ := unstructured.NestedInt64(container, "state", "terminated", "exitCode"); code != 0 {
			return fmt.Sprintf("container %s exited with %d", textAt(container, "name"), code)
		}
	}
	return "it gives no reason"
}
