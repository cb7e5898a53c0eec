package soak_test

import (
	"fmt"
	"math/rand/v2"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
)

// rollBack starts the older graph, which must keep an App's password and claim, and say so.
// It runs until the next episode or the round ends, or an act needs the newer one.
func (s *soak) rollBack(app *App, _ *rand.Rand) {
	s.rollForward()
	s.makeReady(app, "claim", "a")
	s.killOperator()
	s.older = true
	s.makeReady(app)
	s.await("word of what is left behind", func() error {
		if live := s.live(app.Name); !meta.IsStatusConditionTrue(live.Status.Conditions, "LeftBehind") {
			return fmt.Errorf("%s has %+v", app.Name, live.Status.Conditions)
		}
		return nil
	})
}

func (s *soak) rollForward() {
	if s.older {
		s.killOperator()
		s.older = false
		s.reviveOperator()
	}
}

// lagReplica hands over to a replica that has missed the last changes of every App. It sees
// a claim that a newer spec asked for.
func (s *soak) lagReplica(app *App, dice *rand.Rand) {
	s.rollForward()
	s.makeReady(app, "claim", "")
	standby := s.startStandby()
	release := standby.Proxy.HoldWatches("apps")
	s.note("", "a standby stops hearing of Apps")
	for range 6 {
		s.inStep(func() { s.change(pick(dice, s.names...), dice) })
	}
	s.editApp(app, randomSpec(dice), dice)
	s.makeReady(app, "claim", "a")

	s.handOver(standby)
	s.awaitPass(app.Name)
	time.Sleep(300 * time.Millisecond) // for it to do no harm in
	release()
	s.note("", "the leader hears of Apps again")
	s.makeReady(app)
}
