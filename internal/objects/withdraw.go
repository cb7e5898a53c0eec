package objects

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/structured-merge-diff/v4/fieldpath"

	"github.com/espalier/espalier/internal/apply"
	"github.com/espalier/espalier/internal/primary"
	"github.com/espalier/espalier/internal/report"
	"github.com/espalier/espalier/internal/stamp"
)

// withdrawAll takes a patch off all its targets. It never calls Desired.
func (w *work) withdrawAll() error {
	w.setWanted(nil, true)
	return w.pruneTargets()
}

func (w *work) unwantedTargets(state *stamp.Patched) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(state.Targets)), func(name string) bool { return hasKey(w.memory.keys, storedKey(name)) })
}

// pruneTargets takes a patch off the targets that Desired no longer returns.
func (w *work) pruneTargets() error {
	state, err := w.loadPatched()
	if err != nil || w.memory.namedFor != w.primary.Fingerprint || len(w.unwantedTargets(state)) == 0 {
		return err
	}
	if admitted, err := w.Gate.Admit(nil); !admitted {
		return err
	}
	if err := w.BeforeRemove(nil); err != nil {
		return err
	}
	w.saw()
	if err := w.confirm(); err != nil {
		return err
	}
	var errs []error
	removing := round{w: w, name: "removing"}
	defer removing.end()
	for _, name := range w.unwantedTargets(state) {
		key := storedKey(name)
		if err := removing.try(key, func() error { return w.withdraw(key, state.Targets[name], nil, "") }); err != nil {
			errs = append(errs, err)
		} else {
			delete(state.Targets, name)
		}
	}
	if len(state.Targets) == 0 {
		state.Kind = ""
	}
	// Not SaveDone: a primary that has changed may have been restored, and its targets with it.
	if err := w.State.Save(state); !errors.Is(err, primary.ErrGone) {
		errs = append(errs, err)
	}
	return report.Summarize(errs)
}

// withdraw is the only place where a patch's fields are given up: these, or all if that is nil.
// It reads the target live, since a cache may not show them yet. If the fields were chosen
// for one version, it leaves any other alone.
func (w *work) withdraw(key client.ObjectKey, target stamp.Target, fields *fieldpath.Set, version string) error {
	for range attempts {
		live := &unstructured.Unstructured{}
		live.SetGroupVersionKind(w.store.GVK())
		if err := w.pass.Cluster.Live().Get(w.Context, key, live); apierrors.IsNotFound(err) || meta.IsNoMatchError(err) {
			return nil
		} else if err != nil {
			return err
		}
		p := w.patchOn(live, target)
		if w.pass.noteSecrets(live); !p.Written() || version != "" && version != live.GetResourceVersion() {
			return nil
		}
		err := w.send(key, func(ctx context.Context) (client.Object, error) { return nil, p.Withdraw(ctx, fields) })
		if err == nil {
			w.noteChange(report.Updated, key, "")
		}
		if fields == nil && apierrors.IsInvalid(err) {
			err = fmt.Errorf("%w; to leave them, %s", err, w.howToClear(w.part.Name))
		}
		if !errors.Is(err, apply.ErrStale) {
			return w.hide(err)
		}
	}
	return errAgain
}
