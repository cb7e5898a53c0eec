package soak_test

import (
	"math/rand/v2"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/test/faults/bucket"
	"github.com/espalier/espalier/test/harness"
)

const (
	background = metav1.DeletePropagationBackground
	foreground = metav1.DeletePropagationForeground
	orphan     = metav1.DeletePropagationOrphan
)

func (s *soak) deleteApp(app *App, cascade metav1.DeletionPropagation) {
	s.awaitFinalizer(app)
	s.witness.expectDeletion(app.UID, cascade)
	s.deletes.change(app.Name, func() wish {
		harness.Must(s.t, s.c.Client.Delete(s.t.Context(), app, client.PropagationPolicy(cascade)))
		return wish{uid: app.UID, cascade: cascade}
	})
	s.runs.end(app)
	delete(s.apps, app.Name)
	delete(s.exports, app.Name)
}

// orphan deletes an App and keeps its objects: under a pass, behind a lagging watch, or with no operator.
func (s *soak) orphan(app *App, dice *rand.Rand) {
	// An operator that missed the deletion can tell only by an object that had an owner reference.
	s.makeReady(app)
	s.former[app.UID] = true
	switch dice.IntN(3) {
	case 0:
		s.editApp(app, randomSpec(dice), dice)
		s.deleteApp(app, orphan)
	case 1:
		s.awaitFinalizer(app)
		release := s.operator.Proxy.HoldWatches("apps")
		s.deleteApp(app, orphan)
		harness.AwaitOrphaned(s.t, s.c, app)
		time.Sleep(200 * time.Millisecond) // for the operator to do nothing in
		release()
	default:
		s.awaitFinalizer(app)
		s.killOperator()
		s.deleteApp(app, orphan)
		harness.AwaitOrphaned(s.t, s.c, app)
	}
	s.awaitGone(app.Name)
	for _, account := range accounts {
		s.removeNote(app.Name, account)
	}
	// The objects are left for the next App of that name. A bucket does not say whose it was.
	s.buckets.Edit(func(buckets map[string]bucket.Bucket) {
		for id, b := range buckets {
			if s.appOf(id) == app.Name && b.Mark != "" {
				delete(buckets, id)
			}
		}
	})
}
