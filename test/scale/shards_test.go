package scale

import (
	"fmt"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/workflow/schedule"
)

func TestShards(t *testing.T) {
	s := newShards(newStage(t, newCluster(t)))
	s.divide(numbered("app", 60))
	s.relabel()
	s.killLeader(10)
}

func BenchmarkShards(b *testing.B) {
	c, names := newPart(b), numbered("app", 3000 / *shrink)
	what := fmt.Sprintf("%d new primaries", len(names))
	rate := func(took time.Duration) float64 { return float64(len(names)) / took.Seconds() }

	alone := newStage(b, c)
	alone.create(names)
	p := alone.start(spec{Contender: espalier, Elect: true, Things: b.TempDir()})
	p.awaitReady(names)
	took := time.Since(p.began)
	alone.assertConverged(len(names))
	results.row(what+", one process: rate, heap").set(espalier, "%.0f/s, %.0f MB", rate(took), p.heap()/1e6)
	p.stop()

	s := newShards(newStage(b, c))
	took, wrong := s.divide(names)
	results.row(what+", three shards: rate, heaps").
		set(espalier, "%.0f/s, %.0f + %.0f + %.0f MB", rate(took), s.leaders["a"].heap()/1e6, s.leaders["b"].heap()/1e6, s.leaders["c"].heap()/1e6)
	results.row("Served or cached by other than its one shard").set(espalier, "%d", wrong).require(b, espalier, "0", wrong == 0)
	s.relabel()
	took, wrong = s.killLeader(100)
	results.row("Shard's leader killed: to its standby's first pass").set(espalier, "%s", brief(took))
	results.row("Lost or doubled by that kill").set(espalier, "%d", wrong).require(b, espalier, "0", wrong == 0)
}

// shards is three active operators. Shard a takes the unlabelled Apps too.
type shards struct {
	*stage
	things  string
	leaders map[string]*process
	labels  map[string]string // of every App; empty if it has none
}

func newShards(s *stage) *shards {
	return &shards{stage: s, things: s.TempDir(), leaders: map[string]*process{}, labels: map[string]string{}}
}

func (s *shards) spec(shard string) spec {
	return spec{Contender: espalier, Things: s.things, Shard: schedule.Shard{Name: shard, Unlabelled: shard == "a"}}
}

