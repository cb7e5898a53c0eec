package objects

import (
	"errors"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/content"
	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/report"
	"github.com/espalier/espalier/matcher"
)

// replace deletes an object whose change cannot be made in place. That counts as a write in a fight.
func (w *work) replace(t *want, live client.Object, why cause) error {
	if w.treatment(t.key).Retained {
		return errors.New("the change cannot be made in place, and Retain forbids replacing it; revert it")
	}
	// Not SameCause: a replacement can itself set off a watch of the author's, and would then never count as a fight.
	if w.desire.SameKnownCause {
		why = cause{unstable: true}
	}
	if err := w.avoidFight(t.key, why); err != nil {
		return err
	}
	propagation := metav1.DeletePropagationBackground
	if w.part.kind == kinds.StatefulSet {
		propagation = metav1.DeletePropagationOrphan // its pods and claims go on, under the new one
		if err := w.handPodsOver(t.content, live); err != nil {
			return err
		}
	}
	it := w.item(t.key)
	it.former = &live // already, since the answer to the delete may be lost
	before := len(w.result.Changes)
	err := w.remove(live, propagation)
	if i := slices.IndexFunc(w.result.Changes[before:], func(c report.Change) bool { return c.Key == t.key && c.Action == report.Deleted }); i >= 0 {
		w.result.Changes[before+i].Recreate = true
		w.countWrite(t.key, why.withChangedField(live, t.content, content.FirstUnmet))
		*it = item{former: &live, fight: it.fight}
	}
	if err != nil {
		return err
	}
	if kept := w.ownAt(t.key); kept != nil && kept.GetUID() == live.GetUID() {
		return errors.New("the change cannot be made in place, and the object must be kept; revert it")
	}
	it.ours = false
	return errAgain
}

// inheritInitialOnly gives a replacement the initial-only fields of the object that it replaces.
func (w *work) inheritInitialOnly(desired *matcher.Desired, former *client.Object) (*matcher.Desired, error) {
	if former == nil {
		return desired, nil
	}
	initialOnly := w.treatment(client.ObjectKeyFromObject(*former)).InitialOnly
	if len(initialOnly) == 0 {
		return desired, nil
	} else if w.pass.shard != "" {
		initialOnly = append(slices.Clip(initialOnly), shardPath)
	}
	fields, err := desired.Object(*former)
	if err != nil {
		return nil, err
	}
	fields.SetResourceVersion("")
	return matcher.New(fields, initialOnly...)
}
