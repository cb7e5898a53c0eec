package soak_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/test/workload"
)

// act is something that a user or an administrator does, to one App above all.
type act struct {
	name   string
	weight int // those that wait for the operator, or restart it, are rarer
	do     func(*soak, *App, *rand.Rand)
}

// acts lacks the restore of etcd, which ends every round.
var acts = []act{
	{"delete --cascade=background", 5, func(s *soak, app *App, _ *rand.Rand) { s.deleteApp(app, background) }},
	{"delete --cascade=foreground", 5, func(s *soak, app *App, _ *rand.Rand) { s.deleteApp(app, foreground) }},
	{"delete --cascade=orphan", 2, (*soak).orphan},
	{"replace", 14, (*soak).replace},
	{"replace while no operator runs", 0, (*soak).replaceUnseen},
	{"apply an export", 12, (*soak).applyExport},
	{"restore a backup with managedFields", 1, func(s *soak, app *App, _ *rand.Rand) { s.backUpAndRestore(app, true) }},
	{"restore a backup without managedFields", 1, func(s *soak, app *App, _ *rand.Rand) { s.backUpAndRestore(app, false) }},
	{"roll back and forward", 0, (*soak).rollBack},
	{"hand over to a lagging replica", 0, (*soak).lagReplica},
}

// deal returns one of each act, and more by weight up to n, in random order.
func deal(dice *rand.Rand, n int) []act {
	var weighted []act
	for _, a := range acts {
		weighted = append(weighted, slices.Repeat([]act{a}, a.weight)...)
	}
	hand := slices.Clone(acts)
	for len(hand) < n {
		hand = append(hand, pick(dice, weighted...))
	}
	dice.Shuffle(len(hand), func(i, j int) { hand[i], hand[j] = hand[j], hand[i] })
	return hand
}

func (s *soak) perform(a act, name string, dice *rand.Rand) {
	app := s.ensureApp(name, dice)
	s.note(name, a.name+" begins")
	a.do(s, app, dice)
	s.note(name, a.name+" is done")
	s.acts[a.name]++
}

func (s *soak) ensureApp(name string, dice *rand.Rand) *App {
	if spec := randomSpec(dice); s.apps[name] == nil {
		s.awaitGone(name)
		s.note(name, s.createApp(name, spec))
	}
	return s.apps[name]
}

// live reads an App from the API server.
func (s *soak) live(name string) *App {
	app := &App{}
	harness.Must(s.t, s.c.Client.Get(s.t.Context(), client.ObjectKey{Namespace: s.namespace, Name: name}, app))
	return app
}

func (s *soak) awaitGone(name string) {
	s.await("a deleted App to go", func() error {
		app := &App{}
		if err := s.c.Client.Get(s.t.Context(), client.ObjectKey{Namespace: s.namespace, Name: name}, app); err != nil {
			return client.IgnoreNotFound(err)
		}
		s.release()
		return fmt.Errorf("%s is behind %v, and %s", name, app.Finalizers, readiness(app))
	})
}

// touch gives an App a new generation, so that its status shows when the operator has caught up.
func (s *soak) touch(app *App, values ...string) {
	spec := app.DeepCopy().Spec
	touches, _ := strconv.Atoi(spec.Values["touches"])
	spec.Values["touches"] = strconv.Itoa(touches + 1)
	for pair := range slices.Chunk(values, 2) {
		spec.Values[pair[0]] = pair[1]
	}
	s.setSpec(app, spec)
}

// makeReady sets some values of an App, each after its name, and returns the App once it is Ready.
func (s *soak) makeReady(app *App, values ...string) (live *App) {
	s.release()
	s.clearObstacles(app)
	s.touch(app, values...)
	s.await("an App to be Ready", func() error {
		if live = s.live(app.Name); readiness(live) != "Ready" {
			return fmt.Errorf("%s is %s", app.Name, readiness(live))
		}
		return nil
	})
	return live
}

func readiness(app *workload.App) string {
	ready := meta.FindStatusCondition(app.Status.Conditions, "Ready")
	if ready != nil && ready.Status == metav1.ConditionTrue && ready.ObservedGeneration == app.Generation {
		return "Ready"
	}
	return fmt.Sprintf("at generation %d, %+v", app.Generation, ready)
}
