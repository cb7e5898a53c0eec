package schedule

import (
	"runtime/metrics"
	"time"

	"github.com/espalier/espalier/internal/pushback"
)

const (
	// tick is how often the limit is adjusted while work waits.
	tick = 50 * time.Millisecond
	// retryAfter is the shortest wait that the API server asks for with a 429.
	retryAfter = time.Second
	// recovery is how long after that the limit rises only by single steps.
	recovery = 10 * time.Second
	// worthwhile is the gain in throughput that justifies twice the passes.
	worthwhile = 1.3
	// shortestRound keeps the error from counting by ticks below that gain.
	shortestRound = 5 * tick
	// fullTicks is how many ticks in a row tell a full CPU from a burst.
	fullTicks = 3
	// restRounds is how many rounds the limit stays at a bound between trials.
	restRounds = 4
)

// passLimiter decides how many passes may run at once. The queue's lock guards it.
type passLimiter struct {
	floor, ceiling int
	limit          int         // always within floor and ceiling
	cpuIsFull      func() bool // replaced in tests

	running int // passes under way
	edits   int // those of them that are for Changed primaries

	ended     int           // passes ended since the last tick
	still     time.Duration // how long the passes have shown no sign of moving
	full      int           // ticks in a row with a full CPU
	now, last round
	rested    int // rounds since the limit last moved

	halvedAt time.Time
	retryAt  time.Time // retryAfter from the last pushback
}

// A round measures the throughput at one limit.
type round struct {
	limit   int
	began   time.Time
	ended   int
	earlier int // passes of a wider round that still run; the count begins when they have ended
	rate    float64
	slowest time.Duration // of the passes' requests
}

// An edit should not have to wait for a slow pass to end, so a few workers are reserved for
// Changed primaries. They do not count towards the limit, and so stay free
// when it falls below what runs. The other workers are shared by all priorities.
func reservedOf(limit int) int { return 1 + limit/16 }

// reserved returns the number of workers for edits alone: none while the server pushes back.
func (l *passLimiter) reserved() int {
	if time.Now().Before(l.retryAt) {
		return 0
	}
	return reservedOf(l.limit)
}

// sharing returns the number of passes on shared workers.
func (l *passLimiter) sharing() int { return l.running - min(l.edits, l.reserved()) }

func (l *passLimiter) admitsAny() bool {
	return l.running < l.ceiling && l.sharing() < min(l.limit, max(l.ceiling-reservedOf(l.ceiling), l.floor))
}

func (l *passLimiter) admitsEdit() bool { return l.running < l.ceiling && l.edits < l.reserved() }

func (l *passLimiter) set(limit int) {
	l.limit = min(max(limit, l.floor), l.ceiling)
	l.now = round{limit: l.limit, began: time.Now()}
}

// reset moves the limit and discards measurements, which no longer compare.
func (l *passLimiter) reset(limit int) {
	l.set(limit)
	l.last = round{}
}

func (l *passLimiter) passBegan(from level) {
	if l.running++; from == changedLevel {
		l.edits++
	}
}

// passEnded counts a pass. Once nothing waits, the limit falls towards what still
// runs, so that the next backlog starts from the floor.
func (l *passLimiter) passEnded(from level, backlog bool) {
	if l.running--; from == changedLevel {
		l.edits--
	}
	l.ended++
	if l.now.earlier > 0 {
		l.now.earlier, l.now.began = l.now.earlier-1, time.Now()
	} else {
		l.now.ended++
	}
	if !backlog {
		l.reset(min(l.limit, l.running+l.floor))
	}
}

// backlogBegan starts measuring, a tick before the first adjust.
func (l *passLimiter) backlogBegan() {
	l.ended, l.still, l.full = 0, 0, 0
	l.reset(l.limit)
}

// adjust is called each tick while work waits.
func (l *passLimiter) adjust() {
	running, stalled := l.sharing(), l.ended == 0
	if l.ended, l.still = 0, l.still+tick; !stalled {
		l.still = 0
	}
	if l.full++; !l.cpuIsFull() {
		l.full = 0
	}
	switch sinceRetry := time.Since(l.retryAt); {
	case sinceRetry < 2*tick:
		// Passes that sleep through a Retry-After only look stalled, and the
		// answers to their retries are not yet in.
	case l.full >= fullTicks:
		l.reset(l.limit - max(l.limit/8, 1))
	case l.full > 0:
		// A burst must not discard a round, which for slow passes lasts many ticks.
	case sinceRetry < recovery:
		if !stalled && running <= l.limit { // Otherwise they may be in a longer Retry-After.
			l.reset(running + 1)
		}
	case stalled && l.still >= min(tick*time.Duration(running)/4, time.Second):
		// The more passes run, the longer they must stand still: a slow server looks
		// the same for a moment, and would be swamped before it could say so.
		l.still = 0
		l.reset(2 * running)
	case l.now.ended >= 2*l.limit && time.Since(l.now.began) >= shortestRound:
		l.endRound()
	}
}

// endRound doubles the limit if the wider of the last two rounds
// was clearly the faster, and otherwise halves it: then passes are only queueing
// somewhere else, where no priority applies.
func (l *passLimiter) endRound() {
	now, last := l.now, l.last
	now.rate = float64(now.ended) / time.Since(now.began).Seconds()
	var widen bool
	switch {
	case last.limit == 0:
		widen = true
	case now.limit > last.limit:
		widen = now.rate > worthwhile*last.rate
	case now.limit < last.limit:
		widen = last.rate > worthwhile*now.rate
	default: // At a bound, where only a trial can tell whether to stay.
		l.rested++
		widen = (l.limit == l.ceiling) != (l.rested >= restRounds)
	}
	if widen && now.slowest >= pushback.SlowRequest/2 {
		// Twice the passes could take twice as long, and once begun they cannot be recalled.
		l.reset(l.limit + max(l.limit/8, 1))
		return
	}
	if widen {
		l.set(2 * l.limit)
	} else {
		l.set(l.limit / 2)
	}
	if l.limit != now.limit {
		l.rested = 0
	}
	if l.limit < now.limit {
		l.now.earlier = l.running
	}
	l.last = now
}

// pushedBack halves the limit after a 429 or a slow answer. Those that come together count once.
func (l *passLimiter) pushedBack() {
	now := time.Now()
	l.retryAt = now.Add(retryAfter)
	if now.Sub(l.halvedAt) >= 2*tick {
		l.halvedAt = now
		l.reset(min(l.limit, l.running) / 2)
	}
}

// serverIsBusy notes that passes are waiting for the API server, and so are not blocked.
func (l *passLimiter) serverIsBusy(took time.Duration) {
	l.still, l.now.slowest = 0, max(l.now.slowest, took)
}

// cpuIsFull reports whether more goroutines wait for a processor than there are
// processors. It tells a long computation from a long wait.
func cpuIsFull() bool {
	samples := []metrics.Sample{{Name: "/sched/goroutines/runnable:goroutines"}, {Name: "/sched/gomaxprocs:threads"}}
	metrics.Read(samples)
	return samples[0].Value.Uint64() > samples[1].Value.Uint64()
}
