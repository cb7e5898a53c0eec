package scale

import (
	"testing"
	"time"

	"github.com/espalier/espalier/test/harness"
)

func BenchmarkDescendant(b *testing.B) {
	c, names := newPart(b), numbered("app", 50)
	for _, contender := range contenders {
		s := newStage(b, c)
		s.create(names)
		p := s.start(spec{Contender: contender, Chain: true})
		p.awaitCached(names, func(_ string, a cachedApp) bool { return a.Observed })
		// Polls would come 1, 3 and 7 s after a first pass, so this wait must not outlast them.
		s.await("a silence", func() int {
			before := len(p.seen(passBegan))
			time.Sleep(500 * time.Millisecond)
			return len(p.seen(passBegan)) - before
		})
		quiet := len(p.seen(passBegan))
		time.Sleep(5 * time.Second)
		polls := len(p.seen(passBegan)) - quiet
		if early := len(p.seen(childBegan)); early > 0 {
			b.Errorf("%s: %d descendants began before their parents were ready", contender, early)
		}

		var samples, writes []time.Duration
		for _, name := range names {
			sent := time.Now()
			harness.Must(s, s.patch(configMap(s.app(name), ""), `{"metadata":{"annotations":{%q:"yes"}}}`, releasedAnnotation))
			writes = append(writes, time.Since(sent))
			s.await("the descendant", func() int { return len(samples) + 1 - len(p.first(childBegan)) })
			samples = append(samples, p.first(childBegan)[name].Sub(sent))
		}
		p.awaitReady(names)
		p.stop()
		results.latencies("Parent ready to descendant", contender, samples, writes, 50*time.Millisecond)
		results.row("Passes in 5 s while 50 parents are unready").set(contender, "%d", polls).require(b, contender, "0", polls == 0)
	}
}