// members returns the Apps that a shard should serve, in order.
func (s *shards) members(shard string) (names []string) {
	for name, label := range s.labels {
		if label == shard || label == "" && shard == "a" {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

func (s *shards) labelled(a *app) {
	if label := s.labels[a.Name]; label != "" {
		a.Labels = map[string]string{schedule.ShardLabel: label}
	}
}

func (s *shards) createWithThings(label string, names ...string) {
	for _, name := range names {
		s.labels[name] = label
	}
	s.create(names, s.labelled, func(a *app) { a.Spec.Values = map[string]string{"thing": "yes"} })
}

// awaitReady waits until each shard caches its own Apps and no other, all Ready.
func (s *shards) awaitReady() {
	s.Helper()
	for shard, p := range s.leaders {
		p.awaitReady(s.members(shard))
	}
}

func (s *shards) thingsOf(name string) []string {
	links, err := filepath.Glob(filepath.Join(s.things, name, "*"))
	harness.Must(s, err)
	return links
}

// divide starts the shards over new Apps. It returns how long they took, and how
// many times an App was served by a wrong shard or not by the right one.
func (s *shards) divide(names []string) (took time.Duration, wrong int) {
	for i, name := range names {
		s.labels[name] = []string{"a", "b", "c", "", "b", "c"}[i%6]
	}
	s.create(names, s.labelled)
	began := time.Now()
	for _, shard := range []string{"a", "b", "c"} {
		spec := s.spec(shard)
		spec.Stalling = shard == "b" // for killLeader
		s.leaders[shard] = s.start(spec)
	}
	s.awaitReady()
	took = time.Since(began)
	s.assertConverged(len(names))
	for shard, p := range s.leaders {
		served, members := p.first(passBegan), s.members(shard)
		for _, name := range names {
			if _, isMember := slices.BinarySearch(members, name); isMember == served[name].IsZero() {
				wrong++
				s.Errorf("%s, labelled %q: served by shard %s: %t", name, s.labels[name], shard, !isMember)
			}
		}
	}
	return took, wrong
}

// relabel moves Apps that have a finalizer and an External, in every direction.
func (s *shards) relabel() {
	moves := map[string]struct{ from, to string }{"a-to-b": {"a", "b"}, "c-to-a": {"c", "a"}, "none-to-c": {"", "c"}, "c-to-none": {"c", ""}}
	for name, move := range moves {
		s.createWithThings(move.from, name)
	}
	s.awaitReady()
	configs, things := s.assertConverged(len(s.labels)), s.thingsOf("*")
	if len(things) != len(moves) {
		s.Fatalf("%d Apps have the things %v", len(moves), things)
	}

	for name, move := range moves {
		label := "null"
		if s.labels[name] = move.to; move.to != "" {
			label = `"` + move.to + `"`
		}
		harness.Must(s, s.patch(s.app(name), `{"metadata":{"labels":{%q:%s}}}`, schedule.ShardLabel, label))
	}
	s.awaitReady()
	for name := range moves {
		a := s.app(name)
		harness.Must(s, s.setVersion(a, "moved"))
		if harness.AwaitReady(s, s.cluster, a); len(a.Finalizers) != 1 {
			s.Errorf("after its move %s has the finalizers %v", name, a.Finalizers)
		}
	}
	for shard, p := range s.leaders {
		for _, m := range p.seen(passBegan) {
			if m.Generation > 1 && !slices.Contains(s.members(shard), m.Name) {
				s.Errorf("shard %s served %s after it had left", shard, m.Name)
			}
		}
	}
	if diff := cmp.Diff(configs, s.assertConverged(len(s.labels))) + cmp.Diff(things, s.thingsOf("*")); diff != "" {
		s.Errorf("the moves replaced something: %s", diff)
	}

	// The new shard finishes what the old one began.
	s.delete("none-to-c")
	harness.AwaitGone(s, s.cluster, s.app("none-to-c"))
	if left := s.thingsOf("none-to-c"); len(left) > 0 {
		s.Errorf("a deletion after a move left %v", left)
	}
}

func (s *shards) delete(name string) {
	delete(s.labels, name)
	harness.Must(s, s.cluster.Client.Delete(s.Context(), s.app(name)))
}

// killLeader kills shard b's leader in the middle of n passes, each of which has
// made its thing and not yet heard so. More changes come while nobody leads. It
// returns the time to the standby's first pass, and the things lost or doubled.
func (s *shards) killLeader(n int) (took time.Duration, wrong int) {
	standby, old := s.start(s.spec("b")), s.members("b")
	standby.awaitReady(old)
	midway, later := numbered("midway", n), numbered("later", n)
	s.createWithThings("b", midway...)
	s.await("the things", func() int { return n - len(s.thingsOf("midway*")) })
	killed := time.Now()
	s.leaders["b"].kill()
	s.leaders["b"] = standby

	s.createWithThings("b", later...)
	edited := old[len(old)-n/10:]
	s.edit(edited, "while nobody led")
	s.delete("a-to-b")
	standby.awaitPasses(edited)
	for _, name := range edited {
		harness.AwaitReady(s, s.cluster, s.app(name))
	}
	s.awaitReady()
	s.assertConverged(len(s.labels))

	wrong = len(s.thingsOf("a-to-b"))
	for _, name := range slices.Concat(midway, later) {
		if len(s.thingsOf(name)) != 1 {
			wrong++
		}
	}
	if wrong > 0 {
		s.Errorf("%d things were lost, doubled or left behind: %v", wrong, s.thingsOf("*"))
	}
	first := standby.seen(passBegan)[0].At
	if elected := s.lease(leaseName + "-shard-b").Spec.AcquireTime.Time; elected.Before(killed) || first.Before(elected) {
		s.Errorf("the leader was killed at %v, the standby elected at %v, and its first pass began at %v", killed, elected, first)
	}
	return first.Sub(killed), wrong
}
